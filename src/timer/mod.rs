//! Enters the charm between hooks, which `update-status` is too slow for.
//!
//! A systemd timer starts a service twice a minute, which checks health. A hook that ends with work
//! pending also leaves an alarm file, and the service enters the charm when that is due.

mod entry;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::handlers::Plan;
use crate::health::{Condition, Reason, Seen};
use crate::host::paths::UnitFiles;
use crate::host::systemd::unit_path;
use crate::host::{Command, Host};
use crate::juju::{State, UnitName};
use crate::reactive::Digest;
use crate::versioned;
use crate::watch::{self, Look};
use crate::world::{Effect, World};
use entry::enter_charm;

pub const HOOK: &str = "tick";
pub const HANDLER: &str = "install-timer";

const PERIOD: SignedDuration = SignedDuration::from_secs(30);
const SHORTEST_WAIT: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(2);
/// For a locked datastore, which is an outage, and for a secret, whose grant brings no hook.
const LONGEST_WAIT_IF_URGENT: SignedDuration = SignedDuration::from_secs(10);

const VERSION: u32 = 1;
const ORIGINAL_MEMO: &str = "program";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Alarm {
    /// Of the reasons that are pending.
    reasons: Digest,
    /// Since when they have been the same.
    since: Timestamp,
    due: Timestamp,
}

impl Alarm {
    fn read(host: &dyn Host, unit: &UnitName) -> Option<Self> {
        versioned::decode(&host.read(&UnitFiles::of(unit).alarm()).ok()??, VERSION).ok()
    }

    /// The longer nothing changes, the longer the wait.
    fn after(last: Option<Self>, pending: &[Condition], now: Timestamp) -> Self {
        // The details of work in progress tell that it moves. Those of an error may differ each time.
        let gist = |at: &Condition| {
            (
                at.reason,
                (at.reason.state() == State::Maintenance).then(|| at.detail.clone()),
            )
        };
        let reasons = Digest::of(&BTreeSet::from_iter(pending.iter().map(gist)));
        let since = last
            .filter(|last| last.reasons == reasons)
            .map_or(now, |last| last.since.min(now));
        let is_urgent = |at: &Condition| {
            matches!(
                at.reason,
                Reason::UpgradeUnderWay | Reason::SecretUnreadable
            )
        };
        let longest = match pending.iter().any(is_urgent) {
            true => LONGEST_WAIT_IF_URGENT,
            false => LONGEST_WAIT,
        };
        let wait = (now.duration_since(since) / 4).clamp(SHORTEST_WAIT, longest);
        Self {
            reasons,
            since,
            due: now.saturating_add(wait).unwrap_or(now),
        }
    }
}

/// The service's, and the timer's.
fn unit_names(unit: &UnitName) -> [String; 2] {
    ["service", "timer"].map(|suffix| format!("calico-charm-{}.{suffix}", unit.slug()))
}

pub fn install(world: &World) -> Seen<Plan> {
    let (unit, program) = (world.unit(), world.files().program());
    let [service, timer] = unit_names(unit);
    let service_text = format!(
        "[Unit]\nDescription=Health and pending work of the Juju unit {unit}\nStartLimitInterval=0\n\n\
         [Service]\nType=oneshot\nExecStart={} wake {unit}\n",
        program.display()
    );
    let timer_text = format!(
        "[Unit]\nDescription=Check the health of the Juju unit {unit}\n\n\
         [Timer]\nOnActiveSec={period}\nOnUnitInactiveSec={period}\nAccuracySec=1\n\n\
         [Install]\nWantedBy=timers.target\n",
        period = PERIOD.as_secs()
    );
    let lost = |error| Reason::HostFailure.with(format!("cannot find the charm's binary: {error}"));
    let original = match world.host().own_program().map_err(lost)? {
        // Between hooks it is the copy that runs.
        running if running == program => world.memo(ORIGINAL_MEMO).unwrap_or(running),
        running => running,
    };
    world.set_memo(ORIGINAL_MEMO, &original);
    let copy = Effect::CopyFile {
        from: original.clone(),
        to: program.clone(),
    };
    let start = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["enable", "--now", &timer]),
    ];

    // A service that is running has the last program, which may wait an hour for a call that Juju lost.
    let restart = Effect::systemctl(["restart", "--no-block", &service]);
    let restart = world
        .has_file(world.files().last_hook())?
        .then_some(restart);

    let plan = Plan::for_inputs(&(world.stat(&original)?, &service_text, &timer_text))
        .repair((!world.has_file(&program)?).then(|| copy.clone()))
        .repair(world.ensure_file(unit_path(&service), service_text, 0o644)?)
        .repair(world.ensure_file(unit_path(&timer), timer_text, 0o644)?)
        .once([copy]);
    let is_active = world
        .host()
        .run(&Command::new("systemctl", ["is-active", "--quiet", &timer]))
        .is_ok();
    let plan = match is_active {
        true => plan.once(start),
        false => plan.repair(start),
    };
    Ok(plan.once(restart))
}

