//! No healthy agent stops while one that the charm has replaced is unwell, or its own replacement
//! could not start.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Maintenance};
use calico_charm::remote::Fault;
use serde_json::{Value, json};

use crate::model::archives::plugins;
use crate::model::effect::{Effect, Interruption, Record};
use crate::model::{Model, State, Unit};
use crate::operator::{AGENT, FLAVORS, deployed, deployed_as, deployed_with, fresh};
use crate::promises::trace;

const ROLLOUT: &str = "/charm/calico/rollout";

/// Each charm's first release, and the next.
fn releases(flavor: Flavor) -> [&'static str; 2] {
    match flavor {
        Flavor::Calico => ["v3.29.3", "v3.30.7"],
        Flavor::Canal => ["v3.10.1", "v3.27.4"],
    }
}

impl Model {
    /// A rollout that has halted at node 0, whose new agent crashes or is never ready.
    fn halt(&self, crashes: bool) {
        let new = releases(self.state().flavor())[1];
        match crashes {
            true => self
                .edit()
                .pods
                .crashing_images
                .insert(format!("node:{new}")),
            false => self
                .edit()
                .pods
                .unready_images
                .insert(format!("node:{new}")),
        };
        self.configure(json!({"release": new}));
        self.wait_minutes(6);
        self.assert_status(0, Blocked, &["halted", "node-0"]);
    }

    /// The agents of these units are the same ones after `act`.
    #[track_caller]
    pub fn assert_untouched(&self, units: &[Unit], act: impl FnOnce()) {
        let agents = || {
            let state = self.state();
            let serial = |unit: &Unit| state.agent_on(*unit).map(|agent| agent.serial);
            Vec::from_iter(units.iter().map(serial))
        };
        let before = agents();
        act();
        self.wait_minutes(6);
        assert_eq!(agents(), before, "{}", trace(&self.state()));
    }

    #[track_caller]
    fn assert_goes_back(&self) {
        let old = releases(self.state().flavor())[0];
        self.configure(json!({"release": old}));
        self.wait_minutes(1);
        for unit in self.live_units() {
            assert!(self.state().agent_on(unit).unwrap().image().ends_with(old));
        }
        self.assert_active();
        self.assert_settled();
    }
}

fn lose_all_records(model: &Model) {
    let etcd = &mut model.edit().etcds[0];
    let keys = Vec::from_iter(etcd.under("/charm/").map(|at| at.key.clone()));
    keys.iter().for_each(|key| etcd.delete(key));
}

/// Things that happen to a cluster, none of which mends an agent.
const EVENTS: &[fn(&Model)] = &[
    |model| model.configure(json!({"felix-settings": "{logPrefix: other}"})),
    |model| model.edit().etcds[0].put(ROLLOUT, "xx{"),
    |model| model.configure(json!({"felix-settings": "", "refresh-batch-size": 3})),
    |model| model.edit().juju.elect(1),
    |model| model.edit().etcds[0].delete(ROLLOUT),
    |model| model.configure(json!({"image-registry": "registry.example"})),
    |model| model.edit().etcds[0].put("/charm/calico/units/calico/0", "xx{"),
    lose_all_records,
    |model| model.lock_datastore(),
    |model| model.configure(json!({"image-registry": "other.example"})),
    |model| model.edit().etcds[0].set_datastore_ready(true),
    |model| model.edit().juju.elect(0),
];

fn a_halt_holds_through_everything(flavor: Flavor, units: &[Unit], crashes: bool) {
    let model = deployed_with(flavor, 3, 0, units);
    model.halt(crashes);
    let of_calico = [
        json!({"bgp-service-cluster-ips": "10.152.183.0/24"}),
        json!({"bgp-service-cluster-ips": ""}),
        json!({"veth-mtu": 1400}),
        json!({"veth-mtu": null}),
    ];
    for options in of_calico.into_iter().filter(|_| flavor == Flavor::Calico) {
        model.assert_untouched(&units[1..], || model.configure(options));
    }
    for (index, event) in EVENTS.iter().enumerate() {
        println!("event {index}");
        model.assert_untouched(&units[1..], || event(&model));
    }
    model.assert_status(0, Blocked, &["halted", "node-0", "to go back"]);
    model.assert_goes_back();
}

#[test]
fn a_halt_of_pods_holds_and_can_be_gone_back_from() {
    a_halt_holds_through_everything(Flavor::Calico, &[0, 1, 2], true);
}

