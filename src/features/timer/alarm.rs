//! When the timer is next to run a hook for work that is pending.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Reason};
use crate::juju::State;
use crate::reactive::Digest;

const SHORTEST_WAIT: SignedDuration = SignedDuration::from_secs(2);
pub const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(2);
/// A locked datastore is an outage, and the grant of a secret brings no hook.
const URGENT: [Reason; 4] = [
    Reason::UpgradeUnderWay,
    Reason::MoveUnderWay,
    Reason::RestoreUnderWay,
    Reason::SecretUnreadable,
];
const LONGEST_WAIT_IF_URGENT: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Alarm {
    /// The digest of what is pending, and since when that has been the same.
    reasons: Digest,
    since: Timestamp,
    pub due: Timestamp,
}

impl Alarm {
    /// The longer nothing changes, the longer the wait.
    pub(super) fn after(last: Option<Self>, pending: &[Condition], now: Timestamp) -> Self {
        // The detail of work in progress tells that it moves. That of an error may differ each time.
        let identity = |Condition { reason, detail }: &Condition| {
            let is_progress = reason.state() == State::Maintenance;
            (*reason, is_progress.then(|| detail.clone()))
        };
        let reasons = Digest::of(&BTreeSet::from_iter(pending.iter().map(identity)));
        let same = last.filter(|last| last.reasons == reasons);
        let since = same.map_or(now, |last| last.since.min(now));
        let longest = match pending.iter().any(|each| URGENT.contains(&each.reason)) {
            true => LONGEST_WAIT_IF_URGENT,
            false => LONGEST_WAIT,
        };
        let wait = (now.duration_since(since) / 4).clamp(SHORTEST_WAIT, longest);
        Self {
            reasons,
            since,
            due: now.saturating_add(wait).unwrap_or(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_after(seconds: i64, earlier: Reason, now_pending: Reason) -> i64 {
        let first = Alarm::after(None, &[earlier.into()], Timestamp::UNIX_EPOCH);
        let now = Timestamp::from_second(seconds).unwrap();
        Alarm::after(Some(first), &[now_pending.into()], now)
            .due
            .duration_since(now)
            .as_secs()
    }

    #[test]
    fn the_wait_grows_while_nothing_changes_and_starts_over_when_something_does() {
        let (down, locked) = (Reason::EtcdUnreachable, Reason::UpgradeUnderWay);
        assert_eq!(
            [0, 100, 9000].map(|seconds| wait_after(seconds, down, down)),
            [2, 25, 120]
        );
        assert_eq!(wait_after(9000, down, Reason::AgentNotReady), 2);
        assert_eq!(wait_after(9000, locked, locked), 10);
    }
}
