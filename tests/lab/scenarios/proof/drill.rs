//! What each fault is held to: mended or named within 90 s, and a working network after the cure.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use juju_standin::Status;
use serde_json::Value;
use xtask::lab::{Lab, Workload};

use crate::support::{CONTROL_PLANE, WORKER};

const LIMIT: Duration = Duration::from_secs(90);

/// A fault, from the moment at which it was caused.
pub struct Fault<'lab> {
    lab: &'lab Lab,
    began: Instant,
}

impl<'lab> Fault<'lab> {
    pub fn now(lab: &'lab Lab) -> Self {
        let began = Instant::now();
        Self { lab, began }
    }

    pub fn on_worker(lab: &'lab Lab, script: &str) -> Result<Self> {
        lab.machine(WORKER).exec(script)?;
        Ok(Self::now(lab))
    }

    /// Waits for a value, and fails if it came after the limit.
    pub fn leads_to<T>(&self, what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let found = self.lab.watch_for(what, probe)?;
        let taken = self.began.elapsed();
        println!("       after {} s: {what}", taken.as_secs());
        ensure!(taken <= LIMIT, "it took {taken:?} until {what}");
        Ok(found)
    }

    /// Waits until a script succeeds on the worker, and then for a working network.
    pub fn is_mended(&self, script: &str) -> Result<()> {
        let worker = self.lab.machine(WORKER);
        self.leads_to("it is mended", || worker.exec(script).map(Some))?;
        recovers(self.lab)
    }

    /// Waits until a machine's unit is not active, and has these words in its status.
    pub fn is_named_on(&self, machine: usize, words: &[&str]) -> Result<Status> {
        let unit = self.lab.unit(machine)?;
        let status = self.leads_to(&format!("{unit} names {words:?}"), || {
            let status = self.lab.juju().status(&unit)?;
            let has_words = words.iter().all(|word| status.message.contains(word));
            Ok((status.state != Workload::Active && has_words).then_some(status))
        })?;
        println!("       {status}");
        Ok(status)
    }

    /// The same of the worker, which the application must then follow.
    pub fn is_named(&self, words: &[&str]) -> Result<Status> {
        let status = self.is_named_on(WORKER, words)?;
        self.lab.watch_for("the application is not active", || {
            let application = self.lab.juju().status(self.lab.application())?;
            Ok((application.state != Workload::Active).then_some(()))
        })?;
        Ok(status)
    }
}

pub fn wait_until_active(lab: &Lab) -> Result<()> {
    lab.watch_for("all are active unaided", || {
        Ok(lab.are_all(Workload::Active)?.then_some(()))
    })
}

/// Checks that all turn active, and that a new pod on the worker gets an address of its own and is
/// reached by a pod of another node.
pub fn recovers(lab: &Lab) -> Result<()> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    wait_until_active(lab)?;
    let client = lab.start_pod("onlooker", CONTROL_PLANE)?;
    let name = format!("newcomer-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let address = lab.start_pod(&name, WORKER)?.wait_for_address()?;
    let addresses = "--output=jsonpath={.items[*].status.podIP}";
    let all = lab.kubernetes().kubectl(&["get", "pods", addresses])?;
    let holders = all.split(' ').filter(|it| *it == address.to_string());
    assert_eq!(holders.count(), 1, "{address} among {all}");
    lab.watch_for(&format!("{name} answers a pod of another node"), || {
        client.exec(&format!("ping -c 1 -W 1 {address}")).map(Some)
    })?;
    lab.kubernetes().kubectl(&["delete", "pod", &name])?;
    wait_until_active(lab)
}

/// Checks that these machines' units are active all through the time in which a fault would show.
pub fn stay_active(lab: &Lab, machines: &[usize]) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < LIMIT {
        for &machine in machines {
            let status = lab.juju().status(&lab.unit(machine)?)?;
            ensure!(status.state == Workload::Active, "{machine}: {status}");
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// The status of the agent's container on the worker.
pub fn agent_container(lab: &Lab) -> Result<Value> {
    let here = format!(
        "--field-selector=spec.nodeName={}",
        lab.machine(WORKER).node_name()
    );
    let agents = [
        "pods",
        "--namespace=kube-system",
        "--selector=k8s-app=calico-node",
        &here,
    ];
    Ok(lab.kubernetes().get(&agents)?["items"][0]["status"]["containerStatuses"][0].take())
}

pub fn kill_agent(lab: &Lab) -> Result<()> {
    let container = agent_container(lab)?;
    let id = container["containerID"].as_str().context("no container")?;
    let id = id.trim_start_matches("containerd://");
    let kill = format!("ctr --namespace k8s.io tasks kill --signal KILL {id}");
    lab.machine(WORKER).exec(&kill).map(drop)
}
