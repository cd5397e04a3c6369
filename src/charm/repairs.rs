//! Limits a repair that keeps being needed, so that the charm does not fight with what undoes it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::calico::Readiness;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::words::join;
use crate::world::{Effect, Executor, World};

const MEMO: &str = "repairs";
/// A repair that was made this often within `REMEMBERED` is next made after `PAUSE`.
const LIMIT: usize = 4;
const REMEMBERED: SignedDuration = SignedDuration::from_hours(1);
const PAUSE: SignedDuration = SignedDuration::from_mins(10);

pub fn permit(world: &World, effects: &[Effect]) -> Seen<()> {
    let repair = join(effects, ", ");
    let times = recent(world).remove(&repair).unwrap_or_default();
    let was_just_made = times.last().is_some_and(|&last| world.age_of(last) < PAUSE);
    // Nothing may stand between a locked datastore and the end of its upgrade.
    let is_locked = || cluster::readiness(world) == Ok(Readiness::Locked);
    match times.len() >= LIMIT && was_just_made && !is_locked() {
        true => Err(Reason::RepairUndone.with(repair)),
        false => Ok(()),
    }
}

pub fn count(executor: &mut Executor, effects: &[Effect]) {
    let mut repairs = recent(executor.world());
    let times = repairs.entry(join(effects, ", ")).or_default();
    times.push(executor.world().now());
    executor.set_memo(MEMO, &repairs);
}

/// When each repair was made, by its effects.
fn recent(world: &World) -> BTreeMap<String, Vec<Timestamp>> {
    let mut repairs: BTreeMap<_, Vec<_>> = world.memo(MEMO).unwrap_or_default();
    repairs.retain(|_, times| {
        times.retain(|&time| (SignedDuration::ZERO..REMEMBERED).contains(&world.age_of(time)));
        !times.is_empty()
    });
    repairs
}
