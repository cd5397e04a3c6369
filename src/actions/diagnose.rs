//! Every check and condition, worst first, with evidence and cure.

use super::results;
use crate::health::{Condition, Reason, minute};
use crate::juju::{Bag, State};
use crate::watch;
use crate::world::World;

/// Its tables have a row for every reason, which a test sees to.
const MANUAL: &str = include_str!("../../docs/troubleshooting.md");

pub fn run(world: &World) -> Bag {
    let (verdict, due) = watch::assess(world);
    let trouble = |condition: &Condition| {
        let mut checks = verdict.checks.iter();
        let check = checks.find(|(_, found)| found.as_ref() == Err(condition));
        let result = match verdict.state_of(condition) {
            State::Active => "warning".into(),
            state => state.to_string(),
        };
        vec![
            ("check", check.map_or("charm", |(name, _)| name).to_owned()),
            ("result", result),
            ("reason", condition.reason.name().into()),
            ("evidence", condition.account()),
            ("since", minute(verdict.since(condition.reason)).to_string()),
            ("cure", cure(condition.reason).into()),
        ]
    };
    let mut ranked = verdict.ranked();
    ranked.sort_by_key(|at| verdict.state_of(at));
    let mut entries = Vec::from_iter(ranked.into_iter().map(trouble));
    // One outage stops many checks, and is told in full only for the first.
    let told = Vec::from_iter(entries.iter().map(|entry| entry[0].1.clone()));
    let mut rest = Vec::from_iter(
        verdict
            .checks
            .iter()
            .filter(|(name, _)| !told.iter().any(|at| at == name)),
    );
    rest.sort_by_key(|(_, found)| found.is_ok());
    entries.extend(rest.into_iter().map(|(name, found)| {
        let (result, evidence) = match found {
            Ok(evidence) => ("ok", evidence.clone()),
            Err(obstacle) => ("unknown", obstacle.account()),
        };
        vec![
            ("check", (*name).into()),
            ("result", result.into()),
            ("evidence", evidence),
        ]
    }));

    let mut all = results([
        ("status", vec![verdict.status().to_string()]),
        ("due", due.into_iter().map(String::from).collect()),
    ]);
    // Juju nests dotted keys and sorts them, so the numbers keep the order in every format.
    for (place, entry) in (1..).zip(entries) {
        all.extend(
            entry
                .into_iter()
                .map(|(key, value)| (format!("checks.{place:02}.{key}"), value)),
        );
    }
    all
}

fn cure(reason: Reason) -> &'static str {
    let start = format!("| `{}` | ", reason.headline());
    let row = MANUAL.lines().find_map(|line| line.strip_prefix(&start));
    row.map_or(reason.cure(), |row| row.trim_end_matches(" |"))
}
