//! A unit is active only once a pod has got a network, and mends what is the charm's on the way.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Waiting};
use calico_charm::remote::Fault;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::model::cni::{ACCOUNT, CNI_FILE, KUBECONFIG, THROWAWAY};
use crate::model::effect::Effect;
use crate::model::machine::CONTAINERD_SOCKET;
use crate::model::network::Traffic;
use crate::model::{Model, State, Unit};
use crate::operator::{AGENT, FLAVORS, UNITS, deployed, deployed_as, fresh};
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

fn edit_cni_file(state: &mut State, old: &str, new: &str) {
    let text = state.machine(1).text(CNI_FILE).unwrap();
    assert!(text.contains(old));
    state
        .machine(1)
        .put(CNI_FILE, text.replace(old, new).as_bytes(), 0o600);
}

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
fn a_plugin_that_another_product_has_chained_is_kept() {
    const PROGRAM: &str = "/opt/cni/bin/istio-cni";
    let model = deployed();
    let text = || model.state().machines[&1].text(CNI_FILE).unwrap();
    let mut file: Value = serde_json::from_str(&text()).unwrap();
    let plugins = file["plugins"].as_array_mut().unwrap();
    plugins.push(json!({"type": "istio-cni"}));
    let chained = file.to_string();
    model.edit().machine(1).put(PROGRAM, b"plugin", 0o755);
    model
        .edit()
        .machine(1)
        .put(CNI_FILE, chained.as_bytes(), 0o600);

    model.edit().machine(1).drops.insert(Traffic::Forwarded);
    model.rounds(3);
    model.assert_status(1, Waiting, &["firewall"]);
    model.edit().machine(1).drops.clear();
    model.edit().machine(1).remove(PROGRAM);
    model.assert_no_restart(|| model.rounds(3));
    model.assert_status(1, Waiting, &["istio-cni is missing"]);
    assert_eq!(text(), chained);

    model.edit().machine(1).put(PROGRAM, b"plugin", 0o755);
    edit_cni_file(&mut model.edit(), "10.0.5.1", "10.0.5.9");
    model.rounds(3);
    model.assert_proved();
    assert_eq!(serde_json::from_str::<Value>(&text()).unwrap(), file);
}

#[test]
fn the_charms_own_files_are_mended_with_no_restart() {
    let faults: [(&str, Change); 8] = [
        ("empty file", |state| {
            state.machine(1).put(CNI_FILE, b"", 0o600)
        }),
        ("no file", |state| state.machine(1).remove(CNI_FILE)),
        ("half a file", |state| {
            state.machine(1).put(CNI_FILE, b"{\"plugins\": [", 0o600)
        }),
        ("another etcd", |state| {
            edit_cni_file(state, "10.0.5.1", "10.0.5.9")
        }),
        ("an unknown plugin", |state| {
            edit_cni_file(state, "portmap", "port-map")
        }),
        ("no certificates", |state| {
            state.machine(1).remove("/etc/cni/net.d/calico-tls")
        }),
        ("a spoilt token", |state| {
            state
                .machine(1)
                .put(KUBECONFIG, b"users: [{user: {token: x}}]", 0o600)
        }),
        ("no right to run", |state| {
            state
                .machine(1)
                .put("/opt/cni/bin/calico", b"plugin", 0o644)
        }),
    ];
    for (name, fault) in faults {
        println!("{name}");
        let model = deployed();
        fault(&mut model.edit());
        assert!(model.state().try_cni(1).is_err());
        assert_ne!(model.assessed(1).state, Active);
        model.assert_no_restart(|| model.rounds(2));
        model.assert_proved();
    }
}

#[test]
fn an_edit_by_hand_stays_while_pods_get_their_network() {
    let model = deployed();
    edit_cni_file(&mut model.edit(), "\"info\"", "\"debug\"");
    assert_eq!(model.trials_of(|| model.rounds(3)), [1]);
    assert!(
        model.state().machines[&1]
            .text(CNI_FILE)
            .unwrap()
            .contains("debug")
    );
    model.assert_proved();
}

#[test]
fn every_node_gets_a_new_token_when_the_account_has_been_made_again() {
    let model = deployed();
    model
        .edit()
        .api
        .delete(&format!("ServiceAccount/{ACCOUNT}"));
    model.assert_no_restart(|| model.rounds(3));
    model.assert_proved();
}

#[test]
fn forwarding_is_turned_on_again_unless_felix_is_told_to_leave_it() {
    let model = deployed();
    model.edit().machine(1).forwards = false;
    assert!(
        model
            .assessed(1)
            .message
            .contains("net.ipv4.ip_forward is 0")
    );
    model.assert_no_restart(|| model.rounds(1));
    assert!(model.state().machines[&1].forwards);

    model.calicoctl(
        "FelixConfiguration",
        "default",
        json!({"ipForwarding": "Disabled"}),
    );
    model.edit().machine(1).forwards = false;
    model.rounds(3);
    model.assert_status(1, Waiting, &["a new pod on it does not"]);
}

