//! All that the charm has stored in a cluster, in a form that outlives the stand-ins' own types.

use std::collections::BTreeMap;
use std::path::Path;

use calico_charm::datastore::Entry;
use calico_charm::juju::Bag;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::juju::{APPLICATION, PEERS};
use crate::model::machine::File;
use crate::model::{State, Unit};

/// Kubernetes makes these from the charm's objects.
const DERIVED_KINDS: [&str; 4] = ["ControllerRevision/", "Event/", "Node/", "Pod/"];
/// Juju's, the principal's, and the operator's backups.
const OTHERS_FOLDERS: [&str; 5] = [
    "/root",
    "/usr/bin",
    "/var/backups",
    "/var/lib/juju",
    "/var/log",
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Stored {
    now: Timestamp,
    pub leader_data: Bag,
    etcd_revision: i64,
    pub etcd: BTreeMap<String, StoredKey>,
    pub kubernetes: BTreeMap<String, Value>,
    pub files: BTreeMap<Unit, BTreeMap<String, StoredFile>>,
    /// Of the resources' files, whose times are in some digests.
    resource_serials: BTreeMap<Unit, BTreeMap<String, i64>>,
    /// By path, on every machine. They are in the same digests.
    #[serde(default)]
    resource_sizes: BTreeMap<String, u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    mode: u32,
    serial: i64,
    pub text: String,
}

/// Its revision is in a digest, and its count of writes in an upgrade's record.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredKey {
    revision: i64,
    version: i64,
    pub text: String,
}

fn is_others(path: &Path) -> bool {
    OTHERS_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.into()).expect("the stand-ins' programs are text")
}

impl Stored {
    pub fn of(state: &State) -> Self {
        let objects = state.api.paths();
        let objects = objects.filter(|path| !DERIVED_KINDS.iter().any(|it| path.starts_with(it)));
        let key = |entry: &Entry| {
            let (revision, version, text) = (entry.revision, entry.version, text(&entry.value));
            (
                entry.key.clone(),
                StoredKey {
                    revision,
                    version,
                    text,
                },
            )
        };
        let mut stored = Self {
            now: state.now,
            leader_data: state.juju.leader_data(),
            etcd_revision: state.etcds[0].revision,
            etcd: state.etcds[0].entries.values().map(key).collect(),
            kubernetes: objects
                .map(|path| (path.clone(), Value::clone(&state.api.get(path).unwrap())))
                .collect(),
            files: BTreeMap::new(),
            resource_serials: BTreeMap::new(),
            resource_sizes: BTreeMap::new(),
        };
        for (&unit, machine) in &state.machines {
            for (path, file) in &machine.files {
                let name = path.display().to_string();
                if name.contains("/resources/") {
                    let serials = stored.resource_serials.entry(unit).or_default();
                    serials.insert(name.clone(), file.serial);
                    stored.resource_sizes.insert(name, file.size);
                } else if !is_others(path) {
                    let (mode, serial, text) = (file.mode, file.serial, text(&file.contents));
                    let files = stored.files.entry(unit).or_default();
                    files.insert(name, StoredFile { mode, serial, text });
                }
            }
        }
        stored
    }

    /// Replaces all that the charm has stored in a cluster of the same shape.
    pub fn lay_over(&self, state: &mut State) {
        state.now = self.now;
        let peers = state.juju.relations.get_mut(&PEERS).unwrap();
        match state.juju.major {
            4.. => drop(
                peers
                    .bags
                    .insert(APPLICATION.into(), self.leader_data.clone()),
            ),
            _ => state.juju.leader_settings.clone_from(&self.leader_data),
        }
        let entry = |(key, stored): (&String, &StoredKey)| {
            let entry = Entry {
                key: key.clone(),
                value: stored.text.clone().into(),
                revision: stored.revision,
                version: stored.version,
            };
            (key.clone(), entry)
        };
        state.etcds[0].entries = self.etcd.iter().map(entry).collect();
        state.etcds[0].revision = self.etcd_revision;
        for path in Self::of(state).kubernetes.keys() {
            if !self.kubernetes.contains_key(path) {
                state.api.delete(path);
            }
        }
        for (path, object) in &self.kubernetes {
            state.api.restore(path, object);
        }
        for (&unit, files) in &self.files {
            let machine = state.machine(unit);
            machine.files.retain(|path, _| is_others(path));
            for (path, StoredFile { mode, serial, text }) in files {
                let (mode, serial, contents) = (*mode, *serial, text.as_bytes().into());
                machine.restore(
                    path,
                    File {
                        contents,
                        size: text.len() as u64,
                        mode,
                        serial,
                    },
                );
            }
            for (path, &serial) in self.resource_serials.get(&unit).into_iter().flatten() {
                let file = machine
                    .file(path)
                    .expect("the resource was fetched")
                    .clone();
                let size = *self.resource_sizes.get(path).unwrap_or(&file.size);
                machine.restore(
                    path,
                    File {
                        serial,
                        size,
                        ..file
                    },
                );
            }
            machine.install_runtime();
        }
        // The record has only placeholders for what Calico's installer writes.
        for pod in state
            .pods
            .running
            .clone()
            .values()
            .filter(|pod| pod.is_agent() && pod.env.is_some())
        {
            state.install_cni(pod);
        }
    }
}
