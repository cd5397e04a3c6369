//! Whose agent is replaced next, and when to stop. A pure function of what the leader has read.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::agents::NodeAgent;
use super::budget::{Budget, Objection};
use super::options::Options;
use crate::cluster::records::{Fetch, Hold, Progress};

/// How long a node has for its turn.
const TURN_PATIENCE: SignedDuration = SignedDuration::from_mins(5);
/// A machine that has not said by now how its fetch goes is passed over. It still stops no agent
/// until it has the images.
pub const FETCH_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

const LEFT: &str = "it left before its new agent was ready; resume-refresh can go on without it";

/// What kind of change this is, which decides whose agents may be replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The release and images stay, or are the cluster's first.
    SameStage,
    /// The release or images are yet to prove themselves, so they never go to all nodes at once.
    NewStage,
    /// Another change is on its way, and would restart the agents again.
    Superseded,
    /// An upgrade has locked the datastore. Agents that are not ready stand between it and new pods.
    Locked,
    /// An operator has. Agents that are ready stay.
    LockedByOperator,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Record this, and decide again.
    Advance(Progress),
    /// A turn is under way, or some agent has yet to get ready. The agents of these nodes are to
    /// be changed now.
    AwaitTurn {
        due: Vec<String>,
    },
    /// The API server would refuse the new agent's pod, so no old one is stopped.
    NotAdmitted(String),
    /// An agent does not get ready, so no other is touched.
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
    /// Why the API server would refuse a new agent's pod.
    pub refusal: Option<&'a str>,
}

