//! A move up to its switch: copy with no lock, prove the target, lock, copy the rest, and compare.

use jiff::{SignedDuration, Timestamp};

use super::begin::{copy_of, give_up, occupant, unfitness, unlocking, unready_agents};
use super::copy::{Copy, is_copied};
use super::{LONGEST_LOCK, in_phase, is_overdue, progress, put};
use crate::calico::key::{BLOCKS, Key};
use crate::calico::{field, transfer};
use crate::cluster::records::{
    DatastoreRecord, Fetch, Move, MovePhase, Switch, Unlock, datastore_record,
};
use crate::cluster::{self, pods};
use crate::condition::{Reason, Seen};
use crate::datastore::{DatastoreType, Snapshot, Write};
use crate::features::{agent, controller, datastore, lock, typha};
use crate::reactive::Digest;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};

/// After this, waiting for the target to be proved needs a person.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// The target must say that it is not in use, and be locked, before anything else is written to it.
fn claim_target(world: &World, record: &DatastoreRecord, to: DatastoreType) -> Seen<Vec<Effect>> {
    datastore::require_crds(world)?;
    let marker = DatastoreRecord {
        r#move: None,
        failure: None,
        ..record.clone()
    };
    let (source, mut target) = (
        cluster::information(world)?,
        cluster::information_in(world, to)?,
    );
    let is_new = !target.exists();
    for text in [field::CLUSTER_GUID, field::CALICO_VERSION]
        .into_iter()
        .chain(is_new.then_some(field::CLUSTER_TYPE))
    {
        target.set_at(text.path, source.value_at(text.path).clone());
    }
    target.set(field::DATASTORE_READY, Some(false));
    let effects = [
        datastore_record(world, to)?.put(&marker),
        lock::save_in(world, to, target)?,
    ];
    Ok(effects.into_iter().flatten().collect())
}

struct Comparison {
    copy: Copy,
    writes: Vec<Write>,
    blocks: Digest,
    source_revision: i64,
    target_revision: i64,
}

fn compare(world: &World, under_way: &Move) -> Seen<Comparison> {
    let to = under_way.to;
    let (source, target) = (world.snapshot(to.other())?, world.snapshot(to)?);
    let copy = copy_of(world, &source, to)?;
    // What the controller wrote in an earlier time goes first. Then whatever is there is current.
    let is_replaced =
        |key: Key<'_>| is_copied(key) || (key.is_controllers() && under_way.is_filling(to));
    let newest = |all: &Snapshot| {
        all.entries
            .values()
            .map(|entry| entry.revision)
            .fold(all.revision, i64::max)
    };
    Ok(Comparison {
        writes: transfer::differences(&copy.values, &target, is_replaced),
        blocks: Digest::of(&Vec::from_iter(
            source.under(BLOCKS).map(|block| block.revision),
        )),
        source_revision: source.revision,
        target_revision: newest(&target),
        copy,
    })
}

pub fn without_lock(world: &World, record: &DatastoreRecord, under_way: &Move) -> Seen<Plan> {
    let to = under_way.to;
    let cannot = |why: String| Ok(Plan::default().note([Reason::CannotMove.with(why)]));
    let plan = Plan::default().note(match under_way.phase {
        MovePhase::Copying { total: 0, .. } => progress(under_way, "copying"),
        MovePhase::Copying { copied, total } => {
            progress(under_way, format!("copied {copied} of {total}"))
        }
        _ => progress(under_way, "copying what has changed"),
    });
    if let Some(why) = occupant(world, to)?.or(unfitness(world, to)?) {
        return cannot(why);
    }
    let claim = claim_target(world, record, to)?;
    if !claim.is_empty() || world.deadline.is_near() {
        return Ok(plan.repair(claim));
    }
    if under_way.phase == MovePhase::Proving
        && let Some(what) = unproved(world, under_way)?
    {
        return match world.age_of(under_way.since) >= PATIENCE {
            true => cannot(what),
            false => Ok(Plan::default().note(progress(under_way, what))),
        };
    }
    let Comparison {
        copy,
        writes,
        blocks,
        ..
    } = compare(world, under_way)?;
    if !copy.obstacles.is_empty() {
        return cannot(name_some(copy.obstacles));
    }
    let next = match under_way.phase {
        MovePhase::Copying { .. } if writes.is_empty() => MovePhase::Proving,
        MovePhase::Copying { .. } => {
            let (total, lacking) = (
                copy.values.len(),
                writes.iter().filter(|write| write.value.is_some()),
            );
            MovePhase::Copying {
                copied: total - lacking.count(),
                total,
            }
        }
        _ if writes.is_empty() => MovePhase::Locked {
            blocks: Some((blocks, world.now())),
        },
        _ => MovePhase::Proving,
    };
    let writes = (!writes.is_empty()).then_some(Effect::WriteTo(to, writes));
    Ok(plan
        .repair(put(world, &in_phase(world, record, next))?)
        .repair(writes))
}

