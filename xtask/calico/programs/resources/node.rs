//! Node resources.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use serde_json::Value;

use super::{
    BGP_CONFIGURATION, BGP_PEER, FELIX_CONFIGURATION, HOST_ENDPOINT, Resource, WORKLOAD_ENDPOINT,
    check_field,
};
use crate::datastore::Datastore;
use crate::ipam;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4 = 4,
    V6 = 6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }

    pub fn number(self) -> u8 {
        self as u8
    }

    /// The field of `spec.bgp` that holds the node's address.
    pub fn address_field(self) -> String {
        format!("ipv{}Address", self.number())
    }

    /// Parses an address of this family, with or without a prefix length.
    pub fn parse(self, text: &str) -> Option<IpNet> {
        let bare = || text.parse::<IpAddr>().ok().map(IpNet::from);
        let net = text.parse().ok().or_else(bare)?;
        (Self::of(net.addr()) == self).then_some(net)
    }
}

pub fn address(node: &Resource, family: Family) -> Option<IpAddr> {
    let text = node.text(&format!("/spec/bgp/{}", family.address_field()));
    family.parse(text).map(|net| net.addr())
}

/// The name of the Kubernetes node that this one refers to.
pub fn kubernetes_name(node: &Resource) -> Option<&str> {
    let mut references = node.object["spec"]["orchRefs"].as_array()?.iter();
    references.find(|reference| reference["orchestrator"] == "k8s")?["nodeName"].as_str()
}

pub(super) fn validate(node: &Resource) -> Result<()> {
    let Some(bgp) = node.object["spec"]["bgp"].as_object() else {
        return Ok(());
    };
    let filled = bgp.values().any(|value| !value.is_null() && value != "");
    check_field("BGP", "", filled, "Spec.BGP should not be empty")?;
    for (field, family, takes_prefix) in [
        ("ipv4Address", Family::V4, true),
        ("ipv6Address", Family::V6, true),
        ("ipv4IPIPTunnelAddr", Family::V4, false),
        ("routeReflectorClusterID", Family::V4, false),
    ] {
        let text = bgp.get(field).and_then(Value::as_str).unwrap_or_default();
        let parses = family.parse(text).is_some() && (takes_prefix || !text.contains('/'));
        check_field(field, text, text.is_empty() || parses, "invalid address")?;
    }
    Ok(())
}

/// Deletes a Node, and the addresses and objects that belong to it.
pub fn delete(store: &Datastore, node: &Resource) -> Result<()> {
    let name = node.name();
    ipam::release_node(store, name)?;
    let mut doomed = Vec::new();
    for kind in [WORKLOAD_ENDPOINT, BGP_PEER, HOST_ENDPOINT] {
        let all = kind.list(store)?.into_iter();
        doomed.extend(all.filter(|resource| resource.text("/spec/node") == name));
    }
    for kind in [FELIX_CONFIGURATION, BGP_CONFIGURATION] {
        doomed.extend(kind.get(store, &format!("node.{name}"))?);
    }
    for resource in doomed.iter().chain([node]) {
        store.commit(vec![resource.removal()])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::resources::NODE;

    #[test]
    fn bgp_settings_are_validated() {
        for (bgp, valid) in [
            (json!(null), true),
            (json!({"ipv4Address": "10.0.0.5/24"}), true),
            (json!({"ipv6Address": "fd00::5"}), true),
            (json!({}), false),
            (json!({"ipv4Address": "fd00::5/64"}), false),
            (json!({"routeReflectorClusterID": "1.0.0.1/32"}), false),
        ] {
            let mut node = NODE.blank("n1");
            node.spec()["bgp"] = bgp.clone();
            assert_eq!(validate(&node).is_ok(), valid, "{bgp}");
        }
    }
}
