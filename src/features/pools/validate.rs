//! Whether the pools that the options ask for are safe for this cluster.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::ServiceCIDR;

use super::changes::{self, OldPool};
use crate::calico::network::overlap;
use crate::calico::{Pool, Readiness};
use crate::cluster::{self, migration};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{PodNetwork, Problem};
use crate::kubernetes::views::ServiceCidr;
use crate::kubernetes::{Kind, Query};
use crate::world::{Sections, World};

pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    for check in [conflict, stranded_tunnel] {
        if let Some(problem) = check(world, proposed.get()?)? {
            return Ok(Some(problem.into()));
        }
    }
    Ok(None)
}

/// Ranges that are not the pods', each with whose it is.
#[derive(Default)]
struct Occupied(Vec<(IpNet, String)>);

impl Occupied {
    /// What cannot be found out is left out: not knowing delays nothing.
    fn as_seen_here(world: &World) -> Self {
        let mut occupied = Self::default();
        for (range, owner) in cluster::local_networks(world) {
            occupied.add([range], &format!("{owner} on {}", world.unit()));
        }
        let etcd = world
            .agents_etcd()
            .into_iter()
            .flatten()
            .flat_map(|etcd| etcd.hosts());
        occupied.add(etcd.flat_map(|(host, _)| host.parse::<IpAddr>()), "etcd");
        occupied.add(cluster::service_ranges(world), "services");
        occupied
    }

    fn add(&mut self, ranges: impl IntoIterator<Item = impl Into<IpNet>>, owner: &str) {
        let ranges = ranges.into_iter().map(|range| (range.into(), owner.into()));
        self.0.extend(ranges);
    }

    fn overlap_with(&self, network: &PodNetwork, pool: &Pool) -> Option<Problem> {
        let cidr = pool.cidr;
        let (range, owner) = self.0.iter().find(|(range, _)| overlap(range, &cidr))?;
        let range = range.trunc();
        let text = format!("{cidr} overlaps {range} ({owner}); choose a free range");
        Some(Problem::new(network.option_of(cidr), text))
    }

    fn first_overlap(&self, network: &PodNetwork) -> Option<Problem> {
        network
            .pools()
            .find_map(|pool| self.overlap_with(network, pool))
    }
}

/// An overlap that this unit can see without asking any server.
pub fn local_overlap(world: &World, network: &PodNetwork) -> Option<Problem> {
    Occupied::as_seen_here(world).first_overlap(network)
}

pub fn overlap_anywhere(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    Ok(occupied_anywhere(world)?.first_overlap(network))
}

fn occupied_anywhere(world: &World) -> Seen<Occupied> {
    let mut occupied = Occupied::as_seen_here(world);
    for report in cluster::reports(world)? {
        occupied.add(report.addresses, &format!("the network of {}", report.unit));
        occupied.add(report.networks, &format!("in use on {}", report.unit));
        occupied.add(report.service_ranges, "services");
    }
    // The principal starts the API server only once it has the pod range. After that, an overlap
    // that the server would have shown must not get through while it is away.
    let has_started = cluster::readiness(world)? != Readiness::Unset;
    let nodes = match cluster::nodes(world) {
        Err(outage) if has_started => return Err(outage),
        nodes => nodes,
    };
    for node in nodes.into_iter().flatten() {
        occupied.add(node.addresses(), &format!("node {}", node.name()));
    }
    let ranges = world.list::<ServiceCidr>(&Query::all(Kind::of::<ServiceCIDR>()));
    for range in ranges.unwrap_or_default() {
        occupied.add(range.spec.cidrs, "services");
    }
    occupied.add(first_service_address(world), "services");
    // An answer that was cut short may be the one that shows the overlap.
    match world.deadline.has_passed() {
        true => Err(Reason::OutOfTime.with("the Kubernetes API")),
        false => Ok(occupied),
    }
}

/// Before Kubernetes 1.33 the API does not tell the services' range, but this address lies in it.
fn first_service_address(world: &World) -> Option<IpAddr> {
    let mut id = Kind::of::<Service>().named("kubernetes");
    id.namespace = Some("default".into());
    let service = world.object(&id).ok()??;
    service["spec"]["clusterIP"].as_str()?.parse().ok()
}

/// The overlap of a range that has a pool already, even Calico 2's, is only a warning: the cluster
/// lives with it.
pub fn new_overlaps(world: &World, network: &PodNetwork) -> Seen<Vec<Problem>> {
    let live = Vec::from_iter(cluster::pools(world)?.into_iter().map(|pool| pool.cidr));
    let new = Vec::from_iter(network.pools().filter(|pool| !live.contains(&pool.cidr)));
    if new.is_empty() || migration::has_calico_2(world)? {
        return Ok(Vec::new());
    }
    let occupied = occupied_anywhere(world)?;
    Ok(Vec::from_iter(
        new.into_iter()
            .filter_map(|pool| occupied.overlap_with(network, pool)),
    ))
}

fn conflict(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    let problem = |range, cause| Some(Problem::new(network.option_of(range), cause));
    let (wanted, existing) = (network.managed_pools(), super::existing(world, network)?);
    let (_, existing) = changes::disposable(world.networking(), &wanted, existing);
    let kept = match changes::kept(&wanted, &existing) {
        Ok(kept) => kept,
        Err(conflict) => return Ok(problem(conflict.wanted, conflict.cause)),
    };
    // A pool that was deleted while in use leaves its blocks behind.
    for new in kept.iter().filter(|pool| !pool.exists()).flat_map(Pool::of) {
        let (cidr, left) = (new.cidr, cluster::usage_of(world, &new.cidr)?.block_size);
        if let Some(size) = left.filter(|size| *size != new.effective_block_size()) {
            let cause =
                format!("{cidr} still has /{size} blocks of an earlier pool; choose another range");
            return Ok(problem(cidr, cause));
        }
    }
    Ok(None)
}

/// Nodes take their tunnel's address from an enabled pool of its kind. With none they give it up,
/// also for the pods of a disabled one.
fn stranded_tunnel(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    let (wanted, existing) = (network.managed_pools(), super::existing(world, network)?);
    for OldPool { pool: old, .. } in changes::old_pools(&wanted, &existing, world.now()) {
        if let Some(kind) = old.unaddressed_tunnel(&wanted)
            && network.manage_pools
            && cluster::usage_of(world, &old.cidr)?.pods > 0
        {
            let (cidr, name) = (old.cidr, kind.to_uppercase());
            let cure = format!("change {kind} before the range, or after they are recreated");
            let text = format!("pods on {cidr} would lose their {name} tunnel; {cure}");
            return Ok(Some(Problem::new("cidr", text)));
        }
    }
    Ok(None)
}
