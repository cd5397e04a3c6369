//! Calico's resources as etcd stores them: whole JSON objects, edited as trees so that fields we
//! do not know survive.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::validate;
use crate::datastore::{Entry, Write};

/// Lists the fields of `spec` that the charm set, so that it removes those and no others.
const MANAGED_ANNOTATION: &str = "calico.charm/managed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
pub enum Kind {
    #[strum(to_string = "BGPConfiguration")]
    BgpConfiguration,
    #[strum(to_string = "BGPPeer")]
    BgpPeer,
    ClusterInformation,
    FelixConfiguration,
    #[strum(to_string = "IPPool")]
    IpPool,
    Node,
}

impl Kind {
    /// With an empty or partial name, this is the prefix of a list.
    pub fn key(self, name: &str) -> String {
        format!(
            "/calico/resources/v3/projectcalico.org/{}s/{name}",
            self.to_string().to_lowercase()
        )
    }
}

/// A resource as it was read, with any edits made since.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub kind: Kind,
    pub name: String,
    /// 0 when there is no such key.
    pub revision: i64,
    /// How often its key has been written.
    pub version: i64,
    /// Null when there is no such key, or its value is no resource. Calico too reads both as absent.
    stored: Value,
    edited: Value,
}

/// The fields of a spec, by dotted path.
pub type Fields = BTreeMap<String, Value>;

pub fn fields<const N: usize>(pairs: [(&str, Value); N]) -> Fields {
    pairs
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(k, v)| (k.into(), v))
        .collect()
}

impl Resource {
    pub fn new(kind: Kind, name: &str, entry: Option<&Entry>) -> Self {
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

    pub fn listed(kind: Kind, entry: &Entry) -> Self {
        Self::new(
            kind,
            entry.key.rsplit('/').next().unwrap_or_default(),
            Some(entry),
        )
    }

    pub fn exists(&self) -> bool {
        !self.stored.is_null()
    }

    /// A field of the spec, by dotted path. `None` if it is absent or is no `T`.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let value = path
            .split('.')
            .fold(&self.edited["spec"], |value, field| &value[field]);
        T::deserialize(value).ok().filter(|_| !value.is_null())
    }

    pub fn has(&self, path: &str) -> bool {
        self.get::<Value>(path).is_some_and(|value| value != "")
    }

    /// Null removes the field.
    pub fn set(&mut self, path: &str, value: Value) {
        set_in(
            &mut self.edited,
            &Vec::from_iter(["spec"].into_iter().chain(path.split('.'))),
            value,
        );
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_value(self.edited["metadata"]["labels"].clone()).unwrap_or_default()
    }

    pub fn set_label(&mut self, name: &str, value: Option<&str>) {
        set_in(
            &mut self.edited,
            &["metadata", "labels", name],
            json!(value),
        );
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.edited["metadata"]["annotations"][name].as_str()
    }

    pub fn set_annotation(&mut self, name: &str, value: Option<&str>) {
        set_in(
            &mut self.edited,
            &["metadata", "annotations", name],
            json!(value),
        );
    }

