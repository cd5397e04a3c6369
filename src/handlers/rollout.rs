//! Gets a change to the agents: images first, then one node, then the rest.

use k8s_openapi::api::core::v1::Pod;

use super::{Plan, workloads};
use crate::calico::manifests::{Manifests, PULLER};
use crate::calico::readiness::Readiness;
use crate::calico::rollout::{self, FETCH_PATIENCE, Fetch, Progress, Scope, Seat, Step};
use crate::calico::steps::Stage;
use crate::datastore::records::{Fetching, Rollout};
use crate::health::{Condition, Reason, Seen, name_some};
use crate::kubernetes::Kind;
use crate::world::{Effect, World};

fn save(world: &World, rollout: &Rollout) -> Seen<Plan> {
    Ok(Plan::default().repair(world.rollout_record()?.put(rollout).map(Effect::Record)))
}

/// Makes the next stage the active one, once its images are on every machine.
pub fn choose_release(world: &World) -> Seen<Plan> {
    let rollout = world.rollout()?;
    let next = world.stages_ahead(world.config()?)?.into_iter().next();
    let Some(next) = next.filter(|next| *next != rollout.active && !rollout.is_migration()) else {
        return save(
            world,
            &Rollout {
                fetching: None,
                ..rollout
            },
        );
    };
    let activated = Rollout {
        active: next.clone(),
        fetching: None,
        progress: None,
        ..rollout.clone()
    };
    // Going back must not depend on a registry. Each agent still waits for its own images.
    if rollout.finished.as_ref() == Some(&next) {
        return save(world, &activated);
    }
    let now = world.host().now();
    let Some(since) = rollout
        .fetching
        .as_ref()
        .filter(|it| it.stage == next)
        .map(|it| it.since)
    else {
        return save(
            world,
            &Rollout {
                fetching: Some(Fetching {
                    stage: next,
                    since: now,
                }),
                ..rollout
            },
        );
    };
    let fetches = world.fetches(&next)?;
    let is_overdue = now.duration_since(since) >= FETCH_PATIENCE
        && fetches.iter().any(|(_, it)| *it == Fetch::Done);
    match fetch_trouble(&next, &fetches) {
        Some(trouble) if trouble.reason == Reason::ImageUnavailable || !is_overdue => {
            Ok(Plan::default().hold(trouble))
        }
        _ => save(world, &activated),
    }
}

fn fetch_trouble(stage: &Stage, fetches: &[(String, Fetch)]) -> Option<Condition> {
    let failure = fetches.iter().find_map(|(node, fetch)| match fetch {
        Fetch::Failed(cause) => Some(Reason::ImageUnavailable.with(format!("{node}: {cause}"))),
        _ => None,
    });
    let pending = Vec::from_iter(
        fetches
            .iter()
            .filter(|(_, it)| *it == Fetch::Pending)
            .map(|(node, _)| node.clone()),
    );
    let waiting =
        || Reason::FetchingImages.with(format!("{} on {}", stage.release, name_some(&pending)));
    failure.or((!pending.is_empty()).then(waiting))
}

/// Runs the puller for as long as some kubelet may lack an image that it will need.
pub fn fetch_images(world: &World) -> Seen<Plan> {
    let rollout = world.rollout()?;
    let is_migrating = world.migration_is_pending()?;
    let stage = rollout.coming();
    let puller = Manifests {
        release: stage.release,
        images: stage.images.clone(),
        ..world.manifests()?
    }
    .puller(&stage.pod_images(world.flavor()));
    let is_running = world
        .object(&Kind::of::<k8s_openapi::api::apps::v1::DaemonSet>().named(PULLER))?
        .is_some();
    // Once it runs it stays to the end, or the proof of what it pulled would go with it.
    let needs_it = |seat: &Seat| {
        seat.is_outdated && !seat.is_down && (is_running || seat.images != Fetch::Done)
    };
    let is_needed = rollout.fetching.is_some()
        || is_migrating
        || (world.uses_daemon_set(stage.release)
            && world.may_have_outdated_agents()?
            && world.seats()?.iter().any(needs_it));
    if !is_needed {
        return Ok(Plan::default().repair(
            puller
                .last()
                .filter(|_| is_running)
                .map(|it| Effect::DeleteObject(it.id.clone())),
        ));
    }
    // The account is another workload's. If it is there it is left as it is, to the handler that owns it.
    let mut wanted = puller;
    if let Some(account) = wanted.first()
        && world.object(&account.id)?.is_some()
    {
        wanted.remove(0);
    }
    let trouble = if is_migrating {
        fetch_trouble(stage, &world.fetches(stage)?)
    } else {
        None
    };
    Ok(Plan::default()
        .repair(workloads::repairs(world, &wanted)?)
        .note(trouble))
}

