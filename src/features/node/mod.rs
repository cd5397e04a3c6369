//! This machine's Calico Node: its addresses, and its link to the Kubernetes node.

mod forwarding;

use std::collections::BTreeMap;

pub use forwarding::{check_forwarding, turn_forwarding_on};

use crate::calico::{Pool, Resource, ResourceKind, field, node};
use crate::cluster::{self, Member, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{PodNetwork, Problem};
use crate::features::bgp;
use crate::juju::UnitName;
use crate::kubernetes::views::Node;
use crate::words::name_some;
use crate::world::{Effect, Plan, Sections, World};

pub fn own_node(world: &World) -> Seen<Resource> {
    world.calico(ResourceKind::Node, &cluster::calico_node_name(world)?)
}

fn labels_of(node: Option<&Node>) -> bgp::Labels {
    node.map_or_else(Default::default, |node| node.metadata.labels.clone())
}

/// Writes the Node even under a lock, since that is lifted only once agents are up.
pub fn configure(world: &World) -> Seen<Plan> {
    let families = world.options::<PodNetwork>()?.families();
    let kubernetes_node = cluster::local_node(world)?;
    let (mut resource, bound) = (own_node(world)?, cluster::bound_addresses(world)?);
    let on_machine = Vec::from_iter(world.interfaces()?.iter().map(|own| own.address));
    for family in families {
        if !node::bind(&mut resource, family, &bound, &on_machine) {
            let why = format!("the cni binding has no {family} address");
            return Ok(Plan::default().hold(Reason::NoAddress.with(why)));
        }
    }
    if let Some(found) = kubernetes_node {
        node::refer_to_kubernetes(&mut resource, found.name());
    }
    // During a takeover this runs only to finish a locked upgrade, which changes nothing of BGP.
    if !Operation::Takeover.is_under_way(world)? {
        let labels = labels_of(kubernetes_node);
        bgp::set_node_fields(world, &mut resource, world.unit(), &labels)?;
    }
    let bgp_fields = [field::NODE_AS_NUMBER.path, field::NODE_CLUSTER_ID.path];
    let plan = Plan::for_inputs(&(
        &resource.name,
        kubernetes_node.map(Node::name),
        node::addresses(&resource),
        bgp_fields.map(|path| resource.value_at(path)),
    ));
    Ok(plan.repair(Effect::save(resource)?))
}

/// What these units would do to their own peers and Nodes.
pub fn changes_of(world: &World, members: &[Member]) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for member in members {
        effects.extend(bgp::peer_changes(world, member)?);
        let labels = labels_of(cluster::node_of(world, member)?);
        let mut resource = world.calico(ResourceKind::Node, &member.calico_node)?;
        if resource.exists() {
            bgp::set_node_fields(world, &mut resource, &member.unit, &labels)?;
            effects.extend(Effect::save(resource)?);
        }
    }
    Ok(effects)
}

/// Refuses the first pool of a family that some unit has no address of. A unit with no address at
/// all says so itself.
pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    let families = proposed.get::<PodNetwork>()?.families();
    let existing = Vec::from_iter(cluster::pools(world)?.iter().map(Pool::family));
    for family in families.iter().filter(|family| !existing.contains(family)) {
        let mut lacking = cluster::members(world)?;
        lacking.retain(|member| !member.families.is_empty() && !member.families.contains(family));
        if !lacking.is_empty() {
            let units = name_some(lacking.iter().map(|member| &member.unit));
            let text = format!(
                "the cni binding has no {family} address on {units}; add one, or drop that range"
            );
            return Ok(Some(
                Reason::ConfigAheadOfUnits.with(Problem::new("cidr", text)),
            ));
        }
    }
    Ok(None)
}

/// A link of this machine's that is too small for `veth-mtu`.
pub fn own_small_link(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    if network.link_mtu.is_none() {
        return Ok(None);
    }
    let links = cluster::links(world, &cluster::member(world)?.addresses)?;
    Ok(small_link(network, world.unit(), &links))
}

/// Any machine's. Packets that are larger than a link's MTU are lost without a sign.
pub fn any_small_link(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    if network.link_mtu.is_none() {
        return Ok(None);
    }
    let mut others = cluster::reports(world)?;
    others.retain(|report| report.unit != *world.unit());
    let elsewhere = others
        .iter()
        .find_map(|report| small_link(network, &report.unit, &report.links));
    Ok(own_small_link(world, network)?.or(elsewhere))
}

fn small_link(
    network: &PodNetwork,
    unit: &UnitName,
    links: &BTreeMap<String, u32>,
) -> Option<Problem> {
    let asked = network.link_mtu?;
    let (name, mtu) = links.iter().find(|(_, mtu)| **mtu < asked)?;
    let text = format!(
        "{asked} is more than the MTU of {name} on {unit}; use at most {mtu}, or raise that"
    );
    Some(Problem::new("veth-mtu", text))
}

/// Whether another Node has this one's address. A stale Node is there before this one takes the
/// address, so all Nodes are read only until none has it.
pub fn check_address(world: &World) -> Seen<String> {
    let addresses_of =
        |node: &Resource| Vec::from_iter(node::addresses(node).iter().map(|own| own.addr()));
    let own = own_node(world)?;
    let (name, ours) = (&own.name, addresses_of(&own));
    if ours.is_empty() {
        return Ok(format!("Calico's node {name} has no address to check"));
    }
    let holder = |other: Resource| {
        let address = addresses_of(&other)
            .into_iter()
            .find(|theirs| ours.contains(theirs))?;
        (other.name != *name).then(|| format!("{} holds {address}", other.name))
    };
    world.memoized("unique-addresses", |checked| {
        let holders = match checked.as_ref() == Some(&ours) {
            true => Vec::new(),
            false => world.calico_scan(ResourceKind::Node, holder)?,
        };
        let is_unique = holders.is_empty().then(|| ours.clone());
        is_unique.ok_or(Reason::AddressTaken.with(name_some(holders)))
    })?;
    Ok(format!(
        "no other Calico node held the address of {name} when it took it"
    ))
}
