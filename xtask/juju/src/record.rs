//! What a model reports: statuses, log lines, and the record of everything that ran.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value};

/// Relation data, leader settings, unit state or the content of a secret.
pub type Bag = BTreeMap<String, String>;

/// The first word of a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    // In order of severity: an application that sets no status shows its units' worst.
    Unknown,
    Active,
    Maintenance,
    Waiting,
    Blocked,
    Error,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Workload {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into())
    }
}

/// The status of a unit or an application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: Workload,
    pub message: String,
    pub since: Timestamp,
}

impl Status {
    pub(crate) fn now(state: Workload, message: impl Into<String>) -> Self {
        Self {
            state,
            message: message.into(),
            since: Timestamp::now(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.state, self.message)
    }
}

/// The level of a log line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warning,
    Error,
    Critical,
}

impl Level {
    /// The level that `juju-log -l` takes this name for, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_uppercase().as_str() {
            "TRACE" => Self::Trace,
            "DEBUG" => Self::Debug,
            "INFO" => Self::Info,
            "WARN" | "WARNING" => Self::Warning,
            "ERROR" => Self::Error,
            "CRITICAL" => Self::Critical,
            _ => return None,
        })
    }
}

/// A line of `juju debug-log`.
#[derive(Clone, Debug)]
pub struct LogLine {
    pub time: Timestamp,
    pub unit: String,
    pub level: Level,
    /// `juju-log`, `uniter` for the agent's own lines, or the name of the hook that printed it.
    pub source: String,
    pub message: String,
}

impl fmt::Display for LogLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            time,
            unit,
            level,
            source,
            message,
        } = self;
        let level = format!("{level:?}").to_uppercase();
        write!(
            f,
            "{unit}: {} {level} {source} {message}",
            time.strftime("%T")
        )
    }
}

/// Why a unit's code ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    Hook,
    Action,
    /// `juju exec`, or `juju-exec` on the machine.
    Exec,
}

/// One finished run of a hook, an action or a command.
#[derive(Clone, Debug)]
pub struct Run {
    pub unit: String,
    pub kind: RunKind,
    /// The hook's or action's name, or the text of the command.
    pub name: String,
    pub env: BTreeMap<String, String>,
    pub calls: Vec<ToolCall>,
    /// `None` if it was killed or could not be started.
    pub exit_code: Option<i32>,
    /// Why it counts as failed: its exit status, or a commit that was refused.
    pub failure: Option<String>,
    pub stdout: String,
    pub stderr: String,
    pub started: Timestamp,
    pub duration: Duration,
}

/// One call of a hook tool.
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub tool: String,
    pub args: Vec<String>,
    /// What was passed through `--file`.
    pub input: String,
    pub exit_code: u8,
}

/// A hook-tool call that has taken effect, and whose caller is still waiting for the answer.
#[derive(Clone, Debug)]
pub struct ToolEvent {
    pub unit: String,
    /// As [`Run::name`].
    pub run: String,
    /// Counts the calls of this run from 1.
    pub number: usize,
    pub call: ToolCall,
}

/// The outcome of an action.
#[derive(Clone, Debug)]
pub struct ActionResult {
    /// The message of a failed action; `None` if it completed.
    pub failure: Option<String>,
    /// What `action-set` set, with `return-code` and any `stdout` and `stderr`.
    pub results: Map<String, Value>,
    /// What `action-log` logged.
    pub log: Vec<String>,
    pub run: Run,
}
