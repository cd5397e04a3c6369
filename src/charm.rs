//! The one path of every hook: observe, run handlers until none is due, report status once.

use log::{debug, error, warn};

use crate::handlers::{self, RESOURCES, Run};
use crate::health::{self, Condition, Reason, Verdict};
use crate::juju::leader_data::PEER_ENDPOINT;
use crate::juju::{self, Context, Event, State, Status, Subject};
use crate::reactive::{self, Outcome};
use crate::world::{Ports, World};
use crate::{actions, timer};

/// What a hook calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The usual path, after asking Juju anew for the resources.
    Refresh,
    Converge,
    /// The same, unless this unit's own write caused the hook.
    LeaderDataChanged,
    /// The same on the leader, who clears up after a unit that was removed by force.
    PeerDeparted,
    Leave {
        is_last_chance: bool,
    },
    Nothing,
}

impl Occasion {
    /// `Nothing` for a hook that the charm does not know.
    pub fn of(hook: &str, about_a_unit: bool) -> Self {
        match (hook, hook.split_once("-relation-")) {
            // A forced refresh skips `upgrade-charm`.
            ("install" | "upgrade-charm" | "config-changed", _) => Self::Refresh,
            (
                "start"
                | "update-status"
                | "leader-elected"
                | "leader-settings-changed"
                | "secret-changed",
                _,
            )
            | ("pre-series-upgrade" | "post-series-upgrade" | timer::HOOK, _)
            | (
                _,
                Some(("etcd" | "cni" | "cos-agent" | "nrpe-external-master", _))
                | Some((PEER_ENDPOINT, "created")),
            ) => Self::Converge,
            // Other peer hooks tell a unit nothing, and a cluster has the square of its size of them.
            (_, Some((PEER_ENDPOINT, "changed"))) if !about_a_unit => Self::LeaderDataChanged,
            (_, Some((PEER_ENDPOINT, "departed"))) => Self::PeerDeparted,
            ("stop" | "remove", _) => Self::Leave {
                is_last_chance: hook == "remove",
            },
            _ => Self::Nothing,
        }
    }
}

/// Fails only when Juju will not take the status or an action's result. A status that could not be
/// replaced may be false, and an error state is then the truth.
pub fn dispatch(context: Context, ports: Ports) -> Result<(), juju::Error> {
    let occasion = match &context.event {
        Event::Hook(hook) => Occasion::of(hook, context.remote_unit.is_some()),
        Event::Action(name) => return actions::run(&name.clone(), World::new(context, ports)),
    };
    let mut world = World::new(context, ports);
    match occasion {
        Occasion::Nothing => return Ok(()),
        Occasion::LeaderDataChanged if world.is_leader() == Ok(true) => return Ok(()),
        Occasion::PeerDeparted if world.is_leader() != Ok(true) => return Ok(()),
        Occasion::Converge if world.is_hook_about_a_stranger() => return Ok(()),
        Occasion::Leave { is_last_chance } => {
            handlers::removal::leave(&mut world, is_last_chance);
            let status = Status {
                state: State::Maintenance,
                message: "Leaving this machine".into(),
            };
            return world.juju().status_set(Subject::Unit, &status);
        }
        Occasion::Refresh => RESOURCES
            .iter()
            .for_each(|name| world.forget_resource(name)),
        Occasion::Converge | Occasion::LeaderDataChanged | Occasion::PeerDeparted => {}
    }
    let table = handlers::table_for(&world);
    let run = reactive::converge(&mut world, table);
    report(&mut world, &run)
}

/// What the handlers met with, and what is true now.
pub fn verdict(world: &World, run: &Run) -> Verdict {
    let mut verdict = health::examine(world);
    for (name, outcome) in &run.outcomes {
        match outcome {
            // The charm converges without its timer, only more slowly.
            Outcome::Failed(Condition { detail: why, .. }) | Outcome::Unsettled(why)
                if *name == timer::HANDLER =>
            {
                verdict.conditions.push(Reason::NoTimer.with(why));
            }
            Outcome::Done(notes) | Outcome::Due(_, notes) => {
                verdict.conditions.extend(notes.iter().cloned())
            }
            Outcome::Waiting(trouble) | Outcome::Failed(trouble) => {
                verdict.conditions.push(trouble.clone())
            }
            Outcome::Unsettled(what) => verdict.conditions.push(Reason::Unsettled.with(what)),
            Outcome::Guarded(_) => {}
        }
    }
    // A guard takes a question that Juju did not answer for a no, which would otherwise go unsaid.
    verdict.conditions.extend(
        [world.is_leader().err(), world.leader_data().err()]
            .into_iter()
            .flatten(),
    );
    verdict
}

