//! Conditions: what is wrong or worth telling, as values from which the status is made.

mod reason;

use std::fmt;

pub use reason::{Cure, Reason};

use crate::config::Problem;
use crate::juju::{self, State};
use crate::words::one_line;

/// A fact, or the condition that keeps it from being known.
pub type Seen<T> = Result<T, Condition>;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Condition {
    pub reason: Reason,
    /// On one line.
    pub detail: String,
}

impl Reason {
    pub fn with(self, detail: impl fmt::Display) -> Condition {
        Condition {
            reason: self,
            detail: one_line(&detail.to_string()),
        }
    }
}

impl From<Reason> for Condition {
    fn from(reason: Reason) -> Self {
        reason.with("")
    }
}

impl From<&Condition> for Condition {
    fn from(condition: &Condition) -> Self {
        condition.clone()
    }
}

impl From<Problem> for Condition {
    fn from(problem: Problem) -> Self {
        Reason::InvalidConfig.with(problem)
    }
}

impl From<juju::Error> for Condition {
    fn from(error: juju::Error) -> Self {
        Reason::JujuFailure.with(error)
    }
}

impl Condition {
    /// What is wrong, without the cure.
    pub fn summary(&self) -> String {
        let (headline, detail) = (self.reason.headline(), &self.detail);
        match self.reason {
            _ if detail.is_empty() => headline.into(),
            // These headlines run on into the release or the datastore.
            Reason::Upgrading | Reason::FetchingImages | Reason::Moving => {
                format!("{headline} {detail}")
            }
            _ => format!("{headline}: {detail}"),
        }
    }
}

/// A condition that may still pass by itself is shown without its cure.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        match self.reason.cure().brief {
            Some(cure) if self.reason.state() != State::Waiting => write!(f, "; {cure}"),
            _ => Ok(()),
        }
    }
}
