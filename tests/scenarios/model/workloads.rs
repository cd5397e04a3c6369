//! Stand-ins for the DaemonSet and Deployment controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::{Value, json};

use super::services::HOST;
use super::{State, Unit};

const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Clone)]
pub struct Pod {
    /// Its owner, as `Kind/name`.
    pub workload: String,
    pub machine: Unit,
    /// Tells it from every other pod or container.
    pub serial: usize,
    pub template: Arc<Value>,
    /// Fixed as it starts: a pod does not notice a later change of its ConfigMap.
    pub env: Option<BTreeMap<String, String>>,
    pub certificate: String,
    /// Its own, or else those that its account had when it was made.
    pub pull_secrets: Vec<String>,
    pub ready: bool,
}

#[derive(Clone, Default)]
pub struct Pods {
    pub running: BTreeMap<String, Pod>,
    /// The owner of every pod that was ever made, oldest first.
    pub made: Vec<String>,
    /// Parts of the names of images that cannot be pulled.
    pub missing_images: BTreeSet<String>,
    /// Parts of the names of images whose program ends at once.
    pub crashing_images: BTreeSet<String>,
    /// Parts of the names of images whose program is never ready.
    pub unready_images: BTreeSet<String>,
    /// Felix's settings with which it is never ready, each with its value.
    pub fatal_settings: BTreeMap<String, Value>,
    /// Whether an agent on the Kubernetes datastore is never ready.
    pub fails_on_kubernetes: bool,
    /// What each controller's pod has translated, by its serial: each key with the object's uid.
    pub translated: BTreeSet<(usize, String)>,
    /// Whether the registry serves only pods that have a pull secret.
    pub needs_pull_secret: bool,
    /// The registries that want a login, each with that as `USER:PASSWORD`.
    pub logins: BTreeMap<&'static str, String>,
    /// The machines whose kubelets take no more pods.
    pub full_nodes: BTreeSet<Unit>,
}

impl Pod {
    pub(super) fn new(workload: &str, machine: Unit, template: &Value, serial: usize) -> Self {
        Self {
            workload: workload.into(),
            machine,
            serial,
            template: template.clone().into(),
            env: None,
            certificate: String::new(),
            pull_secrets: Vec::new(),
            ready: false,
        }
    }

    pub fn image(&self) -> &str {
        text(&self.template["spec"]["containers"][0]["image"])
    }

    pub fn var(&self, name: &str) -> &str {
        let value = self.env.as_ref().and_then(|env| env.get(name));
        value.map_or("", String::as_str)
    }

    pub fn runs_bird(&self) -> bool {
        self.env.is_some() && self.var("CALICO_NETWORKING_BACKEND") != "none"
    }

