//! How Calico stores in Kubernetes what it has under a key in etcd. It shares no code with the
//! charm's own translation, which it is there to check.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use crate::etcd::KeyValue;
use crate::process::is_at_least;
use crate::resources::API_VERSION;

const RESOURCES: &str = "/calico/resources/v3/projectcalico.org/";
const IPAM: &str = "/calico/ipam/v2/";
const METADATA: &str = "projectcalico.org/metadata";
const KUBE_LABELS: &str = "projectcalico.org/kube-labels";

/// The Node's fields that the stand-ins use, by the annotation that holds each.
const NODE_FIELDS: [(&str, &str); 7] = [
    ("IPv4Address", "bgp/ipv4Address"),
    ("IPv6Address", "bgp/ipv6Address"),
    ("ASNumber", "bgp/asNumber"),
    ("RouteReflectorClusterID", "bgp/routeReflectorClusterID"),
    ("IPv4IPIPTunnelAddr", "bgp/ipv4IPIPTunnelAddr"),
    ("IPv4VXLANTunnelAddr", "ipv4VXLANTunnelAddr"),
    ("IPv6VXLANTunnelAddr", "ipv6VXLANTunnelAddr"),
];

/// An object, or with an empty name a kind.
pub struct Place {
    plural: String,
    pub name: String,
    /// What of its `spec` etcd has in the key.
    from_key: Value,
}

impl Place {
    pub fn of(key: &str) -> Result<Self> {
        let dashed = |range: &str| range.replace(['.', ':'], "-");
        let parts = Vec::from_iter(
            key.trim_start_matches(RESOURCES)
                .trim_start_matches(IPAM)
                .split('/'),
        );
        let (plural, name, from_key) = match parts[..] {
            ["config"] => ("ipamconfigs", "default".into(), json!({})),
            ["assignment", ""] => ("ipamblocks", String::new(), json!({})),
            ["assignment", _, _, range] => (
                "ipamblocks",
                dashed(range),
                json!({"strictAffinity": false}),
            ),
            ["handle", id] => ("ipamhandles", id.to_lowercase(), json!({"handleID": id})),
            ["host", node, _, _, range] => {
                let spec =
                    json!({"node": node, "cidr": range.replace('-', "/"), "deleted": "false"});
                ("blockaffinities", format!("{node}-{}", dashed(range)), spec)
            }
            [plural, name] if key.starts_with(RESOURCES) => (plural, name.into(), Value::Null),
            _ => bail!("the stand-in has no place in Kubernetes for {key}"),
        };
        Ok(Self {
            plural: plural.into(),
            name,
            from_key,
        })
    }

    pub fn is_node(&self) -> bool {
        self.plural == "nodes"
    }

