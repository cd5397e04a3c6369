//! A pod that needs a network from the CNI plugin.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::json;

use super::{BUSYBOX_IMAGE, Lab};

/// A busybox pod in the default namespace.
pub struct Pod<'lab> {
    lab: &'lab Lab,
    name: String,
}

impl Lab {
    /// Creates a pod on a machine's node, and does not wait for it.
    pub fn start_pod(&self, name: &str, machine: usize) -> Result<Pod<'_>> {
        self.kubernetes().apply(&json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": {
                "nodeName": self.machine(machine).node_name(),
                "automountServiceAccountToken": false,
                "dnsPolicy": "Default",
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": BUSYBOX_IMAGE}],
            },
        }))?;
        Ok(self.pod(name))
    }

    /// A pod that was started earlier.
    pub fn pod(&self, name: &str) -> Pod<'_> {
        Pod {
            lab: self,
            name: name.to_owned(),
        }
    }
}

impl Pod<'_> {
    pub fn address(&self) -> Result<Option<IpAddr>> {
        let pod = self.lab.kubernetes().get(&["pod", &self.name])?;
        let address = pod["status"]["podIP"].as_str();
        Ok(address.map(str::parse).transpose()?)
    }

    /// Runs no hook while it waits.
    pub fn wait_for_address(&self) -> Result<IpAddr> {
        let what = format!("pod {} has an address", self.name);
        self.lab.watch_for(&what, || self.address())
    }

    /// Waits until the kubelet fails to give it a network, and returns the reason. Runs no hook.
    pub fn wait_for_network_error(&self) -> Result<String> {
        let name = &self.name;
        let filter =
            format!("--field-selector=involvedObject.name={name},reason=FailedCreatePodSandBox");
        self.lab
            .watch_for(&format!("pod {name} gets no network"), || {
                let events = self.lab.kubernetes().get(&["events", &filter])?;
                Ok(events["items"][0]["message"].as_str().map(str::to_owned))
            })
    }

    /// Runs a shell script in the pod and returns what it printed.
    pub fn exec(&self, script: &str) -> Result<String> {
        let args = ["exec", &self.name, "--", "sh", "-ec", script];
        self.lab.kubernetes().kubectl(&args)
    }
}
