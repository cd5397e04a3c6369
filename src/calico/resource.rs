//! Calico's resources as etcd stores them: whole JSON objects, edited as trees so that fields we
//! do not know survive.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::field::Field;
use super::key::resource_key;
use crate::datastore::{Entry, Write};
use crate::words::join;

/// The name of each cluster-wide resource.
pub const GLOBAL: &str = "default";
/// Before a node's name, it makes the name of that node's own FelixConfiguration.
pub const NODE_PREFIX: &str = "node.";
/// Lists the fields of `spec` that the charm set, so that it removes those and no others.
const MANAGED_ANNOTATION: &str = "calico.charm/managed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
pub enum ResourceKind {
    #[strum(to_string = "BGPConfiguration")]
    BgpConfiguration,
    #[strum(to_string = "BGPFilter")]
    BgpFilter,
    #[strum(to_string = "BGPPeer")]
    BgpPeer,
    ClusterInformation,
    FelixConfiguration,
    #[strum(to_string = "IPPool")]
    IpPool,
    KubeControllersConfiguration,
    Node,
}

impl ResourceKind {
    /// With an empty or partial name, this is the prefix of a list.
    pub fn key(self, name: &str) -> String {
        let kind = self.to_string().to_lowercase();
        resource_key(&format!("{kind}s"), None, name)
    }
}

/// A resource as it was read, with any edits made since.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: String,
    /// 0 when there is no such key.
    pub revision: i64,
    /// How often its key has been written.
    pub version: i64,
    /// Null when there is no such key, or its value is no resource. Calico too reads both as absent.
    pub(super) stored: Value,
    pub(super) edited: Value,
}

/// The fields of a spec, by dotted path.
pub type Fields = BTreeMap<String, Value>;

impl Resource {
    pub fn new(kind: ResourceKind, name: &str, entry: Option<&Entry>) -> Self {
        let parsed = entry.and_then(|entry| serde_json::from_slice(&entry.value).ok());
        let stored = parsed
            .filter(|json: &Value| json["metadata"].is_object())
            .unwrap_or_default();
        let edited = match &stored {
            Value::Null => json!({
                "kind": kind.to_string(),
                "apiVersion": "projectcalico.org/v3",
                "metadata": {"name": name},
                "spec": {},
            }),
            stored => stored.clone(),
        };
        let (revision, version) = entry.map_or((0, 0), |entry| (entry.revision, entry.version));
        Self {
            kind,
            name: name.into(),
            revision,
            version,
            stored,
            edited,
        }
    }

    pub fn listed(kind: ResourceKind, entry: &Entry) -> Self {
        let name = entry.key.rsplit('/').next().unwrap_or_default();
        Self::new(kind, name, Some(entry))
    }

    pub fn exists(&self) -> bool {
        !self.stored.is_null()
    }

    /// Whether its spec, as edited, sets nothing.
    pub fn is_blank(&self) -> bool {
        self.edited["spec"].as_object().is_none_or(Map::is_empty)
    }

    /// `None` if the field is absent or is no `T`.
    pub fn get<T: DeserializeOwned>(&self, field: Field<T>) -> Option<T> {
        T::deserialize(self.value_at(field.path)).ok()
    }

    pub fn has<T>(&self, field: Field<T>) -> bool {
        is_set(self.value_at(field.path))
    }

    pub fn has_status(&self, name: &str) -> bool {
        is_set(&self.stored["status"][name])
    }

    /// A field of the spec as edited, whatever its type. Null if it is absent.
    pub fn value_at(&self, path: &str) -> &Value {
        spec_at(&self.edited, path)
    }

    /// A field of the spec as it was read.
    pub fn stored_at(&self, path: &str) -> &Value {
        spec_at(&self.stored, path)
    }

    /// `None` removes the field.
    pub fn set<T: Serialize>(&mut self, field: Field<T>, value: Option<T>) {
        self.set_at(field.path, json!(value));
    }

