//! Active is true, and trouble is a status.

use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::remote::Fault;
use serde_json::json;

use crate::model::calico::key;
use crate::model::machine::KUBECONFIG;
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed, fresh};
use crate::promises::{CONTROLLER, trace};

pub fn down() -> Fault {
    Fault::Unreachable("no answer in 5 s".into())
}

impl Model {
    /// Not active, with `word` in the part of the message that `juju status` is sure to show.
    #[track_caller]
    pub fn assert_troubled(&self, unit: Unit, word: &str) {
        assert!(!word.is_empty(), "an empty word matches any message");
        let status = self.status(unit);
        let head: String = status.message.chars().take(60).collect();
        assert!(
            status.state != Active && head.to_lowercase().contains(word),
            "unit {unit} should begin with {word:?}\n{}",
            trace(&self.state())
        );
    }
}

#[test]
fn a_locked_datastore_blocks_every_unit_and_the_application() {
    let model = deployed();
    model.lock_datastore();
    model.update_status();
    for unit in UNITS {
        model.assert_troubled(unit, "datastore");
    }
    model.assert_all(Blocked, &["new pods", "network"]);
    assert_eq!(model.state().juju.status.as_ref().unwrap().state, Blocked);
}

#[test]
fn a_lock_outranks_other_trouble() {
    let model = deployed();
    model.lock_datastore();
    model.edit().api.outage = Some(down());
    model.configure(json!({"ipip": "maybe"}));
    model.assert_all(Blocked, &["datastore"]);
}

#[test]
fn a_missing_etcd_relation_blocks_for_as_long_as_it_is_missing() {
    for juju in [2, 3] {
        let model = crate::operator::deployed_on(juju, 0);
        model.edit().juju.unrelate("etcd");
        model.assert_no_restart(|| model.settle());
        model.assert_all(Blocked, &["etcd"]);
        model.wait_minutes(5);
        model.assert_all(Blocked, &["etcd"]);
        assert!(!model.alarm_is_set(0));
    }
}

#[test]
fn an_outage_is_a_status_changes_nothing_and_passes_by_itself() {
    let faults = [
        down(),
        Fault::Refused("forbidden".into()),
        Fault::Rejected("database space exceeded".into()),
    ];
    for fault in faults {
        for (etcd, api, word) in [
            (true, false, "etcd"),
            (false, true, "kube"),
            (true, true, "etcd"),
        ] {
            let model = deployed();
            model.edit().etcds[0].outage = etcd.then(|| fault.clone());
            model.edit().api.outage = api.then(|| fault.clone());
            assert_eq!(model.writes_of(|| model.update_status()), []);
            for unit in UNITS {
                model.assert_troubled(unit, word);
            }
            assert_ne!(model.state().juju.status.as_ref().unwrap().state, Active);

            model.edit().etcds[0].outage = None;
            model.edit().api.outage = None;
            assert_eq!(model.writes_of(|| model.update_status()), []);
            model.assert_active();
        }
    }
}

#[test]
fn a_change_made_during_an_outage_is_finished_by_the_timer() {
    let model = deployed();
    model.edit().etcds[0].outage = Some(down());
    model.configure(json!({"vxlan": "Always"}));
    model.edit().etcds[0].outage = None;
    model.settle();
    assert_eq!(model.spec("IPPool", "ipv4")["vxlanMode"], "Always");
    model.assert_active();
    assert!(!model.alarm_is_set(0));
}

#[test]
fn a_hook_that_runs_out_of_time_is_not_active_and_sets_the_timer() {
    let model = deployed();
    model.edit().api.outage = Some(Fault::OutOfTime);
    model.hook(0, "update-status");
    assert!(model.status(0).state != Active && model.alarm_is_set(0));
}

#[test]
fn a_failing_agent_shows_on_its_own_unit_and_on_the_application() {
    let model = deployed();
    model.edit().machine(2).agent_crashes = true;
    model.update_status();
    model.assert_troubled(2, "calico-node");
    model.assert_status(1, Active, &[]);
    assert_ne!(model.state().juju.status.as_ref().unwrap().state, Active);
}

#[test]
fn no_unit_is_active_without_a_policy_controller() {
    let model = fresh(3, 0, &[0, 1]);
    model
        .edit()
        .pods
        .missing_images
        .insert("kube-controllers".into());
    model.settle();
    model.assert_all(Waiting, &["controller"]);
    assert!(!model.object(CONTROLLER).is_null());

    model.edit().pods.missing_images.clear();
    model.settle();
    model.assert_active();
}

#[test]
fn a_flag_that_cannot_be_read_is_not_active() {
    for value in [
        "garbage",
        r#"{"metadata":{},"spec":{"datastoreReady":"true"}}"#,
    ] {
        let model = deployed();
        model.edit().etcds[0].put(&key("ClusterInformation", "default"), value);
        for unit in UNITS {
            model.hook(unit, "update-status");
            model.assert_troubled(unit, "datastore");
        }
    }
}

#[test]
fn a_kubeconfig_that_is_missing_or_garbage_is_named() {
    let model = deployed();
    model.edit().machine(1).remove(KUBECONFIG);
    model.edit().machine(2).put(KUBECONFIG, b"\xff\xfe", 0o600);
    model.update_status();
    model.assert_troubled(1, "kube");
    model.assert_troubled(2, "kube");
}

#[test]
fn a_machine_that_is_no_kubernetes_node_yet_waits() {
    let model = deployed();
    model.add_unit(3);
    model.edit().machine(3).has_kubelet = false;
    model.settle();
    model.assert_troubled(3, "node");
    model.edit().machine(3).has_kubelet = true;
    model.settle();
    model.assert_active();
}

#[test]
fn a_full_disk_is_a_status() {
    let model = fresh(3, 0, &[0]);
    model.edit().machine(0).disk_is_full = true;
    model.settle();
    model.assert_status(0, Blocked, &["cannot write", "no storage space"]);
    model.edit().machine(0).disk_is_full = false;
    model.update_status();
    model.assert_active();
}
