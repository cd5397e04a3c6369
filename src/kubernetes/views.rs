//! The few fields that the charm reads from Kubernetes objects.
//!
//! A leader holds one of these for every node and agent, which whole objects are too large for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub generation: i64,
    pub deletion_timestamp: Option<Timestamp>,
}

/// Any object, for when only its name and labels matter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub metadata: Meta,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

fn condition<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a str> {
    conditions
        .iter()
        .find(|at| at.r#type == name)
        .map(|at| at.status.as_str())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    status: NodeStatus,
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

    /// Its kubelet has stopped reporting. One that only lacks a network is not down.
    pub fn is_down(&self) -> bool {
        condition(&self.status.conditions, "Ready") == Some("Unknown")
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.status
            .addresses
            .iter()
            .filter_map(|at| at.address.parse().ok())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "imageID")]
    image_id: String,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

/// One version of a DaemonSet's template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Revision {
    pub metadata: Meta,
    pub revision: i64,
}

impl Pod {
    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn image_of(&self, container: &str) -> Option<&str> {
        self.spec
            .containers
            .iter()
            .find(|at| at.name == container)
            .map(|at| at.image.as_str())
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
    }

    fn status_with(&self, image: &str) -> Option<&ContainerStatus> {
        let container = self
            .spec
            .init_containers
            .iter()
            .chain(&self.spec.containers)
            .find(|at| at.image == image)?;
        self.statuses().find(|status| status.name == container.name)
    }

    pub fn has_pulled(&self, image: &str) -> bool {
        self.status_with(image)
            .is_some_and(|status| !status.image_id.is_empty())
    }

    /// The reason and the message, if the container with this image is waiting.
    pub fn waiting_with(&self, image: &str) -> Option<(&str, &str)> {
        let waiting = self.status_with(image)?.state.waiting.as_ref()?;
        Some((&waiting.reason, &waiting.message))
    }

    /// Why it will not get ready by waiting, once the kubelet has tried more than once.
    pub fn failure(&self) -> Option<String> {
        self.statuses().find_map(|status| {
            let waiting = status
                .state
                .waiting
                .as_ref()
                .filter(|it| it.reason.ends_with("BackOff"))?;
            Some(format!(
                "container {} of pod {} is in {}",
                status.name, self.metadata.name, waiting.reason
            ))
        })
    }

    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && condition(&self.status.conditions, "Ready") == Some("True")
    }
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
}

impl Workload {
    /// Whether its status describes its present spec.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    /// One that is about to be replaced does not count: nobody would look again when it is gone.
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
