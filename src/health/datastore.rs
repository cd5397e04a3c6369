//! Checks of etcd and what it holds.

use super::{Condition, Reason, Seen, minute, name_some};
use crate::calico::manifests::AGENT;
use crate::calico::migration::Phase;
use crate::calico::pools;
use crate::calico::readiness::Readiness;
use crate::calico::resource::Kind;
use crate::datastore::Validity;

use crate::world::World;

const NEARLY_FULL: f64 = 0.9;

pub fn readiness(world: &World) -> Seen<String> {
    match world.readiness()? {
        Readiness::Ready => Ok(format!(
            "datastoreReady is true at {}",
            world.etcd_access()?.connection_string()
        )),
        Readiness::Unset if world.migration_phase()? == Phase::Started => Err(explain_lock(world)),
        Readiness::Unset => Err(Reason::DatastoreUnset.into()),
        Readiness::Locked => Err(explain_lock(world)),
    }
}

/// Always a lock, even when nothing more can be found out about it.
fn explain_lock(world: &World) -> Condition {
    match (world.migration_is_pending(), world.upgrade_on_record()) {
        (Ok(true), _) => Reason::UpgradeUnderWay.with("the copy of Calico 2's data may be partial"),
        (_, Ok(false)) => Reason::DatastoreLocked.with("no upgrade is on record"),
        (_, Err(unknown)) => {
            Reason::UpgradeUnderWay.with(format!("the cause is unknown. {unknown}"))
        }
        (_, Ok(true)) if world.is_leader() != Ok(true) => {
            Reason::UpgradeUnderWay.with("the leader is finishing an upgrade")
        }
        (_, Ok(true)) => Reason::UpgradeUnderWay.with(match world.upgrade_stragglers() {
            Ok(nodes) if nodes.is_empty() => "finishing an upgrade".into(),
            Ok(nodes) => format!(
                "finishing an upgrade, waiting for {AGENT} on {}",
                name_some(&nodes)
            ),
            Err(obstacle) => format!("finishing an upgrade. {obstacle}"),
        }),
    }
}

pub fn history(world: &World) -> Seen<String> {
    let history = world.history()?;
    let Some(broken) = history.mark.broken else {
        return Ok("etcd is the one that this unit knew, and has not gone back".into());
    };
    let what = if broken.was_replaced {
        "it is another etcd cluster"
    } else {
        "its revision went back"
    };
    Err(match history.strays.as_slice() {
        [] => Reason::DatastoreRestored.with(what),
        strays => Reason::AddressesLost.with(format!("{}; {what}", name_some(strays))),
    })
}

pub fn certificates(world: &World) -> Seen<String> {
    let Some(validity @ Validity { subject, until, .. }) = world.etcd_access()?.validity() else {
        return Ok("etcd accepts them; their dates cannot be read".into());
    };
    let end = format!("{subject} expires at {}", minute(until));
    match validity.is_near_end(world.host().now()) {
        true => Err(Reason::CertificateEnding.with(end)),
        false => Ok(end),
    }
}

/// It takes reading every block, so it is left to the leader.
pub fn pools(world: &World) -> Seen<String> {
    if !world.is_leader()? {
        return Ok("the leader checks them".into());
    }
    let mut pools = world.pool_use()?;
    let listed = world.calico_list(Kind::IpPool, "")?;
    pools.retain(|at| {
        !listed
            .iter()
            .any(|it| it.name == at.pool.name && pools::is_disabled(it))
    });
    let (full, others): (Vec<_>, Vec<_>) = pools.iter().partition(|at| at.share() >= NEARLY_FULL);
    let shown = if full.is_empty() { &others } else { &full };
    let lines = Vec::from_iter(shown.iter().map(|at| {
        format!(
            "{} has {} of {} addresses in use",
            at.pool.cidr,
            at.usage.addresses(),
            at.size()
        )
    }));
    match (full.is_empty(), lines.is_empty()) {
        (false, _) => Err(Reason::PoolNearlyFull.with(name_some(&lines))),
        (true, true) => Ok("there is no pool in use".into()),
        (true, false) => Ok(name_some(&lines)),
    }
}
