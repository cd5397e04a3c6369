//! A backup, more pods, the loss of all of Calico's data, and a restore.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::command::Run;
use xtask::lab::Lab;

use super::moves::listed;
use super::{assert_addresses_agree, delete_pod, pods, start_more};
use crate::support::juju::{self, LEADER};
use crate::support::{CONTROL_PLANE, WORKER, calico, converge, traffic};

const PEER: &str = "by-hand";

fn peer() -> Value {
    json!({"peerIP": "192.0.2.77", "asNumber": 64999, "nodeSelector": "!all()"})
}

pub fn a_restore_after_the_keys_are_deleted(lab: &Lab) -> Result<()> {
    calico::create(lab, "BGPPeer", PEER, peer())?;
    lose_and_restore(lab, "keys", || {
        lab.etcd()
            .etcdctl()?
            .args(["del", "--prefix", "/calico/"])
            .read()
            .map(drop)
    })?;
    let endpoints = lab.etcd().list(&format!("{}default/", calico::ENDPOINTS))?;
    assert_eq!(endpoints.len(), pods(lab)?.len());
    ensure!(
        lab.etcd()
            .get(&format!("{}kns.default", calico::PROFILES))?
            .is_some(),
        "there is no profile"
    );
    Ok(())
}

pub fn a_restore_after_the_crds_are_deleted(lab: &Lab) -> Result<()> {
    let kubernetes = lab.kubernetes();
    kubernetes.apply(&json!({
        "apiVersion": "crd.projectcalico.org/v1", "kind": "BGPPeer", "metadata": {"name": PEER}, "spec": peer(),
    }))?;
    lose_and_restore(lab, "crds", || {
        let uids = || kubernetes.kubectl(&["get", "crds", "--output=jsonpath={..metadata.uid}"]);
        let old = uids()?;
        kubernetes.kubectl(&["delete", "crds", "--all", "--wait=false"])?;
        lab.wait_until("the charm has made them again", || {
            juju::update_status(lab)?;
            let now = uids()?;
            let new = now.split_whitespace().filter(|uid| !old.contains(uid));
            Ok(new.count() == old.split_whitespace().count())
        })
    })
}

fn lose_and_restore(lab: &Lab, what: &str, lose: impl FnOnce() -> Result<()>) -> Result<()> {
    let resources = listed(lab)?;
    let taken = juju::run(lab, LEADER, "create-backup", Value::Null)?;
    let path = taken["path"].as_str().context("no path")?;
    let machine = lab.machine(CONTROL_PLANE);
    assert_eq!(machine.exec(&format!("stat -c %a {path}"))?.trim(), "600");
    let young = format!("younger-than-{what}");
    start_more(lab, &young)?;
    let running = pods(lab)?;

    lose()?;
    let dry_run = juju::run(
        lab,
        LEADER,
        "restore",
        json!({"path": path, "dry-run": true}),
    )?;
    ensure!(dry_run["create"].to_string().contains(PEER), "{dry_run:?}");
    let restored = juju::run(lab, LEADER, "restore", json!({"path": path}))?;
    ensure!(
        restored["result"].to_string().ends_with("is restored\""),
        "{restored:?}"
    );
    converge(lab)?;

    assert_eq!(listed(lab)?, resources);
    assert_eq!(pods(lab)?, running);
    traffic::wait_until_open(lab, true)?;
    start_more(lab, &format!("after-{what}"))?;
    delete_pod(lab, &format!("{young}-{WORKER}"))?;
    assert_addresses_agree(lab)
}
