//! The pod range changes under running pods, and the change ends without calicoctl.

use std::fs;

use anyhow::{Context, Result};
use serde_json::json;
use xtask::lab::{APPLICATION, Config, Lab, Workload};

use crate::support::workloads::PodHistory;
use crate::support::{CONTROL_PLANE, WORKER, calico, deployed, juju, steps};

const FIRST: &str = "192.168.0.0/16";
const SECOND: &str = "10.42.0.0/16";
const BY_HAND: &str = "10.77.0.0/16";

#[test]
fn no_pod_loses_its_pool() -> Result<()> {
    let lab = deployed(Config::default(), &[])?;
    let by_hand = json!({"cidr": BY_HAND, "blockSize": 26, "nodeSelector": "has(special)"});
    calico::create(&lab, "IPPool", "by-hand", by_hand.clone())?;
    let pods = PodHistory::read(&lab)?;
    steps!(
        &lab,
        [
            an_overlapping_range_blocks,
            the_old_pool_goes_once_it_is_empty,
            calicoctl_is_installed_with_its_wrapper,
            a_corrupt_resource_leaves_calicoctl_in_place,
        ]
    );
    assert_eq!(calico::pool(&lab, BY_HAND)?, Some(by_hand));
    assert_eq!(PodHistory::read(&lab)?, pods);
    Ok(())
}

fn an_overlapping_range_blocks(lab: &Lab) -> Result<()> {
    lab.start_pod("first", WORKER)?.wait_for_address()?;
    let pools = calico::specs(lab, "IPPool")?;
    set_range(lab, "192.168.0.0/17")?;
    juju::assert_all(lab, Workload::Blocked, &["overlaps", FIRST])?;
    assert_eq!(calico::specs(lab, "IPPool")?, pools);
    assert_eq!(juju::cni_data(lab, WORKER)?["cidr"], FIRST);
    Ok(())
}

fn the_old_pool_goes_once_it_is_empty(lab: &Lab) -> Result<()> {
    move_range(lab, (FIRST, "first"), (SECOND, "second"))?;
    let report = juju::run(lab, juju::LEADER, "ipam-report", json!(null))?;
    assert!(
        report["old-pools"]
            .to_string()
            .contains("default/first on "),
        "{report:?}"
    );

    lab.kubernetes().kubectl(&["delete", "pod", "first"])?;
    wait_until_deleted(lab, FIRST)?;
    let keys = lab.etcd().list("/calico/ipam/v2/")?;
    let is_left = |key: &&String| key.contains("/block/192.168.");
    assert_eq!(keys.keys().find(is_left), None);
    lab.wait_until_all(Workload::Active)
}

fn calicoctl_is_installed_with_its_wrapper(lab: &Lab) -> Result<()> {
    juju::attach_calicoctl(lab)?;
    for machine in lab.machines() {
        assert!(machine.has_file("/opt/calicoctl/calicoctl")?);
        let pools = machine.exec("/usr/local/bin/calicoctl get ippool")?;
        assert!(pools.contains("by-hand"), "{pools}");
    }
    Ok(())
}

fn a_corrupt_resource_leaves_calicoctl_in_place(lab: &Lab) -> Result<()> {
    let whole = fs::read(&lab.calico_resource(xtask::lab::CALICO_RELEASE)?[0].1)?;
    let cut = lab.path("cut.tar.gz");
    fs::write(&cut, &whole[..whole.len() / 10])?;
    for name in ["calico", "calico-arm64"] {
        lab.juju().attach_resource(APPLICATION, name, &cut)?;
    }
    lab.juju().settle()?;
    let message = juju::leader_message(lab)?;
    assert!(message.contains("resource"), "{message}");
    lab.machine(CONTROL_PLANE).exec("calicoctl get ippool")?;
    juju::attach_calicoctl(lab)
}

/// Each side is a range and a pod in it. The old pod is running, and the new one is started.
fn move_range(lab: &Lab, old: (&str, &str), new: (&str, &str)) -> Result<()> {
    let held = lab.pod(old.1).wait_for_address()?;
    set_range(lab, new.0)?;
    juju::repeat_hooks(lab)?;
    assert_disabled(lab, old.0)?;
    lab.wait_until_all(Workload::Active)?;
    let message = juju::leader_message(lab)?;
    assert!(
        message.contains("1 pod") && message.contains(old.1),
        "{message}"
    );
    for machine in [CONTROL_PLANE, WORKER] {
        assert_eq!(juju::cni_data(lab, machine)?["cidr"], new.0);
    }

    let pod = lab.start_pod(new.1, WORKER)?;
    let address = pod.wait_for_address()?.to_string();
    let prefix = new.0.trim_end_matches("0.0/16");
    assert!(address.starts_with(prefix), "{address} is not in {}", new.0);
    let ping = format!("ping -c 1 -W 1 {held}");
    lab.watch_for("the old pod answers", || pod.exec(&ping).map(Some))?;
    Ok(())
}

fn set_range(lab: &Lab, cidr: &str) -> Result<()> {
    lab.juju().set_config(APPLICATION, &[("cidr", cidr)])?;
    lab.juju().settle().map(drop)
}

fn assert_disabled(lab: &Lab, cidr: &str) -> Result<()> {
    let pool = calico::pool(lab, cidr)?.with_context(|| format!("{cidr} has no pool"))?;
    assert_eq!(pool["disabled"], true, "{pool}");
    Ok(())
}

/// Pods leave when a person moves them, so it is `update-status` that notices.
fn wait_until_deleted(lab: &Lab, cidr: &str) -> Result<()> {
    lab.wait_until(&format!("the pool of {cidr} is deleted"), || {
        lab.juju().update_status(&lab.unit(CONTROL_PLANE)?)?;
        Ok(calico::pool(lab, cidr)?.is_none())
    })
}
