//! A stand-in for the kubelets.
//!
//! A pod is made in one step, starts in the next, and only then can be ready.

use std::collections::BTreeSet;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::api::ready_condition;
use super::workloads::{Pod, items, text};
use super::{State, Unit};

fn names_any(parts: &BTreeSet<String>, image: &str) -> bool {
    parts.iter().any(|part| image.contains(part))
}

impl State {
    pub(super) fn report_nodes(&mut self) {
        for machine in self.machines.values() {
            let path = format!("Node/{}", machine.node_name);
            let ready =
                json!({"type": "Ready", "status": if machine.up { "True" } else { "Unknown" }});
            let mut node = json!({});
            let addresses = machine.addresses.iter();
            node["status"]["addresses"] = addresses
                .map(|at| json!({"type": "InternalIP", "address": at.addr()}))
                .collect();
            node["metadata"]["labels"] =
                json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": machine.node_name});
            if machine.has_kubelet {
                self.api.merge(&path, &node);
                self.api.set_condition(&path, &ready);
            }
        }
    }

    /// `logins` are in the format of Docker's `config.json`.
    pub(super) fn can_pull(&self, machine: Unit, image: &str, logins: &[String]) -> bool {
        let host = image.split('/').next().unwrap_or_default();
        let is_let_in = self.pods.logins.get(host).is_none_or(|wanted| {
            let mut configs = logins
                .iter()
                .flat_map(|text| serde_json::from_str::<Value>(text));
            configs.any(|config| {
                config["auths"][host]["auth"] == json!(ByteString(wanted.clone().into()))
            })
        });
        is_let_in
            && self.machines[&machine].reaches_registry
            && !names_any(&self.pods.missing_images, image)
    }

    pub(super) fn logins_of(&self, pod: &Pod) -> Vec<String> {
        let names = pod.pull_secrets.iter();
        names
            .filter_map(|name| self.api.secret(name, ".dockerconfigjson"))
            .collect()
    }

    pub(super) fn crashes(&self, pod: &Pod) -> bool {
        (pod.is_agent() && self.machines[&pod.machine].agent_crashes)
            || names_any(&self.pods.crashing_images, pod.image())
    }

    pub(super) fn run_pods(&mut self) {
        // Only its kubelet can finish the deletion of a pod.
        self.remove_pods(|state, name, pod| {
            state.api.get(&format!("Pod/{name}")).is_none_or(|object| {
                state.machines[&pod.machine].up
                    && object["metadata"]["deletionTimestamp"].is_string()
            })
        });
        for (name, mut pod) in self.pods.running.clone() {
            let is_up = self.machines[&pod.machine].up;
            let (statuses, can_run) = match is_up {
                true => self.prepare(&pod),
                false => (json!({}), false),
            };
            let was_started = pod.env.is_some();
            if can_run && !was_started {
                self.start(&mut pod);
            }
            pod.ready = can_run && was_started && self.probe(&pod);
            let mut status = ready_condition(if pod.ready { "True" } else { "False" });
            super::merge::patch(&mut status["status"], &statuses);
            self.api.merge(&format!("Pod/{name}"), &status);
            self.pods.running.insert(name, pod);
        }
    }

