//! The mesh stays on until every node has its replacement.

use calico_charm::juju::State::Blocked;
use serde_json::{Value, json};

use crate::model::Model;
use crate::model::calico::key;
use crate::model::effect::{Effect, Interruption};
use crate::operator::{UNITS, deployed, deployed_on};
use crate::promises::trace;

const ROUTER: &str = "[{address: 10.0.0.1, as-number: 65000}]";

impl Model {
    fn has_mesh(&self) -> bool {
        self.spec("BGPConfiguration", "default")["nodeToNodeMeshEnabled"] != false
    }

    #[track_caller]
    fn assert_mesh_left(&self) {
        assert!(!self.has_mesh(), "{}", trace(&self.state()));
        self.assert_active();
        self.assert_settled();
    }
}

fn leaves_only_once_all_are_peered(start: &Model, options: &Value) -> Model {
    let model = start.fork();
    let watcher = model.clone();
    let writes_it = Effect::EtcdPut(key("BGPConfiguration", "default"));
    let _trap = model.after_effect(
        move |record| record.effect == writes_it && !watcher.has_mesh(),
        |model, _| {
            assert!(UNITS.iter().all(|unit| !model.peers_of(*unit).is_empty()));
            Interruption::None
        },
    );
    model.configure_bgp(options.clone());
    model.assert_mesh_left();
    model
}

#[test]
fn reflectors_by_unit_replace_the_mesh_in_one_command() {
    let options = json!({
        "route-reflector-cluster-ids": "{0: 0.0.0.0, 1: 0.0.0.0}",
        "global-bgp-peers": "[{address: 10.0.0.10, as-number: 64512}, {address: 10.0.0.11, as-number: 64512}]",
        "node-to-node-mesh": false,
    });
    for leader in [0, 2] {
        let model = leaves_only_once_all_are_peered(&deployed_on(3, leader), &options);
        assert_eq!(model.node_bgp(1)["routeReflectorClusterID"], "0.0.0.0");
        assert_eq!(model.peers_of(2), ["10.0.0.10", "10.0.0.11"]);
    }
}

#[test]
fn reflectors_by_label_replace_the_mesh_in_one_command() {
    let start = deployed();
    start.label_node(2, json!({"reflector": ""}));
    let options = json!({"route-reflector-label": "reflector", "node-to-node-mesh": false});
    let model = leaves_only_once_all_are_peered(&start, &options);
    model.configure_bgp(json!({"node-to-node-mesh": true}));
    assert!(model.has_mesh());
}

#[test]
fn it_stays_on_while_one_unit_has_not_run_its_hook() {
    let model = deployed();
    model.edit().juju.agents.get_mut(&2).unwrap().busy = true;
    model.configure(json!({"global-bgp-peers": ROUTER, "node-to-node-mesh": false}));
    assert!(model.has_mesh());
    assert!(
        model.status(0).message.contains("mesh"),
        "{}",
        model.status(0)
    );

    model.edit().juju.agents.get_mut(&2).unwrap().busy = false;
    model.settle();
    model.assert_mesh_left();
}

#[test]
fn it_stays_on_while_the_router_does_not_answer() {
    let model = deployed();
    model.edit().silent_routers.insert([10, 0, 0, 1].into());
    model.configure(json!({"global-bgp-peers": ROUTER, "node-to-node-mesh": false}));
    model.wait_minutes(60);
    assert!(model.has_mesh());

    model.edit().silent_routers.clear();
    model.wait_minutes(5);
    model.assert_mesh_left();
}

#[test]
fn it_stays_on_while_a_node_is_given_no_peer() {
    for options in [
        json!({"unit-bgp-peers": format!("{{0: {ROUTER}, 1: {ROUTER}}}")}),
        json!({"route-reflector-label": "on-no-node"}),
    ] {
        let model = deployed();
        model.edit().juju.configure(&options);
        model.configure(json!({"node-to-node-mesh": false}));
        model.wait_minutes(60);
        assert!(model.has_mesh());
        assert!(
            model.status(0).message.contains("mesh"),
            "{}",
            model.status(0)
        );
    }
}

#[test]
fn off_with_no_peers_at_all_is_refused() {
    for (option, mode) in [("vxlan", "Never"), ("ipip", "Always")] {
        let model = deployed();
        let options = json!({"node-to-node-mesh": false, option: mode});
        assert_eq!(model.writes_of(|| model.configure(options)), []);
        model.assert_all(Blocked, &["node-to-node-mesh"]);
    }
}

#[test]
fn off_with_no_peers_is_fine_over_vxlan() {
    let model = deployed();
    model.configure(json!({"node-to-node-mesh": false, "vxlan": "Always"}));
    model.assert_mesh_left();
}

#[test]
fn off_is_fine_with_peers_made_by_hand() {
    let model = deployed();
    model.calicoctl(
        "BGPPeer",
        "top-of-rack",
        json!({"peerIP": "10.0.0.1", "asNumber": 65000}),
    );
    model.configure_bgp(json!({"node-to-node-mesh": false}));
    model.assert_mesh_left();
}

#[test]
fn a_cluster_can_be_deployed_without_it() {
    let model = crate::operator::fresh(3, 0, &[0, 1]);
    model.configure(json!({"global-bgp-peers": ROUTER, "node-to-node-mesh": false}));
    model.assert_mesh_left();
}

#[test]
fn on_the_way_back_a_unit_keeps_its_peers_until_the_mesh_is_on() {
    let model = deployed();
    model.configure(json!({"global-bgp-peers": ROUTER, "node-to-node-mesh": false}));
    let back = json!({"global-bgp-peers": "", "node-to-node-mesh": true});
    model.edit().juju.configure(&back);
    model.next_hook(1);
    assert_eq!(model.peers_of(1), ["10.0.0.1"]);

    model.settle();
    assert!(model.has_mesh() && model.names("BGPPeer").is_empty());
}
