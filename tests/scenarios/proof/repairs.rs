//! What keeps a pod from its network is mended if it is the charm's, and else named and left.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Waiting};
use serde_json::{Value, json};

use super::Change;
use crate::model::State;
use crate::model::cni::{ACCOUNT, CNI_FILE, KUBECONFIG};
use crate::model::machine::CONTAINERD_SOCKET;
use crate::model::network::Traffic;
use crate::operator::{AGENT, UNITS, deployed, deployed_as};

fn edit_cni_file(state: &mut State, old: &str, new: &str) {
    let text = state.machine(1).text(CNI_FILE).unwrap();
    assert!(text.contains(old));
    state
        .machine(1)
        .put(CNI_FILE, text.replace(old, new).as_bytes(), 0o600);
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
