//! The socket on each machine through which hook tools and `juju-exec` reach the agent.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context as _, Result};

use super::context::Job;
use super::host;
use crate::model::{WeakModel, lock};
use crate::state::State;
use crate::wire::{self, Request, Response};
use crate::{MachineId, Model, ToolCall, ToolEvent, tools};

/// Listens until dropped.
pub struct Server {
    socket: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(model: WeakModel, machine: MachineId, root: &Path) -> io::Result<Self> {
        let path = root.join(host::socket_path());
        host::remove(&path)?;
        // A socket's address holds 108 bytes, which the path to a machine's root can use up.
        let dir = File::open(path.parent().unwrap_or(root))?;
        let listener = UnixListener::bind(format!(
            "/proc/self/fd/{}/{}",
            dir.as_raw_fd(),
            wire::SOCKET_NAME
        ))?;
        let socket = UnixStream::from(OwnedFd::from(listener.try_clone()?));
        let thread = thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let model = model.clone();
                thread::spawn(move || serve(&model, machine, &stream));
            }
        });
        Ok(Self {
            socket,
            thread: Some(thread),
        })
    }
}

impl Drop for Server {
    /// Waits for the socket to close, since an open one keeps the machine's file system busy.
    fn drop(&mut self) {
        // Shutting a listening socket down makes `accept` fail.
        if let (Ok(()), Some(thread)) = (self.socket.shutdown(Shutdown::Both), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

/// An error here means that the caller went away, and there is nobody to tell.
fn serve(model: &WeakModel, machine: MachineId, stream: &UnixStream) -> io::Result<()> {
    let (request, arrival) = (Request::read(stream)?, Instant::now());
    let (Some(model), Some((tool, args))) = (model.upgrade(), request.argv.split_first()) else {
        return Ok(());
    };
    let response = if tool == model.version().exec_program() {
        let Some(response) = exec(&model, machine, args, stream, arrival).transpose() else {
            drop(model);
            return io::copy(&mut &*stream, &mut io::sink()).map(drop);
        };
        response
    } else {
        let input = String::from_utf8_lossy(&request.input).into_owned();
        let call = ToolCall {
            tool: tool.clone(),
            args: args.to_vec(),
            input,
            exit_code: 0,
        };
        call_tool(&model, &request.context_id, call)
    };
    response
        .unwrap_or_else(|error| Response::error(1, format!("{error:#}")))
        .write(stream)
}

fn call_tool(model: &Model, context_id: &str, mut call: ToolCall) -> Result<Response> {
    let (response, event) = model.change(|state| {
        let mut context = state
            .contexts
            .remove(context_id)
            .with_context(|| format!("bad request: unknown context {context_id:?}"))?;
        let response = tools::call(state, &mut context, &call);
        call.exit_code = response.code;
        context.calls.push(call.clone());
        let event = ToolEvent {
            unit: context.unit.clone(),
            run: context.job.name(),
            number: context.calls.len(),
            call,
        };
        state.contexts.insert(context_id.to_owned(), context);
        anyhow::Ok((response, event))
    })?;
    model.spring_traps(&event);
    Ok(response)
}

/// `juju-exec [-u] UNIT COMMANDS`, or `--no-context COMMANDS`. It waits for the machine lock with no
/// timeout. `None` means that it never gets an answer.
fn exec(
    model: &Model,
    machine: MachineId,
    args: &[String],
    client: &UnixStream,
    arrival: Instant,
) -> Result<Option<Response>> {
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["--no-context", script] => exec_without_context(model, machine, script, client),
        ["-u", unit, script] | [unit, script] => {
            let unit = unit_on_machine(&model.state(), machine, unit)?;
            exec_in_context(model, &unit, script, arrival)
        }
        _ => Ok(Some(Response::error(
            2,
            "expected [-u] <unit-name> <commands>",
        ))),
    }
}

/// In Juju the client does this itself, so the command does not outlive it.
fn exec_without_context(
    model: &Model,
    id: MachineId,
    script: &str,
    client: &UnixStream,
) -> Result<Option<Response>> {
    let state = model.state();
    let (machine_lock, machine) = state
        .host(id)
        .map(|it| (it.lock.clone(), it.machine.clone()))?;
    drop(state);
    let _held = lock(&machine_lock);
    client.set_nonblocking(true)?;
    let has_gone = (&mut &*client).read(&mut [0]).is_ok();
    client.set_nonblocking(false)?;
    if has_gone {
        return Ok(None);
    }
    let mut bash = machine.command(
        "/bin/bash".as_ref(),
        &BTreeMap::new(),
        &machine.root_inside(),
    );
    let output = bash.args(["-c", script]).output()?;
    Ok(Some(Response {
        code: exit_code(output.status.code()),
        stdout: output.stdout,
        stderr: output.stderr,
    }))
}

fn exit_code(code: Option<i32>) -> u8 {
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1)
}

fn exec_in_context(
    model: &Model,
    unit: &str,
    script: &str,
    arrival: Instant,
) -> Result<Option<Response>> {
    let machine_lock = model.machine_lock(unit)?;
    // The agent starts anew after it has unpacked a charm, and forgets what came meanwhile.
    let unpacking = model.state().unit(unit)?.agent.last_unpacking.clone();
    if unpacking.is_some_and(|span| span.contains(&arrival)) {
        return Ok(None);
    }
    let _held = lock(&machine_lock);
    let (run, _) = model.run_job(
        unit,
        Job::Exec {
            script: script.to_owned(),
            from_client: false,
        },
    )?;
    let code = exit_code(run.exit_code);
    if let (0, Some(refusal)) = (code, &run.failure) {
        return Ok(Some(Response::error(1, refusal)));
    }
    Ok(Some(Response {
        code,
        stdout: run.stdout.into_bytes(),
        stderr: run.stderr.into_bytes(),
    }))
}

fn unit_on_machine(state: &State, machine: MachineId, name_or_tag: &str) -> Result<String> {
    let mut local = state
        .units
        .values()
        .filter(|unit| unit.machine == Some(machine));
    let unit =
        local.find(|unit| unit.name == name_or_tag || host::unit_tag(&unit.name) == name_or_tag);
    Ok(unit
        .with_context(|| format!("unit {name_or_tag:?} not found on this machine"))?
        .name
        .clone())
}
