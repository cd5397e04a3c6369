//! Compares Calico 2's data with its copy, and with the options.
//!
//! `calico-upgrade start` can die anywhere in the copying, and refuses to run over what it left.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use crate::calico::key::{AFFINITIES, BLOCKS, HANDLES, range_in_key};
use crate::calico::network::{Encapsulation, TunnelMode};
use crate::calico::{GLOBAL, Pool, ResourceKind};
use crate::cluster::migration::V3;
use crate::datastore::Tree;

/// All of Calico's keys, in either keyspace.
pub const EVERYTHING: &str = "/calico/";

pub const V2_POOLS: &str = "/calico/v1/ipam";
pub const V2_HOSTS: &str = "/calico/v1/host";
pub const V2_BGP: &str = "/calico/bgp/v1/global";
/// Addresses have this prefix in both keyspaces: `v2` is the version of their schema.
pub const V2_ADDRESSES: &str = "/calico/ipam/v2";

/// Whether all v3 keys are the work of `start`, so that deleting them loses nothing.
pub fn is_only_a_copy(v3: V3, v3_keys: &[String]) -> bool {
    // The one key that is written before the ClusterInformation.
    let first = ResourceKind::FelixConfiguration.key(GLOBAL);
    match v3 {
        V3::LockedCopy => true,
        V3::Unmarked => v3_keys.iter().all(|key| *key == first),
        V3::UnlockedCopy | V3::InUse => false,
    }
}

/// The v2 keys that a copy lacks. Pools, blocks, affinities and handles are enough to compare:
/// they are written in this order, and the last three after all else.
pub fn uncopied<'a>(v2: &'a Tree, v3_keys: &[String], v3_pools: &[Pool]) -> Vec<&'a str> {
    let copied: BTreeSet<String> = v3_keys.iter().filter_map(|key| identity(key)).collect();
    let is_missing = |key: &str| match key.starts_with(V2_POOLS) {
        true => range_in_key(key).is_some_and(|cidr| v3_pools.iter().all(|pool| pool.cidr != cidr)),
        false => identity(key).is_some_and(|identity| !copied.contains(&identity)),
    };
    // The tool passes over a value that is not JSON, such as an affinity's empty one.
    let copyable = v2.iter().filter(|(_, value)| !value.is_empty());
    copyable
        .map(|(key, _)| key.as_str())
        .filter(|key| is_missing(key))
        .collect()
}

/// Where Calico hands out no addresses, as in canal, the pods' endpoints are written last. Their
/// names are respelt beyond recognition, so they are counted.
pub fn uncopied_endpoints(v2_hosts: &Tree, v3_keys: &[String]) -> usize {
    let is_endpoint = |key: &&String| key.contains("/workload/") && key.contains("/endpoint/");
    let is_copy = |key: &&String| key.contains("/projectcalico.org/workloadendpoints/");
    let wanted = v2_hosts.keys().filter(is_endpoint).count();
    wanted.saturating_sub(v3_keys.iter().filter(is_copy).count())
}

/// What an address key has in common with its copy, in which a node's name is respelt.
fn identity(key: &str) -> Option<String> {
    let Some(claim) = key.strip_prefix(AFFINITIES) else {
        return (key.starts_with(BLOCKS) || key.starts_with(HANDLES)).then(|| key.into());
    };
    let (node, block) = claim.split_once('/')?;
    let node = node.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    Some(format!("{}/{block}", node.to_lowercase()))
}

#[derive(Deserialize)]
struct V2Pool {
    cidr: IpNet,
    /// The tunnel's device, or empty for none.
    #[serde(default)]
    ipip: String,
    #[serde(default)]
    ipip_mode: String,
    #[serde(default)]
    masquerade: bool,
}

impl V2Pool {
    fn encapsulation(&self) -> Encapsulation {
        let ipip = match self.ipip_mode.to_lowercase().as_str() {
            _ if self.ipip.is_empty() => TunnelMode::Never,
            "cross-subnet" => TunnelMode::CrossSubnet,
            _ => TunnelMode::Always,
        };
        let vxlan = TunnelMode::Never;
        Encapsulation { ipip, vxlan }
    }
}

/// How the wanted pools would change the network that Calico 2 runs, and what to set instead.
pub fn pool_difference(v2_pools: &Tree, wanted: &[Pool]) -> Option<String> {
    let parse = |value: &String| serde_json::from_str::<V2Pool>(value).ok();
    let live: Vec<V2Pool> = v2_pools.values().filter_map(parse).collect();
    let mut kept = wanted
        .iter()
        .filter_map(|pool| Some((pool, live.iter().find(|old| old.cidr == pool.cidr)?)))
        .peekable();
    if kept.peek().is_none() && !wanted.is_empty() {
        let cidr = live.first()?.cidr;
        return Some(format!("its pool is {cidr}; set cidr={cidr}"));
    }
    kept.find_map(|(pool, live)| {
        let Encapsulation { ipip, vxlan } = live.encapsulation();
        let settings = [
            (pool.encapsulation.ipip != ipip).then(|| format!("ipip={ipip}")),
            (pool.encapsulation.vxlan != vxlan).then(|| format!("vxlan={vxlan}")),
            (pool.nat_outgoing != live.masquerade)
                .then(|| format!("nat-outgoing={}", live.masquerade)),
        ];
        let settings = Vec::from_iter(settings.into_iter().flatten()).join(" ");
        let cidr = pool.cidr;
        (!settings.is_empty())
            .then(|| format!("the options would change pool {cidr}; set {settings}"))
    })
}