#[test]
fn a_halt_holds_where_the_new_agent_drags_its_only_peer_down() {
    a_halt_holds_through_everything(Flavor::Calico, &[0, 1], true);
    a_halt_holds_through_everything(Flavor::Calico, &[0, 1], false);
}

#[test]
fn a_halt_of_services_holds_and_can_be_gone_back_from() {
    a_halt_holds_through_everything(Flavor::Canal, &[0, 1, 2], true);
}

#[test]
fn the_way_back_is_open_when_the_record_is_lost_in_the_same_moment() {
    for (flavor, units) in [(Flavor::Calico, &[0, 1][..]), (Flavor::Canal, &[0, 1, 2])] {
        let model = deployed_with(flavor, 3, 0, units);
        model.halt(false);
        model.edit().etcds[0].put(ROLLOUT, "xx{");
        model.assert_untouched(&units[1..], || model.assert_goes_back());
    }
}

#[test]
fn a_halt_holds_when_its_node_goes_down_or_leaves() {
    let model = deployed_with(Flavor::Calico, 3, 0, &[0, 1, 2, 3]);
    model.halt(true);
    model.edit().juju.elect(1);
    model.assert_untouched(&[1, 2, 3], || {
        model.edit().machine(0).up = false;
        model.wait_minutes(6);
        model.configure(json!({"veth-mtu": 1400}));
        model.wait_minutes(6);
        model.edit().remove_machine(0);
    });
    model.assert_status(1, Blocked, &["halted", "node-0", "left"]);
    model.assert_untouched(&[1, 2, 3], || {
        model.edit().juju.configure(&json!({"veth-mtu": null}));
        model.assert_goes_back();
    });
}

#[test]
fn a_pause_holds_through_other_changes_and_a_lost_record() {
    let model = deployed();
    model.configure(json!({"release": "v3.30.7", "pause-after-unit-refresh": "first"}));
    let changes = [
        json!({"bgp-service-cluster-ips": "10.152.183.0/24"}),
        json!({"veth-mtu": 1400}),
        json!({"felix-settings": "{logPrefix: other}"}),
    ];
    for options in changes {
        model.assert_untouched(&[1, 2], || model.configure(options));
        model.assert_untouched(&[1, 2], || model.edit().etcds[0].delete(ROLLOUT));
        model.assert_status(0, Maintenance, &["paused", "1 of 3"]);
    }
    assert_eq!(model.state().felix_setting(1, "logPrefix"), Value::Null);
    model.resume();
    model.assert_releases(&["v3.30.7"; 3]);
    model.assert_active();
}

#[test]
fn no_agent_stops_while_its_replacement_would_be_refused() {
    let model = deployed();
    let refusal = Fault::Refused("violates PodSecurity \"baseline:latest\"".into());
    model.edit().api.refusals.insert("Pod/".into(), refusal);
    for mtu in [1400, 1300] {
        model.assert_no_restart(|| model.configure(json!({"veth-mtu": mtu})));
        model.assert_status(0, Blocked, &["would refuse", "PodSecurity"]);
    }
    model.assert_untouched(&[0, 1, 2], || {
        model.edit().machine(1).remove("/opt/cni/bin/calico");
    });
    model.edit().api.refusals.clear();
    model.idle(1);
    model.assert_active();
    assert_eq!(
        model.state().agent_on(2).unwrap().var("FELIX_VXLANMTU"),
        "1300"
    );
}

#[test]
fn a_lost_cni_file_restarts_no_agent_whose_replacement_would_be_refused() {
    let model = deployed();
    let refusal = Fault::Failed("failed calling webhook".into());
    model.edit().api.refusals.insert("Pod/".into(), refusal);
    model.assert_untouched(&[1], || {
        model.edit().machine(1).remove("/opt/cni/bin/calico")
    });
}

#[test]
fn a_refusal_of_the_pods_that_pull_images_is_named() {
    let model = deployed();
    let refusal = Fault::Refused("violates PodSecurity".into());
    model.edit().api.refusals.insert("Pod/".into(), refusal);
    model.assert_no_restart(|| model.configure(json!({"release": "v3.30.7"})));
    model.assert_status(0, Blocked, &["pulls images", "PodSecurity"]);
}

#[test]
fn a_rollout_goes_on_where_a_webhook_rewrites_images() {
    let model = deployed();
    model.edit().api.mirror = Some("mirror.example/".into());
    model.configure(json!({"release": "v3.30.7"}));
    model.configure(json!({"veth-mtu": 1400}));
    model.assert_releases(&["v3.30.7"; 3]);
    model.assert_active();
    model.assert_settled();
}

