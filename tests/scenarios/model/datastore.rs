//! A stand-in for Calico's client library. Calico's programs see either datastore as etcd's keys.
//!
//! It shares no code with the charm's own translation, which it is there to check.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::State;
use super::calico::{RESOURCES, key, range_of};
use super::etcd::Server;
use super::workloads::{Pod, text};

/// Before the kind in the path of a custom resource, since Kubernetes has a NetworkPolicy too.
pub const CUSTOM: &str = "Calico";
pub const INFORMATION: &str = "CalicoClusterInformation/default";
pub const RECORD: &str = "ConfigMap/calico-charm.";
const IPAM: &str = "/calico/ipam/v2/";
const METADATA: &str = "projectcalico.org/metadata";
const KUBE_LABELS: &str = "projectcalico.org/kube-labels";
const NODE_FIELDS: [(&str, &[&str]); 10] = [
    ("WireguardPublicKey", &["status", "wireguardPublicKey"]),
    ("VXLANTunnelMACAddr", &["spec", "vxlanTunnelMACAddr"]),
    ("VXLANTunnelMACAddrV6", &["spec", "vxlanTunnelMACAddrV6"]),
    ("IPv4Address", &["spec", "bgp", "ipv4Address"]),
    ("IPv6Address", &["spec", "bgp", "ipv6Address"]),
    ("ASNumber", &["spec", "bgp", "asNumber"]),
    (
        "RouteReflectorClusterID",
        &["spec", "bgp", "routeReflectorClusterID"],
    ),
    ("IPv4VXLANTunnelAddr", &["spec", "ipv4VXLANTunnelAddr"]),
    ("labels", &["metadata", "labels"]),
    ("annotations", &["metadata", "annotations"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// One of `State::etcds`.
    Etcd(usize),
    Kubernetes,
}

fn map_of(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

fn node_in(object: &Value) -> Value {
    let (metadata, name) = (&object["metadata"], &object["metadata"]["name"]);
    let mut node =
        json!({"kind": "Node", "spec": {"orchRefs": [{"nodeName": name, "orchestrator": "k8s"}]}});
    for (annotation, path) in NODE_FIELDS {
        if let Some(text) =
            metadata["annotations"][format!("projectcalico.org/{annotation}")].as_str()
        {
            *path.iter().fold(&mut node, |at, name| &mut at[name]) =
                serde_json::from_str(text).unwrap_or(text.into());
        }
    }
    let own = json!({
        "name": name, "uid": metadata["uid"], "creationTimestamp": "2026-01-02T03:04:05Z",
        "labels": map_of(&metadata["labels"]), "annotations": {KUBE_LABELS: metadata["labels"].to_string()},
    });
    super::merge::patch(&mut node, &json!({"metadata": own}));
    node
}

fn entry_of(kind: &str, object: &Value) -> (String, Value) {
    let (outer, spec) = (&object["metadata"], &object["spec"]);
    let end = || {
        let block = range_of(&spec["cidr"]).unwrap();
        format!(
            "ipv{}/block/{}-{}",
            if block.addr().is_ipv4() { 4 } else { 6 },
            block.addr(),
            block.prefix_len()
        )
    };
    match kind {
        "IPAMBlock" => (format!("{IPAM}assignment/{}", end()), spec.clone()),
        "BlockAffinity" => (
            format!("{IPAM}host/{}/{}", text(&spec["node"]), end()),
            json!({"state": spec["state"]}),
        ),
        "IPAMHandle" => (
            format!("{IPAM}handle/{}", text(&spec["handleID"])),
            json!({"block": spec["block"]}),
        ),
        "IPAMConfig" => (
            format!("{IPAM}config"),
            json!({"strict_affinity": spec["strictAffinity"]}),
        ),
        _ => {
            let mut metadata = json!({"name": outer["name"], "uid": outer["uid"], "creationTimestamp": "2026-01-02T03:04:05Z"});
            let inner =
                serde_json::from_str(text(&outer["annotations"][METADATA])).unwrap_or(json!({}));
            let visible = json!({"namespace": outer["namespace"], "labels": outer["labels"], "annotations": outer["annotations"]});
            for part in [visible, inner, json!({"annotations": {METADATA: null}})] {
                super::merge::patch(&mut metadata, &part);
            }
            let id = outer["namespace"]
                .as_str()
                .into_iter()
                .chain([text(&outer["name"])]);
            let resource = json!({"kind": kind, "apiVersion": "projectcalico.org/v3", "metadata": metadata, "spec": spec});
            (key(kind, &Vec::from_iter(id).join("/")), resource)
        }
    }
}

/// The path and the contents of the custom resource for a key. `None` for what is not stored.
fn object_for(key: &str, value: &Value) -> Option<(String, Value)> {
    let dashed = |range: &str| range.replace(['.', ':'], "-");
    let parts = Vec::from_iter(key.trim_start_matches(IPAM).split('/'));
    let (kind, name, spec) = match parts[..] {
        ["assignment", _, _, range] => ("IPAMBlock", dashed(range), value.clone()),
        ["host", node, _, _, range] => {
            let spec = json!({"node": node, "cidr": range.replace('-', "/"), "state": value["state"], "deleted": "false"});
            ("BlockAffinity", format!("{node}-{}", dashed(range)), spec)
        }
        ["handle", id] => (
            "IPAMHandle",
            id.into(),
            json!({"handleID": id, "block": value["block"], "deleted": false}),
        ),
        _ if key.starts_with(&format!("{RESOURCES}workloadendpoints/")) => return None,
        _ => {
            let (metadata, kind) = (&value["metadata"], text(&value["kind"]));
            // As from v3.28: only Calico's own labels stay where Kubernetes sees them.
            let mut labels = map_of(&metadata["labels"]);
            labels.retain(|name, _| name.contains("projectcalico.org/"));
            let inner = json!({"labels": map_of(&metadata["labels"]), "annotations": map_of(&metadata["annotations"])});
            let outer = json!({"labels": labels, "annotations": {METADATA: inner.to_string()}});
            let namespace = metadata["namespace"]
                .as_str()
                .map(|name| format!(".{name}"))
                .unwrap_or_default();
            let path = format!("{CUSTOM}{kind}{namespace}/{}", text(&metadata["name"]));
            return Some((path, json!({"metadata": outer, "spec": value["spec"]})));
        }
    };
    Some((
        format!("{CUSTOM}{kind}/{name}"),
        json!({"metadata": {}, "spec": spec}),
    ))
}

impl State {
    /// The datastore that a started pod talks to, if it can.
    pub fn store_of(&self, pod: &Pod) -> Option<Store> {
        match [pod.var("DATASTORE_TYPE"), pod.var("TYPHA_DATASTORETYPE")].contains(&"kubernetes") {
            true => self.kubernetes_store(),
            false => self
                .dial(pod.var("ETCD_ENDPOINTS"), &pod.certificate)
                .ok()
                .map(Store::Etcd),
        }
    }

    pub(super) fn kubernetes_store(&self) -> Option<Store> {
        let serves = self.api.outage.is_none()
            && self.api.serves("ipamblocks")
            && self.api.serves("clusterinformations");
        serves.then_some(Store::Kubernetes)
    }

    /// Where the cluster's data is: by the later of the charm's two records, or else by where there is any.
    pub fn live_store(&self) -> Store {
        let in_kubernetes = self.api.get(&format!("{RECORD}datastore"));
        let in_kubernetes = in_kubernetes
            .and_then(|map| serde_json::from_str::<Value>(text(&map["data"]["record"])).ok());
        let in_etcd = self
            .etcds
            .first()
            .and_then(|etcd| etcd.json("/charm/calico/datastore"));
        let record = in_etcd
            .into_iter()
            .chain(in_kubernetes)
            .max_by_key(|record| record["serial"].as_u64());
        let has_data = self.etcds.is_empty() || self.api.get(&format!("{RECORD}rollout")).is_some();
        match record.map_or(has_data, |record| record["in-use"] == "kubernetes") {
            true => Store::Kubernetes,
            false => Store::Etcd(0),
        }
    }

    /// One of the charm's records, in the datastore that is in use. Null if it is no JSON.
    #[allow(dead_code, reason = "only the simulation uses it")]
    pub fn record(&self, path: &str) -> Option<Value> {
        let bytes = match self.live_store() {
            Store::Etcd(index) => self.etcds[index]
                .entries
                .get(&format!("/charm/calico/{path}"))?
                .value
                .clone(),
            Store::Kubernetes => text(
                &self
                    .api
                    .get(&format!("{RECORD}{}", path.replace('/', ".")))?["data"]["record"],
            )
            .into(),
        };
        Some(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    /// Calico's keys in a datastore.
    pub fn calico(&self, store: Store) -> Cow<'_, Server> {
        let Store::Etcd(index) = store else {
            let mut view = Server::new("kubernetes", "");
            for (path, object) in self.api.starting_with(CUSTOM) {
                let kind = path[CUSTOM.len()..].split(['.', '/']).next().unwrap();
                let (key, value) = entry_of(kind, object);
                view.put(&key, value.to_string());
            }
            for node in self.api.of_kind("Node") {
                view.put(
                    &key("Node", text(&node["metadata"]["name"])),
                    node_in(&node).to_string(),
                );
            }
            return Cow::Owned(view);
        };
        Cow::Borrowed(&self.etcds[index])
    }

    pub fn live(&self) -> Cow<'_, Server> {
        self.calico(self.live_store())
    }

    /// The ready flag, which is asked for too often to read all keys for it.
    pub fn ready_in(&self, store: Store) -> Option<bool> {
        match store {
            Store::Etcd(index) => self.etcds[index].datastore_ready(),
            Store::Kubernetes => self.api.get(INFORMATION)?["spec"]["datastoreReady"].as_bool(),
        }
    }

    /// Does to a datastore what `edit` does to its keys.
    pub fn edit_calico<T>(&mut self, store: Store, edit: impl FnOnce(&mut Server) -> T) -> T {
        if let Store::Etcd(index) = store {
            return edit(&mut self.etcds[index]);
        }
        let before = self.calico(store).into_owned();
        let mut after = before.clone();
        let answer = edit(&mut after);
        for key in BTreeSet::from_iter(before.entries.keys().chain(after.entries.keys())) {
            match [&before, &after].map(|view| view.json(key)) {
                [old, new] if old == new => {}
                [old, Some(node)] if node["kind"] == "Node" => {
                    assert!(old.is_some(), "Calico cannot create {key} on Kubernetes");
                    self.annotate(&node);
                }
                [_, Some(value)] => {
                    if let Some((path, object)) = object_for(key, &value) {
                        self.api.update(&path, |old| {
                            old["spec"] = object["spec"].clone();
                            for part in ["labels", "annotations"] {
                                old["metadata"][part] = map_of(&object["metadata"][part]).into();
                            }
                        });
                    }
                }
                [old, None] => {
                    let old = old.filter(|old| old["kind"] != "Node");
                    old.and_then(|old| object_for(key, &old))
                        .into_iter()
                        .for_each(|(path, _)| self.api.delete(&path));
                }
            }
        }
        answer
    }

    fn annotate(&mut self, node: &Value) {
        let mut own = node.clone();
        let copied = own["metadata"]["annotations"]
            .as_object_mut()
            .and_then(|all| all.remove(KUBE_LABELS));
        let copied: Value =
            serde_json::from_str(text(&copied.unwrap_or_default())).unwrap_or_default();
        let mut labels = map_of(&own["metadata"]["labels"]);
        labels.retain(|name, _| copied[name].is_null());
        own["metadata"]["labels"] = labels.into();
        let annotations = Map::from_iter(NODE_FIELDS.map(|(name, path)| {
            let value = match path.iter().fold(&own, |at, name| &at[name]) {
                value if value.is_null() || *value == json!({}) => Value::Null,
                Value::String(text) => text.as_str().into(),
                other => other.to_string().into(),
            };
            (format!("projectcalico.org/{name}"), value)
        }));
        let path = format!("Node/{}", text(&node["metadata"]["name"]));
        self.api
            .merge(&path, &json!({"metadata": {"annotations": annotations}}));
    }
}
