//! Whose agent is replaced next, and when to stop. A pure function of what the leader has read.

use jiff::{SignedDuration, Timestamp};

use super::agents::NodeAgent;
use super::options::{Options, Pause};
use crate::cluster::records::{Fetch, Progress};

/// How long a node has for its turn.
const TURN_PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// A machine that has not said by now how its fetch goes is passed over. It still stops no agent
/// until it has the images.
pub const FETCH_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

/// What kind of change this is, which decides whose agents may be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The release and images stay, or are the cluster's first.
    SameStage,
    /// The release or images are yet to prove themselves, so they never go to all nodes at once.
    NewStage,
    /// Another change is on its way, and would restart the agents again.
    Superseded,
    /// The datastore is locked. Agents that are not ready stand between it and new pods.
    Locked,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Record this, and decide again.
    Advance(Progress),
    /// A turn is under way.
    AwaitTurn {
        pods_to_delete: Vec<String>,
    },
    /// A new agent does not get ready, so no other is touched.
    Halt {
        node: String,
        cause: String,
    },
    AwaitImages {
        node: String,
        failure: Option<String>,
    },
    /// An operator must say to go on.
    Paused,
    /// The outdated agents that are left are not to be replaced in this mode.
    Hold,
    Finished,
}

pub struct Situation<'a> {
    pub progress: &'a Progress,
    pub agents: &'a [NodeAgent],
    pub options: &'a Options,
    pub mode: Mode,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn step(&self) -> Step {
        self.widen_turn_under_lock()
            .or_else(|| self.follow_turn())
            .unwrap_or_else(|| self.next_turn())
    }

    /// Under a lock no broken agent waits for another, which may need it as a BGP peer to get ready.
    fn widen_turn_under_lock(&self) -> Option<Step> {
        if self.mode != Mode::Locked || self.progress.turn.is_empty() {
            return None;
        }
        let joins =
            |agent: &&NodeAgent| agent.is_broken() && agent.has_images() && !self.has_turn(agent);
        let mut next = self.progress.clone();
        let joining = self.candidates().filter(joins);
        next.turn.extend(joining.map(|agent| agent.node.clone()));
        next.since = self.now;
        (next.turn != self.progress.turn).then_some(Step::Advance(next))
    }

    /// `None` once every agent of the present turn is replaced and ready.
    fn follow_turn(&self) -> Option<Step> {
        let is_unfinished = |agent: &&NodeAgent| self.has_turn(agent) && !agent.is_replaced();
        let unfinished = Vec::from_iter(self.agents.iter().filter(is_unfinished));
        let is_overdue = self.has_waited(TURN_PATIENCE);
        for agent in &unfinished {
            if !agent.is_outdated {
                // A node that goes down after its restart halts too: the new agent may be the cause.
                let minutes = TURN_PATIENCE.as_mins();
                let late = format!("its new agent is not ready after {minutes} minutes");
                if let Some(cause) = agent.failure.clone().or(is_overdue.then_some(late)) {
                    let node = agent.node.clone();
                    return Some(Step::Halt { node, cause });
                }
            } else if agent.is_down || (is_overdue && agent.pod.is_none()) {
                return Some(self.skip_in_turn(agent));
            }
        }
        let outdated = unfinished.iter().filter(|agent| agent.is_outdated);
        let pods_to_delete = outdated.filter_map(|agent| agent.pod.clone()).collect();
        (!unfinished.is_empty()).then_some(Step::AwaitTurn { pods_to_delete })
    }

    /// Passes over a node that never began its turn, and so says nothing about the new agent.
    fn skip_in_turn(&self, agent: &NodeAgent) -> Step {
        let mut next = self.progress.clone();
        next.pass_over(&agent.node);
        // A turn that nobody took does not count, so the first is still one node alone.
        if next.turn.is_empty() {
            next.turns = next.turns.saturating_sub(1);
        }
        Step::Advance(next)
    }

    /// The last turn has ended well, or there has been none: chooses who goes next.
    fn next_turn(&self) -> Step {
        let mut due = Vec::from_iter(self.candidates().filter(|agent| agent.is_outdated));
        if due.is_empty() {
            return Step::Finished;
        }
        if let Some(wait) = self.reason_to_wait() {
            due.retain(|agent| self.cannot_wait(agent));
            if due.is_empty() {
                return wait;
            }
        }
        // A broken agent goes first: it has the least to lose, and is what setting an option back
        // is meant to mend.
        due.sort_by_key(|agent| (agent.is_ready, &agent.node));
        // No agent is stopped before its replacement's images are on its node.
        if !due.iter().any(|agent| agent.has_images()) {
            return self.await_images(&due).unwrap_or(Step::Hold);
        }
        let size = self.turn_size(&due);
        let chosen = due.iter().filter(|agent| agent.has_images()).take(size);
        Step::Advance(Progress {
            turn: chosen.map(|agent| agent.node.clone()).collect(),
            since: self.now,
            turns: self.progress.turns + 1,
            ..self.progress.clone()
        })
    }

    /// What to answer in place of a new turn, unless some agent cannot wait.
    fn reason_to_wait(&self) -> Option<Step> {
        let (turns, resumed_after) = (self.progress.turns, self.progress.resumed_after);
        let pauses_here = match self.options.pause {
            Pause::None => false,
            Pause::First => turns == 1,
            Pause::All => true,
        };
        match self.mode {
            Mode::Superseded | Mode::Locked => Some(Step::Hold),
            Mode::SameStage | Mode::NewStage => {
                (pauses_here && turns > resumed_after).then_some(Step::Paused)
            }
        }
    }

    /// The two emergencies: credentials that etcd may soon refuse, and a lock that waits for the agent.
    fn cannot_wait(&self, agent: &NodeAgent) -> bool {
        agent.has_old_credentials || (self.mode == Mode::Locked && agent.is_broken())
    }

    /// How many of `due` go at once.
    fn turn_size(&self, due: &[&NodeAgent]) -> usize {
        let is_first = self.progress.turns == 0;
        let none_is_ready = self.candidates().all(|agent| !agent.is_ready);
        let mut broken = due.iter().filter(|agent| agent.is_broken()).peekable();
        if is_first && none_is_ready && self.mode != Mode::NewStage {
            // An agent is ready only with a BGP peer, so one alone would never be.
            due.len()
        } else if self.mode == Mode::Locked && broken.peek().is_some() {
            broken.filter(|agent| agent.has_images()).count().max(1)
        } else if is_first {
            1
        } else {
            self.options.batch
        }
    }

    /// None of `due` has its images: waits, or passes over a node that has been silent too long.
    fn await_images(&self, due: &[&NodeAgent]) -> Option<Step> {
        let failed = due.iter().find_map(|agent| match &agent.images {
            Fetch::Failed(cause) => Some((*agent, Some(cause.clone()))),
            Fetch::Done | Fetch::Pending => None,
        });
        let (agent, failure) = failed.unwrap_or((due.first()?, None));
        let node = agent.node.clone();
        if failure.is_none() && self.has_waited(FETCH_PATIENCE) {
            let mut next = self.progress.clone();
            next.pass_over(&node);
            return Some(Step::Advance(next));
        }
        Some(Step::AwaitImages { node, failure })
    }

    /// The agents on nodes that are up and have not been passed over.
    fn candidates(&self) -> impl Iterator<Item = &NodeAgent> {
        let is_passed_over = |agent: &NodeAgent| self.progress.passed_over.contains(&agent.node);
        self.agents
            .iter()
            .filter(move |agent| !agent.is_down && !is_passed_over(agent))
    }

    fn has_turn(&self, agent: &NodeAgent) -> bool {
        self.progress.turn.contains(&agent.node)
    }

    fn has_waited(&self, patience: SignedDuration) -> bool {
        self.now.duration_since(self.progress.since) >= patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const STEADY: Options = Options {
        pause: Pause::None,
        batch: 2,
    };

    /// A letter a node: `o` outdated, `b` outdated and broken, `d` outdated and down, `s` starting,
    /// `n` new and ready, `c` outdated with old credentials, `i` outdated and without images.
    fn agents(states: &str) -> Vec<NodeAgent> {
        let agent = |(index, state): (usize, char)| NodeAgent {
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
        states.chars().enumerate().map(agent).collect()
    }

    fn step(
        progress: &Progress,
        agents: &[NodeAgent],
        options: Options,
        mode: Mode,
        now: Timestamp,
    ) -> Step {
        let options = &options;
        Situation {
            progress,
            agents,
            options,
            mode,
            now,
        }
        .step()
    }

    fn after_first() -> Progress {
        Progress {
            turn: vec!["0".into()],
            turns: 1,
            ..Progress::default()
        }
    }

    fn turn(progress: &Progress, states: &str, options: Options) -> Vec<String> {
        match step(progress, &agents(states), options, Mode::SameStage, NOW) {
            Step::Advance(next) => next.turn,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn one_goes_first_and_then_a_batch_and_none_without_its_images() {
        let fresh = Progress::default();
        assert_eq!(turn(&fresh, "oooo", STEADY), ["0"]);
        assert_eq!(turn(&fresh, "oobo", STEADY), ["2"]);
        assert_eq!(turn(&fresh, "bbbd", STEADY), ["0", "1", "2"]);
        assert_eq!(turn(&after_first(), "nidooo", STEADY), ["3", "4"]);
    }

    #[test]
    fn nobody_follows_an_agent_that_is_not_ready_even_if_it_drags_the_others_down() {
        let late = NOW + TURN_PATIENCE;
        assert_eq!(
            step(&after_first(), &agents("sb"), STEADY, Mode::SameStage, NOW),
            Step::AwaitTurn {
                pods_to_delete: Vec::new()
            }
        );
        assert!(
            matches!(step(&after_first(), &agents("sb"), STEADY, Mode::SameStage, late), Step::Halt { node, .. } if node == "0")
        );
    }

    #[test]
    fn a_release_on_trial_never_goes_to_all_at_once() {
        let fresh = Progress::default();
        let Step::Advance(next) = step(&fresh, &agents("bb"), STEADY, Mode::NewStage, NOW) else {
            panic!()
        };
        assert_eq!(next.turn, ["0"]);
    }

    #[test]
    fn a_pause_holds_all_but_new_credentials() {
        let pausing = Options {
            pause: Pause::First,
            batch: 1,
        };
        assert_eq!(
            step(
                &after_first(),
                &agents("noo"),
                pausing,
                Mode::SameStage,
                NOW
            ),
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
            step(&after_first(), &agents("nd"), STEADY, Mode::SameStage, NOW),
            Step::Finished
        );
        let Step::Advance(next) =
            step(&after_first(), &agents("doo"), STEADY, Mode::SameStage, NOW)
        else {
            panic!()
        };
        assert_eq!(turn(&next, "doo", STEADY), ["1"]);
    }

    #[test]
    fn a_lock_replaces_every_broken_agent_at_once_and_no_ready_one() {
        let locked = |progress, states| step(progress, &agents(states), STEADY, Mode::Locked, NOW);
        let (fresh, begun) = (Progress::default(), after_first());
        assert_eq!(locked(&fresh, "oo"), Step::Hold);
        let joined = locked(&begun, "sbob");
        assert!(matches!(joined, Step::Advance(next) if next.turn == ["0", "1", "3"]));
    }
}
