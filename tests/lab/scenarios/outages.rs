//! The status when something is locked, hanging or missing.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, Config, Lab, Workload};

use crate::admission::a_dead_webhook_fails_only_its_own_kind;
use crate::etcd::{
    RESTORED, a_new_certificate_of_x509_version_1_restarts_each_consumer_once,
    a_second_relation_is_unused_until_the_first_is_removed,
};
use crate::support::juju::{self, LEADER};
use crate::support::workloads::{self, AGENT};
use crate::support::{CONTROL_PLANE, WORKER, converge, deployed, steps};

const UNLOCK: &str = "upgrade-complete";

#[test]
fn every_consumer_follows_etcd_and_no_unit_is_active_during_an_outage() -> Result<()> {
    let lab = deployed(Config::default(), &[])?;
    steps!(
        &lab,
        [
            a_new_certificate_of_x509_version_1_restarts_each_consumer_once,
            a_second_relation_is_unused_until_the_first_is_removed,
            a_lock_with_no_record_stays_until_the_action_is_run,
            the_action_needs_force_while_the_agents_are_down,
            a_dead_webhook_fails_only_its_own_kind,
            a_missing_etcd_relation_blocks,
        ]
    );
    Ok(())
}

fn a_lock_with_no_record_stays_until_the_action_is_run(lab: &Lab) -> Result<()> {
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    converge(lab)?;
    lab.etcd().lock_datastore()?;
    juju::repeat_hooks(lab)?;
    lab.juju().set_leader(&lab.unit(WORKER)?)?;
    let change = [("nat-outgoing", "false")];
    lab.juju().set_config(APPLICATION, &change)?;
    lab.juju().settle()?;
    juju::refusal(lab, &lab.unit(CONTROL_PLANE)?, UNLOCK, Value::Null)?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(false));
    juju::assert_all(lab, Workload::Blocked, &["new pods", UNLOCK])?;
    for status in juju::statuses(lab)? {
        let start: String = status.message.chars().take(60).collect();
        assert!(start.contains("datastore"), "{status}");
    }

    juju::run(lab, LEADER, UNLOCK, Value::Null)?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(true));
    juju::update_status(lab)?;
    converge(lab)
}

fn the_action_needs_force_while_the_agents_are_down(lab: &Lab) -> Result<()> {
    workloads::delete(lab, AGENT)?;
    lab.machine(CONTROL_PLANE).stop_kubelet()?;
    juju::update_status(lab)?;
    let status = lab.juju().status(&lab.unit(CONTROL_PLANE)?)?;
    assert_ne!(status.state, Workload::Active, "{status}");

    lab.etcd().lock_datastore()?;
    let unmet = juju::refusal(lab, LEADER, UNLOCK, Value::Null)?;
    let node = lab.machine(CONTROL_PLANE).node_name();
    assert!(unmet.contains(node), "{unmet}");
    assert_eq!(lab.etcd().datastore_ready()?, Some(false));
    juju::run(lab, LEADER, UNLOCK, json!({"force": true}))?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(true));

    lab.machine(CONTROL_PLANE).restart_kubelet()?;
    converge(lab)
}

fn a_missing_etcd_relation_blocks(lab: &Lab) -> Result<()> {
    let relation = lab.juju().relation_between(APPLICATION, RESTORED)?;
    lab.juju().remove_relation(relation)?;
    lab.juju().settle()?;
    juju::assert_all(lab, Workload::Blocked, &["etcd"])?;
    juju::update_status(lab)?;
    juju::assert_all(lab, Workload::Blocked, &["etcd"])?;
    assert!(workloads::are_rolled_out(lab)?, "the agents were disturbed");
    Ok(())
}
