//! All that was found in one hook, and the one function that turns it into a status.

use jiff::Timestamp;

use super::checks::{self, Finding, Healthy};
use super::clock::{Clock, Saved};
use super::options;
use super::table::{INSTALL_TIMER, Run, table_for};
use crate::cluster::{self, records::conditions_record};
use crate::condition::{Condition, Reason, Seen};
use crate::deadline::Phase;
use crate::features::{agent, legacy, rollout};
use crate::juju::{State, Status};
use crate::reactive::{Digest, Outcome, survey};
use crate::words::minute;
use crate::world::{Effect, World};

/// A status is a line of a table. The whole of each condition is in `diagnose`.
const MAX_DETAIL: usize = 320;
const MAX_MESSAGE: usize = 640;

#[derive(Clone)]
pub struct Verdict {
    /// Active needs this, whatever the conditions are.
    pub health: Seen<Healthy>,
    pub conditions: Vec<Condition>,
    /// By name: the evidence of each check that passed, or one of `conditions`.
    pub checks: Vec<Finding>,
    clock: Clock,
}

/// With nothing changed: the verdict, which on the leader is the application's, and the handlers
/// that have work to do.
pub fn assess(world: &World) -> (Verdict, Vec<&'static str>) {
    let run = survey(world, table_for(world));
    let unit = Verdict::of(world, &run);
    (unit.of_application(world).unwrap_or(unit), run.due())
}

impl Verdict {
    /// The unit's: what is true now, and what the handlers met with.
    pub fn of(world: &World, run: &Run) -> Self {
        let was_cut_short = world.deadline.has_passed();
        world.deadline.enter(Phase::Check);
        let (health, checks) = checks::examine(world);
        let mut conditions =
            Vec::from_iter(checks.iter().filter_map(|(_, found)| found.clone().err()));
        let clock = Clock::read(world);
        conditions.extend(lock_as_last_seen(world, &clock));
        conditions.extend(options::remarks(world).unwrap_or_else(|unknown| vec![unknown]));
        conditions.extend(rollout::check_registry(world));
        conditions.extend(agent::plugin_differs(world).unwrap_or_default());
        conditions.extend(legacy::conditions(world));
        for (name, outcome) in &run.outcomes {
            match outcome {
                // The charm converges without its timer, only more slowly.
                Outcome::Failed(Condition { detail: why, .. }) | Outcome::Unsettled(why)
                    if *name == INSTALL_TIMER.name =>
                {
                    conditions.push(Reason::NoTimer.with(why))
                }
                Outcome::Done(notes) | Outcome::Due(_, notes) => conditions.extend(notes.clone()),
                Outcome::Waiting(why) | Outcome::Failed(why) => conditions.push(why.clone()),
                Outcome::Unsettled(what) => conditions.push(Reason::Unsettled.with(what)),
                Outcome::Guarded(_) => {}
            }
        }
        // A guard takes a question that Juju did not answer for a no, which would otherwise go unsaid.
        conditions.extend(world.is_leader().err());
        conditions.extend(world.leader_data().err());
        // So does a guard or a check whose read was cut short.
        let is_said = conditions
            .iter()
            .any(|each| each.reason == Reason::OutOfTime);
        if (was_cut_short || world.deadline.has_passed()) && !is_said {
            conditions.push(Reason::OutOfTime.into());
        }
        Self {
            health,
            conditions,
            checks,
            clock,
        }
    }

