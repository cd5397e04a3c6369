//! A pod that an upgrade must not disturb.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Charm, Lab};

use super::flannel;

pub struct Bystander {
    machine: usize,
    state: Value,
}

const NAME: &str = "bystander";

impl Bystander {
    pub fn start(lab: &Lab, machine: usize) -> Result<Self> {
        lab.start_pod(NAME, machine)?.wait_for_address()?;
        let state = lab.watch_for("the bystander runs", || state(lab).map(Some))?;
        Ok(Self { machine, state })
    }

    /// Checks that it has its address and its container still, and that a new pod can reach it.
    pub fn assert_undisturbed(&self, lab: &Lab) -> Result<()> {
        assert_eq!(state(lab)?, self.state);
        let newcomer = lab.start_pod("newcomer", self.machine)?;
        let address = newcomer.wait_for_address()?;
        assert_ne!(self.state["address"], address.to_string());
        let ping = format!("ping -c 1 -W 2 {address}");
        lab.watch_for("the two pods reach each other", || {
            lab.pod(NAME).exec(&ping).map(Some)
        })?;
        self.assert_reachable(lab)
    }

    /// From the other machines, if Flannel carries the traffic.
    pub fn assert_reachable(&self, lab: &Lab) -> Result<()> {
        let others = (0..lab.machines().len()).filter(|at| *at != self.machine);
        let mut others = others.filter(|_| lab.charm() == Charm::Canal);
        others.try_for_each(|machine| flannel::assert_reaches(lab, machine, &lab.pod(NAME)))
    }
}

fn state(lab: &Lab) -> Result<Value> {
    let interface = lab.pod(NAME).exec("ip -4 -o address show eth0")?;
    let status = &lab.kubernetes().get(&["pod", NAME])?["status"];
    let container = &status["containerStatuses"][0];
    Ok(json!({
        "address": status["podIP"],
        "interface": interface,
        "container": container["containerID"],
        "restarts": container["restartCount"],
    }))
}
