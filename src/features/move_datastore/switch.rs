//! A move from its switch on: unlock the target, try one agent, and replace the rest.
//!
//! A node starts no pod until its agent is replaced, so there is no pause and no waiting for turns.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use log::warn;

use super::begin::turned_round;
use super::{in_phase, late, progress, put};
use crate::cluster;
use crate::cluster::records::{DatastoreRecord, Move, MovePhase, Switch};
use crate::condition::{Reason, Seen};
use crate::features::rollout::{self, NodeAgent};
use crate::features::{agent, lock};
use crate::kubernetes::Kind;
use crate::world::{Effect, Plan, World};

/// How many new agents may be starting at once. Each reads all of the datastore.
const BATCH: usize = 250;
/// A new agent that is not ready by then no longer holds up the others.
const START: SignedDuration = SignedDuration::from_secs(20);
/// How long the first new agent has to get ready, before the move is undone.
const FIRST_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
/// How long the end waits for a slow agent, or for a source that does not answer.
const LAST_PATIENCE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, PartialEq)]
enum Step<'a> {
    /// Replace this agent alone.
    Try(&'a NodeAgent),
    /// Replace these, which may be none.
    Replace(Vec<&'a NodeAgent>),
    Failed(String),
    Done,
}

fn step(agents: &[NodeAgent], first_tried: Option<Timestamp>, now: Timestamp) -> Step<'_> {
    let has_waited = |since: Timestamp, patience| now.duration_since(since).abs() >= patience;
    let (old, new): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| agent.needs_restart);
    let new = Vec::from_iter(
        new.into_iter()
            .filter(|agent| agent.is_expected && !agent.is_down),
    );
    if !new.iter().any(|agent| agent.is_ready) {
        let failure = new.iter().find_map(|agent| {
            Some(format!(
                "the new agent on {} failed: {}",
                agent.node,
                agent.failure.as_ref()?
            ))
        });
        let late = format!(
            "no new agent was ready after {} minutes",
            FIRST_PATIENCE.as_mins()
        );
        let is_late = first_tried.is_some_and(|since| has_waited(since, FIRST_PATIENCE));
        let first = old
            .iter()
            .find(|agent| !agent.is_down)
            .filter(|_| new.is_empty());
        return match (failure.or(is_late.then_some(late)), first) {
            (Some(why), _) => Step::Failed(why),
            (None, Some(first)) => Step::Try(first),
            (None, None) => Step::Replace(Vec::new()),
        };
    }
    let is_unready_within = |patience| {
        let unready = new.iter().filter(|agent| !agent.is_ready);
        unready
            .filter(|agent| {
                agent
                    .since
                    .or(first_tried)
                    .is_none_or(|since| !has_waited(since, patience))
            })
            .count()
    };
    match old.is_empty() && is_unready_within(LAST_PATIENCE) == 0 {
        true => Step::Done,
        false => {
            let absent = new.iter().filter(|agent| agent.since.is_none()).count();
            let starting = is_unready_within(START).max(absent);
            Step::Replace(
                old.into_iter()
                    .take(BATCH.saturating_sub(starting))
                    .collect(),
            )
        }
    }
}

