//! One node's own BGP: its peers, its AS number, and whether it is a reflector.

use super::options::Options;
use super::peer::{self, Labels, Peer};
use super::{mesh, passwords};
use crate::calico::{Resource, ResourceKind, field};
use crate::cluster::{self, Member, Operation};
use crate::condition::{Reason, Seen};
use crate::flag::Flag;
use crate::juju::UnitName;
use crate::world::{Effect, Plan, World};

pub fn configure_peers(world: &World) -> Seen<Plan> {
    let member = cluster::member(world)?;
    let peers = peers_of(world, &member)?;
    let (plan, changes) = (Plan::for_inputs(&peers), peer_changes(world, &member)?);
    if peers.is_empty() && !changes.is_empty() && mesh::awaits_replacement(world)? {
        let why = "this node keeps its peers until their replacement is there";
        return Ok(plan.hold(Reason::BgpChanging.with(why)));
    }
    Ok(plan.repair(changes))
}

fn peers_of(world: &World, member: &Member) -> Seen<Vec<Peer>> {
    let options = world.options::<Options>()?;
    Ok(options.peers_of(member.unit.number, &member.addresses))
}

/// New peers come before old ones go, so that the node is never without.
pub fn peer_changes(world: &World, member: &Member) -> Seen<Vec<Effect>> {
    let mut unwanted = peers_made_for(world, &member.unit)?;
    let mut renamed = Vec::new();
    if Operation::Takeover.is_under_way(world)? {
        // A takeover asks whether the sessions would change, not their names.
        unwanted.extend(predecessors_peers(world, member)?);
    } else if world.flag(Flag::PeersConfigured).is_none() {
        // Finding them reads every node's peers, which a settled hook must not.
        renamed = predecessors_peers(world, member)?;
    }
    let mut changes = Vec::new();
    for peer in peers_of(world, member)? {
        // Found by its session and not its name, which the Python charms spelled as it was typed.
        let is_same = |found| Peer::of(found).is_some_and(|found| found.is_same_session(&peer));
        let mut resource = match unwanted.iter().position(is_same) {
            Some(index) => unwanted.remove(index),
            None => world.calico(ResourceKind::BgpPeer, &peer.name(&member.unit))?,
        };
        let keys = passwords::installed_keys(world)?;
        peer.write_into(&mut resource, &member.calico_node, &keys);
        changes.extend(Effect::save(resource)?);
    }
    changes.extend(unwanted.into_iter().chain(renamed).map(Effect::Delete));
    Ok(changes)
}

/// The peers that this charm or a Python one made for a unit.
pub fn peers_made_for(world: &World, unit: &UnitName) -> Seen<Vec<Resource>> {
    let mut peers = world.calico_list(ResourceKind::BgpPeer, &format!("{}-", unit.slug()))?;
    peers.retain(|peer| peer::is_peer_of(peer, unit));
    Ok(peers)
}

/// The peers of the unit that had this machine before the application was deployed anew.
fn predecessors_peers(world: &World, member: &Member) -> Seen<Vec<Resource>> {
    world.calico_scan(ResourceKind::BgpPeer, |peer| {
        let is_predecessors = peer.get(field::PEER_NODE).as_ref() == Some(&member.calico_node)
            && peer::is_charms_peer(&peer, &member.unit.application)
            && !peer::is_peer_of(&peer, &member.unit);
        is_predecessors.then_some(peer)
    })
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
