//! Loads `cases.yaml`. It needs nothing else in this folder, so another test binary can take it in
//! with `#[path]`.

use std::net::{IpAddr, Ipv4Addr};

use calico_charm::juju::Values;
use ipnet::IpNet;
use serde::Deserialize;

pub fn all() -> Vec<Case> {
    serde_yaml::from_str(include_str!("cases.yaml")).unwrap()
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub id: String,
    /// As Juju hands them over. The others have their defaults.
    pub options: Values,
    pub verdict: Verdict,
    /// The text alone is valid, and the verdict holds for a datastore with no peers made by hand.
    #[serde(default)]
    pub needs_datastore: bool,
    /// Of a warning or a refusal.
    pub message: Option<Message>,
    /// Of options that are applied.
    pub meaning: Option<Meaning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accept,
    /// Applied, with a warning.
    Warn,
    /// The unit is blocked, and nothing changes.
    Reject,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Message {
    pub option: String,
    /// Parts of the text.
    pub says: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Meaning {
    /// Those that the charm keeps, in order.
    pub pools: Vec<Pool>,
    pub global_asn: u32,
    pub mesh: bool,
    #[serde(default)]
    pub advertise: Advertised,
    #[serde(default)]
    pub nodes: Vec<Node>,
    pub pod_mtu: Option<u32>,
    /// 4 or 6: which comes first in the range that the principal is sent.
    pub preferred_family: Option<u8>,
    pub release: Option<String>,
    #[serde(default)]
    pub ignore_loose_rpf: bool,
    #[serde(default)]
    pub leave_checksum_offload_alone: bool,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub cidr: IpNet,
    pub ipip: String,
    pub vxlan: String,
    pub nat_outgoing: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Advertised {
    pub cluster: Vec<IpNet>,
    pub external: Vec<IpNet>,
    pub loadbalancer: Vec<IpNet>,
}

/// What a unit with this number and address gets.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub unit: u32,
    pub address: IpAddr,
    pub asn: u32,
    /// Not counting the mesh.
    pub peers: Vec<Peer>,
    pub reflector_id: Option<Ipv4Addr>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    pub address: IpAddr,
    pub asn: u32,
}
