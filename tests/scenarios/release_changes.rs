//! What differs between Calico's releases, and must not harm a cluster that goes from one to another.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked};
use serde_json::{Value, json};

use crate::model::Model;
use crate::model::archives::plugins_of;
use crate::model::earlier::Earlier;
use crate::model::effect::{Effect, Interruption, Record};
use crate::operator::{deployed, deployed_with, fresh};
use crate::promises::CONTROLLER;
use crate::takeover::left_by_reactive_charm;

const IN_LEGACY: [&str; 2] = [
    "legacy filter cali-FORWARD",
    "nft mangle KUBE-IPTABLES-HINT",
];
const IN_NFT: [&str; 2] = ["nft filter cali-FORWARD", "nft mangle KUBE-IPTABLES-HINT"];

fn backends(model: &Model) -> Value {
    json!([0, 1].map(|unit| model.state().felix_setting(unit, "iptablesBackend")))
}

#[test]
fn a_node_keeps_the_iptables_backend_that_holds_its_rules() {
    let services = deployed_with(Flavor::Canal, 3, 0, &[0, 1]);
    services.edit().machine(0).chains.extend(IN_LEGACY);
    services.edit().machine(1).chains.extend(IN_NFT);
    let restarts = |record: &Record| matches!(&record.effect, Effect::Command(line) if line == "systemctl restart calico-node.service");
    let _trap = services.after_effect(restarts, |model, _| {
        assert_eq!(backends(model), json!(["Legacy", null]));
        Interruption::None
    });
    services.configure(json!({"release": "v3.27.4"}));
    services.assert_releases(&["v3.27.4"; 2]);
    assert_eq!(backends(&services), json!(["Legacy", null]));

    for earlier in [Earlier::Reactive, Earlier::FirstOps] {
        let model = fresh(3, 0, &[0, 1]).left_by(earlier);
        model.edit().machine(0).chains.extend(IN_NFT);
        model.edit().machine(1).chains.extend(IN_LEGACY);
        model.settle();
        model.assert_releases(&["v3.29.3"; 2]);
        assert_eq!(backends(&model), json!([null, "Legacy"]));
        model.assert_settled();
    }
}

#[test]
fn a_setting_that_would_leave_felixs_rules_behind_is_refused() {
    let model = deployed();
    for unit in model.live_units() {
        model.edit().machine(unit).chains.extend(IN_LEGACY);
    }
    model.configure(json!({"felix-settings": "{iptablesBackend: Legacy}"}));
    model.assert_active();
    for settings in ["{iptablesBackend: NFT}", "{iptablesBackend: Auto}", ""] {
        model.configure(json!({"felix-settings": settings}));
        model.assert_status(
            0,
            Blocked,
            &["felix-settings", "keep iptablesBackend: Legacy"],
        );
        assert_eq!(backends(&model), json!(["Legacy", "Legacy"]));
    }
}

#[test]
fn a_setting_is_checked_against_the_backend_of_every_node() {
    let model = fresh(3, 0, &[0, 1]);
    model.edit().machine(0).chains.extend(IN_NFT);
    model.edit().machine(1).chains.extend(IN_LEGACY);
    model.settle();
    let options = json!({"felix-settings": "{iptablesBackend: NFT}"});
    let plan = model.action(0, "plan", json!({"options": options.to_string()}));
    assert!(plan.failure.unwrap().contains("on node-1"));
    model.configure(options);
    model.assert_all(Blocked, &["on node-1", "Legacy"]);

    let pinned = json!({"iptablesBackend": "Legacy"});
    model.calicoctl("FelixConfiguration", "node.node-1", pinned);
    model.update_status();
    assert_eq!(backends(&model), json!(["NFT", "Legacy"]));
}

#[test]
fn a_node_that_is_back_on_a_service_is_schedulable_again() {
    let model = left_by_reactive_charm(0, "v3.21.4");
    model.configure(json!({"release": "v3.21.4"}));
    model
        .edit()
        .pods
        .unready_images
        .insert("node:v3.29.3".into());
    model.configure(json!({"release": "v3.29.3"}));
    // What the pod's preStop hook does.
    let down = json!({"type": "NetworkUnavailable", "status": "True", "reason": "CalicoIsDown"});
    model.edit().api.set_condition("Node/node-0", &down);
    let others =
        json!({"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"});
    model.edit().api.set_condition("Node/node-1", &others);
    model.configure(json!({"release": "v3.21.4"}));
    model.assert_releases(&["v3.21.4"; 2]);
    model.assert_active();
    let status = |node: &str| model.object(node)["status"]["conditions"][1]["status"].clone();
    assert_eq!(
        ["Node/node-0", "Node/node-1"].map(status),
        ["False", "True"]
    );
    model.assert_settled();
}

#[test]
fn canal_says_when_its_plugin_is_left_behind() {
    let model = deployed_with(Flavor::Canal, 3, 0, &[0, 1]);
    model.edit().juju.attach("calico", &plugins_of("v3.10.1"));
    model.configure(json!({"release": "v3.29.3"}));
    model.assert_all(Active, &["CNI plugin", "it is v3.10.1", "agent v3.29.3"]);
    let (plugin, flags) = (
        "/opt/cni/bin/calico",
        "/var/lib/calico-charm/calico-1/flags.json",
    );
    let old = model.state().machines[&1].file(plugin).unwrap().clone();
    model.edit().juju.attach("calico", &plugins_of("v3.29.1"));
    model.settle();
    assert!(!model.status(1).message.contains("plugin"));

    // Nor does a hook say so whose last act is to replace the plugin.
    let stored = model.state().machines[&1].text(flags).unwrap();
    let mut stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
    stored["flags"]["calico.cni.installed"] = "0".into();
    model
        .edit()
        .machine(1)
        .put(flags, stored.to_string().as_bytes(), 0o600);
    model.edit().machine(1).restore(plugin, old);
    model.hook(1, "update-status");
    assert!(!model.status(1).message.contains("plugin"));
}

#[test]
fn the_controller_waits_for_no_daemon_set_where_there_is_none() {
    for (flavor, skips_wait) in [(Flavor::Canal, "true"), (Flavor::Calico, "")] {
        let model = deployed_with(flavor, 3, 0, &[0, 1]);
        model.configure(json!({"release": "v3.32.1"}));
        let state = model.state();
        let mut pods = state.pods.running.values();
        let controller = pods.find(|pod| pod.workload == CONTROLLER).unwrap();
        assert!(controller.image().ends_with("v3.32.1"));
        assert_eq!(controller.var("FV_TEST"), skips_wait);
    }
}

#[test]
fn a_service_has_the_pods_mtus_and_shares_the_xtables_lock() {
    let model = crate::service::with_a_service();
    model.configure(json!({"veth-mtu": 1400}));
    let state = model.state();
    for name in ["FELIX_VXLANMTUV6", "FELIX_WIREGUARDMTU"] {
        assert_eq!(
            [0, 1].map(|unit| state.agent_on(unit).unwrap().var(name)),
            ["1400"; 2]
        );
    }
    let unit = state.machines[&0].text("/etc/systemd/system/calico-node.service");
    assert!(unit.unwrap().contains("src=/run/xtables.lock"));
}

#[test]
fn v3_26_is_refused_on_a_kubernetes_that_upstream_says_it_fails_on() {
    let model = left_by_reactive_charm(0, "v3.21.4");
    model.edit().api.minor_version = Some(20);
    model.settle();
    model.assert_no_restart(|| model.configure(json!({"release": "v3.26.5"})));
    model.assert_status(0, Blocked, &["needs Kubernetes 1.21", "to v3.25.2"]);
}
