//! Moves between the datastores. The simulation interrupts them at every step.

use calico_charm::juju::State::{Active, Blocked, Maintenance};
use serde_json::{Value, json};

use crate::inhabited::{CLOUD_NAME, ETCD, STORES, inhabited};
use crate::model::datastore::RECORD;
use crate::model::datastore::Store::{self, Kubernetes};
use crate::model::effect::{Effect, Interruption, Record};
use crate::model::{ActionResult, Model, State};
use crate::operator::{AGENT, UNITS, deployed_on_kubernetes};
use crate::promises::{CONTROLLER, trace};

impl Model {
    pub(super) fn begin_move(&self, to: Store) -> ActionResult {
        self.configure(json!({"datastore": to.name()}));
        self.action(0, "move-datastore", json!({}))
    }

    pub(super) fn move_to(&self, to: Store) {
        assert_eq!(self.begin_move(to).failure, None);
        self.run_until(|state| state.live_store() == to);
        self.idle(0);
    }

    /// Runs one hook at a time, and lets time pass, until `holds`.
    #[track_caller]
    pub(super) fn run_until(&self, holds: impl Fn(&State) -> bool) {
        for unit in self.live_units().into_iter().cycle().take(200) {
            if holds(&self.state()) {
                return;
            }
            self.settle_kubernetes();
            self.edit().now += jiff::SignedDuration::from_secs(2);
            self.gather_evidence(unit);
            self.next_hook(unit).or_else(|| self.check_health_of(unit));
        }
        panic!("it never holds\n{}", trace(&self.state()));
    }

    pub(super) fn run_until_locked(&self) {
        self.run_until(|state| state.ready_in(state.live_store()) == Some(false));
    }
}

fn replaces_an_agent(record: &Record) -> bool {
    matches!(&record.effect, Effect::Delete(path) if path.starts_with("Pod/calico-node"))
}

#[test]
fn the_option_alone_changes_nothing_and_plan_says_what_a_move_would() {
    for from in STORES {
        let (model, to) = (inhabited(from, &UNITS), from.other().name());
        let mut writes = model.writes_of(|| model.configure(json!({"datastore": to})));
        writes.retain(|write| !format!("{write:?}").contains("config\""));
        assert_eq!(writes, []);
        model.assert_all(Active, &["move-datastore"]);
        let plan = model.action(0, "plan", json!({}));
        let copies = plan.lines("move.copies");
        for expected in [
            "1 bgpfilters",
            "1 networkpolicies",
            "3 ipamblocks",
            "3 nodes",
        ] {
            assert!(copies.contains(&expected), "{copies:?}");
        }
        assert_eq!(plan.lines("move.obstacles"), [""; 0]);
        let refusal = model
            .action(1, "move-datastore", json!({}))
            .failure
            .unwrap();
        assert!(refusal.contains("leader"), "{refusal}");
    }
}

#[test]
fn a_cluster_moves_and_moves_back_with_all_that_it_has() {
    for from in STORES {
        let model = inhabited(from, &UNITS);
        let contents = model.contents();
        for to in [from.other(), from, from.other()] {
            let tenants = model.state().tenants();
            let restarts = model.restarts_of(|| model.move_to(to));
            assert_eq!(restarts.iter().filter(|owner| *owner == AGENT).count(), 3);
            assert!(
                restarts
                    .iter()
                    .all(|owner| [AGENT, CONTROLLER].contains(&&**owner))
            );
            assert_eq!(model.state().tenants(), tenants);
            model.assert_whole(to, &contents);
            model.assert_all(Active, &["Ready"]);
            assert_eq!(model.state().ready_in(to.other()), Some(false));
            assert_eq!(model.state().calico_name(1), CLOUD_NAME);
            model.assert_settled();
            model.start_tenants(&format!("after-{}", tenants.len()));
        }
    }
}