#[test]
fn the_pods_that_pull_images_get_a_pull_secret_that_is_added_later() {
    let model = deployed();
    model.edit().pods.needs_pull_secret = true;
    model.configure(json!({"release": "v3.30.7"}));
    model.assert_status(0, Blocked, &["cannot prepare"]);
    let secret = json!({"imagePullSecrets": [{"name": "login"}]});
    model
        .edit()
        .api
        .merge("ServiceAccount/calico-node", &secret);
    model.idle(1);
    model.assert_releases(&["v3.30.7"; 3]);
    model.assert_active();
}

#[test]
fn a_service_that_missed_its_turn_waits_while_another_agent_is_unwell() {
    let model = deployed_with(Flavor::Canal, 3, 0, &[0, 1, 2]);
    model.edit().machine(2).up = false;
    model.configure(json!({"release": "v3.27.4"}));
    model.edit().machine(2).up = true;
    model.edit().juju.agents.get_mut(&2).unwrap().busy = true;
    model.wait_minutes(20);
    model.wait_minutes(20);
    model.edit().machine(1).agent_crashes = true;
    model.wait_minutes(1);
    model.assert_untouched(&[2], || {
        model.edit().juju.agents.get_mut(&2).unwrap().busy = false
    });
    model.assert_releases(&["v3.27.4", "v3.27.4", "v3.10.1"]);
    model.edit().machine(1).agent_crashes = false;
    model.wait_minutes(1);
    model.assert_releases(&["v3.27.4"; 3]);
    model.assert_all(Active, &[]);
}

#[test]
fn a_halt_holds_when_its_node_and_the_records_are_both_lost() {
    for flavor in FLAVORS {
        let model = deployed_with(flavor, 3, 0, &[0, 1, 2, 3]);
        model.halt(true);
        model.edit().juju.elect(1);
        model.assert_untouched(&[1, 2, 3], || {
            match flavor {
                Flavor::Calico => model.edit().remove_machine(0),
                Flavor::Canal => model.edit().machine(0).up = false,
            }
            model.wait_minutes(6);
            lose_all_records(&model);
            (0..3).for_each(|_| model.wait_minutes(16));
        });
        model.assert_status(1, Maintenance, &["paused", "was lost"]);
        if let Some(machine) = model.edit().machines.get_mut(&0) {
            machine.up = true;
        }
        model.assert_untouched(&[1, 2, 3], || model.assert_goes_back());
    }
}

#[test]
fn a_halt_at_the_last_node_does_not_count_as_the_end() {
    let events: [fn(&Model); 2] = [lose_all_records, |model| {
        model.edit().machine(2).up = false;
        model.wait_minutes(6);
        model.configure(json!({"veth-mtu": 1400}));
        model.configure(json!({"veth-mtu": null}));
    }];
    for event in events {
        let model = deployed();
        model.configure(json!({"release": "v3.30.7", "pause-after-unit-refresh": "all"}));
        model.resume();
        model.edit().machine(2).agent_crashes = true;
        model.resume();
        model.assert_untouched(&[0, 1], || event(&model));
        model.wait_minutes(6);
        model.assert_status(0, Blocked, &["halted", "node-2"]);
        model.edit().machine(2).up = true;
        model.edit().machine(2).agent_crashes = false;
        let no_pause = json!({"pause-after-unit-refresh": "none"});
        model.edit().juju.configure(&no_pause);
        model.assert_goes_back();
    }
}

#[test]
fn a_pause_holds_though_its_node_cannot_take_the_next_change() {
    let obstacles: [fn(&mut State, bool); 3] = [
        |state, is_on| state.machine(0).up = !is_on,
        |state, is_on| state.juju.agents.get_mut(&0).unwrap().busy = is_on,
        |state, is_on| {
            let refusal = ("Pod/".into(), Fault::Refused("quota".into()));
            state.api.refusals = is_on.then_some(refusal).into_iter().collect();
        },
    ];
    for flavor in FLAVORS {
        for set_obstacle in obstacles {
            let model = deployed_as(flavor, 3, 1);
            let new = releases(flavor)[1];
            model.configure(json!({"release": new, "pause-after-unit-refresh": "first"}));
            model.assert_untouched(&[1, 2], || {
                set_obstacle(&mut model.edit(), true);
                model.wait_minutes(1);
                for options in [
                    json!({"felix-settings": "{logPrefix: a}"}),
                    json!({"image-registry": "registry.example"}),
                ] {
                    model.configure(options);
                    (0..3).for_each(|_| model.wait_minutes(16));
                }
                model.configure(json!({"felix-settings": "", "image-registry": null}));
                set_obstacle(&mut model.edit(), false);
            });
        }
    }
}

