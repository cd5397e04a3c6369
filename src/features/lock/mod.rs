//! The datastore's lock: `datastoreReady: false`, under which no new pod gets a network.
//!
//! An upgrade's lock and an operator's are the same bit. So the charm lifts one only while an
//! upgrade is on record, and drops the record as soon as the lock is gone.

mod tool;

use jiff::{SignedDuration, Timestamp};
use log::warn;

pub use tool::CalicoUpgrade;

use crate::calico::manifests::AGENT;
use crate::calico::{Readiness, Resource, field};
use crate::cluster::migration::{self, OLD_COMPLETION_NEEDED, Phase};
use crate::cluster::records::{self, MovePhase, Upgrade, upgrade_record};
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::DatastoreType;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};

/// How long the whole cluster goes without new pods for the sake of a node whose agent is not up.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// The CNI plugin looks at the lock only as a call begins, so addresses may change for this long after it.
const QUIET: SignedDuration = SignedDuration::from_secs(3);

/// Blocks every unit while the datastore is locked.
pub fn check(world: &World) -> Seen<String> {
    let place = world
        .agents_etcd()?
        .map(|etcd| format!("at {}", etcd.connection_string()));
    let place = place.unwrap_or("in Kubernetes".into());
    match cluster::readiness(world)? {
        Readiness::Ready => Ok(format!("datastoreReady is true {place}")),
        Readiness::Unset if migration::phase(world)? == Phase::Started => Err(explain(world)),
        Readiness::Unset => Err(Reason::DatastoreUnset.into()),
        Readiness::Locked => Err(explain(world)),
    }
}

/// Always says that the datastore is locked, even when nothing more can be found out.
fn explain(world: &World) -> Condition {
    Reason::UpgradeUnderWay.with(match Operation::owning_lock(world) {
        Ok(None) => return Reason::DatastoreLocked.with("no upgrade is on record"),
        Ok(Some(Operation::Move)) => {
            return Reason::MoveUnderWay.with("moving to the other datastore");
        }
        Ok(Some(Operation::Restore)) => return Reason::RestoreUnderWay.with("restoring a backup"),
        Err(unknown) => format!("the cause is unknown. {unknown}"),
        Ok(Some(Operation::Migration)) => "the copy of Calico 2's data may be partial".into(),
        Ok(_) if world.is_leader() != Ok(true) => "the leader is finishing an upgrade".into(),
        Ok(_) => match cluster::without_ready_agent(world).map(name_some) {
            Ok(nodes) if nodes.is_empty() => "finishing an upgrade".into(),
            Ok(nodes) => format!("finishing an upgrade, waiting for {AGENT} on {nodes}"),
            Err(obstacle) => format!("finishing an upgrade. {obstacle}"),
        },
    })
}

/// Keeps the record in step with the lock: takes over the old charms', and drops one that is over.
pub fn track_upgrade(world: &World) -> Seen<Plan> {
    let record = upgrade_record(world)?;
    let has_old_record = migration::has_old_upgrade_record(world)?;
    let has_record = record.contents.is_some();
    let is_spent = has_record && !Operation::Upgrade.is_under_way(world)?;
    // An unset `datastoreReady` is no lock either: the first agent to start sets it true.
    if cluster::readiness(world)? != Readiness::Locked || is_spent {
        let old = has_old_record.then_some(Effect::SetLeaderSetting(OLD_COMPLETION_NEEDED, None));
        // Ours goes last, since it is what marks the old one as spent.
        return Ok(Plan::of(old).repair(record.delete().filter(|_| has_record)));
    }
    let upgrade = Upgrade {
        since: world.now(),
        unlocking_at_version: None,
        migration: None,
    };
    let is_only_old = has_old_record && !has_record;
    Ok(Plan::of(record.put(&upgrade).filter(|_| is_only_old)))
}

/// Every node has a ready agent; or some Calico 3 agent has started, and the rest have had their
/// time. Started, not ready: an agent whose only BGP peer is down never gets ready.
pub fn agents_are_up(world: &World) -> Seen<bool> {
    let ready = cluster::machines(world, |machine| machine.has_ready_agent().then_some(()))?;
    if !ready.is_empty() && cluster::without_ready_agent(world)?.is_empty() {
        return Ok(true);
    }
    let any_started = !ready.is_empty() || cluster::last_started_release(world)?.is_some();
    Ok(any_started && is_overdue(world)?)
}

