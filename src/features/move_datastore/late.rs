//! What was written to the source after the last comparison, by a program that had not seen the lock.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;

use super::copy::{kubernetes_names, to_kubernetes};
use crate::calico::key::{BLOCKS, Key, RESOURCES};
use crate::calico::transfer::addresses::Addresses;
use crate::calico::transfer::{self, Values, endpoint};
use crate::calico::{ResourceKind, crd};
use crate::cluster;
use crate::cluster::records::Switch;
use crate::condition::Seen;
use crate::datastore::{DatastoreType, Range, Snapshot, Write};
use crate::kubernetes::Kind;
use crate::kubernetes::views::Pod;
use crate::world::{Effect, World};

/// The programs on the target write these for themselves.
const REWRITTEN: [&str; 3] = [
    "caliconodestatuses",
    "kubecontrollersconfigurations",
    "nodes",
];

fn node_names(world: &World) -> Seen<BTreeSet<&str>> {
    Ok(cluster::nodes(world)?
        .iter()
        .map(|node| node.name())
        .collect())
}

fn effect(to: DatastoreType, writes: Vec<Write>) -> Option<Effect> {
    (!writes.is_empty()).then_some(Effect::WriteTo(to, writes))
}

fn read(world: &World, keys: impl IntoIterator<Item = String>) -> Seen<Snapshot> {
    let entries = world
        .ranges(&Vec::from_iter(
            keys.into_iter().map(|key| Range::key(&key)),
        ))?
        .concat();
    let entries = entries.into_iter().map(|entry| (entry.key.clone(), entry));
    Ok(Snapshot {
        revision: 0,
        entries: entries.collect(),
    })
}

/// Allocates in the target each address that a pod or a load balancer got from the source too late to be copied.
pub fn addresses(world: &World, to: DatastoreType, switch: &Switch) -> Seen<Option<Effect>> {
    let mut late = world.read_together(to.other(), &[BLOCKS])?.entries;
    late.retain(|_, block| block.revision > switch.source_revision);
    if late.is_empty() {
        return Ok(None);
    }
    let nodes = world.read_together(to.other(), &[&ResourceKind::Node.key("")])?;
    let (names, _) = kubernetes_names(&nodes, &node_names(world)?);
    let late = Values::from_iter(
        late.values()
            .map(|block| names.rename(&block.key, &block.value)),
    );

    let blocks = read(world, late.keys().cloned())?.entries;
    let mut addresses = Addresses::of(blocks.iter().map(|(key, block)| (key, &block.value)));
    let (pools, mut pods, mut is_any) = (cluster::pools(world)?, Vec::new(), false);
    for (address, owner) in Addresses::of(&late).owners() {
        if owner.is_tunnel() || addresses.owner(address).is_some() {
            continue;
        }
        if let Some((namespace, name)) = owner.pod() {
            let id = Kind::of::<core::Pod>().named(name).within(namespace);
            let has_it =
                |pod: &Pod| pod.needs_pod_network() && pod.addresses().any(|own| own == address);
            let Some(pod) = world.view::<Pod>(&id)?.filter(has_it) else {
                continue;
            };
            pods.push(pod);
        }
        is_any |= addresses.assign(address, owner.clone(), &pools);
    }
    if !is_any {
        return Ok(None);
    }
    let mut wanted = addresses.to_values();
    if to == DatastoreType::Etcd {
        let release = cluster::rollout(world)?.active.release;
        wanted.extend(endpoint::endpoints(
            pods.iter().map(|pod| (pod, pod.node())),
            &addresses,
            release,
        ));
    }
    // The blocks go last, since they are what shows that the work is done.
    let mut present = read(
        world,
        wanted
            .keys()
            .filter(|key| !key.starts_with(BLOCKS))
            .cloned(),
    )?;
    wanted.retain(|key, _| !present.entries.contains_key(key));
    present.entries = blocks;
    let mut writes = transfer::differences(&wanted, &present, |_| false);
    writes.sort_by_key(|write| write.key.starts_with(BLOCKS));
    Ok(effect(to, writes))
}

/// Copies the resources that somebody made or changed in the source, and not in the target too.
pub fn resources(world: &World, to: DatastoreType, switch: &Switch) -> Seen<Option<Effect>> {
    let mut source = world.read_together(to.other(), &[RESOURCES])?;
    let is_anybodys = |key: &str| {
        let is_stored_in_both = crd::object_id(key).is_some();
        is_stored_in_both
            && matches!(Key::parse(key), Some(Key::Resource { plural, .. }) if !REWRITTEN.contains(&plural))
    };
    let is_node = |key: &str| key.starts_with(&ResourceKind::Node.key(""));
    source.entries.retain(|key, entry| {
        is_node(key) || (is_anybodys(key) && entry.revision > switch.source_revision)
    });
    let release = cluster::rollout(world)?.active.release;
    // What came from Kubernetes passes through this as it is.
    let mut wanted = to_kubernetes(
        &source,
        &node_names(world)?,
        &cluster::namespaces(world)?,
        release,
    )
    .values;
    wanted.retain(|key, _| is_anybodys(key));
    let present = read(world, wanted.keys().cloned())?;
    let mut writes = transfer::differences(&wanted, &present, |_| false);
    writes.retain(|write| write.if_revision <= switch.target_revision);
    Ok(effect(to, writes))
}
