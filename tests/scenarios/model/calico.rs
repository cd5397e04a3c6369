//! Stand-ins for what calico-node, kube-controllers and the CNI plugin do to their datastore.

use std::collections::BTreeMap;
use std::net::IpAddr;

use calico_charm::flavor::Flavor;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::datastore::Store;
use super::etcd::Server;
use super::workloads::{Pod, text};
use super::{State, Unit, merge};

pub const RESOURCES: &str = "/calico/resources/v3/projectcalico.org/";
const BLOCKS: &str = "/calico/ipam/v2/assignment/";
const AFFINITIES: &str = "/calico/ipam/v2/host/";
const NODE_NAME_FILE: &str = "/var/lib/calico/nodename";
const COPIED_LABELS: &str = "projectcalico.org/kube-labels";

pub fn key(kind: &str, name: &str) -> String {
    format!(
        "{RESOURCES}{}s/{name}",
        kind.to_lowercase().replace("policy", "policie")
    )
}

pub fn range_of(value: &Value) -> Option<IpNet> {
    value.as_str()?.parse().ok()
}

impl Server {
    pub fn resource(&self, kind: &str, name: &str) -> Option<Value> {
        self.json(&key(kind, name))
    }

    pub fn resources(&self, kind: &str) -> BTreeMap<String, Value> {
        let prefix = key(kind, "");
        let named = |at: &calico_charm::datastore::Entry| {
            let resource = serde_json::from_slice(&at.value).ok()?;
            Some((at.key[prefix.len()..].to_owned(), resource))
        };
        self.under(&prefix).filter_map(named).collect()
    }

    /// Creates or edits a resource as Calico's client library does, writing only a change.
    pub fn save(&mut self, kind: &str, name: &str, changes: &Value) {
        let stored = self.resource(kind, name);
        let mut resource = stored.clone().unwrap_or_else(|| {
            let uid = format!("00000000-0000-4000-8000-{:012}", self.revision);
            let (namespace, name) = name
                .split_once('/')
                .map_or((None, name), |(namespace, name)| (Some(namespace), name));
            let mut new = json!({
                "kind": kind,
                "apiVersion": "projectcalico.org/v3",
                "metadata": {"name": name, "uid": uid, "creationTimestamp": "2026-01-02T03:04:05Z"},
                "spec": {},
            });
            merge::patch(&mut new, &json!({"metadata": {"namespace": namespace}}));
            new
        });
        for field in ["uid", "creationTimestamp"] {
            let is_set = resource["metadata"][field].is_string();
            assert!(is_set, "Calico cannot update {kind} {name}: no {field}");
        }
        merge::patch(&mut resource, changes);
        if stored.as_ref() != Some(&resource) {
            self.put(&key(kind, name), resource.to_string());
        }
    }

    /// Sets the fields of a spec that have no value yet.
    fn fill(&mut self, kind: &str, name: &str, mut spec: Value) {
        let stored = self.resource(kind, name).unwrap_or_default();
        let fields = spec.as_object_mut().expect("a spec is an object");
        fields.retain(|field, _| stored["spec"][field].is_null());
        self.save(kind, name, &json!({"spec": spec}));
    }

    fn ensure_initialized(&mut self) {
        let spec = json!({"clusterGUID": "7d0c1e5a", "datastoreReady": true});
        self.fill("ClusterInformation", "default", spec);
    }

    pub fn datastore_ready(&self) -> Option<bool> {
        self.resource("ClusterInformation", "default")?["spec"]["datastoreReady"].as_bool()
    }

    pub fn set_datastore_ready(&mut self, ready: bool) {
        let changes = json!({"spec": {"datastoreReady": ready}});
        self.save("ClusterInformation", "default", &changes);
    }

    /// `calico-upgrade complete`, which writes the ready flag even where that is set already.
    pub(super) fn complete_upgrade(&mut self) {
        let key = key("ClusterInformation", "default");
        match self.datastore_ready() {
            Some(true) => self.put(&key, self.entries[&key].value.clone()),
            _ => self.set_datastore_ready(true),
        }
    }

    pub(super) fn blocks_in(&self, range: IpNet) -> Vec<(String, Value)> {
        let blocks = self.under(BLOCKS);
        let blocks = blocks.filter_map(|at| Some((at.key.clone(), self.json(&at.key)?)));
        let inside = |block: &Value| range_of(&block["cidr"]).is_some_and(|at| range.contains(&at));
        blocks.filter(|(_, block)| inside(block)).collect()
    }

    pub fn addresses_in(&self, range: IpNet) -> usize {
        let blocks = self.blocks_in(range);
        blocks.iter().map(|(_, block)| allocations(block)).sum()
    }

