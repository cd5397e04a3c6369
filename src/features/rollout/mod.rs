//! Gets a change to the agents: images first, then one node, then the rest in turns.
//!
//! `step` decides, and is where a rollout halts or pauses. The rest reads its inputs and acts on it.

mod agents;
mod check;
pub mod first_record;
mod images;
mod options;
mod puller;
mod step;
mod validate;

use k8s_openapi::api::core::v1::Pod;

pub use agents::{NodeAgent, agents, agents_are_current};
pub use check::check_all_agents;
pub use images::{choose_release, fetch_images, images_are_fetched};
pub use options::Options;
pub use step::Step;
pub use validate::{check_registry, validate};

use crate::calico::Readiness;
use crate::cluster;
use crate::cluster::records::{Fetch, Progress, Rollout, rollout_record};
use crate::condition::{Reason, Seen};
use crate::features::agent::service_spec;
use crate::kubernetes::Kind;
use crate::reactive::Digest;
use crate::world::{Effect, Plan, World};
use step::{Mode, Situation};

pub fn roll(world: &World) -> Seen<Plan> {
    if !agents::may_be_outdated(world)? {
        return Ok(Plan::default());
    }
    let (mut rollout, agents) = (cluster::rollout(world)?, agents(world)?);
    let progress = progress(world, &rollout)?;
    let release = rollout.active.release;
    let finished = rollout.finished.as_ref().map(|stage| stage.release);
    let upgrading_from = finished.filter(|finished| *finished != release);
    let replaced = agents.iter().filter(|agent| agent.is_replaced()).count();
    let count = format!("{replaced} of {} nodes", agents.len());

    let mut plan = Plan::default();
    match next_step(world, &progress, &agents)? {
        Step::Advance(next) => rollout.progress = Some(next),
        Step::AwaitImages { node, failure } => {
            let fetch = failure.map_or(Fetch::Pending, Fetch::Failed);
            plan = plan.note(images::condition(&rollout.active, &[(node, fetch)]));
            // Recorded, so that the wait has a beginning.
            rollout.progress = Some(progress);
        }
        Step::Finished => finish(world, &mut rollout, progress, &agents)?,
        Step::AwaitTurn { pods_to_delete } => {
            let pods = pods_to_delete
                .iter()
                .map(|pod| Kind::of::<Pod>().named(pod));
            let under_way = match upgrading_from {
                Some(_) => Reason::Upgrading.with(format!("{release}: {count}")),
                None => Reason::Restarting.with(count),
            };
            return Ok(plan.repair(pods.map(Effect::DeleteObject)).hold(under_way));
        }
        Step::Halt { node, cause } => {
            let back = match upgrading_from {
                Some(release) => format!("set release={release} to go back"),
                None => "undo the change to go back".into(),
            };
            return Ok(plan.hold(Reason::RolloutHalted.with(format!("{node}: {cause}; {back}"))));
        }
        Step::Paused => {
            let so_far = format!("{count} run the new agent, {release}");
            return Ok(plan.hold(Reason::RolloutPaused.with(so_far)));
        }
        Step::Hold => return Ok(plan),
    }
    Ok(plan.repair(rollout_record(world)?.put(&rollout)))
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
    // A service that missed its turn stays on record, and restarts itself when its unit is back.
    // Any other agent is given a new turn, as are all until one has proved the stage.
    let is_proved = rollout.finished.as_ref() == Some(&rollout.active);
    let mut without_kubelet = cluster::reports(world)?;
    without_kubelet.retain(|report| report.lacks_kubelet);
    let all_are_services = !cluster::uses_daemon_set(world, rollout.active.release);
    progress.passed_over.retain(|node| {
        let is_service =
            all_are_services || without_kubelet.iter().any(|unit| unit.calico_node == *node);
        let is_outdated = |agent: &NodeAgent| agent.node == *node && agent.is_outdated;
        is_proved && is_service && agents.iter().any(is_outdated)
    });
    (progress.turn, progress.turns, progress.resumed_after) = (Vec::new(), 0, 0);
    rollout.progress = Some(progress).filter(|progress| !progress.passed_over.is_empty());
    Ok(())
}

/// The progress on record, or a fresh start if what the agents are to run has changed since.
pub fn progress(world: &World, rollout: &Rollout) -> Seen<Progress> {
    let stage = &rollout.active;
    let service = service_spec(world, stage)?.digest();
    let target = Digest::of(&(stage, &service, agents::revision(world, stage)?));
    Ok(match &rollout.progress {
        Some(progress) if progress.target == target => progress.clone(),
        _ => Progress {
            target,
            service,
            since: world.now(),
            ..Progress::default()
        },
    })
}

pub fn next_step(world: &World, progress: &Progress, agents: &[NodeAgent]) -> Seen<Step> {
    let rollout = cluster::rollout(world)?;
    let is_proved = rollout.finished.as_ref() == Some(&rollout.active);
    let is_leaving_stage =
        cluster::stages_ahead(world)?.first() != Some(&rollout.active) && is_proved;
    // A machine that was down until after the lock was lifted must not wait for its peers either.
    let has_calico_2_left = rollout.is_from_calico_2() && agents.iter().any(NodeAgent::is_broken);
    let mode = if cluster::readiness(world)? == Readiness::Locked || has_calico_2_left {
        Mode::Locked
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
    };
    Ok(situation.step())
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
    Ok(Plan::for_inputs(&rollout))
}