    /// The statuses of a pod's containers, and whether none of them waits. An image is pulled before
    /// its container's environment is looked up, and not before the init containers are through.
    fn prepare(&mut self, pod: &Pod) -> (Value, bool) {
        let (mut statuses, mut is_held, mut any_waits) = (json!({}), false, false);
        for (list, field) in [
            ("initContainers", "initContainerStatuses"),
            ("containers", "containerStatuses"),
        ] {
            let mut listed = Vec::new();
            for container in items(&pod.template["spec"][list]) {
                let image = text(&container["image"]);
                let may_pull = !pod.pull_secrets.is_empty() || !self.pods.needs_pull_secret;
                if !is_held && may_pull && self.can_pull(pod.machine, image, &self.logins_of(pod)) {
                    self.machine(pod.machine).pod_images.insert(image.into());
                }
                let lacks_map = items(&container["envFrom"]).any(|source| {
                    let (source, name) = (&source["configMapRef"], &source["configMapRef"]["name"]);
                    let path = format!("ConfigMap/{}", text(name));
                    name.is_string() && source["optional"] != true && self.api.get(&path).is_none()
                });
                let is_pulled = self.machines[&pod.machine].pod_images.contains(image);
                let crashes = list == "containers" && self.crashes(pod);
                let waiting = [
                    (is_held, "PodInitializing", ""),
                    (!is_pulled, "ImagePullBackOff", "Back-off pulling image"),
                    (lacks_map, "CreateContainerConfigError", "no such configmap"),
                    (crashes, "CrashLoopBackOff", "back-off restarting container"),
                ];
                let waiting = waiting.into_iter().find(|(applies, ..)| *applies);
                let was_made = !is_held && is_pulled && !lacks_map;
                let state = waiting.map_or(
                    json!({"running": {}}),
                    |(_, reason, message)| json!({"waiting": {"reason": reason, "message": message}}),
                );
                let id = if was_made { "sha256:5ca1ab1e" } else { "" };
                listed.push(json!({"name": container["name"], "imageID": id, "state": state}));
                any_waits |= waiting.is_some();
                is_held |= any_waits && list == "initContainers";
            }
            statuses[field] = listed.into();
        }
        (statuses, !any_waits)
    }

    fn start(&mut self, pod: &mut Pod) {
        let template = pod.template.clone();
        let spec = &template["spec"];
        let resolve = |variable: &Value| {
            let source = &variable["valueFrom"];
            let value = if let Some(reference) = source.get("configMapKeyRef") {
                let map = self
                    .api
                    .get(&format!("ConfigMap/{}", text(&reference["name"])))?;
                map["data"][text(&reference["key"])].as_str()?.to_owned()
            } else if source["fieldRef"]["fieldPath"] == "spec.nodeName" {
                self.machines[&pod.machine].node_name.clone()
            } else {
                text(&variable["value"]).to_owned()
            };
            Some((text(&variable["name"]).to_owned(), value))
        };
        pod.env = items(&spec["containers"][0]["env"]).map(resolve).collect();
        let file = pod.var("ETCD_CERT_FILE").rsplit('/').next().unwrap_or("");
        let mounted = |volume: &Value| self.api.secret(text(&volume["secret"]["secretName"]), file);
        let on_host = || self.machines[&pod.machine].text(pod.var("ETCD_CERT_FILE"));
        let certificate = items(&spec["volumes"]).find_map(mounted).or_else(on_host);
        pod.certificate = certificate.unwrap_or_default();
        self.connect(pod);
    }

    /// Connects a started pod to its datastore. A pod that cannot reach it ends, and is started again.
    pub(super) fn connect(&mut self, pod: &mut Pod) {
        match self.store_of(pod) {
            Some(store) if pod.is_agent() => self.start_agent(pod, store),
            Some(_) => {}
            None => pod.env = None,
        }
    }

    fn lacks_typha(&self, agent: &Pod) -> bool {
        let is_serving = |pod: &Pod| pod.workload == "Deployment/calico-typha" && pod.ready;
        !agent.var("FELIX_TYPHAK8SSERVICENAME").is_empty()
            && !self.pods.running.values().any(is_serving)
    }

    pub fn felix_is_ready(&self, agent: &Pod) -> bool {
        !(self.crashes(agent)
            || names_any(&self.pods.unready_images, agent.image())
            || self.felix_fails(agent.machine)
            || self.lacks_typha(agent)
            || (self.pods.fails_on_kubernetes && agent.var("DATASTORE_TYPE") == "kubernetes")
            || self.machines[&agent.machine].listeners.contains_key(&9099))
    }

    /// Pods ride out an outage of etcd for a while, so that the charm cannot lean on their probes.
    pub(super) fn probe(&mut self, pod: &Pod) -> bool {
        match self.store_of(pod) {
            _ if names_any(&self.pods.unready_images, pod.image()) => false,
            Some(_) if pod.is_agent() && !self.felix_is_ready(pod) => false,
            Some(_) if pod.is_agent() && !pod.runs_bird() => true,
            Some(_) if pod.is_agent() => {
                let sessions = self.bgp_sessions(pod.machine);
                sessions.is_empty() || sessions.iter().any(|at| at.established)
            }
            Some(store) => {
                self.run_controller_or_typha(pod, store);
                true
            }
            None => pod.ready,
        }
    }
}
