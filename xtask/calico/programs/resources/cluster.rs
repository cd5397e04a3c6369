//! ClusterInformation, which holds the flag that locks the datastore.

use anyhow::Result;
use serde_json::json;
use uuid::Uuid;

use super::{CLUSTER_INFORMATION, Resource, TIER};
use crate::datastore::Datastore;
use crate::process::is_at_least;

pub fn require(store: &Datastore) -> Result<Resource> {
    CLUSTER_INFORMATION.require(store, "default")
}

pub fn is_ready(information: &Resource) -> bool {
    information.object["spec"]["datastoreReady"] == true
}

/// Calico's `EnsureInitialized`. An empty version or type leaves the stored one.
pub fn ensure_initialized(store: &Datastore, version: &str, cluster_type: &str) -> Result<()> {
    CLUSTER_INFORMATION.ensure(store, "default", |information| {
        let kdd = if store.is_etcd() { "" } else { ",kdd" };
        initialize(information, version, &format!("{cluster_type}{kdd}"));
    })?;
    if is_at_least(3, 29) {
        for (name, order, action) in [
            ("default", 1_000_000, "Deny"),
            ("adminnetworkpolicy", 1_000, "Pass"),
        ] {
            TIER.ensure(store, name, |tier| {
                if !tier.is_stored() {
                    *tier.spec() = json!({"order": order, "defaultAction": action});
                }
            })?;
        }
    }
    Ok(())
}

fn initialize(information: &mut Resource, version: &str, cluster_type: &str) {
    information.fill("clusterGUID", Uuid::new_v4().simple().to_string());
    information.fill("datastoreReady", true);
    if !version.is_empty() {
        information.spec()["calicoVersion"] = version.into();
    }
    let stored = information.text("/spec/clusterType").split(',');
    let mut types = Vec::new();
    for name in stored.chain(cluster_type.split(',')) {
        if !name.is_empty() && !types.contains(&name) {
            types.push(name);
        }
    }
    if !cluster_type.is_empty() {
        information.spec()["clusterType"] = types.join(",").into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn initializing_sets_a_missing_flag_but_keeps_a_lock() {
        let mut information = CLUSTER_INFORMATION.blank("default");
        initialize(&mut information, "v3.27.4", "k8s");
        assert!(is_ready(&information));

        information.spec()["datastoreReady"] = false.into();
        initialize(&mut information, "", "bgp,k8s");
        assert!(!is_ready(&information));
        assert_eq!(information.text("/spec/calicoVersion"), "v3.27.4");
        assert_eq!(information.text("/spec/clusterType"), "k8s,bgp");
    }
}
