//! The application's units, with the Calico node and the addresses of each.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::node::{bound_addresses, calico_node_name, local_node, nodes};
use super::records::reports;
use crate::calico::network::Family;
use crate::calico::{ResourceKind, node};
use crate::condition::Seen;
use crate::juju::UnitName;
use crate::kubernetes::views::Node;
use crate::world::World;

pub struct Member {
    pub unit: UnitName,
    pub calico_node: String,
    /// As another unit has reported it. `node_of` knows this unit's too.
    kubernetes_node: Option<String>,
    pub addresses: Vec<IpNet>,
    /// The families that it has, or could be given, an address of.
    pub families: BTreeSet<Family>,
}

/// This unit: with its Node's addresses, or until there is a Node, its binding's.
pub fn member(world: &World) -> Seen<Member> {
    let calico_node = calico_node_name(world)?;
    let in_node = node::addresses(&world.calico(ResourceKind::Node, &calico_node)?);
    let bound = bound_addresses(world)?;
    let all = in_node.iter().chain(&bound);
    Ok(Member {
        unit: world.unit().clone(),
        calico_node,
        kubernetes_node: None,
        families: all.map(|address| Family::of(address.addr())).collect(),
        addresses: if in_node.is_empty() { bound } else { in_node },
    })
}

/// This unit, and the others that have reported and that the peer relation shows.
pub fn members(world: &World) -> Seen<Vec<Member>> {
    members_among(world, world.known_units()?)
}

/// This unit first, and then those of `units` that have reported.
pub fn members_among(world: &World, units: &BTreeSet<UnitName>) -> Seen<Vec<Member>> {
    let mut others = reports(world)?;
    others.retain(|report| report.unit != *world.unit() && units.contains(&report.unit));
    let others = others.into_iter().map(|report| Member {
        unit: report.unit,
        calico_node: report.calico_node,
        kubernetes_node: report.kubernetes_node,
        addresses: report.addresses,
        families: report.families,
    });
    Ok([member(world)?].into_iter().chain(others).collect())
}

/// `None` for a machine with no kubelet. Another unit's takes a list of all nodes.
pub fn node_of<'a>(world: &'a World, member: &Member) -> Seen<Option<&'a Node>> {
    if member.unit == *world.unit() {
        return local_node(world);
    }
    let is_its = |node: &&Node| Some(node.name()) == member.kubernetes_node.as_deref();
    Ok(nodes(world)?.iter().find(is_its))
}
