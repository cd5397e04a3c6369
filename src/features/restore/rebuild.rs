//! Works out allocations and endpoints from the pods and nodes that are there now.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;

use super::present::Cluster;
use crate::calico::key::{ENDPOINTS, Key, NODES, resource_key};
use crate::calico::transfer::addresses::{Addresses, Owner, TUNNELS};
use crate::calico::transfer::{Values, endpoint, parse};
use crate::calico::{Pool, set_in};
use crate::kubernetes::views::Pod;

impl Cluster<'_> {
    /// Frees the addresses of pods that have gone, or that run with others.
    pub(super) fn free_unused(&self, addresses: &mut Addresses) {
        let pods = BTreeMap::from_iter(
            self.pods
                .iter()
                .map(|pod| ((&*pod.metadata.namespace, &*pod.metadata.name), pod)),
        );
        addresses.retain(|address, owner| {
            let may_use =
                |pod: &&Pod| pod.lacks_sandbox() || pod.addresses().any(|own| own == address);
            owner
                .pod()
                .is_none_or(|name| pods.get(&name).is_some_and(may_use))
        });
    }

    fn calico_node<'a>(&'a self, pod: &'a Pod) -> &'a str {
        self.nodes
            .get(pod.node())
            .map_or(pod.node(), String::as_str)
    }

    pub(super) fn allocate_to_pods(
        &self,
        addresses: &mut Addresses,
        pools: &[Pool],
        notes: &mut Vec<String>,
    ) {
        let mut users = BTreeMap::<IpAddr, Vec<&Pod>>::new();
        for pod in self.pods.iter().filter(|pod| !pod.lacks_sandbox()) {
            pod.addresses()
                .for_each(|address| users.entry(address).or_default().push(pod));
        }
        for (address, pods) in users {
            let holder = addresses.owner(address).and_then(Owner::pod);
            let is_holder =
                |pod: &&&Pod| holder == Some((&pod.metadata.namespace, &pod.metadata.name));
            let (Some(keeper), is_allocated) = (
                pods.iter().find(is_holder).or(pods.first()),
                pods.iter().any(|pod| is_holder(&pod)),
            ) else {
                continue;
            };
            for other in pods.iter().filter(|pod| pod.path() != keeper.path()) {
                notes.push(format!(
                    "pod {} shares {address} with {}; delete it",
                    other.path(),
                    keeper.path()
                ));
            }
            let owner = Owner::of_pod(keeper, self.calico_node(keeper));
            if !is_allocated && !addresses.assign(address, owner, pools) {
                notes.push(format!(
                    "pod {} has {address}, which is in no pool",
                    keeper.path()
                ));
            }
        }
        self.allocate_to_doubtful_pods(addresses, pools);
    }

    /// A pod can show an address and be said to have no sandbox, and the kubelet may be behind on
    /// either. It keeps that address unless it holds another, or another holds that.
    fn allocate_to_doubtful_pods(&self, addresses: &mut Addresses, pools: &[Pool]) {
        let holders = BTreeSet::from_iter(addresses.owners().filter_map(|(_, owner)| owner.pod()));
        let holds_none =
            |pod: &&Pod| !holders.contains(&(&*pod.metadata.namespace, &*pod.metadata.name));
        for pod in Vec::from_iter(self.pods.iter().filter(holds_none)) {
            for address in pod.addresses() {
                if addresses.owner(address).is_none() {
                    addresses.assign(address, Owner::of_pod(pod, self.calico_node(pod)), pools);
                }
            }
        }
    }

    /// An endpoint that the plugin wrote says more, so it stays while its pod has its addresses.
    pub(super) fn endpoints(&self, addresses: &Addresses) -> Values {
        let pods = self.pods.iter().map(|pod| (pod, self.calico_node(pod)));
        let mut wanted = endpoint::endpoints(pods, addresses, self.release);
        let pods = BTreeSet::from_iter(self.pods.iter().map(Pod::path));
        for entry in self.present.under(&resource_key(ENDPOINTS, None, "")) {
            let present = parse(&entry.value);
            let (spec, namespace) = (&present["spec"], present["metadata"]["namespace"].as_str());
            let pod = format!(
                "{}/{}",
                namespace.unwrap_or_default(),
                spec["pod"].as_str().unwrap_or_default()
            );
            let stays = match wanted.get(&entry.key) {
                Some(value) => parse(value)["spec"]["ipNetworks"] == spec["ipNetworks"],
                None => pods.contains(&pod) || spec["orchestrator"] != "k8s",
            };
            wanted.extend(stays.then(|| (entry.key.clone(), entry.value.clone())));
        }
        wanted
    }
}

/// A Node whose tunnel's address has gone to another loses it, and its agent takes a new one.
pub fn allocate_to_tunnels(addresses: &mut Addresses, pools: &[Pool], wanted: &mut Values) {
    for (key, value) in wanted {
        let Some(name) = Key::parse(key).and_then(|key| key.name_among(NODES)) else {
            continue;
        };
        let mut node = parse(value);
        for (path, kind, r#type) in TUNNELS {
            let field = path.iter().fold(&node, |value, name| &value[name]);
            let Some(address) = field.as_str().and_then(|text| text.parse().ok()) else {
                continue;
            };
            let owner = Owner::of_tunnel(kind, r#type, name);
            match addresses.owner(address) {
                None => drop(addresses.assign(address, owner, pools)),
                // The first releases did not say whose an address was.
                Some(other) if other.is_same_tunnel(&owner) || other.handle().is_none() => {}
                Some(_) => {
                    set_in(&mut node, path, Value::Null);
                    *value = node.to_string().into();
                }
            }
        }
    }
}
