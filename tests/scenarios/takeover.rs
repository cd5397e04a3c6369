//! A refresh from an earlier charm changes nothing until it is safe to, and then keeps the network.

use calico_charm::calico::stage::default_release;
use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Blocked, Waiting};
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::calico::RESOURCES;
use crate::model::earlier::{Earlier, OLD_AGENT_UNIT as OLD_UNIT};
use crate::model::effect::Effect;
use crate::model::services::CTR;
use crate::model::{Model, Unit};
use crate::operator::{fresh, fresh_as};

const POOL: &str = "192-168-0-0-16";

/// Two machines with a service each and one pod, just refreshed, and with no hook run yet. A stop
/// of that service leaves its container running.
pub fn left_by_reactive_charm(leader: Unit, release: &str) -> Model {
    let model = fresh(3, leader, &[0, 1]);
    let pool = json!({"cidr": "192.168.0.0/16", "natOutgoing": true});
    model.calicoctl("IPPool", POOL, pool);
    let image = format!("rocks.canonical.com:443/cdk/calico/node:{release}");
    let etcd = model.state().etcds[0].bag();
    for unit in [0, 1] {
        let bgp = json!({"bgp": {"ipv4Address": format!("10.0.0.1{unit}/24")}});
        model.calicoctl("Node", &format!("node-{unit}"), bgp);
        let service = format!(
            "[Service]\nExecStart={CTR} run --env=ETCD_ENDPOINTS={} \
             --env=ETCD_CERT_FILE=/opt/calicoctl/etcd-cert {image} calico-node\n",
            etcd["connection_string"]
        );
        let mut state = model.edit();
        let machine = state.machine(unit);
        machine.put(OLD_UNIT, service.as_bytes(), 0o644);
        machine.put(
            "/opt/calicoctl/etcd-cert",
            etcd["client_cert"].as_bytes(),
            0o600,
        );
        for plugin in ["/opt/cni/bin/calico", "/opt/cni/bin/calico-ipam"] {
            machine.put(plugin, b"plugin", 0o755);
        }
        machine.services.images.insert(image.clone());
        let start = ["enable", "--now", "calico-node.service"];
        state.systemctl(unit, &start).unwrap();
    }
    model.settle_kubernetes();
    model.edit().network_a_pod(1).unwrap();
    model.edit().juju.refresh_from_another_charm();
    model
}

/// The last reactive charm of either name, just refreshed, and with no hook run yet.
fn refreshed(flavor: Flavor, leader: Unit) -> Model {
    match flavor {
        Flavor::Calico => left_by_reactive_charm(leader, "v3.21.4"),
        Flavor::Canal => fresh_as(flavor, 3, leader, &[0, 1]).left_by(Earlier::Reactive),
    }
}

impl Model {
    /// flanneld may restart, which interrupts no traffic.
    #[track_caller]
    fn assert_network_is_untouched_by(&self, act: impl FnOnce()) {
        let mut writes = Vec::new();
        assert_eq!(self.restarts_of(|| writes = self.writes_of(act)), [""; 0]);
        writes.retain(|effect| match effect {
            Effect::EtcdPut(key) | Effect::EtcdDelete(key) => key.starts_with(RESOURCES),
            other => matches!(
                other,
                Effect::Apply(_) | Effect::Patch(_) | Effect::Delete(_)
            ),
        });
        assert_eq!(writes, []);
    }

    #[track_caller]
    fn assert_taken_over(&self) {
        self.assert_active();
        let flavor = self.state().flavor();
        self.assert_releases(&[default_release(flavor).to_string().as_str(); 2]);
        assert_eq!(self.node_bgp(1)["ipv4Address"], "10.0.0.11/24");
        for machine in self.state().machines.values() {
            assert!(machine.file(OLD_UNIT).is_none());
            assert_eq!(
                machine.services.container.is_none(),
                flavor == Flavor::Calico
            );
        }
        self.assert_settled();
        if flavor == Flavor::Canal {
            return assert_eq!(self.names("IPPool"), ["default"]);
        }
        assert_eq!(self.names("IPPool"), [POOL]);
        let settings = self.object("ConfigMap/calico-config");
        let network = settings["data"]["cni_network_config"].as_str().unwrap();
        assert!(network.contains("calico-k8s-network"), "{network}");
    }
}

fn the_old_service_gives_way_under_either_leader(flavor: Flavor) {
    for leader in [0, 1] {
        let model = refreshed(flavor, leader);
        model.settle();
        model.assert_taken_over();
    }
}

fn a_unit_on_the_old_charm_is_named_and_waited_for(flavor: Flavor) {
    let model = refreshed(flavor, 0);
    model.edit().juju.agents.get_mut(&1).unwrap().busy = true;
    model.assert_network_is_untouched_by(|| model.wait_minutes(60));
    model.assert_status(0, Waiting, &["old charm", "calico/1"]);

    model.edit().juju.agents.get_mut(&1).unwrap().busy = false;
    model.settle();
    model.assert_taken_over();
}

#[test]
fn options_that_would_change_the_network_block_with_the_difference() {
    let start = left_by_reactive_charm(0, "v3.21.4");
    for (options, word) in [
        (json!({"cidr": "172.20.0.0/16"}), "IPPool"),
        (json!({"nat-outgoing": false}), "natOutgoing"),
        (json!({"global-as-number": 65001}), "asNumber"),
        (json!({"unit-as-numbers": "{'1': 65001}"}), "asNumber"),
        (
            json!({"unit-bgp-peers": "{'1': [{address: 10.0.0.1, as-number: 65000}]}"}),
            "BGPPeer",
        ),
        (
            json!({"calico-node-image": "r.example/node:v3.25.1"}),
            "v3.25.1",
        ),
    ] {
        println!("{options}");
        let model = start.fork();
        model.assert_network_is_untouched_by(|| model.configure(options));
        model.assert_status(0, Blocked, &["differ", word]);
    }
}

#[test]
fn a_tunnel_that_the_options_lack_is_kept_once_they_match() {
    let model = left_by_reactive_charm(0, "v3.21.4");
    model.calicoctl("IPPool", POOL, json!({"ipipMode": "Always"}));
    model.assert_network_is_untouched_by(|| model.settle());
    model.assert_status(0, Blocked, &["differ", "ipip"]);

    model.configure(json!({"ipip": "Always"}));
    model.assert_taken_over();
    assert_eq!(model.spec("IPPool", POOL)["ipipMode"], "Always");
}

#[test]
fn units_with_new_numbers_take_over_the_peers_of_their_machines() {
    let model = fresh(4, 1, &[0, 1]).left_by(Earlier::Ops);
    for (earlier_unit, node) in [(7, "node-0"), (8, "node-1")] {
        let peer = json!({"node": node, "peerIP": "10.0.0.1", "asNumber": 65000});
        model.calicoctl(
            "BGPPeer",
            &format!("calico-{earlier_unit}-10.0.0.1-65000"),
            peer,
        );
    }
    model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]"}));
    model.assert_active();
    assert_eq!(
        model.names("BGPPeer"),
        ["calico-0-10.0.0.1-65000", "calico-1-10.0.0.1-65000"]
    );
    model.assert_settled();
}

for_both_charms!(
    the_old_service_gives_way_under_either_leader,
    a_unit_on_the_old_charm_is_named_and_waited_for,
);