#[test]
fn the_action_returns_before_the_copy_and_has_taken_a_backup() {
    let model = inhabited(ETCD, &UNITS);
    let begun = model.begin_move(Kubernetes);
    assert_eq!(model.state().ready_in(Kubernetes), None);
    model.assert_status(0, Maintenance, &["Moving to the datastore kubernetes"]);
    let check = json!({"path": begun.lines("backup")[0], "dry-run": true});
    let refusal = model.action(0, "restore", check.clone()).failure.unwrap();
    assert!(refusal.contains("move"), "{refusal}");
    model.settle();
    let differences = model.action(0, "restore", check);
    assert_eq!(
        ["create", "change", "delete"].map(|key| differences.lines(key).len()),
        [0; 3],
        "{differences:?}"
    );
}

#[test]
fn etcds_key_leaves_and_its_data_stays() {
    let model = inhabited(ETCD, &UNITS);
    assert_ne!(model.holders_of_etcds_key(), [""; 0]);
    let policies = model.state().etcds[0].resources("NetworkPolicy");
    model.move_to(Kubernetes);
    model.update_status();
    assert_eq!(model.holders_of_etcds_key(), [""; 0]);
    model.edit().juju.unrelate("etcd");
    model.assert_no_restart(|| model.settle());
    model.assert_all(Active, &["Ready"]);
    assert_eq!(model.state().etcds[0].resources("NetworkPolicy"), policies);
    let refusal = model.begin_move(ETCD).failure.unwrap();
    assert!(refusal.contains("relation to etcd"), "{refusal}");
}

#[test]
fn kubernetes_policies_are_in_etcd_before_any_agent_turns_to_it() {
    let model = inhabited(Kubernetes, &UNITS);
    let _trap = model.after_effect(replaces_an_agent, |model, _| {
        let etcd = &model.state().etcds[0];
        assert!(
            etcd.resource("NetworkPolicy", "default/knp.default.web")
                .is_some()
        );
        assert!(etcd.resource("Profile", "kns.default").is_some());
        assert_eq!(etcd.resources("WorkloadEndpoint").len(), 3);
        Interruption::None
    });
    model.move_to(ETCD);
}

#[test]
fn a_move_back_brings_back_nothing_that_was_deleted_meanwhile() {
    let model = inhabited(ETCD, &UNITS);
    model.move_to(Kubernetes);
    model
        .edit()
        .api
        .delete("CalicoGlobalNetworkPolicy/default.deny");
    model.edit().api.delete("NetworkPolicy.default/web");
    model.edit().delete_tenant(2, "old-2").unwrap();
    let contents = model.contents();
    model.move_to(ETCD);
    model.assert_whole(ETCD, &contents);
    assert_eq!(
        model.spec("NetworkPolicy", "default/knp.default.web"),
        json!(null)
    );
    assert_eq!(model.names("WorkloadEndpoint").len(), 2);
}

#[test]
fn what_stands_in_the_way_is_named_and_nothing_begins() {
    type Cause = fn(&Model);
    let obstacles: [(Cause, &str); 7] = [
        (Model::lock_datastore, "locked"),
        (
            |it| it.calicoctl("Node", "bare-metal", json!({})),
            "bare-metal is no Kubernetes node",
        ),
        (
            |it| it.calicoctl("NetworkSet", "gone/set", json!({})),
            "no namespace gone",
        ),
        (
            |it| it.calicoctl("Profile", "own", json!({})),
            "profiles/own",
        ),
        (
            |it| it.edit_calico(|etcd| etcd.put("/calico/ipam/v2/handle/a_b", "{}")),
            "a_b",
        ),
        (|it| it.edit().machine(2).agent_crashes = true, "node-2"),
        (
            |it| it.configure(json!({"release": "v3.30.7", "pause-after-unit-refresh": "first"})),
            "under way",
        ),
    ];
    for (arrange, says) in obstacles {
        let model = inhabited(ETCD, &UNITS);
        arrange(&model);
        model.configure(json!({"datastore": "kubernetes"}));
        let plan = model.action(0, "plan", json!({}));
        assert!(
            plan.lines("move.obstacles").concat().contains(says),
            "{plan:?}"
        );
        let writes = model.writes_of(|| {
            let refusal = model
                .action(0, "move-datastore", json!({}))
                .failure
                .unwrap();
            assert!(refusal.contains(says), "{refusal}");
        });
        assert_eq!(writes, []);
    }
}

