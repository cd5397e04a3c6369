//! What is one node's own in the datastore and in Kubernetes.

use serde_json::Value;

use super::{Flag, Plan};
use crate::calico::bgp::{self, Labels, Peer};
use crate::calico::manifests::{ADMISSION_LABEL, ADMITTED};
use crate::calico::node;
use crate::calico::resource::{Kind, Resource};
use crate::health::{Reason, Seen};
use crate::juju::UnitName;
use crate::kubernetes::views::Node;
use crate::world::{Effect, Member, World};

/// It goes on while the datastore is locked, since the lock is lifted only once agents are up.
pub fn configure(world: &World) -> Seen<Plan> {
    let (config, kubernetes_node) = (world.config()?, world.local_node()?);
    let mut resource = world.calico(Kind::Node, &world.calico_node_name()?)?;
    let bound = world.bound_addresses()?;
    let on_machine: Vec<_> = world
        .interfaces()?
        .into_iter()
        .map(|at| at.address)
        .collect();
    for family in config.network.families() {
        if !node::bind(&mut resource, family, &bound, &on_machine) {
            return Ok(Plan::default()
                .hold(Reason::NoAddress.with(format!("the cni binding has no {family} address"))));
        }
    }
    if let Some(found) = kubernetes_node {
        node::refer_to_kubernetes(&mut resource, found.name());
    }
    // A locked upgrade is finished before a takeover, but changes nothing else.
    if world.is_adopted()? {
        let labels = kubernetes_node.map(|it| it.metadata.labels.clone());
        set_bgp_fields(
            world,
            &mut resource,
            world.unit(),
            &labels.unwrap_or_default(),
        )?;
    }
    let plan = Plan::for_inputs(&(
        &resource.name,
        kubernetes_node.map(|it| it.name()),
        node::addresses(&resource),
        ["bgp.asNumber", "bgp.routeReflectorClusterID"].map(|field| resource.get::<Value>(field)),
    ));
    Ok(plan.repair(Effect::save(resource)?))
}

/// Gives any unit's Node what the BGP options say for it.
fn set_bgp_fields(
    world: &World,
    node: &mut Resource,
    unit: &UnitName,
    labels: &Labels,
) -> Seen<()> {
    let settings = &world.config()?.bgp;
    if !awaits_mesh(world)? {
        let mesh = settings.mesh
            || (!settings.reflector_ids.is_empty()
                && bgp::mesh_is_on(&world.calico_global(Kind::BgpConfiguration)?));
        settings.write_node(node, unit.number, labels, mesh);
    }
    Ok(())
}

/// Whether the options ask for the mesh, and the leader has yet to turn it on.
fn awaits_mesh(world: &World) -> Seen<bool> {
    let is_on = bgp::mesh_is_on(&world.calico_global(Kind::BgpConfiguration)?);
    Ok(!world.is_imagined() && world.config()?.bgp.mesh && !is_on)
}

/// Whether what is to replace this node's last peers is not there yet.
fn awaits_replacement(world: &World) -> Seen<bool> {
    let settings = &world.config()?.bgp;
    if settings.mesh || settings.reflector_label.is_none() || world.is_imagined() {
        return awaits_mesh(world);
    }
    let peer = world.calico(
        Kind::BgpPeer,
        &bgp::reflector_peer_name(&world.unit().application),
    )?;
    Ok(!peer.exists() || !world.bgp_nodes()?.values().any(bgp::is_labelled_reflector))
}

pub fn configure_peers(world: &World) -> Seen<Plan> {
    let member = world.member()?;
    let peers = world
        .config()?
        .bgp
        .peers_of(member.unit.number, &member.addresses);
    let (plan, changes) = (Plan::for_inputs(&peers), peer_changes(world, &member)?);
    if peers.is_empty() && !changes.is_empty() && awaits_replacement(world)? {
        return Ok(plan.hold(
            Reason::BgpChanging.with("this node keeps its peers until their replacement is there"),
        ));
    }
    Ok(plan.repair(changes))
}

