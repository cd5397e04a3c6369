//! The socket on each machine through which hook tools and `juju-exec` reach the agent.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::thread::{self, JoinHandle};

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
    let request = Request::read(stream)?;
    let (Some(model), Some((tool, args))) = (model.upgrade(), request.argv.split_first()) else {
        return Ok(());
    };
    let response = if tool == model.version().exec_program() {
        exec(&model, machine, args)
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

/// `juju-exec [-u] UNIT COMMANDS`. It waits for the machine lock with no timeout.
fn exec(model: &Model, machine: MachineId, args: &[String]) -> Result<Response> {
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let (["-u", unit, script] | [unit, script]) = args[..] else {
        return Ok(Response::error(2, "expected [-u] <unit-name> <commands>"));
    };
    let unit = unit_on_machine(&model.state(), machine, unit)?;
    let machine_lock = model.machine_lock(&unit)?;
    let _held = lock(&machine_lock);
    let (run, _) = model.run_job(
        &unit,
        Job::Exec {
            script: script.to_owned(),
            from_client: false,
        },
    )?;
    let code = run
        .exit_code
        .and_then(|code| u8::try_from(code).ok())
        .unwrap_or(1);
    if let (0, Some(refusal)) = (code, &run.failure) {
        return Ok(Response::error(1, refusal));
    }
    Ok(Response {
        code,
        stdout: run.stdout.into_bytes(),
        stderr: run.stderr.into_bytes(),
    })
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
