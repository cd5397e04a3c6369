//! A Calico Node, which is a set of annotations on the Kubernetes node of its name.

use serde_json::{Value, json};

use super::{Contents, fields, fields_in};
use crate::calico::key::{NODES, resource_key};
use crate::calico::resource::set_in;

const DOMAIN: &str = "projectcalico.org/";
/// On a Calico Node: the labels that it has from Kubernetes, as JSON.
const KUBERNETES_LABELS: &str = "projectcalico.org/kube-labels";

/// How an annotation holds its field.
#[derive(Clone, Copy)]
enum Form {
    Text,
    Json,
}

/// Each annotation, without its domain, and the field that it holds.
#[rustfmt::skip]
const ANNOTATIONS: [(&str, &[&str], Form); 16] = [
    ("IPv4Address", &["spec", "bgp", "ipv4Address"], Form::Text),
    ("IPv6Address", &["spec", "bgp", "ipv6Address"], Form::Text),
    ("ASNumber", &["spec", "bgp", "asNumber"], Form::Json),
    ("RouteReflectorClusterID", &["spec", "bgp", "routeReflectorClusterID"], Form::Text),
    ("IPv4IPIPTunnelAddr", &["spec", "bgp", "ipv4IPIPTunnelAddr"], Form::Text),
    ("IPv4VXLANTunnelAddr", &["spec", "ipv4VXLANTunnelAddr"], Form::Text),
    ("VXLANTunnelMACAddr", &["spec", "vxlanTunnelMACAddr"], Form::Text),
    ("IPv6VXLANTunnelAddr", &["spec", "ipv6VXLANTunnelAddr"], Form::Text),
    ("VXLANTunnelMACAddrV6", &["spec", "vxlanTunnelMACAddrV6"], Form::Text),
    ("IPv4WireguardInterfaceAddr", &["spec", "wireguard", "interfaceIPv4Address"], Form::Text),
    ("IPv6WireguardInterfaceAddr", &["spec", "wireguard", "interfaceIPv6Address"], Form::Text),
    ("WireguardPublicKey", &["status", "wireguardPublicKey"], Form::Text),
    ("WireguardPublicKeyV6", &["status", "wireguardPublicKeyV6"], Form::Text),
    ("Interfaces", &["spec", "interfaces"], Form::Json),
    ("labels", &["metadata", "labels"], Form::Json),
    ("annotations", &["metadata", "annotations"], Form::Json),
];

pub fn read(object: &Value) -> Option<(String, String)> {
    let metadata = &object["metadata"];
    let name = metadata["name"].as_str()?;
    let mut node = json!({
        "kind": "Node",
        "apiVersion": "projectcalico.org/v3",
        "metadata": {"name": name, "uid": metadata["uid"], "creationTimestamp": metadata["creationTimestamp"]},
        "spec": {"orchRefs": [{"nodeName": name, "orchestrator": "k8s"}]},
    });
    for (annotation, path, form) in ANNOTATIONS {
        let text = metadata["annotations"][format!("{DOMAIN}{annotation}")].as_str();
        let value = text
            .filter(|text| !text.is_empty())
            .and_then(|text| match form {
                Form::Text => Some(text.into()),
                Form::Json => serde_json::from_str(text).ok(),
            });
        set_in(&mut node, path, value.unwrap_or_default());
    }
    let labels = fields(metadata["labels"].clone());
    let listed = json!(labels).to_string();
    set_in(
        &mut node,
        &["metadata", "annotations", KUBERNETES_LABELS],
        listed.into(),
    );
    for (name, value) in labels {
        set_in(&mut node, &["metadata", "labels", &name], value);
    }
    Some((resource_key(NODES, None, name), node.to_string()))
}

/// Leaves a Node the labels that are not Kubernetes'.
pub fn drop_kubernetes_labels(node: &mut Value) {
    for name in fields_in(node["metadata"]["annotations"].get(KUBERNETES_LABELS)).keys() {
        set_in(node, &["metadata", "labels", name], Value::Null);
    }
    set_in(
        node,
        &["metadata", "annotations", KUBERNETES_LABELS],
        Value::Null,
    );
}

/// An annotation whose field is unset is null, which a merge patch removes.
pub(super) fn contents(node: &Value) -> Contents {
    let mut own = node.clone();
    drop_kubernetes_labels(&mut own);
    let annotation = |(name, path, _): (&str, &[&str], Form)| {
        let value = match path.iter().fold(&own, |value, name| &value[name]) {
            value if value.is_null() || *value == "" || *value == json!({}) => Value::Null,
            Value::String(text) => text.as_str().into(),
            other => other.to_string().into(),
        };
        (format!("{DOMAIN}{name}"), value)
    };
    let annotations = ANNOTATIONS.into_iter().map(annotation).collect();
    Contents {
        annotations,
        ..Contents::default()
    }
}