/// Saves the flags, sets the alarm, and tells Juju how things stand.
pub fn report(world: &mut World, run: &Run) -> Result<(), juju::Error> {
    for (name, outcome) in &run.outcomes {
        match outcome {
            Outcome::Failed(trouble) => warn!("{name} failed: {trouble}"),
            Outcome::Unsettled(what) => error!("{name} does not settle: {what}"),
            Outcome::Waiting(trouble) => debug!("{name}: {trouble}"),
            Outcome::Guarded(unmet) => debug!("{name} waits for {unmet}"),
            Outcome::Done(_) | Outcome::Due(..) => {}
        }
    }
    let mut unit = verdict(world, run);
    unit.conditions.extend(
        [
            world.save_leader_data().err(),
            world.save_store().err(),
            world.save_history(false).err(),
        ]
        .into_iter()
        .flatten(),
    );
    // A status is soon replaced. The log keeps what needed a person.
    let needs_a_person =
        |at: &&Condition| unit.state_of(at) == State::Blocked || at.reason == Reason::ConfigWarning;
    unit.ranked()
        .into_iter()
        .filter(needs_a_person)
        .for_each(|condition| warn!("{condition}"));
    let application = (world.is_leader() == Ok(true)).then(|| unit.clone().with_cluster(world));
    let whole = application.as_ref().unwrap_or(&unit);
    if let Some(Ok(Some(effect))) = application.as_ref().map(|it| it.handover(world))
        && let Err(failure) = world.carry_out(&effect)
    {
        warn!("a new leader would not know since when conditions have held: {failure}");
    }

    // The alarm is set before the status and cleared after it, so that a kill in between leaves a
    // timer to set the status.
    let pending = pending(whole);
    if !pending.is_empty() {
        set_alarm(world, &pending);
    }
    world.juju().status_set(Subject::Unit, &unit.status())?;
    if let Some(application) = &application {
        set_application_status(world, &application.status())?;
    }
    if pending.is_empty() {
        set_alarm(world, &pending);
    }
    if let Err(failure) = whole.remember(world).and(world.save_last_hook()) {
        warn!("the timer cannot follow this unit's health: {failure}");
    }
    Ok(())
}

fn set_application_status(world: &mut World, status: &Status) -> Result<(), juju::Error> {
    // Juju derives the application's status from the units' until one is set, and never again. An
    // earlier charm sets none, so after a refresh back to it ours would stand for good.
    if world.context.may_refresh_back() {
        return Ok(());
    }
    match world.juju().status_set(Subject::Application, status) {
        Err(_) if world.is_still_leader() == Ok(false) => Ok(()),
        outcome => outcome,
    }
}

fn pending(verdict: &Verdict) -> Vec<Condition> {
    let conditions = verdict.ranked();
    // Without etcd nothing can move, and its relation comes with a hook.
    let is_stuck = conditions
        .iter()
        .any(|at| at.reason == Reason::NoEtcdRelation);
    conditions
        .into_iter()
        .filter(|at| at.reason.is_pending() && !is_stuck)
        // Past its grace period it waits for a person, and the timer's own check sees it end.
        .filter(|at| verdict.state_of(at) == at.reason.state() || at.reason.needs_juju())
        .cloned()
        .collect()
}

fn set_alarm(world: &mut World, pending: &[Condition]) {
    let effects = timer::schedule(world, pending);
    if let Err(failure) = effects.and_then(|effects| {
        effects
            .iter()
            .try_for_each(|effect| world.carry_out(effect).map(drop))
    }) {
        warn!("pending work will wait for the next hook: {failure}");
    }
}
