//! The actions around a refresh or a change of release.

use super::{Failure, Results, carry_out, require_leader, results};
use crate::calico::Release;
use crate::calico::rollout::Step;
use crate::charm;
use crate::datastore::records::Rollout;
use crate::handlers::{TABLE, rollout};
use crate::health::name_some;
use crate::juju::{Bag, State};
use crate::reactive::{converge, survey};
use crate::world::{Effect, World};

/// Fails with all that would stand in a rollout's way.
pub fn check(world: &World) -> Results {
    let verdict = charm::verdict(world, &survey(world, TABLE));
    let troubles = verdict
        .ranked()
        .into_iter()
        .filter(|at| at.reason.state() != State::Active);
    let mut obstacles: Vec<String> = troubles.map(ToString::to_string).collect();
    match world.upgrade_stragglers() {
        Ok(nodes) if nodes.is_empty() => {}
        Ok(nodes) => obstacles.push(format!("calico-node is not ready on {}", name_some(&nodes))),
        Err(unknown) if obstacles.is_empty() => return Err(unknown.into()),
        Err(_) => {}
    }
    if obstacles.is_empty() && !world.rollout()?.is_at_rest() {
        obstacles.push("A rollout is under way".into());
    }
    if !obstacles.is_empty() {
        return Err(Failure(format!(
            "Not ready for a refresh. {}",
            obstacles.join(". ")
        )));
    }
    let release = world.rollout()?.active.release;
    let advice = format!(
        "Ready for a refresh. Every agent runs {release}; until a later release has rolled out, release={release} goes back to it"
    );
    Ok(results([("result", vec![advice])]))
}

pub fn resume(world: &mut World, check_health: bool) -> Results {
    require_leader(world)?;
    let record = world.rollout()?;
    let mut progress = rollout::progress(world, &record)?;
    let result = match rollout::step(world, &progress, &world.seats()?)? {
        Step::Paused => "The rollout goes on".into(),
        Step::Halt { node, .. } if !check_health => {
            progress.pass_over(&node);
            format!("The rollout goes on without {node}")
        }
        Step::Halt { node, cause } => {
            let way = "To go on all the same, pass check-health-of-refreshed-units=false";
            return Err(Failure(format!(
                "The rollout halted at {node}: {cause}. {way}"
            )));
        }
        _ => return Err(Failure("No rollout is paused".into())),
    };
    progress.resumed_after = progress.turns;
    let resumed = Rollout {
        progress: Some(progress),
        ..record
    };
    carry_out(
        world,
        "resume-refresh",
        &Vec::from_iter(world.rollout_record()?.put(&resumed).map(Effect::Record)),
    )?;
    if world.rollout()? != resumed {
        return Err(Failure(
            "The rollout has moved on meanwhile; look at the status".into(),
        ));
    }
    let run = converge(world, TABLE);
    charm::report(world, &run)?;
    Ok(results([("result", vec![result])]))
}

pub fn list_versions() -> Bag {
    let others = "For any other release, set image-registry=quay.io, where Calico publishes its images, \
                  or copy from there to your own registry the images that list-images names";
    results([
        (
            "calico-versions",
            Release::supported().rev().map(String::from).collect(),
        ),
        (
            "mirrored-by-canonical",
            Release::MIRRORED.map(String::from).into(),
        ),
        ("other-versions", vec![others.into()]),
    ])
}

/// Those in use, and those of each step ahead.
pub fn list_images(world: &World) -> Results {
    let config = world.config()?;
    // A site mirrors its images before it has a cluster to ask.
    let on_its_own = || {
        let release = config
            .asked_release()
            .unwrap_or(world.flavor().default_release());
        vec![world.likely_image_sources(config).stage(release)]
    };
    let ahead = world.stages_ahead(config).unwrap_or_else(|_| on_its_own());
    let stages = Vec::from_iter(
        world
            .rollout()
            .ok()
            .map(|rollout| rollout.active)
            .into_iter()
            .chain(ahead),
    );
    let mut images: Vec<String> = Vec::new();
    for image in stages
        .iter()
        .flat_map(|stage| stage.images_in_use(world.flavor()))
    {
        if !images.iter().any(|listed| listed == image) {
            images.push(image.into());
        }
    }
    Ok(results([("images", images)]))
}
