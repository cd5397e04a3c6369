//! A unit is active only once a pod has got a network.

mod repairs;

use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::remote::Fault;
use jiff::SignedDuration;
use serde_json::json;

use crate::model::cni::THROWAWAY;
use crate::model::effect::Effect;
use crate::model::{Model, State, Unit};
use crate::operator::{FLAVORS, UNITS, deployed, deployed_as, fresh};
use crate::promises::trace;

impl Model {
    /// Rounds of the timer, 30 s apart, with no hook from Juju.
    pub fn rounds(&self, count: usize) {
        for _ in 0..count {
            self.settle_kubernetes();
            self.edit().now += SignedDuration::from_secs(30);
            self.check_health();
        }
    }

    fn start_real_pod(&self) {
        let address = self.edit().network_a_pod(1).unwrap();
        let now = self.state().now;
        self.add_pod("web", 1, json!({"podIP": address, "startTime": now}));
    }

    /// The unit of each throwaway pod that is made during `act`.
    fn trials_of(&self, act: impl FnOnce()) -> Vec<Unit> {
        let start = self.state().journal.len();
        act();
        let state = self.state();
        let made = state.journal[start..].iter();
        let made = made
            .filter(|at| matches!(&at.effect, Effect::Apply(path) if path.starts_with(THROWAWAY)));
        made.map(|at| at.unit).collect()
    }

    #[track_caller]
    fn assert_proved(&self) {
        self.assert_active();
        for unit in self.live_units() {
            assert_eq!(self.state().try_cni(unit).err(), None);
            assert!(
                !self.status(unit).message.contains("Unproved"),
                "{}",
                trace(&self.state())
            );
        }
        assert_eq!(self.state().api.of_kind(THROWAWAY), []);
    }

    #[track_caller]
    pub fn assert_application_says(&self, expected: calico_charm::juju::State, words: &str) {
        let status = self.state().juju.status.clone().unwrap();
        assert!(
            status.state == expected && status.message.contains(words),
            "{status}"
        );
    }
}

type Change = fn(&mut State);

#[test]
fn no_unit_is_active_before_its_pod_has_had_an_address() {
    let model = fresh(3, 0, &UNITS);
    model.settle();
    model.assert_proved();
    let state = model.state();
    for unit in UNITS {
        let mut own = state.journal.iter().filter(|at| at.unit == unit);
        let first = own.find(|at| match &at.effect {
            Effect::Status(_, status) => status.state == Active,
            Effect::Delete(path) => path.starts_with(THROWAWAY),
            _ => false,
        });
        assert!(
            matches!(first.unwrap().effect, Effect::Delete(_)),
            "{first:?}"
        );
    }
}

#[test]
fn an_idle_node_tries_one_pod_an_hour_and_runs_no_hook() {
    for flavor in FLAVORS {
        let model = deployed_as(flavor, 3, 0);
        let mut trials = Vec::new();
        let hooks = model.records_of(|| trials = model.trials_of(|| model.rounds(130)));
        trials.sort();
        assert_eq!((trials, hooks), (UNITS.into(), Vec::new()));
        model.assert_proved();
    }
}

#[test]
fn a_real_pod_saves_the_hourly_one() {
    let model = deployed();
    model.rounds(60);
    model.start_real_pod();
    assert!(!model.trials_of(|| model.rounds(70)).contains(&1));
    assert!(model.trials_of(|| model.rounds(60)).contains(&1));
}

#[test]
fn a_real_pod_that_reaches_nothing_saves_none() {
    let model = deployed();
    let left_alone = json!({"ipForwarding": "Disabled"});
    model.calicoctl("FelixConfiguration", "default", left_alone);
    model.rounds(2);
    model.edit().machine(1).forwards = false;
    model.start_real_pod();
    model.rounds(60);
    model.start_real_pod();
    model.rounds(62);
    model.assert_status(1, Waiting, &["a new pod on it does not"]);
}

#[test]
fn a_real_pod_that_gets_through_ends_a_doubt() {
    let model = deployed();
    model.calicoctl("GlobalNetworkPolicie", "deny", json!({}));
    let left_alone = json!({"ipForwarding": "Disabled"});
    model.calicoctl("FelixConfiguration", "default", left_alone);
    model.edit().machine(1).forwards = false;
    model.rounds(60);
    model.assert_status(1, Active, &["global policy"]);
    model.edit().machine(1).forwards = true;
    model.start_real_pod();
    assert!(!model.trials_of(|| model.rounds(70)).contains(&1));
    assert_eq!(model.status(1).message, "Ready");
}

#[test]
fn a_full_node_with_an_old_real_pod_is_asked_once_an_hour() {
    let model = deployed();
    model.rounds(2);
    model.start_real_pod();
    model.edit().pods.full_nodes = [1].into();
    let mut trials = model.trials_of(|| model.rounds(250));
    trials.retain(|unit| *unit == 1);
    assert_eq!(trials.len(), 2);
    model.assert_status(1, Active, &["Unproved", "OutOfpods"]);
    model.start_real_pod();
    model.rounds(1);
    assert_eq!(model.status(1).message, "Ready");
}

