//! Running things on units, waiting for their hooks, and stopping their agents.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use juju_standin::{
    ActionResult, Bag, Level, LogLine, Machine as _, MachineId, Run, RunKind, Version,
};
use serde_json::{Map, Value};

use super::applications::assignments;
use super::status::{application_of, entries, text};
use super::{Controller, Journal};
use crate::lab::poll::poll;
use crate::lab::{Machine, lock};

/// Nothing tells that no hook is due, so this long without one counts as that.
const QUIET: Duration = Duration::from_secs(3);
/// Juju 4 polls its database for changes, every 10 s once it has found none for a while.
const QUIET_ON_JUJU_4: Duration = Duration::from_secs(11);

fn agent_service(machine: MachineId) -> String {
    format!("jujud-machine-{machine}")
}

impl Controller {
    fn machine(&self, id: MachineId) -> Result<Arc<Machine>> {
        let machine = lock(&self.machines).get(id).cloned();
        machine.with_context(|| format!("machine {id} not found"))
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        let machines = lock(&self.machines).clone();
        let mut journal = lock(&self.journal);
        for (id, machine) in machines.iter().enumerate() {
            journal.catch_up(id, &machine.root());
        }
        journal
    }

    pub fn runs(&self) -> Vec<Run> {
        self.journal().runs.clone()
    }

    pub fn debug_log(&self, at_least: Level) -> Vec<LogLine> {
        let mut log = self.journal().log.clone();
        log.retain(|line| line.level >= at_least);
        log.sort_by_key(|line| line.time);
        log
    }

    pub fn run_unattended(&self) -> Result<()> {
        self.release_hooks()?;
        let reset = "update-status-hook-interval,automatically-retry-hooks";
        self.run(&["model-config", "--reset", reset]).map(drop)
    }

    pub fn hold_hooks(&self) -> Result<()> {
        let spare = *lock(&self.spare_machine);
        let machines = lock(&self.machines).clone().into_iter().enumerate();
        for (_, machine) in machines.filter(|(id, _)| Some(*id) != spare) {
            // The lock is the client's own, and `cat` keeps it for as long as the pipe is open.
            let hold =
                r#"exec 3<&0 4>&1; "$0" --no-context "echo >/proc/$$/fd/4; cat /proc/$$/fd/3""#;
            let mut holder = machine.command("sh");
            holder.args(["-c", hold, self.version().exec_program()]);
            let mut holder = holder
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?;
            let said = holder.stdout.take().context("no pipe from the holder")?;
            let is_held = BufReader::new(said).read_line(&mut String::new())? > 0;
            ensure!(is_held, "cannot take the lock of {}", machine.hostname());
            lock(&self.holders).push(holder);
        }
        Ok(())
    }

    fn release_hooks(&self) -> Result<()> {
        for mut holder in lock(&self.holders).drain(..) {
            // Waiting closes the pipe first.
            holder.wait()?;
            self.note_change();
        }
        Ok(())
    }

    /// Gives the hooks that have ended since it was last called.
    pub fn settle(&self) -> Result<Vec<Run>> {
        self.release_hooks()?;
        poll("no hook runs", || Ok(self.is_idle()?.then_some(())))?;
        Ok(self.journal().take_new_hooks())
    }

    fn quiet(&self) -> Duration {
        match self.version() {
            Version::V4_0 => QUIET_ON_JUJU_4,
            _ => QUIET,
        }
    }

    fn is_idle(&self) -> Result<bool> {
        let quiet = self.quiet();
        let is_quiet = || (self.journal().last_activity).is_none_or(|it| it.elapsed() > quiet);
        if !is_quiet() {
            return Ok(false);
        }
        for unit in self.all_units()? {
            let is_busy = unit.shown["juju-status"]["current"] == "allocating"
                || self.journal().is_running_a_hook(&unit.name);
            if is_busy && !self.is_paused(self.machine_of(&unit.name)?)? {
                return Ok(false);
            }
        }
        Ok(is_quiet())
    }

    /// Juju has no command that makes the hook due, so it is run as an operator would.
    pub fn update_status(&self, target: &str) -> Result<()> {
        self.settle()?;
        for unit in self.units_of(application_of(target)) {
            let is_meant = !target.contains('/') || unit.name == target;
            if is_meant && !self.is_paused(self.machine_of(&unit.name)?)? {
                let run = self.exec(
                    &unit.name,
                    "JUJU_DISPATCH_PATH=hooks/update-status ./dispatch",
                )?;
                ensure!(
                    run.failure.is_none(),
                    "update-status failed: {}",
                    run.stderr
                );
            }
        }
        Ok(())
    }

