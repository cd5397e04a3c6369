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
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Vec<Condition>,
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

    pub fn has_available_replica(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.is_observed()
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