#[test]
fn on_a_full_node_a_real_pod_that_reaches_nothing_proves_nothing() {
    let model = deployed();
    model.edit().pods.full_nodes = [1].into();
    let left_alone = json!({"ipForwarding": "Disabled"});
    model.calicoctl("FelixConfiguration", "default", left_alone);
    model.rounds(2);
    model.edit().machine(1).forwards = false;
    model.start_real_pod();
    model.rounds(2);
    model.assert_status(1, Active, &["Unproved", "OutOfpods"]);
    model.edit().machine(1).forwards = true;
    model.rounds(1);
    assert_eq!(model.status(1).message, "Ready");
}

#[test]
fn a_pod_whose_address_is_not_allocated_is_named_and_no_pod_is_tried_beside_it() {
    for flavor in FLAVORS {
        let model = deployed_as(flavor, 3, 0);
        let address = model.edit().network_a_pod(1).unwrap();
        model.add_pod("web", 1, json!({"podIP": address}));
        model.rounds(2);
        model.assert_active();
        model.edit().etcds[0].release_address(address);
        model.edit().machine(1).remove("/var/lib/cni");
        model.edit().machine(1).put("/opt/cni/bin/new", b"", 0o755);
        assert_eq!(model.trials_of(|| model.rounds(2)), [0; 0]);
        model.assert_status(1, Blocked, &["not allocated", "default/web"]);
        model.edit().api.delete("Pod/web");
        model.rounds(1);
        model.assert_proved();
    }
}

#[test]
fn a_pod_whose_sandbox_has_gone_has_lost_no_address() {
    let model = deployed();
    model.add_pod("web", 1, json!({"podIP": "192.168.9.9"}));
    model.edit().machine(1).remove("/sys/class/net");
    model.rounds(3);
    model.assert_proved();
}

#[test]
fn where_no_pod_can_be_tried_the_unit_says_so_and_stays_active() {
    let obstacles: [(&str, Change); 3] = [
        ("OutOfpods", |state| state.pods.full_nodes = [1].into()),
        ("exceeded quota", |state| {
            drop(
                state
                    .api
                    .refusals
                    .insert(THROWAWAY.into(), Fault::Refused("exceeded quota".into())),
            )
        }),
        ("denied by a policy", |state| {
            state.api.delete("Namespace/calico-probe");
            state.api.refusals.insert(
                "Namespace".into(),
                Fault::Refused("denied by a policy".into()),
            );
        }),
    ];
    for (words, obstacle) in obstacles {
        let model = fresh(3, 1, &UNITS);
        obstacle(&mut model.edit());
        model.settle();
        model.idle(10);
        model.assert_status(
            1,
            Active,
            &["Unproved", "the CNI files are in order", words],
        );
        // The checks that need no pod still hold.
        model.edit().etcds[0].is_full = true;
        model.rounds(1);
        model.assert_status(1, Blocked, &["NOSPACE"]);

        model.edit().etcds[0].is_full = false;
        model.edit().pods.full_nodes.clear();
        model.edit().api.refusals.clear();
        model.idle(61);
        model.idle(61);
        model.assert_proved();
    }
}

#[test]
fn with_the_option_off_nothing_is_tried_and_the_status_says_so() {
    let model = fresh(3, 0, &UNITS);
    let trials = model.trials_of(|| {
        model.configure(json!({"prove-network": false}));
        model.idle(120);
    });
    assert_eq!(trials, [0; 0]);
    assert!(model.object("Namespace/calico-probe").is_null());
    model.assert_all(Active, &["Unproved", "prove-network is off"]);
    model.configure(json!({"prove-network": true}));
    model.idle(1);
    model.assert_proved();
}

#[test]
fn a_status_does_not_outlive_its_evidence() {
    let model = deployed();
    model.edit().now += SignedDuration::from_mins(4);
    model.hook(1, "update-status");
    model.assert_status(1, Waiting, &["Proving"]);
    model.edit().now += SignedDuration::from_mins(5);
    model.hook(1, "update-status");
    model.assert_status(1, Blocked, &["Proving", "timer"]);
}

#[test]
fn a_pod_that_a_killed_timer_left_is_taken_away() {
    for is_leaving in [false, true] {
        let model = deployed();
        let left = json!({"metadata": {"labels": {"calico.charm/proof": "true"}}, "spec": {"nodeName": "node-1"}});
        model
            .edit()
            .api
            .merge(&format!("{THROWAWAY}/calico-1-old"), &left);
        match is_leaving {
            true => model.edit().juju.remove_unit(1),
            false => model.rounds(1),
        }
        model.settle();
        assert_eq!(model.state().api.of_kind(THROWAWAY), []);
    }
}

#[test]
fn pods_that_keep_a_larger_mtu_are_named() {
    let model = deployed();
    model.configure(json!({"veth-mtu": 1500}));
    let address = model.edit().network_a_pod(1).unwrap();
    model.add_pod("web", 1, json!({"podIP": address}));
    model.rounds(1);
    assert_eq!(model.status(1).message, "Ready");
    model.configure(json!({"vxlan": "Always"}));
    model.assert_status(1, Active, &["default/web (1500); new pods get 1450"]);
}
