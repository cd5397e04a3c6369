//! Whether the addresses of this node's pods are allocated to them, whatever may have undone that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

use super::evidence::{Evidence, is_confirmed};
use crate::calico::ipam::{self, Holder};
use crate::calico::key;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::{Entry, Range};
use crate::features::flannel;
use crate::flavor::Networking;
use crate::words::name_some;
use crate::world::World;

/// A node with more claims than this is not about to run out of addresses.
const MAX_CLAIMS: usize = 16;

pub(super) fn read_blocks(
    world: &World,
    blocks: impl IntoIterator<Item = IpNet>,
) -> Seen<Vec<Entry>> {
    let ranges = Vec::from_iter(
        blocks
            .into_iter()
            .map(|block| Range::key(&key::block_key(block))),
    );
    Ok(world.ranges(&ranges)?.concat())
}

/// The blocks that this node has claimed, and those that its pods' addresses lie in.
pub(super) fn own_blocks(world: &World) -> Seen<Vec<Entry>> {
    if !world.networking().is_calico() {
        return Ok(Vec::new());
    }
    // The pods come first, so that none is newer than the blocks.
    let (pods, pools) = (cluster::pods_here(world)?, cluster::pools(world)?);
    let addresses = pods.flat_map(|pod| pod.addresses());
    let mut blocks = BTreeSet::from_iter(
        addresses.filter_map(|address| pools.iter().find_map(|pool| pool.block_of(address))),
    );
    let claims = world.entries(&key::affinities_of(&cluster::calico_node_name(world)?))?;
    blocks.extend(
        claims
            .iter()
            .take(MAX_CLAIMS)
            .filter_map(|claim| key::range_in_key(&claim.key)),
    );
    read_blocks(world, blocks)
}

/// The pods whose addresses could be given to others, each with since when that has been seen.
pub(super) fn unallocated(
    world: &World,
    blocks: &[Entry],
    last: &BTreeMap<String, Timestamp>,
) -> Seen<BTreeMap<String, Timestamp>> {
    let (ranges, holders): (Vec<IpNet>, BTreeMap<_, _>) = match world.networking() {
        Networking::Calico => {
            let taken = blocks.iter().filter_map(ipam::allocations).flatten();
            let pools = cluster::pools(world)?.into_iter().map(|pool| pool.cidr);
            (
                pools.collect(),
                taken.map(|each| (each.address, each.holder)).collect(),
            )
        }
        Networking::Flannel => {
            let subnet = flannel::subnet_file(world)?.map(|file| file.subnet().into());
            let taken = flannel::allocated(world)?.into_iter();
            (
                subnet.into_iter().collect(),
                taken.map(|address| (address, Holder::Unknown)).collect(),
            )
        }
    };
    let (mut found, mut in_use) = (BTreeMap::new(), BTreeSet::new());
    for pod in cluster::pods_here(world)?.filter(|pod| !pod.lacks_sandbox()) {
        let name = pod.path();
        let is_own = |address: &IpAddr| match holders.get(address) {
            Some(Holder::Pod(holder)) => *holder == name,
            Some(Holder::Unknown) => !in_use.contains(address),
            Some(Holder::Other(_)) => false,
            None => !ranges.iter().any(|range| range.contains(address)),
        };
        let is_lost = !pod.addresses().all(|address| is_own(&address));
        // A pod's status shows its address for a while after its sandbox has gone.
        if is_lost && !world.has_file(format!("/sys/class/net/{}", pod.host_interface()))? {
            continue;
        }
        in_use.extend(pod.addresses());
        if is_lost {
            found.insert(
                name.clone(),
                last.get(&name).copied().unwrap_or(world.now()),
            );
        }
    }
    Ok(found)
}

pub fn check_addresses(world: &World) -> Seen<String> {
    let mut lost = Evidence::read(world).unallocated;
    let here = BTreeSet::from_iter(cluster::pods_here(world)?.map(|pod| pod.path()));
    lost.retain(|pod, since| here.contains(pod) && is_confirmed(world, *since));
    match name_some(lost.keys()) {
        pods if pods.is_empty() => {
            Ok("no pod here was found with an address that is not allocated to it".into())
        }
        pods => Err(Reason::AddressesLost.with(pods)),
    }
}
