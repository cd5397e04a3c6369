//! Whatever hangs, is slow or is refused, a hook ends in time, and the rest of its work gets done.
//! The promises hold every hook here to 20 s.

use std::time::Duration;

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::remote::Fault;
use serde_json::json;

use crate::model::Model;
use crate::model::calico::key;
use crate::model::earlier::Earlier;
use crate::operator::{FLAVORS, deployed, deployed_as, deployed_with, fresh};
use crate::promises::{CONTROLLER, trace};

const BUDGET: &str = "PodDisruptionBudget/calico-kube-controllers";
const FROZEN: Duration = Duration::from_secs(3600);

impl Model {
    /// Runs hooks and timers until `is_done`. A hook that only reads may still have got further.
    #[track_caller]
    fn tick_until(&self, rounds: usize, is_done: impl Fn(&Self) -> bool) {
        let ends = (0..rounds).any(|_| {
            for unit in self.live_units() {
                self.gather_evidence(unit);
                self.next_hook(unit)
                    .unwrap_or_else(|| self.hook(unit, "tick"));
            }
            self.settle_kubernetes();
            is_done(self)
        });
        assert!(ends, "{}", trace(&self.state()));
    }
}

#[test]
fn with_anything_frozen_a_lock_shows_and_nothing_restarts() {
    let things = ["bird", "ctr", "systemctl", "api"];
    for flavor in FLAVORS {
        for frozen in things.iter().map(std::slice::from_ref).chain([&things[..]]) {
            let model = deployed_as(flavor, 3, 0);
            model
                .edit()
                .delays
                .extend(frozen.iter().map(|name| (*name, FROZEN)));
            model.lock_datastore();
            model.assert_no_restart(|| model.update_status());
            model.assert_all(Blocked, &["datastore is locked"]);
            model.edit().delays.insert("etcd", FROZEN);
            model.assert_no_restart(|| model.update_status());
            model.assert_all(Blocked, &["datastore is locked", "last seen"]);

            model.edit().delays.clear();
            model.edit().etcds[0].set_datastore_ready(true);
            model.assert_no_restart(|| model.update_status());
            model.assert_active();
        }
    }
}

#[test]
fn a_bird_that_hangs_is_not_taken_for_one_with_no_sessions() {
    let model = deployed();
    model.edit().delays.insert("bird", FROZEN);
    model.update_status();
    model.assert_all(Waiting, &["BIRD hangs"]);
}

#[test]
fn a_thousand_peers_are_written_over_a_slow_link() {
    let model = deployed_with(Flavor::Calico, 3, 0, &[0]);
    model
        .edit()
        .delays
        .insert("etcd", Duration::from_millis(20));
    let peer = |number| {
        format!(
            "{{address: 10.9.{}.{}, as-number: 65000}}",
            number / 250,
            number % 250 + 1
        )
    };
    let peers = format!("[{}]", Vec::from_iter((0..1000).map(peer)).join(", "));
    model
        .edit()
        .juju
        .configure(&json!({"global-bgp-peers": peers}));
    model.tick_until(4, |model| model.names("BGPPeer").len() == 1000);
}

#[test]
fn each_hook_gets_further_with_a_slow_api_server() {
    for (delay, ends_as) in [(400, Active), (900, Waiting)] {
        let model = fresh(3, 0, &[0, 1]);
        model
            .edit()
            .delays
            .insert("api", Duration::from_millis(delay));
        model.tick_until(60, |model| {
            let rollout = model.state().etcds[0].json("/charm/calico/rollout");
            rollout.is_some_and(|rollout| !rollout["finished"].is_null())
        });
        model.edit().juju.configure(&json!({"release": "v3.30.7"}));
        model.tick_until(100, |model| {
            let controller = model.object(CONTROLLER).to_string();
            controller.contains("controllers:v3.30.7") && model.status(0).state == ends_as
        });
        model.assert_releases(&["v3.30.7"; 2]);
    }
}

#[test]
fn an_object_that_is_refused_fails_alone_and_by_name() {
    for (fault, state) in [
        (Fault::Failed("failed calling webhook".into()), Waiting),
        (Fault::Refused("denied by webhook".into()), Blocked),
    ] {
        let model = deployed();
        model
            .edit()
            .api
            .refusals
            .insert("PodDisruptionBudget".into(), fault);
        model.edit().api.delete(BUDGET);
        model.label_node(0, json!({"calico.charm/agent": null}));
        model.update_status();
        model.assert_status(
            0,
            state,
            &["PodDisruptionBudget/kube-system/calico-kube", "webhook"],
        );
        assert!(model.state().agent_on(0).unwrap().ready);
    }
}

#[test]
fn a_locked_upgrade_completes_though_an_object_is_refused() {
    for refused in ["PodDisruptionBudget", CONTROLLER, "ClusterRole/calico-kube"] {
        let model = fresh(3, 0, &[0, 1]).left_by(Earlier::Stuck);
        let old = json!({"spec": {"replicas": 0, "selector": {"matchLabels": {"k8s-app": "calico-kube-controllers"}}}});
        model.edit().api.merge(CONTROLLER, &old);
        model
            .edit()
            .api
            .refusals
            .insert(refused.into(), Fault::Rejected("invalid".into()));
        model.settle();
        model.wait_minutes(6);
        assert!(!model.is_locked(), "{refused}\n{}", trace(&model.state()));
    }
}

#[test]
fn a_pool_whose_key_is_garbled_is_put_back() {
    let model = deployed();
    let before = model.spec("IPPool", "ipv4");
    model.edit().etcds[0].put(&key("IPPool", "ipv4"), "xx{");
    model.update_status();
    assert_eq!(model.spec("IPPool", "ipv4"), before);
    model.assert_active();
}

#[test]
fn address_blocks_are_read_however_large() {
    let model = deployed();
    let block = json!({"allocations": [0], "padding": "x".repeat(100 << 10)}).to_string();
    for third in 0..130 {
        let key = format!("/calico/ipam/v2/assignment/ipv4/block/192.168.{third}.0-24");
        model.edit().etcds[0].put(&key, block.clone());
    }
    let report = model.action(0, "ipam-report", json!({}));
    assert!(
        report.values["pools"].contains("130 of 65536"),
        "{report:?}"
    );
}

#[test]
fn a_controller_that_is_not_ready_holds_up_no_drain_where_kubernetes_can_say_so() {
    let policy = |model: &Model| model.object(BUDGET)["spec"]["unhealthyPodEvictionPolicy"].clone();
    assert_eq!(policy(&deployed()), "AlwaysAllow");
    let model = fresh(3, 0, &[0]);
    model.edit().api.minor_version = Some(26);
    model.settle();
    assert!(!model.object(BUDGET).is_null() && policy(&model).is_null());
}
