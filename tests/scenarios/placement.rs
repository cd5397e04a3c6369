//! What the cluster shares comes out the same whichever unit leads, whatever its own machine is like.

use std::collections::BTreeMap;

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use crate::both_charms::for_both_charms;
use crate::model::Model;
use crate::model::earlier::Earlier;
use crate::model::machine::Machine;
use crate::operator::{JUJU_VERSIONS, UNITS, deployed_as, fresh_as};
use crate::promises::CONTROLLER;

/// What the cluster is, less what only tells how it got there.
pub fn end_state(model: &Model) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for path in model
        .state()
        .api
        .paths()
        .filter(|at| !at.starts_with("Pod/") && !at.starts_with("Event"))
    {
        let mut object = model.object(path);
        for field in ["resourceVersion", "uid", "generation"] {
            object["metadata"][field].take();
        }
        object["status"].take();
        found.insert(path.clone(), object);
    }
    for kind in [
        "IPPool",
        "Node",
        "BGPPeer",
        "BGPConfiguration",
        "FelixConfiguration",
    ] {
        found.insert(kind.into(), json!(model.specs(kind)));
    }
    let flags = Vec::from_iter(model.state().juju.leader_data().into_keys());
    found.insert("leader-data".into(), json!(flags));
    found
}

#[track_caller]
pub fn assert_same_end(model: &Model, expected: &BTreeMap<String, Value>) {
    model.assert_active();
    let found = end_state(model);
    assert!(found.keys().eq(expected.keys()), "{:?}", found.keys());
    for (name, value) in expected {
        assert_eq!(found[name], *value, "{name}");
    }
}

/// Plays `story` on two machines, of which the first is unusual: led from that one, and from the other.
fn assert_leader_is_immaterial(
    flavor: Flavor,
    make_unusual: fn(&mut Machine),
    story: impl Fn(&Model),
) {
    let [unusual, ordinary] = [0, 1].map(|leader| {
        println!("led by {leader}");
        let model = fresh_as(flavor, 3, leader, &[0, 1]);
        make_unusual(model.edit().machine(0));
        model.edit().api.delete("Node/node-0");
        model.settle_kubernetes();
        story(&model);
        assert!(!model.object(CONTROLLER).is_null() && !model.is_locked());
        end_state(&model)
    });
    for name in unusual.keys().chain(ordinary.keys()) {
        assert_eq!(unusual.get(name), ordinary.get(name), "{name}");
    }
}

fn deploy(model: &Model) {
    let mut options = json!({"felix-settings": "{logSeverityScreen: Warning}"});
    if model.state().flavor() == Flavor::Calico {
        options["global-as-number"] = 65001.into();
    }
    model.configure(options);
    let felix = model.spec("FelixConfiguration", "default");
    assert_eq!(felix["logSeverityScreen"], "Warning");
}

fn a_leader_with_no_kubelet_deploys_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, Machine::uninstall_kubelet, deploy);
}

fn a_leader_whose_own_agent_crashes_deploys_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, |machine| machine.agent_crashes = true, deploy);
}

fn a_leader_with_no_kubelet_completes_an_upgrade_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, Machine::uninstall_kubelet, |model| {
        model.edit().juju.configure(&json!({"release": "v3.10.1"}));
        model.clone().left_by(Earlier::Stuck).settle();
    });
}

fn every_placement_and_juju_version_ends_alike(flavor: Flavor) {
    let expected = end_state(&deployed_as(flavor, 3, 0));
    for juju in JUJU_VERSIONS {
        for leader in UNITS {
            let model = deployed_as(flavor, juju, leader);
            assert_same_end(&model, &expected);
            assert!(
                model
                    .state()
                    .juju
                    .leader_data()
                    .contains_key("calico.npc.deployed")
            );
        }
    }
}

fn workers_alone_do_not_wait_for_a_control_plane(flavor: Flavor) {
    let model = fresh_as(flavor, 3, 1, &[1, 2]);
    model.settle();
    model.assert_active();
}

for_both_charms!(
    every_placement_and_juju_version_ends_alike,
    workers_alone_do_not_wait_for_a_control_plane,
    a_leader_with_no_kubelet_deploys_the_same,
    a_leader_whose_own_agent_crashes_deploys_the_same,
    a_leader_with_no_kubelet_completes_an_upgrade_the_same,
);
