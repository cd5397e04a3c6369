//! The Kubernetes datastore: the object that stands for each of etcd's keys, and back.
//!
//! Calico's resources and address data are custom resources, a Node is annotations on Kubernetes'
//! node, and the charm's records are ConfigMaps. Endpoints and profiles are not stored at all.

mod addresses;
pub mod definition;
mod kinds;
mod listing;
mod node;
mod record;
mod resource;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use serde_json::{Map, Value, json};

pub use kinds::{CustomKind, GROUP, KINDS, POLICY_GROUP};
pub use listing::{Listing, listings};
pub use node::drop_kubernetes_labels;

use super::GLOBAL;
use super::key::{Key, NODES};
use crate::datastore::{Entry, Write};
use crate::kubernetes::{Change, Kind, Object, ObjectId};

/// What the charm writes of an object, besides its name.
#[derive(Default)]
struct Contents {
    labels: Map<String, Value>,
    annotations: Map<String, Value>,
    /// `spec`, or a ConfigMap's `data`.
    body: Value,
}

/// `None` for what this datastore has no place for.
pub fn object_id(key: &str) -> Option<ObjectId> {
    Some(match Key::parse(key)? {
        key if key.is_controllers() => return None,
        Key::Resource {
            plural: NODES,
            name,
            ..
        } => Kind::of::<Node>().named(name),
        Key::Resource {
            plural,
            namespace,
            name,
        } => {
            let kind = CustomKind::in_key(plural)?.kind;
            let id = ObjectId {
                namespace: namespace.map(Into::into),
                ..kind.named(name)
            };
            return (kind.namespaced == namespace.is_some()).then_some(id);
        }
        Key::Block(range) => kinds::BLOCK.named(&addresses::dashed(range)),
        Key::Affinity { node, block, .. } => {
            kinds::AFFINITY.named(&addresses::affinity_name(node, block))
        }
        Key::Handle(id) => kinds::HANDLE.named(&id.to_lowercase()),
        Key::IpamConfig => kinds::IPAM_CONFIG.named(GLOBAL),
        Key::Record(path) => Kind::of::<ConfigMap>().named(&record::name(path)),
    })
}

/// The entry that an object stands for. `None` for one that Calico could not read either.
pub fn entry(kind: Kind, object: Value) -> Option<Entry> {
    let metadata = &object["metadata"];
    let revision = metadata["resourceVersion"].as_str()?.parse().ok()?;
    let version = metadata["generation"].as_i64().unwrap_or_default();
    let (key, value) = match kind {
        _ if kind == Kind::of::<ConfigMap>() => record::read(&object)?,
        _ if kind == Kind::of::<Node>() => node::read(&object)?,
        _ => match CustomKind::of(kind)?.is_resource {
            true => resource::read(kind, object)?,
            false => addresses::read(kind, object)?,
        },
    };
    Some(Entry {
        key,
        value: value.into(),
        revision,
        version,
    })
}

/// An absent Node has contents too: those of a Kubernetes node that Calico has not written to.
fn contents(key: &str, value: Option<&[u8]>) -> Option<Contents> {
    let parsed = || {
        serde_json::from_slice::<Value>(value?)
            .ok()
            .filter(Value::is_object)
    };
    match Key::parse(key)? {
        Key::Record(path) => Some(record::contents(path, value?)),
        Key::Resource { plural: NODES, .. } => Some(node::contents(&parsed().unwrap_or_default())),
        key @ Key::Resource { .. } => Some(resource::contents(key, parsed()?)),
        // Before v3.0.7 a claim to a block had no value.
        key @ Key::Affinity { .. } if value?.is_empty() => addresses::contents(key, json!({})),
        key => addresses::contents(key, parsed()?),
    }
}

/// What Calico makes of a key's value, the same whichever datastore holds it. Null for nothing.
pub fn meaning(key: &str, value: Option<&[u8]>) -> Value {
    let Some(Contents {
        labels,
        mut annotations,
        mut body,
    }) = contents(key, value)
    else {
        return Value::Null;
    };
    resource::drop_creation_time(&mut annotations);
    if let Some(kind) = object_id(key).and_then(|id| CustomKind::of(id.kind)) {
        kind.drop_defaults(&mut body);
    }
    annotations.retain(|_, value| !value.is_null());
    match body.is_null() && annotations.is_empty() {
        true => Value::Null,
        false => json!({"labels": labels, "annotations": annotations, "spec": body}),
    }
}

/// The change that does what this write does in etcd.
pub fn change(write: &Write) -> Result<Change, String> {
    let Write {
        key,
        value,
        if_revision,
    } = write;
    let id = object_id(key).ok_or_else(|| format!("Kubernetes has no place for {key}"))?;
    let is_node = id.kind == Kind::of::<Node>();
    if value.is_none() && !is_node {
        return Ok(Change::DeleteAt(id, *if_revision));
    }
    let contents = contents(key, value.as_deref());
    let Contents {
        labels,
        annotations,
        body,
    } = contents.ok_or_else(|| format!("{key} is unreadable"))?;
    let pointer = match id.kind == Kind::of::<ConfigMap>() {
        true => "/data",
        false => "/spec",
    };
    Ok(match *if_revision {
        0 if is_node => return Err(format!("there is no {id}")),
        version if is_node => {
            let metadata =
                json!({"resourceVersion": version.to_string(), "annotations": annotations});
            Change::Patch(id, json!({"metadata": metadata}))
        }
        0 => {
            let body = json!({
                "apiVersion": id.kind.api_version,
                "kind": id.kind.name,
                "metadata": {"name": id.name, "labels": labels, "annotations": annotations},
                &pointer[1..]: body,
            });
            Change::Create(Object { id, body })
        }
        version => {
            let fields = [
                ("/metadata/labels", labels.into()),
                ("/metadata/annotations", annotations.into()),
                (pointer, body),
            ];
            Change::Replace(id, version, fields.into())
        }
    })
}

/// Empty for anything but an object.
fn fields(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// An annotation that holds a JSON object. Empty if it is absent or holds anything else.
fn fields_in(annotation: Option<&Value>) -> Map<String, Value> {
    let text = annotation.and_then(Value::as_str).unwrap_or_default();
    serde_json::from_str(text).unwrap_or_default()
}

/// Go writes null for a field that is unset, and the API server drops or refuses it.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
