//! Gets a change to the agents: images first, then one node, then the rest in turns.
//!
//! `budget` says whether an agent may be stopped, and `step` whose turn it is, and when a rollout
//! halts or pauses. The rest reads their inputs and acts on them.

mod agents;
mod budget;
mod check;
mod first_nodes;
pub mod first_record;
mod images;
mod mirror;
mod options;
mod own_restart;
mod progress;
mod puller;
mod step;
mod validate;

use k8s_openapi::api::core::v1::Pod;

pub use agents::{NodeAgent, agents, agents_are_current};
pub use check::check_all_agents;
pub use first_nodes::{describe_turns, objections};
pub use images::{choose_release, fetch_images, images_are_fetched};
pub use mirror::{images_to_mirror, unpinned_image};
pub use options::Options;
pub use own_restart::{claim_restart, restart_own_agent};
pub use progress::progress;
pub use step::Step;
pub use validate::{check_registry, validate};

use crate::calico::Readiness;
use crate::cluster::records::{Fetch, Hold, Progress, Rollout, rollout_record};
use crate::cluster::{self, Operation};
use crate::condition::{Reason, Seen};
use crate::features::{felix, typha};
use crate::kubernetes::Kind;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};
use step::{Mode, Situation};

pub fn roll(world: &World) -> Seen<Plan> {
    if !agents::may_be_outdated(world)? {
        return Ok(Plan::default());
    }
    // An agent that starts learns nothing until Typha is ready, and must not be of a later release.
    if typha::is_for_agents(world)? && typha::is_awaited(world)? {
        return Ok(
            Plan::default().hold(Reason::TyphaNotReady.with("the agents are restarted after it"))
        );
    }
    let (mut rollout, agents) = (cluster::rollout(world)?, agents(world)?);
    let progress = progress(world, &rollout, &agents)?;
    let release = rollout.active.release;
    let finished = rollout.finished.as_ref().map(|stage| stage.release);
    let upgrading_from = finished.filter(|finished| *finished != release);
    let replaced = agents.iter().filter(|agent| agent.is_replaced()).count();
    let count = format!("{replaced} of {} nodes", agents.len());

    let back = match upgrading_from {
        Some(release) => format!("set release={release} to go back"),
        None => "undo the change to go back".into(),
    };

    let mut plan = Plan::default();
    // Whatever is waited for, the progress is recorded first, so that the wait has a beginning.
    rollout.progress = Some(progress.clone());
    match next_step(world, &progress, &agents)? {
        Step::Advance(next) => rollout.progress = Some(next),
        Step::AwaitImages { node, failure } => {
            let fetch = failure.map_or(Fetch::Pending, Fetch::Failed);
            plan = plan.note(images::condition(&rollout.active, &[(node, fetch)]));
        }
        Step::Finished => {
            let felix = felix::staging(world)?.map(felix::Staging::finish);
            plan = plan.repair(felix.transpose()?.unwrap_or_default());
            finish(world, &mut rollout, progress, &agents)?;
        }
        Step::AwaitTurn { due } => {
            let due = Vec::from_iter(agents.iter().filter(|agent| due.contains(&agent.node)));
            plan = plan
                .repair(change(world, &due)?)
                .hold(match upgrading_from {
                    Some(_) => Reason::Upgrading.with(format!("{release}: {count}")),
                    None => Reason::Restarting.with(count),
                });
        }
        Step::NotAdmitted(why) => plan = plan.hold(Reason::AgentNotAdmitted.with(why)),
        Step::Halt { node, cause } => {
            plan = plan.hold(Reason::RolloutHalted.with(format!("{node}: {cause}; {back}")));
        }
        Step::Paused => {
            let done = agents.iter().filter(|agent| agent.is_replaced());
            let mut so_far = match upgrading_from {
                Some(_) => format!("{count} run {release}"),
                None => format!("{count} have the change"),
            };
            if replaced > 0 {
                so_far += &format!(" ({})", name_some(done.map(|agent| &agent.node)));
            }
            if progress.held_by == Some(Hold::LostRecord) {
                so_far += ", and the record of how they fared was lost";
            }
            plan = plan.hold(Reason::RolloutPaused.with(so_far));
        }
        Step::Hold => return Ok(plan),
    }
    Ok(plan.repair(rollout_record(world)?.put(&rollout)))
}

