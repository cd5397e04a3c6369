//! Calico's API objects, with the checks that its client library makes on a write.

pub mod cluster;
pub mod node;
pub mod pool;
mod selector;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::datastore::Datastore;
use crate::etcd::{ABSENT, Change, KeyValue};
use crate::process::{is_at_least, timestamp};

pub const API_VERSION: &str = "projectcalico.org/v3";

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
}

pub const BGP_CONFIGURATION: Kind = Kind::new("BGPConfiguration", "bgpconfigurations");
pub const BGP_PEER: Kind = Kind::new("BGPPeer", "bgppeers");
pub const CLUSTER_INFORMATION: Kind = Kind::new("ClusterInformation", "clusterinformations");
pub const FELIX_CONFIGURATION: Kind = Kind::new("FelixConfiguration", "felixconfigurations");
pub const HOST_ENDPOINT: Kind = Kind::new("HostEndpoint", "hostendpoints");
pub const IP_POOL: Kind = Kind::new("IPPool", "ippools");
pub const NETWORK_POLICY: Kind = Kind::new("NetworkPolicy", "networkpolicies");
pub const PROFILE: Kind = Kind::new("Profile", "profiles");
pub const NODE: Kind = Kind::new("Node", "nodes");
pub const TIER: Kind = Kind::new("Tier", "tiers");
pub const WORKLOAD_ENDPOINT: Kind = Kind::new("WorkloadEndpoint", "workloadendpoints");

#[derive(Clone)]
pub struct Resource {
    kind: Kind,
    /// The name, after `namespace/` if it has one.
    id: String,
    pub revision: i64,
    pub object: Value,
}

impl Kind {
    const fn new(name: &'static str, plural: &'static str) -> Self {
        Self { name, plural }
    }

    /// An object that is not stored yet.
    pub fn blank(self, id: &str) -> Resource {
        let metadata = match id.split_once('/') {
            Some((namespace, name)) => json!({"name": name, "namespace": namespace}),
            None => json!({"name": id}),
        };
        Resource {
            kind: self,
            id: id.into(),
            revision: ABSENT,
            object: json!({
                "kind": self.name, "apiVersion": API_VERSION, "metadata": metadata, "spec": {},
            }),
        }
    }

    pub fn get(self, store: &Datastore, id: &str) -> Result<Option<Resource>> {
        let stored = store.get(&self.key(id))?;
        stored.map(|stored| self.parse(&stored)).transpose()
    }

    pub fn require(self, store: &Datastore, id: &str) -> Result<Resource> {
        let name = self.name;
        self.get(store, id)?
            .ok_or_else(|| anyhow!("resource does not exist: {name}({id}) with error: <nil>"))
    }

    /// Like Calico, passes over values that do not parse.
    pub fn list(self, store: &Datastore) -> Result<Vec<Resource>> {
        let stored = store.list(&self.key(""))?;
        Ok(stored.iter().filter_map(|kv| self.parse(kv).ok()).collect())
    }

    /// Edits an object, or a blank one if there is none, and stores it if that changed it.
    pub fn ensure(self, store: &Datastore, id: &str, edit: impl Fn(&mut Resource)) -> Result<()> {
        store.transact(|| {
            let before = self.get(store, id)?.unwrap_or_else(|| self.blank(id));
            let mut after = before.clone();
            edit(&mut after);
            let due = !before.is_stored() || after.object != before.object;
            let change = due.then(|| after.write()).transpose()?;
            Ok((Vec::from_iter(change), ()))
        })
    }

    fn key(self, id: &str) -> String {
        format!(
            "/calico/resources/v3/projectcalico.org/{}/{id}",
            self.plural
        )
    }

    fn parse(self, stored: &KeyValue) -> Result<Resource> {
        let failure = || format!("failed to parse datastore entry key={}", stored.key);
        let object: Value = serde_json::from_slice(&stored.value).with_context(failure)?;
        let sections = [
            "/metadata",
            "/metadata/labels",
            "/metadata/annotations",
            "/spec",
            "/spec/bgp",
        ];
        let mut sections = sections.iter().filter_map(|path| object.pointer(path));
        let well_formed = object.is_object() && sections.all(|s| s.is_object() || s.is_null());
        ensure!(well_formed, failure());
        Ok(Resource {
            kind: self,
            id: stored.key.replacen(&self.key(""), "", 1),
            revision: stored.mod_revision,
            object,
        })
    }
}

impl Resource {
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn is_stored(&self) -> bool {
        self.revision != ABSENT
    }

    /// The string at a JSON pointer. As in Go, a missing one is empty.
    pub fn text(&self, pointer: &str) -> &str {
        let value = self.object.pointer(pointer);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    pub fn spec(&mut self) -> &mut Value {
        &mut self.object["spec"]
    }

    /// Sets a field of the spec, unless it has a value.
    pub fn fill(&mut self, field: &str, value: impl Into<Value>) {
        let slot = &mut self.spec()[field];
        if slot.is_null() || *slot == "" {
            *slot = value.into();
        }
    }

    /// Creates or updates the object, failing if it changed since it was read.
    pub fn save(&self, store: &Datastore) -> Result<()> {
        let problem = match self.is_stored() {
            true => "update conflict",
            false => "resource already exists",
        };
        let saved = store.commit(vec![self.write()?])?;
        ensure!(saved, "{problem}: {}({})", self.kind.name, self.id);
        Ok(())
    }

    pub fn write(&self) -> Result<Change> {
        let name = self.name();
        check_field("Metadata.Name", name, is_name(name), "name is not valid")?;
        let mut object = self.object.clone();
        if self.kind == NODE {
            node::validate(self)?;
            // calico-upgrade, a v1, is older than the field.
            if is_at_least(3, 0) && object["status"].is_null() {
                object["status"] = json!({});
            }
        }
        if self.is_stored() {
            for (field, pointer) in [
                ("Metadata.CreationTimestamp", "/metadata/creationTimestamp"),
                ("Metadata.UID", "/metadata/uid"),
            ] {
                let set = !self.text(pointer).is_empty();
                check_field(field, "", set, "field must be set for an Update request")?;
            }
        } else {
            object["metadata"]["uid"] = Uuid::new_v4().to_string().into();
            object["metadata"]["creationTimestamp"] = timestamp().into();
        }
        Change::put(self.kind.key(&self.id), self.revision, &object)
    }

    pub fn removal(&self) -> Change {
        Change::delete(self.kind.key(&self.id), self.revision)
    }
}

fn check_field(field: &str, value: &str, valid: bool, reason: &str) -> Result<()> {
    ensure!(valid, "error with field {field} = '{value}' ({reason})");
    Ok(())
}

/// Whether this is a lower-case DNS subdomain.
fn is_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_label = |label: &str| {
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(allowed)
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(resource: &Resource) -> Option<String> {
        resource.write().err().map(|error| error.to_string())
    }

    #[test]
    fn an_update_needs_a_uid_and_a_creation_time() {
        let mut node = NODE.blank("n1");
        assert_eq!(refusal(&node), None);
        node.revision = 7;
        assert!(refusal(&node).unwrap().contains("CreationTimestamp"));
        node.object["metadata"]["creationTimestamp"] = timestamp().into();
        assert!(refusal(&node).unwrap().contains("UID"));
        node.object["metadata"]["uid"] = "u".into();
        assert_eq!(refusal(&node), None);
    }

    #[test]
    fn names_are_dns_subdomains() {
        assert!(is_name("node.juju-1"));
        for name in ["", "Upper", "a..b", "-a", "a_b"] {
            assert!(!is_name(name), "{name}");
        }
    }
}
