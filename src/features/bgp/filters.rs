//! The BGPFilter resources. Calico passes over a filter that a peer names and that is not there, so
//! each is made before any peer names it, and deleted after the last.

use super::options::Options;
use super::peer::{Peer, filter_name};
use crate::calico::{Resource, ResourceKind, field};
use crate::condition::{Reason, Seen};
use crate::config::Problem;
use crate::world::{Effect, Plan, World};

fn resource(world: &World, name: &str) -> Seen<Resource> {
    world.calico(
        ResourceKind::BgpFilter,
        &filter_name(world.application(), name),
    )
}

fn is_by_hand(resource: &Resource) -> bool {
    resource.exists() && resource.managed_fields().is_empty()
}

pub fn taken_name(world: &World, options: &Options) -> Seen<Option<Problem>> {
    for name in options.filters.keys() {
        let resource = resource(world, name)?;
        if is_by_hand(&resource) {
            let text = format!("{resource} is not the charm's; give {name} another name");
            return Ok(Some(Problem::new("bgp-filters", text)));
        }
    }
    Ok(None)
}

/// `None` if the resource is as the option says.
fn save(world: &World, options: &Options, name: &str) -> Seen<Option<Effect>> {
    let mut resource = resource(world, name)?;
    if is_by_hand(&resource) {
        return Err(Reason::NotOurs.with(resource));
    }
    if let Some(filter) = options.filters.get(name) {
        filter.write_into(&mut resource);
    }
    Effect::save(resource)
}

pub fn configure(world: &World, options: &Options) -> Seen<Plan> {
    let mut plan = Plan::default();
    for name in options.filters.keys() {
        plan = plan.repair(save(world, options, name)?);
    }
    let prefix = filter_name(world.application(), "");
    let mut unwanted = world.calico_list(ResourceKind::BgpFilter, &prefix)?;
    unwanted.retain(|filter| {
        let name = filter.name.strip_prefix(&prefix).unwrap_or_default();
        !filter.managed_fields().is_empty() && !options.filters.contains_key(name)
    });
    for filter in unwanted {
        let names_it = |peer: Resource| {
            peer.get(field::PEER_FILTERS)?
                .contains(&filter.name)
                .then_some(peer.name)
        };
        let users = world.calico_scan(ResourceKind::BgpPeer, names_it)?;
        plan = match users.first().filter(|_| !world.is_dry_run()) {
            Some(peer) => plan
                .note([Reason::BgpChanging.with(format!("the peer {peer} still names {filter}"))]),
            None => plan.repair([Effect::Delete(filter)]),
        };
    }
    Ok(plan)
}

/// Whether the leader has yet to write a filter that these peers name.
pub fn are_awaited(world: &World, peers: &[Peer]) -> Seen<bool> {
    for name in peers
        .iter()
        .flat_map(|peer| &peer.filters)
        .filter(|_| !world.is_dry_run())
    {
        if save(world, world.options()?, name)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
