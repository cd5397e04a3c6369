//! One measurement of one hook.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use juju_standin::ToolCall;
use serde::Deserialize;
use serde_json::{Value, json};
use xtask::lab::Lab;
use xtask::workspace;

pub const PROBE: &str = "/root/probe";
/// Measured as a hook about another unit.
pub const PEER_HOOK: &str = "peers-relation-changed";
const COMMANDS: &str = "/root/commands.json";

pub fn install(lab: &Lab) -> Result<()> {
    let probe = fs::read(workspace::build_static_example(
        "bench-probe",
        "probe",
        "release",
    )?)?;
    lab.machines().try_for_each(|machine| {
        machine.write_file(PROBE, &probe)?;
        machine.exec(&format!("chmod +x {PROBE}")).map(drop)
    })
}

pub struct Subject<'a> {
    pub name: String,
    lab: &'a Lab,
    machine: usize,
    /// `None` for the floor.
    hook: Option<&'static str>,
}

/// As the probe prints it.
#[derive(Deserialize)]
struct Usage {
    cpu_ms: f64,
    wall_ms: f64,
    peak_mib: f64,
    failures: usize,
}

pub struct Cost {
    whole: Usage,
    /// Of the same calls of hook tools, made again with no charm around them.
    tools: Usage,
    calls: usize,
    api_requests: usize,
    writes: usize,
}

impl Cost {
    pub const COLUMNS: [&str; 6] = [
        "CPU, ms",
        "Wall, ms",
        "Peak, MiB",
        "Hook tools",
        "API requests",
        "Writes",
    ];

    pub fn figures(&self) -> [f64; 6] {
        [
            self.whole.cpu_ms - self.tools.cpu_ms,
            self.whole.wall_ms - self.tools.wall_ms,
            self.whole.peak_mib,
            self.calls as f64,
            self.api_requests as f64,
            self.writes as f64,
        ]
    }
}

impl<'a> Subject<'a> {
    pub fn hook(name: String, lab: &'a Lab, machine: usize, hook: &'static str) -> Self {
        Self {
            name,
            lab,
            machine,
            hook: Some(hook),
        }
    }

    pub fn floor(lab: &'a Lab, machine: usize) -> Self {
        Self {
            name: "floor".into(),
            lab,
            machine,
            hook: None,
        }
    }

    pub fn measure(&self) -> Result<Cost> {
        let (mark, revisions) = (self.lab.kubernetes().audit_mark()?, self.revisions()?);
        let (whole, calls) = self.run(&match self.hook {
            Some(_) => json!([["./dispatch", [], ""]]),
            None => json!([[PROBE, ["floor"], ""]]),
        })?;
        ensure!(
            whole.failures == 0,
            "{} failed\n{}",
            self.name,
            self.lab.diagnosis()
        );
        let mut requests = mark.events()?;
        requests.retain(|event| event.user.username == "admin");
        let now = self.revisions()?;
        let is_written = |(key, revision): &(&String, &u64)| revisions.get(*key) != Some(revision);
        let etcd_writes = now.iter().filter(is_written).count()
            + revisions
                .keys()
                .filter(|key| !now.contains_key(*key))
                .count();
        let again = calls
            .iter()
            .map(|call| json!([call.tool, call.args, call.input]));
        Ok(Cost {
            whole,
            tools: self.run(&again.collect())?.0,
            calls: calls.len(),
            api_requests: requests.len(),
            writes: etcd_writes + requests.iter().filter(|event| event.is_write()).count(),
        })
    }

    fn revisions(&self) -> Result<BTreeMap<String, u64>> {
        let mut revisions = self.lab.etcd().revisions("/calico/resources/")?;
        revisions.extend(self.lab.etcd().revisions("/charm/")?);
        Ok(revisions)
    }

    /// In a context of the unit's, so that the hook tools work.
    fn run(&self, commands: &Value) -> Result<(Usage, Vec<ToolCall>)> {
        let (lab, hook) = (self.lab, self.hook.unwrap_or_default());
        lab.machine(self.machine)
            .write_file(COMMANDS, commands.to_string())?;
        let mut env = format!("JUJU_DISPATCH_PATH=hooks/{hook} JUJU_HOOK_NAME={hook}");
        if hook == PEER_HOOK {
            env += &format!(" JUJU_REMOTE_UNIT={}", lab.unit(1 - self.machine)?);
        }
        let run = lab.juju().exec(
            &lab.unit(self.machine)?,
            &format!("{env} {PROBE} meter {COMMANDS}"),
        )?;
        let usage = serde_json::from_str(&run.stdout).with_context(|| run.stderr.clone())?;
        Ok((usage, run.calls))
    }
}