/// The peers that this charm or a Python one made for a unit.
pub fn peers_made_for(world: &World, unit: &UnitName) -> Seen<Vec<Resource>> {
    let mut peers = world.calico_list(Kind::BgpPeer, &format!("{}-", unit.slug()))?;
    peers.retain(|peer| bgp::is_peer_of(peer, unit));
    Ok(peers)
}

/// The peers of the unit that had this machine before the application was deployed anew.
fn predecessors_peers(world: &World, member: &Member) -> Seen<Vec<Resource>> {
    world.calico_scan(Kind::BgpPeer, |peer| {
        let is_it = peer.get("node").as_ref() == Some(&member.calico_node)
            && bgp::is_charms_peer(&peer, &member.unit.application)
            && !bgp::is_peer_of(&peer, &member.unit);
        is_it.then_some(peer)
    })
}

/// New peers come before old ones go, so that the node is never without.
fn peer_changes(world: &World, member: &Member) -> Seen<Vec<Effect>> {
    let mut unwanted = peers_made_for(world, &member.unit)?;
    let mut renamed = Vec::new();
    if !world.is_adopted()? {
        // A takeover asks whether the sessions would change, not their names.
        unwanted.extend(predecessors_peers(world, member)?);
    } else if world
        .unit_flag(&Flag::PeersConfigured.to_string())
        .is_none()
    {
        // It reads every node's peers, so a settled hook does not look.
        renamed = predecessors_peers(world, member)?;
    }
    let mut changes = Vec::new();
    for peer in world
        .config()?
        .bgp
        .peers_of(member.unit.number, &member.addresses)
    {
        // Found by its session and not its name, which the Python charms spelled as it was typed.
        let is_it =
            |found: &Resource| Peer::of(found).is_some_and(|found| found.is_same_session(&peer));
        let mut resource = match unwanted.iter().position(is_it) {
            Some(index) => unwanted.remove(index),
            None => world.calico(Kind::BgpPeer, &peer.name(&member.unit))?,
        };
        peer.write_into(
            &mut resource,
            &member.calico_node,
            &world.installed_password_keys()?,
        );
        changes.extend(Effect::save(resource)?);
    }
    changes.extend(unwanted.into_iter().chain(renamed).map(Effect::Delete));
    Ok(changes)
}

/// What these units would do to their own peers and nodes.
pub fn changes_of(world: &World, members: &[Member]) -> Seen<Vec<Effect>> {
    let reports = world.reports()?;
    let mut effects = Vec::new();
    for member in members {
        effects.extend(peer_changes(world, member)?);
        let name = reports
            .iter()
            .find(|report| report.unit == member.unit)
            .and_then(|at| at.kubernetes_node.as_deref());
        let kubernetes_node = world.nodes()?.iter().find(|node| Some(node.name()) == name);
        let labels = kubernetes_node
            .map(|node| node.metadata.labels.clone())
            .unwrap_or_default();
        let mut resource = world.calico(Kind::Node, &member.calico_node)?;
        if resource.exists() {
            set_bgp_fields(world, &mut resource, &member.unit, &labels)?;
            effects.extend(Effect::save(resource)?);
        }
    }
    Ok(effects)
}

/// Whether the DaemonSet may run its pod there.
pub(super) fn is_admitted(node: &Node) -> bool {
    let label = node.metadata.labels.get(ADMISSION_LABEL);
    label.is_some_and(|value| value == ADMITTED)
}

pub(super) fn admit(node: &str) -> Effect {
    set_admission(node, Some(ADMITTED))
}

pub(super) fn close(node: &str) -> Effect {
    set_admission(node, None)
}

fn set_admission(node: &str, value: Option<&'static str>) -> Effect {
    Effect::LabelNode {
        node: node.into(),
        label: ADMISSION_LABEL,
        value,
    }
}
