//! The stages that the options ask for: which releases, and from which registry.

use super::agents::{agent_service, controller_id, daemon_set_id, image_of, uses_daemon_set};
use super::calico::last_started_release;
use super::migration::has_calico_2;
use super::node::{service_ranges, told_by_principal};
use super::records::{Rollout, reports, rollout_record};
use crate::calico::Release;
use crate::calico::cni::Origin;
use crate::calico::stage::{Stage, UpgradePath, default_release};
use crate::condition::Seen;
use crate::config::{ImageOptions, ImageSources, Registry};
use crate::world::World;

/// The last stage that reached every node.
fn finished(world: &World) -> Seen<Option<Stage>> {
    let rollout = rollout_record(world)?.contents;
    Ok(rollout.and_then(|rollout| rollout.finished))
}

/// Whether agents have ever been ready on every node.
pub fn has_run(world: &World) -> Seen<bool> {
    Ok(finished(world)?.is_some())
}

pub fn upgrade_path(world: &World) -> Seen<UpgradePath> {
    Ok(UpgradePath {
        flavor: world.flavor(),
        floor: finished(world)?.map(|stage| stage.release),
        kubernetes: world.kubernetes_minor()?,
    })
}

/// The oldest release that runs or is about to, which every option must suit.
pub fn oldest_release(world: &World, images: &ImageOptions) -> Seen<Release> {
    let on_record = rollout_record(world)?.contents.map(|rollout| {
        let finished = rollout.finished.map(|stage| stage.release);
        finished
            .unwrap_or(rollout.active.release)
            .min(rollout.active.release)
    });
    let running =
        on_record.map_or_else(|| last_started_release(world), |release| Ok(Some(release)))?;
    let known = [running, images.asked_release()]
        .into_iter()
        .flatten()
        .min();
    Ok(known.unwrap_or_else(|| {
        // A new cluster may have no API server yet.
        upgrade_path(world).map_or(default_release(world.flavor()), |path| path.goal(None))
    }))
}

/// The stages from here to what the options ask for.
pub fn stages_ahead(world: &World) -> Seen<Vec<Stage>> {
    stages_for(world, world.options()?)
}

/// The same for options that need not be in force.
pub fn stages_for(world: &World, options: &ImageOptions) -> Seen<Vec<Stage>> {
    let path = upgrade_path(world)?;
    // A pinned agent whose tag says nothing would be upgraded in name only, and a release that the
    // charm chooses would have no digests.
    let stays =
        options.node.is_some() || !options.digests.is_empty() || keeps_release_found(world)?;
    let goal = path.goal(options.asked_release().or(path.floor.filter(|_| stays)));
    let images = options.sources(registry_for(world, options)?);
    let stage = |release| match release == goal {
        true => images.stage(release),
        false => images.unpinned().stage(release),
    };
    Ok(path.steps(goal).into_iter().map(stage).collect())
}

/// The archive for a takeover keeps the release, or the earlier charm could not have the cluster
/// back. But the first ops charms ran as a DaemonSet a release that this one runs only as a service.
fn keeps_release_found(world: &World) -> Seen<bool> {
    let can_run_it = |rollout: Rollout| {
        let has_daemon_set = |stage: Stage| uses_daemon_set(world, stage.release);
        rollout.origin == Origin::Reactive || rollout.finished.is_none_or(has_daemon_set)
    };
    Ok(world.archive.is_for_takeover && rollout_record(world)?.contents.is_none_or(can_run_it))
}

pub fn image_sources(world: &World) -> Seen<ImageSources> {
    let options = world.options::<ImageOptions>()?;
    Ok(options.sources(registry_for(world, options)?))
}

pub fn registry_for(world: &World, options: &ImageOptions) -> Seen<Registry> {
    let chosen = options.registry.clone();
    chosen.map_or_else(|| default_registry(world), Ok)
}

/// A running cluster never moves by itself: it may not be able to reach another registry.
fn default_registry(world: &World) -> Seen<Registry> {
    if let Some(registry) = finished_registry(world)? {
        return Ok(registry);
    }
    if let Some(registry) = live_registry(world)? {
        return Ok(registry);
    }
    // A control plane's word comes first, as workers only repeat it. Only control planes are told
    // the services' range.
    let mut others = reports(world)?;
    others.retain(|report| report.unit != *world.unit());
    let announced = others
        .into_iter()
        .map(|report| (report.service_ranges, report.image_registry))
        .chain([(service_ranges(world), announced_registry(world))])
        .filter_map(|(ranges, registry)| Some((ranges.is_empty(), registry?)));
    Ok(announced.min().unwrap_or_default().1)
}

pub fn finished_registry(world: &World) -> Seen<Option<Registry>> {
    Ok(finished(world)?.and_then(|Stage { images, .. }| {
        let images = [images.cni, images.node, images.controller];
        images.iter().find_map(|image| Registry::of_image(image))
    }))
}

/// The workloads' registry, once an agent has started from them. They may be an earlier charm's.
fn live_registry(world: &World) -> Seen<Option<Registry>> {
    if last_started_release(world)?.is_none() && !has_calico_2(world)? {
        return Ok(None);
    }
    let images = [
        image_of(world, &daemon_set_id())?,
        image_of(world, &controller_id())?,
        agent_service(world)?.and_then(|agent| agent.image),
    ];
    let mut images = images.iter().flatten();
    Ok(images.find_map(|image| Registry::of_image(image)))
}

/// What this unit's principal says that the cluster's own images come from.
pub fn announced_registry(world: &World) -> Option<Registry> {
    told_by_principal(world, "image-registry").find_map(|text| text.trim().parse().ok())
}