pub fn roll(world: &World) -> Seen<Plan> {
    if !world.may_have_outdated_agents()? {
        return Ok(Plan::default());
    }
    let (rollout, seats) = (world.rollout()?, world.seats()?);
    let progress = progress(world, &rollout)?;
    let plan = Plan::default();
    let is_upgrade = rollout
        .finished
        .as_ref()
        .is_some_and(|it| it.release != rollout.active.release);
    let count = format!(
        "{} of {} nodes",
        seats
            .iter()
            .filter(|it| !it.is_outdated && it.is_ready)
            .count(),
        seats.len()
    );
    let under_way = match is_upgrade {
        true => Reason::Upgrading.with(format!("{}: {count}", rollout.active.release)),
        false => Reason::Restarting.with(&count),
    };
    match step(world, &progress, &seats)? {
        Step::Advance(progress) => save(
            world,
            &Rollout {
                progress: Some(progress),
                ..rollout
            },
        ),
        Step::Await(pods) => Ok(plan
            .repair(
                pods.iter()
                    .map(|pod| Effect::DeleteObject(Kind::of::<Pod>().named(pod))),
            )
            .hold(under_way)),
        Step::Halt { node, cause } => {
            let back = match rollout.finished.filter(|_| is_upgrade) {
                Some(finished) => format!("set release={} to go back", finished.release),
                None => "undo the change to go back".into(),
            };
            Ok(plan.hold(Reason::RolloutHalted.with(format!("{node}: {cause}; {back}"))))
        }
        Step::AwaitImages { node, failure } => {
            let fetch = failure.map_or(Fetch::Pending, Fetch::Failed);
            let trouble = fetch_trouble(&rollout.active, &[(node, fetch)]);
            // Recorded, so that the wait has a beginning.
            Ok(save(
                world,
                &Rollout {
                    progress: Some(progress),
                    ..rollout
                },
            )?
            .note(trouble))
        }
        Step::Paused => Ok(plan.hold(Reason::RolloutPaused.with(format!(
            "{count} run the new agent, {}",
            rollout.active.release
        )))),
        Step::Hold => Ok(plan),
        Step::Finished => finish(world, rollout, progress, &seats),
    }
}

fn finish(world: &World, rollout: Rollout, progress: Progress, seats: &[Seat]) -> Seen<Plan> {
    // With no agent ready, nothing says that this stage works.
    let works = seats.iter().any(|it| it.is_ready && !it.is_outdated);
    let finished = if works {
        Some(rollout.active.clone())
    } else {
        rollout.finished.clone()
    };
    // A service that missed its turn takes it when its unit is back. Others get a new one.
    let reports = world.reports()?;
    let stays_a_service = |node: &String| {
        !world.uses_daemon_set(rollout.active.release)
            || reports
                .iter()
                .any(|it| it.lacks_kubelet && it.calico_node == *node)
    };
    let mut progress = Progress {
        turn: Vec::new(),
        turns: 0,
        resumed_after: 0,
        ..progress
    };
    // Until one agent has proved the stage, none may restart out of turn, so they all get new ones.
    let is_proved = finished.as_ref() == Some(&rollout.active);
    progress.passed_over.retain(|node| {
        is_proved
            && stays_a_service(node)
            && seats.iter().any(|it| it.node == *node && it.is_outdated)
    });
    let progress = Some(progress).filter(|it| !it.passed_over.is_empty());
    save(
        world,
        &Rollout {
            finished,
            progress,
            ..rollout
        },
    )
}

/// The rollout on record, unless the target has changed since.
pub fn progress(world: &World, rollout: &Rollout) -> Seen<Progress> {
    let target = world.rollout_target()?;
    let on_record = rollout
        .progress
        .clone()
        .filter(|progress| progress.target == target);
    let service = world.service_spec(&rollout.active)?.digest();
    Ok(on_record.unwrap_or_else(|| Progress::new(target, service, world.host().now())))
}

pub fn step(world: &World, progress: &Progress, seats: &[Seat]) -> Seen<Step> {
    let rollout = world.rollout()?;
    let is_leaving_stage = world.stages_ahead(world.config()?)?.first() != Some(&rollout.active)
        && rollout.finished.as_ref() == Some(&rollout.active);
    let is_on_calico_2 = |seat: &Seat| seat.is_outdated && !seat.is_ready && !seat.is_down;
    let scope = match world.readiness()? {
        Readiness::Locked => Scope::Locked,
        // A machine that was down until after the lock was lifted must not wait for its peers either.
        _ if rollout.is_migration() && seats.iter().any(is_on_calico_2) => Scope::Locked,
        _ if rollout.fetching.is_some() || is_leaving_stage => Scope::Urgent,
        _ if rollout
            .finished
            .as_ref()
            .is_some_and(|it| *it != rollout.active) =>
        {
            Scope::OnTrial
        }
        _ => Scope::Every,
    };
    Ok(rollout::step(
        progress,
        seats,
        world.config()?.pace,
        scope,
        world.host().now(),
    ))
}

/// Sets its flag and no more. The change of leader-data wakes the units that have a part to play:
/// all when the stage changes, and those with a service when a turn comes.
pub fn announce(world: &World) -> Seen<Plan> {
    let Some(mut rollout) = world.rollout_record()?.contents else {
        // Not the default digest: that is empty, and Juju drops an empty value.
        return Ok(Plan::for_inputs(&()));
    };
    let concerns_units = rollout.progress.is_some()
        && (!world.uses_daemon_set(rollout.active.release)
            || world
                .reports()?
                .iter()
                .any(|report| report.service.is_some()));
    rollout.progress = rollout.progress.filter(|_| concerns_units);
    Ok(Plan::for_inputs(&rollout))
}