/// How the options would change Calico 2's BGP settings, and what to set instead.
pub fn bgp_difference(v2_bgp: &Tree, as_number: u32, mesh: bool) -> Option<String> {
    let setting = |name: &str| v2_bgp.get(&format!("{V2_BGP}/{name}"));
    let live_number = setting("as_num").filter(|text| **text != as_number.to_string());
    let live_mesh = setting("node_mesh")
        .and_then(|text| serde_json::from_str::<Value>(text).ok()?["enabled"].as_bool())
        .filter(|is_on| *is_on != mesh);
    let settings = [
        live_number.map(|number| format!("global-as-number={number}")),
        live_mesh.map(|is_on| format!("node-to-node-mesh={is_on}")),
    ];
    let settings = Vec::from_iter(settings.into_iter().flatten()).join(" ");
    (!settings.is_empty()).then(|| format!("the options would change BGP; set {settings}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::calico::stored;

    fn pool(spec: Value) -> Pool {
        Pool::of(&stored(ResourceKind::IpPool, "any", spec)).unwrap()
    }

    #[test]
    fn a_copy_is_partial_until_its_last_key() {
        let pool_key = "/calico/v1/ipam/v4/pool/10.1.0.0-16";
        let block = "/calico/ipam/v2/assignment/ipv4/block/10.1.0.0-26";
        let claim = "/calico/ipam/v2/host/Big_Node/ipv4/block/10.1.0.0-26";
        let handle = "/calico/ipam/v2/handle/default.web";
        let all = [pool_key, block, claim, handle, "/calico/ipam/v2/config"];
        let mut v2 = Tree::from(all.map(|key| (key.into(), "{}".into())));
        v2.insert(claim.replace("Big", "Old"), String::new());
        let v3 = [block, &claim.replace("Big_Node", "big-node"), handle].map(String::from);
        let pools = [pool(json!({"cidr": "10.1.0.0/16"}))];

        assert_eq!(uncopied(&v2, &v3, &pools), [""; 0]);
        assert_eq!(uncopied(&v2, &v3[..2], &pools), [handle]);
        assert_eq!(uncopied(&v2, &v3[..1], &pools), [handle, claim]);
        assert_eq!(uncopied(&v2, &[], &[]), [block, handle, claim, pool_key]);
    }

    #[test]
    fn only_the_endpoints_of_pods_are_counted() {
        let keys = ["workload/k8s/default.web/endpoint/eth0", "endpoint/eno1"];
        let v2 = Tree::from(keys.map(|key| (format!("{V2_HOSTS}/node/{key}"), "{}".into())));
        assert_eq!(uncopied_endpoints(&v2, &[]), 1);
    }

    #[test]
    fn options_that_would_change_bgp_are_named() {
        let live = [("as_num", "65001"), ("node_mesh", r#"{"enabled":false}"#)];
        let v2 = Tree::from(live.map(|(name, value)| (format!("{V2_BGP}/{name}"), value.into())));
        assert_eq!(bgp_difference(&v2, 65001, false), None);
        let advice = bgp_difference(&v2, 64512, true).unwrap();
        assert!(advice.ends_with("set global-as-number=65001 node-to-node-mesh=false"));
    }

    #[test]
    fn options_that_would_change_the_live_pool_are_named() {
        let live = json!({"cidr": "10.1.0.0/16", "ipip": "tunl0", "ipip_mode": "cross-subnet"});
        let v2 = Tree::from([("key".into(), live.to_string())]);
        let advice = |spec| {
            Some(
                pool_difference(&v2, &[pool(spec)])?
                    .split_once("; ")?
                    .1
                    .to_owned(),
            )
        };

        let alike = json!({"cidr": "10.1.0.0/16", "ipipMode": "CrossSubnet"});
        assert_eq!(advice(alike), None);
        assert_eq!(
            advice(json!({"cidr": "10.1.0.0/16", "natOutgoing": true})).unwrap(),
            "set ipip=CrossSubnet nat-outgoing=false"
        );
        let elsewhere = json!({"cidr": "10.2.0.0/16"});
        assert_eq!(advice(elsewhere).unwrap(), "set cidr=10.1.0.0/16");
        assert_eq!(pool_difference(&v2, &[]), None);
    }
}
