//! Whether well-formed options are safe for this cluster. It is asked once per change, before
//! anything is written.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::networking::v1::ServiceCIDR;

use super::{Member, World};
use crate::calico::bgp::{self, Peering};
use crate::calico::network::overlap;
use crate::calico::pools::{self, Pool};
use crate::calico::resource::{Kind, Resource};
use crate::config::{Config, Problem};
use crate::health::{Seen, name_some};
use crate::kubernetes::views::{Named, ServiceCidr};
use crate::kubernetes::{self, ObjectId, Query};

pub fn objection(world: &World, config: &Config) -> Seen<Option<Problem>> {
    for check in [first_pool_overlap, pool_conflict, isolated_nodes] {
        if let Some(problem) = check(world, config)? {
            return Ok(Some(problem));
        }
    }
    Ok(world
        .read_bgp_passwords(&config.bgp)
        .err()
        .map(|cause| Problem::new("bgp-password-secret", cause)))
}

/// A range that is not the pods', and whose it is.
type Occupied = (IpNet, String);

fn first_overlap(config: &Config, occupied: &[Occupied]) -> Option<Problem> {
    config.network.pools().find_map(|pool| {
        let (range, owner) = occupied
            .iter()
            .find(|(range, _)| overlap(range, &pool.cidr))?;
        let text = format!(
            "{} overlaps {} ({owner}); choose a free range",
            pool.cidr,
            range.trunc()
        );
        Some(Problem::new(config.network.option_of(pool.cidr), text))
    })
}

/// What cannot be found out is left out: not knowing delays nothing.
fn occupied_here(world: &World) -> Vec<Occupied> {
    let machine = world.interfaces().unwrap_or_default().into_iter();
    let etcd = world
        .etcd_access()
        .into_iter()
        .flat_map(|access| access.hosts());
    let etcd = etcd.filter_map(|(host, _)| host.parse::<IpAddr>().ok());
    machine
        .map(|at| (at.address, format!("{} on {}", at.name, world.unit())))
        .chain(etcd.map(|address| (address.into(), "etcd".into())))
        .chain(
            world
                .service_ranges()
                .into_iter()
                .map(|range| (range, "services".into())),
        )
        .collect()
}

/// An overlap that this unit can see without asking any server.
pub fn local_overlap(world: &World, config: &Config) -> Option<Problem> {
    first_overlap(config, &occupied_here(world))
}

/// Before Kubernetes 1.33 the API does not tell the range, but the first service lies in it.
fn service_ranges_from_api(world: &World) -> Vec<IpNet> {
    let ranges = world.list::<ServiceCidr>(&Query::all(kubernetes::Kind::of::<ServiceCIDR>()));
    let first = ObjectId {
        namespace: Some("default".into()),
        ..kubernetes::Kind::of::<Service>().named("kubernetes")
    };
    let address = world
        .object(&first)
        .ok()
        .flatten()
        .and_then(|at| at["spec"]["clusterIP"].as_str()?.parse::<IpAddr>().ok());
    ranges
        .into_iter()
        .flatten()
        .flat_map(|at| at.spec.cidrs)
        .chain(address.map(IpNet::from))
        .collect()
}

/// Once there are pools an overlap is only a warning, as the cluster evidently lives with it.
fn first_pool_overlap(world: &World, config: &Config) -> Seen<Option<Problem>> {
    if !world.calico_list(Kind::IpPool, "")?.is_empty() {
        return Ok(None);
    }
    let mut occupied = occupied_here(world);
    for report in world.reports()? {
        occupied.extend(
            report
                .addresses
                .iter()
                .map(|at| (*at, format!("the network of {}", report.unit))),
        );
        occupied.extend(
            report
                .service_ranges
                .iter()
                .map(|at| (*at, "services".into())),
        );
    }
    occupied.extend(
        service_ranges_from_api(world)
            .into_iter()
            .map(|range| (range, "services".into())),
    );
    Ok(first_overlap(config, &occupied))
}

