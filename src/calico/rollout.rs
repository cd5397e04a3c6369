//! Whose agent is restarted next, and when to stop.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::reactive::Digest;

/// How long a node has for its turn.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

/// A machine that has not said by now how its fetch goes is passed over. It still stops no agent
/// until it has the images.
pub const FETCH_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    #[default]
    None,
    First,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub pause: Pause,
    /// Nodes to a turn, after the first.
    pub batch: usize,
}

/// Whether a node has the images that it will need.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fetch {
    Done,
    Pending,
    Failed(String),
}

/// One node's agent, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub node: String,
    pub is_down: bool,
    /// It runs something other than what is wanted. A node with no agent has nothing to replace.
    pub is_outdated: bool,
    pub is_ready: bool,
    pub has_old_credentials: bool,
    pub images: Fetch,
    /// The pod that the leader deletes to restart it. Without one, its unit does the restart.
    pub pod: Option<String>,
    /// Why it cannot get ready, where that is already plain.
    pub failure: Option<String>,
}

/// A rollout under way. It is written before any agent is stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Progress {
    /// Of what the agents are to run. Another target is another rollout.
    pub target: Digest,
    /// The part of that which a unit can work out for itself.
    pub service: Digest,
    pub turn: Vec<String>,
    pub since: Timestamp,
    /// How many turns there have been, and after which an operator last said to go on.
    pub turns: u32,
    pub resumed_after: u32,
    pub passed_over: Vec<String>,
}

impl Progress {
    pub fn new(target: Digest, service: Digest, now: Timestamp) -> Self {
        Self {
            target,
            service,
            turn: Vec::new(),
            since: now,
            turns: 0,
            resumed_after: 0,
            passed_over: Vec::new(),
        }
    }

    pub fn pass_over(&mut self, node: &str) {
        self.turn.retain(|name| name != node);
        self.passed_over.push(node.into());
    }

    fn is_paused(&self, pause: Pause) -> bool {
        self.turns > self.resumed_after
            && (pause == Pause::All || (pause == Pause::First && self.turns == 1))
    }
}

/// Which outdated agents may be restarted at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Every,
    /// The same, but to a stage that has yet to prove itself, and so never all together.
    OnTrial,
    /// Another change is on its way, which would restart them again.
    Urgent,
    /// The datastore is locked. Agents that are not ready stand between it and new pods.
    Locked,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Record this, and look again.
    Advance(Progress),
    /// The turn is under way, and these pods are yet to be deleted.
    Await(Vec<String>),
    Halt {
        node: String,
        cause: String,
    },
    AwaitImages {
        node: String,
        failure: Option<String>,
    },
    Paused,
    /// What is left is out of scope.
    Hold,
    Finished,
}

pub fn step(progress: &Progress, seats: &[Seat], pace: Pace, scope: Scope, now: Timestamp) -> Step {
    // Under a lock no agent waits for another, which may need it as a BGP peer to get ready.
    let joins = |seat: &&Seat| {
        let is_due = seat.is_outdated && !seat.is_ready && !seat.is_down;
        let is_left =
            !progress.turn.contains(&seat.node) && !progress.passed_over.contains(&seat.node);
        is_due && is_left && seat.images == Fetch::Done
    };
    if scope == Scope::Locked && !progress.turn.is_empty() && seats.iter().any(|seat| joins(&seat))
    {
        let mut next = progress.clone();
        next.turn
            .extend(seats.iter().filter(joins).map(|seat| seat.node.clone()));
        return Step::Advance(Progress { since: now, ..next });
    }
    let is_overdue = now.duration_since(progress.since) >= PATIENCE;
    let busy = seats
        .iter()
        .filter(|seat| progress.turn.contains(&seat.node) && (seat.is_outdated || !seat.is_ready));
    let busy: Vec<&Seat> = busy.collect();
    for seat in &busy {
        if seat.is_outdated && (seat.is_down || (is_overdue && seat.pod.is_none())) {
            // It never began, so it says nothing about the new agent.
            let mut next = progress.clone();
            next.pass_over(&seat.node);
            return Step::Advance(Progress {
                turns: next.turns - u32::from(next.turn.is_empty()).min(next.turns),
                ..next
            });
        }
        // One that goes down after its restart may have been taken down by it.
        let late = is_overdue.then(|| {
            format!(
                "its new agent is not ready after {} minutes",
                PATIENCE.as_mins()
            )
        });
        if let Some(cause) = seat.failure.clone().or(late).filter(|_| !seat.is_outdated) {
            return Step::Halt {
                node: seat.node.clone(),
                cause,
            };
        }
    }
    if !busy.is_empty() {
        return Step::Await(
            busy.iter()
                .filter(|seat| seat.is_outdated)
                .filter_map(|seat| seat.pod.clone())
                .collect(),
        );
    }
    next_turn(progress, seats, pace, scope, now)
}

