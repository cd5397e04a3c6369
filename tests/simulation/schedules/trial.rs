//! One cluster on its way through a schedule: its steps, each traced and checked, and how it comes
//! to rest.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::SignedDuration;

use crate::change::Change;
use crate::in_use::InUse;
use crate::model::effect::{Effect, Record};
use crate::model::{Model, Outcome, Unit};
use crate::promises::{is_write, trace};

/// Far more than seven units need to get from Calico 2 to the newest release.
const MAX_STEPS: usize = 5000;
const FIRST_WAIT: SignedDuration = SignedDuration::from_secs(10);
pub const UPDATE_STATUS_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// Longer than any of the charm's deadlines.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(2);

/// Clones share the cluster; [`Trial::fork`] copies it.
#[derive(Clone)]
pub struct Trial {
    pub model: Model,
    notes: Rc<RefCell<Notes>>,
}

#[derive(Clone, Copy)]
pub enum Next {
    Owed(Unit),
    Tick(Unit),
    HealthCheck(Unit),
}

pub struct Notes {
    pub trace: Vec<String>,
    pub hooks: usize,
    pub in_use: InUse,
    /// Juju runs nothing else on these until their failed hook has been run again.
    pub in_error: BTreeSet<Unit>,
    /// Whether Kubernetes and the machines have had all the steps that they can use.
    pub is_still: bool,
    /// The units that have looked since anything changed, and would find nothing new.
    pub up_to_date: BTreeSet<Unit>,
    /// The timers that have yet to ring in this round.
    ringing: Vec<Unit>,
    /// The time until the next round of timers. It grows for as long as the rounds get nothing done.
    wait: SignedDuration,
}

impl Trial {
    pub fn new(model: Model, in_use: InUse) -> Self {
        let notes = Notes {
            trace: Vec::new(),
            hooks: 0,
            in_use,
            in_error: BTreeSet::new(),
            is_still: false,
            up_to_date: BTreeSet::new(),
            ringing: Vec::new(),
            wait: FIRST_WAIT,
        };
        let notes = Rc::new(notes.into());
        Self { model, notes }
    }

    /// A copy of the cluster, without its journal, log or trace.
    pub fn fork(&self) -> Self {
        let trial = Self::new(self.model.fork(), self.notes().in_use.clone());
        trial.model.forget_history();
        trial
    }

