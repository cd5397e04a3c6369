//! The budget for disruption: whether a rollout may stop an agent now.
//!
//! It goes by what runs, so a halt holds through any change of options, leader or record.

use super::agents::NodeAgent;
use crate::cluster::records::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection<'a> {
    NoImages,
    /// The API server would refuse the new pod, in these words.
    NotAdmitted(&'a str),
    /// Another node's agent is not well. `None` if the node has gone.
    Unwell(&'a str, Option<&'a NodeAgent>),
}

pub struct Budget<'a> {
    progress: &'a Progress,
    refusal: Option<&'a str>,
    /// An upgrade or a migration holds the datastore's lock.
    is_upgrade_locked: bool,
    /// Some agent runs the target and is ready.
    is_proved: bool,
    /// An agent that runs the target and is not well.
    failing: Option<Objection<'a>>,
    /// One that was replaced for an earlier target and has not been well since.
    unproved: Option<Objection<'a>>,
    /// Any other that is not well.
    broken: Option<Objection<'a>>,
}

impl<'a> Budget<'a> {
    /// `refusal` is what `admission` says of the agent's pod.
    pub fn new(
        progress: &'a Progress,
        agents: &'a [NodeAgent],
        refusal: Option<&'a str>,
        is_upgrade_locked: bool,
    ) -> Self {
        let is_proved = agents.iter().any(NodeAgent::is_proof);
        // The present turn is the batch that may be out. And an operator's override stands.
        let counts =
            |node: &String| !progress.turn.contains(node) && !progress.passed_over.contains(node);
        let is_unwell =
            |agent: &&NodeAgent| (!agent.is_ready || agent.is_soaking) && counts(&agent.node);
        let unwell = Vec::from_iter(agents.iter().filter(is_unwell));
        let first = |picks: &dyn Fn(&NodeAgent) -> bool| {
            let agent = *unwell
                .iter()
                .find(|agent| agent.is_expected && picks(agent))?;
            Some(Objection::Unwell(&agent.node, Some(agent)))
        };
        let had_turn = |agent: &NodeAgent| progress.unproved.contains(&agent.node);
        // A node that is down or gone cannot be mended, so it objects only until another has shown
        // that the target works. That is at once when an option is set back.
        let gone = progress.unproved.iter().find(|node| {
            let is_there = |agent: &NodeAgent| agent.node == **node && agent.is_expected;
            !is_proved && counts(node) && !agents.iter().any(is_there)
        });
        Self {
            progress,
            refusal,
            is_upgrade_locked,
            is_proved,
            failing: first(&|agent| !agent.is_outdated() && (!agent.is_down || had_turn(agent))),
            unproved: first(&|agent| {
                had_turn(agent) && !agent.is_ready && !(agent.is_down && is_proved)
            })
            .or(gone.map(|node| Objection::Unwell(node, None))),
            broken: first(&NodeAgent::is_broken),
        }
    }

    /// `None` if this outdated agent may be stopped.
    pub fn objection(&self, agent: &NodeAgent) -> Option<Objection<'a>> {
        // A pod that crashes is no loss, and may hold the quota that its replacement needs.
        if let Some(refusal) = self
            .refusal
            .filter(|_| agent.gets_pod && agent.failure.is_none())
        {
            return Some(Objection::NotAdmitted(refusal));
        }
        if !agent.has_images() {
            return Some(Objection::NoImages);
        }
        // The exceptions. The operator's own is `passed_over`, above.
        let holds_up_an_upgrade = self.is_upgrade_locked && agent.is_broken();
        let loses_credentials =
            agent.has_old_credentials && (self.is_proved || self.failing.is_none());
        if holds_up_an_upgrade || loses_credentials || self.has_nothing_to_lose(agent) {
            return None;
        }
        // An agent may be unready only because its BGP peer is, and still serve its pods.
        let replaced = self.failing.or(self.unproved);
        replaced.or(self.broken.filter(|_| agent.is_ready))
    }

    /// It crashes, or is what a rollout has broken. Replacing it is how an option is set back.
    pub fn has_nothing_to_lose(&self, agent: &NodeAgent) -> bool {
        let Progress { unproved, turn, .. } = self.progress;
        // A silent agent may be well, so it goes only as the one node that a rollout has touched.
        let is_alone = || unproved.iter().chain(turn).all(|node| *node == agent.node);
        let is_left_broken = unproved.contains(&agent.node) && (!agent.is_silent || is_alone());
        agent.is_broken() && (agent.failure.is_some() || is_left_broken)
    }
}