    pub fn managed_fields(&self) -> Vec<String> {
        let list = self.annotation(MANAGED_ANNOTATION).unwrap_or_default();
        list.split(',')
            .filter(|path| !path.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Sets these fields, and removes those that the charm set before and no longer wants.
    pub fn manage(&mut self, wanted: Fields) {
        for path in self
            .managed_fields()
            .iter()
            .filter(|path| !wanted.contains_key(*path))
        {
            self.set(path, Value::Null);
        }
        let paths = wanted
            .keys()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(",");
        self.set_annotation(
            MANAGED_ANNOTATION,
            Some(paths.as_str()).filter(|at| !at.is_empty()),
        );
        for (path, value) in wanted {
            self.set(&path, value);
        }
    }

    /// `None` when the edits change nothing. An error when Calico would take the result for
    /// invalid, and so for deleted.
    pub fn save(self) -> Result<Option<Save>, String> {
        let is_blank = self.edited["spec"].as_object().is_none_or(Map::is_empty);
        if self.edited == self.stored || (!self.exists() && is_blank) {
            return Ok(None);
        }
        validate::check(&self).map_err(|cause| format!("{self}: {cause}"))?;
        Ok(Some(Save(self)))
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

/// Removing a field also removes an object below the top that it leaves empty: to Calico
/// `"bgp": {}` is invalid.
fn set_in(parent: &mut Value, path: &[&str], value: Value) {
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

/// A resource that has changed and has passed validation.
#[derive(Clone, Debug, PartialEq)]
pub struct Save(Resource);

impl Save {
    pub fn resource(&self) -> &Resource {
        &self.0
    }

    /// What it changes in effect, leaving aside defaults that are only spelled out.
    pub fn differences(&self) -> Vec<String> {
        let Resource { stored, edited, .. } = &self.0;
        if !self.0.exists() && [Kind::IpPool, Kind::BgpPeer].contains(&self.0.kind) {
            return vec![format!("{} would be created", self.0)];
        }
        let defaults = [
            ("/ipipMode", json!("Never")),
            ("/vxlanMode", json!("Never")),
            ("/natOutgoing", json!(false)),
            ("/disabled", json!(false)),
            ("/nodeSelector", json!("all()")),
            ("/asNumber", json!(64512)),
            ("/nodeToNodeMeshEnabled", json!(true)),
            ("/serviceClusterIPs", json!([])),
            ("/serviceExternalIPs", json!([])),
            ("/serviceLoadBalancerIPs", json!([])),
            ("/bgp/asNumber", json!("unset")),
            ("/bgp/routeReflectorClusterID", json!("unset")),
        ];
        let meaning = |json: &Value, path: &str, default: &Value| {
            let mut value = json["spec"]
                .pointer(path)
                .filter(|it| !it.is_null() && *it != "")
                .unwrap_or(default)
                .clone();
            value
                .as_array_mut()
                .into_iter()
                .for_each(|items| items.sort_by_key(Value::to_string));
            value.to_string().replace('"', "")
        };
        let differing = defaults.iter().filter_map(|(path, default)| {
            let (before, after) = (
                meaning(stored, path, default),
                meaning(edited, path, default),
            );
            let field = path.rsplit('/').next()?;
            (before != after)
                .then(|| format!("{} {field} would go from {before} to {after}", self.0))
        });
        differing.collect()
    }

    /// Calico refuses to update a resource that has no uid or no time of creation.
    pub fn to_write(&self, now: Timestamp) -> Write {
        let mut json = self.0.edited.clone();
        let created = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        for (field, value) in [
            ("uid", Uuid::new_v4().to_string()),
            ("creationTimestamp", created),
        ] {
            if json["metadata"][field].is_null() {
                set_in(&mut json, &["metadata", field], value.into());
            }
        }
        Write {
            value: Some(json.to_string().into()),
            ..self.0.delete()
        }
    }
}

impl fmt::Display for Save {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = (&self.0.stored["spec"], &self.0.edited["spec"]);
        if !self.0.exists() {
            return write!(f, "create {} {after}", self.0);
        }
        write!(f, "change {}", self.0)?;
        let names = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys);
        let changed = names.filter(|name| before[*name] != after[*name]);
        changed
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .try_for_each(|name| write!(f, " {name}={}", after[name]))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn stored(kind: Kind, name: &str, spec: Value) -> Resource {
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
        let mut node = stored(Kind::Node, "n", json!({"future": 1}));
        node.manage(fields([("bgp.asNumber", json!(65000))]));
        let mut node = reread(node);
        node.manage(Fields::new());
        assert_eq!(node.edited["spec"], json!({"future": 1}));
        assert_eq!(node.edited["metadata"].get("annotations"), None);
    }

    #[test]
    fn an_edit_that_changes_nothing_is_not_saved() {
        let mut felix = stored(
            Kind::FelixConfiguration,
            "default",
            json!({"bpfEnabled": true}),
        );
        felix.set("bpfEnabled", json!(true));
        felix.manage(Fields::new());
        assert_eq!(felix.save(), Ok(None));
        assert_eq!(
            Resource::new(Kind::FelixConfiguration, "default", None).save(),
            Ok(None)
        );
    }

    #[test]
    fn a_new_resource_is_one_that_calico_can_update() {
        let mut node = Resource::new(Kind::Node, "n", None);
        node.set("bgp.ipv4Address", json!("10.0.0.5/24"));
        let metadata = &reread(node).stored["metadata"];
        assert_eq!(metadata["creationTimestamp"], "1970-01-01T00:00:00Z");
        assert!(Uuid::parse_str(metadata["uid"].as_str().unwrap()).is_ok());
    }
}