fn pool_conflict(world: &World, config: &Config) -> Seen<Option<Problem>> {
    let problem = |range, cause| Some(Problem::new(config.network.option_of(range), cause));
    let kept = match pools::kept(
        &config.network.managed_pools(),
        &world.calico_list(Kind::IpPool, "")?,
    ) {
        Ok(kept) => kept,
        Err(conflict) => return Ok(problem(conflict.wanted, conflict.cause)),
    };
    // A pool that was deleted while in use leaves its blocks behind.
    for new in kept
        .iter()
        .filter(|pool| !pool.exists())
        .filter_map(Pool::of)
    {
        let left = world.usage_of(&new.cidr)?.block_size;
        if let Some(size) = left.filter(|size| *size != new.effective_block_size()) {
            let cause = format!(
                "{} still has /{size} blocks of an earlier pool; choose another range",
                new.cidr
            );
            return Ok(problem(new.cidr, cause));
        }
    }
    Ok(None)
}

/// Whether any routes between nodes come by BGP.
pub fn needs_bgp(world: &World, config: &Config) -> Seen<bool> {
    let existing = world.pools()?;
    let mut pools = config.network.managed_pools();
    pools.extend(existing.into_iter().filter(|at| {
        !config.network.manage_pools || config.network.pools().all(|ours| ours.cidr != at.cidr)
    }));
    if pools.is_empty() {
        pools.extend(config.network.pools().cloned());
    }
    Ok(pools.iter().any(|pool| pool.encapsulation.needs_bgp()))
}

/// The members that would have no BGP session without the mesh, leaving labelled reflectors aside.
pub fn without_peers<'a>(
    world: &World,
    settings: &bgp::Settings,
    members: &'a [Member],
) -> Seen<Vec<&'a Member>> {
    let has_configured_peer = |member: &Member| {
        // Calico makes the far end of a peering with one of its own nodes by itself.
        let is_named = settings
            .all_peers()
            .any(|peer| member.addresses.iter().any(|at| at.addr() == peer.address));
        is_named
            || !settings
                .peers_of(member.unit.number, &member.addresses)
                .is_empty()
    };
    let mut lacking: Vec<&Member> = members
        .iter()
        .filter(|member| !has_configured_peer(member))
        .collect();
    if !lacking.is_empty() {
        let application = &world.unit().application;
        let by_hand = |peer: Resource| {
            Peering::of(&peer).filter(|_| !bgp::is_charms_peer(&peer, application))
        };
        let (peerings, nodes) = (
            world.calico_scan(Kind::BgpPeer, by_hand)?,
            world.bgp_nodes()?,
        );
        lacking.retain(|member| {
            !peerings
                .iter()
                .any(|peering| peering.serves(&member.calico_node, &nodes))
        });
    }
    Ok(lacking)
}

fn isolated_nodes(world: &World, config: &Config) -> Seen<Option<Problem>> {
    if config.bgp.mesh || !needs_bgp(world, config)? {
        return Ok(None);
    }
    if let Some(label) = &config.bgp.reflector_label {
        // While the mesh is on it stays on until there is a reflector. Afterwards one must exist.
        let query = Query::all(kubernetes::Kind::of::<Node>()).labelled(label.to_string());
        let global = world.calico_global(Kind::BgpConfiguration)?;
        if bgp::mesh_is_on(&global) || !world.list::<Named>(&query)?.is_empty() {
            return Ok(None);
        }
    }
    let members = world.members()?;
    let units: Vec<String> = without_peers(world, &config.bgp, &members)?
        .iter()
        .map(|at| at.unit.to_string())
        .collect();
    let text = format!(
        "without the mesh {} would learn no routes; add BGP peers or route reflectors, or set vxlan=Always",
        name_some(&units)
    );
    Ok((!units.is_empty()).then(|| Problem::new("node-to-node-mesh", text)))
}