/// What has yet to show that it works with the target.
fn unproved(world: &World, under_way: &Move) -> Seen<Option<String>> {
    let to = under_way.to;
    if to == DatastoreType::Etcd {
        let lacking = name_some(controller::untranslated(world)?);
        if !lacking.is_empty() {
            return Ok(Some(format!(
                "the policy controller has yet to write {lacking}"
            )));
        }
    }
    if under_way.is_return {
        return Ok(None);
    } else if !agent::deploy(world)?.repairs.is_empty() {
        return Ok(Some("the agents' permissions are yet to be applied".into()));
    } else if typha::is_awaited(world)? {
        return Ok(Some("Typha is not ready".into()));
    }
    let lacking = name_some(cluster::machines(world, |machine| {
        let reached = machine.report.and_then(|report| report.reaches.clone());
        match reached.filter(|(tried, _)| *tried == to) {
            _ if machine.is_down => None,
            Some((_, Fetch::Done)) => None,
            Some((_, Fetch::Failed(why))) => Some(format!("{} ({why})", machine.name)),
            Some((_, Fetch::Pending)) | None => Some(machine.name.to_owned()),
        }
    })?);
    if !lacking.is_empty() {
        return Ok(Some(format!("{to} has not been reached from {lacking}")));
    }
    let refusal = pods::admission(world, &cluster::daemon_set_id())?;
    Ok(unready_agents(world)?
        .or(refusal.map(|why| format!("a new agent's pod would be refused: {why}"))))
}

pub fn under_lock(
    world: &World,
    record: &DatastoreRecord,
    under_way: &Move,
    quiet: Option<&(Digest, Timestamp)>,
) -> Seen<Plan> {
    let (from, to) = (record.in_use, under_way.to);
    if is_overdue(world, under_way) {
        let minutes = LONGEST_LOCK.as_mins();
        let why = format!("it had not switched after {minutes} minutes under lock");
        return match under_way.is_return {
            true => Ok(Plan::of(put(world, &unlocking(world, record)?)?)),
            false => give_up(world, record, why),
        };
    }
    let wait_for_quiet = |blocks| {
        put(
            world,
            &in_phase(
                world,
                record,
                MovePhase::Locked {
                    blocks: Some((blocks, world.now())),
                },
            ),
        )
    };
    if let Some(lock) = lock::set_ready(world, from, false)? {
        let blocks = quiet.map(|(blocks, _)| blocks.clone()).unwrap_or_default();
        return Ok(Plan::of(wait_for_quiet(blocks)?).repair([lock]));
    }
    let claim = claim_target(world, record, to)?;
    let is_waiting = quiet.is_some_and(|(_, since)| !lock::has_settled(world, *since));
    if !claim.is_empty() || is_waiting || world.deadline.is_near() {
        return Ok(Plan::of(claim));
    }

    let Comparison {
        copy,
        writes,
        blocks,
        source_revision,
        target_revision,
    } = compare(world, under_way)?;
    if !copy.obstacles.is_empty() && !under_way.is_return {
        return give_up(world, record, name_some(copy.obstacles));
    }
    let writes = (!writes.is_empty()).then_some(Effect::WriteTo(to, writes));
    if quiet.is_none_or(|(then, _)| *then != blocks) {
        return Ok(Plan::of(wait_for_quiet(blocks)?).repair(writes));
    } else if writes.is_some() {
        return Ok(Plan::of(writes));
    }
    let at_version = cluster::information_in(world, to)?.version;
    let switch = Switch {
        unlock: Some(Unlock { at_version }),
        source_revision,
        target_revision,
        first_tried: None,
        has_worked: false,
    };
    let switched = DatastoreRecord {
        in_use: to,
        serial: record.serial + 1,
        // A return finds the names that the way out has left.
        has_renamed: record.has_renamed || (copy.has_renamed && !under_way.is_return),
        ..in_phase(world, record, MovePhase::Switched(switch))
    };
    Ok(Plan::of(datastore_record(world, from)?.put(&switched)))
}
