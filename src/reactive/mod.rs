//! A reactive state machine: flags, guards, the flag store and the dispatch loop.
//!
//! Nothing here knows of Calico or Juju. The engine promises that:
//!
//! - handlers are tried in table order, and again after any effect, until none is due;
//! - a handler only plans, and the engine performs the plan's effects in order;
//! - a stored flag is set only after a fresh plan finds nothing left to repair;
//! - a stored flag satisfies a guard only once its handler has confirmed it in this run;
//! - a handler that fails or does not settle stops alone, and the others go on;
//! - a run that is out of time leaves a bookmark, from which the next goes on as if it were the same.

mod digest;
mod engine;
mod handler;
mod plan;
mod store;

pub use digest::Digest;
pub use engine::{Bookmark, Outcome, Run, converge, resume, survey, survey_after};
pub use handler::{Actor, Flag, FlagKind, Handler, Need, Performed, PlanOf, StateMachine};
pub use plan::Plan;
pub use store::{Store, StoreError};