#[test]
fn agents_are_restarted_for_a_lost_plugin_one_at_a_time() {
    let model = deployed();
    for unit in UNITS {
        model.edit().machine(unit).remove("/opt/cni/bin/portmap");
    }
    assert_eq!(
        model.restarts_of(|| {
            model.check_health();
            model.settle_kubernetes();
        }),
        [AGENT]
    );
    model.assert_status(2, Waiting, &["/opt/cni/bin/portmap is missing"]);
    assert_eq!(model.restarts_of(|| model.idle(1)), [AGENT; 2]);
    model.assert_proved();
    assert_eq!(
        model.state().etcds[0]
            .under("/charm/calico/restarts/")
            .count(),
        0
    );
}

#[test]
fn no_other_agent_is_restarted_while_one_does_not_come_back() {
    let model = deployed();
    model.edit().machine(0).remove("/opt/cni/bin/calico");
    model.check_health();
    model.edit().machine(0).agent_crashes = true;
    model.settle_kubernetes();
    model.edit().machine(1).remove("/opt/cni/bin/calico");
    model.assert_no_restart(|| model.idle(30));
    model.assert_status(1, Waiting, &["/opt/cni/bin/calico is missing"]);
    model.edit().machine(0).up = false;
    model.idle(1);
    model.assert_status(1, Active, &[]);
}

#[test]
fn a_restart_that_has_not_helped_is_not_made_again() {
    let model = deployed();
    let lose = || model.edit().machine(1).remove("/opt/cni/bin/portmap");
    lose();
    model.check_health();
    model.settle_kubernetes();
    lose();
    model.assert_no_restart(|| model.idle(30));
    model.assert_status(1, Waiting, &["portmap is missing"]);
    model.edit().machine(2).remove("/opt/cni/bin/portmap");
    assert_eq!(model.restarts_of(|| model.idle(1)), [AGENT]);
}

#[test]
fn what_is_not_the_charms_is_named_and_left() {
    let faults: [(&str, Change, Change); 4] = [
        (
            "containerd.service is not active",
            |state| state.machine(1).remove(CONTAINERD_SOCKET),
            |state| state.machine(1).install_runtime(),
        ),
        (
            "alarm NOSPACE",
            |state| state.etcds[0].is_full = true,
            |state| state.etcds[0].is_full = false,
        ),
        (
            "disabled: ipv4 (192.168.0.0/16)",
            |state| state.etcds[0].save("IPPool", "ipv4", &json!({"spec": {"disabled": true}})),
            |state| state.etcds[0].save("IPPool", "ipv4", &json!({"spec": {"disabled": null}})),
        ),
        (
            "no configured Calico pools",
            |state| {
                state.etcds[0].save(
                    "IPPool",
                    "ipv4",
                    &json!({"spec": {"nodeSelector": "!all()"}}),
                )
            },
            |state| {
                state.etcds[0].save(
                    "IPPool",
                    "ipv4",
                    &json!({"spec": {"nodeSelector": "all()"}}),
                )
            },
        ),
    ];
    for (words, fault, cure) in faults {
        let model = deployed();
        fault(&mut model.edit());
        model.assert_no_restart(|| model.rounds(2));
        let status = model.status(1);
        assert!(
            status.state < Active && status.message.contains(words),
            "{status}"
        );
        assert!(
            model.trials_of(|| model.rounds(12)).is_empty(),
            "the kubelet tries the one pod again"
        );
        model.assert_application_says(Blocked, "");
        cure(&mut model.edit());
        model.rounds(2);
        model.assert_proved();
        model.assert_application_says(Active, "Ready");
    }
}

#[test]
fn canal_names_a_plugin_of_the_principals_and_frees_leaked_addresses() {
    let model = deployed_as(Flavor::Canal, 3, 0);
    let kept = model.edit().network_a_pod(1).unwrap();
    let file_of = |address| format!("/var/lib/cni/networks/cdk-canal/{address}");
    let [leaked, of_a_pod] = [7, 8].map(|index| model.subnet(1).hosts().nth(index).unwrap());
    for address in [leaked, of_a_pod] {
        model
            .edit()
            .machine(1)
            .put(file_of(address), b"gone\r\neth0", 0o644);
    }
    model.add_pod("web", 1, json!({"podIP": of_a_pod}));
    model.edit().machine(1).remove("/opt/cni/bin/host-local");
    model.assert_no_restart(|| model.rounds(1));
    model.assert_status(1, Waiting, &["/opt/cni/bin/host-local is missing"]);
    let is_there = |address| model.state().machines[&1].file(file_of(address)).is_some();
    assert_eq!([kept, of_a_pod, leaked].map(is_there), [true, true, false]);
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
