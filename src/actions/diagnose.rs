//! `diagnose`: every check and condition, worst first, with evidence and cure.

use super::common::{Params, Results, results, statuses};
use crate::charm::verdict::{Assessment, Verdict};
use crate::condition::Condition;
use crate::juju::State;
use crate::words::{minute, texts};
use crate::world::Executor;

/// A check's name, and what is told of it.
type Entry = (&'static str, Vec<(&'static str, String)>);

pub fn run(executor: &mut Executor, _: &Params) -> Results {
    let assessment = Assessment::of(executor.world());
    let (verdict, application) = (assessment.whole(), executor.world().application());
    let mut conditions = verdict.ranked();
    conditions.sort_by_key(|condition| verdict.state_of(condition));
    let mut entries = Vec::from_iter(
        conditions
            .iter()
            .map(|each| entry(verdict, each, application)),
    );

    // One outage stops many checks, and is told in full only for the first.
    let mut rest = verdict.checks.clone();
    rest.retain(|(name, _)| entries.iter().all(|(told, _)| told != name));
    rest.sort_by_key(|(_, found)| found.is_ok());
    for (name, found) in rest {
        let (result, evidence) = match found {
            Ok(evidence) => ("ok".into(), evidence),
            Err(obstacle) => ("unknown".into(), obstacle.summary()),
        };
        entries.push((name, vec![("result", result), ("evidence", evidence)]));
    }

    let mut all = results(
        statuses(&assessment)
            .into_iter()
            .chain([("due", texts(assessment.run.due()))]),
    );
    // Juju nests dotted keys and sorts them, so the numbers keep the order in every format.
    for (place, (check, fields)) in (1..).zip(entries) {
        for (key, value) in fields.into_iter().chain([("check", check.into())]) {
            all.insert(format!("checks.{place:02}.{key}"), value);
        }
    }
    Ok(all)
}

fn entry(verdict: &Verdict, condition: &Condition, application: &str) -> Entry {
    let mut checks = verdict.checks.iter();
    let check = checks.find(|(_, found)| found.as_ref() == Err(condition));
    let result = match verdict.state_of(condition) {
        State::Active => "warning".into(),
        state => state.to_string(),
    };
    let fields = vec![
        ("result", result),
        ("reason", condition.reason.name().into()),
        ("evidence", condition.summary()),
        ("since", minute(verdict.since(condition.reason)).to_string()),
        ("cure", condition.reason.cure().full_for(application)),
    ];
    (check.map_or("charm", |(name, _)| name), fields)
}