    /// As `set`, whatever the type. Null removes the field.
    pub fn set_at(&mut self, path: &str, value: Value) {
        let path = Vec::from_iter(["spec"].into_iter().chain(path.split('.')));
        set_in(&mut self.edited, &path, value);
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.edited["metadata"]["labels"].clone()).unwrap_or_default()
    }

    pub fn set_label(&mut self, name: &str, value: Option<&str>) {
        let path = ["metadata", "labels", name];
        set_in(&mut self.edited, &path, json!(value));
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.edited["metadata"]["annotations"][name].as_str()
    }

    pub fn set_annotation(&mut self, name: &str, value: Option<&str>) {
        let path = ["metadata", "annotations", name];
        set_in(&mut self.edited, &path, json!(value));
    }

    pub fn managed_fields(&self) -> Vec<String> {
        let list = self.annotation(MANAGED_ANNOTATION).unwrap_or_default();
        list.split(',')
            .filter(|path| !path.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Sets these fields, and removes those that the charm set before and no longer wants.
    pub fn manage(&mut self, wanted: impl IntoIterator<Item = (String, Value)>) {
        let mut wanted = Fields::from_iter(wanted);
        wanted.retain(|_, value| !value.is_null());
        for path in self.managed_fields() {
            if !wanted.contains_key(&path) {
                self.set_at(&path, Value::Null);
            }
        }
        let paths = (!wanted.is_empty()).then(|| join(wanted.keys(), ","));
        self.set_annotation(MANAGED_ANNOTATION, paths.as_deref());
        for (path, value) in wanted {
            self.set_at(&path, value);
        }
    }

    /// Whether the charm has made it, or has set any of its fields.
    pub fn is_charms(&self) -> bool {
        let annotations = self.edited["metadata"]["annotations"]
            .as_object()
            .into_iter();
        let mut names = annotations.flat_map(Map::keys);
        names.any(|name| name.starts_with("calico.charm/"))
    }

    /// The whole resource, with the fields that the charm manages as they are in `other`.
    pub fn with_managed_fields_of(mut self, other: &Self) -> Value {
        let fields = other.managed_fields().into_iter();
        self.manage(fields.map(|path| (path.clone(), other.value_at(&path).clone())));
        self.edited
    }

    pub fn delete(&self) -> Write {
        Write {
            key: self.kind.key(&self.name),
            value: None,
            if_revision: self.revision,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

fn spec_at<'a>(resource: &'a Value, path: &str) -> &'a Value {
    path.split('.')
        .fold(&resource["spec"], |value, name| &value[name])
}

/// Calico writes an unset text as empty.
pub(super) fn is_set(value: &Value) -> bool {
    !value.is_null() && value != ""
}

/// Removing a field also removes an object below the top that it leaves empty: to Calico
/// `"bgp": {}` is invalid.
pub fn set_in(parent: &mut Value, path: &[&str], value: Value) {
    let Some((field, rest)) = path.split_first() else {
        return;
    };
    if !parent.is_object() {
        *parent = json!({});
    }
    let Value::Object(object) = parent else {
        return;
    };
    let slot = object.entry(*field).or_insert(Value::Null);
    match rest {
        [] => *slot = value,
        _ => set_in(slot, rest, value),
    }
    let emptied =
        !rest.is_empty() && *field != "spec" && slot.as_object().is_some_and(Map::is_empty);
    if slot.is_null() || emptied {
        object.remove(*field);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use jiff::Timestamp;
    use uuid::Uuid;

    use super::*;
    use crate::calico::field::{BPF_ENABLED, NODE_AS_NUMBER, NODE_IPV4};

    pub fn stored(kind: ResourceKind, name: &str, spec: Value) -> Resource {
        let value = json!({"metadata": {"name": name, "uid": "u"}, "spec": spec})
            .to_string()
            .into();
        Resource::listed(
            kind,
            &Entry {
                key: kind.key(name),
                value,
                revision: 5,
                version: 1,
            },
        )
    }

    /// The resource as it reads after its edits were written.
    pub fn reread(resource: Resource) -> Resource {
        let kind = resource.kind;
        let write = resource
            .save()
            .unwrap()
            .unwrap()
            .to_write(Timestamp::UNIX_EPOCH);
        let entry = Entry {
            key: write.key,
            value: write.value.unwrap(),
            revision: 6,
            version: 2,
        };
        Resource::listed(kind, &entry)
    }

    #[test]
    fn only_fields_that_we_set_are_removed() {
        let mut node = stored(ResourceKind::Node, "n", json!({"future": 1}));
        node.manage([NODE_AS_NUMBER.is(Some(65000))]);
        let mut node = reread(node);
        node.manage(Fields::new());
        assert_eq!(node.edited["spec"], json!({"future": 1}));
        assert_eq!(node.edited["metadata"].get("annotations"), None);
    }

    #[test]
    fn an_edit_that_changes_nothing_is_not_saved() {
        let mut felix = stored(
            ResourceKind::FelixConfiguration,
            "default",
            json!({"bpfEnabled": true}),
        );
        felix.set(BPF_ENABLED, Some(true));
        felix.manage(Fields::new());
        assert_eq!(felix.save(), Ok(None));
        assert_eq!(
            Resource::new(ResourceKind::FelixConfiguration, "default", None).save(),
            Ok(None)
        );
    }

    #[test]
    fn a_new_resource_is_one_that_calico_can_update() {
        let mut node = Resource::new(ResourceKind::Node, "n", None);
        node.set(NODE_IPV4, Some("10.0.0.5/24".into()));
        let metadata = &reread(node).stored["metadata"];
        assert_eq!(metadata["creationTimestamp"], "1970-01-01T00:00:00Z");
        assert!(Uuid::parse_str(metadata["uid"].as_str().unwrap()).is_ok());
    }
}
