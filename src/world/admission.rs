//! Whether well-formed options are safe for this cluster. It is asked once per change, before
//! anything is written.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::core::v1::{Node, Service};
use k8s_openapi::api::networking::v1::ServiceCIDR;

use super::{Member, World};
use crate::calico::Release;
use crate::calico::bgp::{self, Peering};
use crate::calico::network::{Family, Mode, overlap};
use crate::calico::pools::{self, Pool, Retiree};
use crate::calico::resource::{Kind, Resource};
use crate::config::{Config, Problem};
use crate::health::{Condition, Reason, Seen, name_some};
use crate::kubernetes::views::{Named, ServiceCidr};
use crate::kubernetes::{self, ObjectId, Query};

pub fn objection(world: &World, config: &Config) -> Seen<Option<Condition>> {
    // A takeover says the same in its own words, and must not lose its options over it.
    let live = other_flannel_range(world, config)?;
    match live.filter(|_| world.is_adopted() != Ok(false)) {
        Some(live) => Ok(Some(cidr_change(live).into())),
        None => objection_once_confirmed(world, config),
    }
}

/// The range that canal's nodes are on, if the options ask for another.
pub fn other_flannel_range(world: &World, config: &Config) -> Seen<Option<Ipv4Net>> {
    if world.flavor().is_calico() {
        return Ok(None);
    }
    let asked = config.network.ipv4_range()?;
    Ok(world.leased_range()?.filter(|live| *live != asked))
}

pub fn cidr_change(live: Ipv4Net) -> Problem {
    let text = format!(
        "pods on {live} would lose their network; set it back, or confirm with the change-cidr action on the leader"
    );
    Problem::new("cidr", text)
}

pub fn objection_once_confirmed(world: &World, config: &Config) -> Seen<Option<Condition>> {
    for check in [
        unreachable_release,
        first_pool_overlap,
        pool_conflict,
        stranded_tunnel,
        isolated_nodes,
        unreadable_passwords,
    ] {
        if let Some(problem) = check(world, config)? {
            return Ok(Some(Reason::InvalidConfig.with(problem)));
        }
    }
    match world.read_bgp_passwords(&config.bgp) {
        Err(unreadable) => return Ok(Some(unreadable)),
        Ok(Err(cause)) => return Ok(Some(Problem::new("bgp-password-secret", cause).into())),
        Ok(Ok(_)) => {}
    }
    Ok(missing_family(world, config)?.map(|problem| Reason::ConfigAheadOfUnits.with(problem)))
}

fn unreachable_release(world: &World, config: &Config) -> Seen<Option<Problem>> {
    let pinned = config.images.node.as_deref().and_then(Release::of_image);
    if let (Some(pinned), Some(release)) = (pinned, config.release)
        && pinned != release
    {
        return Ok(Some(Problem::new(
            "calico-node-image",
            format!("it is {pinned}, and release is {release}; clear one"),
        )));
    }
    let option = if config.release.is_some() {
        "release"
    } else {
        "calico-node-image"
    };
    let Some(asked) = config.asked_release() else {
        return Ok(None);
    };
    // The principal may be waiting for the pod range before it starts the API server.
    let position = match world.position() {
        Err(_) if world.rollout_record()?.contents.is_none() => return Ok(None),
        position => position?,
    };
    // A takeover says more of a pin that differs, and must not lose its options over it.
    let refusal = position
        .check(asked)
        .err()
        .filter(|_| world.is_adopted() != Ok(false));
    Ok(refusal.map(|cause| Problem::new(option, cause)))
}