    /// Through the machine's `juju-exec`, which is quicker than the client's `juju exec`.
    pub fn exec(&self, unit: &str, script: &str) -> Result<Run> {
        self.release_hooks()?;
        let unit = self.unit(unit)?.name;
        let machine = self.machine(self.machine_of(&unit)?)?;
        let (earlier, clock) = (self.journal().runs.len(), Instant::now());
        let mut command = machine.command(self.version().exec_program());
        let output = command.args(["-u", &unit, script]).output()?;
        let (duration, stderr) = (clock.elapsed(), String::from_utf8_lossy(&output.stderr));
        *lock(&self.status) = None;
        let run = self.run_since(earlier, &unit, RunKind::Exec);
        let mut calls = run.iter().flat_map(|run| &run.calls);
        if calls.any(|call| ["leader-set", "relation-set"].contains(&&*call.tool)) {
            self.note_change();
        }
        Ok(Run {
            name: script.into(),
            exit_code: output.status.code(),
            failure: (!output.status.success()).then(|| output.status.to_string()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            duration,
            stderr: stderr.to_string(),
            ..run.with_context(|| stderr.to_string())?
        })
    }

    /// The agent logs the end of a run a moment after its caller has the answer.
    fn run_since(&self, earlier: usize, unit: &str, kind: RunKind) -> Result<Run> {
        let deadline = Instant::now() + QUIET;
        while Instant::now() < deadline {
            let is_it = |run: &&Run| run.unit == unit && run.kind == kind;
            if let Some(run) = self.journal().runs[earlier..].iter().rfind(is_it) {
                return Ok(run.clone());
            }
            thread::sleep(Duration::from_millis(20));
        }
        bail!("the agent of {unit} is not running")
    }

    pub fn run_action(&self, unit: &str, action: &str, params: Value) -> Result<ActionResult> {
        self.release_hooks()?;
        let (unit, earlier) = (self.unit(unit)?.name, self.journal().runs.len());
        let verb = match self.version() {
            Version::V2_9 => "run-action",
            _ => "run",
        };
        let mut command = self.command(&self.sandbox.path(""));
        command.args([verb, &unit, action, "--wait=15m", "--format=json"]);
        if !params.is_null() {
            command
                .arg("--params")
                .arg(self.sandbox.write("params.json", params.to_string())?);
        }
        let output = command.output()?;
        *lock(&self.status) = None;
        let tasks: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let refusal = || String::from_utf8_lossy(&output.stderr).into_owned();
        let (_, task) = entries(&tasks).next().with_context(refusal)?;
        let log = task["log"].as_array().into_iter().flatten();
        Ok(ActionResult {
            failure: (task["status"] != "completed").then(|| text(&task["message"])),
            results: task["results"]
                .as_object()
                .cloned()
                .unwrap_or_else(Map::new),
            log: log.map(text).collect(),
            run: (self.run_since(earlier, &unit, RunKind::Action))
                .with_context(|| text(&task["message"]))?,
        })
    }

    pub fn leader_settings(&self, app: &str) -> Result<Bag> {
        let run = self.exec(&format!("{app}/leader"), "leader-get --format=json")?;
        serde_json::from_str(&run.stdout).context(run.stderr)
    }

    pub fn set_leader_settings(&self, app: &str, settings: &[(&str, &str)]) -> Result<()> {
        let pairs = assignments(settings);
        let pairs = shlex::try_join(pairs.iter().map(String::as_str))?;
        let run = self.exec(&format!("{app}/leader"), &format!("leader-set {pairs}"))?;
        ensure!(run.failure.is_none(), "{}", run.stderr);
        Ok(())
    }

    /// Juju cannot be told who is to lead. The other agents stop until the lease has run out, a minute.
    pub fn set_leader(&self, unit: &str) -> Result<()> {
        let app = application_of(unit);
        let leads = || self.leader(app).as_deref() == Some(unit);
        if leads() {
            return Ok(());
        }
        let mut others = Vec::new();
        for other in self.units(app) {
            if other != unit && !self.is_paused(self.machine_of(&other)?)? {
                self.pause_agent(&other)?;
                others.push(other);
            }
        }
        poll(&format!("{unit} leads"), || Ok(leads().then_some(())))?;
        others.iter().try_for_each(|it| self.resume_agent(it))
    }

    /// The whole machine's agent stops, between two hooks. A leader is deposed within a minute.
    pub fn pause_agent(&self, unit: &str) -> Result<()> {
        let id = self.machine_of(unit)?;
        self.control_agent(id, "disable --now")
    }

    pub fn resume_agent(&self, unit: &str) -> Result<()> {
        let id = self.machine_of(unit)?;
        self.control_agent(id, "enable --now")?;
        self.await_agent(id)
    }

    pub fn reboot(&self, id: MachineId, restart: impl FnOnce() -> Result<()>) -> Result<()> {
        self.control_agent(id, "stop")?;
        restart()?;
        self.await_agent(id)
    }

    fn control_agent(&self, id: MachineId, verb: &str) -> Result<()> {
        let mut script = format!("systemctl {verb} {}", agent_service(id));
        if lock(&self.holders).is_empty() {
            script = format!("{} --no-context '{script}'", self.version().exec_program());
        }
        self.machine(id)?.exec(&script).map(drop)
    }

    /// Until each unit on the machine takes commands, unless its agent or its hooks are held.
    fn await_agent(&self, id: MachineId) -> Result<()> {
        let machine = self.machine(id)?;
        if !self.is_paused(id)? && lock(&self.holders).is_empty() {
            poll("the machine's agents have started", || {
                for unit in self.all_units()?.iter().filter(|it| it.machine == Some(id)) {
                    let program = self.version().exec_program();
                    machine.exec(&format!("timeout 20 {program} -u {} true", unit.name))?;
                }
                Ok(Some(()))
            })?;
        }
        self.note_change();
        Ok(())
    }

    fn is_paused(&self, id: MachineId) -> Result<bool> {
        let wanted = "etc/systemd/system/multi-user.target.wants";
        let link = format!("{wanted}/{}.service", agent_service(id));
        Ok(!self.machine(id)?.root().join(link).is_symlink())
    }

    pub fn kill_hook(&self, unit: &str) -> bool {
        let kill = format!(
            "kill -KILL $(grep -lsxz JUJU_UNIT_NAME={unit} /proc/[0-9]*/environ | cut -d/ -f3)"
        );
        let machine = self.machine_of(unit).and_then(|id| self.machine(id));
        machine.and_then(|machine| machine.exec(&kill)).is_ok()
    }
}