fn next_turn(
    progress: &Progress,
    seats: &[Seat],
    pace: Pace,
    scope: Scope,
    now: Timestamp,
) -> Step {
    let live = || {
        seats
            .iter()
            .filter(|seat| !seat.is_down && !progress.passed_over.contains(&seat.node))
    };
    let mut due: Vec<&Seat> = live().filter(|seat| seat.is_outdated).collect();
    if due.is_empty() {
        return Step::Finished;
    }
    let is_paused = progress.is_paused(pace.pause);
    let stands_in_the_way = |seat: &Seat| scope == Scope::Locked && !seat.is_ready;
    let is_open = [Scope::Every, Scope::OnTrial].contains(&scope);
    if !is_open || is_paused {
        due.retain(|seat| seat.has_old_credentials || stands_in_the_way(seat));
    }
    // A broken agent has the least to lose, and is what setting an option back is meant to mend.
    due.sort_by_key(|seat| (seat.is_ready, &seat.node));
    let fetched = Vec::from_iter(due.iter().filter(|seat| seat.images == Fetch::Done));
    let size = match due.first() {
        None if is_open => return Step::Paused,
        None => return Step::Hold,
        Some(first) if fetched.is_empty() => {
            let failed = due.iter().find_map(|seat| match &seat.images {
                Fetch::Failed(cause) => Some((*seat, cause.clone())),
                _ => None,
            });
            let node = failed
                .as_ref()
                .map_or(*first, |(seat, _)| seat)
                .node
                .clone();
            if failed.is_none() && now.duration_since(progress.since) >= FETCH_PATIENCE {
                let mut next = progress.clone();
                next.pass_over(&node);
                return Step::Advance(next);
            }
            return Step::AwaitImages {
                node,
                failure: failed.map(|(_, cause)| cause),
            };
        }
        // An agent is ready only with a BGP peer, so where none is ready, one alone never will be.
        Some(_)
            if scope != Scope::OnTrial
                && progress.turns == 0
                && live().all(|seat| !seat.is_ready) =>
        {
            fetched.len()
        }
        Some(first) if stands_in_the_way(first) => {
            fetched.iter().filter(|seat| !seat.is_ready).count().max(1)
        }
        Some(_) if progress.turns == 0 => 1,
        Some(_) => pace.batch,
    };
    let turn = fetched
        .iter()
        .take(size)
        .map(|seat| seat.node.clone())
        .collect();
    Step::Advance(Progress {
        turn,
        since: now,
        turns: progress.turns + 1,
        ..progress.clone()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const STEADY: Pace = Pace {
        pause: Pause::None,
        batch: 2,
    };

    /// A letter a node: `o` outdated, `b` outdated and broken, `d` outdated and down, `s` starting,
    /// `n` new and ready, `c` outdated with old credentials, `i` outdated and without images.
    fn seats(states: &str) -> Vec<Seat> {
        let seat = |(index, state): (usize, char)| Seat {
            node: index.to_string(),
            is_down: state == 'd',
            is_outdated: !"sn".contains(state),
            is_ready: "onci".contains(state),
            has_old_credentials: state == 'c',
            images: if state == 'i' {
                Fetch::Pending
            } else {
                Fetch::Done
            },
            pod: Some(format!("pod-{index}")),
            failure: None,
        };
        states.chars().enumerate().map(seat).collect()
    }

    fn after_first() -> Progress {
        Progress {
            turn: vec!["0".into()],
            turns: 1,
            ..Progress::new(Digest::default(), Digest::default(), NOW)
        }
    }

    fn turn(progress: &Progress, states: &str, pace: Pace) -> Vec<String> {
        match step(progress, &seats(states), pace, Scope::Every, NOW) {
            Step::Advance(next) => next.turn,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn one_goes_first_and_then_a_batch_and_none_without_its_images() {
        let fresh = Progress::new(Digest::default(), Digest::default(), NOW);
        assert_eq!(turn(&fresh, "oooo", STEADY), ["0"]);
        assert_eq!(turn(&fresh, "oobo", STEADY), ["2"]);
        assert_eq!(turn(&fresh, "bbbd", STEADY), ["0", "1", "2"]);
        assert_eq!(turn(&after_first(), "nidooo", STEADY), ["3", "4"]);
    }

    #[test]
    fn nobody_follows_an_agent_that_is_not_ready_even_if_it_drags_the_others_down() {
        let late = NOW + PATIENCE;
        assert_eq!(
            step(&after_first(), &seats("sb"), STEADY, Scope::Every, NOW),
            Step::Await(Vec::new())
        );
        assert!(
            matches!(step(&after_first(), &seats("sb"), STEADY, Scope::Every, late), Step::Halt { node, .. } if node == "0")
        );
    }

    #[test]
    fn a_release_on_trial_never_goes_to_all_at_once() {
        let fresh = Progress::new(Digest::default(), Digest::default(), NOW);
        let Step::Advance(next) = step(&fresh, &seats("bb"), STEADY, Scope::OnTrial, NOW) else {
            panic!()
        };
        assert_eq!(next.turn, ["0"]);
    }

    #[test]
    fn a_pause_holds_all_but_new_credentials() {
        let pausing = Pace {
            pause: Pause::First,
            batch: 1,
        };
        assert_eq!(
            step(&after_first(), &seats("noo"), pausing, Scope::Every, NOW),
            Step::Paused
        );
        assert_eq!(turn(&after_first(), "ncc", pausing), ["1"]);
        assert_eq!(
            turn(
                &Progress {
                    resumed_after: 1,
                    ..after_first()
                },
                "noo",
                pausing
            ),
            ["1"]
        );
    }

    #[test]
    fn a_node_that_is_down_neither_holds_up_the_rest_nor_counts_as_the_first() {
        assert_eq!(
            step(&after_first(), &seats("nd"), STEADY, Scope::Every, NOW),
            Step::Finished
        );
        let Step::Advance(next) = step(&after_first(), &seats("doo"), STEADY, Scope::Every, NOW)
        else {
            panic!()
        };
        assert_eq!(turn(&next, "doo", STEADY), ["1"]);
    }
}
