//! The systemd timer that checks health between hooks, which `update-status` is too slow for.
//!
//! It starts a service twice a minute, which runs `charm::watch`. A hook that ends with work pending
//! also leaves an alarm, and the service has Juju run a hook when that is due.

mod alarm;

use std::path::Path;

use jiff::SignedDuration;

pub use alarm::{Alarm, LONGEST_WAIT};

use crate::condition::{Condition, Seen};
use crate::world::systemd::{self, SystemdUnit};
use crate::world::{Effect, Plan, World};

pub const PERIOD: SignedDuration = SignedDuration::from_secs(30);
/// In seconds, around `PERIOD`. Units that were deployed together would otherwise read together.
const JITTER: i64 = 4;

fn service_and_timer(world: &World) -> [SystemdUnit; 2] {
    let name = |suffix| format!("calico-charm-{}.{suffix}", world.unit().slug());
    ["service", "timer"].map(|suffix| SystemdUnit(name(suffix).into()))
}

pub fn install(world: &World) -> Seen<Plan> {
    let (unit, program) = (world.unit(), world.files().program());
    let [service, timer] = service_and_timer(world);
    let service_text = format!(
        "[Unit]\nDescription=Health and pending work of the Juju unit {unit}\nStartLimitInterval=0\n\n\
         [Service]\nType=oneshot\nExecStart={} wake {unit}\n",
        program.display()
    );
    let timer_text = format!(
        "[Unit]\nDescription=Check the health of the Juju unit {unit}\n\n\
         [Timer]\nOnActiveSec={period}\nOnUnitInactiveSec={period}\nRandomizedDelaySec={JITTER}\nAccuracySec=1\n\n\
         [Install]\nWantedBy=timers.target\n",
        period = PERIOD.as_secs() - JITTER / 2
    );
    let original = world.charm_program()?;
    let plan = Plan::for_inputs(&(world.stat(&original)?, &service_text, &timer_text));
    let lacks_copy = !world.has_file(&program)?;
    let (from, to) = (original, program);
    let copy = Effect::CopyFile { from, to };
    let plan = plan
        .repair(lacks_copy.then(|| copy.clone()))
        .repair(service.install(world, &service_text)?)
        .repair(timer.install(world, &timer_text)?)
        .once([copy]);
    // After a refresh the service may still run the last program, which can wait an hour for a
    // call that Juju lost.
    let may_be_running = world.has_file(world.files().last_hook())?;
    let plan = timer.keep_started(world, plan, &["enable --now"])?;
    Ok(plan.once(may_be_running.then(|| service.systemctl("restart --no-block"))))
}

pub fn ask_ahead(world: &World) {
    let [_, timer] = service_and_timer(world);
    timer.ask_ahead(world);
}

pub fn is_started(world: &World) -> Seen<bool> {
    let [_, timer] = service_and_timer(world);
    timer.is_started(world)
}

/// What sets the alarm for these conditions, or clears it if there are none.
pub fn schedule(world: &World, pending: &[Condition]) -> Seen<Vec<Effect>> {
    let path = world.files().alarm();
    if pending.is_empty() {
        return world.removals([path]);
    }
    let alarm = Alarm::after(world.state(&path), pending, world.now());
    Ok(vec![Effect::write_state(path, &alarm)])
}

/// Has the service look at the alarm before the timer would. It is not waited for: the service
/// needs the machine lock, which this hook holds.
pub fn start(world: &World) -> Effect {
    let [service, _] = service_and_timer(world);
    service.systemctl("start --no-block")
}

/// Ends the service, so only a hook may do it. The timer stops first, or it could start another.
pub fn stop(world: &World) -> Seen<Vec<Effect>> {
    let [service, timer] = service_and_timer(world);
    if !timer.is_installed(world)? {
        return Ok(Vec::new());
    }
    Ok(vec![
        timer.systemctl("disable --now"),
        service.systemctl("stop"),
        service.forget_failure(),
    ])
}

/// Removes the timer with all that it reads: the unit's own folder.
pub fn remove_files(world: &World) -> Seen<Vec<Effect>> {
    let [service, timer] = service_and_timer(world);
    let disable = timer.systemctl("disable --now");
    let mut effects = Vec::from_iter(timer.is_installed(world)?.then_some(disable));
    effects.extend(world.removals([timer.path(), service.path()])?);
    effects.push(systemd::reload());
    let files = world.files();
    effects.extend(world.removals([files.entry_wanted(), files.in_memory(), files.folder()])?);
    let parent = files
        .folder()
        .parent()
        .map(Path::to_path_buf)
        .unwrap_or_default();
    if world
        .list_files(&parent)?
        .iter()
        .all(|name| *name == world.unit().slug())
    {
        effects.extend(world.removals([parent])?);
    }
    Ok(effects)
}