/// Felix's settings come first, so that a new pod starts with them. A service's unit restarts it.
fn change(world: &World, agents: &[&NodeAgent]) -> Seen<Vec<Effect>> {
    let with_old_settings = agents.iter().filter(|agent| agent.has_old_felix_settings);
    let nodes = Vec::from_iter(with_old_settings.map(|agent| agent.calico_node.as_str()));
    if let Some(felix) = felix::staging(world)?.filter(|_| !nodes.is_empty()) {
        return felix.advance(world, &nodes);
    }
    let pods = agents.iter().filter_map(|agent| agent.pod.as_ref());
    Ok(Vec::from_iter(pods.map(|pod| {
        Effect::DeleteObject(Kind::of::<Pod>().named(pod))
    })))
}

fn finish(
    world: &World,
    rollout: &mut Rollout,
    mut progress: Progress,
    agents: &[NodeAgent],
) -> Seen<()> {
    // With no agent ready, nothing says that this stage works.
    if agents.iter().any(NodeAgent::is_replaced) {
        rollout.finished = Some(rollout.active.clone());
    }
    // A service that missed its turn stays on record, until its unit is back and asks for another.
    // Any other agent is given a new turn, as are all until one has proved the stage.
    let is_proved = rollout.finished.as_ref() == Some(&rollout.active);
    let mut without_kubelet = cluster::reports(world)?;
    without_kubelet.retain(|report| report.lacks_kubelet);
    let all_are_services = !cluster::uses_daemon_set(world, rollout.active.release);
    progress.passed_over.retain(|node| {
        let is_service =
            all_are_services || without_kubelet.iter().any(|unit| unit.calico_node == *node);
        let is_outdated = |agent: &NodeAgent| agent.node == *node && agent.needs_restart;
        is_proved && is_service && agents.iter().any(is_outdated)
    });
    (progress.turn, progress.turns, progress.resumed_after) = (Vec::new(), 0, 0);
    progress.unproved.clear();
    let goes_on = cluster::stages_ahead(world)?.first() != Some(&rollout.active);
    progress
        .held_by
        .take_if(|hold| *hold == Hold::Pause || !goes_on);
    rollout.progress =
        Some(progress).filter(|it| !it.passed_over.is_empty() || it.held_by.is_some());
    Ok(())
}

pub fn next_step(world: &World, progress: &Progress, agents: &[NodeAgent]) -> Seen<Step> {
    let rollout = cluster::rollout(world)?;
    let is_proved = rollout.finished.as_ref() == Some(&rollout.active);
    let is_leaving_stage =
        cluster::stages_ahead(world)?.first() != Some(&rollout.active) && is_proved;
    // A machine that was down until after the lock was lifted must not wait for its peers either.
    let has_calico_2_left = rollout.is_from_calico_2() && agents.iter().any(NodeAgent::is_broken);
    let is_locked = cluster::readiness(world)? == Readiness::Locked;
    let mode = if has_calico_2_left || (is_locked && Operation::owning_lock(world)?.is_some()) {
        Mode::Locked
    } else if is_locked {
        Mode::LockedByOperator
    } else if rollout.fetching.is_some() || is_leaving_stage {
        Mode::Superseded
    } else if rollout.finished.is_some() && !is_proved {
        Mode::NewStage
    } else {
        Mode::SameStage
    };
    let situation = Situation {
        progress,
        agents,
        options: world.options()?,
        mode,
        now: world.now(),
        refusal: None,
    };
    // The API server is asked about the new pod only when an agent is about to give way to one.
    let step = situation.step();
    let going = match &step {
        Step::Advance(next) => &next.turn,
        Step::AwaitTurn { due } => due,
        _ => return Ok(step),
    };
    if !agents
        .iter()
        .any(|agent| agent.gets_pod && going.contains(&agent.node))
    {
        return Ok(step);
    }
    let refusal = cluster::pods::admission(world, &cluster::daemon_set_id())?;
    let refusal = refusal.as_deref();
    Ok(Situation {
        refusal,
        ..situation
    }
    .step())
}

/// Does nothing but set its flag. That changes leader-data, which wakes the units that have a part
/// to play: all when the stage changes, and those with a service when a turn comes.
pub fn announce(world: &World) -> Seen<Plan> {
    let Some(mut rollout) = rollout_record(world)?.contents else {
        // Not the default digest: that is empty, and Juju drops an empty value.
        return Ok(Plan::for_inputs(&()));
    };
    if rollout.progress.is_some()
        && cluster::uses_daemon_set(world, rollout.active.release)
        && !cluster::any_agent_is_a_service(world)?
    {
        rollout.progress = None;
    }
    let felix = rollout
        .progress
        .as_ref()
        .and_then(|_| felix::staging(world).ok()?);
    Ok(match felix.and_then(|felix| felix.last_change()) {
        Some(change) => Plan::for_inputs(&(rollout, change)),
        None => Plan::for_inputs(&rollout),
    })
}
