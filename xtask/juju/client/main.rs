//! Every hook tool of the Juju stand-in, and its `juju-exec` and `juju-run`, by the name it is called.
//!
//! It only passes its arguments to the agent, and uses nothing but `std` so that it starts fast.

#[path = "../src/wire.rs"]
mod wire;

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use wire::{Request, Response};

fn main() -> ExitCode {
    let response = call_agent().unwrap_or_else(|message| Response::error(1, message));
    // A caller that has closed its end of a pipe still gets the exit code.
    let _ = io::stdout().write_all(&response.stdout);
    let _ = io::stdout().flush();
    let _ = io::stderr().write_all(&response.stderr);
    ExitCode::from(response.code)
}

fn call_agent() -> Result<Response, String> {
    let mut argv: Vec<String> = env::args_os()
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect();
    let called_as = argv.first().and_then(|path| path.rsplit('/').next());
    let tool = called_as.ok_or("called without a name")?.to_owned();
    argv[0].clone_from(&tool);

    let (context_id, socket) = if matches!(tool.as_str(), "juju-exec" | "juju-run") {
        if variable("JUJU_CONTEXT_ID").is_ok() {
            return Err(format!("{tool} cannot be called from within a hook"));
        }
        let client = env::current_exe().map_err(|error| error.to_string())?;
        (String::new(), client.with_file_name(wire::SOCKET_NAME))
    } else {
        let context_id = variable("JUJU_CONTEXT_ID")?;
        variable("JUJU_AGENT_SOCKET_NETWORK")?;
        (
            context_id,
            PathBuf::from(variable("JUJU_AGENT_SOCKET_ADDRESS")?),
        )
    };
    let input = match tool.as_str() {
        "relation-set" | "state-set" => file_argument(&argv)?,
        _ => Vec::new(),
    };

    let exchange = || {
        let agent = UnixStream::connect(&socket)?;
        Request {
            context_id,
            argv,
            input,
        }
        .write(&agent)?;
        Response::read(&agent)
    };
    exchange().map_err(|error| format!("dial unix {}: {error}", socket.display()))
}

fn variable(name: &str) -> Result<String, String> {
    env::var(name)
        .ok()
        .filter(|value| !value.is_empty())
        .ok_or(format!("{name} not set"))
}

/// The content of what `--file` names; `-` is standard input.
fn file_argument(argv: &[String]) -> Result<Vec<u8>, String> {
    let mut flags = argv
        .iter()
        .map(String::as_str)
        .take_while(|arg| *arg != "--");
    let mut path = None;
    while let Some(arg) = flags.next() {
        path = if arg == "--file" {
            flags.next()
        } else {
            arg.strip_prefix("--file=").or(path)
        };
    }
    match path {
        None => Ok(Vec::new()),
        Some("-") => {
            let mut input = Vec::new();
            io::stdin()
                .read_to_end(&mut input)
                .map_err(|error| error.to_string())?;
            Ok(input)
        }
        Some(path) => fs::read(path).map_err(|error| format!("open {path}: {error}")),
    }
}
