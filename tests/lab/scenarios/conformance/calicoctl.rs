//! Puts what the charm stored through Calico's own parser, validation and defaults.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::command::Run;
use xtask::lab::Lab;

use crate::support::juju;

const RESOURCES: &str = "/calico/resources/v3/projectcalico.org/";
const KINDS: [&str; 5] = [
    "BGPConfiguration",
    "BGPPeer",
    "FelixConfiguration",
    "IPPool",
    "Node",
];

/// By kind and name.
type Resources = BTreeMap<String, Value>;

/// Runs a verb such as `apply` on these resources.
pub fn feed(lab: &Lab, verb: &str, resources: &Value) -> Result<String> {
    let mut calicoctl = lab.machine(0).command("calicoctl");
    calicoctl.args([verb, "--filename=-"]);
    calicoctl.feed(resources.to_string().as_bytes())
}

/// Checks that calicoctl reads each resource as it was stored and takes it back, and that the charm
/// has nothing to mend afterwards. Returns how many there are.
pub fn round_trip(lab: &Lab) -> Result<usize> {
    let written = stored(lab)?;
    // From etcd and not from `get`, which would drop a field that Calico does not know.
    let resources = json!(Vec::from_iter(written.values()));
    let read: Value = serde_json::from_str(&feed_get(lab, &resources)?)?;
    let read = by_name(read.as_array().into_iter().flatten().cloned());
    assert_eq!(read.len(), written.len());
    for (name, resource) in &written {
        let (ours, theirs) = (&resource["spec"], &read[name]["spec"]);
        ensure!(is_part_of(ours, theirs), "{name}: {ours} reads as {theirs}");
    }

    feed(lab, "apply", &resources)?;
    let applied = stored(lab)?;
    juju::update_status(lab)?;
    // The charm may meanwhile have deleted a pool of an earlier case. Revisions would show nothing,
    // since calico-node then saves its Node again, unchanged.
    for (name, resource) in stored(lab)? {
        assert_eq!(applied.get(&name), Some(&resource), "{name} was changed");
    }
    Ok(written.len())
}

fn feed_get(lab: &Lab, resources: &Value) -> Result<String> {
    let mut calicoctl = lab.machine(0).command("calicoctl");
    calicoctl.args(["get", "--output=json", "--filename=-"]);
    calicoctl.feed(resources.to_string().as_bytes())
}

fn stored(lab: &Lab) -> Result<Resources> {
    let values = lab.etcd().list(RESOURCES)?.into_values();
    let values = values.map(|json| serde_json::from_str::<Value>(&json));
    let mut values = values.collect::<Result<Vec<_>, _>>()?;
    values.retain(|resource| KINDS.iter().any(|kind| resource["kind"] == *kind));
    Ok(by_name(values))
}

fn by_name(resources: impl IntoIterator<Item = Value>) -> Resources {
    let named = |it: Value| (format!("{} {}", it["kind"], it["metadata"]["name"]), it);
    resources.into_iter().map(named).collect()
}

/// Calico adds its defaults as it reads.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match part.as_object() {
        Some(fields) => fields.iter().all(|(key, it)| is_part_of(it, &whole[key])),
        None => part == whole,
    }
}
