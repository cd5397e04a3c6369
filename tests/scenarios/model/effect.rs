//! The one gate through which the charm changes anything, and where faults are injected.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calico_charm::deadline::{Deadline, PATIENCE, Timeout};
use calico_charm::juju::{Bag, Context, Status, Subject, Values};
use calico_charm::remote::Fault;
use calico_charm::world::Ports;

use super::{ActionResult, Model, State, Unit};
use crate::promises;

/// The event of the timer's own check, which is no hook and springs no trap.
pub const BETWEEN_HOOKS: &str = "between-hooks";

const LONGEST_TOOL_CALLS: Duration = Duration::from_secs(240);

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    EtcdPut(String),
    EtcdDelete(String),
    /// `Apply`, `Patch` and `Delete` name their object as `Kind/name`.
    Apply(String),
    Patch(String),
    Delete(String),
    WriteFile(String),
    RemoveFile(String),
    Command(String),
    LeaderSet(Bag),
    RelationSet(u64, Bag),
    Status(Subject, Status),
    WorkloadVersion(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub unit: Unit,
    pub event: String,
    pub effect: Effect,
}

/// What becomes of the hook once an effect has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    None,
    Kill,
    /// The effect stands, and the charm is told that it failed.
    FalseFailure,
}

type Spring = Box<dyn FnOnce(&Model, &Record) -> Interruption>;

pub struct Trap {
    picks: Box<dyn FnMut(&Record) -> bool>,
    spring: Spring,
}

/// What a killed hook unwinds with.
pub(super) struct Kill;

/// Fails its test if the trap has not sprung by the end of the scope.
#[must_use]
pub struct MustSpring(Model);

impl Drop for MustSpring {
    fn drop(&mut self) {
        if !std::thread::panicking() && self.0.trap.take().is_some() {
            panic!(
                "the trap never sprang\n{}",
                promises::trace(&self.0.state())
            );
        }
    }
}

impl Model {
    /// Calls `spring` right after the first effect that `picks` accepts, in mid-hook.
    pub fn after_effect(
        &self,
        picks: impl FnMut(&Record) -> bool + 'static,
        spring: impl FnOnce(&Model, &Record) -> Interruption + 'static,
    ) -> MustSpring {
        assert!(self.trap.borrow().is_none(), "the last trap never sprang");
        self.after_effect_if_any(picks, spring);
        MustSpring(self.clone())
    }

    /// For a random schedule, whose trap may well never spring. It replaces any earlier trap.
    pub fn after_effect_if_any(
        &self,
        picks: impl FnMut(&Record) -> bool + 'static,
        spring: impl FnOnce(&Model, &Record) -> Interruption + 'static,
    ) {
        self.trap.replace(Some(Trap {
            picks: Box::new(picks),
            spring: Box::new(spring),
        }));
    }

    #[allow(dead_code, reason = "only the simulation uses it")]
    pub fn disarm(&self) {
        self.trap.take();
    }
}

/// One hook or action in progress. It stands in for Juju, the host and both servers.
#[derive(Clone)]
pub struct Run(pub(super) Rc<RunState>);

pub struct RunState {
    pub(super) model: Model,
    pub(super) unit: Unit,
    pub(super) event: String,
    pub(super) context: Context,
    pub(super) config: Values,
    pub(super) params: Option<Values>,
    /// `relation-set` waits here for the hook to succeed: by relation and the bag's owner.
    pub(super) buffered: RefCell<BTreeMap<(u64, String), Bag>>,
    pub(super) result: RefCell<ActionResult>,
    /// Once false in a hook, `is-leader` stays false.
    pub(super) deposed: Cell<bool>,
    /// Whether a trap has sprung in it.
    pub(super) disturbed: Cell<bool>,
    /// Reasons not to be active that arose in mid-hook, when the charm may have looked already.
    pub(super) late_reasons: RefCell<Vec<&'static str>>,
    /// Whether it led when it sent the writes that are on their way together.
    pub(super) sent_as_leader: Cell<bool>,
    pub(super) requests: Cell<usize>,
    pub(super) deadline: Deadline,
    /// The time that it has waited, and that it was stopped for. Their sum is the deadline's clock.
    pub(super) waited: Arc<Mutex<Duration>>,
    pub(super) stalled: Arc<Mutex<Duration>>,
}

