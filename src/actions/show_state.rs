//! `show-state`: the state machine as it stands.

use strum::IntoEnumIterator;

use super::common::{Params, Results, results};
use crate::charm::table::{Run, table_for};
use crate::charm::verdict::Verdict;
use crate::flag::Flag;
use crate::reactive::{Flag as _, FlagKind, Outcome, survey};
use crate::words::join;
use crate::world::{Executor, World};

pub fn run(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let run = survey(world, table_for(world));
    let verdict = Verdict::of(world, &run);
    let flags = [FlagKind::Observed, FlagKind::Unit, FlagKind::Leader].map(|kind| {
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
        .map(|condition| format!("{}: {condition}", verdict.state_of(condition)));
    let rest = [
        ("status".into(), vec![verdict.status().to_string()]),
        ("conditions".into(), conditions.collect()),
        ("waiting".into(), waiting.collect()),
    ];
    Ok(results(flags.into_iter().chain(rest)))
}

fn state(world: &World, run: &Run, flag: Flag) -> &'static str {
    let is_stored = world.flag(flag).is_some();
    match (run.is_set(world, flag), flag.kind()) {
        (true, _) => "set",
        (false, FlagKind::Leader) if is_stored && world.is_leader() != Ok(true) => "set",
        _ if is_stored => "stored, but not confirmed",
        _ => "clear",
    }
}

fn wait(outcome: &Outcome<World>) -> Option<String> {
    match outcome {
        Outcome::Done(_) => None,
        Outcome::Guarded(unmet) => Some(format!("waits for {unmet}")),
        Outcome::Waiting(condition) | Outcome::Failed(condition) => Some(condition.to_string()),
        Outcome::Unsettled(what) => Some(what.clone()),
        Outcome::Due(effects, _) if effects.is_empty() => Some("is due to set its flag".into()),
        Outcome::Due(effects, _) => Some(format!("is due to {}", join(effects, ", "))),
    }
}
