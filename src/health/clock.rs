//! Since when each condition has held.
//!
//! A unit keeps the times on its disk. Those of conditions that only the leader sees are in etcd
//! too, for its successor.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Reason, Seen, Verdict};
use crate::config;
use crate::datastore::records;
use crate::reactive::Digest;
use crate::world::{Effect, World};

/// By the name of the reason, so that a change in the details does not start the clock again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Onsets {
    since: BTreeMap<String, Timestamp>,
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    #[serde(flatten)]
    onsets: Onsets,
    /// The gist of the status that Juju shows.
    reported: Digest,
}

#[derive(Clone, Debug, Default)]
pub struct Clock {
    known: Onsets,
    reported: Digest,
    now: Timestamp,
    grace: SignedDuration,
}

impl Clock {
    pub(super) fn read(world: &World) -> Self {
        let Ledger {
            onsets: mut known,
            reported,
        } = world.note(&world.files().conditions()).unwrap_or_default();
        let shared =
            (world.is_leader() == Ok(true)).then(|| world.record_at::<Onsets>(records::CONDITIONS));
        for (name, since) in shared
            .and_then(|slot| slot.ok()?.contents)
            .unwrap_or_default()
            .since
        {
            known
                .since
                .entry(name)
                .and_modify(|own| *own = since.min(*own))
                .or_insert(since);
        }
        let grace =
            config::grace_period(world.options().unwrap_or(&BTreeMap::new()), world.flavor());
        Self {
            known,
            reported,
            now: world.host().now(),
            grace,
        }
    }

    #[cfg(test)]
    pub(super) fn starting_now() -> Self {
        Self {
            grace: SignedDuration::from_mins(5),
            ..Self::default()
        }
    }

    pub(super) fn since(&self, reason: Reason) -> Timestamp {
        self.known
            .since
            .get(reason.name())
            .map_or(self.now, |since| self.now.min(*since))
    }

    pub(super) fn has_outlasted_grace(&self, reason: Reason) -> bool {
        self.now.duration_since(self.since(reason)) >= self.grace
    }
}

impl Verdict {
    /// Whether Juju shows something else.
    pub fn is_news(&self) -> bool {
        self.gist() != self.clock.reported
    }

    fn onsets(&self, keep: fn(Reason) -> bool) -> Onsets {
        let reasons = Vec::from_iter(self.ranked().into_iter().map(|at| at.reason));
        // What cannot be seen for now has not ended.
        let is_blind = reasons.iter().any(|reason| reason.hides_others());
        let unseen = <Reason as strum::IntoEnumIterator>::iter().filter(|at| {
            is_blind && !at.hides_others() && self.clock.known.since.contains_key(at.name())
        });
        let all = reasons
            .iter()
            .copied()
            .chain(unseen)
            .filter(|reason| keep(*reason));
        Onsets {
            since: all
                .map(|reason| (reason.name().into(), self.since(reason)))
                .collect(),
        }
    }

    /// For when the status has been set.
    pub fn remember(&self, world: &World) -> Seen<()> {
        let ledger = Ledger {
            onsets: self.onsets(|_| true),
            reported: self.gist(),
        };
        world.keep_note(&world.files().conditions(), &ledger)
    }

    /// What leaves the clocks to the next leader.
    pub fn handover(&self, world: &World) -> Seen<Option<Effect>> {
        if self
            .conditions
            .iter()
            .any(|at| at.reason == Reason::OtherCharm)
        {
            return Ok(None);
        }
        let (slot, onsets) = (
            world.record_at(records::CONDITIONS)?,
            self.onsets(Reason::is_of_cluster),
        );
        let write = if onsets.since.is_empty() {
            slot.delete()
        } else {
            slot.put(&onsets)
        };
        Ok(write.map(Effect::Record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::versioned;

    #[test]
    fn version_1_opens_whole() {
        let stored =
            br#"{"reported":"ab","since":{"AgentNotReady":"2026-01-02T03:04:05Z"},"version":1}"#;
        let ledger: Ledger = versioned::decode(stored, 1).unwrap();
        assert_eq!(
            ledger.onsets.since[Reason::AgentNotReady.name()].as_second(),
            1767323045
        );
        assert_eq!(versioned::encode(&ledger, 1), stored);
    }
}
