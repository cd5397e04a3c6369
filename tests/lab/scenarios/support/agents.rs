//! The agents that run, as processes on the machines.

use anyhow::Result;
use xtask::lab::{AGENT_IS_HELD, Charm, Lab, Machine};

use super::workloads::{self, AGENT};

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

/// Keeps an agent that is not running yet from starting, until [`let_go`].
pub fn hold_back(lab: &Lab, machine: usize) -> Result<()> {
    match lab.charm() {
        Charm::Calico => lab.machine(machine).stop_kubelet(),
        Charm::Canal => lab.machine(machine).write_file(AGENT_IS_HELD, ""),
    }
}

pub fn let_go(lab: &Lab, machine: usize) -> Result<()> {
    let machine = lab.machine(machine);
    match lab.charm() {
        Charm::Calico => machine.restart_kubelet(),
        Charm::Canal => machine.exec(&format!("rm {AGENT_IS_HELD}")).map(drop),
    }
}

/// Takes away what runs the agents, for the charm to put back.
pub fn remove_all(lab: &Lab) -> Result<()> {
    if lab.charm() == Charm::Calico {
        return workloads::delete(lab, AGENT);
    }
    let remove = "systemctl disable --now calico-node; rm /etc/systemd/system/calico-node.service";
    lab.machines().try_for_each(|at| at.exec(remove).map(drop))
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
