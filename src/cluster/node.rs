//! This machine as a node: its names, its addresses and its pods.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use crate::condition::{Reason, Seen};
use crate::datastore::DatastoreType;
use crate::kubernetes::views::{Node, Pod};
use crate::kubernetes::{Kind, Query};
use crate::paths;
use crate::words::join;
use crate::world::{Placement, Until, World};

/// Not `kube-system`, where a pod that is pending turns the control plane's charm to waiting.
pub const PROBE_NAMESPACE: &str = "calico-probe";

const NODE_MEMO: &str = "kubernetes-node";
const KUBELET_UNIT_FILES: [&str; 3] = [
    "/etc/systemd/system/snap.kubelet.daemon.service",
    "/etc/systemd/system/kubelet.service",
    "/lib/systemd/system/kubelet.service",
];

pub fn nodes(world: &World) -> Seen<&Vec<Node>> {
    world.cached(Until::KubernetesChanges, |world| {
        world.list(&Query::all(Kind::of::<core::Node>()))
    })
}

pub fn node_named(world: &World, name: &str) -> Seen<Option<Node>> {
    world.view(&Kind::of::<core::Node>().named(name))
}

/// The name that this machine's node had last, or else the host's.
pub fn likely_node_name(world: &World) -> Seen<String> {
    world.memo(NODE_MEMO).map_or_else(|| world.hostname(), Ok)
}

/// This machine's node. Its name is mostly the host's, but on AWS it is the full DNS name, and a
/// kubelet can be given any.
pub fn kubernetes_node(world: &World) -> Seen<&Node> {
    world.cached(Until::KubernetesChanges, |world| {
        let node = match node_named(world, &likely_node_name(world)?)? {
            Some(node) if !node.is_down() => node,
            // A node that is down may be what a renamed or replaced machine left behind.
            _ => search_for_node(world, &world.hostname()?)?,
        };
        world.memoized(NODE_MEMO, |_| Ok(node.name().to_owned()))?;
        Ok(node)
    })
}

/// `None` on a machine that has no kubelet, as control planes had none until 2022.
pub fn local_node(world: &World) -> Seen<Option<&Node>> {
    let node = kubernetes_node(world);
    let is_missing = matches!(&node, Err(why) if why.reason == Reason::NoKubernetesNode);
    match is_missing && world.first_file(&KUBELET_UNIT_FILES)?.is_none() {
        true => Ok(None),
        false => node.map(Some),
    }
}

fn search_for_node(world: &World, hostname: &str) -> Seen<Node> {
    let bound = Vec::from_iter(world.binding()?.iter().map(|address| address.ip));
    let local = world
        .interfaces()?
        .into_iter()
        .map(|own| own.address.addr());
    let addresses = Vec::from_iter(bound.iter().copied().chain(local));
    let found = identify(nodes(world)?, hostname, &addresses).cloned();
    found.ok_or_else(|| {
        let bound = join(bound, ", ");
        let sought = format!("looked for the name {hostname} and the addresses [{bound}]");
        Reason::NoKubernetesNode.with(sought)
    })
}

/// The one node that is most like this machine. A tie is no answer.
fn identify<'a>(nodes: &'a [Node], hostname: &str, addresses: &[IpAddr]) -> Option<&'a Node> {
    let likeness = |node: &Node| {
        let by_name = node.name().split('.').next() == hostname.split('.').next();
        let by_address = node.addresses().any(|own| addresses.contains(&own));
        // A dead node with our address and another name is a former holder of that address.
        let plausible = node.name() == hostname || (by_address && (by_name || !node.is_down()));
        plausible.then_some((!node.is_down(), by_name, by_address))
    };
    let best = nodes.iter().filter_map(likeness).max()?;
    let mut likeliest = nodes.iter().filter(|node| likeness(node) == Some(best));
    likeliest.next().filter(|_| likeliest.next().is_none())
}

/// The name that the agent goes by, or will. On etcd it need not be the Kubernetes node's.
pub fn calico_node_name(world: &World) -> Seen<String> {
    let placement = world.placement().ok();
    let Some(placement) = placement.filter(Placement::has_kubernetes_names) else {
        return last_agents_name(world);
    };
    match local_node(world)? {
        Some(node) => Ok(node.name().into()),
        None if placement.in_use == DatastoreType::Etcd => last_agents_name(world),
        None => Err(Reason::NoKubelet.into()),
    }
}

/// The name that an agent last had here, or else the host's.
pub(super) fn last_agents_name(world: &World) -> Seen<String> {
    match world.read_text(paths::CALICO_NODE_NAME)? {
        Some(name) if !name.trim().is_empty() => Ok(name.trim().into()),
        _ => world.hostname(),
    }
}