impl Deref for Run {
    type Target = RunState;

    fn deref(&self) -> &RunState {
        &self.0
    }
}

impl Run {
    /// Checks, makes and journals a change, and springs any trap. `None` for a false failure.
    pub(super) fn perform<T>(
        &self,
        effect: Effect,
        change: impl FnOnce(&mut State) -> T,
    ) -> Option<T> {
        // A process that was killed runs no destructors.
        if std::thread::panicking() {
            return None;
        }
        let record = Record {
            unit: self.unit,
            event: self.event.clone(),
            effect,
        };
        let leads = self.sent_as_leader.get() || self.is_elected();
        promises::check_effect(
            &self.model.state(),
            &record,
            leads,
            &self.late_reasons.borrow(),
        );
        let answer = change(&mut self.model.edit());
        promises::check_written(&self.model.state(), &record);
        self.model.edit().journal.push(record.clone());

        let trap = self
            .model
            .trap
            .borrow_mut()
            .take_if(|at| self.event != BETWEEN_HOOKS && (at.picks)(&record));
        let Some(trap) = trap else {
            return Some(answer);
        };
        self.disturbed.set(true);
        let reasons = || promises::reasons_not_to_be_active(&self.model.state(), self.unit);
        let (earlier, began) = (reasons(), self.model.state().now);
        let interruption = (trap.spring)(&self.model, &record);
        // A shorter stall may have been in one of Juju's tools, which the deadline leaves out.
        let stall = self.model.state().now.duration_since(began).unsigned_abs();
        if stall >= LONGEST_TOOL_CALLS {
            *self.stalled.lock().unwrap() += stall;
        }
        let late = reasons().into_iter().filter(|at| !earlier.contains(at));
        self.late_reasons.borrow_mut().extend(late);
        match interruption {
            Interruption::None => Some(answer),
            Interruption::FalseFailure => None,
            Interruption::Kill => resume_unwind(Box::new(Kill)),
        }
    }

    fn is_elected(&self) -> bool {
        self.model.state().juju.leader == Some(self.unit)
    }

    /// Writes that have been sent cannot be called back, whoever is elected while they arrive.
    pub(super) fn send_together<T>(&self, send: impl FnOnce() -> T) -> T {
        self.sent_as_leader.set(self.is_elected());
        let answer = send();
        self.sent_as_leader.set(false);
        answer
    }

    pub(super) fn delay_of(&self, name: &str) -> Duration {
        let delays = &self.model.state().delays;
        delays.get(name).copied().unwrap_or_default()
    }

    /// Waits for an answer that takes `delay`, as the real ports do.
    pub(super) fn wait(&self, subject: &str, delay: Duration) -> Result<(), Timeout> {
        self.deadline.wait(subject, PATIENCE, |limit| {
            *self.waited.lock().unwrap() += delay.min(limit);
            (delay < limit).then_some(())
        })
    }

    pub(super) fn send_request(&self, server: &str) -> Result<(), Fault> {
        self.requests.set(self.requests.get() + 1);
        let waited = self.wait(server, self.delay_of(server));
        waited.map_err(|timeout| match timeout {
            Timeout::NoAnswer(_) => Fault::Unreachable(timeout.to_string()),
            Timeout::OutOfTime => Fault::OutOfTime,
        })
    }

    pub fn ports(&self) -> Ports {
        Ports {
            host: Box::new(self.clone()),
            connector: Box::new(self.clone()),
            deadline: self.deadline.clone(),
        }
    }
}