#[test]
fn another_clusters_data_in_etcd_is_never_replaced() {
    let model = deployed_on_kubernetes();
    let mut etcd = crate::model::etcd::Server::new("etcd", "https://10.0.5.1:2379");
    let theirs = json!({"spec": {"clusterGUID": "theirs", "datastoreReady": false}});
    etcd.save("ClusterInformation", "default", &theirs);
    model.add_etcd(etcd);
    let refusal = model.begin_move(ETCD).failure.unwrap();
    assert!(refusal.contains("another Calico"), "{refusal}");
    assert_eq!(model.state().etcds[0].entries.len(), 1);
}

#[test]
fn nothing_is_locked_until_every_node_has_reached_the_target() {
    let model = inhabited(ETCD, &UNITS);
    model.begin_move(Kubernetes);
    model.edit().juju.agents.get_mut(&2).unwrap().busy = true;
    model.idle(0);
    model.idle(6);
    model.assert_status(0, Blocked, &["not been reached from node-2"]);
    assert_eq!(model.state().ready_in(ETCD), Some(true));
    model.edit().juju.agents.get_mut(&2).unwrap().busy = false;
    model.idle(0);
    model.idle(1);
    assert_eq!(model.state().live_store(), Kubernetes);
}

#[test]
fn a_node_that_is_down_holds_nothing_up_and_finds_the_lock() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.edit().machine(2).up = false;
    model.wait_minutes(1);
    model.move_to(Kubernetes);
    model.assert_status(1, Active, &[]);
    model.edit().machine(2).up = true;
    assert!(model.edit().start_tenant(2, "early").is_err());
    model.wait_minutes(1);
    model.assert_whole(Kubernetes, &contents);
}

#[test]
fn what_reaches_the_source_after_its_lock_is_not_lost() {
    for from in STORES {
        for is_switched in [false, true] {
            let model = inhabited(from, &UNITS);
            let (mut contents, node) = (model.contents(), model.state().calico_name(1));
            model.begin_move(from.other());
            model.run_until_locked();
            model.run_until(|state| !is_switched || state.live_store() != from);
            model
                .edit()
                .finish_starting(1, "late", from, &node)
                .unwrap();
            let spec = json!({"order": 5});
            model.edit().edit_calico(from, |it| {
                it.save(
                    "GlobalNetworkPolicy",
                    "default.late",
                    &json!({"spec": spec}),
                )
            });
            contents.insert("globalnetworkpolicies/default.late".into(), spec);
            model.run_until(|state| state.live_store() != from);
            model.idle(0);
            model.assert_whole(from.other(), &contents);
        }
    }
}

#[test]
fn upgrade_complete_does_not_lift_a_moves_lock_nor_a_move_an_operators() {
    let model = inhabited(ETCD, &UNITS);
    model.begin_move(Kubernetes);
    model.run_until_locked();
    let refusal = model
        .action(0, "upgrade-complete", json!({}))
        .failure
        .unwrap();
    assert!(refusal.contains("move"), "{refusal}");
    model.run_until(|state| state.ready_in(Kubernetes) == Some(true));
    model.lock_datastore();
    model.wait_minutes(1);
    model.wait_minutes(30);
    model.assert_all(Blocked, &["locked", "upgrade-complete"]);
    assert_eq!(model.action(0, "upgrade-complete", json!({})).failure, None);
    model.settle();
    model.assert_all(Active, &["Ready"]);
}

#[test]
fn a_change_of_options_waits_for_the_end_of_a_move() {
    let model = inhabited(ETCD, &UNITS);
    model.begin_move(Kubernetes);
    model.run_until_locked();
    model.configure(json!({"release": "v3.30.7", "nat-outgoing": false}));
    model.idle(1);
    model.assert_all(Active, &["Ready"]);
    model.assert_releases(&["v3.30.7"; 3]);
    assert_eq!(model.state().live_store(), Kubernetes);
    assert!(model.spec("IPPool", "ipv4")["natOutgoing"].is_null());
}