impl Situation<'_> {
    pub fn step(&self) -> Step {
        self.widen_turn()
            .or_else(|| self.follow_turn())
            .unwrap_or_else(|| self.next_turn())
    }

    fn budget<'a>(&'a self, progress: &'a Progress) -> Budget<'a> {
        Budget::new(
            progress,
            self.agents,
            self.refusal,
            self.mode == Mode::Locked,
        )
    }

    /// An agent of the present turn may need a broken one as a BGP peer to get ready. So those that
    /// a rollout has broken join the turn, and under an upgrade's lock all that are broken.
    fn widen_turn(&self) -> Option<Step> {
        if self.progress.turn.is_empty() {
            return None;
        }
        let budget = self.budget(self.progress);
        let may_join = |agent: &NodeAgent| match self.mode {
            Mode::Locked => true,
            Mode::SameStage | Mode::NewStage => self.is_left_unwell(agent),
            Mode::Superseded | Mode::LockedByOperator => false,
        };
        let joins = |agent: &&NodeAgent| {
            agent.is_broken()
                && may_join(agent)
                && !self.has_turn(agent)
                && budget.objection(agent).is_none()
        };
        let mut next = self.progress.clone();
        let joining = self.candidates().filter(joins);
        next.turn.extend(joining.map(|agent| agent.node.clone()));
        next.since = self.now;
        (next.turn != self.progress.turn).then_some(Step::Advance(next))
    }

    /// `None` once every agent of the present turn is replaced and ready, or has gone.
    fn follow_turn(&self) -> Option<Step> {
        let is_unfinished = |agent: &&NodeAgent| self.has_turn(agent) && !agent.is_replaced();
        let unfinished = Vec::from_iter(self.agents.iter().filter(is_unfinished));
        let (budget, is_overdue) = (self.budget(self.progress), self.has_waited(TURN_PATIENCE));
        for agent in &unfinished {
            if !agent.is_outdated() || agent.is_stopping {
                // A node that goes down after its restart halts too: the new agent may be the cause.
                if let Some(halt) = self.halt_for(agent, "its new agent") {
                    return Some(halt);
                }
            } else if agent.is_down || (is_overdue && agent.needs_restart && agent.pod.is_none()) {
                return Some(self.take_out_of_turn(agent, true));
            } else if budget.objection(agent).is_some() {
                return Some(self.take_out_of_turn(agent, false));
            }
        }
        let outdated = unfinished.iter().filter(|agent| agent.is_outdated());
        let due = outdated.map(|agent| agent.node.clone()).collect();
        (!unfinished.is_empty()).then_some(Step::AwaitTurn { due })
    }

    /// `None` while the agent may still get ready.
    fn halt_for(&self, agent: &NodeAgent, subject: &str) -> Option<Step> {
        let late = format!(
            "{subject} is not ready after {} minutes",
            TURN_PATIENCE.as_mins()
        );
        let is_late = (!agent.is_ready || agent.is_soaking) && self.has_waited(TURN_PATIENCE);
        let cause = agent.failure.clone().or(is_late.then_some(late))?;
        let node = agent.node.clone();
        Some(Step::Halt { node, cause })
    }

    /// For a node that has not restarted its agent, and so says nothing about the new one. One that
    /// `is_absent` is passed over, unless an earlier turn or new Felix settings have left it unwell.
    fn take_out_of_turn(&self, agent: &NodeAgent, is_absent: bool) -> Step {
        if agent.has_new_felix_settings && agent.is_soaking {
            return self.wait_for(&agent.node, Some(agent));
        }
        let mut next = self.progress.clone();
        next.turn.retain(|node| *node != agent.node);
        match self.is_left_unwell(agent) {
            true => {}
            false if agent.has_new_felix_settings && !agent.is_ready => {
                next.unproved.push(agent.node.clone());
            }
            false if is_absent => next.pass_over(&agent.node),
            false => {}
        }
        // A turn that nobody took does not count, so the first is still one node alone.
        if next.turn.is_empty() {
            next.turns = next.turns.saturating_sub(1);
        }
        Step::Advance(next)
    }

    fn is_left_unwell(&self, agent: &NodeAgent) -> bool {
        !agent.is_ready && self.progress.unproved.contains(&agent.node)
    }

    /// The last turn has ended, or there has been none: chooses who goes next.
    fn next_turn(&self) -> Step {
        // A node that left during its turn has proved nothing.
        let mut next = self.progress.clone();
        let last_turn = std::mem::take(&mut next.turn);
        next.unproved.extend(last_turn);
        let replaced = self.agents.iter().filter(|agent| agent.is_replaced());
        let replaced = BTreeSet::from_iter(replaced.map(|agent| &agent.node));
        next.unproved.retain(|node| !replaced.contains(node));

        let mut due = Vec::from_iter(self.candidates().filter(|agent| agent.is_outdated()));
        if due.is_empty() {
            // A release that has rolled out cannot be gone back from, so all must be well with it.
            let is_failing = |agent: &&NodeAgent| {
                let is_on_trial = self.mode == Mode::NewStage && !agent.is_down && !agent.is_ready;
                // A node that is down gets the change at the end, so another must have proved it.
                let is_doubtful = match agent.is_down && agent.is_outdated() {
                    true => replaced.is_empty(),
                    false => self.is_left_unwell(agent),
                };
                agent.is_expected
                    && (is_on_trial || is_doubtful)
                    && !self.progress.passed_over.contains(&agent.node)
            };
            return match self.agents.iter().find(is_failing) {
                Some(agent) => self.wait_for(&agent.node, Some(agent)),
                None => Step::Finished,
            };
        }
        // A broken agent goes first: it has the least to lose, and is what setting an option back
        // is meant to mend. Then come those that have had a turn for an earlier target, and then
        // the operator's choice.
        let budget = self.budget(&next);
        due.sort_by_cached_key(|agent| {
            let is_untouched = !next.unproved.contains(&agent.node);
            (
                !budget.has_nothing_to_lose(agent),
                agent.is_ready,
                is_untouched,
                agent.place.unwrap_or(usize::MAX),
                &agent.node,
            )
        });
        let objection = due.iter().find_map(|agent| budget.objection(agent));
        let mut allowed = due.clone();
        allowed.retain(|agent| budget.objection(agent).is_none());
        let wait = self.reason_to_wait();
        match (objection.filter(|_| allowed.is_empty()), wait) {
            (Some(Objection::Unwell(node, agent)), None | Some(Step::Paused)) => {
                return self.wait_for(node, agent);
            }
            (_, Some(wait)) if !due.iter().any(|agent| self.cannot_wait(agent)) => return wait,
            (_, Some(_)) => {
                due.retain(|agent| self.cannot_wait(agent));
                allowed.retain(|agent| self.cannot_wait(agent));
            }
            (_, None) => {}
        }
        if allowed.is_empty() {
            return match due.iter().find_map(|agent| budget.objection(agent)) {
                Some(Objection::NotAdmitted(why)) => Step::NotAdmitted(why.into()),
                Some(Objection::Unwell(node, agent)) => self.wait_for(node, agent),
                Some(Objection::NoImages) | None => self.await_images(&due).unwrap_or(Step::Hold),
            };
        }
        let chosen = allowed.iter().take(self.turn_size(&allowed, &budget));
        Step::Advance(Progress {
            turn: chosen.map(|agent| agent.node.clone()).collect(),
            since: self.now,
            turns: next.turns + 1,
            ..next.clone()
        })
    }

    fn wait_for(&self, node: &str, agent: Option<&NodeAgent>) -> Step {
        let Some(agent) = agent else {
            let (node, cause) = (node.into(), LEFT.into());
            return Step::Halt { node, cause };
        };
        let halt = self.halt_for(agent, "its agent");
        halt.unwrap_or(Step::AwaitTurn { due: Vec::new() })
    }

    /// What to answer in place of a new turn, unless some agent cannot wait.
    fn reason_to_wait(&self) -> Option<Step> {
        let is_paused = self.options.pauses_at(self.progress)
            || (self.progress.held_by == Some(Hold::LostRecord)
                && !self.agents.iter().any(NodeAgent::is_proof));
        match self.mode {
            Mode::Superseded | Mode::Locked | Mode::LockedByOperator => Some(Step::Hold),
            Mode::SameStage | Mode::NewStage => is_paused.then_some(Step::Paused),
        }
    }

    /// What goes on through a pause or a hold, as far as the budget allows.
    fn cannot_wait(&self, agent: &NodeAgent) -> bool {
        let is_locked = matches!(self.mode, Mode::Locked | Mode::LockedByOperator);
        let had_turn = self.progress.unproved.contains(&agent.node);
        let is_redone = matches!(self.mode, Mode::SameStage | Mode::NewStage)
            && match self.progress.held_by {
                None => false,
                Some(Hold::Pause) => had_turn,
                Some(Hold::LostRecord) => had_turn || agent.is_broken(),
            };
        agent.has_old_credentials || (is_locked && agent.is_broken()) || is_redone
    }

    /// How many of `allowed` go at once. Those that are not ready come first in it.
    fn turn_size(&self, allowed: &[&NodeAgent], budget: &Budget<'_>) -> usize {
        let count =
            |picks: &dyn Fn(&NodeAgent) -> bool| allowed.iter().filter(|it| picks(it)).count();
        let is_first = self.progress.turns == 0;
        // A service that is not ready may only have a runtime that hangs, which holds up its restart
        // but not a change of Felix's settings.
        let none_is_ready = self.candidates().all(|agent| {
            !agent.is_ready && (!agent.has_old_felix_settings || budget.has_nothing_to_lose(agent))
        });
        let broken = count(&NodeAgent::is_broken);
        if is_first && none_is_ready && self.mode != Mode::NewStage {
            // An agent is ready only with a BGP peer, so one alone would never be.
            allowed.len()
        } else if self.mode == Mode::Locked && broken > 0 {
            broken
        } else if is_first {
            count(&|agent| self.is_left_unwell(agent) && budget.has_nothing_to_lose(agent)).max(1)
        } else {
            // The nodes that are to go first share no turn with the rest.
            let last_chosen = allowed.iter().rposition(|agent| agent.place.is_some());
            let batch = self.options.batch.of(self.agents.len());
            last_chosen.map_or(batch, |last| batch.min(last + 1))
        }
    }

    /// The first of `due` lacks its images: waits, or passes over a node that has been silent too long.
    fn await_images(&self, due: &[&NodeAgent]) -> Option<Step> {
        let failed = due.iter().find_map(|agent| match &agent.images {
            Fetch::Failed(cause) => Some((*agent, Some(cause.clone()))),
            Fetch::Done | Fetch::Pending => None,
        });
        let (agent, failure) = failed.unwrap_or((due.first()?, None));
        let node = agent.node.clone();
        if failure.is_none() && self.has_waited(FETCH_PATIENCE) && !self.is_left_unwell(agent) {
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
mod tests;
