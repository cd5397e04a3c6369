//! Moves a live cluster to the other datastore. At most one of the two is ever unlocked.
//!
//! `begin` starts a move, or turns one round. `prepare` takes it up to the switch, which is one write
//! to the source's record. `switch` goes on from there, and `late` saves what reached the source too late.

mod begin;
mod copy;
mod late;
mod prepare;
mod switch;

use jiff::SignedDuration;

pub use begin::{Preview, begin, preview, remark, validate};

use crate::cluster;
use crate::cluster::records::{self, DatastoreRecord, Move, MovePhase, datastore_record};
use crate::condition::{Condition, Reason, Seen};
use crate::features::lock;
use crate::world::{Effect, Plan, World};

/// No step of a move keeps the whole cluster locked for longer.
const LONGEST_LOCK: SignedDuration = SignedDuration::from_mins(2);

pub fn carry_on(world: &World) -> Seen<Plan> {
    let record = records::datastore(world)?;
    // Until the target has the record of the switch, it is known only through the source.
    if world.placement()?.found_in != record.in_use {
        return Ok(Plan::of(put(world, &record)?));
    }
    let Some(under_way) = record.r#move.clone() else {
        return Ok(Plan::default());
    };
    match &under_way.phase {
        MovePhase::Copying { .. } | MovePhase::Proving => {
            prepare::without_lock(world, &record, &under_way)
        }
        MovePhase::Locked { blocks } => {
            prepare::under_lock(world, &record, &under_way, blocks.as_ref())
        }
        MovePhase::Switched(switch) => switch::carry_on(world, &record, &under_way, switch),
        MovePhase::Unlocking(unlock) => {
            let is_ours = unlock.covers(cluster::information(world)?.version);
            let unlock = lock::set_ready(world, record.in_use, true)?.filter(|_| is_ours);
            // A return is tried again, since some agents are on its target.
            let next = match under_way.is_return {
                true => in_phase(world, &record, MovePhase::Proving),
                false => ended(&record),
            };
            Ok(Plan::of(unlock).repair(put(world, &next)?))
        }
    }
}

fn put(world: &World, record: &DatastoreRecord) -> Seen<Option<Effect>> {
    Ok(datastore_record(world, record.in_use)?.put(record))
}

fn ended(record: &DatastoreRecord) -> DatastoreRecord {
    DatastoreRecord {
        r#move: None,
        ..record.clone()
    }
}

fn is_overdue(world: &World, under_way: &Move) -> bool {
    world.age_of(under_way.since).abs() >= LONGEST_LOCK
}

/// The record, with the move in this phase. Its time starts again only for another kind of phase.
fn in_phase(world: &World, record: &DatastoreRecord, phase: MovePhase) -> DatastoreRecord {
    let enter = |under_way: Move| {
        let stays = std::mem::discriminant(&phase) == std::mem::discriminant(&under_way.phase);
        let since = if stays { under_way.since } else { world.now() };
        Move {
            phase,
            since,
            ..under_way
        }
    };
    DatastoreRecord {
        r#move: record.r#move.clone().map(enter),
        ..record.clone()
    }
}

fn progress(under_way: &Move, what: impl std::fmt::Display) -> [Condition; 1] {
    [Reason::Moving.with(format!("{}: {what}", under_way.to))]
}
