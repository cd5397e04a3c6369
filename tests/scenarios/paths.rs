//! Each unit probes a few other nodes over the pods' own path.

use std::collections::BTreeSet;

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Waiting};
use serde_json::json;

use crate::model::network::Traffic::{self, *};
use crate::model::{Model, Unit};
use crate::operator::{AGENT, UNITS, deployed, deployed_as, deployed_with, fresh, shared};

fn over_vxlan(units: &[Unit]) -> Model {
    shared(format!("over VXLAN on {units:?}"), || {
        let model = fresh(3, 0, units);
        model.configure(json!({"vxlan": "Always"}));
        for unit in units {
            let address = json!({"ipv4VXLANTunnelAddr": format!("192.168.200.{unit}")});
            model.calicoctl("Node", &format!("node-{unit}"), address);
        }
        model.rounds(1);
        model
    })
}

fn untunnelled() -> Model {
    let model = deployed();
    for unit in UNITS {
        model.edit().network_a_pod(unit).unwrap();
    }
    model.rounds(1);
    model
}

impl Model {
    fn drop_at(&self, unit: Unit, traffic: Traffic) {
        self.edit().machine(unit).drops.insert(traffic);
    }

    #[track_caller]
    fn assert_has_no_warning(&self) {
        self.assert_active();
        self.live_units().into_iter().for_each(|unit| {
            assert!(
                !self.status(unit).message.contains(". "),
                "{}",
                self.status(unit)
            )
        });
    }
}

#[test]
fn a_node_that_reaches_no_other_is_not_active_and_says_why() {
    let cases = [
        (over_vxlan(&UNITS), Tunnel, "allow UDP port 4789 (VXLAN)"),
        (
            deployed_as(Flavor::Canal, 3, 0),
            Tunnel,
            "allow UDP port 8472 (VXLAN)",
        ),
        (
            untunnelled(),
            PodAddresses,
            "let the network carry the pods' addresses",
        ),
        (over_vxlan(&UNITS), ToPodRange, "out of vpn0; see ip rule"),
        (untunnelled(), FullSize, "MTU of 1500"),
        (
            over_vxlan(&UNITS),
            Everything,
            "node-2 answers nothing at 10.0.0.12",
        ),
        (
            over_vxlan(&UNITS),
            Forwarded,
            "a firewall on forwarded packets",
        ),
        (untunnelled(), Forwarded, "a firewall on forwarded packets"),
    ];
    for (model, traffic, words) in cases {
        model.assert_has_no_warning();
        model.drop_at(1, traffic);
        model.assert_no_restart(|| model.rounds(2));
        model.assert_status(1, Waiting, &["reach no other node", words]);
        model.assert_status(2, Active, &[]);
        model.rounds(1);
        model.assert_application_says(Waiting, "calico/1 (Pods on this node reach no other node)");
        model.edit().machine(1).drops.clear();
        model.rounds(2);
        model.assert_has_no_warning();
        model.assert_application_says(Active, "");
    }
}

#[test]
fn a_node_that_has_reached_none_since_its_boot_is_not_active() {
    let model = over_vxlan(&UNITS);
    model.drop_at(1, Everything);
    model.edit().machine(1).remove("/run/calico-charm-calico-1");
    model.rounds(3);
    model.assert_status(1, Waiting, &["answers nothing", "UDP port 4789"]);
}

#[test]
fn a_machine_with_no_pod_does_not_vouch_for_the_pods_path() {
    let model = deployed();
    let found = model.action(1, "diagnose", json!({})).values;
    assert!(found.values().all(|text| !text.contains("path reach")));
    for unit in [1, 2] {
        model.edit().network_a_pod(unit).unwrap();
    }
    model.drop_at(1, PodAddresses);
    model.rounds(2);
    model.assert_status(1, Waiting, &["let the network carry the pods' addresses"]);
}

#[test]
fn a_node_may_answer_from_any_of_its_addresses() {
    let model = untunnelled();
    for unit in UNITS {
        model.edit().machine(unit).source = format!("10.7.0.{unit}").parse().ok();
    }
    model.rounds(3);
    model.assert_has_no_warning();
}

#[test]
fn nodes_that_are_down_are_passed_over() {
    let model = over_vxlan(&[0, 1, 2, 3, 4, 5]);
    for unit in [2, 3, 4] {
        model.edit().machine(unit).up = false;
    }
    model.rounds(3);
    model.drop_at(1, Tunnel);
    model.rounds(2);
    model.assert_status(1, Waiting, &["UDP port 4789"]);
    model.assert_status(0, Active, &[]);
}

#[test]
fn the_application_hears_of_a_cure_that_could_not_be_told_at_first() {
    let model = over_vxlan(&UNITS);
    model.drop_at(1, Tunnel);
    model.rounds(4);
    model.edit().machine(1).drops.clear();
    model.gather_evidence(1);
    model.edit().etcds[0].is_full = true;
    model.hook(1, "tick");
    model.assert_status(1, Active, &[]);
    model.edit().etcds[0].is_full = false;
    model.rounds(2);
    model.assert_application_says(Active, "Ready");
}

