//! The Kubernetes datastore, moves and restores. `conformance::datastores` takes Calico's own
//! programs through the same steps.

pub mod backups;
pub mod moves;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::lab::{Config, ETCD_APPLICATION, Lab, MachineSpec, Workload};

use crate::support::juju::{self, LEADER};
use crate::support::silence::{assert_silent, finish_proofs};
use crate::support::{
    CONTROL_PLANE, WORKER, calico, configure, converge, steps, traffic, workloads,
};
use backups::{a_restore_after_the_crds_are_deleted, a_restore_after_the_keys_are_deleted};
use moves::{move_to_etcd, move_to_kubernetes, remove_etcd};

pub const KUBERNETES: (&str, &str) = ("datastore", "kubernetes");

/// The worker's Kubernetes node has another name than its host, so a move must rename its Calico node.
pub fn config() -> Config {
    let worker = MachineSpec::worker().with_node_name("ip-10-99-0-11.internal");
    Config {
        machines: vec![MachineSpec::control_plane(), worker],
        ..Config::default()
    }
}

#[test]
fn a_cluster_starts_on_kubernetes_moves_and_is_restored() -> Result<()> {
    let lab = Lab::start(config())?;
    lab.deploy_without_etcd()?;
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    configure(&lab, &[KUBERNETES, ("vxlan", "Always")])?;
    juju::attach_calicoctl(&lab)?;
    steps!(
        &lab,
        [
            pods_talk_with_no_etcd_key_anywhere,
            settled_hooks_write_nothing,
            calicoctls_lock_blocks_until_upgrade_complete,
            relate_etcd,
            move_to_etcd,
            a_restore_after_the_keys_are_deleted,
            move_to_kubernetes,
            remove_etcd,
            a_restore_after_the_crds_are_deleted,
        ]
    );
    Ok(())
}

pub fn pods_talk_with_no_etcd_key_anywhere(lab: &Lab) -> Result<()> {
    traffic::start_pods(lab)?;
    traffic::wait_until_open(lab, true)?;
    assert_eq!(lab.etcd().list("/calico")?, BTreeMap::new());
    assert_eq!(lab.etcd().list("/charm")?, BTreeMap::new());
    assert_no_key(lab)?;
    let paths = juju::run(lab, LEADER, "check-connectivity", Value::Null)?;
    ensure!(paths["passed"].to_string().contains("MTU"), "{paths:?}");
    assert_addresses_agree(lab)
}

pub fn settled_hooks_write_nothing(lab: &Lab) -> Result<()> {
    assert_silent(lab, || juju::repeat_hooks(lab))
}

pub fn calicoctls_lock_blocks_until_upgrade_complete(lab: &Lab) -> Result<()> {
    lab.machine(WORKER)
        .exec("calicoctl datastore migrate lock")?;
    juju::update_status(lab)?;
    juju::assert_all(lab, Workload::Blocked, &["locked", "upgrade-complete"])?;
    let pod = lab.start_pod("latecomer", WORKER)?;
    let error = pod.wait_for_network_error()?;
    assert!(error.contains("not ready to process requests"), "{error}");
    juju::run(lab, LEADER, "upgrade-complete", Value::Null)?;
    pod.wait_for_address()?;
    converge(lab)
}

pub fn relate_etcd(lab: &Lab) -> Result<()> {
    lab.relate_etcd(ETCD_APPLICATION)?;
    converge(lab)?;
    assert_no_key(lab)
}

/// On no machine and in no Secret.
pub fn assert_no_key(lab: &Lab) -> Result<()> {
    let places = "/opt/calicoctl /etc/cni /var/lib/calico-charm /var/lib/calico /var/backups /run/calico-charm-*";
    for machine in lab.machines() {
        let search = format!("grep -rlsI 'PRIVATE KEY' {places} || true");
        assert_eq!(machine.exec(&search)?, "", "on {}", machine.hostname());
    }
    ensure!(
        !workloads::exists(lab, "secret/calico-etcd-secrets")?,
        "etcd's Secret is there"
    );
    Ok(())
}

/// The address of each pod of the default namespace, with its container and how often that has restarted.
pub fn pods(lab: &Lab) -> Result<BTreeMap<String, [Value; 3]>> {
    let list = lab.kubernetes().get(&["pods"])?;
    let describe = |pod: &Value| {
        let (status, name) = (
            &pod["status"],
            pod["metadata"]["name"].as_str().unwrap_or_default(),
        );
        let container = &status["containerStatuses"][0];
        (
            name.into(),
            [
                &status["podIP"],
                &container["containerID"],
                &container["restartCount"],
            ]
            .map(Value::clone),
        )
    };
    Ok(list["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(describe)
        .collect())
}

/// Starts a pod on each node, and waits until they run.
pub fn start_more(lab: &Lab, name: &str) -> Result<()> {
    for machine in [CONTROL_PLANE, WORKER] {
        lab.start_pod(&format!("{name}-{machine}"), machine)?;
    }
    lab.watch_for("all pods run", || {
        Ok(pods(lab)?
            .values()
            .all(|pod| !pod.contains(&Value::Null))
            .then_some(()))
    })
}

/// Each pod's address is its own and is allocated to it, and no other is allocated.
pub fn assert_addresses_agree(lab: &Lab) -> Result<()> {
    let all = pods(lab)?;
    let distinct = BTreeSet::from_iter(all.values().map(|[address, ..]| address.to_string()));
    ensure!(
        distinct.len() == all.len(),
        "an address is in use twice: {all:?}"
    );
    finish_proofs(lab)?;
    lab.wait_until("allocations and pods agree", || {
        let report = juju::run(lab, LEADER, "ipam-report", Value::Null)?;
        ensure!(
            report["result"] == "Allocations and pods agree",
            "{report:?}"
        );
        Ok(true)
    })
}

/// The plugin must free its address, though it has not allocated that in this datastore.
pub fn delete_pod(lab: &Lab, name: &str) -> Result<()> {
    let allocation = format!("\"pod\":\"{name}\"");
    let held = || anyhow::Ok(calico::allocations(lab)?.contains(&allocation));
    ensure!(held()?, "{name} has no allocation");
    lab.kubernetes().kubectl(&["delete", "pod", name])?;
    lab.watch_for("its address is free", || Ok((!held()?).then_some(())))
}
