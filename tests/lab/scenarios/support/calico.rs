//! Calico's data, read from and written to its datastore directly.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Lab, PROBE_NAMESPACE};

use super::juju::attach_calicoctl;

pub const ENDPOINTS: &str = "/calico/resources/v3/projectcalico.org/workloadendpoints/";

/// The policy controller writes these as namespaces and accounts come.
pub const PROFILES: &str = "/calico/resources/v3/projectcalico.org/profiles/";
/// The kinds that the charm writes and calicoctl can apply.
const KINDS: [&str; 5] = [
    "IPPool",
    "BGPConfiguration",
    "BGPPeer",
    "FelixConfiguration",
    "Node",
];

fn key(kind: &str, name: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!("/calico/resources/v3/projectcalico.org/{plural}/{name}")
}

/// Of all resources but the endpoints of throwaway pods, which the timer makes when it sees fit.
pub fn revisions(lab: &Lab) -> Result<BTreeMap<String, u64>> {
    let mut revisions = lab.etcd().revisions("/calico/resources")?;
    revisions.retain(|key, _| {
        !key.starts_with(&format!("{ENDPOINTS}{PROBE_NAMESPACE}/")) && !key.starts_with(PROFILES)
    });
    Ok(revisions)
}

/// Whether etcd and Kubernetes are unlocked. etcd is read before and after, so a switch between the
/// reads cannot show both.
pub fn unlocked(lab: &Lab) -> Result<[bool; 2]> {
    let etcd = || anyhow::Ok(lab.etcd().datastore_ready()? == Some(true));
    let (before, information) = (
        etcd()?,
        lab.kubernetes().get(&["clusterinformation", "default"]),
    );
    let kubernetes = information.is_ok_and(|found| found["spec"]["datastoreReady"] == true);
    Ok([before && etcd()?, kubernetes])
}

/// The address blocks and endpoints, as text. A datastore that a move has left is not read, since it keeps
/// what it held at its lock.
pub fn allocations(lab: &Lab) -> Result<String> {
    if let [_, true] = unlocked(lab)? {
        return Ok(lab.kubernetes().get(&["ipamblocks"])?.to_string());
    }
    let mut values = lab.etcd().list("/calico/ipam/")?;
    values.extend(lab.etcd().list(ENDPOINTS)?);
    Ok(values.into_values().collect())
}

pub fn spec(lab: &Lab, kind: &str, name: &str) -> Result<Value> {
    Ok(lab.etcd().get_json(&key(kind, name))?["spec"].take())
}

/// By name.
pub fn specs(lab: &Lab, kind: &str) -> Result<BTreeMap<String, Value>> {
    let prefix = key(kind, "");
    let entries = lab.etcd().list(&prefix)?.into_iter();
    entries
        .map(|(key, json)| {
            let spec = serde_json::from_str::<Value>(&json)?["spec"].take();
            Ok((key[prefix.len()..].to_owned(), spec))
        })
        .collect()
}

/// The spec of the pool with this range.
pub fn pool(lab: &Lab, cidr: &str) -> Result<Option<Value>> {
    let mut pools = specs(lab, "IPPool")?.into_values();
    Ok(pools.find(|pool| pool["cidr"] == cidr))
}

/// Creates a resource as an operator's calicoctl would store it.
pub fn create(lab: &Lab, kind: &str, name: &str, spec: Value) -> Result<()> {
    let resource = json!({
        "apiVersion": "projectcalico.org/v3",
        "kind": kind,
        "metadata": {
            "name": name,
            "uid": "5f0c1d52-7b0e-4a5c-9d57-0c6c1f6f3a11",
            "creationTimestamp": "2024-05-06T07:08:09Z",
        },
        "spec": spec,
    });
    lab.etcd().put(&key(kind, name), &resource.to_string())
}

pub fn set_field(lab: &Lab, kind: &str, name: &str, field: &str, value: Value) -> Result<()> {
    let mut resource = lab.etcd().get_json(&key(kind, name))?;
    resource["spec"][field] = value;
    lab.etcd().put(&key(kind, name), &resource.to_string())
}

/// Has calicoctl list all that the charm wrote. A real one also applies it again, which puts it
/// through Calico's own validation and defaults; the stand-in has no `apply`.
pub fn pass_through_calicoctl(lab: &Lab) -> Result<()> {
    attach_calicoctl(lab)?;
    let machine = lab.machine(0);
    for kind in KINDS {
        let listed = machine.exec(&format!("calicoctl get {kind} -o json"))?;
        let list: Value = serde_json::from_str(&listed)?;
        let items = list["items"].as_array().into_iter().flatten();
        let names: Vec<_> = items.map(|item| &item["metadata"]["name"]).collect();
        assert_eq!(
            json!(names),
            json!(Vec::from_iter(specs(lab, kind)?.keys()))
        );

        if !names.is_empty() && lab.calico().real_programs().contains(&"calicoctl") {
            machine.write_file("/root/listed.json", listed)?;
            print!("{}", machine.exec("calicoctl apply -f /root/listed.json")?);
        }
    }
    Ok(())
}
