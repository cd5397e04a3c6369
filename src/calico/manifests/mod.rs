//! The Kubernetes objects that run Calico, under the names that the ops charm gave them.
//!
//! Nothing of any one node goes in here, so every leader arrives at the same objects.

mod agent;
mod controller;
mod pod;
mod puller;
mod rbac;
mod settings;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

pub use puller::PULLED;
pub use settings::CONFIG_MAP;

use super::Release;
use super::network::Family;
use crate::datastore::Access;
use crate::flavor::Flavor;
use crate::kubernetes::Object;
use crate::secret::Secret;

pub const AGENT: &str = "calico-node";
pub const CONTROLLER: &str = "calico-kube-controllers";
pub const PULLER: &str = "calico-image-pull";

/// On an agent's pod: the digest of the etcd credentials that it was made for.
pub const CREDENTIALS_ANNOTATION: &str = "calico.charm/etcd";

/// Selects the pods of either workload, with its name as the value.
pub const POD_LABEL: &str = "k8s-app";

/// A unit puts this on its Kubernetes node once the agent may start there.
pub const ADMISSION_LABEL: &str = "calico.charm/agent";
pub const ADMITTED: &str = "daemonset";

pub const APPLICATION_LABEL: &str = "juju.io/application";
const MANIFEST_LABEL: &str = "juju.io/manifest";
const MANIFEST: &str = "calico";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Images {
    pub node: String,
    pub cni: String,
    pub controller: String,
}

pub struct Manifests<'a> {
    pub flavor: Flavor,
    pub application: &'a str,
    pub release: Release,
    pub images: Images,
    pub etcd: &'a Access,
    pub cni_network: String,
    /// The reactive charms' agents are a user of their own, who keeps its rights while they run.
    pub has_reactive_agents: bool,
    /// Whether a reactive charm may be given the cluster back, and apply its controller over ours.
    pub may_go_back: bool,
    /// The families that new pods get an address of.
    pub assigned: BTreeSet<Family>,
    /// Those, and the family of any pool that running pods may still be on.
    pub routed: BTreeSet<Family>,
    /// `None` leaves it to Felix to work out.
    pub pod_mtu: Option<u32>,
    /// Only the eBPF dataplane needs the BPF filesystem, which LXD containers lack.
    pub bpf: bool,
}

/// Selects what this application's charm has made, now or in the past.
pub fn ownership_selector(application: &str) -> String {
    format!("{APPLICATION_LABEL}={application},{MANIFEST_LABEL}={MANIFEST}")
}

impl Manifests<'_> {
    /// What both workloads read.
    pub fn settings(&self) -> Vec<Object> {
        vec![settings::secret(self), settings::config_map(self)]
    }

    /// The DaemonSet comes last, after all that it needs.
    pub fn agent(&self) -> Vec<Object> {
        match self.flavor.uses_daemon_set(self.release) {
            true => [rbac::for_agent(self), vec![agent::daemon_set(self)]].concat(),
            false => Vec::new(),
        }
    }

    /// Its account, and then itself.
    pub fn puller(&self, images: &[&str]) -> Vec<Object> {
        // Where an operator attaches pull secrets. An agent that is a service has no account.
        let account = if self.flavor.uses_daemon_set(self.release) {
            AGENT
        } else {
            CONTROLLER
        };
        vec![
            rbac::service_account(self, account),
            puller::daemon_set(self, account, images),
        ]
    }

    pub fn controller(&self) -> Vec<Object> {
        // The clusters of earlier releases may be too old for this version of a budget.
        let budget = Vec::from_iter(
            self.release
                .has_daemon_set()
                .then(|| controller::disruption_budget(self)),
        );
        let deployment = match self.may_go_back {
            true => controller::deployment(self).replaceable_by_kubectl(),
            false => controller::deployment(self),
        };
        [rbac::for_controller(self), budget, vec![deployment]].concat()
    }

    pub fn bgp_passwords(&self, passwords: &BTreeMap<String, Secret>) -> Vec<Object> {
        [
            rbac::for_bgp_passwords(self),
            vec![settings::bgp_passwords(self, passwords)],
        ]
        .concat()
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        let labels = text_map([
            (APPLICATION_LABEL, self.application),
            (MANIFEST_LABEL, MANIFEST),
            (
                "juju.io/manifest-version",
                &format!("{MANIFEST}-{}", self.release),
            ),
        ]);
        ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels),
            ..ObjectMeta::default()
        }
    }

    fn workload_metadata(&self, name: &str) -> ObjectMeta {
        let mut metadata = self.metadata(name);
        // The control plane restarts workloads with this label when the cluster's CA changes.
        let labels = text_map([(POD_LABEL, name), ("cdk-restart-on-ca-change", "true")]);
        metadata.labels.get_or_insert_default().extend(labels);
        metadata
    }

    fn at_least(&self, minor: u16, patch: u16) -> bool {
        self.release >= Release::v3(minor, patch)
    }
}

fn text_map<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).into()).collect()
}

#[cfg(test)]
mod tests;
