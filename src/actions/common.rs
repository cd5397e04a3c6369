//! What all actions use: parameters, results, failure, and performing effects as the leader.

use std::fmt::Display;

use log::info;
use serde_json::Value;

use crate::charm::verdict::{Assessment, Verdict};
use crate::features::cni;
use crate::juju::{Bag, Values};
use crate::reactive::Performed;
use crate::words::texts;
use crate::world::{Effect, Executor, World};

/// Why an action failed, for the person who ran it.
pub struct ActionFailure(pub String);

impl<T: Display> From<T> for ActionFailure {
    fn from(cause: T) -> Self {
        Self(cause.to_string())
    }
}

pub type Results = Result<Bag, ActionFailure>;

pub struct Params(pub Values);

impl Params {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        self.0.get(name)?.as_bool()
    }

    pub fn number(&self, name: &str) -> Result<u64, ActionFailure> {
        let number = self.0.get(name).and_then(Value::as_u64);
        Ok(number.ok_or(format!("{name} must be a positive number"))?)
    }
}

/// A line for each item. Keys with none are left out.
pub fn results<K: ToString>(lists: impl IntoIterator<Item = (K, Vec<String>)>) -> Bag {
    let filled = lists.into_iter().filter(|(_, lines)| !lines.is_empty());
    filled
        .map(|(key, lines)| (key.to_string(), lines.join("\n")))
        .collect()
}

/// Juju takes results as arguments, whose size is limited.
pub fn at_most(limit: usize, mut lines: Vec<String>) -> Vec<String> {
    let more = lines.len().saturating_sub(limit);
    lines.truncate(limit);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}

/// The results that say what `juju status` does.
pub fn statuses(assessment: &Assessment) -> [(&'static str, Vec<String>); 2] {
    let application = assessment.application.as_ref().map(Verdict::status);
    [
        ("status", texts([assessment.unit.status()])),
        ("application-status", texts(application)),
    ]
}

pub fn require_leader(world: &World) -> Result<(), ActionFailure> {
    let application = world.application();
    let advice = format!("Only the leader does this; run the action on {application}/leader");
    world
        .is_leader()?
        .then_some(())
        .ok_or(ActionFailure(advice))
}

/// Stops early if what was planned on has changed. The caller reads back what happened.
pub fn perform_as_leader(
    executor: &mut Executor,
    action: &str,
    effects: impl IntoIterator<Item = Effect>,
) -> Result<(), ActionFailure> {
    for effect in effects {
        require_leader(executor.world())?;
        if let Some(other) = cni::other_owner(executor.world()) {
            return Err(other.into());
        }
        info!("{action}: {effect}");
        if executor.perform(&effect)? == Performed::Stale {
            return require_leader(executor.world());
        }
    }
    Ok(())
}
