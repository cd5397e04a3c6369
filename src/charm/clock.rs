//! Since when each condition has held.
//!
//! A unit keeps the times on its disk. Those of conditions that only the leader sees are in etcd
//! too, for its successor.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use crate::cluster::records::{Onsets, conditions_record};
use crate::condition::{Condition, Reason};
use crate::config::{Reader, grace};
use crate::deadline::Phase;
use crate::juju::State;
use crate::reactive::Digest;
use crate::world::World;

/// The unit's file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Saved {
    #[serde(flatten)]
    pub onsets: Onsets,
    /// The digest of the status that Juju shows.
    pub reported: Digest,
    /// How handlers failed in the last hook, by name. No look without a hook could tell.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, Condition>,
    /// What that hook could not save at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsaved: Vec<Condition>,
}

impl Saved {
    pub fn read(world: &World) -> Self {
        let files = world.files().conditions();
        files
            .iter()
            .find_map(|path| world.state(path))
            .unwrap_or_default()
    }

    /// Whether an active status has been reported.
    pub fn has_only_warnings(&self) -> bool {
        let is_warning = |name: &String| name.parse().map(Reason::state) == Ok(State::Active);
        !self.reported.is_empty() && self.onsets.since.keys().all(is_warning)
    }
}

#[derive(Clone, Default)]
pub struct Clock {
    pub saved: Saved,
    now: Timestamp,
    pub grace: SignedDuration,
}

impl Clock {
    pub fn read(world: &World) -> Self {
        // The checks may have used up their time, and without this file every clock starts again.
        world.deadline.enter(Phase::Report);
        let mut saved = Saved::read(world);
        world.deadline.enter(Phase::Check);
        if world.is_leader() == Ok(true)
            && let Ok(record) = conditions_record(world)
        {
            for (name, shared) in record.contents.unwrap_or_default().since {
                let own = saved.onsets.since.entry(name).or_insert(shared);
                *own = shared.min(*own);
            }
        }
        // Read apart from the other options, as it is needed most when those are refused.
        let values = world.option_values().ok();
        let grace = values.and_then(|all| grace::read(&Reader::new(all, "", world.flavor())).ok());
        Self {
            saved,
            now: world.now(),
            grace: grace.unwrap_or(grace::DEFAULT),
        }
    }

    pub fn since(&self, reason: Reason) -> Timestamp {
        let known = self.saved.onsets.since.get(reason.name());
        known.map_or(self.now, |since| self.now.min(*since))
    }

    pub fn has_outlasted_grace(&self, reason: Reason) -> bool {
        self.now.duration_since(self.since(reason)) >= self.grace
    }

    /// The times to save while `reasons` hold, of those that `keep` picks.
    pub fn onsets(&self, reasons: &[Reason], keep: fn(Reason) -> bool) -> Onsets {
        // A condition that an outage hides has not ended.
        let is_outage = reasons.iter().any(|reason| reason.hides_others());
        let is_hidden = |reason: Reason| {
            is_outage
                && !reason.hides_others()
                && self.saved.onsets.since.contains_key(reason.name())
        };
        let holds =
            |&reason: &Reason| keep(reason) && (reasons.contains(&reason) || is_hidden(reason));
        let onset = |reason: Reason| (reason.name().into(), self.since(reason));
        let since = Reason::iter().filter(holds).map(onset).collect();
        Onsets { since }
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
        let saved: Saved = versioned::decode(stored, 1).unwrap();
        assert_eq!(
            saved.onsets.since[Reason::AgentNotReady.name()].as_second(),
            1767323045
        );
        assert_eq!(versioned::encode(&saved, 1), stored);
    }
}