    pub fn notes(&self) -> RefMut<'_, Notes> {
        self.notes.borrow_mut()
    }

    pub fn note(&self, step: impl Into<String>) {
        self.notes().trace.push(step.into());
    }

    /// For a step that the units and the cluster have yet to react to.
    pub fn note_change(&self, step: impl Into<String>) {
        self.note(step);
        self.notes().up_to_date.clear();
        self.notes().is_still = false;
    }

    fn check(&self) {
        self.notes().in_use.check(&self.model.state());
    }

    pub fn move_cluster(&self) {
        let moved = self.model.edit().step_cluster();
        if moved {
            self.note_change("the cluster moves");
            self.check();
        }
        self.notes().is_still = !moved;
    }

    pub fn pass_time(&self, time: SignedDuration) {
        self.note(format!("{time:#} pass"));
        self.notes().up_to_date.clear();
        self.model.edit().now += time;
    }

    pub fn run_owed_hook(&self, unit: Unit) {
        let name = self.model.state().juju.agents[&unit].queue[0].name.clone();
        let failed = self.run(unit, &name, || self.model.next_hook(unit));
        match failed {
            true => self.notes().in_error.insert(unit),
            false => self.notes().in_error.remove(&unit),
        };
    }

    /// Runs a hook that Juju does not owe, and so does not run again if it fails.
    pub fn run_hook(&self, unit: Unit, name: &str) {
        self.run(unit, name, || Some(self.model.hook(unit, name)));
    }

    /// Runs, traces and checks a hook. Says whether it failed.
    fn run(&self, unit: Unit, name: &str, hook: impl FnOnce() -> Option<Outcome>) -> bool {
        let leads = self.model.state().juju.leader == Some(unit);
        self.note(format!("{unit}{} {name}", if leads { "*" } else { "" }));
        let start = self.model.state().journal.len();
        let outcome = hook();
        {
            let (state, mut notes) = (self.model.state(), self.notes());
            let records = &state.journal[start..];
            notes.hooks += 1;
            if records.iter().any(is_write) {
                notes.wait = FIRST_WAIT;
                notes.up_to_date.clear();
            }
            let moves_cluster =
                |at: &Record| is_write(at) || matches!(at.effect, Effect::Command(_));
            notes.is_still &= !records.iter().any(moves_cluster);
            let has_looked = |at: &Outcome| at.requests > 0 && !at.disturbed;
            notes
                .up_to_date
                .extend(outcome.as_ref().is_some_and(has_looked).then_some(unit));
        }
        self.check();
        outcome.is_some_and(|outcome| outcome.error.is_some())
    }

    /// The units that can run a hook now, the leader last.
    pub fn free_units(&self) -> Vec<Unit> {
        let mut units = self.model.free_units();
        units.sort_by_key(|unit| self.model.state().juju.leader == Some(*unit));
        units
    }

    pub fn owes_hook(&self, unit: Unit) -> bool {
        !self.model.state().juju.agents[&unit].queue.is_empty()
    }

    /// Lets all else come to rest, and says which hook comes next, if any does.
    pub fn prepare_undisturbed_step(&self) -> Option<Next> {
        while !self.notes().is_still {
            self.move_cluster();
        }
        let mut units = self.free_units();
        if let Some(&unit) = units.iter().find(|unit| self.owes_hook(**unit)) {
            return Some(Next::Owed(unit));
        }
        if !units.iter().any(|unit| self.model.alarm_is_set(*unit)) {
            units.retain(|unit| !self.notes().up_to_date.contains(unit));
            return units.first().copied().map(Next::HealthCheck);
        }
        units.retain(|unit| self.model.alarm_is_set(*unit));
        self.notes().ringing.retain(|unit| units.contains(unit));
        if self.notes().ringing.is_empty() {
            self.wait_for_timers();
            self.notes().ringing = units;
        }
        Some(Next::Tick(self.notes().ringing.remove(0)))
    }

    pub fn take(&self, next: Next) {
        match next {
            Next::Owed(unit) => self.run_owed_hook(unit),
            Next::Tick(unit) => {
                let ring = || {
                    self.model.gather_evidence(unit);
                    Some(self.model.hook(unit, "tick"))
                };
                self.run(unit, "tick", ring);
            }
            Next::HealthCheck(unit) => {
                let check = || self.model.check_health_of(unit);
                if !self.run(unit, "health check", check) {
                    self.notes().up_to_date.insert(unit);
                }
            }
        }
    }

    pub fn make(&self, change: Change) {
        self.note_change(format!("the operator's change: {change:?}"));
        change.make(&self.model);
        let budget = &mut self.notes().in_use.budget;
        match change {
            Change::Certificate => budget.has_new_credentials = true,
            Change::LostUnit => budget.lose_machine(0),
            _ => {}
        }
    }

    fn wait_for_timers(&self) {
        let wait = self.notes().wait;
        if wait > LONGEST_WAIT {
            panic!("work stays pending\n{}", trace(&self.model.state()));
        }
        self.pass_time(wait);
        if wait > UPDATE_STATUS_INTERVAL {
            // On a machine the timer keeps the evidence fresh all through such a wait.
            for unit in self.free_units() {
                self.model.gather_evidence(unit);
            }
            self.model.edit().juju.queue_for_all("update-status");
        }
        self.notes().wait = wait * 4;
    }

    /// Runs until no hook is owed and no work is pending.
    pub fn settle(&self) {
        self.settle_by(|| {
            self.prepare_undisturbed_step()
                .map(|next| self.take(next))
                .is_some()
        });
    }

    pub fn settle_by(&self, mut step: impl FnMut() -> bool) {
        let ends = (0..MAX_STEPS).any(|_| !step());
        assert!(ends, "it does not settle\n{}", trace(&self.model.state()));
    }
}