/// The addresses of the `cni` binding with their prefix lengths, the preferred first. After them
/// come the IPv6 addresses of the same interfaces, which Juju often does not list.
pub fn bound_addresses(world: &World) -> Seen<Vec<IpNet>> {
    let (binding, interfaces) = (world.binding()?, world.interfaces()?);
    let listed = binding.iter().map(|bound| {
        let with_length = |subnet: IpNet| IpNet::new(bound.ip, subnet.prefix_len()).ok();
        let mut on_machine = interfaces.iter().map(|own| own.address);
        let known = bound.subnet.and_then(with_length);
        known
            .or(on_machine.find(|own| own.addr() == bound.ip))
            .unwrap_or(bound.ip.into())
    });
    let unlisted = interfaces.iter().filter(|own| {
        own.address.addr().is_ipv6()
            && binding.iter().any(|bound| bound.interface == own.name)
            && binding.iter().all(|bound| bound.ip != own.address.addr())
    });
    Ok(listed.chain(unlisted.map(|own| own.address)).collect())
}

/// The networks that this machine is on and its API server's address, each with whose it is. What
/// cannot be found out is left out.
pub fn local_networks(world: &World) -> Vec<(IpNet, String)> {
    let interfaces = world.interfaces().unwrap_or_default().into_iter();
    let server = world
        .api_server_address()
        .map(|address| (address.into(), "the API server".into()));
    interfaces
        .map(|own| (own.address.trunc(), own.name))
        .chain(server)
        .collect()
}

/// The MTU of each interface that holds one of these addresses, by its name.
pub fn links(world: &World, addresses: &[IpNet]) -> Seen<BTreeMap<String, u32>> {
    let mut links = BTreeMap::new();
    for own in world.interfaces()? {
        // An alias such as eth0:1 is the label of an address, and no link.
        let name = own.name.split(':').next().unwrap_or_default();
        if addresses
            .iter()
            .any(|address| address.addr() == own.address.addr())
        {
            let mtu = world.read_text(format!("/sys/class/net/{name}/mtu"))?;
            links.extend(mtu.and_then(|mtu| Some((name.into(), mtu.trim().parse().ok()?))));
        }
    }
    Ok(links)
}

/// What the principal has published under this key of the `cni` relation.
pub fn told_by_principal<'a>(world: &'a World, key: &'a str) -> impl Iterator<Item = &'a String> {
    let relations = world.cni_relations().into_iter().flatten();
    relations.filter_map(move |relation| relation.theirs.get(key))
}

/// Empty on a worker, which is not told.
pub fn service_ranges(world: &World) -> Vec<IpNet> {
    let ranges = told_by_principal(world, "service-cidr").flat_map(|text| text.split(','));
    ranges.filter_map(|text| text.trim().parse().ok()).collect()
}

/// Every pod on this node, from the API server's cache, which may lag.
pub fn all_pods_here(world: &World) -> Seen<&Vec<Pod>> {
    world.cached(Until::KubernetesChanges, |world| {
        let Some(node) = local_node(world)? else {
            return Ok(Vec::new());
        };
        let all = Query::all(Kind::of::<core::Pod>()).everywhere().cached();
        world.list(&all.with_fields(format!("spec.nodeName={}", node.name())))
    })
}

/// The pods on this node that need the pod network, but for the charm's own throwaway.
pub fn pods_here(world: &World) -> Seen<impl Iterator<Item = &Pod>> {
    let counts = |pod: &&Pod| pod.needs_pod_network() && pod.metadata.namespace != PROBE_NAMESPACE;
    Ok(all_pods_here(world)?.iter().filter(counts))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(nodes: &[(&str, &str, &str)]) -> Option<String> {
        let node = |(name, address, ready): &(&str, &str, &str)| {
            let status = json!({"addresses": [{"address": address}], "conditions": [{"type": "Ready", "status": ready}]});
            serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
        };
        let nodes: Vec<Node> = nodes.iter().map(node).collect();
        identify(&nodes, "host", &[[10, 0, 0, 5].into()]).map(|node| node.name().to_owned())
    }

    #[test]
    fn a_node_is_known_by_its_address_and_not_confused_with_a_dead_one() {
        assert_eq!(
            found(&[
                ("other", "10.0.0.6", "True"),
                ("i-0abc", "10.0.0.5", "False")
            ])
            .unwrap(),
            "i-0abc"
        );
        assert_eq!(
            found(&[
                ("host", "10.0.0.5", "Unknown"),
                ("host.ec2", "10.0.0.5", "True")
            ])
            .unwrap(),
            "host.ec2"
        );
        assert_eq!(found(&[("host", "10.0.0.5", "Unknown")]).unwrap(), "host");
        assert_eq!(
            found(&[
                ("former", "10.0.0.5", "Unknown"),
                ("host.other-site", "10.9.0.5", "True")
            ]),
            None
        );
        assert_eq!(
            found(&[("a", "10.0.0.5", "True"), ("b", "10.0.0.5", "True")]),
            None
        );
    }
}
