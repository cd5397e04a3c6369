//! Calico's own rules for the resources that the charm writes. They apply to the whole resource,
//! since a field that an operator set can make one of ours invalid.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use super::network::Mode;
use super::pools::Pool;
use super::resource::{Kind, Resource};
use super::selector::Selector;

pub fn check(resource: &Resource) -> Result<(), String> {
    if !is_name(&resource.name) {
        return Err("its name must be a lower-case DNS name".into());
    }
    for field in ["nodeSelector", "peerSelector"] {
        if let Some(text) = resource.get::<String>(field) {
            text.parse::<Selector>()
                .map_err(|cause| format!("{field}: {cause}"))?;
        }
    }
    match resource.kind {
        Kind::IpPool => pool(resource),
        Kind::BgpPeer => peer(resource),
        Kind::BgpConfiguration => bgp_configuration(resource),
        Kind::Node => node(resource),
        Kind::ClusterInformation | Kind::FelixConfiguration => Ok(()),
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
    let pool = Pool::of(resource).ok_or("it has no valid cidr")?;
    pool.check()?;
    let uses: Vec<String> = resource.get("allowedUses").unwrap_or_default();
    let tunnels = pool.encapsulation.ipip != Mode::Never || pool.encapsulation.vxlan != Mode::Never;
    if uses.iter().any(|it| it == "LoadBalancer") && (uses.len() > 1 || tunnels) {
        return Err("a pool for load balancers can have no other use and no tunnel".into());
    }
    Ok(())
}

fn peer(resource: &Resource) -> Result<(), String> {
    for (a, b) in [
        ("node", "nodeSelector"),
        ("peerIP", "peerSelector"),
        ("asNumber", "peerSelector"),
    ] {
        // Calico stores an unset AS number as 0.
        if resource.has(a) && resource.has(b) && resource.get::<u32>(a) != Some(0) {
            return Err(format!("{a} and {b} exclude each other"));
        }
    }
    let is_address = resource.get::<IpAddr>("peerIP").is_some()
        || resource.get::<SocketAddr>("peerIP").is_some();
    if resource.has("peerIP") && !is_address {
        return Err("peerIP is not an address".into());
    }
    Ok(())
}

fn bgp_configuration(resource: &Resource) -> Result<(), String> {
    let needs_mesh = ["nodeMeshPassword", "nodeMeshMaxRestartTime"];
    match needs_mesh.into_iter().find(|field| resource.has(field)) {
        Some(field) if resource.get("nodeToNodeMeshEnabled") == Some(false) => {
            Err(format!("{field} cannot be set while the mesh is off"))
        }
        _ => Ok(()),
    }
}

fn node(resource: &Resource) -> Result<(), String> {
    for field in ["bgp.ipv4Address", "bgp.ipv6Address"] {
        let is_address =
            resource.get::<IpNet>(field).is_some() || resource.get::<IpAddr>(field).is_some();
        if resource.has(field) && !is_address {
            return Err(format!("{field} is not an address"));
        }
    }
    let field = "bgp.routeReflectorClusterID";
    if resource.has(field) && resource.get::<Ipv4Addr>(field).is_none() {
        return Err(format!("{field} is not an IPv4 address"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::calico::resource::tests::stored;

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
