//! A unit's report.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fetch;
use crate::calico::network::Family;
use crate::config::Registry;
use crate::datastore::DatastoreType;
use crate::juju::UnitName;
use crate::kubernetes::views::Pod;
use crate::reactive::Digest;

/// What a unit knows and the leader cannot see from where it sits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Report {
    pub unit: UnitName,
    pub charm_version: String,
    pub calico_node: String,
    #[serde(default)]
    pub kubernetes_node: Option<String>,
    /// The node's own addresses, with their prefix lengths.
    #[serde(default)]
    pub addresses: Vec<IpNet>,
    /// The machine's further addresses, which it may answer a probe from.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub other_addresses: BTreeSet<IpAddr>,
    /// Every network that the machine is on, and its API server's address.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub networks: BTreeSet<IpNet>,
    /// The MTU of each interface that holds one of `addresses`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, u32>,
    /// As found once after each boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iptables: Option<Iptables>,
    /// The families that its binding has an address of.
    #[serde(default)]
    pub families: BTreeSet<Family>,
    /// The services' ranges, which only control planes are told.
    #[serde(default)]
    pub service_ranges: Vec<IpNet>,
    /// Until a first release has rolled out: the registry that the unit's principal announces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_registry: Option<Registry>,
    /// While the mesh is being left: the digest of the BGP options under which this node can do
    /// without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peered_for: Option<Digest>,
    #[serde(default)]
    pub lacks_kubelet: bool,
    /// From then on a BGP peer without the charm's mark is not this unit's, whatever its name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_marked_peers: bool,
    /// So the node is missed while it has none, as between its service and its pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_had_agent: bool,
    /// Present while the agent here is a service, ours or an earlier charm's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceReport>,
    /// Whether a service could start here, for the stage with this digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prepared: Option<(Digest, Fetch)>,
    /// The uid of the agent's pod, while that is not ready only for want of BGP sessions that the
    /// node's pods do not need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_but_for_bgp: Option<String>,
    /// Under canal: the address of `flannel.1`, which other nodes probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flannel_address: Option<IpAddr>,
    /// While the unit's status says that its pods get no working network: that reason's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// During a move: whether this node reaches the datastore that it is to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reaches: Option<(DatastoreType, Fetch)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub support: Option<Support>,
    /// In a rollout of Felix's settings: when this node got them, and how its dataplane took that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataplane: Option<(Timestamp, Fetch)>,
    /// WireGuard should be on here, and is not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sends_plain_text: bool,
}

/// What WireGuard and nftables need of a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Support {
    /// As `uname -r` prints it.
    pub kernel: String,
    pub has_wireguard: bool,
    pub has_nft: bool,
    /// Its mode, if it has ever answered.
    pub kube_proxy: Option<String>,
}

impl Report {
    /// Whether this pod of the unit's agent is ready, or is as good as that by the unit's word.
    pub fn has_ready(&self, pod: &Pod) -> bool {
        let is_vouched_for = self.ready_but_for_bgp.as_ref() == Some(&pod.metadata.uid);
        pod.is_ready() || (is_vouched_for && pod.is_running() && !pod.is_being_deleted())
    }
}

/// The iptables backends that hold Felix's rules and the kubelet's, on one machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Iptables {
    pub felix: Backend,
    pub kubelet: Option<Backend>,
}

/// As Felix spells them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Backend {
    Legacy,
    #[strum(to_string = "NFT")]
    Nft,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ServiceReport {
    /// The digest of the service that runs, if the unit has ever wanted that one.
    pub runs: Option<Digest>,
    /// When that was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The unit has missed its turn and is back. This is the `since` of the progress that it saw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asks_for_turn: Option<Timestamp>,
    /// The time of a change of Felix's settings, if `is_ready` was found late enough to reflect it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub felix_checked: Option<Timestamp>,
    pub is_ready: bool,
    /// The probe got no answer, as when the runtime hangs, so the agent may be well.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_silent: bool,
    /// The unit has begun its turn, and has not said since how that went.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stopping: bool,
    pub has_old_credentials: bool,
    /// The service is an earlier charm's.
    pub is_inherited: bool,
}
