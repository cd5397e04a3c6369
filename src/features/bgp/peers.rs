//! One node's own BGP: its peers, its AS number, and whether it is a reflector.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::options::Options;
use super::peer::{self, Labels, Peer};
use super::{check, filters, mesh, passwords};
use crate::calico::{Resource, ResourceKind, field};
use crate::cluster::records::report_record;
use crate::cluster::{self, Member, Operation};
use crate::condition::{Reason, Seen};
use crate::config::Problem;
use crate::flag::Flag;
use crate::juju::UnitName;
use crate::world::{Effect, Plan, World};

/// Stands in for the unit's report if that is lost.
const MARKED_MEMO: &str = "has-marked-peers";

pub fn configure_peers(world: &World) -> Seen<Plan> {
    let member = cluster::member(world)?;
    let peers = mesh::peers_of(world, world.options()?, &member)?;
    let (mut plan, (changes, keeps_old)) = (Plan::for_inputs(&peers), changes(world, &member)?);
    if peers.is_empty() && !changes.is_empty() && mesh::awaits_replacement(world)? {
        let why = "this node keeps its peers until their replacement is there";
        return Ok(plan.hold(Reason::BgpChanging.with(why)));
    }
    if !changes.is_empty() && filters::are_awaited(world, &peers)? {
        return Ok(plan.hold(Reason::BgpChanging.with("this node's peers wait for their filters")));
    }
    plan.is_update = !changes.is_empty() && !has_reported_marks(world, &member.unit)?;
    if keeps_old {
        plan = plan.hold(Reason::NoPeerSelects.with("it keeps its last peers"));
    } else if peers.is_empty() && is_alone(world, &member)? {
        plan = plan.note([Reason::NoPeerSelects.into()]);
    }
    Ok(plan.repair(changes))
}

/// BIRD is asked first, since looking for peers made by hand reads every node's.
fn is_alone(world: &World, member: &Member) -> Seen<bool> {
    Ok(world.options::<Options>()?.relies_on_selectors()
        && check::has_sessions_outside_mesh(world) == Ok(false)
        && mesh::is_unselected(world, member)?)
}

pub fn peer_changes(world: &World, member: &Member) -> Seen<Vec<Effect>> {
    Ok(changes(world, member)?.0)
}

/// New peers come before old ones go, so that the node is never without. Also says whether old ones
/// stay for want of new.
fn changes(world: &World, member: &Member) -> Seen<(Vec<Effect>, bool)> {
    let mut unwanted = peers_made_for(world, &member.unit)?;
    let mut renamed = Vec::new();
    if Operation::Takeover.is_under_way(world)? {
        // A takeover asks whether the sessions would change, not their names.
        unwanted.extend(predecessors_peers(world, member)?);
    } else if world.flag(Flag::PeersConfigured).is_none() {
        // Finding them reads every node's peers, which a settled hook must not.
        renamed = predecessors_peers(world, member)?;
    }
    // Found by its session and not its name, which the Python charms spelled as it was typed.
    let mut by_session = BTreeMap::<_, VecDeque<_>>::new();
    for resource in unwanted {
        let session = Peer::of(&resource).map(|peer| peer.session());
        by_session.entry(session).or_default().push_back(resource);
    }
    let (peers, mut changes) = (mesh::peers_of(world, world.options()?, member)?, Vec::new());
    let keys = match peers.is_empty() {
        true => BTreeSet::new(),
        false => passwords::installed_keys(world)?,
    };
    for peer in peers {
        let found = by_session.get_mut(&Some(peer.session()));
        let mut resource = match found.and_then(VecDeque::pop_front) {
            Some(resource) => resource,
            None => world.calico(ResourceKind::BgpPeer, &peer.name(&member.unit))?,
        };
        peer.write_into(
            &mut resource,
            world.application(),
            &member.calico_node,
            &keys,
        );
        changes.extend(Effect::save(resource)?);
    }
    let unwanted = Vec::from_iter(by_session.into_values().flatten().chain(renamed));
    let keeps_old = !unwanted.is_empty() && mesh::is_unselected(world, member)?;
    if !keeps_old {
        changes.extend(unwanted.into_iter().map(Effect::Delete));
    }
    Ok((changes, keeps_old))
}