#[test]
fn evidence_that_has_gone_stale_is_no_cure() {
    let model = over_vxlan(&UNITS);
    model.drop_at(1, Tunnel);
    model.rounds(4);
    model.edit().now += jiff::SignedDuration::from_mins(4);
    model.hook(1, "update-status");
    model.assert_status(1, Waiting, &["Proving"]);
    model.check_health_of(0);
    let application = model.state().juju.status.clone().unwrap();
    assert!(application.message.contains("calico/1"), "{application}");
}

#[test]
fn a_path_that_stays_broken_counts_though_its_cause_varies() {
    let model = over_vxlan(&UNITS);
    for traffic in [Tunnel, ToPodRange] {
        model.edit().machine(1).drops = [traffic].into();
        model.rounds(1);
    }
    model.assert_status(1, Waiting, &["reach no other node", "vpn0"]);
}

#[test]
fn one_round_of_silence_is_no_news() {
    let model = over_vxlan(&UNITS);
    let hooks = model.records_of(|| {
        model.drop_at(1, Tunnel);
        model.rounds(1);
        model.edit().machine(1).drops.clear();
        model.rounds(2);
    });
    assert_eq!(hooks, []);
}

#[test]
fn doubtful_evidence_is_a_warning() {
    let model = over_vxlan(&[0, 1]);
    model.drop_at(1, Pings);
    model.rounds(15);
    model.assert_all(
        Active,
        &["may be broken", "allow ICMP echo", "UDP port 4789"],
    );

    for (kind, traffic) in [
        ("GlobalNetworkPolicie", Forwarded),
        ("HostEndpoint", Tunnel),
    ] {
        let model = over_vxlan(&[0, 1]);
        model.calicoctl(kind, "deny", json!({}));
        model.drop_at(1, traffic);
        model.rounds(15);
        model.assert_status(1, Active, &["may be broken"]);
    }
}

#[test]
fn a_node_that_is_down_blocks_nobody() {
    for model in [
        over_vxlan(&[0, 1]),
        deployed_with(Flavor::Calico, 3, 0, &[0, 1]),
        deployed_with(Flavor::Canal, 3, 0, &[0, 1]),
    ] {
        model.edit().machine(1).up = false;
        // Kubernetes has not noticed yet.
        for _ in 0..2 {
            model.edit().now += jiff::SignedDuration::from_secs(30);
            model.check_health();
            assert!(!model.status(0).message.contains("reach no other"));
        }
        model.rounds(15);
        model.assert_has_no_warning();
    }
}

#[test]
fn each_node_probes_three_and_every_node_is_probed() {
    let units = Vec::from_iter(0..6);
    let (model, mut probed) = (over_vxlan(&units), BTreeSet::new());
    for &unit in &units {
        let found = model.action(unit, "diagnose", json!({})).values;
        let reached = found
            .values()
            .find_map(|text| text.split_once("path reach "))
            .unwrap()
            .1;
        assert_eq!(reached.split(", ").count(), 3, "{reached}");
        probed.extend(reached.split(", ").map(str::to_owned));
    }
    assert_eq!(probed.len(), units.len());
}

#[test]
fn under_vxlan_nothing_depends_on_bgp() {
    let model = over_vxlan(&UNITS);
    UNITS.into_iter().for_each(|unit| model.drop_at(unit, Bgp));
    model.rounds(15);
    assert!(!model.state().agent_on(1).unwrap().ready);
    model.assert_has_no_warning();
    model.assert_application_says(Active, "Ready");
    assert_eq!(
        model.restarts_of(|| model.configure(json!({"veth-mtu": 1400}))),
        [AGENT; 3]
    );
    model.assert_has_no_warning();
}

#[test]
fn under_vxlan_a_rollout_still_halts_where_the_operators_own_sessions_are_down() {
    let model = over_vxlan(&UNITS);
    let router = "[{address: 10.0.0.1, as-number: 65000}]";
    model.configure(json!({"node-to-node-mesh": false, "global-bgp-peers": router}));
    model.drop_at(0, Bgp);
    let restarts = model.restarts_of(|| {
        model.configure(json!({"veth-mtu": 1400}));
        model.idle(10);
    });
    assert_eq!(restarts, [AGENT]);
}

#[test]
fn without_a_tunnel_a_shut_bgp_port_is_named() {
    let model = deployed_with(Flavor::Calico, 3, 0, &[0, 1]);
    model.drop_at(1, Bgp);
    model.rounds(1);
    model.assert_all(Waiting, &["BGP sessions are down", "TCP port 179"]);
}

#[test]
fn a_machines_new_address_is_followed_before_juju_knows_it() {
    let model = deployed();
    let new = vec!["10.0.0.77/24".parse().unwrap()];
    let old = std::mem::replace(&mut model.edit().machine(1).addresses, new);
    model.edit().machine(1).known_to_juju = Some(old);
    model.rounds(3);
    model.assert_has_no_warning();
    assert_eq!(model.node_bgp(1)["ipv4Address"], "10.0.0.77/24");
}
