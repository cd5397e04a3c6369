//! The state of a cluster at rest, without what tells how or when it got there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use crate::model::juju::{Controller, unit_name};
use crate::model::{State, cni, flannel};

/// Fields that count writes, or hold a time or a random number.
const INCIDENTAL: [&str; 9] = [
    "since",
    "calico.charm/retired",
    "uid",
    "creationTimestamp",
    "resourceVersion",
    "generation",
    "observedGeneration",
    "VtepMAC",
    // The credentials that the charm first saw.
    "first-credentials",
];

/// The charm's notes to itself, the backups of whoever led, a tool that only some leaders needed, and what Juju and the kernel own.
const SCRATCH: [&str; 6] = [
    "/var/lib/calico-charm",
    "/var/backups",
    "/run/calico-charm-",
    "/opt/calico-upgrade",
    "/var/lib/juju",
    flannel::DEVICE,
];

/// Kinds whose objects have generated names.
const PASSING: [&str; 3] = ["Pod/", "Event.", "ControllerRevision/"];

pub struct Snapshot(BTreeMap<String, Arc<Value>>);

fn alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            let counts = |field: &str| !INCIDENTAL.contains(&field);
            let mut pairs = one.iter().zip(other);
            one.len() == other.len()
                && pairs.all(|(a, b)| a.0 == b.0 && (alike(a.1, b.1) || !counts(a.0)))
        }
        _ => one == other,
    }
}

/// Narrows a difference down to the fields that it is in.
fn differences(path: &str, found: &Value, expected: &Value) -> Vec<String> {
    match (found, expected) {
        _ if alike(found, expected) => Vec::new(),
        (Value::Object(one), Value::Object(other)) => {
            let fields = BTreeSet::from_iter(one.keys().chain(other.keys())).into_iter();
            let fields = fields.filter(|field| !INCIDENTAL.contains(&field.as_str()));
            let inner =
                |at: &String| differences(&format!("{path}.{at}"), &found[at], &expected[at]);
            fields.flat_map(inner).collect()
        }
        _ => vec![format!("{path} is {found}, not {expected}")],
    }
}

impl Snapshot {
    pub fn of(state: &State) -> Self {
        let mut parts = BTreeMap::new();
        let lasts = |path: &&String| !PASSING.iter().any(|kind| path.starts_with(kind));
        for path in state.api.paths().filter(lasts) {
            parts.insert(path.clone(), state.api.get(path).unwrap());
        }
        let mut add = |name: String, value: Value| parts.insert(name, value.into());
        let parse = |value: &[u8]| {
            serde_json::from_slice(value).unwrap_or_else(|_| String::from_utf8_lossy(value).into())
        };
        for (key, entry) in &state.etcds[0].entries {
            let mut value: Value = parse(&entry.value);
            // canal's network has one name whatever this says, so a rebuilt record cannot tell.
            if let (Flavor::Canal, Some(name)) = (state.flavor(), value.get_mut("cni-network")) {
                name.take();
            }
            add(key.clone(), value);
        }
        for (key, value) in &state.etcds[0].v2 {
            add(format!("v2 {key}"), parse(value.as_bytes()));
        }
        let token = state.api.token_of(cni::ACCOUNT);
        for (&unit, machine) in &state.machines {
            for (path, file) in &machine.files {
                let path = path.to_string_lossy();
                if !SCRATCH.iter().any(|folder| path.starts_with(folder)) {
                    let contents = String::from_utf8_lossy(&file.contents);
                    let contents = contents.replace(&token, "a valid token");
                    add(
                        format!("{unit}:{path}"),
                        format!("{:o} {contents}", file.mode).into(),
                    );
                }
            }
            let (agent, cni) = (state.agent_on(unit), Controller::cni_relation(machine.role));
            let summary = json!({
                "enabled": machine.services.enabled,
                "agent": agent.map(|at| (at.image(), &at.env, &at.certificate, at.ready)),
                "flannel": state.flannel_works(unit),
                "cni": state.juju.bag(cni, &unit_name(unit)),
                "status": state.juju.agents[&unit].status.as_ref().map(|at| at.state.to_string()),
            });
            add(format!("unit {unit}"), summary);
        }
        let pods = state.pods.running.values().filter(|pod| !pod.is_agent());
        let pods = pods.map(|at| (&at.workload, at.image(), &at.env, &at.certificate, at.ready));
        let summary = json!({
            "other pods": Vec::from_iter(pods),
            "status": state.juju.status.as_ref().map(|at| at.state.to_string()),
            "version": state.juju.workload_version,
            "leader-data": Vec::from_iter(state.juju.leader_data().keys()),
        });
        add("application".into(), summary);
        Self(parts)
    }

    pub fn differences_from(&self, expected: &Self) -> Vec<String> {
        let names = BTreeSet::from_iter(self.0.keys().chain(expected.0.keys()));
        let compare = |name: &String| {
            let [found, expected] =
                [self, expected].map(|it| it.0.get(name).cloned().unwrap_or_default());
            differences(name, &found, &expected)
        };
        names.into_iter().flat_map(compare).collect()
    }
}
