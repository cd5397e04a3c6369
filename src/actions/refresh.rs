//! The actions around a refresh or a change of release.

use super::common::{Params, Results, perform_as_leader, results};
use crate::calico::Release;
use crate::calico::stage::UpgradePath;
use crate::charm::hook;
use crate::charm::options::Config;
use crate::charm::verdict::Assessment;
use crate::cluster::records::rollout_record;
use crate::cluster::{self, Operation};
use crate::config::{self, text};
use crate::features::report;
use crate::features::rollout::{self, Step};
use crate::juju::State;
use crate::words::{name_some, texts};
use crate::world::Executor;

/// Fails with all that would stand in a rollout's way.
pub fn check(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let verdict = Assessment::of(world).unit;
    let conditions = verdict.ranked().into_iter();
    let mut obstacles = texts(conditions.filter(|each| each.reason.state() != State::Active));
    // Any unit can be asked, so it looks itself at what the leader's status has of the others.
    let others = report::check_other_units(world).err();
    obstacles.extend(
        others
            .filter(|why| !why.reason.hides_others() || obstacles.is_empty())
            .map(|why| why.to_string()),
    );
    obstacles.dedup();
    match cluster::without_ready_agent(world) {
        Ok(nodes) if nodes.is_empty() => {}
        Ok(nodes) => obstacles.push(format!("calico-node is not ready on {}", name_some(nodes))),
        Err(unknown) if obstacles.is_empty() => return Err(unknown.into()),
        Err(_) => {}
    }
    if obstacles.is_empty() && Operation::Rollout.is_under_way(world)? {
        obstacles.push("A rollout is under way".into());
    }
    if !obstacles.is_empty() {
        return Err(format!("Not ready for a refresh. {}", obstacles.join(". ")).into());
    }
    let release = cluster::rollout(world)?.active.release;
    let advice = format!(
        "Ready for a refresh. Every agent runs {release}; until a later release has rolled out, release={release} goes back to it"
    );
    Ok(results([("result", vec![advice])]))
}

pub fn resume(executor: &mut Executor, params: &Params) -> Results {
    const CHECK_HEALTH: &str = "check-health-of-refreshed-units";
    let world = executor.world();
    let mut record = cluster::rollout(world)?;
    let agents = rollout::agents(world)?;
    let mut progress = rollout::progress(world, &record, &agents)?;
    let result = match rollout::next_step(world, &progress, &agents)? {
        Step::Paused => "The rollout goes on".into(),
        Step::Halt { node, .. } if params.switch(CHECK_HEALTH) == Some(false) => {
            progress.pass_over(&node);
            format!("The rollout goes on without {node}")
        }
        Step::Halt { node, cause } => {
            let way = format!("To go on all the same, pass {CHECK_HEALTH}=false");
            return Err(format!("The rollout halted at {node}: {cause}. {way}").into());
        }
        _ => return Err("No rollout is paused".into()),
    };
    (progress.resumed_after, progress.held_by) = (progress.turns, None);
    record.progress = Some(progress);
    let write = rollout_record(world)?.put(&record);
    perform_as_leader(executor, "resume-refresh", write)?;
    if cluster::rollout(executor.world())? != record {
        return Err("The rollout has moved on meanwhile; look at the status".into());
    }
    hook::converge_and_report(executor)?;
    Ok(results([("result", vec![result])]))
}

/// It works with no cluster too, and then lacks `running` and `reachable`.
pub fn list_versions(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let running = cluster::rollout(world).map(|rollout| {
        match rollout
            .finished
            .map(|stage| stage.release)
            .filter(|old| *old != rollout.active.release)
        {
            Some(old) => format!("{old}, being upgraded to {}", rollout.active.release),
            None => rollout.active.release.to_string(),
        }
    });
    let reachable = cluster::upgrade_path(world).map(UpgradePath::reachable);
    let others = "For any other release, set image-registry=quay.io, where Calico publishes its images, \
                  or copy from there to your own registry the images that list-images names";
    Ok(results([
        ("running", texts(running)),
        (
            "reachable",
            texts(Release::spans(&reachable.unwrap_or_default())),
        ),
        ("calico-versions", texts(Release::supported().rev())),
        ("mirrored-by-canonical", texts(Release::MIRRORED)),
        ("other-versions", texts([others])),
    ]))
}

/// The images in use, and those of each stage ahead.
pub fn list_images(executor: &mut Executor, params: &Params) -> Results {
    let world = executor.world();
    let mut config = world.options::<Config>()?.clone();
    let release = config::release(&text::tidy(params.text("release")));
    if let Some(release) = release.map_err(|cause| format!("Invalid release: {cause}"))? {
        config.images.release = Some(release);
        if let Ok(Some(refusal)) = rollout::validate(world, &config) {
            return Err(format!("Invalid {}", refusal.detail).into());
        }
    }
    Ok(results([(
        "images",
        rollout::images_to_mirror(world, &config)?,
    )]))
}
