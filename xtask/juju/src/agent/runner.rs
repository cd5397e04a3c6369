//! Unpacks charms and runs their code. The caller holds the machine lock.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use rustix::process::Pid;

use super::context::{ActionOutput, Context, Job};
use super::hook::Hook;
use super::scheduler::Step;
use super::{environment, host};
use crate::charm::Role;
use crate::state::State;
use crate::{Level, Machine, Model, Run, RunKind};

/// How long to wait for the end of the output, which a daemon that the hook started can hold open for ever.
const OUTPUT_GRACE: Duration = Duration::from_secs(1);

struct Launch {
    context_id: String,
    env: BTreeMap<String, String>,
    /// `None` for a hook that the charm does not have.
    child: Option<io::Result<Child>>,
}

impl Model {
    /// Takes the unit's steps up to and including its next hook.
    pub(crate) fn advance(&self, unit: &str) -> Result<Option<Run>> {
        loop {
            let step = self.state().next_step(unit);
            match step {
                None => return Ok(None),
                Some(Step::Unpack) => self.change(|state| unpack(state, unit))?,
                Some(Step::Run(Hook::LeaderElected)) if !self.state().is_leader(unit) => {
                    self.skip_hook(unit, Hook::LeaderElected)?
                }
                Some(Step::Run(hook)) => return self.run_hook(unit, hook).map(Some),
            }
        }
    }

    pub(crate) fn skip_hook(&self, unit: &str, hook: Hook) -> Result<()> {
        self.change(|state| {
            let attempt = state.begin_hook(unit, hook)?;
            state.complete_hook(unit, attempt)
        })
    }

    fn run_hook(&self, unit: &str, hook: Hook) -> Result<Run> {
        let (attempt, launch) = self.change(|state| {
            let attempt = state.begin_hook(unit, hook.clone())?;
            anyhow::Ok((attempt, launch(state, unit, Job::Hook(hook))?))
        })?;
        let (run, _) = self.supervise(unit, launch, |state, run| match &run.failure {
            Some(_) if run.exit_code.is_none() && state.quirks.killed_hook_is_requeued => {
                state.unit_mut(unit)?.agent.queued = Some(attempt.hook);
                Ok(())
            }
            Some(reason) => state.fail_hook(unit, attempt, reason),
            None => {
                state.log(
                    unit,
                    Level::Info,
                    "uniter",
                    format!("ran {:?} hook", run.name),
                );
                if attempt.hook == Hook::last(state.version) {
                    host::remove_unit(&state.host_of(unit)?.machine.root(), unit)?;
                }
                state.complete_hook(unit, attempt)
            }
        })?;
        Ok(run)
    }

    /// Runs an action or a command. Its failure does not put the unit in error.
    pub(crate) fn run_job(&self, unit: &str, job: Job) -> Result<(Run, ActionOutput)> {
        let launch = self.change(|state| {
            let agent = &state.unit(unit)?.agent;
            ensure!(
                !agent.paused && !agent.removed && !state.shut_down,
                "the agent of {unit} is not running"
            );
            launch(state, unit, job)
        })?;
        self.supervise(unit, launch, |_, _| Ok(()))
    }

    /// Waits for the process, then commits, records and calls `conclude` in one change.
    fn supervise(
        &self,
        unit: &str,
        launch: Launch,
        conclude: impl FnOnce(&mut State, &Run) -> Result<()>,
    ) -> Result<(Run, ActionOutput)> {
        let Launch {
            context_id,
            env,
            child,
        } = launch;
        let (started, clock) = (Timestamp::now(), Instant::now());
        // A command's output goes to its caller alone.
        let log_source = env
            .get("JUJU_DISPATCH_PATH")
            .and_then(|path| path.rsplit('/').next());
        let (mut stdout, mut stderr) = (None, None);
        let status = child.map_or(Ok(ExitStatus::default()), |child| {
            let mut child = child?;
            stdout = child
                .stdout
                .take()
                .map(|pipe| self.follow(pipe, unit, log_source, Level::Debug));
            stderr = child
                .stderr
                .take()
                .map(|pipe| self.follow(pipe, unit, log_source, Level::Warning));
            child.wait()
        });
        let duration = clock.elapsed();
        if let Some(context) = self.state().contexts.get_mut(&context_id) {
            context.process_group = None;
        }
        let deadline = Instant::now() + OUTPUT_GRACE;
        let [stdout, stderr] = [stdout, stderr].map(|lines| {
            lines
                .map(|lines| collect(&lines, deadline))
                .unwrap_or_default()
        });

        self.change(|state| {
            let Context {
                job,
                calls,
                pending,
                action,
                ..
            } = state
                .contexts
                .remove(&context_id)
                .context("the context is gone")?;
            let exit_code = status.as_ref().ok().and_then(ExitStatus::code);
            let mut failure = match &status {
                Ok(status) => (!status.success()).then(|| status.to_string()),
                Err(error) => Some(error.to_string()),
            };
            let commits = failure.is_none() || (job.kind() == RunKind::Exec && exit_code.is_some());
            if commits && let Err(refusal) = pending.commit(state, unit) {
                failure = Some(format!("cannot apply changes: {refusal}"));
            }
            let (unit, kind, name) = (unit.to_owned(), job.kind(), job.name());
            let run = Run {
                unit,
                kind,
                name,
                env,
                calls,
                exit_code,
                failure,
                stdout,
                stderr,
                started,
                duration,
            };
            state.runs.push(run.clone());
            conclude(state, &run)?;
            Ok((run, action))
        })
    }