    /// Deletes a pool as calicoctl does, with no regard for its pods.
    pub fn delete_pool(&mut self, name: &str) -> Option<()> {
        let range = range_of(&self.resource("IPPool", name)?["spec"]["cidr"])?;
        for (block_key, block) in self.blocks_in(range) {
            let claims = self.under(AFFINITIES).map(|at| at.key.clone());
            let claims = claims.filter(|claim| claim.ends_with(&block_key[BLOCKS.len()..]));
            for claim in claims.collect::<Vec<_>>() {
                self.delete(&claim);
            }
            if allocations(&block) == 0 {
                self.delete(&block_key);
            }
        }
        self.delete(&key("IPPool", name));
        Some(())
    }

    fn delete_node(&mut self, node: &str) {
        for (name, peer) in self.resources("BGPPeer") {
            if peer["spec"]["node"] == node {
                self.delete(&key("BGPPeer", &name));
            }
        }
        self.delete(&key("FelixConfiguration", &format!("node.{node}")));
        self.delete(&key("Node", node));
    }

    /// Frees a pod's address. The node keeps its affinity for the block.
    pub fn release_address(&mut self, address: IpAddr) {
        for (block_key, mut block) in self.blocks_in(IpNet::new(address, 0).unwrap().trunc()) {
            if range_of(&block["cidr"]).is_some_and(|at| at.contains(&address)) {
                block["allocations"][0] = Value::Null;
                self.put(&block_key, block.to_string());
            }
        }
    }
}

fn allocations(block: &Value) -> usize {
    let all = block["allocations"].as_array().into_iter().flatten();
    all.filter(|at| !at.is_null()).count()
}

impl State {
    /// The name that the machine's agent goes by, or would.
    pub fn calico_name(&self, machine: Unit) -> String {
        let machine = &self.machines[&machine];
        let remembered = machine.text(NODE_NAME_FILE);
        remembered.unwrap_or_else(|| machine.hostname.to_lowercase())
    }

    /// What Felix goes by on a machine: its node's own resource wins over the global one.
    pub fn felix_setting(&self, machine: Unit, name: &str) -> Value {
        let own = format!("node.{}", self.calico_name(machine));
        let calico = self.live();
        let resources =
            [own.as_str(), "default"].map(|at| calico.resource("FelixConfiguration", at));
        let mut values = resources
            .into_iter()
            .flatten()
            .map(|at| at["spec"][name].clone());
        values.find(|value| !value.is_null()).unwrap_or_default()
    }

    pub fn felix_fails(&self, machine: Unit) -> bool {
        let mut fatal = self.pods.fatal_settings.iter();
        fatal.any(|(name, value)| self.felix_setting(machine, name) == *value)
    }

    /// calico-node's start-up, which never looks at the ready flag.
    pub(super) fn start_agent(&mut self, pod: &Pod, store: Store) {
        let given = Some(pod.var("NODENAME").to_owned()).filter(|name| !name.is_empty());
        let name = given.unwrap_or_else(|| self.calico_name(pod.machine));
        let addresses = self.machines[&pod.machine].addresses.clone();
        self.edit_calico(store, |etcd| {
            let stored = etcd.resource("Node", &name).unwrap_or_default();
            let reference =
                json!({"nodeName": pod.var("CALICO_K8S_NODE_REF"), "orchestrator": "k8s"});
            let mut spec = json!({});
            if !pod.var("CALICO_K8S_NODE_REF").is_empty() {
                spec["orchRefs"] = json!([reference]);
            }
            let guesses = pod.var("IP") == "autodetect"
                || (pod.var("IP").is_empty() && stored["spec"]["bgp"]["ipv4Address"].is_null());
            if guesses && pod.runs_bird() {
                let method = pod.var("IP_AUTODETECTION_METHOD");
                let subnet = method
                    .strip_prefix("cidr=")
                    .and_then(|it| it.parse::<IpNet>().ok());
                let found = addresses.iter().find(|at| subnet == Some(at.trunc()));
                spec["bgp"]["ipv4Address"] =
                    found.map_or(json!(super::machine::BRIDGE), |it| json!(it));
            }
            etcd.save("Node", &name, &json!({"spec": spec}));

            if pod.var("NO_DEFAULT_POOLS") != "true" && etcd.resources("IPPool").is_empty() {
                let pool = json!({"cidr": "192.168.0.0/16", "natOutgoing": true});
                etcd.fill("IPPool", "default-ipv4-ippool", pool);
            }
            etcd.ensure_initialized();
            let version = pod.image().rsplit(':').next();
            let spec = json!({"calicoVersion": version, "clusterType": pod.var("CLUSTER_TYPE")});
            etcd.save("ClusterInformation", "default", &json!({"spec": spec}));
            let global = json!({"logSeverityScreen": "Info", "reportingInterval": "0s"});
            etcd.fill("FelixConfiguration", "default", global);
            let own = json!({"defaultEndpointToHostAction": "Return"});
            if store != Store::Kubernetes {
                etcd.fill("FelixConfiguration", &format!("node.{name}"), own);
            }
        });
        let machine = self.machine(pod.machine);
        machine.put(NODE_NAME_FILE, name.as_bytes(), 0o644);
        machine.forwards = true;
        if pod.workload != super::services::HOST {
            self.install_cni(pod);
        }
    }

