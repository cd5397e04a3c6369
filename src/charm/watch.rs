//! What the timer does between hooks. It checks health without Juju, and so without the machine's
//! lock, and has Juju run a hook only when there is cause.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use log::{info, warn};
use serde::{Deserialize, Serialize};

use super::entry::enter_charm;
use super::prove::gather_evidence;
use super::verdict::Assessment;
use crate::condition::Seen;
use crate::deadline::Phase;
use crate::features::datastore;
use crate::features::timer::{Alarm, LONGEST_WAIT, PERIOD};
use crate::host::Host;
use crate::juju::UnitName;
use crate::paths::UnitFiles;
use crate::reactive::Digest;
use crate::world::{Effect, Executor, read_state};

pub const NO_HOOK_YET: &str = "no hook of this unit has left its state files";
/// After hooks have left a cause as it was, the timer runs no other for it for this long.
const BACK_OFF: SignedDuration = SignedDuration::from_mins(5);

/// A cause that hooks were run for, and that is still there.
#[derive(Serialize, Deserialize)]
struct Unresolved {
    #[serde(rename = "news")]
    cause: Digest,
    at: Timestamp,
}

/// The digest of what a hook would change: the status, or work that is due. `None` if nothing.
fn cause_for_hook(assessment: &Assessment) -> Option<Digest> {
    let cause = || Digest::of(&(assessment.whole().digest(), assessment.run.due()));
    (!assessment.is_as_reported()).then(cause)
}

/// One run of the timer's service. `open` gives the world afresh, or `None` before any hook.
pub fn wake(
    host: &dyn Host,
    unit: &UnitName,
    open: impl Fn() -> Option<Executor>,
) -> Result<(), String> {
    let ring = || {
        // The hook may be waiting for just this.
        open().map(|mut executor| gather_evidence(&mut executor));
        enter_charm(host, unit)
    };
    ring_alarms(host, unit, ring)?;
    check_health(&open, || enter_charm(host, unit))?;
    ring_alarms(host, unit, ring)
}

/// Calls `run_hook` if a hook would set another status or do some work.
pub fn check_health(
    open: impl Fn() -> Option<Executor>,
    mut run_hook: impl FnMut() -> Result<(), String>,
) -> Result<(), String> {
    let Some(mut executor) = open() else {
        return run_hook();
    };
    if gather_evidence(&mut executor) {
        executor = open().ok_or(NO_HOOK_YET)?;
    }
    let assessment = Assessment::of(executor.world());
    let (world, path) = (executor.world(), executor.world().files().last_entry());
    world.deadline.enter(Phase::Report);
    let log_failure = |saved: Seen<()>| saved.unwrap_or_else(|failure| warn!("{failure}"));
    let Some(cause) = cause_for_hook(&assessment) else {
        log_failure(executor.carry_out(datastore::save_checkpoint));
        log_failure(executor.perform_all([Effect::RemoveFile(path)]));
        return Ok(());
    };
    let is_recent =
        |last: &Unresolved| (SignedDuration::ZERO..BACK_OFF).contains(&world.age_of(last.at));
    if world
        .state(&path)
        .filter(is_recent)
        .is_some_and(|last| last.cause == cause)
    {
        return Ok(());
    }
    let (status, due) = (assessment.whole().status(), assessment.run.due());
    info!("entering the charm: {status}; due: {due:?}");
    // It takes a second hook to read back what the first wrote to a relation.
    for _ in 0..2 {
        run_hook()?;
        executor = open().ok_or(NO_HOOK_YET)?;
        let assessment = Assessment::of(executor.world());
        executor.world().deadline.enter(Phase::Report);
        if cause_for_hook(&assessment).as_ref() != Some(&cause) {
            log_failure(executor.perform_all([Effect::RemoveFile(path)]));
            return Ok(());
        }
    }
    let at = executor.world().now();
    log_failure(executor.carry_out(|world| world.ensure_state(&path, &Unresolved { cause, at })));
    Ok(())
}

/// Stays only while the alarm is due before the timer's next start.
fn ring_alarms(
    host: &dyn Host,
    unit: &UnitName,
    ring: impl Fn() -> Result<(), String>,
) -> Result<(), String> {
    let (mut last_rung, mut earliest) = (None, Timestamp::MAX);
    while let Some(Alarm { due, .. }) = read_state(host, &UnitFiles::of(unit).alarm()) {
        // Each hook sets the alarm anew, so a stream of hooks would put off the evidence for ever.
        earliest = earliest.min(due);
        let wait = earliest.duration_since(host.now());
        // No alarm is set further ahead than the longest wait, unless the clock has gone back.
        if wait.is_positive() && wait <= LONGEST_WAIT {
            if wait > PERIOD {
                break;
            }
            host.sleep(Duration::from_millis(500));
        } else if last_rung.replace(due) == Some(due) {
            return Err("the charm ran and left its alarm as it was".into());
        } else {
            ring()?;
            earliest = Timestamp::MAX;
        }
    }
    Ok(())
}