#[test]
fn a_move_that_has_ended_does_not_come_back_when_the_targets_records_are_lost() {
    for from in STORES {
        let model = inhabited(from, &UNITS);
        model.move_to(from.other());
        let (contents, path) = (model.contents(), model.back_up());
        let mut state = model.edit();
        state.lose_calico();
        if from == ETCD {
            let records = state
                .api
                .starting_with(RECORD)
                .map(|(path, _)| path.clone());
            for path in Vec::from_iter(records) {
                state.api.delete(&path);
            }
        } else {
            state.etcds[0].entries.clear();
        }
        drop(state);
        model.hook(0, "update-status");
        assert_eq!(
            model.state().record("datastore").unwrap()["move"],
            Value::Null
        );
        assert_eq!(model.restore(&path).failure, None);
        model.idle(1);
        model.assert_whole(from.other(), &contents);
    }
}

#[test]
fn upgrade_complete_on_kubernetes_leaves_etcd_locked() {
    let model = inhabited(ETCD, &UNITS);
    model.attach_program("calico-upgrade", "calico-upgrade");
    model.begin_move(Kubernetes);
    model.run_until(|state| state.ready_in(Kubernetes) == Some(true));
    model.lock_datastore();
    model.action(0, "upgrade-complete", json!({"force": true}));
    assert_eq!(
        STORES.map(|store| model.state().ready_in(store)),
        [Some(false), Some(true)]
    );
}

#[test]
fn a_claim_with_no_value_is_copied_as_calico_3_0_wrote_it() {
    let model = inhabited(ETCD, &UNITS);
    let claims = || {
        Vec::from_iter(
            model
                .state()
                .live()
                .under("/calico/ipam/v2/host/")
                .map(|it| it.key.clone()),
        )
    };
    let before = claims();
    model.edit_calico(|etcd| etcd.put(&before[0], ""));
    model.move_to(Kubernetes);
    assert_eq!(claims().len(), before.len());
}

#[test]
fn an_address_that_the_controller_gives_a_load_balancer_on_etcd_after_the_switch_is_copied() {
    let model = inhabited(ETCD, &UNITS);
    model.begin_move(Kubernetes);
    model.run_until(|state| state.live_store() == Kubernetes);
    let holder = json!({"namespace": "default", "service": "web", "type": "LoadBalancer"});
    let block = json!({
        "cidr": "192.168.200.0/26", "affinity": "virtual:load-balancer",
        "allocations": Vec::from_iter((0..64).map(|at| (at == 0).then_some(0))),
        "unallocated": Vec::from_iter(1..64),
        "attributes": [{"handle_id": "lb-1", "secondary": holder}],
    });
    let key = "/calico/ipam/v2/assignment/ipv4/block/192.168.200.0-26";
    model.edit().etcds[0].put(key, block.to_string());
    model.idle(0);
    assert_eq!(
        model.state().live().json(key).unwrap()["attributes"],
        block["attributes"]
    );
}

#[test]
fn a_unit_may_come_and_another_go_at_any_phase() {
    let phases: [fn(&State) -> bool; 3] = [
        |state| STORES.iter().all(|store| state.ready_in(*store).is_some()),
        |state| state.ready_in(state.live_store()) == Some(false),
        |state| state.live_store() == Kubernetes,
    ];
    for phase in phases {
        let model = inhabited(ETCD, &UNITS);
        model.begin_move(Kubernetes);
        model.run_until(phase);
        model.add_unit(3);
        model.edit().juju.remove_unit(2);
        model.settle();
        model.edit().api.delete("Pod.default/old-2");
        model.edit().machine(2).up = false;
        model.edit().api.delete("Node/node-2");
        model.idle(1);
        model.wait_minutes(6);
        model.assert_active();
        model.start_tenants("new");
        let state = model.state();
        assert_eq!(
            (state.live_store(), state.stray_tenant()),
            (Kubernetes, None)
        );
    }
}

#[test]
fn the_etcd_relation_may_go_right_after_the_switch() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.begin_move(Kubernetes);
    model.run_until(|state| state.ready_in(Kubernetes) == Some(true));
    model.edit().juju.unrelate("etcd");
    model.idle(0);
    model.wait_minutes(6);
    model.assert_whole(Kubernetes, &contents);
}
