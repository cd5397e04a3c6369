//! The few fields that the charm reads from Kubernetes objects.
//!
//! A leader holds one of these for every node and agent, which whole objects are too large for.

mod pod;

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

pub use pod::{Pod, PodFault};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

/// Any object, for when only its name and labels matter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a str> {
    conditions
        .iter()
        .find(|condition| condition.r#type == name)
        .map(|condition| condition.status.as_str())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<NodeAddress>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    address: String,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn runs_linux(&self) -> bool {
        self.metadata
            .labels
            .get("kubernetes.io/os")
            .is_none_or(|os| os == "linux")
    }

    /// Its kubelet has stopped reporting. A node that only lacks a network is not down.
    pub fn is_down(&self) -> bool {
        condition(&self.status.conditions, "Ready") == Some("Unknown")
    }

    /// The kubelet's words, while it reports that the node is not ready.
    pub fn complaint(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        let unready = conditions.find(|each| each.r#type == "Ready" && each.status == "False");
        unready.map(|condition| &*condition.message)
    }

    /// Whether an agent's pod has said, as it stopped, that the node has no network.
    pub fn was_left_by_agent_pod(&self) -> bool {
        self.status.conditions.iter().any(|condition| {
            (&*condition.r#type, &*condition.status, &*condition.reason)
                == ("NetworkUnavailable", "True", "CalicoIsDown")
        })
    }

    /// Whether an agent has said anything of the node's network.
    pub fn has_agents_condition(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|it| it.r#type == "NetworkUnavailable" && it.reason.starts_with("CalicoIs"))
    }

    pub fn taints(&self) -> &[Taint] {
        &self.spec.taints
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.status
            .addresses
            .iter()
            .filter_map(|entry| entry.address.parse().ok())
    }
}

/// What a node has for pods. It is not part of `Node`, which ordinary hooks parse for every node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeResources {
    pub metadata: Meta,
    pub status: ResourcesStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourcesStatus {
    pub allocatable: BTreeMap<String, String>,
}

/// One version of a DaemonSet's template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Revision {
    pub metadata: Meta,
    pub revision: i64,
}

/// A DaemonSet or a Deployment.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub metadata: Meta,
    pub status: WorkloadStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    observed_generation: i64,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    pub desired_number_scheduled: u32,
    pub number_ready: u32,
    pub updated_number_scheduled: u32,
    conditions: Vec<Condition>,
}

impl Workload {
    /// Why a Deployment's pods cannot be made, such as a quota or an admission webhook.
    pub fn replica_failure(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        conditions
            .find(|condition| condition.r#type == "ReplicaFailure" && condition.status == "True")
            .map(|condition| condition.message.as_str())
    }

    /// Whether its status describes its present spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    pub fn has_any_available_replica(&self) -> bool {
        self.status.available_replicas > 0
    }

    /// A replica that is about to be replaced does not count: nobody would look again when it goes.
    pub fn has_available_replica(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.is_observed()
            && self.status.replicas == self.status.updated_replicas
            && self.status.available_replicas > 0
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidr {
    pub spec: ServiceCidrSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidrSpec {
    pub cidrs: Vec<ipnet::IpNet>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub reason: String,
    pub message: String,
    last_timestamp: Option<Timestamp>,
    event_time: Option<Timestamp>,
}

impl Event {
    /// The kubelet fills in one field, and the scheduler the other.
    pub fn last_seen(&self) -> Option<Timestamp> {
        self.last_timestamp.max(self.event_time)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replica_that_is_about_to_be_replaced_is_not_available() {
        let is_available = |updated: u32| {
            let status = json!({"replicas": 1, "updatedReplicas": updated, "availableReplicas": 1});
            Workload::deserialize(json!({"status": status}))
                .unwrap()
                .has_available_replica()
        };
        assert_eq!([0, 1].map(is_available), [false, true]);
    }
}