    /// Either makes a datastore ready that it finds empty.
    pub(super) fn run_controller_or_typha(&mut self, pod: &Pod, store: Store) {
        if self.ready_in(store).is_none() || store != Store::Kubernetes {
            self.edit_calico(store, Server::ensure_initialized);
        }
        if let Store::Etcd(etcd) = store {
            self.translate(pod, etcd);
            self.follow_nodes(etcd);
        }
    }

    /// Writes each once, as Calico's notices only after minutes that somebody has deleted it.
    fn translate(&mut self, pod: &Pod, etcd: usize) {
        let mut due = Vec::new();
        for start in ["Namespace/", "ServiceAccount", "NetworkPolicy"] {
            for (path, object) in self.api.starting_with(start) {
                let metadata = &object["metadata"];
                let (namespace, name) = (
                    metadata["namespace"].as_str().unwrap_or("kube-system"),
                    text(&metadata["name"]),
                );
                if self
                    .pods
                    .translated
                    .insert((pod.serial, format!("{path} {}", metadata["uid"])))
                {
                    due.push(match start {
                        "Namespace/" => ("Profile", format!("kns.{name}"), json!({})),
                        "ServiceAccount" => {
                            ("Profile", format!("ksa.{namespace}.{name}"), json!({}))
                        }
                        _ => (
                            "NetworkPolicy",
                            format!("{namespace}/knp.default.{name}"),
                            object["spec"].clone(),
                        ),
                    });
                }
            }
        }
        for (kind, name, spec) in due {
            self.etcds[etcd].save(kind, &name, &json!({"spec": spec}));
        }
    }

    /// Copies Kubernetes' labels to Calico's nodes, and deletes those whose node is gone.
    fn follow_nodes(&mut self, etcd: usize) {
        let etcd = &mut self.etcds[etcd];
        for (name, node) in etcd.resources("Node") {
            let Some(reference) = node["spec"]["orchRefs"][0]["nodeName"].as_str() else {
                continue;
            };
            let Some(source) = self.api.get(&format!("Node/{reference}")) else {
                etcd.delete_node(&name);
                continue;
            };
            let wanted = &source["metadata"]["labels"];
            let copied = node["metadata"]["annotations"][COPIED_LABELS].as_str();
            let copied: Value = serde_json::from_str(copied.unwrap_or("{}")).unwrap();
            if copied != *wanted {
                let mut labels = wanted.clone();
                for label in copied.as_object().unwrap().keys() {
                    labels[label] = wanted[label].clone();
                }
                let annotations = json!({COPIED_LABELS: wanted.to_string()});
                let metadata = json!({"labels": labels, "annotations": annotations});
                etcd.save("Node", &name, &json!({"metadata": metadata}));
            }
        }
    }

    /// What the CNI plugin answers for a new pod. Here each pod takes a block of its own.
    pub fn network_a_pod(&mut self, machine: Unit) -> Result<IpAddr, &'static str> {
        if self.flavor() == Flavor::Canal {
            return self.network_a_canal_pod(machine);
        }
        let agent = self.agent_on(machine).ok_or("no CNI plugin")?;
        let store = self.store_of(agent).ok_or("etcd is unreachable")?;
        let node = self.calico_name(machine);
        self.edit_calico(store, |etcd| {
            if etcd.datastore_ready() != Some(true) {
                return Err("Calico is currently not ready to process requests");
            }
            let mut pools = etcd.resources("IPPool").into_values();
            let pool = pools.find(|at| at["spec"]["disabled"] != true);
            let pool = &pool.ok_or("no configured Calico pools")?["spec"];
            let range = range_of(&pool["cidr"]).ok_or("an invalid pool")?;
            let size = pool["blockSize"].as_u64().unwrap_or(26) as u8;
            let block = range
                .subnets(size)
                .unwrap()
                .nth(etcd.blocks_in(range).len());
            let block = block.ok_or("the pool is full")?;
            let family = if block.addr().is_ipv4() { 4 } else { 6 };
            let tail = format!("ipv{family}/block/{}-{size}", block.addr());
            let holder = json!({"namespace": "default", "node": node, "pod": "web"});
            let contents = json!({
                "cidr": block,
                "affinity": format!("host:{node}"),
                "allocations": [0, null],
                "attributes": [{"handle_id": "k8s-pod-network.1", "secondary": holder}],
            });
            etcd.put(&format!("{BLOCKS}{tail}"), contents.to_string());
            etcd.put(
                &format!("{AFFINITIES}{node}/{tail}"),
                r#"{"state":"confirmed"}"#,
            );
            Ok(block.addr())
        })
    }
}