/// An agent reads passwords through its pod's account. One that cannot would lose every session.
fn unreadable_passwords(world: &World, config: &Config) -> Seen<Option<Problem>> {
    // A takeover says more, and must not lose its options over it.
    if config.bgp.password_secret.is_none() || world.is_adopted() == Ok(false) {
        return Ok(None);
    }
    let mut reports = world.reports()?;
    reports.retain(|report| report.lacks_kubelet || report.service.is_some());
    let units = Vec::from_iter(reports.iter().map(|report| report.unit.to_string()));
    let place = match config.asked_release() {
        Some(release) if !world.uses_daemon_set(release) => format!("at {release}"),
        _ if units.is_empty() => return Ok(None),
        _ => format!("on {}", name_some(&units)),
    };
    let text = format!(
        "{place} the agent is a service, which cannot read passwords; clear the option until every agent is a pod"
    );
    Ok(Some(Problem::new("bgp-password-secret", text)))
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

/// Once there are pools, be they Calico 2's, an overlap is only a warning, as the cluster evidently lives with it.
fn first_pool_overlap(world: &World, config: &Config) -> Seen<Option<Problem>> {
    if !world.calico_list(Kind::IpPool, "")?.is_empty() || world.has_calico_2()? {
        return Ok(None);
    }
    overlap_anywhere(world, config)
}

pub fn overlap_anywhere(world: &World, config: &Config) -> Seen<Option<Problem>> {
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
    for node in world.nodes().unwrap_or_default() {
        occupied.extend(
            node.addresses()
                .map(|at| (at.into(), format!("node {}", node.name()))),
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
    let wanted = config.network.managed_pools();
    let (_, existing) = pools::disposable(
        world.flavor(),
        &wanted,
        world.calico_list(Kind::IpPool, "")?,
    );
    let kept = match pools::kept(&wanted, &existing) {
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

/// Checked for a family that has no pool yet. A unit with no address at all says so itself.
fn missing_family(world: &World, config: &Config) -> Seen<Option<Problem>> {
    let pools = world.pools()?;
    for family in config
        .network
        .families()
        .into_iter()
        .filter(|it| pools.iter().all(|pool| pool.family() != *it))
    {
        let members = world.members()?;
        let lacking = members
            .iter()
            .filter(|at| !at.families.is_empty() && !at.families.contains(&family));
        let units: Vec<String> = lacking.map(|at| at.unit.to_string()).collect();
        if !units.is_empty() {
            let text = format!(
                "the cni binding has no {family} address on {}; add one, or drop that range",
                name_some(&units)
            );
            return Ok(Some(Problem::new("cidr", text)));
        }
    }
    Ok(None)
}

/// Nodes take their VXLAN address from an enabled pool. With none they close the tunnel, also for
/// the pods of a disabled one.
fn stranded_tunnel(world: &World, config: &Config) -> Seen<Option<Problem>> {
    let wanted = config.network.managed_pools();
    let has_vxlan = |pool: &Pool| pool.encapsulation.vxlan != Mode::Never;
    let existing = world.calico_list(Kind::IpPool, "")?;
    for Retiree { pool: old, .. } in pools::retired(&wanted, &existing, world.host().now()) {
        let tunnel_stays = wanted
            .iter()
            .any(|pool| pool.family() == old.family() && has_vxlan(pool));
        if config.network.manage_pools
            && has_vxlan(&old)
            && !tunnel_stays
            && world.usage_of(&old.cidr)?.pods > 0
        {
            let text = format!(
                "pods on {} would lose their VXLAN tunnel; change vxlan before the range, or after they are recreated",
                old.cidr
            );
            return Ok(Some(Problem::new("cidr", text)));
        }
    }
    Ok(None)
}

/// The families whose routes between nodes come by BGP.
pub fn bgp_families(world: &World, config: &Config) -> Seen<BTreeSet<Family>> {
    let mut pools = config.network.managed_pools();
    let others: Vec<Pool> = world
        .pools()?
        .into_iter()
        .filter(|at| pools.iter().all(|ours| ours.cidr != at.cidr))
        .collect();
    pools.extend(others);
    if pools.is_empty() {
        pools.extend(config.network.pools().cloned());
    }
    Ok(pools
        .iter()
        .filter(|pool| pool.encapsulation.needs_bgp())
        .map(Pool::family)
        .collect())
}

/// The members that, without the mesh, would have no BGP session in a family that needs one.
/// Labelled reflectors are left aside.
pub fn without_peers<'a>(
    world: &World,
    config: &Config,
    members: &'a [Member],
) -> Seen<Vec<(&'a Member, Family)>> {
    let named: BTreeSet<IpAddr> = config.bgp.all_peers().map(|peer| peer.address).collect();
    let has_configured_peer = |member: &Member, family| {
        let peers = config.bgp.peers_of(member.unit.number, &member.addresses);
        // Calico makes the far end of a peering with one of its own nodes by itself.
        let as_far_end = member
            .addresses
            .iter()
            .map(IpNet::addr)
            .filter(|at| named.contains(at));
        peers
            .iter()
            .map(|peer| peer.address)
            .chain(as_far_end)
            .any(|at| Family::of(at) == family)
    };
    let families = bgp_families(world, config)?;
    let needs = members
        .iter()
        .flat_map(|member| families.iter().map(move |family| (member, *family)));
    let mut lacking: Vec<_> = needs
        .filter(|(member, family)| !has_configured_peer(member, *family))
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
        lacking.retain(|(member, family)| {
            !peerings.iter().any(|peering| {
                peering.carries(*family) && peering.serves(&member.calico_node, &nodes)
            })
        });
    }
    Ok(lacking)
}

fn isolated_nodes(world: &World, config: &Config) -> Seen<Option<Problem>> {
    if config.bgp.mesh || bgp_families(world, config)?.is_empty() {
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
    let lacking = without_peers(world, config, &members)?;
    let Some(&(_, family)) = lacking.first() else {
        return Ok(None);
    };
    let units = Vec::from_iter(
        lacking
            .iter()
            .filter(|at| at.1 == family)
            .map(|at| at.0.unit.to_string()),
    );
    let text = format!(
        "without the mesh {} would learn no routes; add {family} BGP peers or route reflectors, or set vxlan=Always",
        name_some(&units)
    );
    Ok(Some(Problem::new("node-to-node-mesh", text)))
}
