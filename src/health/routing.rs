//! Checks of how other nodes reach this one's pods.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Reason, Seen, name_some};
use crate::calico::bird::Session;
use crate::calico::node;
use crate::calico::resource::{Kind, Resource};
use crate::datastore::records::{self, Report};
use crate::juju::UnitName;
use crate::world::{World, admission};

const OWNERS_MEMO: &str = "peers-units";
const UNIQUE_MEMO: &str = "unique-addresses";

pub fn sessions(world: &World) -> Seen<String> {
    let sessions = world.bgp_sessions();
    let mut down = Vec::new();
    for session in sessions.iter().filter(|at| !at.established) {
        if !session.in_mesh || mesh_peer_should_answer(world, session.peer)? {
            down.push(session);
        }
    }
    let established = sessions.iter().filter(|at| at.established).count();
    let count = format!("{established} of {} established", sessions.len());
    let describe = |at: &&Session| format!("{} ({})", at.peer, at.info);
    match Vec::from_iter(down.iter().map(describe)).as_slice() {
        [] if sessions.is_empty() => Ok("BIRD shows no session".into()),
        [] => Ok(count),
        down => Err(Reason::BgpDown.with(format!("{}; {count}", name_some(down)))),
    }
}

/// A node whose agent is down says so itself, and under VXLAN no route depends on the mesh.
fn mesh_peer_should_answer(world: &World, peer: IpAddr) -> Seen<bool> {
    if admission::bgp_families(world, world.config()?)?.is_empty() {
        return Ok(false);
    }
    let Some(report) = report_of(world, peer)? else {
        return Ok(false);
    };
    let node = report.kubernetes_node.as_deref();
    if let Some(name) = node
        && world.node_named(name)?.is_none_or(|node| node.is_down())
    {
        return Ok(false);
    }
    Ok(match &report.service {
        Some(service) => service.is_ready,
        None => node
            .map_or(Ok(None), |name| world.agent_on(name))?
            .is_some_and(|pod| pod.is_ready()),
    })
}

/// Its owner is remembered, or one dead node would have every other read all reports at each check.
fn report_of(world: &World, address: IpAddr) -> Seen<Option<Report>> {
    let has_it = |report: &Report| report.addresses.iter().any(|own| own.addr() == address);
    let mut owners: BTreeMap<IpAddr, UnitName> = world.memo(OWNERS_MEMO).unwrap_or_default();
    if let Some(unit) = owners.get(&address)
        && let Some(report) = world
            .record_at(&records::report_key(unit))?
            .contents
            .filter(has_it)
    {
        return Ok(Some(report));
    }
    let report = world.reports()?.into_iter().find(has_it);
    owners.extend(report.as_ref().map(|it| (address, it.unit.clone())));
    world.set_memo(OWNERS_MEMO, &owners);
    Ok(report)
}

/// A stale node is there before this one takes its address, so all nodes are read only until none is.
pub fn own_address(world: &World) -> Seen<String> {
    let name = world.calico_node_name()?;
    let addresses_of =
        |resource: &Resource| Vec::from_iter(node::addresses(resource).iter().map(|at| at.addr()));
    let ours = addresses_of(&world.calico(Kind::Node, &name)?);
    if ours.is_empty() {
        return Ok(format!("Calico's node {name} has no address to check"));
    }
    if world.memo(UNIQUE_MEMO).as_ref() != Some(&ours) {
        let holder = |other: Resource| {
            let address = addresses_of(&other)
                .into_iter()
                .find(|at| ours.contains(at))?;
            (other.name != name).then(|| format!("{} holds {address}", other.name))
        };
        let holders = world.calico_scan(Kind::Node, holder)?;
        if !holders.is_empty() {
            return Err(Reason::AddressTaken.with(name_some(&holders)));
        }
        world.set_memo(UNIQUE_MEMO, &ours);
    }
    Ok(format!(
        "no other Calico node held the address of {name} when it took it"
    ))
}
