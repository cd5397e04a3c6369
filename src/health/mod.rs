//! Conditions, and the one function that turns them into a status.

mod checks;
mod clock;
mod cluster;
mod condition;
mod datastore;
mod explain;
mod flannel;
mod machine;
mod routing;
mod workloads;

use jiff::Timestamp;

pub use checks::{Healthy, examine};
use clock::Clock;
pub use condition::{Condition, Reason, Seen, minute, name_some};
pub use machine::other_owner;
pub use workloads::agent_is_ready;

use crate::juju::{State, Status};
use crate::reactive::Digest;
use crate::world::World;

/// A status is a line of a table. The whole of each condition is in `diagnose`.
const MAX_DETAIL: usize = 320;
const MAX_MESSAGE: usize = 640;

/// All that was found in one hook.
#[derive(Clone)]
pub struct Verdict {
    /// Active needs this, whatever the conditions are.
    pub health: Seen<Healthy>,
    pub conditions: Vec<Condition>,
    /// By name: the evidence of each that passed, or one of `conditions`.
    pub checks: Vec<(&'static str, Seen<String>)>,
    clock: Clock,
}

impl Verdict {
    /// For the application's status.
    pub fn with_cluster(mut self, world: &World) -> Self {
        let agents = cluster::agents(world, &self.conditions);
        self.conditions.extend(agents.clone().err());
        self.checks.push(("all-agents", agents));
        self
    }

    pub fn since(&self, reason: Reason) -> Timestamp {
        self.clock.since(reason)
    }

    /// Trouble that has not passed within the grace period needs a person.
    pub fn state_of(&self, condition: &Condition) -> State {
        match condition.reason.state() {
            State::Waiting if self.clock.has_outlasted_grace(condition.reason) => State::Blocked,
            state => state,
        }
    }

    /// Worst first, and each once.
    pub fn ranked(&self) -> Vec<&Condition> {
        let mut ranked = Vec::new();
        for condition in self.conditions.iter().chain(self.health.as_ref().err()) {
            if !ranked.contains(&condition) {
                ranked.push(condition);
            }
        }
        ranked.sort_by_key(|condition| (condition.reason.state(), condition.reason));
        ranked
    }

    pub fn status(&self) -> Status {
        let ranked = self.ranked();
        let worst = ranked
            .iter()
            .map(|at| self.state_of(at))
            .min()
            .unwrap_or(State::Active);
        let state = if self.health.is_ok() {
            worst
        } else {
            worst.min(State::Waiting)
        };
        // What else needs a person must not hide behind the first. What waits mostly follows from it.
        let first = ranked.first().map(|at| at.reason.state());
        let shown = match first {
            Some(State::Waiting | State::Maintenance) => 1,
            _ => ranked.len(),
        };
        let mut chosen = Vec::from_iter(
            ranked
                .iter()
                .filter(|at| Some(at.reason.state()) == first)
                .take(shown),
        );
        // A new cause does not excuse an old trouble.
        if chosen.iter().all(|at| self.state_of(at) != worst) {
            chosen.extend(ranked.iter().find(|at| self.state_of(at) == worst));
        }
        let healthy = self.health.iter().filter(|_| state == State::Active);
        let mut parts = Vec::from_iter(healthy.map(|it| it.greeting.clone()));
        parts.extend(chosen.into_iter().map(|at| self.describe(at)));
        Status {
            state,
            message: cut(&parts.join(". "), MAX_MESSAGE),
        }
    }

    fn describe(&self, condition: &Condition) -> String {
        let (reason, state) = (condition.reason, self.state_of(condition));
        let mut text = reason.with(cut(&condition.detail, MAX_DETAIL)).account();
        if state <= State::Waiting {
            text += &format!(" (since {})", minute(self.since(reason)));
        }
        if state != State::Waiting && !reason.cure().is_empty() {
            text += &format!("; {}", reason.cure());
        }
        text
    }

    /// The same for as long as the same things are wrong.
    pub fn gist(&self) -> Digest {
        let gist = |at: &Condition| {
            let words = at.detail.split(' ').filter(|word| is_lasting(word));
            (
                at.reason,
                self.state_of(at).to_string(),
                String::from_iter(words),
            )
        };
        Digest::of(&Vec::from_iter(self.ranked().into_iter().map(gist)))
    }
}

/// Addresses and names are. Times, counts and ids differ from one look to the next.
fn is_lasting(word: &str) -> bool {
    let word = word.trim_end_matches([',', ';', ':']);
    !word.contains(|c: char| c.is_ascii_digit())
        || word.parse::<std::net::IpAddr>().is_ok()
        || (word.starts_with(|c: char| c.is_ascii_lowercase()) && word.contains('-'))
}

fn cut(text: &str, length: usize) -> String {
    match text.split_at(text.floor_char_boundary(length)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}... (see diagnose)"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(health: Seen<Healthy>, reasons: &[Reason]) -> Status {
        Verdict {
            health,
            conditions: reasons.iter().map(|&reason| reason.into()).collect(),
            checks: Vec::new(),
            clock: Clock::starting_now(),
        }
        .status()
    }

    #[test]
    fn a_lock_comes_before_everything_and_hides_nothing_else_that_blocks() {
        let reasons = [Reason::AgentNotReady, Reason::InvalidConfig];
        let Status { state, message } = status(Err(Reason::DatastoreLocked.into()), &reasons);
        assert_eq!(state, State::Blocked);
        assert!(message[..60].contains("datastore") && message[..60].contains("get no network"));
        assert!(message.contains("Invalid config") && !message.contains("calico-node"));
    }

    #[test]
    fn another_peer_or_node_is_news_and_another_count_or_time_is_not() {
        assert!(
            ["10.0.0.1", "fd00::1,", "worker-3:", "default/web-1", "down"]
                .into_iter()
                .all(is_lasting)
        );
        assert!(
            ![
                "3",
                "10:04:05",
                "2026-01-02T03:04:05Z",
                "10.0.0.1:54321",
                "cali0f3a"
            ]
            .into_iter()
            .any(is_lasting)
        );
    }

    #[test]
    fn without_proof_of_health_even_a_warning_is_not_active() {
        assert_eq!(
            status(Err(Reason::ConfigWarning.into()), &[]).state,
            State::Waiting
        );
    }
}
