//! Moves that are given up, by an operator or by the charm.

use calico_charm::juju::State::{Active, Blocked};
use calico_charm::remote::Fault;
use serde_json::json;

use crate::inhabited::{ETCD, STORES, inhabited};
use crate::model::Model;
use crate::model::datastore::Store::{self, Kubernetes};
use crate::model::effect::{Effect, Interruption};
use crate::operator::{UNITS, deployed};
use crate::promises::trace;
use crate::status::down;

impl Model {
    /// Sets the option and runs the action, with no hook between.
    fn turn_to(&self, store: Store) {
        self.edit()
            .juju
            .configure(&json!({"datastore": store.name()}));
        let result = self.action(0, "move-datastore", json!({}));
        assert!(result.lines("result")[0].contains("undone"), "{result:?}");
    }
}

#[test]
fn a_move_is_undone_by_the_same_action_at_any_phase() {
    let phases: [fn(&Model); 4] = [
        |_| {},
        |it| it.run_until(|state| STORES.iter().all(|store| state.ready_in(*store).is_some())),
        Model::run_until_locked,
        |it| {
            let from = it.state().live_store();
            it.run_until(|state| state.plugins_datastore(0).unwrap().0 != from);
        },
    ];
    for from in STORES {
        for reach in phases {
            let model = inhabited(from, &UNITS);
            let contents = model.contents();
            model.begin_move(from.other());
            reach(&model);
            model.turn_to(from);
            model.idle(0);
            model.idle(1);
            model.assert_whole(from, &contents);
            model.assert_all(Active, &["Ready"]);
        }
    }
}

#[test]
fn a_first_agent_that_fails_undoes_the_move_and_no_other_is_touched() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.edit().pods.fails_on_kubernetes = true;
    model.move_to(Kubernetes);
    let moved = UNITS.map(|unit| model.state().plugins_datastore(unit).unwrap().0);
    assert_eq!(
        moved.iter().filter(|store| **store == Kubernetes).count(),
        1
    );
    model.idle(3);
    model.idle(1);
    model.assert_whole(ETCD, &contents);
    model.assert_status(0, Active, &["was undone", "no new agent was ready"]);
}

#[test]
fn a_target_that_fails_under_the_lock_has_the_lock_lifted() {
    let model = inhabited(Kubernetes, &UNITS);
    let contents = model.contents();
    model.begin_move(ETCD);
    model.run_until_locked();
    model.edit().etcds[0].outage = Some(down());
    model.idle(1);
    model.assert_all(Blocked, &["locked"]);
    model.idle(2);
    assert!(!model.is_locked(), "{}", trace(&model.state()));
    model.assert_whole(Kubernetes, &contents);
}

#[test]
fn an_agent_under_its_nodes_old_name_is_replaced_before_etcd_is_unlocked_again() {
    let model = inhabited(ETCD, &[0, 1, 2, 3]);
    let contents = model.contents();
    model.edit().pods.fails_on_kubernetes = true;
    model.begin_move(Kubernetes);
    model.run_until(|state| state.live_store() == Kubernetes);
    model.run_until(|state| state.ready_in(ETCD) == Some(true));
    model.edit().start_tenant(3, "meanwhile").unwrap();
    assert_eq!(model.state().stray_tenant(), None);
    model.idle(1);
    model.assert_whole(ETCD, &contents);
}

#[test]
fn where_no_node_was_renamed_a_return_replaces_only_the_agent_that_was_tried() {
    let model = deployed();
    let agents = || UNITS.map(|unit| model.pod_named("calico-node", Some(unit)));
    let before = agents();
    model.edit().pods.fails_on_kubernetes = true;
    model.move_to(Kubernetes);
    model.idle(3);
    model.idle(1);
    model.assert_status(0, Active, &["was undone"]);
    assert_eq!(agents()[1..], before[1..]);
}

#[test]
fn a_return_whose_target_fails_lifts_its_lock_and_goes_either_way_from_there() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.begin_move(Kubernetes);
    model.run_until(|state| state.plugins_datastore(0).unwrap().0 == Kubernetes);
    model.turn_to(ETCD);
    model.run_until_locked();
    model.edit().etcds[0].outage = Some(down());
    model.idle(3);
    assert!(!model.is_locked(), "{}", trace(&model.state()));

    let mended = model.fork();
    mended.edit().etcds[0].outage = None;
    mended.idle(1);
    mended.assert_whole(ETCD, &contents);

    model.turn_to(Kubernetes);
    model.idle(0);
    model.wait_minutes(6);
    model.assert_whole(Kubernetes, &contents);
}

#[test]
fn a_move_that_is_given_up_between_its_switch_and_its_unlock_leaves_no_lock() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.begin_move(Kubernetes);
    model.run_until_locked();
    let switch = Effect::EtcdPut("/charm/calico/datastore".into());
    let trap = model.after_effect(move |at| at.effect == switch, |_, _| Interruption::Kill);
    model.run_until(|state| state.live_store() == Kubernetes);
    drop(trap);
    assert!(model.is_locked());
    model.turn_to(ETCD);
    model.idle(0);
    model.idle(1);
    model.assert_whole(ETCD, &contents);
}

#[test]
fn a_target_that_cannot_be_unlocked_undoes_the_move() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.begin_move(Kubernetes);
    model.run_until_locked();
    let refusal = Fault::Rejected("a webhook denies it".into());
    model
        .edit()
        .api
        .refusals
        .insert("CalicoClusterInformation".into(), refusal);
    model.run_until(|state| state.live_store() == Kubernetes);
    model.idle(2);
    model.idle(1);
    model.assert_whole(ETCD, &contents);
    model.assert_status(0, Active, &["was undone", "still locked"]);
}
