//! WireGuard and nftables: checked against every machine, node by node, and never active in vain.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Maintenance, Waiting};
use serde_json::json;

use crate::model::dataplane::FELIX_CHAIN;
use crate::model::machine::{Machine, NFT, WIREGUARD_MODULE};
use crate::model::network::Traffic;
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed, deployed_on_kubernetes, fresh};
use crate::plan::{assert_foretold, plan};

impl Model {
    fn encrypts(&self) -> [bool; 3] {
        UNITS.map(|unit| {
            self.state().machines[&unit]
                .file("/sys/class/net/wireguard.cali/mtu")
                .is_some()
        })
    }

    /// Whether Felix has rules in iptables, and in nftables.
    fn rules_on(&self, unit: Unit) -> (bool, bool) {
        let machine = &self.state().machines[&unit];
        (machine.chains.contains(FELIX_CHAIN), machine.has_nft_table)
    }
}

fn ready_for_nftables() -> Model {
    let model = deployed();
    for machine in model.edit().machines.values_mut() {
        machine.kube_proxy = Some("nftables");
        machine
            .chains
            .extend([FELIX_CHAIN, "nft filter KUBE-FIREWALL"]);
    }
    model.idle(1);
    model
}

#[test]
fn wireguard_goes_node_by_node_and_no_unit_is_active_before_its_turn() {
    for model in [deployed(), deployed_on_kubernetes()] {
        model.configure(json!({"veth-mtu": 1500}));
        model.configure(json!({"wireguard": true, "pause-after-unit-refresh": "first"}));
        assert_eq!(model.encrypts(), [true, false, false]);
        model.assert_status(2, Maintenance, &["plain text until its turn"]);
        model.resume();
        assert_eq!(model.encrypts(), [true; 3]);
        assert_eq!(
            model.object("ConfigMap/calico-config")["data"]["veth_mtu"],
            "1440"
        );
        model.assert_active();
        model.assert_settled();

        model.configure(json!({"wireguard": false, "pause-after-unit-refresh": "none"}));
        assert_eq!(model.encrypts(), [false; 3]);
        model.assert_active();
    }
    assert_foretold(&deployed(), json!({"wireguard": true}));
}

#[test]
fn one_machine_that_cannot_have_it_refuses_it_for_all() {
    type Fault = fn(&mut Machine);
    let faults: [(&str, Fault, &str); 5] = [
        (
            "wireguard",
            |it| it.remove(WIREGUARD_MODULE),
            "the kernel has no WireGuard",
        ),
        (
            "nftables",
            |it| it.kernel = "5.4.0-200-generic",
            "the kernel is older than 5.13",
        ),
        ("nftables", |it| it.remove(NFT), "there is no nft"),
        (
            "nftables",
            |it| it.kube_proxy = Some("iptables"),
            "kube-proxy does not say",
        ),
        (
            "nftables",
            |it| it.kube_proxy = Some("ipvs"),
            "kube-proxy does not say",
        ),
    ];
    let start = ready_for_nftables();
    for (option, spoil, words) in faults {
        let (model, words) = (start.fork(), format!("{option}: on calico/2 {words}"));
        spoil(model.edit().machine(2));
        model.idle(1);
        assert!(
            plan(&model, 0, &format!("{option}=true"))
                .failure
                .unwrap()
                .contains(&words)
        );
        assert_eq!(
            model.writes_of(|| model.configure(json!({option: true}))),
            []
        );
        model.assert_all(Blocked, &[&words]);
    }
    start.configure(json!({"wireguard": true, "felix-settings": "{wireguardEnabled: false}"}));
    start.assert_all(
        Blocked,
        &["wireguard: felix-settings has another wireguardEnabled"],
    );

    let old = fresh(3, 0, &UNITS);
    old.configure(json!({"release": "v3.27.4"}));
    old.configure(json!({"nftables": true}));
    old.assert_all(
        Blocked,
        &["nftables: the nftables dataplane needs Calico v3.29.0"],
    );
}

#[test]
fn a_kube_proxy_that_restarts_writes_nothing() {
    let model = deployed();
    model.edit().machine(1).kube_proxy = None;
    model.assert_settled();
}

#[test]
fn a_node_that_stops_encrypting_or_joins_without_is_never_active() {
    let start = deployed();
    start.configure(json!({"wireguard": true}));
    type Fault = fn(&Model);
    let faults: [(Unit, Fault, &str); 4] = [
        (
            2,
            |model| model.edit().machine(2).remove(WIREGUARD_MODULE),
            "kernel has no WireGuard",
        ),
        (
            2,
            |model| {
                model.calicoctl(
                    "FelixConfiguration",
                    "node.node-2",
                    json!({"wireguardEnabled": false}),
                )
            },
            "turns wireguardEnabled off",
        ),
        (
            2,
            |model| model.edit().etcds[0].save("Node", "node-2", &json!({"status": null})),
            "no wireguardPublicKey",
        ),
        (
            3,
            |model| {
                model.add_unit(3);
                model.edit().machine(3).remove(WIREGUARD_MODULE)
            },
            "kernel has no WireGuard",
        ),
    ];
    for (unit, fault, words) in faults {
        let model = start.fork();
        fault(&model);
        model.settle();
        model.wait_minutes(6);
        model.assert_status(unit, Blocked, &["plain text", words]);
        model.assert_status(1, Active, &[]);
        let application = model.state().juju.status.clone().unwrap();
        assert!(
            application.state != Active && application.message.contains(&format!("calico/{unit}")),
            "{application:?}"
        );
    }
}

