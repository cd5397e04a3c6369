//! All that was found in one hook, and the one function that turns it into a status.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;

use super::checks::{self, Finding, Healthy};
use super::clock::{Clock, Saved};
use super::options;
use super::table::{Run, table_for, warning_for};
use crate::cluster::{self, records::conditions_record};
use crate::condition::{Condition, Reason, Seen};
use crate::deadline::Phase;
use crate::features::{agent, dataplane, legacy, report, rollout, uninstall};
use crate::juju::{State, Status};
use crate::reactive::{Digest, Outcome, survey_after};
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
    failures: BTreeMap<String, Condition>,
    unsaved: Vec<Condition>,
}

/// How things stand, as a hook would find them.
pub struct Assessment {
    has_told_others: bool,
    pub run: Run,
    pub unit: Verdict,
    /// Only on the leader.
    pub application: Option<Verdict>,
}

impl Assessment {
    /// Changes nothing. The timer, the metrics and the actions that tell of health all ask here.
    pub fn of(world: &World) -> Self {
        let Saved {
            failures, unsaved, ..
        } = Saved::read(world);
        let run = survey_after(world, table_for(world), |name| failures.get(name).cloned());
        let mut unit = Verdict::of(world, &run);
        unit.add_unsaved(unsaved);
        let application = unit.of_application(world);
        Self {
            has_told_others: !matches!(unit.tell_others(world), Ok(Some(_))),
            run,
            unit,
            application,
        }
    }

    /// Whether a hook would find no work, and leave the status as it is.
    pub fn is_as_reported(&self) -> bool {
        !self.whole().is_unreported() && self.run.due().is_empty() && self.has_told_others
    }

    /// The unit's verdict, and on the leader with the application's conditions.
    pub fn whole(&self) -> &Verdict {
        self.application.as_ref().unwrap_or(&self.unit)
    }
}

impl Verdict {
    /// The unit's: what is true now, and what the handlers met with.
    pub fn of(world: &World, run: &Run) -> Self {
        let was_cut_short = world.deadline.has_passed();
        world.deadline.enter(Phase::Check);
        let removal = uninstall::condition(world);
        let (health, checks) = match &removal {
            Some(removal) => (Err(removal.clone()), Vec::new()),
            None => checks::examine(world),
        };
        let mut conditions =
            Vec::from_iter(checks.iter().filter_map(|(_, found)| found.clone().err()));
        let clock = Clock::read(world);
        if removal.is_none() {
            conditions.extend(lock_as_last_seen(world, &clock));
            conditions.extend(options::remarks(world).unwrap_or_else(|unknown| vec![unknown]));
            conditions.extend(rollout::check_registry(world));
            conditions.extend(agent::plugin_differs(world).unwrap_or_default());
            conditions.extend(legacy::conditions(world));
        }
        let mut failures = BTreeMap::new();
        for (name, outcome) in &run.outcomes {
            let failure = match outcome {
                Outcome::Done(notes) | Outcome::Due(_, notes) => {
                    conditions.extend(notes.clone());
                    continue;
                }
                Outcome::Waiting(why) | Outcome::Failed(why) => why.clone(),
                Outcome::Unsettled(what) => Reason::Unsettled.with(what),
                Outcome::Guarded(_) => continue,
            };
            if !matches!(outcome, Outcome::Waiting(_)) {
                failures.insert(name.to_string(), failure.clone());
            }
            conditions.push(
                match warning_for(name).filter(|_| !failure.reason.hides_others()) {
                    Some(warning) => warning.with(failure.summary()),
                    None => failure,
                },
            );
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
            failures,
            unsaved: Vec::new(),
        }
    }

    /// Adds the failures to save a hook's work, which come after its checks.
    pub fn add_unsaved(&mut self, failures: impl IntoIterator<Item = Condition>) {
        for failure in failures {
            self.conditions.push(failure.clone());
            self.unsaved.push(failure);
        }
    }

    /// The leader's verdict with the state of all nodes' agents. `None` on a follower.
    pub fn of_application(&self, world: &World) -> Option<Self> {
        let mut whole = (world.is_leader() == Ok(true)).then(|| self.clone())?;
        if uninstall::phase(world).is_some() {
            return Some(whole);
        }
        let agents = rollout::check_all_agents(world, &self.conditions);
        for (name, found) in [
            ("all-agents", agents),
            ("other-units", report::check_other_units(world)),
            (
                "other-units-encryption",
                dataplane::check_other_units(world),
            ),
        ] {
            whole.conditions.extend(found.clone().err());
            whole.checks.push((name, found));
        }
        Some(whole)
    }

    /// Has the unit's report say what its status says of its pods' network.
    pub fn tell_others(&self, world: &World) -> Seen<Option<Effect>> {
        let reasons = self.reasons();
        let trouble = reasons
            .iter()
            .copied()
            .find(|reason| reason.cuts_pods_off());
        let leaves_it_open = |reason: &Reason| match reason {
            Reason::Proving => trouble.is_none(),
            _ => reason.hides_others() || *reason == Reason::OtherCharm,
        };
        match reasons.iter().any(leaves_it_open) || uninstall::phase(world).is_some() {
            true => Ok(None),
            false => report::tell_of(world, trouble),
        }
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

    /// A digest of what is wrong, and how badly.
    pub fn digest(&self) -> Digest {
        let with_state = |condition| (condition, self.state_of(condition).to_string());
        Digest::of(&Vec::from_iter(self.ranked().into_iter().map(with_state)))
    }

    /// Whether Juju shows something else.
    fn is_unreported(&self) -> bool {
        self.digest() != self.clock.saved.reported
    }

    fn reasons(&self) -> Vec<Reason> {
        Vec::from_iter(self.ranked().iter().map(|condition| condition.reason))
    }

    /// Keeps what was reported, and since when each condition has held.
    pub fn save(&self, world: &World) -> Seen<Vec<Effect>> {
        let saved = Saved {
            onsets: self.clock.onsets(&self.reasons(), |_| true),
            reported: self.digest(),
            failures: self.failures.clone(),
            unsaved: self.unsaved.clone(),
        };
        let write = |path: &PathBuf| world.ensure_state(path, &saved).transpose();
        world
            .files()
            .conditions()
            .iter()
            .filter_map(write)
            .collect()
    }

    /// Keeps in etcd, for the next leader, since when the conditions of the cluster have held.
    pub fn share(&self, world: &World) -> Seen<Option<Effect>> {
        let reasons = self.reasons();
        if reasons.contains(&Reason::OtherCharm) || uninstall::phase(world).is_some() {
            return Ok(None);
        }
        let onsets = self.clock.onsets(&reasons, Reason::is_of_cluster);
        Ok(match conditions_record(world)? {
            record if onsets.since.is_empty() => record.delete(),
            record => record.put(&onsets),
        })
    }
}

/// An outage of the datastore does not lift a lock.
fn lock_as_last_seen(world: &World, clock: &Clock) -> Option<Condition> {
    let outage = cluster::readiness(world).err()?;
    let mut locks = [
        Reason::DatastoreLocked,
        Reason::UpgradeUnderWay,
        Reason::MoveUnderWay,
        Reason::RestoreUnderWay,
    ]
    .into_iter();
    let lock = locks.find(|lock| clock.saved.onsets.since.contains_key(lock.name()))?;
    let detail = format!("as last seen. {}", outage.summary());
    outage.reason.hides_others().then(|| lock.with(detail))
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
            failures: BTreeMap::new(),
            unsaved: Vec::new(),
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
