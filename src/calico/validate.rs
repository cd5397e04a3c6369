//! Calico's own rules for the resources that the charm writes. They apply to the whole resource,
//! since a field that an operator set can make one of ours invalid.

use std::net::{IpAddr, SocketAddr};

use super::field::*;
use super::network::Family;
use super::node;
use super::pool::Pool;
use super::resource::{Resource, ResourceKind as Kind, is_set};
use super::selector::Selector;

pub fn check(resource: &Resource) -> Result<(), String> {
    if !is_name(&resource.name) {
        return Err("its name must be a lower-case DNS name".into());
    }
    for field in [NODE_SELECTOR, PEER_SELECTOR] {
        let path = field.path;
        if let Some(text) = resource.get(field) {
            text.parse::<Selector>()
                .map_err(|cause| format!("{path}: {cause}"))?;
        }
    }
    match resource.kind {
        Kind::IpPool => pool(resource),
        Kind::BgpPeer => peer(resource),
        Kind::BgpConfiguration => bgp_configuration(resource),
        Kind::Node => node(resource),
        Kind::BgpFilter
        | Kind::ClusterInformation
        | Kind::FelixConfiguration
        | Kind::KubeControllersConfiguration => Ok(()),
    }
}

pub fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn pool(resource: &Resource) -> Result<(), String> {
    Pool::of(resource).ok_or("it has no valid cidr")?.check()
}

fn peer(resource: &Resource) -> Result<(), String> {
    // Calico stores an unset AS number as 0.
    let has = |path| is_set(resource.value_at(path)) && resource.value_at(path) != 0;
    for (a, b) in [
        (PEER_NODE.path, NODE_SELECTOR.path),
        (PEER_IP.path, PEER_SELECTOR.path),
        (AS_NUMBER.path, PEER_SELECTOR.path),
    ] {
        if has(a) && has(b) {
            return Err(format!("{a} and {b} exclude each other"));
        }
    }
    let is_address =
        |text: String| text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok();
    if resource.has(PEER_IP) && !resource.get(PEER_IP).is_some_and(is_address) {
        return Err("peerIP is not an address".into());
    }
    Ok(())
}

fn bgp_configuration(resource: &Resource) -> Result<(), String> {
    let mut needs_mesh = [MESH_PASSWORD.path, MESH_MAX_RESTART_TIME.path].into_iter();
    match needs_mesh.find(|path| is_set(resource.value_at(path))) {
        Some(path) if resource.get(MESH_ENABLED) == Some(false) => {
            Err(format!("{path} cannot be set while the mesh is off"))
        }
        _ => Ok(()),
    }
}

fn node(resource: &Resource) -> Result<(), String> {
    for (family, path) in [(Family::V4, NODE_IPV4.path), (Family::V6, NODE_IPV6.path)] {
        if is_set(resource.value_at(path)) && node::address(resource, family).is_none() {
            return Err(format!("{path} is not an address"));
        }
    }
    if resource.has(NODE_CLUSTER_ID) && resource.get(NODE_CLUSTER_ID).is_none() {
        return Err(format!("{} is not an IPv4 address", NODE_CLUSTER_ID.path));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::calico::stored;

    #[test]
    fn what_calico_would_take_for_absent_is_refused() {
        let cases = [
            (Kind::IpPool, json!({"cidr": "10.0.0.1/16"}), "host bits"),
            (Kind::IpPool, json!({"cidr": "10.0.0.0/27"}), "smaller than"),
            (
                Kind::IpPool,
                json!({"cidr": "10.0.0.0/8", "blockSize": 19}),
                "block size",
            ),
            (Kind::IpPool, json!({"cidr": "169.0.0.0/8"}), "link-local"),
            (
                Kind::IpPool,
                json!({"cidr": "fd00::/64", "ipipMode": "Always"}),
                "IPv6",
            ),
            (
                Kind::IpPool,
                json!({"cidr": "10.0.0.0/8", "ipipMode": "Always", "vxlanMode": "Always"}),
                "both",
            ),
            (
                Kind::IpPool,
                json!({"cidr": "10.0.0.0/8", "vxlanMode": "Always", "allowedUses": ["LoadBalancer"]}),
                "load",
            ),
            (
                Kind::IpPool,
                json!({"cidr": "10.0.0.0/8", "nodeSelector": "a = b"}),
                "nodeSelector",
            ),
            (
                Kind::BgpPeer,
                json!({"node": "n", "nodeSelector": "all()"}),
                "exclude",
            ),
            (
                Kind::BgpPeer,
                json!({"asNumber": 1, "peerSelector": "all()"}),
                "exclude",
            ),
            (Kind::BgpPeer, json!({"peerIP": "router"}), "not an address"),
            (
                Kind::BgpConfiguration,
                json!({"nodeToNodeMeshEnabled": false, "nodeMeshMaxRestartTime": "1s"}),
                "mesh is off",
            ),
            (
                Kind::Node,
                json!({"bgp": {"routeReflectorClusterID": "1"}}),
                "IPv4",
            ),
        ];
        for (kind, spec, cause) in cases {
            let error = check(&stored(kind, "x", spec.clone())).unwrap_err();
            assert!(error.contains(cause), "{spec}: {error}");
        }
        assert!(check(&stored(Kind::Node, "Worker_1", json!({}))).is_err());
        assert_eq!(
            check(&stored(
                Kind::BgpPeer,
                "p",
                json!({"asNumber": 0, "peerSelector": "all()"})
            )),
            Ok(())
        );
    }
}
