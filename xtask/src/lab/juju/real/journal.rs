//! What has run under a real Juju, read from its agents' logs on the machines.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use juju_standin::{Level, LogLine, MachineId, Run, RunKind, ToolCall};

/// A unit's log then has the start and the end of each run, and the machine's each hook tool's call.
pub const LOGGING_CONFIG: &str =
    "<root>=INFO;unit=DEBUG;juju.worker.uniter.operation=DEBUG;jujuc=TRACE";

#[derive(Default)]
pub struct Journal {
    /// Those that have ended. Their output and exit code are not in the logs.
    pub runs: Vec<Run>,
    pub log: Vec<LogLine>,
    /// When a hook was last seen to begin or end, or the model was last changed.
    pub last_activity: Option<Instant>,
    /// How many of `runs` `take_new_hooks` has seen.
    taken: usize,
    /// By unit.
    under_way: BTreeMap<String, Run>,
    /// Those that no run has claimed yet, oldest first.
    calls: Vec<Call>,
    /// Of the call whose second line is yet to be read.
    arguments: Vec<String>,
    bytes_read: BTreeMap<(MachineId, String), u64>,
}

struct Call {
    /// It begins with the unit's name and the hook's.
    context: String,
    time: Timestamp,
    call: ToolCall,
}

struct Line<'a> {
    time: Timestamp,
    level: Level,
    module: &'a str,
    message: &'a str,
}

impl<'a> Line<'a> {
    /// `DATE TIME LEVEL MODULE FILE:LINE MESSAGE`
    fn parse(text: &'a str) -> Option<Self> {
        let [date, time, level, module, _, message] =
            Vec::from_iter(text.splitn(6, ' ')).try_into().ok()?;
        Some(Self {
            time: format!("{date}T{time}Z").parse().ok()?,
            level: Level::from_name(level)?,
            module,
            message,
        })
    }
}

impl Journal {
    pub fn take_new_hooks(&mut self) -> Vec<Run> {
        let new = &self.runs[std::mem::replace(&mut self.taken, self.runs.len())..];
        Vec::from_iter(new.iter().filter(|run| run.kind == RunKind::Hook).cloned())
    }

    pub fn is_running_a_hook(&self, unit: &str) -> bool {
        (self.under_way.get(unit)).is_some_and(|run| run.kind == RunKind::Hook)
    }

    /// Reads what has been logged on a machine since the last call. One that is off has no news.
    pub fn catch_up(&mut self, machine: MachineId, root: &Path) {
        let folder = root.join("var/log/juju");
        let names = fs::read_dir(&folder).into_iter().flatten().flatten();
        let names = names.map(|entry| entry.file_name().display().to_string());
        let units = names.filter_map(|name| {
            let tag = name.strip_prefix("unit-")?.strip_suffix(".log")?;
            let (application, number) = tag.rsplit_once('-')?;
            let unit = format!("{application}/{number}");
            Some((unit, self.new_text(machine, &folder, &name)))
        });
        let units = Vec::from_iter(units);
        // Read last and applied first, so that it has every call of the runs that have ended.
        let calls = self.new_text(machine, &folder, &format!("machine-{machine}.log"));
        for line in calls.lines().filter_map(Line::parse) {
            self.note_call(&line);
        }
        for (unit, text) in units {
            for line in text.lines().filter_map(Line::parse) {
                self.note(&unit, &line);
            }
        }
    }

