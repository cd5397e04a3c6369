//! Whether this node's BGP sessions are up.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::bird::{self, Session};
use super::mesh::bgp_families;
use crate::calico::network::Family;
use crate::cluster;
use crate::cluster::records::{Report, report_record};
use crate::condition::{Condition, Reason, Seen};
use crate::juju::UnitName;
use crate::words::name_some;
use crate::world::World;

pub const PORT: u16 = 179;

fn sessions(world: &World) -> Seen<Vec<Session>> {
    Ok(bird::sessions(&bird::ask_bird(world, "protocols")?))
}

/// Whether each family that needs BGP has an established session that is not the mesh's.
pub fn has_sessions_outside_mesh(world: &World) -> Seen<bool> {
    let mut sessions = sessions(world)?;
    sessions.retain(|session| session.established && !session.in_mesh);
    let is_served = |family| sessions.iter().any(|up| Family::of(up.peer) == family);
    Ok(bgp_families(world, world.options()?)?
        .into_iter()
        .all(is_served))
}

pub fn check_sessions(world: &World) -> Seen<String> {
    let (sessions, mut down) = (sessions(world)?, Vec::new());
    for session in sessions.iter().filter(|session| !session.established) {
        if !session.in_mesh || mesh_peer_should_answer(world, session.peer)? {
            down.push(session);
        }
    }
    match (&down[..], &sessions[..]) {
        ([], []) => Ok("BIRD shows no session".into()),
        ([], _) => Ok(
            match name_some(
                sessions
                    .iter()
                    .filter(|each| !each.established)
                    .map(|each| each.peer),
            ) {
                idle if idle.is_empty() => count(&sessions),
                idle if is_needed(world)? => {
                    format!("{}; the agent at {idle} is down", count(&sessions))
                }
                idle => format!("{}; no route depends on that with {idle}", count(&sessions)),
            },
        ),
        _ => Err(are_down(&down, &sessions)),
    }
}

fn count(sessions: &[Session]) -> String {
    let established = sessions.iter().filter(|session| session.established);
    format!("{} of {} established", established.count(), sessions.len())
}

fn are_down(down: &[&Session], all: &[Session]) -> Condition {
    let peers = name_some(
        down.iter()
            .map(|session| format!("{} ({})", session.peer, session.info)),
    );
    Reason::BgpDown.with(format!("{peers}; {}; BGP uses TCP port {PORT}", count(all)))
}

/// Under VXLAN no route between nodes depends on BGP.
pub fn is_needed(world: &World) -> Seen<bool> {
    Ok(!bgp_families(world, world.options()?)?.is_empty())
}

/// A node whose agent is down says so itself.
fn mesh_peer_should_answer(world: &World, peer: IpAddr) -> Seen<bool> {
    Ok(is_needed(world)?
        && report_of(world, peer)?.map_or(Ok(false), |report| cluster::is_live(world, &report))?)
}

/// Sessions that are down, which keep Calico's agent from being ready.
#[derive(Clone, PartialEq)]
pub enum Outage {
    /// They are all the mesh's, and no route between nodes comes by BGP.
    Harmless,
    /// The machine at each far end is down, so this node has nobody to reach.
    PeersAreDown,
    Harmful(Condition),
}

pub fn outage(world: &World) -> Seen<Option<Outage>> {
    let sessions = sessions(world)?;
    let mut down = Vec::from_iter(sessions.iter().filter(|session| !session.established));
    if down.is_empty() {
        return Ok(None);
    }
    let needs_mesh = is_needed(world)?;
    down.retain(|session| needs_mesh || !session.in_mesh);
    if down.is_empty() {
        return Ok(Some(Outage::Harmless));
    }
    for session in &down {
        let node = report_of(world, session.peer)?.and_then(|report| report.kubernetes_node);
        let node = node.map_or(Ok(None), |name| cluster::node_named(world, &name))?;
        if !node.is_some_and(|node| node.is_down()) {
            return Ok(Some(Outage::Harmful(are_down(&down, &sessions))));
        }
    }
    Ok(Some(Outage::PeersAreDown))
}

/// The report of the unit that has this address. Which unit that is gets remembered, or one dead
/// node would have every other read all reports at each check.
fn report_of(world: &World, address: IpAddr) -> Seen<Option<Report>> {
    let has_address = |report: &Report| report.addresses.iter().any(|own| own.addr() == address);
    let mut found = None;
    world.memoized("peers-units", |last| {
        let mut units: BTreeMap<IpAddr, UnitName> = last.unwrap_or_default();
        if let Some(unit) = units.get(&address) {
            found = report_record(world, unit)?.contents.filter(has_address);
        }
        if found.is_none() {
            found = cluster::reports(world)?.into_iter().find(has_address);
            units.extend(found.iter().map(|report| (address, report.unit.clone())));
        }
        Ok(units)
    })?;
    Ok(found)
}
