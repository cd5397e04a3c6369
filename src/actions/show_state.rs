//! Shows the state machine as it stands.

use strum::IntoEnumIterator;

use super::results;
use crate::charm;
use crate::handlers::{Flag, Run, table_for};
use crate::juju::Bag;
use crate::reactive::{Flag as _, Kind, Machine, Outcome, survey};
use crate::world::World;

pub fn run(world: &World) -> Bag {
    let run = survey(world, table_for(world));
    let verdict = charm::verdict(world, &run);
    let flags = [Kind::Observed, Kind::Unit, Kind::Leader].map(|kind| {
        let lines = Flag::iter()
            .filter(|flag| flag.kind() == kind)
            .map(|flag| format!("{flag}: {}", state(world, &run, flag)));
        (format!("flags.{kind}"), lines.collect())
    });
    let waiting = run
        .outcomes
        .iter()
        .filter_map(|(name, outcome)| Some(format!("{name}: {}", wait(outcome)?)));
    let conditions = verdict
        .ranked()
        .into_iter()
        .map(|at| format!("{}: {at}", verdict.state_of(at)));
    let rest = [
        ("status".into(), vec![verdict.status().to_string()]),
        ("conditions".into(), conditions.collect()),
        ("waiting".into(), waiting.collect()),
    ];
    results(flags.into_iter().chain(rest))
}

fn state(world: &World, run: &Run, flag: Flag) -> &'static str {
    let is_stored = world.recorded(flag).is_some();
    match (run.is_set(world, flag), flag.kind()) {
        (true, _) => "set",
        (false, Kind::Leader) if is_stored && world.is_leader() != Ok(true) => "set",
        _ if is_stored => "stored, but not confirmed",
        _ => "clear",
    }
}

fn wait(outcome: &Outcome<World>) -> Option<String> {
    match outcome {
        Outcome::Done(_) => None,
        Outcome::Guarded(unmet) => Some(format!("waits for {unmet}")),
        Outcome::Waiting(trouble) | Outcome::Failed(trouble) => Some(trouble.to_string()),
        Outcome::Unsettled(what) => Some(what.clone()),
        Outcome::Due(effects, _) if effects.is_empty() => Some("is due to set its flag".into()),
        Outcome::Due(effects, _) => Some(format!(
            "is due to {}",
            Vec::from_iter(effects.iter().map(ToString::to_string)).join(", ")
        )),
    }
}