    /// The leader's verdict with the state of all nodes' agents. `None` on a follower.
    pub fn of_application(&self, world: &World) -> Option<Self> {
        let mut whole = (world.is_leader() == Ok(true)).then(|| self.clone())?;
        let agents = rollout::check_all_agents(world, &self.conditions);
        whole.conditions.extend(agents.clone().err());
        whole.checks.push(("all-agents", agents));
        Some(whole)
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
        let states = ranked.iter().map(|condition| self.state_of(condition));
        let worst = states.min().unwrap_or(State::Active);
        let state = match self.health {
            Ok(_) => worst,
            Err(_) => worst.min(State::Waiting),
        };
        // What else needs a person must not hide behind the first. What waits mostly follows from it.
        let mut shown = ranked.clone();
        let first = ranked.first().map(|condition| condition.reason.state());
        shown.retain(|condition| Some(condition.reason.state()) == first);
        if matches!(first, Some(State::Waiting | State::Maintenance)) {
            shown.truncate(1);
        }
        // A new cause must not hide an older condition that has outlasted its grace period.
        let is_worst = |condition: &&Condition| self.state_of(condition) == worst;
        if !shown.iter().any(is_worst) {
            shown.extend(ranked.into_iter().find(is_worst));
        }
        let healthy = self.health.iter().filter(|_| state == State::Active);
        let mut parts = Vec::from_iter(healthy.map(|proof| proof.message().to_owned()));
        parts.extend(shown.into_iter().map(|condition| self.describe(condition)));
        let message = cut(&parts.join(". "), MAX_MESSAGE);
        Status { state, message }
    }

    fn describe(&self, condition: &Condition) -> String {
        let (reason, state) = (condition.reason, self.state_of(condition));
        let mut text = reason.with(cut(&condition.detail, MAX_DETAIL)).summary();
        if state <= State::Waiting {
            text += &format!(" (since {})", minute(self.since(reason)));
        }
        if let Some(cure) = reason.cure().brief.filter(|_| state != State::Waiting) {
            text += &format!("; {cure}");
        }
        text
    }

    /// A digest that stays the same for as long as the same things are wrong.
    pub fn digest(&self) -> Digest {
        let lasting = |condition: &Condition| {
            let words = condition.detail.split(' ').filter(|word| is_lasting(word));
            let state = self.state_of(condition).to_string();
            (condition.reason, state, String::from_iter(words))
        };
        Digest::of(&Vec::from_iter(self.ranked().into_iter().map(lasting)))
    }

    /// Whether Juju shows something else.
    pub fn is_unreported(&self) -> bool {
        self.digest() != self.clock.saved.reported
    }

    fn reasons(&self) -> Vec<Reason> {
        Vec::from_iter(self.ranked().iter().map(|condition| condition.reason))
    }

    /// Keeps on the unit's disk what was reported, and since when each condition has held.
    pub fn save(&self, world: &World) -> Seen<Option<Effect>> {
        let saved = Saved {
            onsets: self.clock.onsets(&self.reasons(), |_| true),
            reported: self.digest(),
        };
        world.ensure_state(&world.files().conditions(), &saved)
    }

    /// Keeps in etcd, for the next leader, since when the conditions of the cluster have held.
    pub fn share(&self, world: &World) -> Seen<Option<Effect>> {
        let reasons = self.reasons();
        if reasons.contains(&Reason::OtherCharm) {
            return Ok(None);
        }
        let onsets = self.clock.onsets(&reasons, Reason::is_of_cluster);
        Ok(match conditions_record(world)? {
            record if onsets.since.is_empty() => record.delete(),
            record => record.put(&onsets),
        })
    }
}

/// An outage of etcd does not lift a lock.
fn lock_as_last_seen(world: &World, clock: &Clock) -> Option<Condition> {
    let outage = cluster::readiness(world).err()?;
    let mut locks = [Reason::DatastoreLocked, Reason::UpgradeUnderWay].into_iter();
    let lock = locks.find(|lock| clock.saved.onsets.since.contains_key(lock.name()))?;
    let detail = format!("as last seen. {}", outage.summary());
    outage.reason.hides_others().then(|| lock.with(detail))
}

/// Addresses and names last. Times, counts and ids differ from one check to the next.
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
        let mut clock = Clock::default();
        clock.grace = crate::config::grace::DEFAULT;
        Verdict {
            health,
            conditions: reasons.iter().map(|&reason| reason.into()).collect(),
            checks: Vec::new(),
            clock,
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
    fn another_peer_or_node_is_a_change_and_another_count_or_time_is_not() {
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
