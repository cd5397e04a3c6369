//! The node-to-node mesh, and whether nodes can do without it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;

use super::options::Options;
use super::peer::{self, Labels, Peer, Peering};
use crate::calico::network::Family;
use crate::calico::{Pool, Resource, ResourceKind, field};
use crate::cluster::{self, Member};
use crate::condition::Seen;
use crate::config::{PodNetwork, Problem};
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, Query};
use crate::world::World;

pub fn mesh_is_on(world: &World) -> Seen<bool> {
    let global = world.calico_global(ResourceKind::BgpConfiguration)?;
    Ok(global.get(field::MESH_ENABLED).unwrap_or(true))
}

/// Whether the options ask for the mesh, and the leader has yet to turn it on.
pub fn awaits_mesh(world: &World) -> Seen<bool> {
    Ok(!mesh_is_on(world)? && world.options::<Options>()?.mesh && !world.is_dry_run())
}

/// Whether the mesh or the reflectors that are to replace a node's peers are not there yet.
pub fn awaits_replacement(world: &World) -> Seen<bool> {
    let options = world.options::<Options>()?;
    if options.mesh || options.reflector_label.is_none() || world.is_dry_run() {
        return awaits_mesh(world);
    }
    Ok(!reflector_peer(world)?.exists() || labelled_reflector(world)?.is_none())
}

pub fn reflector_peer(world: &World) -> Seen<Resource> {
    let name = peer::reflector_peer_name(world.application());
    world.calico(ResourceKind::BgpPeer, &name)
}

/// The labels of each Calico node that speaks BGP.
pub fn bgp_nodes(world: &World) -> Seen<BTreeMap<String, Labels>> {
    let pick = |node: Resource| {
        node.has(field::NODE_BGP)
            .then(|| (node.name.clone(), node.labels()))
    };
    Ok(BTreeMap::from_iter(
        world.calico_scan(ResourceKind::Node, pick)?,
    ))
}

/// The first node that is a reflector for every other.
pub fn labelled_reflector(world: &World) -> Seen<Option<String>> {
    let mut nodes = bgp_nodes(world)?.into_iter();
    Ok(nodes.find_map(|(name, labels)| peer::is_labelled_reflector(&labels).then_some(name)))
}

/// The pools whose routes between nodes come by BGP.
fn bgp_pools(world: &World, network: &PodNetwork) -> Seen<Vec<Pool>> {
    let (managed, mut pools) = (network.managed_pools(), cluster::pools(world)?);
    pools.retain(|pool| managed.iter().all(|ours| ours.cidr != pool.cidr));
    pools.extend(managed);
    if pools.is_empty() {
        pools.extend(network.pools().cloned());
    }
    pools.retain(Pool::needs_bgp);
    Ok(pools)
}

pub fn bgp_families(world: &World, network: &PodNetwork) -> Seen<BTreeSet<Family>> {
    Ok(bgp_pools(world, network)?
        .iter()
        .map(Pool::family)
        .collect())
}

/// The peers that these options give a member.
pub fn peers_of(world: &World, options: &Options, member: &Member) -> Seen<Vec<Peer>> {
    let node = match options.has_selectors() {
        true => cluster::node_of(world, member)?,
        false => None,
    };
    let labels = node
        .map(|node| node.metadata.labels.clone())
        .unwrap_or_default();
    Ok(options.peers_of(member.unit.number, &member.addresses, &labels))
}