/// Entries for one router that differ and select the same node. A new cluster may have no nodes yet.
pub fn contradictions(world: &World, options: &Options) -> Seen<Vec<Problem>> {
    let contradicted = |peers: &[&Peer]| {
        let found = peers
            .iter()
            .find(|peer| peers.iter().any(|other| peer.contradicts(other)));
        found.map(|peer| peer.address)
    };
    let selective = options
        .all_peers()
        .filter(|peer| peer.node_selector.is_some());
    if contradicted(&Vec::from_iter(selective)).is_none() || !cluster::has_run(world)? {
        return Ok(Vec::new());
    }
    let mut problems = Vec::new();
    for member in cluster::members(world)? {
        let Some(node) = cluster::node_of(world, &member)? else {
            continue;
        };
        for (option, peers) in options.levels(member.unit.number, &member.addresses) {
            let its = peers
                .iter()
                .filter(|peer| peer.is_for(&node.metadata.labels));
            problems.extend(contradicted(&Vec::from_iter(its)).map(|router| {
                let name = node.name();
                let text = format!(
                    "two entries for {router} differ, and both select {name}; let only one"
                );
                Problem::new(option, text)
            }));
        }
    }
    Ok(problems)
}

/// The peers that this charm or a Python one made for a unit.
pub fn peers_made_for(world: &World, unit: &UnitName) -> Seen<Vec<Resource>> {
    let mut peers = world.calico_list(ResourceKind::BgpPeer, &format!("{}-", unit.slug()))?;
    peers.retain(|peer| peer::is_peer_of(peer, unit));
    if !peers.iter().all(peer::is_marked) && has_reported_marks(world, unit)? {
        peers.retain(peer::is_marked);
    }
    Ok(peers)
}

fn has_reported_marks(world: &World, unit: &UnitName) -> Seen<bool> {
    let report = report_record(world, unit)?.contents;
    let remembers = || unit == world.unit() && world.memo(MARKED_MEMO) == Some(true);
    Ok(report.map_or_else(remembers, |report| report.has_marked_peers))
}

/// Earlier charms left no mark on their peers, so a name counts until the unit has marked them all.
pub fn has_marked_peers(world: &World) -> Seen<bool> {
    let unit = world.unit();
    if !world.networking().is_calico() {
        return Ok(false);
    }
    let are_marked = has_reported_marks(world, unit)?
        || (!Operation::Takeover.is_under_way(world)?
            && peers_made_for(world, unit)?.iter().all(peer::is_marked));
    world.memoized(MARKED_MEMO, |_| Ok(are_marked))
}

/// The peers of the unit that had this machine before the application was deployed anew.
fn predecessors_peers(world: &World, member: &Member) -> Seen<Vec<Resource>> {
    let is_here =
        |peer: &Resource| peer.get(field::PEER_NODE).as_ref() == Some(&member.calico_node);
    let mut units = BTreeSet::from_iter(world.calico_scan(ResourceKind::BgpPeer, |peer| {
        peer::unit_of(&peer, &member.unit.application).filter(|_| is_here(&peer))
    })?);
    units.remove(&member.unit);
    let mut peers = Vec::new();
    for unit in &units {
        peers.extend(peers_made_for(world, unit)?.into_iter().filter(is_here));
    }
    Ok(peers)
}

/// Gives a unit's Node what the options say for it. `labels` are its Kubernetes node's.
pub fn set_node_fields(
    world: &World,
    node: &mut Resource,
    unit: &UnitName,
    labels: &Labels,
) -> Seen<()> {
    let options = world.options::<Options>()?;
    if !mesh::awaits_mesh(world)? {
        let mesh = options.mesh || mesh::mesh_is_on(world)?;
        options.write_node(node, unit.number, labels, mesh);
    }
    Ok(())
}
