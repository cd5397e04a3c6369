//! `show-state`: the state machine as it stands.

use strum::IntoEnumIterator;

use super::common::{Params, Results, results, statuses};
use crate::charm::table::Run;
use crate::charm::verdict::Assessment;
use crate::flag::Flag;
use crate::reactive::{Flag as _, FlagKind, Outcome};
use crate::words::join;
use crate::world::{Executor, World};

pub fn run(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let assessment = Assessment::of(world);
    let (run, verdict) = (&assessment.run, assessment.whole());
    let flags = [FlagKind::Observed, FlagKind::Unit, FlagKind::Leader].map(|kind| {
        let lines = Flag::iter()
            .filter(|flag| flag.kind() == kind)
            .map(|flag| format!("{flag}: {}", state(world, run, flag)));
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
        ("conditions", conditions.collect()),
        ("waiting", waiting.collect()),
    ];
    let mut all = results(flags);
    all.extend(results(statuses(&assessment).into_iter().chain(rest)));
    Ok(all)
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
