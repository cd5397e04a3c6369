//! Waiting for the lab to reach a state, and showing the state it is in when it doesn't.

use anyhow::{Result, anyhow};
use juju_standin::{Level, Workload};
use serde_json::Value;

use super::Lab;
use super::poll::poll;

const LOG_LINES: usize = 60;
const CALICO_NODES: &str = "/calico/resources/v3/projectcalico.org/nodes/";
const COPIED_LABELS: &str = "projectcalico.org/kube-labels";

impl Lab {
    /// Runs hooks as they fall due until `condition` holds. An error from it means "not yet".
    ///
    /// `update-status` does not fall due by itself, so a charm that depends on it never gets there.
    pub fn wait_until(
        &self,
        what: &str,
        mut condition: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        self.watch_for(what, || {
            self.juju().settle()?;
            Ok(condition()?.then_some(()))
        })
    }

    /// Runs hooks until every unit of the charm, and its application, is in `state`.
    pub fn wait_until_all(&self, state: Workload) -> Result<()> {
        self.wait_until(&format!("every unit is {state}"), || self.are_all(state))
    }

    /// Whether the charm has units, and they and their application are in `state`.
    pub fn are_all(&self, state: Workload) -> Result<bool> {
        let units = self.juju().units(self.application());
        let targets = units.iter().map(String::as_str).chain([self.application()]);
        let states = targets.map(|target| Ok(self.juju().status(target)?.state));
        let states = states.collect::<Result<Vec<_>>>()?;
        Ok(!units.is_empty() && states.iter().all(|found| *found == state))
    }

    /// Waits for a value and runs no hook. A machine's own `juju-exec` still gets through.
    pub fn watch_for<T>(&self, what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        poll(what, probe).map_err(|error| anyhow!("{error}\n\n{}", self.diagnosis()))
    }

    /// Waits until the policy controller has copied each node's labels to its Calico Node. It does so
    /// seconds after a node is active, which would look like a write of the charm's.
    pub fn wait_for_node_labels(&self) -> Result<()> {
        self.watch_for("each Calico Node has its Kubernetes node's labels", || {
            let nodes = self.kubernetes().get(&["nodes"])?;
            let nodes = Vec::from_iter(nodes["items"].as_array().into_iter().flatten());
            for stored in self.etcd().list(CALICO_NODES)?.values() {
                let calico: Value = serde_json::from_str(stored)?;
                let mut references = calico["spec"]["orchRefs"].as_array().into_iter().flatten();
                let name = references
                    .find(|it| it["orchestrator"] == "k8s")
                    .map(|it| &it["nodeName"]);
                let Some(node) = nodes
                    .iter()
                    .find(|it| Some(&it["metadata"]["name"]) == name)
                else {
                    continue;
                };
                let copied = calico["metadata"]["annotations"][COPIED_LABELS].as_str();
                if serde_json::from_str::<Value>(copied.unwrap_or("null"))?
                    != node["metadata"]["labels"]
                {
                    return Ok(None);
                }
            }
            Ok(Some(()))
        })
    }

    /// The status, the end of the debug log, the pods and the latest warnings.
    pub fn diagnosis(&self) -> String {
        let log = self.juju().debug_log(Level::Info);
        let log = log[log.len().saturating_sub(LOG_LINES)..].iter();
        let kubectl = |args: &[&str]| {
            let args = [args, &["--all-namespaces", "--request-timeout=3s"]].concat();
            let output = self.kubernetes().kubectl(&args);
            output.unwrap_or_else(|error| format!("{error}\n"))
        };
        let evidence = self.machines().filter_map(|machine| {
            let text = machine.exec("cat /run/calico-charm-*/evidence.json").ok()?;
            let evidence: Value = serde_json::from_str(&text).ok()?;
            Some(format!("{}: {evidence}\n", machine.hostname()))
        });
        [
            self.juju().status_table(),
            evidence.collect(),
            log.map(|line| format!("{line}\n")).collect(),
            kubectl(&["get", "nodes,pods", "--output=wide"]),
            kubectl(&["events", "--types=Warning"]),
        ]
        .join("\n")
    }
}