/// The controller that is there works, or has had its time. Where the leader's own is refused, or
/// there are no options to deploy it by, that must not keep the datastore locked.
pub fn can_do_with_present_controller(world: &World) -> Seen<bool> {
    let exists = world.object(&cluster::controller_id())?.is_some();
    Ok(cluster::controller_is_available(world)? || (exists && is_overdue(world)?))
}

fn is_overdue(world: &World) -> Seen<bool> {
    let record = upgrade_record(world)?.contents;
    Ok(record.is_some_and(|record| world.age_of(record.since) >= PATIENCE))
}

pub fn complete_upgrade(world: &World) -> Seen<Plan> {
    let nodes = cluster::without_ready_agent(world)?.join(", ");
    if !nodes.is_empty() {
        warn!("completing the upgrade without waiting longer for {nodes}");
    }
    Ok(Plan::of(unlock(world)?))
}

/// Lifts the lock, whoever set it. The caller must have the right to.
pub fn unlock(world: &World) -> Seen<Vec<Effect>> {
    let mut information = cluster::information(world)?;
    // A record that cannot be read must not keep an operator from lifting the lock.
    let record = upgrade_record(world).ok();
    let upgrade = record.as_ref().and_then(|record| record.contents.as_ref());
    let old_since = migration::has_old_upgrade_record(world)?.then(|| world.now());
    let since = upgrade.map(|upgrade| upgrade.since).or(old_since);
    // The record is marked first, so that if it outlives a kill it cannot lift a later lock.
    let marked = since.map(|since| Upgrade {
        since,
        unlocking_at_version: Some(information.version),
        migration: upgrade.and_then(|upgrade| upgrade.migration),
    });
    let mut effects = Vec::from_iter(marked.and_then(|marked| record?.put(&marked)));
    match CalicoUpgrade::attached(world) {
        // It would unlock etcd, which a move has left locked.
        _ if world.datastore_type()? != DatastoreType::Etcd => {}
        Ok(tool) => effects.extend(tool.map(CalicoUpgrade::complete)),
        Err(failure) => warn!("going on without calico-upgrade: {failure}"),
    }
    // If the tool did its work, this finds the key changed and writes nothing. If it failed, the
    // outage still ends.
    information.set(field::DATASTORE_READY, Some(true));
    effects.extend(Effect::save(information)?);
    Ok(effects)
}

/// Locks or unlocks either datastore. `None` if it is so already. The caller must have the right to.
pub fn set_ready(world: &World, datastore: DatastoreType, is_ready: bool) -> Seen<Option<Effect>> {
    let mut information = cluster::information_in(world, datastore)?;
    information.set(field::DATASTORE_READY, Some(is_ready));
    save_in(world, datastore, information)
}

/// Whether all that is read now was read after the plugin's calls from before `locked` had ended.
pub fn has_settled(world: &World, locked: Timestamp) -> bool {
    let is_ahead_of_clock = locked.duration_since(world.now()) >= QUIET;
    world.reading_since.duration_since(locked) >= QUIET || is_ahead_of_clock
}

pub fn save_in(
    world: &World,
    datastore: DatastoreType,
    information: Resource,
) -> Seen<Option<Effect>> {
    let save = information
        .save()
        .map_err(|cause| Reason::InvalidObject.with(cause))?;
    Ok(save.map(|save| Effect::WriteTo(datastore, vec![save.to_write(world.now())])))
}

/// Does nothing but set its flag. That changes leader-data, which gives every follower a hook in
/// which to look at the lock, or at the target of a move, for itself.
pub fn announce(world: &World) -> Seen<Plan> {
    let revision = cluster::information(world)?.revision;
    let is_upgrade = Operation::Upgrade.is_under_way(world)?;
    let record = records::datastore(world)?;
    let is_proving = record
        .r#move
        .as_ref()
        .map(|under_way| under_way.phase == MovePhase::Proving);
    Ok(match is_proving {
        Some(is_proving) => Plan::for_inputs(&(revision, record.serial, is_proving)),
        None => Plan::for_inputs(&(revision, is_upgrade)),
    })
}
