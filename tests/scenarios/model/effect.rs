//! The one gate through which the charm changes anything, and where faults are injected.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::panic::resume_unwind;
use std::rc::Rc;

use calico_charm::juju::{Bag, Context, Status, Subject, Values};

use super::{ActionResult, Model, State, Unit};

/// The event of the timer's own check, which is no hook and springs no trap.
pub const BETWEEN_HOOKS: &str = "between-hooks";

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    EtcdPut(String),
    EtcdDelete(String),
    /// These three name their object as `Kind/name`.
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

#[derive(Clone, Debug)]
pub struct Record {
    pub unit: Unit,
    pub event: String,
    /// As the hook began. A lease outlasts a hook, so a leader deposed in one may finish it.
    pub led: bool,
    pub effect: Effect,
}

/// What becomes of the hook once an effect has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    GoesOn,
    Killed,
    /// The effect stands, and the charm is told that it failed.
    ToldItFailed,
}

type Spring = Box<dyn FnOnce(&Model, &Record) -> Fate>;

pub struct Trap {
    picks: Box<dyn FnMut(&Record) -> bool>,
    spring: Spring,
}

/// What a killed hook unwinds with.
pub(super) struct Kill;

impl Model {
    /// Calls `spring` right after the first effect that `picks` accepts, in mid-hook.
    pub fn after_effect(
        &self,
        picks: impl FnMut(&Record) -> bool + 'static,
        spring: impl FnOnce(&Model, &Record) -> Fate + 'static,
    ) {
        self.trap.replace(Some(Trap {
            picks: Box::new(picks),
            spring: Box::new(spring),
        }));
    }

    pub fn trap_is_sprung(&self) -> bool {
        self.trap.borrow().is_none()
    }
}

/// One hook or action in progress. It is each of the charm's ways out.
#[derive(Clone)]
pub struct Run(pub(super) Rc<RunState>);

pub struct RunState {
    pub(super) model: Model,
    pub(super) unit: Unit,
    pub(super) event: String,
    pub(super) context: Context,
    pub(super) led: bool,
    pub(super) config: Values,
    pub(super) params: Option<Values>,
    /// `relation-set` waits here for the hook to succeed: by relation and the bag's owner.
    pub(super) buffered: RefCell<BTreeMap<(u64, String), Bag>>,
    pub(super) result: RefCell<ActionResult>,
    /// Once false in a hook, `is-leader` stays false.
    pub(super) deposed: Cell<bool>,
    pub(super) disturbed: Cell<bool>,
    pub(super) requests: Cell<usize>,
}

impl Deref for Run {
    type Target = RunState;

    fn deref(&self) -> &RunState {
        &self.0
    }
}

impl Run {
    /// `None` when the answer is lost on its way back.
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
            led: self.led,
            effect,
        };
        crate::promises::check_effect(&self.model.state(), &record, self.disturbed.get());
        let answer = change(&mut self.model.edit());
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
        match (trap.spring)(&self.model, &record) {
            Fate::GoesOn => Some(answer),
            Fate::ToldItFailed => None,
            Fate::Killed => resume_unwind(Box::new(Kill)),
        }
    }

    pub(super) fn count_request(&self) {
        self.requests.set(self.requests.get() + 1);
    }
}
