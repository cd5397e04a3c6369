//! What the charm's Kubernetes objects have in common. They keep the ops charm's names.
//!
//! Nothing of any one node goes in here, so every leader arrives at the same objects.

pub mod pod;
pub mod rbac;
pub mod settings;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Release;
use super::cni::Origin;
use super::network::Family;
use super::stage::{AgentForm, Images};
use crate::datastore::{Access, DatastoreType};
use crate::flavor::Networking;
use crate::kubernetes::APPLICATION_LABEL;

pub const AGENT: &str = "calico-node";
pub const CONTROLLER: &str = "calico-kube-controllers";
/// The name of Calico 2's policy controller, and of its account and role.
pub const OLD_CONTROLLER: &str = "calico-policy-controller";
pub const TYPHA: &str = "calico-typha";
pub const PULLER: &str = "calico-image-pull";

/// Selects the pods of either workload, with its name as the value.
pub const POD_LABEL: &str = "k8s-app";

const MANIFEST_LABEL: &str = "juju.io/manifest";
const VERSION_LABEL: &str = "juju.io/manifest-version";
const MANIFEST: &str = "calico";

/// What the objects are built from.
pub struct Manifests<'a> {
    pub networking: Networking,
    pub agent_form: AgentForm,
    pub application: &'a str,
    pub release: Release,
    pub images: Images,
    /// That of the agents.
    pub datastore: DatastoreType,
    /// While some workload uses etcd.
    pub etcd: Option<&'a Access>,
    /// Whether the agents use the Kubernetes datastore, or may soon.
    pub needs_crds: bool,
    /// Whether each Calico node has the name of its Kubernetes node.
    pub has_kubernetes_names: bool,
    pub origin: Origin,
    /// The reactive charms' agents are a user of their own, who keeps its rights while they run.
    pub has_reactive_agents: bool,
    /// Whether a reactive charm may be given the cluster back, and apply its controller over ours.
    pub may_go_back: bool,
    /// The families that new pods get an address of.
    pub assigned: BTreeSet<Family>,
    /// The assigned families, and that of any pool that running pods may still be on.
    pub routed: BTreeSet<Family>,
    /// `None` leaves it to Felix to work out.
    pub pod_mtu: Option<u32>,
}

/// Selects what this application's charm has made, now or in the past.
pub fn ownership_selector(application: &str) -> String {
    format!("{APPLICATION_LABEL}={application},{MANIFEST_LABEL}={MANIFEST}")
}

/// Whether this charm or the ops charm made an object, under any application's name.
pub fn has_charm_labels(live: &serde_json::Value) -> bool {
    live["metadata"]["labels"][MANIFEST_LABEL] == MANIFEST
}

/// The release that this charm or the ops charm last applied an object for.
pub fn release_in_labels(live: &serde_json::Value) -> Option<Release> {
    let version = live["metadata"]["labels"][VERSION_LABEL].as_str()?;
    version
        .strip_prefix(MANIFEST)?
        .strip_prefix('-')?
        .parse()
        .ok()
}

/// The metadata of an object that `ownership_selector` selects.
pub fn labelled(application: &str, name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        labels: Some(text_map([
            (APPLICATION_LABEL, application),
            (MANIFEST_LABEL, MANIFEST),
        ])),
        ..ObjectMeta::default()
    }
}

impl Manifests<'_> {
    pub fn metadata(&self, name: &str) -> ObjectMeta {
        let mut metadata = labelled(self.application, name);
        let version = format!("{MANIFEST}-{}", self.release);
        metadata
            .labels
            .get_or_insert_default()
            .insert(VERSION_LABEL.into(), version);
        metadata
    }

    pub fn workload_metadata(&self, name: &str) -> ObjectMeta {
        let mut metadata = self.metadata(name);
        // The control plane restarts workloads with this label when the cluster's CA changes.
        let labels = text_map([(POD_LABEL, name), ("cdk-restart-on-ca-change", "true")]);
        metadata.labels.get_or_insert_default().extend(labels);
        metadata
    }

    /// The credentials, if the agents use them.
    pub fn agents_etcd(&self) -> Option<&Access> {
        self.etcd.filter(|_| self.datastore == DatastoreType::Etcd)
    }

    pub fn at_least(&self, minor: u16, patch: u16) -> bool {
        self.release >= Release::v3(minor, patch)
    }
}

pub fn text_map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}
