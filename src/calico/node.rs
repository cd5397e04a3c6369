//! A machine's Node resource. calico-node keeps the address that it finds there, which is how one
//! DaemonSet serves every subnet.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::json;

use super::field::{
    Field, NODE_IPIP_ADDRESS, NODE_IPV4, NODE_IPV6, NODE_VXLAN_ADDRESS, NODE_VXLAN_ADDRESS_V6,
    NODE_WIREGUARD_ADDRESS, NODE_WIREGUARD_ADDRESS_V6, ORCHESTRATOR_REFS,
};
use super::network::Family;
use super::resource::Resource;

fn address_field(family: Family) -> Field<String> {
    match family {
        Family::V4 => NODE_IPV4,
        Family::V6 => NODE_IPV6,
    }
}

/// Holds the binding's address as last seen, to tell a change of binding from a difference that
/// was there before this charm.
fn binding_annotation(family: Family) -> String {
    format!("calico.charm/bound-{}", family.to_string().to_lowercase())
}

pub fn address(node: &Resource, family: Family) -> Option<IpNet> {
    let text = node.get(address_field(family))?;
    let bare = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(bare)
}

pub fn addresses(node: &Resource) -> Vec<IpNet> {
    [Family::V4, Family::V6]
        .into_iter()
        .filter_map(|family| address(node, family))
        .collect()
}

/// The addresses, out of the pools, that the node's tunnel devices hold.
pub fn tunnel_addresses(node: &Resource) -> impl Iterator<Item = IpAddr> {
    let v4 = [NODE_VXLAN_ADDRESS, NODE_IPIP_ADDRESS].map(|field| node.get(field).map(IpAddr::V4));
    let v6 = node.get(NODE_VXLAN_ADDRESS_V6).map(IpAddr::V6);
    v4.into_iter().chain([v6]).flatten()
}

/// The address of the node's WireGuard device, once the node has a key for it.
pub fn wireguard_address(node: &Resource, family: Family) -> Option<IpAddr> {
    let (key, address) = wireguard_fields(family);
    node.get(address).filter(|_| node.has_status(key))
}

/// The name of the public key in a node's status, and the field of its device's address.
pub fn wireguard_fields(family: Family) -> (&'static str, Field<IpAddr>) {
    match family {
        Family::V4 => ("wireguardPublicKey", NODE_WIREGUARD_ADDRESS),
        Family::V6 => ("wireguardPublicKeyV6", NODE_WIREGUARD_ADDRESS_V6),
    }
}

/// Gives the node its bound address. One that it has already stays, as long as the machine holds
/// it and the binding is what it was: a refresh must not move a node.
///
/// `bound` is in order of preference. Says whether the node now has an address of this family.
pub fn bind(node: &mut Resource, family: Family, bound: &[IpNet], on_machine: &[IpNet]) -> bool {
    let among = |list: &[IpNet], wanted: IpNet| list.iter().any(|own| own.addr() == wanted.addr());
    let current = address(node, family);
    let Some(&preferred) = bound.iter().find(|own| Family::of(own.addr()) == family) else {
        return current.is_some_and(|current| among(on_machine, current));
    };
    let annotation = binding_annotation(family);
    let last_bound = node
        .annotation(&annotation)
        .and_then(|text| text.parse::<IpNet>().ok());
    let same_binding = last_bound.is_none_or(|last| among(bound, last));
    let stays =
        current.is_some_and(|own| among(bound, own) || (same_binding && among(on_machine, own)));
    if !stays {
        node.set(address_field(family), Some(preferred.to_string()));
    }
    if !stays || !same_binding || last_bound.is_none() {
        node.set_annotation(&annotation, Some(&preferred.to_string()));
    }
    true
}

/// Without this link Calico drops the node's VXLAN routes, and never clears up after it.
pub fn refer_to_kubernetes(node: &mut Resource, kubernetes_name: &str) {
    let ours = json!({"nodeName": kubernetes_name, "orchestrator": "k8s"});
    let mut references = node.get(ORCHESTRATOR_REFS).unwrap_or_default();
    if !references.contains(&ours) {
        references.retain(|reference| reference["orchestrator"] != "k8s");
        references.push(ours);
        node.set(ORCHESTRATOR_REFS, Some(references));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::{ResourceKind, reread, stored};

    fn bound(mut node: Resource, binding: &str) -> Resource {
        let machine =
            ["10.0.0.5/24", "10.1.0.5/24", "10.2.0.5/24"].map(|text| text.parse().unwrap());
        assert!(bind(
            &mut node,
            Family::V4,
            &[binding.parse().unwrap()],
            &machine
        ));
        reread(node)
    }

    fn node_at(address: &str) -> Resource {
        stored(
            ResourceKind::Node,
            "n",
            json!({"bgp": {"ipv4Address": address}}),
        )
    }

    fn ipv4(node: &Resource) -> String {
        address(node, Family::V4).unwrap().to_string()
    }

    #[test]
    fn an_inherited_address_stays_until_the_binding_changes() {
        let node = bound(node_at("10.1.0.5/24"), "10.0.0.5/24");
        assert_eq!(ipv4(&node), "10.1.0.5/24");
        assert_eq!(ipv4(&bound(node, "10.2.0.5/24")), "10.2.0.5/24");
    }

    #[test]
    fn an_address_that_the_machine_lacks_is_replaced() {
        assert_eq!(
            ipv4(&bound(node_at("10.9.9.9/24"), "10.0.0.5/24")),
            "10.0.0.5/24"
        );
    }
}