/// The members that, without the mesh, would have no BGP session for some pool of a family.
/// Labelled reflectors are left aside.
pub fn without_peers<'a>(
    world: &World,
    options: &Options,
    network: &PodNetwork,
    members: &'a [Member],
) -> Seen<Vec<(&'a Member, Family)>> {
    let named = BTreeSet::<IpAddr>::from_iter(options.all_peers().map(|peer| peer.address));
    let (pools, mut lacking) = (bgp_pools(world, network)?, Vec::new());
    let nodes = BTreeSet::from_iter(members.iter().flat_map(|it| &it.addresses).map(IpNet::addr));
    // Many members share a peer, and its filters can be long.
    let mut carried = BTreeSet::new();
    for peer in options.all_peers() {
        let is_node = nodes.contains(&peer.address);
        let passing = pools
            .iter()
            .filter(|pool| options.exchanges(peer, is_node, pool));
        carried.extend(passing.map(|pool| (peer, pool.cidr)));
    }
    for member in members {
        let peers = peers_of(world, options, member)?;
        let is_served = |pool: &&Pool| {
            // Calico makes the far end of a peering with one of its own nodes by itself.
            let own = member.addresses.iter().map(IpNet::addr);
            let as_far_end = own.filter(|address| named.contains(address));
            let carriers = peers
                .iter()
                .filter(|peer| carried.contains(&(*peer, pool.cidr)));
            let mut ends = carriers.map(|peer| peer.address).chain(as_far_end);
            ends.any(|address| Family::of(address) == pool.family())
        };
        let families = BTreeSet::from_iter(
            pools
                .iter()
                .filter(|pool| !is_served(pool))
                .map(Pool::family),
        );
        lacking.extend(families.into_iter().map(|family| (member, family)));
    }
    if !lacking.is_empty() {
        let is_charms = |peer: &Resource| peer::is_charms_peer(peer, world.application());
        let by_hand = |peer: Resource| Peering::of(&peer).filter(|_| !is_charms(&peer));
        let peerings = world.calico_scan(ResourceKind::BgpPeer, by_hand)?;
        let nodes = bgp_nodes(world)?;
        lacking.retain(|(member, family)| {
            let mut of_family = peerings.iter().filter(|peering| peering.carries(*family));
            !of_family.any(|peering| peering.serves(&member.calico_node, &nodes))
        });
    }
    Ok(lacking)
}

/// Whether the mesh is off, and the labels of this member's node leave it no peer in some family.
pub fn is_unselected(world: &World, member: &Member) -> Seen<bool> {
    let options = world.options::<Options>()?;
    if !options.relies_on_selectors() || mesh_is_on(world)? {
        return Ok(false);
    }
    let (options, alone) = (options.unfiltered(), std::slice::from_ref(member));
    Ok(!without_peers(world, &options, world.options()?, alone)?.is_empty())
}

/// What would keep routes from some node without the mesh. Each unit has an objection of its own,
/// so that one which is cut off already neither holds a change up nor hides another.
pub fn objections(world: &World, options: &Options, network: &PodNetwork) -> Seen<Vec<Problem>> {
    if options.mesh {
        return Ok(Vec::new());
    }
    let pools = bgp_pools(world, network)?;
    if pools.is_empty() {
        return Ok(Vec::new());
    }
    let unreflected = options.unreflected(&pools);
    let mut problems = Vec::from_iter(unreflected.iter().map(|range| {
        let text = format!("with the mesh off, no reflector would pass on the routes in {range}; remove no-advertise");
        Problem::new("bgp-communities", text)
    }));
    if let Some(label) = &options.reflector_label {
        // While the mesh is on it stays on until there is a reflector. Afterwards one must exist.
        let query = Query::all(Kind::of::<Node>()).labelled(label.to_string());
        if mesh_is_on(world)? || !world.list::<Named>(&query)?.is_empty() {
            return Ok(problems);
        }
    }
    let members = cluster::members(world)?;
    let lacking = |options: &Options| {
        let all = without_peers(world, options, network, &members)?.into_iter();
        Seen::Ok(BTreeSet::from_iter(
            all.map(|(member, family)| (&member.unit, family)),
        ))
    };
    let without_any = lacking(&options.unfiltered())?;
    problems.extend(without_any.iter().map(|(unit, family)| {
        let text = format!(
            "without the mesh {unit} would learn no routes; add {family} BGP peers or route reflectors, or set vxlan=Always"
        );
        Problem::new("node-to-node-mesh", text)
    }));
    problems.extend(lacking(options)?.difference(&without_any).map(|(unit, family)| {
        let text = format!(
            "with the mesh off, they would keep the pods' {family} routes from {unit} or from its peers; let those pass"
        );
        Problem::new("bgp-filters", text)
    }));
    Ok(problems)
}