    /// Whole lines only.
    fn new_text(&mut self, machine: MachineId, folder: &Path, name: &str) -> String {
        let offset = self.bytes_read.entry((machine, name.into())).or_default();
        let mut bytes = Vec::new();
        if let Ok(mut file) = File::open(folder.join(name))
            && file.seek(SeekFrom::Start(*offset)).is_ok()
        {
            file.read_to_end(&mut bytes).ok();
        }
        bytes.truncate(
            bytes
                .iter()
                .rposition(|it| *it == b'\n')
                .map_or(0, |end| end + 1),
        );
        *offset += bytes.len() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A call has two lines: one with its arguments, which Juju 4 leaves out, and one with its context.
    fn note_call(&mut self, line: &Line) -> Option<()> {
        let rest = line.message.strip_prefix("running hook tool \"")?;
        let (tool, rest) = rest.split_once("\" ")?;
        match rest.strip_prefix("for ") {
            None => {
                let quoted = rest
                    .strip_prefix("[\"")
                    .and_then(|it| it.strip_suffix("\"]"));
                let words = quoted.into_iter().flat_map(|it| it.split("\" \""));
                self.arguments = words.map(Into::into).collect();
            }
            Some(context) => self.calls.push(Call {
                context: context.into(),
                time: line.time,
                call: ToolCall {
                    tool: tool.into(),
                    args: std::mem::take(&mut self.arguments),
                    input: String::new(),
                    exit_code: 0,
                },
            }),
        }
        Some(())
    }

    fn note(&mut self, unit: &str, line: &Line) {
        let message = line.message;
        if let Some(source) = line.module.strip_prefix(&format!("unit.{unit}.")) {
            return self.log.push(LogLine {
                time: line.time,
                unit: unit.into(),
                level: line.level,
                source: source.into(),
                message: message.into(),
            });
        }
        let was_in_a_hook = self.is_running_a_hook(unit);
        let quoted = message.split('"').nth(1).unwrap_or_default();
        if let Some(operation) = message.strip_prefix("running operation run ") {
            self.under_way
                .insert(unit.into(), begun(unit, operation, line.time));
        } else if message.starts_with("lock released for ") {
            self.finish(unit, line.time);
        } else if let Some(run) = self.under_way.get_mut(unit) {
            if message.starts_with("executing operation") {
                run.started = line.time;
            } else if message.starts_with("ran \"") {
                run.name = quoted.into();
            } else if message.starts_with("hook \"") && message.contains(" failed: ") {
                (run.name, run.failure) = (quoted.into(), Some(message.into()));
            }
        }
        if was_in_a_hook || self.is_running_a_hook(unit) {
            self.last_activity = Some(Instant::now());
        }
    }

    fn finish(&mut self, unit: &str, time: Timestamp) {
        // A hook that was skipped has no name.
        let Some(mut run) = self
            .under_way
            .remove(unit)
            .filter(|run| !run.name.is_empty())
        else {
            return;
        };
        run.duration = time.duration_since(run.started).unsigned_abs();
        let is_of_run = |call: &&Call| {
            let name = if run.kind == RunKind::Action {
                ""
            } else {
                &run.name
            };
            call.context.starts_with(&format!("{unit}-{name}"))
                && (run.started..=time).contains(&call.time)
        };
        let context = self
            .calls
            .iter()
            .find(is_of_run)
            .map(|it| it.context.clone());
        let calls = (self.calls).extract_if(.., |it| Some(&it.context) == context.as_ref());
        run.calls = calls.map(|it| it.call).collect();
        self.runs.push(run);
    }
}

/// `operation` is `commands for UNIT`, `action 4 for UNIT` or `relation-joined (2; unit: db/0) hook for UNIT`.
fn begun(unit: &str, operation: &str, time: Timestamp) -> Run {
    let (kind, name) = match operation.split(' ').next() {
        Some("commands") => (RunKind::Exec, "run-commands"),
        Some("action") => (RunKind::Action, "action"),
        _ => (RunKind::Hook, ""),
    };
    let detail = |label: &str, variable: &str| {
        let value = operation.split_once(label)?.1.split([',', ')']).next()?;
        Some((variable.to_owned(), value.to_owned()))
    };
    let env = [
        detail("; unit: ", "JUJU_REMOTE_UNIT"),
        detail("departee: ", "JUJU_DEPARTING_UNIT"),
    ];
    Run {
        unit: unit.into(),
        kind,
        name: name.into(),
        env: env.into_iter().flatten().collect(),
        calls: Vec::new(),
        exit_code: None,
        failure: None,
        stdout: String::new(),
        stderr: String::new(),
        started: time,
        duration: Duration::ZERO,
    }
}
