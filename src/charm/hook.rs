//! The one path of every hook: observe, run handlers until none is due, report status once.

use log::{debug, error, warn};

use super::clock::Saved;
use super::options::Config;
use super::removal;
use super::table::{Run, table_for};
use super::verdict::{Assessment, Verdict};
use crate::condition::{Condition, Reason};
use crate::datastore::Access;
use crate::deadline::Phase;
use crate::features::{datastore, timer, uninstall};
use crate::juju::leader_data::PEER_ENDPOINT;
use crate::juju::{self, RelationId, State, Status, Subject, UnitName};
use crate::reactive::{self, Bookmark, Digest, Outcome};
use crate::world::{CNI, COS_AGENT, Executor, NRPE, TIMER_HOOK, World};

/// What a hook calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookKind {
    /// Run the handlers.
    Converge,
    /// Run them after asking Juju anew for the resources.
    Refresh,
    /// Run them on a follower. On the leader its own write caused the hook.
    LeaderDataChanged,
    /// Run them on the leader, who clears up after a unit that was removed by force.
    PeerDeparted,
    Stop,
    Remove,
    Ignored,
}

impl HookKind {
    pub fn of(hook: &str, is_about_a_unit: bool) -> Self {
        match hook.split_once("-relation-") {
            Some(("etcd" | CNI | COS_AGENT | NRPE, _) | (PEER_ENDPOINT, "created")) => {
                Self::Converge
            }
            Some((PEER_ENDPOINT, "changed")) if !is_about_a_unit => Self::LeaderDataChanged,
            Some((PEER_ENDPOINT, "departed")) => Self::PeerDeparted,
            // Other peer hooks tell a unit nothing, and N units have N² of them.
            Some(_) => Self::Ignored,
            None => match hook {
                // A forced refresh skips `upgrade-charm`.
                "install" | "upgrade-charm" | "config-changed" => Self::Refresh,
                "start" | "update-status" | "secret-changed" | TIMER_HOOK => Self::Converge,
                "leader-elected" | "leader-settings-changed" => Self::Converge,
                "pre-series-upgrade" | "post-series-upgrade" => Self::Converge,
                "stop" => Self::Stop,
                "remove" => Self::Remove,
                _ => Self::Ignored,
            },
        }
    }
}

pub fn run(hook: &str, executor: &mut Executor) -> juju::Result<()> {
    let world = executor.world();
    match HookKind::of(hook, world.context.remote_unit.is_some()) {
        HookKind::Ignored => return Ok(()),
        HookKind::LeaderDataChanged if world.is_leader() == Ok(true) => return Ok(()),
        HookKind::PeerDeparted if world.is_leader() != Ok(true) => return Ok(()),
        HookKind::Converge if is_about_another_machine(world) => return Ok(()),
        kind @ (HookKind::Stop | HookKind::Remove) => {
            removal::leave(executor, kind == HookKind::Remove);
            let (state, message) = (State::Maintenance, "Leaving this machine".into());
            return executor.set_status(Subject::Unit, &Status { state, message });
        }
        HookKind::Converge if hook == "update-status" && confirm_status(executor)? => return Ok(()),
        HookKind::Refresh => executor.forget_resources(),
        HookKind::Converge | HookKind::LeaderDataChanged | HookKind::PeerDeparted => {}
    }
    converge_and_report(executor)
}

/// Sets an active status again if nothing has changed or is due, and says whether it has. Hook tools
/// are most of a hook's cost, so it does not ask again for what Juju runs a hook about.
fn confirm_status(executor: &mut Executor) -> juju::Result<bool> {
    let world = executor.world();
    let is_at_rest = world.has_file(world.files().alarm()) == Ok(false)
        && Saved::read(world).has_only_warnings();
    let look = || executor.look_with_recalled_answers(Assessment::of);
    let Some(found) = is_at_rest.then(look).filter(Assessment::is_as_reported) else {
        return Ok(false);
    };
    executor.world().deadline.enter(Phase::Report);
    set_statuses(executor, &found.unit, found.application.as_ref())?;
    if let Err(failure) = executor.save_store().and(executor.save_last_hook()) {
        warn!("the timer cannot follow this unit's health: {failure}");
    }
    Ok(true)
}

/// Juju 4 runs a subordinate's hooks for every machine's principal, collector and nrpe.
fn is_about_another_machine(world: &World) -> bool {
    let context = &world.context;
    let is_local = |id: &RelationId| [CNI, COS_AGENT, NRPE].contains(&&*id.endpoint);
    let is_elsewhere = |unit: &UnitName| {
        let here = world.neighbour(&unit.application);
        here.is_ok_and(|here| here.as_ref() != Some(unit))
    };
    context.juju_major >= 4
        && context.relation.as_ref().is_some_and(is_local)
        && context.remote_unit.as_ref().is_some_and(is_elsewhere)
}

pub fn converge_and_report(executor: &mut Executor) -> juju::Result<()> {
    let run = converge(executor);
    report(executor, &run)
}

/// For an action that has left work for the handlers: reports how things stand, and sets the alarm.
pub fn leave_to_timer(executor: &mut Executor) -> juju::Result<()> {
    let run = reactive::survey(executor.world(), table_for(executor.world()));
    report(executor, &run)
}

