//! Conditions, and the one function that turns them into a status.

mod checks;
mod condition;
mod flannel;

pub use checks::{Healthy, agent, examine, examine_cluster};
pub use condition::{Condition, Reason, Seen, name_some};

use crate::juju::{State, Status};

/// A status is a line of a table. The whole of each condition is in `show-state`.
const MAX_MESSAGE: usize = 400;

/// All that was found in one hook.
#[derive(Clone)]
pub struct Verdict {
    /// Active needs this, whatever the conditions are.
    pub health: Seen<Healthy>,
    pub conditions: Vec<Condition>,
}

impl Verdict {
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
            .first()
            .map_or(State::Active, |condition| condition.reason.state());
        let state = if self.health.is_ok() {
            worst
        } else {
            worst.min(State::Waiting)
        };
        // What else needs a person must not hide behind the first. What waits mostly follows from it.
        let shown = if [State::Waiting, State::Maintenance].contains(&state) {
            1
        } else {
            ranked.len()
        };
        let same_state = ranked
            .iter()
            .filter(|condition| condition.reason.state() == worst);
        let mut parts = Vec::from_iter(
            self.health
                .iter()
                .filter(|_| state == State::Active)
                .map(Healthy::greeting),
        );
        parts.extend(same_state.take(shown).map(ToString::to_string));
        let mut message = parts.join(". ");
        if message.len() > MAX_MESSAGE {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            message.push_str("... (see show-state)");
        }
        Status { state, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(health: Seen<Healthy>, reasons: &[Reason]) -> Status {
        Verdict {
            health,
            conditions: reasons.iter().map(|&reason| reason.into()).collect(),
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
    fn without_proof_of_health_even_a_warning_is_not_active() {
        assert_eq!(
            status(Err(Reason::ConfigWarning.into()), &[]).state,
            State::Waiting
        );
    }
}
