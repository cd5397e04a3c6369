//! A change of Felix's settings restarts Felix, so it goes node by node.

use std::time::Duration;

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Blocked, Maintenance};
use serde_json::{Value, json};

use crate::model::effect::Interruption;
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed, deployed_as};
use crate::promises::is_shared_write;

impl Model {
    fn felix(&self, name: &str) -> Value {
        json!(UNITS.map(|unit| self.state().felix_setting(unit, name)))
    }

    #[track_caller]
    fn assert_nodes_have_no_settings_of_ours(&self) {
        for (name, resource) in self.state().etcds[0].resources("FelixConfiguration") {
            if name != "default" {
                assert_eq!(
                    resource["spec"],
                    json!({"defaultEndpointToHostAction": "Return"})
                );
                assert_eq!(resource["metadata"]["annotations"], Value::Null);
            }
        }
    }
}

#[test]
fn a_pause_holds_a_new_dataplane_at_the_first_node() {
    let model = deployed();
    let bpf = "{bpfEnabled: true, bpfKubeProxyIptablesCleanupEnabled: false}";
    model.configure(json!({"pause-after-unit-refresh": "first", "felix-settings": bpf}));
    model.assert_status(0, Maintenance, &["paused", "1 of 3"]);
    assert_eq!(model.felix("bpfEnabled"), json!([true, null, null]));
    model.resume();
    assert_eq!(
        model.spec("FelixConfiguration", "default")["bpfEnabled"],
        true
    );
    model.assert_nodes_have_no_settings_of_ours();
    model.assert_settled();
}

#[test]
fn a_setting_is_changed_and_taken_out_node_by_node_too() {
    let model = deployed();
    model.configure(json!({"felix-settings": "{logPrefix: a, xdpEnabled: false}"}));
    model.configure(json!({"pause-after-unit-refresh": "all", "felix-settings": "{logPrefix: b}"}));
    assert_eq!(model.felix("logPrefix"), json!(["b", "a", "a"]));
    assert_eq!(model.felix("xdpEnabled"), json!([null, false, false]));
    model.resume();
    assert_eq!(model.felix("xdpEnabled"), json!([null, null, false]));
    model.resume();
    assert_eq!(model.felix("logPrefix"), json!(["b", "b", "b"]));
    assert_eq!(model.felix("xdpEnabled"), json!([null, null, null]));
    model.assert_nodes_have_no_settings_of_ours();
    model.assert_active();
}

#[test]
fn a_setting_that_breaks_felix_halts_at_one_node_and_can_be_set_back() {
    let model = deployed();
    model
        .edit()
        .pods
        .fatal_settings
        .insert("logPrefix".into(), "bad".into());
    model.configure(json!({"felix-settings": "{logPrefix: bad, vxlanPort: 4790}"}));
    model.wait_minutes(6);
    model.assert_status(0, Blocked, &["halted", "node-0"]);
    model.edit().etcds[0].delete("/charm/calico/rollout");
    model.wait_minutes(6);
    assert_eq!(model.felix("logPrefix"), json!(["bad", null, null]));
    assert_eq!(model.felix("vxlanPort"), json!([null, null, null]));
    model.assert_no_restart(|| model.configure(json!({"felix-settings": ""})));
    model.assert_nodes_have_no_settings_of_ours();
    model.assert_active();
}

#[test]
fn the_next_node_waits_until_a_failure_would_have_shown() {
    let model = deployed();
    model
        .edit()
        .juju
        .configure(&json!({"felix-settings": "{logPrefix: new}"}));
    for _ in 0..3 {
        model.hook(0, "config-changed");
        model.edit().now += jiff::SignedDuration::from_secs(20);
    }
    assert_eq!(model.felix("logPrefix"), json!(["new", null, null]));
    model.hook(0, "tick");
    assert_eq!(model.felix("logPrefix"), json!(["new", "new", null]));
}

#[test]
fn a_service_has_taken_a_setting_well_only_when_its_unit_says_so() {
    let model = deployed_as(Flavor::Canal, 3, 1);
    let set_busy = |busy| model.edit().juju.agents.get_mut(&0).unwrap().busy = busy;
    set_busy(true);
    model.configure(json!({"felix-settings": "{logPrefix: new}"}));
    model.wait_minutes(2);
    assert_eq!(model.felix("logPrefix"), json!(["new", null, null]));
    set_busy(false);
    model.settle();
    assert_eq!(model.felix("logPrefix"), json!(["new", "new", "new"]));
    model.assert_active();
}

