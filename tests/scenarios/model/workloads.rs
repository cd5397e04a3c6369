//! Stand-ins for the DaemonSet and Deployment controllers and for the kubelets.
//!
//! A pod is made in one step, starts in the next, and only then can be ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::api::ready_condition;
use super::{State, Unit};

#[derive(Clone)]
pub struct Pod {
    /// Its owner, as `Kind/name`.
    pub workload: String,
    pub machine: Unit,
    pub template: Arc<Value>,
    /// Fixed as it starts: a pod does not notice a later change of its ConfigMap.
    pub env: Option<BTreeMap<String, String>>,
    pub certificate: String,
    pub ready: bool,
}

#[derive(Clone, Default)]
pub struct Pods {
    pub running: BTreeMap<String, Pod>,
    /// The owner of every pod that was ever made, oldest first.
    pub made: Vec<String>,
    /// Parts of the names of images that cannot be pulled.
    pub missing_images: BTreeSet<String>,
}

impl Pod {
    pub fn image(&self) -> &str {
        text(&self.template["spec"]["containers"][0]["image"])
    }

    pub fn var(&self, name: &str) -> &str {
        let value = self.env.as_ref().and_then(|env| env.get(name));
        value.map_or("", String::as_str)
    }

    pub fn is_agent(&self) -> bool {
        self.workload.starts_with("DaemonSet/")
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl State {
    /// Lets everything but the charm move on by one step, and says whether anything did.
    pub(super) fn step_cluster(&mut self) -> bool {
        let progress = |state: &Self| {
            let etcd: i64 = state.etcds.iter().map(|at| at.revision).sum();
            let started = state.pods.running.values().filter(|at| at.env.is_some());
            (state.api.revision, etcd, started.count())
        };
        let before = progress(self);
        if self.api.outage.is_none() {
            self.report_nodes();
            self.run_pods();
            self.run_controllers();
        }
        progress(self) != before
    }

    pub fn agent_on(&self, machine: Unit) -> Option<&Pod> {
        let mut pods = self.pods.running.values();
        pods.find(|pod| pod.is_agent() && pod.machine == machine)
    }

    /// The etcd that a started pod talks to, if it can.
    pub fn etcd_of(&self, pod: &Pod) -> Option<usize> {
        self.dial(pod.var("ETCD_ENDPOINTS"), &pod.certificate).ok()
    }

    fn report_nodes(&mut self) {
        for machine in self.machines.values() {
            let path = format!("Node/{}", machine.node_name);
            let mut node = ready_condition(if machine.up { "True" } else { "Unknown" });
            let addresses = machine.addresses.iter();
            node["status"]["addresses"] = addresses
                .map(|at| json!({"type": "InternalIP", "address": at.addr()}))
                .collect();
            node["metadata"]["labels"] =
                json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": machine.node_name});
            if machine.has_kubelet {
                self.api.merge(&path, &node);
            }
        }
    }

    fn run_pods(&mut self) {
        for (name, mut pod) in self.pods.running.clone() {
            let machine = &self.machines[&pod.machine];
            let works = machine.up && !(pod.is_agent() && machine.agent_crashes);
            let was_started = pod.env.is_some();
            if works && !was_started {
                self.start(&mut pod);
            }
            pod.ready = works && was_started && self.probe(&pod);
            self.pods.running.insert(name.clone(), pod.clone());
            let status = ready_condition(if pod.ready { "True" } else { "False" });
            self.api.merge(&format!("Pod/{name}"), &status);
        }
    }

    fn start(&mut self, pod: &mut Pod) {
        let mut missing = self.pods.missing_images.iter();
        if missing.any(|part| pod.image().contains(part)) {
            return;
        }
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
        pod.certificate = items(&spec["volumes"])
            .find_map(mounted)
            .unwrap_or_default();
        match self.etcd_of(pod) {
            Some(etcd) if pod.is_agent() => self.start_agent(pod, etcd),
            Some(_) => {}
            None => pod.env = None,
        }
    }

    /// Pods ride out an outage of etcd for a while, so that the charm cannot lean on their probes.
    fn probe(&mut self, pod: &Pod) -> bool {
        match self.etcd_of(pod) {
            Some(_) if pod.is_agent() => {
                let sessions = self.bgp_sessions(pod.machine);
                sessions.is_empty() || sessions.iter().any(|at| at.established)
            }
            Some(etcd) => {
                self.run_policy_controller(etcd);
                true
            }
            None => pod.ready,
        }
    }

    fn run_controllers(&mut self) {
        self.remove_pods(|state, name, pod| {
            let paths = [pod.workload.clone(), format!("Pod/{name}")];
            paths.iter().any(|path| state.api.get(path).is_none())
                || !state.admits(pod.machine, &pod.template)
        });
        for kind in ["DaemonSet", "Deployment"] {
            for object in self.api.of_kind(kind) {
                let path = format!("{kind}/{}", text(&object["metadata"]["name"]));
                let mut status = match kind {
                    "DaemonSet" => self.run_daemon_set(&path, &object["spec"]["template"]),
                    _ => self.run_deployment(&path, &object["spec"]),
                };
                status["observedGeneration"] = object["metadata"]["generation"].clone();
                if object["status"] != status {
                    self.api.update(&path, |object| object["status"] = status);
                }
            }
        }
    }

    /// Pods that are not ready are replaced at once, and the others one at a time.
    fn run_daemon_set(&mut self, path: &str, template: &Value) -> Value {
        let is_old = |pod: &Pod| pod.workload == path && *pod.template != *template;
        let next = self.pods_of(path).find(|pod| is_old(pod));
        let all_ready = self.pods_of(path).all(|pod| pod.ready);
        let next = next.filter(|_| all_ready).map(|pod| pod.machine);
        self.remove_pods(|_, _, pod| is_old(pod) && (!pod.ready || Some(pod.machine) == next));
        let machines = self.machines.keys().copied();
        let admitted: Vec<Unit> = machines.filter(|at| self.admits(*at, template)).collect();
        for &machine in &admitted {
            if self.pods_of(path).all(|pod| pod.machine != machine) {
                self.make_pod(path, machine, template);
            }
        }
        json!({
            "desiredNumberScheduled": admitted.len(),
            "numberReady": self.pods_of(path).filter(|pod| pod.ready).count(),
            "updatedNumberScheduled": self.pods_of(path).filter(|pod| !is_old(pod)).count(),
        })
    }

    /// At most one replica, by the strategy Recreate.
    fn run_deployment(&mut self, path: &str, spec: &Value) -> Value {
        let (template, wanted) = (&spec["template"], spec["replicas"] != 0);
        self.remove_pods(|state, _, pod| {
            pod.workload == path
                && (!wanted || *pod.template != *template || !state.machines[&pod.machine].up)
        });
        let mut machines = self.machines.iter();
        let place = machines.rfind(|(number, at)| at.up && self.admits(**number, template));
        let lacking = wanted && self.pods_of(path).count() == 0;
        if let Some((&machine, _)) = place.filter(|_| lacking) {
            self.make_pod(path, machine, template);
        }
        json!({"availableReplicas": self.pods_of(path).filter(|pod| pod.ready).count()})
    }

    fn pods_of<'a>(&'a self, workload: &'a str) -> impl Iterator<Item = &'a Pod> {
        let pods = self.pods.running.values();
        pods.filter(move |pod| pod.workload == workload)
    }

    fn admits(&self, machine: Unit, template: &Value) -> bool {
        let path = format!("Node/{}", self.machines[&machine].node_name);
        let selector = template["spec"]["nodeSelector"].as_object();
        self.api.get(&path).is_some_and(|node| {
            let mut wanted = selector.into_iter().flatten();
            wanted.all(|(key, value)| node["metadata"]["labels"][key] == *value)
        })
    }

    fn make_pod(&mut self, workload: &str, machine: Unit, template: &Value) {
        let account = text(&template["spec"]["serviceAccountName"]);
        if self.api.get(&format!("ServiceAccount/{account}")).is_none() {
            return;
        }
        let owner = workload.rsplit('/').next().unwrap_or(workload);
        let name = format!("{owner}-{}", self.pods.made.len());
        let container = &template["spec"]["containers"][0];
        let object = json!({
            "metadata": template["metadata"],
            "spec": {
                "nodeName": self.machines[&machine].node_name,
                "containers": [{"name": container["name"], "image": container["image"]}],
            },
        });
        self.api.merge(&format!("Pod/{name}"), &object);
        self.pods.made.push(workload.into());
        let pod = Pod {
            workload: workload.into(),
            machine,
            template: template.clone().into(),
            env: None,
            certificate: String::new(),
            ready: false,
        };
        self.pods.running.insert(name, pod);
    }

    fn remove_pods(&mut self, goes: impl Fn(&Self, &str, &Pod) -> bool) {
        let pods = self.pods.running.iter();
        let going = pods.filter(|(name, pod)| goes(self, name, pod));
        for name in going.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pods.running.remove(&name);
            self.api.delete(&format!("Pod/{name}"));
        }
    }
}
