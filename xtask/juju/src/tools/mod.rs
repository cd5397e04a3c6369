//! The hook tools, as the agent serves them.

mod action;
mod args;
mod leader;
mod network;
mod output;
mod relation;
mod secret;
mod status;
mod unit;

use anyhow::Result;
use serde_json::Value;

use crate::agent::context::Context;
use crate::state::{State, Unit, app_of};
use crate::wire::Response;
use crate::{ToolCall, Version};
use args::{Args, UsageError};
use output::Format;

/// One call of a tool.
struct Call<'a> {
    state: &'a mut State,
    context: &'a mut Context,
    args: Args,
    /// The content of `--file`.
    input: &'a str,
}

impl Call<'_> {
    fn unit(&self) -> Result<&Unit> {
        self.state.unit(&self.context.unit)
    }

    fn unit_mut(&mut self) -> Result<&mut Unit> {
        self.state.unit_mut(&self.context.unit)
    }

    fn app(&self) -> String {
        app_of(&self.context.unit).to_owned()
    }

    fn is_leader(&mut self) -> bool {
        self.context.is_follower |= !self.state.is_leader(&self.context.unit);
        !self.context.is_follower
    }
}

enum Run {
    /// Prints a value, in this format unless `--format` names another.
    Reads(fn(&mut Call) -> Result<Value>, Format),
    Writes(fn(&mut Call) -> Result<()>),
    /// Prints text as it is.
    Prints(fn(&mut Call) -> Result<String>),
}

use Format::{Smart, Yaml};
use Run::{Prints, Reads, Writes};

/// Each tool with its flags. `|` separates the spellings of a flag, and `=` ends one that takes a value.
const TOOLS: &[(&str, &[&str], Run)] = &[
    ("action-fail", &[], Writes(action::fail)),
    ("action-get", &["format="], Reads(action::get, Smart)),
    ("action-log", &[], Writes(action::log)),
    ("action-set", &[], Writes(action::set)),
    ("application-version-set", &[], Writes(status::set_version)),
    ("close-port", &["format="], Writes(network::close_port)),
    (
        "config-get",
        &["all|a", "format="],
        Reads(unit::config_get, Smart),
    ),
    ("goal-state", &["format="], Reads(status::goal_state, Yaml)),
    ("is-leader", &["format="], Reads(leader::is_leader, Smart)),
    (
        "juju-log",
        &["log-level|l=", "debug", "format="],
        Writes(status::log),
    ),
    ("leader-get", &["format="], Reads(leader::get, Smart)),
    ("leader-set", &[], Writes(leader::set)),
    ("network-get", network::FLAGS, Reads(network::get, Smart)),
    ("open-port", &["format="], Writes(network::open_port)),
    (
        "opened-ports",
        &["format="],
        Reads(network::opened_ports, Smart),
    ),
    (
        "relation-get",
        &["relation|r=", "app", "format="],
        Reads(relation::get, Smart),
    ),
    ("relation-ids", &["format="], Reads(relation::ids, Smart)),
    (
        "relation-list",
        &["relation|r=", "app", "format="],
        Reads(relation::list, Smart),
    ),
    (
        "relation-set",
        &["relation|r=", "app", "file=", "format="],
        Writes(relation::set),
    ),
    ("resource-get", &[], Prints(unit::resource_get)),
    (
        "secret-get",
        &["label=", "peek", "refresh", "format="],
        Reads(secret::get, Yaml),
    ),
    ("state-delete", &[], Writes(unit::state_delete)),
    (
        "state-get",
        &["strict", "format="],
        Reads(unit::state_get, Smart),
    ),
    ("state-set", &["file="], Writes(unit::state_set)),
    (
        "status-get",
        &["application", "include-data", "format="],
        Reads(status::get, Smart),
    ),
    ("status-set", &["application"], Writes(status::set)),
    ("unit-get", &["format="], Reads(network::unit_get, Smart)),
];

/// The tools that exist in a version.
pub fn names(version: Version) -> impl Iterator<Item = &'static str> {
    TOOLS
        .iter()
        .map(|(name, ..)| *name)
        .filter(move |name| match *name {
            "leader-get" | "leader-set" => version.has_leader_settings(),
            "secret-get" => version.has_secrets(),
            _ => true,
        })
}

/// Exits 2 for bad flags or arguments, and 1 for a failure while running.
pub fn call(state: &mut State, context: &mut Context, request: &ToolCall) -> Response {
    match run(state, context, request) {
        Ok(text) => Response {
            stdout: text.into_bytes(),
            ..Response::default()
        },
        Err(error) => Response::error(
            if error.is::<UsageError>() { 2 } else { 1 },
            format!("{error:#}"),
        ),
    }
}

fn run(state: &mut State, context: &mut Context, request: &ToolCall) -> Result<String> {
    let exists = names(state.version).any(|name| name == request.tool);
    let Some((_, flags, run)) = TOOLS
        .iter()
        .find(|(name, ..)| exists && *name == request.tool)
    else {
        anyhow::bail!("bad request: unknown command: {}", request.tool);
    };
    let mut call = Call {
        state,
        context,
        args: Args::parse(flags, &request.args)?,
        input: &request.input,
    };
    match run {
        Reads(read, default) => {
            let format = call
                .args
                .value("format")
                .map_or(Ok(*default), Format::from_name)?;
            format.print(&read(&mut call)?)
        }
        Writes(write) => write(&mut call).map(|()| String::new()),
        Prints(print) => print(&mut call),
    }
}