    pub fn collection(&self) -> String {
        match self.is_node() {
            true => "/api/v1/nodes".into(),
            false => format!("/apis/crd.projectcalico.org/v1/{}", self.plural),
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }
}

fn map_in(text: &Value) -> Map<String, Value> {
    serde_json::from_str(text.as_str().unwrap_or_default()).unwrap_or_default()
}

fn node(object: &Value) -> Value {
    let (metadata, mut spec) = (&object["metadata"], json!({}));
    let annotation = |name: &str| &metadata["annotations"][format!("projectcalico.org/{name}")];
    for (name, path) in NODE_FIELDS {
        if let Some(text) = annotation(name).as_str() {
            let number = text.parse::<u32>().map(Value::from);
            *path
                .split('/')
                .fold(&mut spec, |value, name| &mut value[name]) = number.unwrap_or(text.into());
        }
    }
    spec["orchRefs"] = json!([{"nodeName": metadata["name"], "orchestrator": "k8s"}]);
    let (mut labels, mut annotations) = (
        map_in(annotation("labels")),
        map_in(annotation("annotations")),
    );
    labels.extend(metadata["labels"].as_object().cloned().unwrap_or_default());
    annotations.insert(KUBE_LABELS.into(), metadata["labels"].to_string().into());
    let metadata = json!({
        "name": metadata["name"], "uid": metadata["uid"], "creationTimestamp": metadata["creationTimestamp"],
        "labels": labels, "annotations": annotations,
    });
    json!({"kind": "Node", "apiVersion": API_VERSION, "metadata": metadata, "spec": spec})
}

/// The stand-ins change only a Node's `spec`.
pub fn annotate(object: &mut Value, node: &Value) {
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    for (name, path) in NODE_FIELDS {
        let name = format!("projectcalico.org/{name}");
        match node.pointer(&format!("/spec/{path}")) {
            None | Some(Value::Null) => annotations.remove(&name),
            Some(Value::String(text)) => annotations.insert(name, text.as_str().into()),
            Some(number) => annotations.insert(name, number.to_string().into()),
        };
    }
    object["metadata"]["annotations"] = annotations.into();
}

fn resource(object: &Value) -> Value {
    let outer = &object["metadata"];
    let mut metadata = Value::from(map_in(&outer["annotations"][METADATA]));
    for section in ["labels", "annotations"] {
        let mut all = outer[section].as_object().cloned().unwrap_or_default();
        all.remove(METADATA);
        all.extend(metadata[section].as_object().cloned().unwrap_or_default());
        if !all.is_empty() {
            metadata[section] = all.into();
        }
    }
    if metadata["creationTimestamp"].is_null() {
        metadata["creationTimestamp"] = outer["creationTimestamp"].clone();
    }
    (metadata["name"], metadata["uid"]) = (outer["name"].clone(), outer["uid"].clone());
    json!({"kind": object["kind"], "apiVersion": API_VERSION, "metadata": metadata, "spec": object["spec"]})
}

pub fn to_etcd(place: &Place, object: Value) -> Result<KeyValue> {
    let metadata = &object["metadata"];
    let value = match &place.from_key {
        _ if place.is_node() => node(&object),
        Value::Null => resource(&object),
        _ => object["spec"].clone(),
    };
    let name = metadata["name"].as_str().context("an object has no name")?;
    Ok(KeyValue {
        // Only a resource's key is ever looked at.
        key: format!("{RESOURCES}{}/{name}", place.plural),
        mod_revision: metadata["resourceVersion"]
            .as_str()
            .unwrap_or_default()
            .parse()?,
        value: value.to_string().into(),
        ..KeyValue::default()
    })
}

pub fn to_kubernetes(place: &Place, mut value: Value) -> Value {
    let mut metadata = json!({"name": place.name});
    let (kind, mut spec) = match place.plural.as_str() {
        "ipamconfigs" => (
            "IPAMConfig".into(),
            json!({"strictAffinity": false, "autoAllocateBlocks": true}),
        ),
        "ipamblocks" => ("IPAMBlock".into(), value),
        "ipamhandles" => ("IPAMHandle".into(), value),
        "blockaffinities" => ("BlockAffinity".into(), value),
        _ => {
            let mut inner = value["metadata"].as_object().cloned().unwrap_or_default();
            inner.retain(|name, _| !["name", "uid"].contains(&name.as_str()));
            for section in ["labels", "annotations"] {
                // From v3.28 only Calico's own stay where Kubernetes sees them.
                let mut outer = value["metadata"][section]
                    .as_object()
                    .cloned()
                    .unwrap_or_default();
                outer.retain(|name, _| !is_at_least(3, 28) || name.contains("projectcalico.org/"));
                metadata[section] = outer.into();
            }
            metadata["annotations"][METADATA] = Value::from(inner).to_string().into();
            (value["kind"].take(), value["spec"].take())
        }
    };
    for (name, value) in place.from_key.as_object().into_iter().flatten() {
        spec[name] = value.clone();
    }
    json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": metadata, "spec": spec})
}