#[test]
fn a_pod_that_crashes_is_replaced_though_the_dry_run_is_refused() {
    let model = deployed();
    model.halt(true);
    let refusal = Fault::Refused("exceeded quota".into());
    model
        .edit()
        .api
        .refusals
        .insert("Pod/calico-node-trial".into(), refusal);
    model.assert_goes_back();
}

#[test]
fn a_takeover_whose_record_is_lost_starts_again_from_the_release_that_runs() {
    let model = crate::takeover::left_by_reactive_charm(0, "v3.21.4");
    model
        .edit()
        .pods
        .unready_images
        .insert("node:v3.29.3".into());
    model.settle();
    model.assert_untouched(&[1], || model.edit().etcds[0].delete(ROLLOUT));
    model.configure(json!({"release": "v3.21.4"}));
    model.wait_minutes(1);
    model.assert_releases(&["v3.21.4"; 2]);
    model.assert_active();
}

#[test]
fn a_unit_that_falls_silent_in_the_middle_of_its_restart_is_not_passed_over() {
    let model = deployed_as(Flavor::Canal, 3, 1);
    let restarts =
        |at: &Record| at.effect == Effect::Command("systemctl restart calico-node.service".into());
    let _trap = model.after_effect(restarts, |_, _| Interruption::Kill);
    model
        .edit()
        .juju
        .configure(&json!({"ignore-loose-rpf": true}));
    model.assert_untouched(&[1, 2], || {
        model.next_hook(1);
        assert!(model.next_hook(0).unwrap().error.is_some());
        model.edit().juju.agents.get_mut(&0).unwrap().busy = true;
        model.wait_minutes(6);
    });
    model.assert_status(1, Blocked, &["halted", "node-0"]);
}

#[test]
fn no_image_is_rolled_out_that_no_node_has_pulled() {
    let model = deployed();
    model.edit().pods.missing_images.insert("v3.30.7".into());
    let down = json!({"type": "Ready", "status": "Unknown"});
    for node in ["Node/node-0", "Node/node-1", "Node/node-2"] {
        model.edit().api.set_condition(node, &down);
    }
    model.edit().juju.configure(&json!({"release": "v3.30.7"}));
    model.next_hook(0);
    assert!(!model.object(AGENT).to_string().contains("v3.30.7"));
}

#[test]
fn a_service_whose_restart_failed_half_way_needs_a_new_turn() {
    let model = deployed_as(Flavor::Canal, 3, 1);
    let set_busy = |unit, busy| model.edit().juju.agents.get_mut(&unit).unwrap().busy = busy;
    let reloads = |at: &Record| at.effect == Effect::Command("systemctl daemon-reload".into());
    let options = json!({"ignore-loose-rpf": true});
    model.edit().juju.configure(&options);
    model.assert_untouched(&[0], || {
        model.next_hook(1);
        let _trap = model.after_effect(reloads, |_, _| Interruption::FalseFailure);
        model.next_hook(0);
        set_busy(0, true);
        model.edit().machine(1).agent_crashes = true;
        model.wait_minutes(6);
        set_busy(0, false);
    });
    model.assert_status(1, Blocked, &["halted", "node-1"]);
}

#[test]
fn a_node_between_its_service_and_its_pod_counts_though_the_record_is_lost() {
    let model = fresh(3, 2, &[0, 1, 2]);
    model.edit().juju.attach("calico", &plugins());
    model.configure(json!({"release": "v3.21.4"}));
    model.configure(json!({"release": "v3.27.4", "pause-after-unit-refresh": "first"}));
    let refusal = ("Node/node-1".into(), Fault::Refused("denied".into()));
    model.edit().api.refusals.extend([refusal]);
    model.configure(json!({"pause-after-unit-refresh": "none"}));
    assert!(model.state().agent_on(1).is_none());
    model.assert_untouched(&[2], || model.edit().etcds[0].delete(ROLLOUT));
    model.edit().api.refusals.clear();
    model.wait_minutes(1);
    model.assert_releases(&["v3.27.4"; 3]);
    model.assert_active();
}