/// Ends the service, so only a hook may do it. The timer stops first, or it could start another.
pub fn stop(world: &World) -> Seen<Vec<Effect>> {
    let [service, timer] = unit_names(world.unit());
    if !world.has_file(unit_path(&timer))? {
        return Ok(Vec::new());
    }
    Ok(vec![
        Effect::systemctl(["disable", "--now", &timer]),
        Effect::systemctl(["stop", &service]),
        Effect::forget_failure_of(&service),
    ])
}

/// The timer with all that it reads: the unit's own folder.
pub fn remove_files(world: &World) -> Seen<Vec<Effect>> {
    let [service, timer] = unit_names(world.unit());
    let disable = Effect::systemctl(["disable", "--now", &timer]);
    let mut effects = Vec::from_iter(world.has_file(unit_path(&timer))?.then_some(disable));
    effects.extend(world.removals([unit_path(&timer), unit_path(&service)])?);
    effects.push(Effect::systemctl(["daemon-reload"]));
    effects.extend(world.removals([world.files().entry_wanted(), world.files().folder()])?);
    Ok(effects)
}

/// What sets the alarm for these reasons, or clears it if there are none.
pub fn schedule(world: &World, pending: &[Condition]) -> Seen<Vec<Effect>> {
    let path = world.files().alarm();
    if pending.is_empty() {
        return Ok(Vec::from_iter(
            world.has_file(&path)?.then_some(Effect::RemoveFile(path)),
        ));
    }
    let alarm = Alarm::after(
        Alarm::read(world.host(), world.unit()),
        pending,
        world.host().now(),
    );
    let [service, _] = unit_names(world.unit());
    Ok(vec![
        Effect::WriteFile {
            path,
            contents: versioned::encode(&alarm, VERSION),
            mode: 0o600,
        },
        // Never waited for: the service needs the machine lock, which this hook holds.
        Effect::systemctl(["start", "--no-block", &service]),
    ])
}

/// The service.
pub fn wake(
    host: &dyn Host,
    unit: &UnitName,
    look: impl Fn() -> Result<Look, String>,
) -> Result<(), String> {
    ring_alarms(host, unit)?;
    watch::round(look, || enter_charm(host, unit))?;
    ring_alarms(host, unit)
}

/// Stays only while the alarm is due before the timer's next start.
fn ring_alarms(host: &dyn Host, unit: &UnitName) -> Result<(), String> {
    let mut last_rung = None;
    while let Some(Alarm { due, .. }) = Alarm::read(host, unit) {
        let wait = due.duration_since(host.now());
        // No alarm is set further ahead than the longest wait, unless the clock has gone back.
        if wait.is_positive() && wait <= LONGEST_WAIT {
            if wait > PERIOD {
                break;
            }
            std::thread::sleep(Duration::from_millis(500));
        } else if last_rung.replace(due) == Some(due) {
            return Err("the charm ran and left its alarm as it was".into());
        } else {
            enter_charm(host, unit)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_after(seconds: i64, earlier: Reason, now_pending: Reason) -> i64 {
        let first = Alarm::after(None, &[earlier.into()], Timestamp::UNIX_EPOCH);
        let now = Timestamp::from_second(seconds).unwrap();
        Alarm::after(Some(first), &[now_pending.into()], now)
            .due
            .duration_since(now)
            .as_secs()
    }

    #[test]
    fn the_wait_grows_while_nothing_changes_and_starts_over_when_something_does() {
        let (down, locked) = (Reason::EtcdUnreachable, Reason::UpgradeUnderWay);
        assert_eq!(
            [0, 100, 9000].map(|seconds| wait_after(seconds, down, down)),
            [2, 25, 120]
        );
        assert_eq!(wait_after(9000, down, Reason::AgentNotReady), 2);
        assert_eq!(wait_after(9000, locked, locked), 10);
    }
}
