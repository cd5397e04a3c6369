//! Notices that the datastore was replaced, or restored from a snapshot.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::condition::{Reason, Seen};
use crate::datastore::Epoch;
use crate::world::{Effect, Until, World};

/// For how long the status mentions a restore.
const MENTIONED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// The datastore as this unit last saw it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Checkpoint {
    epoch: Epoch,
    /// As in `Placement`. A move is no restore.
    #[serde(default, skip_serializing_if = "is_zero")]
    serial: u32,
    #[serde(rename = "broken")]
    restore: Option<Restore>,
}

fn is_zero(serial: &u32) -> bool {
    *serial == 0
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Restore {
    noticed: Timestamp,
    /// It is another etcd cluster. Otherwise its revision went back.
    was_replaced: bool,
}

impl Checkpoint {
    fn restore_since(self, epoch: Epoch, noticed: Timestamp) -> Option<Restore> {
        let was_replaced = self.epoch.cluster != epoch.cluster;
        let is_new = was_replaced || epoch.revision < self.epoch.revision;
        let restore = Restore {
            noticed,
            was_replaced,
        };
        is_new.then_some(restore).or(self.restore)
    }
}

struct History {
    saved: Option<Checkpoint>,
    now: Checkpoint,
}

fn history(world: &World) -> Seen<&History> {
    world.cached(Until::HookEnds, |world| {
        // The file is read first, or the timer could save a later revision than the one read here.
        let saved: Option<Checkpoint> = world.state(&world.files().etcd_checkpoint());
        let epoch = world.epoch()?;
        let serial = world.placement()?.serial;
        let restore = saved
            .filter(|saved| saved.serial == serial)
            .and_then(|saved| saved.restore_since(epoch, world.now()));
        let restore = restore.filter(|restore| world.age_of(restore.noticed) < MENTIONED_FOR);
        let now = Checkpoint {
            epoch,
            serial,
            restore,
        };
        Ok(History { saved, now })
    })
}

pub fn check_history(world: &World) -> Seen<String> {
    match history(world)?.now.restore {
        None => Ok("the datastore is the one that this unit knew, and has not gone back".into()),
        Some(restore) if restore.was_replaced => {
            Err(Reason::DatastoreRestored.with("it is another etcd cluster"))
        }
        Some(_) => Err(Reason::DatastoreRestored.with("its revision went back")),
    }
}

/// Saves the datastore's present revision. The timer does this in each quiet round.
pub fn save_checkpoint(world: &World) -> Seen<Option<Effect>> {
    let path = world.files().etcd_checkpoint();
    history(world).map_or(Ok(None), |history| world.ensure_state(&path, &history.now))
}

/// Saves only the start or end of a restore. A settled hook must write nothing.
pub fn save_restore(world: &World) -> Seen<Option<Effect>> {
    match history(world) {
        Ok(History {
            saved: Some(saved),
            now,
            ..
        }) if (saved.restore, saved.serial) == (now.restore, now.serial) => Ok(None),
        _ => save_checkpoint(world),
    }
}
