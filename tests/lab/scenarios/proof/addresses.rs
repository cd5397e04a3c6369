//! Faults under which two pods would get one address.

use anyhow::Result;
use xtask::lab::Lab;

use super::drill::{Fault, recovers};
use crate::support::WORKER;

const NOT_ALLOCATED: &str = "not allocated";

pub fn keys_that_are_put_back_give_no_address_twice(lab: &Lab) -> Result<()> {
    let saved = lab.etcd().list("/calico/")?;
    for name in ["first", "second"] {
        lab.start_pod(name, WORKER)?.wait_for_address()?;
    }
    for (key, value) in &saved {
        lab.etcd().put(key, value)?;
    }
    Fault::now(lab).is_named(&[NOT_ALLOCATED, "default/first", "default/second"])?;
    lab.kubernetes()
        .kubectl(&["delete", "pods", "first", "second"])?;
    recovers(lab)
}

pub fn a_deleted_node_gives_no_address_twice(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    lab.start_pod("survivor", WORKER)?.wait_for_address()?;
    lab.kubernetes()
        .kubectl(&["delete", "node", worker.node_name()])?;
    let fault = Fault::now(lab);
    // The controller's stand-in polls, and would miss a node that is back at once.
    lab.watch_for("the controller has freed the pod's address", || {
        let blocks = lab.etcd().list("/calico/ipam/v2/assignment/")?;
        Ok(blocks
            .values()
            .all(|it| !it.contains("survivor"))
            .then_some(()))
    })?;
    worker.restart_kubelet()?;
    fault.is_named(&[NOT_ALLOCATED, "default/survivor"])?;
    lab.kubernetes().kubectl(&["delete", "pod", "survivor"])?;
    recovers(lab)
}
