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
    work: Work,
}

#[derive(Clone, Copy)]
enum Work {
    Floor,
    Hook(&'static str),
    /// One run of the timer's service, with its probes.
    Timer,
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
    pub const COLUMNS: [&str; 7] = [
        "CPU, ms",
        "CPU with hook tools, ms",
        "Wall, ms",
        "Peak, MiB",
        "Hook tools",
        "API requests",
        "Writes",
    ];

    pub fn figures(&self) -> [f64; 7] {
        [
            self.whole.cpu_ms - self.tools.cpu_ms,
            self.whole.cpu_ms,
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
            work: Work::Hook(hook),
        }
    }

    pub fn timer(name: String, lab: &'a Lab, machine: usize) -> Self {
        Self {
            name,
            lab,
            machine,
            work: Work::Timer,
        }
    }

    pub fn floor(lab: &'a Lab, machine: usize) -> Self {
        Self {
            name: "floor".into(),
            lab,
            machine,
            work: Work::Floor,
        }
    }

    pub fn measure(&self) -> Result<Cost> {
        let (mark, revisions) = (self.lab.kubernetes().audit_mark()?, self.revisions()?);
        let unit = self.lab.unit(self.machine)?;
        let (whole, calls) = self.run(&match self.work {
            Work::Floor => json!([[PROBE, ["floor"], ""]]),
            Work::Hook(_) => json!([["./dispatch", [], ""]]),
            Work::Timer => {
                let program = format!(
                    "/var/lib/calico-charm/{}/calico-charm",
                    unit.replace('/', "-")
                );
                json!([[program, ["wake", unit], ""]])
            }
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

    /// A hook runs in a context of the unit's, so that the hook tools work.
    fn run(&self, commands: &Value) -> Result<(Usage, Vec<ToolCall>)> {
        let (lab, meter) = (self.lab, format!("{PROBE} meter {COMMANDS}"));
        let machine = lab.machine(self.machine);
        machine.write_file(COMMANDS, commands.to_string())?;
        let Work::Hook(hook) = self.work else {
            return Ok((serde_json::from_str(&machine.exec(&meter)?)?, Vec::new()));
        };
        let mut env = format!("JUJU_DISPATCH_PATH=hooks/{hook} JUJU_HOOK_NAME={hook}");
        if hook == PEER_HOOK {
            env += &format!(" JUJU_REMOTE_UNIT={}", lab.unit(1 - self.machine)?);
        }
        let run = lab
            .juju()
            .exec(&lab.unit(self.machine)?, &format!("{env} {meter}"))?;
        let usage = serde_json::from_str(&run.stdout).with_context(|| run.stderr.clone())?;
        Ok((usage, run.calls))
    }
}