pub fn carry_on(
    world: &World,
    record: &DatastoreRecord,
    under_way: &Move,
    switch: &Switch,
) -> Seen<Plan> {
    let (from, to) = (under_way.to.other(), under_way.to);
    // Nothing that the source fails to answer may hold up the end of the outage.
    let relock = lock::set_ready(world, from, false).unwrap_or_default();
    let is_ours = switch.unlock.covers(cluster::information(world)?.version);
    let unlock = lock::set_ready(world, to, true)?.filter(|_| is_ours);
    let addresses = late::addresses(world, to, switch);
    let first = [relock, unlock, addresses.clone().unwrap_or_default()];
    let first = Vec::from_iter(first.into_iter().flatten());
    let plan = |what: String| Plan::default().note(progress(under_way, what));
    if !first.is_empty() || !agent::deploy(world)?.repairs.is_empty() {
        return Ok(plan("switching".into()).repair(first));
    }

    let agents = rollout::agents(world)?;
    let done = agents
        .iter()
        .filter(|agent| agent.is_expected && !agent.needs_restart && agent.is_ready);
    let plan = plan(format!(
        "{} of {} agents are on it",
        done.count(),
        agents.len()
    ));
    let replace = |agents: &[&NodeAgent]| {
        let pods = agents.iter().filter_map(|agent| agent.pod.as_ref());
        let pods = Vec::from_iter(pods.map(|name| Kind::of::<Pod>().named(name)));
        (!pods.is_empty()).then_some(Effect::DeleteAll(pods))
    };
    let first_tried = switch.first_tried.or(Some(world.now()));
    let tried = put(
        world,
        &in_phase(
            world,
            record,
            MovePhase::Switched(Switch {
                first_tried,
                ..switch.clone()
            }),
        ),
    )?;
    Ok(match step(&agents, switch.first_tried, world.now()) {
        Step::Try(first) => plan.repair(tried).repair(replace(&[first])),
        Step::Replace(some) => plan.repair(tried).repair(replace(&some)),
        Step::Failed(why) if under_way.is_return => plan.note([Reason::RolloutHalted.with(why)]),
        Step::Failed(why) => {
            warn!("undoing the move to {to}: {why}");
            let failure = Some(why);
            plan.repair(put(
                world,
                &DatastoreRecord {
                    failure,
                    ..turned_round(world, record)?
                },
            )?)
        }
        Step::Done => match addresses.and_then(|_| late::resources(world, to, switch)) {
            Ok(Some(writes)) => plan.repair([writes]),
            Err(why) if world.age_of(under_way.since).abs() < LAST_PATIENCE => return Err(why),
            Ok(None) | Err(_) => plan.repair(put(
                world,
                &DatastoreRecord {
                    r#move: None,
                    ..record.clone()
                },
            )?),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn ago(seconds: i64) -> Option<Timestamp> {
        Some(NOW - SignedDuration::from_secs(seconds))
    }

    fn old(count: usize) -> Vec<NodeAgent> {
        let agent = NodeAgent {
            needs_restart: true,
            ..new(1, 3600, true).remove(0)
        };
        vec![agent; count]
    }

    fn new(count: usize, age: i64, is_ready: bool) -> Vec<NodeAgent> {
        let agent = NodeAgent {
            is_expected: true,
            is_ready,
            since: ago(age),
            ..NodeAgent::default()
        };
        vec![agent; count]
    }

    #[test]
    fn one_agent_that_is_up_goes_first_and_alone() {
        let mut agents = old(3);
        agents[0].is_down = true;
        assert_eq!(step(&agents, None, NOW), Step::Try(&agents[1]));
        let agents = [old(2), new(1, 119, false)].concat();
        assert_eq!(step(&agents, ago(119), NOW), Step::Replace(Vec::new()));
        assert!(matches!(step(&agents, ago(120), NOW), Step::Failed(_)));
    }

    #[test]
    fn the_rest_go_in_batches_that_a_slow_agent_does_not_hold_up() {
        for (starting, age, expected) in [(0, 0, 250), (200, 19, 50), (250, 19, 0), (250, 20, 250)]
        {
            let agents = [new(1, 60, true), new(starting, age, false), old(300)].concat();
            let Step::Replace(next) = step(&agents, ago(60), NOW) else {
                panic!("nothing is replaced")
            };
            assert_eq!(next.len(), expected, "{starting} are {age} s old");
        }
    }

    #[test]
    fn the_end_waits_five_minutes_for_an_agent() {
        for (age, is_done) in [(299, false), (300, true)] {
            let agents = [new(1, 600, true), new(1, age, false)].concat();
            assert_eq!(step(&agents, ago(600), NOW) == Step::Done, is_done);
        }
    }
}
