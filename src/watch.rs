//! Checks health between hooks, without Juju and so without the machine's lock.

use jiff::{SignedDuration, Timestamp};
use log::{info, warn};
use serde::{Deserialize, Serialize};

use crate::charm;
use crate::handlers::table_for;
use crate::health::Verdict;
use crate::host::Host;
use crate::juju::UnitName;
use crate::reactive::{Digest, Outcome, survey};
use crate::world::{Connector, World};

/// For how long news that a hook did nothing about is no reason for another.
const REST: SignedDuration = SignedDuration::from_mins(5);

pub struct Look {
    pub world: World,
    /// On the leader, the application's.
    pub verdict: Verdict,
    /// The handlers that have work to do.
    pub due: Vec<&'static str>,
}

/// With Juju as it was in the last hook. It changes nothing.
pub fn look(
    host: Box<dyn Host>,
    connector: Box<dyn Connector>,
    unit: &UnitName,
) -> Result<Look, String> {
    let world = World::between_hooks(host, connector, unit)
        .ok_or_else(|| format!("no hook of {unit} has left its notes"))?;
    let (verdict, due) = assess(&world);
    Ok(Look {
        world,
        verdict,
        due,
    })
}

/// The verdict as things stand, and the handlers that have work to do.
pub fn assess(world: &World) -> (Verdict, Vec<&'static str>) {
    let run = survey(world, table_for(world));
    let verdict = match charm::verdict(world, &run) {
        verdict if world.is_leader() == Ok(true) => verdict.with_cluster(world),
        verdict => verdict,
    };
    let due = run
        .outcomes
        .iter()
        .filter(|(_, outcome)| matches!(outcome, Outcome::Due(..)));
    (verdict, due.map(|(name, _)| *name).collect())
}

#[derive(Serialize, Deserialize)]
struct VainEntry {
    news: Digest,
    at: Timestamp,
}

impl Look {
    fn news(&self) -> Option<Digest> {
        (self.verdict.is_news() || !self.due.is_empty())
            .then(|| Digest::of(&(self.verdict.gist(), &self.due)))
    }
}

/// One round of the timer: calls `enter` if a hook would set another status or do some work.
pub fn round(
    look: impl Fn() -> Result<Look, String>,
    mut enter: impl FnMut() -> Result<(), String>,
) -> Result<(), String> {
    let Ok(before) = look() else {
        return enter();
    };
    let (world, path) = (&before.world, before.world.files().last_entry());
    let keep = |kept: crate::health::Seen<()>| kept.unwrap_or_else(|failure| warn!("{failure}"));
    let Some(news) = before.news() else {
        keep(world.save_history(true));
        keep(world.drop_note(&path));
        return Ok(());
    };
    let is_resting = |vain: VainEntry| {
        vain.news == news && (SignedDuration::ZERO..REST).contains(&world.age_of(vain.at))
    };
    if world.note(&path).is_some_and(is_resting) {
        return Ok(());
    }
    info!(
        "entering the charm: {}; due: {:?}",
        before.verdict.status(),
        before.due
    );
    // It takes a second hook to read back what the first wrote to a relation.
    for _ in 0..2 {
        enter()?;
        if look()?.news().as_ref() != Some(&news) {
            keep(world.drop_note(&path));
            return Ok(());
        }
    }
    let at = world.host().now();
    keep(world.keep_note(&path, &VainEntry { news, at }));
    Ok(())
}