#[test]
fn the_raw_setting_is_let_through_and_halts_at_the_first_node_that_does_not_encrypt() {
    let model = deployed();
    model.edit().machine(1).remove(WIREGUARD_MODULE);
    model.configure(json!({"felix-settings": "{wireguardEnabled: true}"}));
    model.wait_minutes(1);
    assert_eq!(model.encrypts(), [true, false, false]);
    model.assert_status(0, Blocked, &["halted", "node-1", "kernel has no WireGuard"]);
    model.configure(json!({"felix-settings": ""}));
    assert_eq!(model.encrypts(), [false; 3]);
    model.assert_active();
    model.assert_settled();
}

#[test]
fn a_change_to_nftables_and_back_leaves_no_old_rules() {
    let model = ready_for_nftables();
    model.configure(json!({"nftables": true, "pause-after-unit-refresh": "first"}));
    assert_eq!(
        UNITS.map(|unit| model.rules_on(unit)),
        [(false, true), (true, false), (true, false)]
    );
    model.resume();
    assert_eq!(UNITS.map(|unit| model.rules_on(unit)), [(false, true); 3]);
    assert_eq!(
        model.state().machines[&1].chains,
        ["nft filter KUBE-FIREWALL"].into()
    );
    model.assert_active();
    model.assert_settled();

    model.configure(json!({"nftables": false, "pause-after-unit-refresh": "none"}));
    assert_eq!(UNITS.map(|unit| model.rules_on(unit)), [(true, false); 3]);
    model.assert_active();
    model.assert_settled();
}

#[test]
fn no_second_node_changes_while_the_first_has_its_old_rules() {
    let model = ready_for_nftables();
    model.edit().juju.agents.get_mut(&1).unwrap().busy = true;
    model.configure(json!({"nftables": true, "refresh-first-nodes": "node-1"}));
    model.wait_minutes(10);
    assert_eq!(
        UNITS.map(|unit| model.rules_on(unit)),
        [(true, false), (true, true), (true, false)]
    );
    model.assert_status(0, Blocked, &["halted", "node-1"]);
    model.edit().juju.agents.get_mut(&1).unwrap().busy = false;
    model.wait_minutes(1);
    assert_eq!(UNITS.map(|unit| model.rules_on(unit)), [(false, true); 3]);
}

#[test]
fn the_old_rules_stay_until_there_are_new_ones() {
    let model = ready_for_nftables();
    model
        .edit()
        .pods
        .fatal_settings
        .insert("nftablesMode".into(), json!("Enabled"));
    model.configure(json!({"nftables": true}));
    model.wait_minutes(10);
    model.assert_status(0, Blocked, &["halted", "node-0"]);
    assert_eq!(UNITS.map(|unit| model.rules_on(unit)), [(true, false); 3]);
}

#[test]
fn wireguard_halts_at_the_second_node_while_its_port_is_shut() {
    let model = deployed();
    for machine in model.edit().machines.values_mut() {
        machine.drops.insert(Traffic::WireGuard);
    }
    model.configure(json!({"wireguard": true}));
    model.wait_minutes(10);
    assert_eq!(model.encrypts(), [true, true, false]);
    model.assert_status(0, Blocked, &["halted", "node-1", "UDP port 51820"]);
    UNITS
        .iter()
        .for_each(|unit| model.edit().machine(*unit).drops.clear());
    model.wait_minutes(3);
    assert_eq!(model.encrypts(), [true; 3]);
    model.assert_active();

    model.edit().machine(2).drops.insert(Traffic::WireGuard);
    model.rounds(4);
    model.assert_status(2, Waiting, &["reach no other node", "UDP port 51820"]);
}

#[test]
fn a_rollout_halts_at_a_node_whose_pods_it_cuts_off() {
    let model = deployed();
    model.configure(json!({"vxlan": "Always"}));
    model.rounds(4);
    model.configure(json!({"wireguard": true, "pause-after-unit-refresh": "first"}));
    model.edit().machine(0).drops.insert(Traffic::Forwarded);
    model.rounds(6);
    model.configure(json!({"pause-after-unit-refresh": "none"}));
    model.rounds(6);
    assert_eq!(model.encrypts(), [true, false, false]);
}

#[test]
fn a_pool_of_another_family_is_not_left_in_plain_text_unsaid() {
    let model = deployed();
    model.configure(json!({"wireguard": true}));
    model.calicoctl("IPPool", "by-hand", json!({"cidr": "fd00:10::/64"}));
    model.rounds(2);
    model.wait_minutes(10);
    model.assert_status(1, Blocked, &["plain text", "wireguardEnabledV6"]);
}

#[test]
fn the_mtu_shows_in_the_plan_and_reaches_the_ipv6_device() {
    assert!(plan(&deployed(), 0, "wireguard=true").values["interruption"].contains("MTU"));
    let options = json!({"cidr": "10.1.0.0/16,fd00:1::/64", "veth-mtu": 9000, "wireguard": true});
    let parsed = calico_charm::charm::options::parse(
        &serde_json::from_value(options).unwrap(),
        "calico",
        Flavor::Calico,
    );
    assert_eq!(
        parsed.unwrap().config.felix.settings["wireguardMTUV6"],
        8920
    );
}

#[test]
fn a_node_that_joins_unfit_for_nftables_is_told() {
    let model = ready_for_nftables();
    model.configure(json!({"nftables": true}));
    model.add_unit(3);
    model.edit().machine(3).kernel = "5.4.0-200-generic";
    model.wait_minutes(10);
    model.assert_status(3, Active, &["nftables", "older than 5.13"]);
}