    /// Passes on each line of a pipe as it comes, and logs it if there is a source to log it under.
    fn follow(
        &self,
        pipe: impl Read + Send + 'static,
        unit: &str,
        source: Option<&str>,
        level: Level,
    ) -> Receiver<String> {
        let (model, unit, source) = (self.downgrade(), unit.to_owned(), source.map(String::from));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            let mut bytes = Vec::new();
            while pipe
                .read_until(b'\n', &mut bytes)
                .is_ok_and(|count| count > 0)
            {
                let line = String::from_utf8_lossy(&bytes).into_owned();
                bytes.clear();
                if let (Some(model), Some(source)) = (model.upgrade(), &source) {
                    model
                        .state()
                        .log(&unit, level, source, line.trim_end_matches('\n'));
                }
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        lines
    }
}

fn collect(lines: &Receiver<String>, deadline: Instant) -> String {
    iter::from_fn(|| {
        lines
            .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            .ok()
    })
    .collect()
}

fn unpack(state: &mut State, name: &str) -> Result<()> {
    let (started, root) = (Instant::now(), state.host_of(name)?.machine.root());
    let app = state.app(state.unit(name)?.app())?;
    let (charm, revision, version) = (app.charm()?, app.revision, state.version);
    let agent = &mut state.unit_mut(name)?.agent;
    if agent.charm.is_none() {
        host::install_unit(&root, name, version)
            .with_context(|| format!("cannot install the agent of {name}"))?;
    }
    let dir = root.join(host::charm_dir(name));
    let previous = agent.charm.as_ref().map(|old| &old.archive);
    charm
        .archive
        .unpack(&dir, previous)
        .with_context(|| format!("cannot unpack the charm of {name}"))?;
    fs::write(dir.join("revision"), revision.to_string())?;

    // After a forced refresh the failed hook is retried on the new code, and `upgrade-charm` never runs.
    if agent.failure.is_none() {
        agent.queued = Some(if agent.charm.is_none() {
            Hook::Install
        } else {
            Hook::UpgradeCharm
        });
    }
    let has_peers = charm
        .metadata
        .endpoints()
        .iter()
        .any(|it| it.role == Role::Peer);
    (agent.charm, agent.revision, agent.settings_before_refresh) = (Some(charm), revision, None);
    // The agent starts anew, and so tells a follower of the leader's settings again.
    agent.leader_settings_seen = None;
    agent.last_unpacking = Some(started..Instant::now());
    if agent.installed && has_peers {
        state.enter_new_peer_relations(name);
    }
    Ok(())
}

fn launch(state: &mut State, unit: &str, job: Job) -> Result<Launch> {
    let context_id = format!("{unit}-{}", state.next_number("context"));
    let env = environment::build(state, unit, &job, &context_id)?;
    let mut context = Context::new(state, unit, job)?;
    let command = command_for(
        state.host_of(unit)?.machine.as_ref(),
        unit,
        &context.job,
        &env,
    );
    let child = command.map(|command| {
        command?
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
    });
    if let Some(Ok(child)) = &child {
        context.process_group = Some(Pid::from_child(child));
    }
    state.contexts.insert(context_id.clone(), context);
    Ok(Launch {
        context_id,
        env,
        child,
    })
}

/// `dispatch` if the charm has one, else the hook's or action's own file. A missing hook counts as a success.
fn command_for(
    machine: &dyn Machine,
    unit: &str,
    job: &Job,
    env: &BTreeMap<String, String>,
) -> Option<io::Result<Command>> {
    let cwd = machine.root_inside().join(host::charm_dir(unit));
    let own_file = match job {
        Job::Hook(hook) => format!("hooks/{}", hook.name()),
        Job::Action { name, .. } => format!("actions/{name}"),
        Job::Exec { script, .. } => {
            let mut command = machine.command(Path::new("/bin/bash"), env, &cwd);
            command.arg("-c").arg(script);
            return Some(Ok(command));
        }
    };
    let dir = machine.root().join(host::charm_dir(unit));
    match ["dispatch", &own_file]
        .into_iter()
        .find(|file| dir.join(file).exists())
    {
        Some(file) => Some(Ok(machine.command(&cwd.join(file), env, &cwd))),
        None if !dir.is_dir() => Some(Err(io::Error::other("the charm directory is gone"))),
        None if job.kind() == RunKind::Hook => None,
        None => Some(Err(io::Error::other(format!(
            "action not implemented on unit {unit:?}"
        )))),
    }
}