#[test]
fn what_an_operator_has_set_for_one_node_stays() {
    let model = deployed();
    model.calicoctl(
        "FelixConfiguration",
        "node.node-1",
        json!({"logPrefix": "own"}),
    );
    model.configure(json!({"felix-settings": "{logPrefix: new}"}));
    assert_eq!(model.felix("logPrefix"), json!(["new", "own", "new"]));
    model.configure(json!({"felix-settings": ""}));
    assert_eq!(model.felix("logPrefix"), json!([null, "own", null]));
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn after_a_kill_at_any_point_no_node_is_ahead_of_its_turn() {
    let start = deployed();
    start.configure(json!({"felix-settings": "{xdpEnabled: false}"}));
    let options = json!({"felix-settings": "{logPrefix: b}", "pause-after-unit-refresh": "first"});
    start.edit().juju.configure(&options);
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    let spring = |model: &Model, _: &_| {
        assert_eq!(model.state().felix_setting(2, "xdpEnabled"), false);
        Interruption::Kill
    };
    let picks = |_, record: &_| is_shared_write(&start.state(), record);
    start.sweep(&records, picks, spring, |model| {
        model.settle();
        assert_eq!(model.felix("logPrefix"), json!(["b", null, null]));
        assert_eq!(model.felix("xdpEnabled"), json!([null, false, false]));
    });
}

#[test]
fn a_node_with_its_own_value_is_no_proof_that_a_setting_works() {
    let model = deployed_as(Flavor::Calico, 3, 2);
    let fatal = ("logPrefix".into(), "bad".into());
    model.edit().pods.fatal_settings.extend([fatal]);
    model.calicoctl(
        "FelixConfiguration",
        "node.node-2",
        json!({"logPrefix": "own"}),
    );
    model.configure(json!({"felix-settings": "{logPrefix: bad}"}));
    model.wait_minutes(6);
    model.edit().remove_machine(0);
    model.wait_minutes(6);
    assert_eq!(model.state().felix_setting(1, "logPrefix"), Value::Null);
}

#[test]
fn a_setting_that_is_taken_back_gets_its_time_to_show_too() {
    let model = deployed();
    model.configure(json!({"veth-mtu": 1400, "pause-after-unit-refresh": "first"}));
    model.assert_no_restart(|| {
        for options in [
            json!({"felix-settings": "{logPrefix: new}"}),
            json!({"felix-settings": "", "pause-after-unit-refresh": "none"}),
        ] {
            model.edit().juju.configure(&options);
            model.hook(0, "config-changed");
        }
        model.settle_kubernetes();
    });
    model.settle();
    model.assert_nodes_have_no_settings_of_ours();
    model.assert_active();
}

#[test]
fn a_service_that_has_new_settings_is_not_passed_over_for_its_silence() {
    let model = deployed_as(Flavor::Canal, 3, 1);
    model.edit().juju.agents.get_mut(&0).unwrap().busy = true;
    model.configure(json!({"felix-settings": "{logPrefix: new}", "ignore-loose-rpf": true}));
    model.wait_minutes(6);
    assert_eq!(model.felix("logPrefix"), json!(["new", null, null]));
    model.assert_status(1, Blocked, &["halted", "node-0"]);
    model.edit().juju.agents.get_mut(&0).unwrap().busy = false;
    model.wait_minutes(1);
    assert_eq!(model.felix("logPrefix"), json!(["new", "new", "new"]));
    model.assert_active();
}

#[test]
fn a_setting_reaches_no_node_while_all_seem_to_be_down() {
    let model = deployed();
    let set_ready = |status| {
        for node in ["Node/node-0", "Node/node-1", "Node/node-2"] {
            let ready = json!({"type": "Ready", "status": status});
            model.edit().api.set_condition(node, &ready);
        }
    };
    set_ready("Unknown");
    let options = json!({"felix-settings": "{logPrefix: new}"});
    model.edit().juju.configure(&options);
    model.hook(0, "config-changed");
    assert_eq!(model.felix("logPrefix"), json!([null, null, null]));
    set_ready("True");
    model.settle();
    assert_eq!(model.felix("logPrefix"), json!(["new", "new", "new"]));
}

#[test]
fn an_agent_whose_runtime_hangs_is_not_taken_for_a_broken_one() {
    let model = deployed_as(Flavor::Canal, 3, 2);
    let change = |prefix: &str, units: &[Unit]| {
        let options = json!({"felix-settings": format!("{{logPrefix: {prefix}}}")});
        model.edit().juju.configure(&options);
        for &unit in units {
            model.hook(unit, "config-changed");
        }
    };
    change("a", &[2]);
    model.edit().delays.insert("ctr", Duration::from_hours(1));
    change("b", &[1, 2, 0, 2]);
    assert_eq!(model.felix("logPrefix"), json!(["a", "b", null]));
    change("c", &[2]);
    assert_eq!(model.felix("logPrefix"), json!(["a", "b", null]));
    model.edit().delays.clear();
    model.wait_minutes(1);
    assert_eq!(model.felix("logPrefix"), json!(["c", "c", "c"]));
}

#[test]
fn a_setting_can_be_taken_back_while_the_runtime_hangs() {
    let model = deployed_as(Flavor::Canal, 3, 2);
    model.edit().delays.insert("ctr", Duration::from_hours(1));
    model.wait_minutes(1);
    model.configure(json!({"felix-settings": "{logPrefix: a}"}));
    assert_eq!(model.felix("logPrefix"), json!(["a", null, null]));
    model.configure(json!({"felix-settings": ""}));
    assert_eq!(model.felix("logPrefix"), json!([null, null, null]));
}
