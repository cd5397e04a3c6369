//! The first part of a rollout: the next stage's images are fetched before any agent is stopped.

use k8s_openapi::api::apps::v1::DaemonSet;
use serde::Deserialize;

use super::agents::{NodeAgent, agents, may_be_outdated};
use super::puller::{self, Pulls};
use super::step::FETCH_PATIENCE;
use crate::calico::manifests::{AGENT, CONTROLLER, Manifests, PULLER, TYPHA, rbac};
use crate::calico::stage::Stage;
use crate::cluster::records::{Fetch, Fetching, rollout_record};
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::features::{backup, registry, typha};
use crate::kubernetes::Kind;
use crate::words::name_some;
use crate::world::{Plan, World};

/// Makes the next stage the active one, once its images are on every machine.
pub fn choose_release(world: &World) -> Seen<Plan> {
    let mut rollout = cluster::rollout(world)?;
    let next = cluster::stages_ahead(world)?.into_iter().next();
    let next = next.filter(|next| *next != rollout.active && !rollout.is_from_calico_2());
    let mut saved = Vec::new();
    match (next, rollout.fetching.take()) {
        (None, _) => {}
        // Going back must not depend on a registry. Each agent still waits for its own images.
        (Some(next), _) if rollout.finished.as_ref() == Some(&next) => rollout.active = next,
        (Some(next), Some(fetching)) if fetching.stage == next => {
            if let Some(obstacle) = obstacle(world, &fetching)? {
                return Ok(Plan::default().hold(obstacle));
            }
            if next.release != rollout.active.release {
                saved = backup::before(world, &next.release.to_string(), None)?.1;
            }
            rollout.active = next;
        }
        (Some(stage), _) => {
            let since = world.now();
            rollout.fetching = Some(Fetching { stage, since });
        }
    }
    Ok(Plan::of(saved).repair(rollout_record(world)?.put(&rollout)))
}

/// A failure always holds the stage back. A silent machine does so only for a time.
fn obstacle(world: &World, fetching: &Fetching) -> Seen<Option<Condition>> {
    let of_typha = [(TYPHA.into(), typha::fetch_for(world, &fetching.stage)?)];
    if let Some(obstacle) = condition(&fetching.stage, &of_typha) {
        return Ok(Some(obstacle));
    }
    let fetches = fetches(world, &fetching.stage)?;
    let any_has_them = fetches.iter().any(|(_, fetch)| *fetch == Fetch::Done);
    let is_overdue = any_has_them && world.age_of(fetching.since) >= FETCH_PATIENCE;
    if fetches.is_empty() {
        let why = format!("{}, once some node is up", fetching.stage.release);
        return Ok(Some(Reason::FetchingImages.with(why)));
    }
    let obstacle = condition(&fetching.stage, &fetches);
    Ok(obstacle.filter(|obstacle| obstacle.reason == Reason::ImageUnavailable || !is_overdue))
}

/// `None` if every node has the images.
pub(super) fn condition(stage: &Stage, fetches: &[(String, Fetch)]) -> Option<Condition> {
    let mut pending = Vec::new();
    for (node, fetch) in fetches {
        match fetch {
            Fetch::Failed(why) => {
                return Some(Reason::ImageUnavailable.with(format!("{node}: {why}")));
            }
            Fetch::Pending => pending.push(node),
            Fetch::Done => {}
        }
    }
    let waiting = format!("{} on {}", stage.release, name_some(&pending));
    (!pending.is_empty()).then(|| Reason::FetchingImages.with(waiting))
}

/// How each machine that is up stands with the images of a stage.
fn fetches(world: &World, stage: &Stage) -> Seen<Vec<(String, Fetch)>> {
    let pulls = Pulls::read(world, stage, stage.pod_images(world.flavor()))?;
    cluster::machines(world, |machine| {
        (!machine.is_down).then(|| (machine.name.into(), pulls.on(&machine)))
    })
}

/// Whether every machine that is up has the images of the active stage.
pub fn images_are_fetched(world: &World) -> Seen<bool> {
    let fetches = fetches(world, &cluster::rollout(world)?.active)?;
    Ok(fetches.iter().all(|(_, fetch)| *fetch == Fetch::Done))
}

/// Runs the puller for as long as some kubelet may lack an image that it will need.
pub fn fetch_images(world: &World) -> Seen<Plan> {
    let rollout = cluster::rollout(world)?;
    let is_migrating = Operation::Migration.is_under_way(world)?;
    let (stage, id) = (rollout.coming(), Kind::of::<DaemonSet>().named(PULLER));
    let manifests = Manifests {
        release: stage.release,
        ..cluster::manifests(world)?
    };
    let removal = cluster::delete(world, &id)?;
    let is_running = removal.is_some();
    let has_daemon_set = cluster::uses_daemon_set(world, stage.release);
    // Once it runs it stays to the end, or the proof of what it pulled would go with it.
    let needs_puller = |agent: &NodeAgent| {
        agent.needs_restart && !agent.is_down && (is_running || !agent.has_images())
    };
    let is_needed = rollout.fetching.is_some()
        || is_migrating
        || (has_daemon_set && may_be_outdated(world)? && agents(world)?.iter().any(needs_puller));
    if !is_needed {
        return Ok(Plan::of(removal));
    }
    // The puller borrows the account that an operator attaches pull secrets to. If that is there,
    // it is left to the handler that owns it.
    let name = if has_daemon_set { AGENT } else { CONTROLLER };
    let account = rbac::service_account(&manifests, name);
    let live = world.object(&account.id)?;
    let lacks_account = live.is_none();
    let secrets = Deserialize::deserialize(&live.unwrap_or_default()["imagePullSecrets"]);
    let images = stage.pod_images(world.flavor());
    let puller = puller::daemon_set(&manifests, name, secrets.unwrap_or_default(), &images);
    let puller = registry::with_login(world, vec![puller])?;
    let objects = lacks_account.then_some(&account).into_iter().chain(&puller);
    let progress = match is_migrating {
        true => condition(stage, &fetches(world, stage)?),
        false => None,
    };
    Ok(Plan::of(cluster::apply(world, objects)?).note(progress))
}
