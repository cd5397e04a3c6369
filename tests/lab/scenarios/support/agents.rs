//! The agents that run, as processes on the machines.

use anyhow::Result;
use xtask::lab::{Lab, Machine};

pub const ROLLOUT_RECORD: &str = "/charm/calico/rollout";

/// Prints the process id and the release of each agent, however it was started.
const LIST: &str = r#"for pid in $(grep -lsx start_runit /proc/[0-9]*/comm | cut -d/ -f3); do
    echo "$pid" "$(nsenter --target "$pid" --mount --pid /bin/calico-node -v)"
done"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agent {
    process: u32,
    pub release: String,
}

pub fn on(machine: &Machine) -> Result<Vec<Agent>> {
    let listed = machine.exec(LIST)?;
    let agents = listed.lines().filter_map(|line| line.split_once(' '));
    agents
        .map(|(process, release)| {
            Ok(Agent {
                process: process.parse()?,
                release: release.into(),
            })
        })
        .collect()
}

/// By machine.
pub fn all(lab: &Lab) -> Result<Vec<Vec<Agent>>> {
    lab.machines().map(on).collect()
}

/// The machines whose agent has stopped or been replaced.
pub fn disturbed_since(lab: &Lab, before: &[Vec<Agent>]) -> Result<Vec<usize>> {
    let now = all(lab)?;
    Ok(Vec::from_iter(
        (0..now.len()).filter(|&at| now[at] != before[at]),
    ))
}

/// Whether the machine has one agent, and that of this release.
pub fn runs(machine: &Machine, release: &str) -> Result<bool> {
    Ok(matches!(&on(machine)?[..], [agent] if agent.release == release))
}

/// Runs hooks until every machine runs this release, no rollout is left, and all are active.
pub fn wait_for(lab: &Lab, release: &str) -> Result<()> {
    for machine in lab.machines() {
        let what = format!("{} runs {release}", machine.hostname());
        lab.wait_until(&what, || runs(machine, release))?;
    }
    lab.wait_until("the rollout has finished", || {
        let record = lab.etcd().get_json(ROLLOUT_RECORD)?;
        Ok(record["finished"]["release"] == release
            && lab.are_all(juju_standin::Workload::Active)?)
    })
}
