//! The life of a systemd unit that the charm installs.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use super::{Effect, Plan, World};
use crate::condition::{Reason, Seen};
use crate::host::systemd::unit_path;
use crate::host::{Command, ReadOnly};

/// Enough to stop a container and clear up after it.
const JOB_PATIENCE: Duration = Duration::from_secs(10);

/// A unit, by its whole name, such as `flannel.service`.
pub struct SystemdUnit(pub Cow<'static, str>);

/// Has systemd read the unit files again.
pub fn reload() -> Effect {
    Effect::Run(Command::new("systemctl", ["daemon-reload"]))
}

/// Removes unit files, with any others that go with them, and has systemd forget the units.
pub fn remove(files: impl IntoIterator<Item = PathBuf>) -> Vec<Effect> {
    let removals = files.into_iter().map(Effect::RemoveFile);
    removals.chain([reload()]).collect()
}

impl SystemdUnit {
    pub const fn named(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    pub fn path(&self) -> PathBuf {
        unit_path(&self.0)
    }

    pub fn is_installed(&self, world: &World) -> Seen<bool> {
        world.has_file(self.path())
    }

    /// `None` if its file has this text already.
    pub fn install(&self, world: &World, text: &str) -> Seen<Option<Effect>> {
        world.ensure_file(self.path(), text, 0o644)
    }

    /// A systemd that does not answer is an error. Taking the unit for stopped would restart it.
    pub fn property(&self, world: &World, name: &str) -> Seen<String> {
        let shown = world.query(&ReadOnly::unit_property(&self.0, name))?;
        let shown = shown.map_err(|failure| Reason::HostFailure.with(failure))?;
        Ok(shown.trim().split_once('=').unwrap_or_default().1.into())
    }

    /// Running, or about to be started again by systemd.
    pub fn is_started(&self, world: &World) -> Seen<bool> {
        let state = self.property(world, "ActiveState")?;
        Ok(!["", "inactive", "failed"].contains(&state.as_str()))
    }

    /// Has systemd asked now, for an `is_started` that is to follow.
    pub fn ask_ahead(&self, world: &World) {
        world
            .host
            .run_ahead(&ReadOnly::unit_property(&self.0, "ActiveState"));
    }

    pub fn is_running(&self, world: &World) -> Seen<bool> {
        Ok(self.property(world, "ActiveState")? == "active")
    }

    /// Adds a reload and these `systemctl` verbs to a plan: as a repair if the unit is stopped, and
    /// else only when the plan's inputs have changed.
    pub fn keep_started(&self, world: &World, plan: Plan, verbs: &[&str]) -> Seen<Plan> {
        Ok(match self.is_started(world)? {
            true => plan.once(self.reload_and(verbs)),
            false => plan.repair(self.reload_and(verbs)),
        })
    }

    pub fn reload_and(&self, verbs: &[&str]) -> Vec<Effect> {
        let steps = verbs.iter().map(|verb| self.systemctl(verb));
        [reload()].into_iter().chain(steps).collect()
    }

    pub fn disable_and_stop(&self) -> [Effect; 3] {
        [
            self.systemctl("disable"),
            self.slow_systemctl("stop"),
            self.forget_failure(),
        ]
    }

    /// Clears the failed state in which a stop leaves a unit whose program dies of the signal.
    pub fn forget_failure(&self) -> Effect {
        // Unlike a name, a pattern may match no unit.
        Self(format!("{}*", self.0).into()).systemctl("reset-failed")
    }

    /// `verb` may have flags, as `enable --now` has.
    pub fn systemctl(&self, verb: &str) -> Effect {
        Effect::Run(self.command(verb))
    }

    /// `systemctl` with more time, for a verb that waits until a service starts or stops.
    pub fn slow_systemctl(&self, verb: &str) -> Effect {
        Effect::Run(self.command(verb).within(JOB_PATIENCE))
    }

    fn command(&self, verb: &str) -> Command {
        Command::new("systemctl", verb.split(' ').chain([&*self.0]))
    }
}