    pub fn is_agent(&self) -> bool {
        ["DaemonSet/calico-node", HOST].contains(&self.workload.as_str())
    }
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn hash_of(template: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    template.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

impl State {
    /// Lets everything but the charm move on by one step, and says whether anything did.
    pub fn step_cluster(&mut self) -> bool {
        let progress = |state: &Self| {
            let etcd: i64 = state.etcds.iter().map(|at| at.revision).sum();
            let started = state.pods.running.values().filter(|at| at.env.is_some());
            (state.api.revision, etcd, started.count())
        };
        let before = progress(self);
        let moved = self.run_services();
        if self.api.outage.is_none() {
            self.report_nodes();
            self.run_pods();
            self.run_throwaway_pods();
            self.run_controllers();
        }
        self.run_dataplanes();
        crate::promises::check_agents(self);
        moved || progress(self) != before
    }

    pub fn agent_on(&self, machine: Unit) -> Option<&Pod> {
        let mut pods = self.pods.running.values();
        pods.find(|pod| pod.is_agent() && pod.machine == machine)
            .or(self.machines[&machine].services.container.as_ref())
    }

    /// Whether what should be the machine's agent cannot start for want of an image.
    #[allow(dead_code, reason = "only the simulation uses it")]
    pub fn agent_lacks_image(&self, unit: Unit) -> bool {
        let machine = &self.machines[&unit];
        let Some(agent) = self.agent_on(unit) else {
            return machine.active_services.contains("calico-node.service");
        };
        let spec = &agent.template["spec"];
        let mut containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
        let is_at_hand = |image| {
            machine.pod_images.contains(image) || self.can_pull(unit, image, &self.logins_of(agent))
        };
        agent.workload != HOST && !containers.all(|at| is_at_hand(text(&at["image"])))
    }

    /// A pod that the charm makes by itself is scheduled, and is its own workload.
    fn schedule_lone_pods(&mut self) {
        for pod in self.api.of_kind("Pod") {
            let name = text(&pod["metadata"]["name"]);
            let machine = self
                .machines
                .iter()
                .rfind(|(_, at)| at.up && at.has_kubelet);
            let is_new = pod["spec"]["nodeName"].is_null()
                && pod["metadata"]["labels"]["juju.io/manifest"].is_string();
            if let Some((&unit, machine)) = machine.filter(|_| is_new) {
                let (path, node) = (
                    format!("Pod/{name}"),
                    json!({"spec": {"nodeName": machine.node_name}}),
                );
                self.api.merge(&path, &node);
                self.pods
                    .running
                    .insert(name.into(), Pod::new(&path, unit, &pod, 0));
            }
        }
    }

    fn run_controllers(&mut self) {
        self.schedule_lone_pods();
        self.remove_pods(|state, _, pod| {
            state.api.get(&pod.workload).is_none() || !state.admits(pod.machine, &pod.template)
        });
        for revision in self.api.of_kind("ControllerRevision") {
            let metadata = &revision["metadata"];
            let owner = text(&metadata["ownerReferences"][0]["name"]);
            if self.api.get(&format!("DaemonSet/{owner}")).is_none() {
                let name = text(&metadata["name"]);
                self.api.delete(&format!("ControllerRevision/{name}"));
            }
        }
        for kind in ["DaemonSet", "Deployment"] {
            for object in self.api.of_kind(kind) {
                let path = format!("{kind}/{}", text(&object["metadata"]["name"]));
                let mut status = match kind {
                    "DaemonSet" => self.run_daemon_set(&path, &object["spec"]),
                    _ => self.run_deployment(&path, &object["spec"]),
                };
                status["observedGeneration"] = object["metadata"]["generation"].clone();
                if object["status"] != status {
                    self.api.update(&path, |object| object["status"] = status);
                }
            }
        }
    }

    /// A template that comes back keeps its hash, and gets the highest number.
    fn record_revision(&mut self, owner: &str, template: &Value) {
        let hash = hash_of(template);
        let mut all = self.api.of_kind("ControllerRevision");
        all.retain(|at| at["metadata"]["ownerReferences"][0]["name"] == owner);
        let newest = all.iter().max_by_key(|at| at["revision"].as_i64());
        if newest.is_some_and(|at| at["metadata"]["labels"][REVISION_LABEL] == hash) {
            return;
        }
        let mut revision = json!({
            "metadata": {"labels": template["metadata"]["labels"], "ownerReferences": [{"name": owner}]},
            "revision": newest.and_then(|at| at["revision"].as_i64()).unwrap_or(0) + 1,
        });
        revision["metadata"]["labels"][REVISION_LABEL] = hash.as_str().into();
        let path = format!("ControllerRevision/{owner}-{hash}");
        self.api.merge(&path, &revision);
    }

    /// A rolling update replaces pods that are not ready at once, and the others one at a time.
    fn run_daemon_set(&mut self, path: &str, spec: &Value) -> Value {
        let template = &spec["template"];
        self.record_revision(&path["DaemonSet/".len()..], template);
        let rolls = spec["updateStrategy"]["type"] != "OnDelete";
        let is_old = |pod: &Pod| pod.workload == path && *pod.template != *template;
        let next = self.pods_of(path).find(|pod| is_old(pod));
        let all_ready = self.pods_of(path).all(|pod| pod.ready);
        let next = next.filter(|_| all_ready).map(|pod| pod.machine);
        self.remove_pods(|state, _, pod| {
            let is_next = !pod.ready || Some(pod.machine) == next;
            let is_misplaced = pod.workload == path && !state.admits(pod.machine, template);
            is_misplaced || (rolls && is_old(pod) && is_next)
        });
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
        let owner = workload.rsplit('/').next().unwrap_or(workload);
        let name = format!("{owner}-{}", self.pods.made.len());
        if self
            .api
            .admit_pod(&format!("Pod/{name}"), template)
            .is_err()
        {
            return;
        }
        let mirror = self.api.mirror.clone().unwrap_or_default();
        let brief = |list: &str| -> Vec<Value> {
            let containers = items(&template["spec"][list]);
            let image = |at: &Value| format!("{mirror}{}", text(&at["image"]));
            let brief =
                |at: &Value| json!({"name": at["name"], "image": image(at), "env": at["env"]});
            containers.map(brief).collect()
        };
        let mut object = json!({
            "metadata": template["metadata"],
            "spec": {
                "nodeName": self.machines[&machine].node_name,
                "initContainers": brief("initContainers"),
                "containers": brief("containers"),
                "hostNetwork": template["spec"]["hostNetwork"],
            },
        });
        object["metadata"]["namespace"] = "kube-system".into();
        if workload.starts_with("DaemonSet/") {
            object["metadata"]["labels"][REVISION_LABEL] = hash_of(template).into();
        }
        // The model's clock stands still for long, and pods are still made one after another.
        let order = jiff::SignedDuration::from_nanos(self.pods.made.len() as i64);
        object["metadata"]["creationTimestamp"] = json!(self.now + order);
        self.api.merge(&format!("Pod/{name}"), &object);
        self.pods.made.push(workload.into());
        let mut pod = Pod::new(workload, machine, template, self.pods.made.len());
        let account = format!(
            "ServiceAccount/{}",
            text(&template["spec"]["serviceAccountName"])
        );
        let account = self.api.get(&account).unwrap_or_default();
        let lists = [&template["spec"], &account].map(|owner| &owner["imagePullSecrets"]);
        let secrets = lists.into_iter().find(|list| items(list).next().is_some());
        pod.pull_secrets = secrets
            .into_iter()
            .flat_map(items)
            .map(|it| text(&it["name"]).into())
            .collect();
        self.pods.running.insert(name, pod);
    }

    pub(super) fn remove_pods(&mut self, goes: impl Fn(&Self, &str, &Pod) -> bool) {
        let pods = self.pods.running.iter();
        let going = pods.filter(|(name, pod)| goes(self, name, pod));
        for name in going.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pods.running.remove(&name);
            self.api.delete(&format!("Pod/{name}"));
        }
    }
}