/// Runs the handlers. A hook that brings no news goes on from where the last ran out of time.
pub fn converge(executor: &mut Executor) -> Run {
    const MEMO: &str = "bookmark";
    executor.world().deadline.enter(Phase::Work);
    let last: Option<(Digest, Bookmark)> = executor.take_memo(MEMO);
    let world = executor.world();
    let inputs = |world: &World| {
        let etcd = world.agents_etcd().ok().flatten().map(Access::digest);
        Digest::of(&(world.option_values().ok(), world.is_leader().ok(), etcd))
    };
    let has_no_news = matches!(
        world.context.event.hook(),
        Some(TIMER_HOOK | "update-status")
    );
    let last = last.filter(|(then, _)| has_no_news && *then == inputs(world));
    let table = table_for(world);
    let run = reactive::resume(executor, table, last.map(|(_, bookmark)| bookmark));
    if let Some(bookmark) = &run.bookmark {
        executor.set_memo(MEMO, &(inputs(executor.world()), bookmark));
    }
    run
}

/// Saves the flags, sets the alarm, and tells Juju how things stand.
pub fn report(executor: &mut Executor, run: &Run) -> juju::Result<()> {
    log_outcomes(run);
    let mut unit = Verdict::of(executor.world(), run);
    let deadline = executor.world().deadline.clone();
    deadline.enter(Phase::Report);
    unit.add_unsaved(executor.save_leader_data().err());
    unit.add_unsaved(executor.save_store().err());
    deadline.enter(Phase::Check);
    if uninstall::phase(executor.world()).is_none() {
        unit.add_unsaved(executor.carry_out(datastore::save_restore).err());
    }
    // A status is soon replaced. The log keeps what needed a person.
    for condition in unit.ranked() {
        if unit.state_of(condition) == State::Blocked || condition.reason == Reason::ConfigWarning {
            warn!("{condition}");
        }
    }
    if let Err(failure) = executor.carry_out(|world| unit.tell_others(world)) {
        debug!("the leader does not know how this node's pods fare: {failure}");
    }
    let application = unit.of_application(executor.world());
    let whole = application.as_ref().unwrap_or(&unit);
    if let Some(Ok(share)) = application.as_ref().map(|all| all.share(executor.world()))
        && let Err(failure) = executor.perform_all(share)
    {
        warn!("a new leader would not know since when conditions have held: {failure}");
    }

    // The alarm is set before the status and cleared after it, so that a kill in between leaves a
    // timer to set the status.
    deadline.enter(Phase::Report);
    let pending = pending(whole);
    if !pending.is_empty() {
        set_alarm(executor, &pending);
    }
    set_statuses(executor, &unit, application.as_ref())?;
    if pending.is_empty() {
        set_alarm(executor, &pending);
    }

    let saved = executor.carry_out(|world| whole.save(world));
    forget_unused_secrets(executor);
    if let Err(failure) = saved.and(executor.save_last_hook()) {
        warn!("the timer cannot follow this unit's health: {failure}");
    }
    // Last, since a systemd that hangs takes all the time that is left.
    let start = (!pending.is_empty()).then(|| timer::start(executor.world()));
    if let Err(failure) = executor.perform_all(start) {
        warn!("pending work will wait for the timer: {failure}");
    }
    Ok(())
}

fn log_outcomes(run: &Run) {
    for (name, outcome) in &run.outcomes {
        match outcome {
            Outcome::Failed(condition) => warn!("{name} failed: {condition}"),
            Outcome::Unsettled(what) => error!("{name} does not settle: {what}"),
            Outcome::Waiting(condition) => debug!("{name}: {condition}"),
            Outcome::Guarded(unmet) => debug!("{name} waits for {unmet}"),
            Outcome::Done(_) | Outcome::Due(..) => {}
        }
    }
}

fn set_statuses(
    executor: &mut Executor,
    unit: &Verdict,
    application: Option<&Verdict>,
) -> juju::Result<()> {
    executor.set_status(Subject::Unit, &unit.status())?;
    let Some(application) = application else {
        return Ok(());
    };
    // Juju derives the application's status from the units' until one is set, and never again. An
    // earlier charm sets none, so after a refresh back to it ours would stand for good. Juju 4
    // allows no such refresh.
    let world = executor.world();
    if world.archive.is_for_takeover && world.context.juju_major < 4 {
        return Ok(());
    }
    match executor.set_status(Subject::Application, &application.status()) {
        Err(_) if executor.is_still_leader() == Ok(false) => Ok(()),
        outcome => outcome,
    }
}

/// The conditions for which the timer is to run another hook.
fn pending(verdict: &Verdict) -> Vec<Condition> {
    let mut conditions = verdict.ranked();
    // Without etcd nothing can move, and its relation comes with a hook.
    if conditions
        .iter()
        .any(|each| each.reason == Reason::NoEtcdRelation)
    {
        return Vec::new();
    }
    // Past its grace period a condition waits for a person, and the timer's own check sees it end.
    conditions.retain(|condition @ Condition { reason, .. }| {
        let is_in_grace = verdict.state_of(condition) == reason.state();
        reason.is_pending() && (is_in_grace || reason.needs_juju())
    });
    conditions.into_iter().cloned().collect()
}

fn set_alarm(executor: &mut Executor, pending: &[Condition]) {
    if let Err(failure) = executor.carry_out(|world| timer::schedule(world, pending)) {
        warn!("pending work will wait for the next hook: {failure}");
    }
}

/// Keeps passwords off the disk once the options no longer name their secret.
fn forget_unused_secrets(executor: &mut Executor) {
    let world = executor.world();
    if world.in_force().is_ok_and(|options| options.is_current)
        && let Ok(config) = world.options::<Config>()
    {
        let uris = config.secret_uris();
        executor.forget_secrets_other_than(&uris);
    }
}
