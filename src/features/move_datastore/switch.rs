//! A move from its switch on: unlock the target, try one agent, and replace the rest.
//!
//! A node starts no pod until its agent is replaced, so there is no pause and no waiting for turns.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use super::begin::give_up;
use super::{LONGEST_LOCK, ended, in_phase, is_overdue, late, progress, put};
use crate::cluster;
use crate::cluster::records::{DatastoreRecord, Move, MovePhase, Switch, datastore_record};
use crate::condition::{Reason, Seen};
use crate::datastore::DatastoreType;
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

fn is_on_target(agent: &NodeAgent) -> bool {
    agent.is_expected && !agent.needs_restart && agent.is_ready
}

fn step<'a>(agents: &'a [NodeAgent], switch: &Switch, now: Timestamp) -> Step<'a> {
    let first_tried = switch.first_tried;
    let has_waited = |since: Timestamp, patience| now.duration_since(since).abs() >= patience;
    let (old, new): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| agent.needs_restart);
    let new = Vec::from_iter(
        new.into_iter()
            .filter(|agent| agent.is_expected && !agent.is_down),
    );
    if !switch.has_worked && !new.iter().any(|agent| agent.is_ready) {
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

fn replace<'a>(agents: impl IntoIterator<Item = &'a NodeAgent>) -> Option<Effect> {
    let pods = agents.into_iter().filter_map(|agent| agent.pod.as_ref());
    let pods = Vec::from_iter(pods.map(|name| Kind::of::<Pod>().named(name)));
    (!pods.is_empty()).then_some(Effect::DeleteAll(pods))
}

/// An agent that never left etcd goes by its node's old name, under which it would find no pod and
/// file new ones in vain. So each is replaced before etcd is unlocked. `None` once that is done.
fn replace_renamed(world: &World) -> Seen<Option<Plan>> {
    if !agent::deploy(world)?.repairs.is_empty() {
        return Ok(Some(Plan::default()));
    }
    let agents = rollout::agents(world)?;
    let mut up = agents.iter().filter(|it| it.is_expected && !it.is_down);
    let is_done = up.all(|agent| !agent.needs_restart && agent.has_running_pod);
    Ok(Some(Plan::of(replace(&agents))).filter(|_| !is_done))
}

pub fn carry_on(
    world: &World,
    record: &DatastoreRecord,
    under_way: &Move,
    switch: &Switch,
) -> Seen<Plan> {
    let (from, to) = (under_way.to.other(), under_way.to);
    let is_ours = under_way.owns_lock(cluster::information(world)?.version);
    let unlock = lock::set_ready(world, to, true)?.filter(|_| is_ours);
    if unlock.is_some() {
        let has_old_names = to == DatastoreType::Etcd && record.has_renamed;
        match (under_way.is_return, is_overdue(world, under_way)) {
            (false, true) => {
                let minutes = LONGEST_LOCK.as_mins();
                let why = format!("{to} was still locked {minutes} minutes after the switch");
                return give_up(world, record, why);
            }
            (true, false) if has_old_names => {
                if let Some(plan) = replace_renamed(world)? {
                    return Ok(plan);
                }
            }
            _ => {}
        }
    }
    // Nothing that the source fails to answer may hold up the end of the outage.
    let relock = lock::set_ready(world, from, false).unwrap_or_default();
    let addresses = late::addresses(world, to, switch);
    let first = [relock, unlock, addresses.clone().unwrap_or_default()];
    let first = Vec::from_iter(first.into_iter().flatten());
    let plan = |what: String| Plan::default().note(progress(under_way, what));
    if !first.is_empty() || !agent::deploy(world)?.repairs.is_empty() {
        return Ok(plan("switching".into()).repair(first));
    }

    let agents = rollout::agents(world)?;
    let done = agents.iter().filter(|agent| is_on_target(agent)).count();
    let plan = plan(format!("{done} of {} agents are on it", agents.len()));
    let tried = MovePhase::Switched(Switch {
        first_tried: switch.first_tried.or(Some(world.now())),
        has_worked: switch.has_worked || done > 0,
        ..switch.clone()
    });
    let tried = put(world, &in_phase(world, record, tried))?;
    Ok(match step(&agents, switch, world.now()) {
        Step::Try(first) => plan.repair(tried).repair(replace([first])),
        Step::Replace(some) => plan.repair(tried).repair(replace(some)),
        Step::Failed(why) if under_way.is_return => plan.note([Reason::RolloutHalted.with(why)]),
        Step::Failed(why) => give_up(world, record, why)?,
        Step::Done => match addresses.and_then(|_| late::resources(world, to, switch)) {
            Ok(Some(writes)) => plan.repair([writes]),
            Err(why) if world.age_of(under_way.since).abs() < LAST_PATIENCE => return Err(why),
            Ok(None) | Err(_) => {
                // Were the target to lose its records, the source's would take the move up again.
                let in_source = datastore_record(world, from).ok();
                let in_source = in_source.and_then(|old| old.put(&ended(record)));
                plan.repair(in_source.map(|write| Effect::Optional(vec![write])))
                    .repair(put(world, &ended(record))?)
            }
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

    fn tried(first_tried: Option<Timestamp>) -> Switch {
        Switch {
            unlock: None,
            source_revision: 1,
            target_revision: 1,
            first_tried,
            has_worked: false,
        }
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
        assert_eq!(step(&agents, &tried(None), NOW), Step::Try(&agents[1]));
        let agents = [old(2), new(1, 119, false)].concat();
        assert_eq!(
            step(&agents, &tried(ago(119)), NOW),
            Step::Replace(Vec::new())
        );
        assert!(matches!(
            step(&agents, &tried(ago(120)), NOW),
            Step::Failed(_)
        ));
    }

    #[test]
    fn once_an_agent_has_worked_a_moment_with_none_ready_undoes_nothing() {
        let switch = Switch {
            has_worked: true,
            ..tried(ago(600))
        };
        assert_eq!(
            step(&new(3, 10, false), &switch, NOW),
            Step::Replace(Vec::new())
        );
    }

    #[test]
    fn the_rest_go_in_batches_that_a_slow_agent_does_not_hold_up() {
        for (starting, age, expected) in [(0, 0, 250), (200, 19, 50), (250, 19, 0), (250, 20, 250)]
        {
            let agents = [new(1, 60, true), new(starting, age, false), old(300)].concat();
            let Step::Replace(next) = step(&agents, &tried(ago(60)), NOW) else {
                panic!("nothing is replaced")
            };
            assert_eq!(next.len(), expected, "{starting} are {age} s old");
        }
    }

    #[test]
    fn the_end_waits_five_minutes_for_an_agent() {
        for (age, is_done) in [(299, false), (300, true)] {
            let agents = [new(1, 600, true), new(1, age, false)].concat();
            assert_eq!(step(&agents, &tried(ago(600)), NOW) == Step::Done, is_done);
        }
    }
}
