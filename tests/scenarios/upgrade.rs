//! An unfinished upgrade completes wherever the leader sits, and a later lock stays.

use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use calico_charm::juju::State::Blocked;
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::archives::plugins;
use crate::model::calico::key;
use crate::model::earlier::{COMPLETION_NEEDED, UPGRADE_RECORD as RECORD};
use crate::model::effect::{Effect, Interruption, Record};
use crate::model::{Completion, Model, Unit};
use crate::operator::{JUJU_VERSIONS, deployed_as, fresh_as};
use crate::promises::{CONTROLLER, is_write, trace};

impl Model {
    fn set_old_leader_setting(&self, name: &str, value: &str) {
        let changes = Bag::from([(name.into(), value.into())]);
        self.edit().juju.leader_set(&changes);
    }

    /// Records an upgrade and locks: in leader settings as the old charms did, or in etcd on Juju 4.
    fn begin_upgrade(&self) {
        let (juju, now) = (self.state().juju.major, self.state().now);
        match juju {
            4.. => {
                self.edit().etcds[0].put(RECORD, json!({"version": 1, "since": now}).to_string())
            }
            _ => self.set_old_leader_setting(COMPLETION_NEEDED, "True"),
        }
        self.lock_datastore();
    }

    fn has_record(&self) -> bool {
        let state = self.state();
        state.etcds[0].entries.contains_key(RECORD)
            || state.juju.leader_settings.contains_key(COMPLETION_NEEDED)
    }

    #[track_caller]
    pub fn assert_completed(&self) {
        assert!(
            !self.is_locked() && !self.has_record(),
            "{}",
            trace(&self.state())
        );
        assert!(self.edit().network_a_pod(1).is_ok());
    }

    #[track_caller]
    pub fn assert_a_later_lock_stays(&self) {
        self.lock_datastore();
        self.wait_minutes(60);
        assert!(self.is_locked(), "{}", trace(&self.state()));
        self.assert_all(Blocked, &["datastore", "upgrade-complete"]);
    }
}

/// Calico 2's data is copied and locked, and no agent has started on it.
fn just_copied(flavor: Flavor, juju: u32, leader: Unit) -> Model {
    let model = fresh_as(flavor, juju, leader, &[0, 1]);
    let version = json!({"calicoVersion": "v2.6.12"});
    model.calicoctl("ClusterInformation", "default", version);
    let migrated = json!({"cidr": model.cidr(), "natOutgoing": true});
    model.calicoctl("IPPool", &model.migrated_pool(), migrated);
    model.edit().juju.attach("calico", &plugins());
    model.begin_upgrade();
    model
}

/// The agents are up, and all that is left is to deploy the controller and unlock.
fn stuck(model: Model) -> Model {
    model.begin_upgrade();
    model.edit().api.delete(CONTROLLER);
    model.settle_kubernetes();
    model.edit().juju.queue_for_all("update-status");
    model
}

fn unlocks(record: &Record) -> bool {
    record.effect == Effect::EtcdPut(key("ClusterInformation", "default"))
}

/// Springs a trap after each write of the undisturbed run, and each other effect of its leader.
fn sweep(
    start: &Model,
    spring: impl FnOnce(&Model) -> Interruption + Copy + 'static,
    check: impl Fn(&Model),
) {
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    undisturbed.assert_completed();
    let leader = start.state().juju.leader;
    let picks = |_, record: &Record| {
        is_write(record)
            || (Some(record.unit) == leader && !matches!(record.effect, Effect::Status(..)))
    };
    start.sweep(&records, picks, move |model, _| spring(model), check);
}

fn assert_completes(model: &Model) {
    model.settle();
    model.assert_completed();
    model.assert_active();
}

/// The leader on the control plane, and on a worker. The two workers are alike.
fn every_placement(flavor: Flavor, juju: u32) -> impl Iterator<Item = (Model, Unit)> {
    [0, 1]
        .into_iter()
        .map(move |leader| (stuck(deployed_as(flavor, juju, leader)), leader))
}

/// Fewer placements, for the sweeps. The two charms differ in nothing that depends on Juju's version.
fn some_placements(flavor: Flavor) -> impl Iterator<Item = (Model, Unit)> {
    let versions = JUJU_VERSIONS.into_iter();
    let versions = versions.filter(move |juju| flavor == Flavor::Calico || *juju == 3);
    versions.flat_map(move |juju| every_placement(flavor, juju))
}

fn a_refresh_completes_an_upgrade_that_another_charm_left(flavor: Flavor) {
    for juju in JUJU_VERSIONS {
        for leader in [0, 1] {
            let model = just_copied(flavor, juju, leader);
            model.edit().juju.refresh_from_another_charm();
            let _trap = model.after_effect(unlocks, |model, _| {
                for unit in [0, 1] {
                    assert!(model.state().agent_on(unit).is_some_and(|at| at.ready));
                }
                assert!(!model.object(CONTROLLER).is_null());
                Interruption::None
            });
            model.settle();
            model.assert_completed();
            model.assert_active();
            assert_eq!(model.names("IPPool"), [model.migrated_pool()]);
            model.assert_a_later_lock_stays();
        }
    }
}

fn it_completes_for_every_leader_and_juju_version(flavor: Flavor) {
    for (model, _) in JUJU_VERSIONS
        .into_iter()
        .flat_map(|juju| every_placement(flavor, juju))
    {
        model.settle();
        model.assert_completed();
        model.assert_active();
        model.assert_settled();
        model.assert_a_later_lock_stays();
    }
}

fn it_completes_without_the_timer(flavor: Flavor) {
    let model = stuck(deployed_as(flavor, 3, 0));
    for _ in 0..3 {
        model.hook(0, "update-status");
        model.settle_kubernetes();
    }
    model.assert_completed();
}

fn completes_after_any(flavor: Flavor, interruption: Interruption) {
    for (start, _) in some_placements(flavor) {
        sweep(&start, move |_| interruption, assert_completes);
    }
}

fn it_completes_after_a_kill_at_any_point(flavor: Flavor) {
    completes_after_any(flavor, Interruption::Kill);
}

fn it_completes_though_any_write_reports_failure(flavor: Flavor) {
    completes_after_any(flavor, Interruption::FalseFailure);
}

fn it_completes_when_the_leader_is_deposed_at_any_point(flavor: Flavor) {
    for (start, leader) in some_placements(flavor) {
        let depose = move |model: &Model| {
            model.edit().juju.elect((leader + 1) % 3);
            Interruption::None
        };
        sweep(&start, depose, assert_completes);
    }
}

fn a_stalled_leader_does_not_lift_a_lock_set_after_its_successor_finished(flavor: Flavor) {
    let with_tool = stuck_with_calico_upgrade(flavor, Completion::Works);
    for start in [
        stuck(deployed_as(flavor, 3, 0)),
        stuck(deployed_as(flavor, 4, 0)),
        with_tool,
    ] {
        let stall = |model: &Model| {
            model.edit().juju.elect(1);
            model.settle();
            model.assert_completed();
            model.lock_datastore();
            Interruption::None
        };
        sweep(&start, stall, |model| {
            model.settle();
            model.hook(1, "update-status");
            assert!(model.is_locked(), "{}", trace(&model.state()));
        });
    }
}

fn a_lock_set_after_a_kill_right_after_the_unlock_stays(flavor: Flavor) {
    for juju in JUJU_VERSIONS {
        for successor in [0, 1] {
            let model = stuck(deployed_as(flavor, juju, 0));
            let _trap = model.after_effect(unlocks, move |model, _| {
                model.lock_datastore();
                model.edit().juju.elect(successor);
                Interruption::Kill
            });
            model.settle();
            assert!(model.is_locked());
            model.assert_a_later_lock_stays();
        }
    }
}

fn a_record_is_dropped_when_someone_else_unlocked(flavor: Flavor) {
    for juju in JUJU_VERSIONS {
        let model = stuck(deployed_as(flavor, juju, 0));
        model.edit().etcds[0].set_datastore_ready(true);
        model.settle();
        model.assert_completed();
        model.assert_a_later_lock_stays();
    }
}

fn a_node_that_is_down_is_named_and_passed_over_after_a_deadline(flavor: Flavor) {
    let model = deployed_as(flavor, 3, 0);
    model.edit().machine(2).up = false;
    let model = stuck(model);
    model.settle();
    assert!(model.is_locked());
    model.assert_status(0, Blocked, &["datastore", "upgrade", "node-2"]);
    assert!(model.alarm_is_set(0));

    model.wait_minutes(15);
    model.assert_completed();
    model.assert_active();
}

fn it_waits_for_an_agent_that_is_not_ready(flavor: Flavor) {
    let model = deployed_as(flavor, 3, 0);
    model.edit().machine(2).agent_crashes = true;
    // Of an agent that is a service, the leader knows only what its unit reports.
    model.settle_kubernetes();
    model.hook(2, "update-status");
    let model = stuck(model);
    model.settle();
    assert!(model.is_locked());
    model.assert_status(0, Blocked, &["datastore", "node-2"]);

    model.edit().machine(2).agent_crashes = false;
    model.settle();
    model.assert_completed();
}

fn no_deadline_unlocks_a_cluster_in_which_no_agent_has_started(flavor: Flavor) {
    let model = just_copied(flavor, 3, 0);
    model
        .edit()
        .pods
        .missing_images
        .insert("calico/node".into());
    model.settle();
    model.wait_minutes(600);
    assert!(model.is_locked());

    model.edit().pods.missing_images.clear();
    model.settle();
    model.assert_completed();
}

fn bad_options_do_not_stand_in_the_way(flavor: Flavor) {
    let model = stuck(deployed_as(flavor, 3, 0));
    model.configure(json!({"cidr": "sometimes"}));
    model.assert_completed();
}

fn stuck_with_calico_upgrade(flavor: Flavor, completion: Completion) -> Model {
    let model = deployed_as(flavor, 3, 0);
    model.attach_program("calico-upgrade", "calico-upgrade");
    model.edit().completion = completion;
    stuck(model)
}

fn runs_calico_upgrade(record: &Record) -> bool {
    matches!(&record.effect, Effect::Command(line) if line.contains("calico-upgrade complete"))
}

fn calico_upgrade_does_the_unlocking_when_it_is_attached(flavor: Flavor) {
    let model = stuck_with_calico_upgrade(flavor, Completion::Works);
    let _trap = model.after_effect(runs_calico_upgrade, |model, _| {
        assert!(!model.is_locked() && model.has_record());
        Interruption::None
    });
    model.settle();
    model.assert_completed();
    model.assert_active();
}

fn calico_upgrade_is_not_taken_at_its_word(flavor: Flavor) {
    for completion in [Completion::FalseSuccess, Completion::Fails] {
        let model = stuck_with_calico_upgrade(flavor, completion);
        assert!(
            model
                .records_of(|| model.settle())
                .iter()
                .any(runs_calico_upgrade)
        );
        model.assert_completed();
    }
}

fn a_broken_calico_upgrade_resource_does_not_stand_in_the_way(flavor: Flavor) {
    let model = stuck(deployed_as(flavor, 3, 0));
    model.edit().juju.attach("calico-upgrade", b"garbage");
    model.settle();
    model.assert_completed();
}

fn a_lock_set_right_after_calico_upgrade_ran_stays(flavor: Flavor) {
    for interruption in [
        Interruption::None,
        Interruption::Kill,
        Interruption::FalseFailure,
    ] {
        let model = stuck_with_calico_upgrade(flavor, Completion::Works);
        let _trap = model.after_effect(runs_calico_upgrade, move |model, _| {
            model.lock_datastore();
            interruption
        });
        model.settle();
        assert!(model.is_locked(), "{interruption:?}");
    }
}

for_both_charms!(
    a_refresh_completes_an_upgrade_that_another_charm_left,
    it_completes_for_every_leader_and_juju_version,
    it_completes_without_the_timer,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_after_a_kill_at_any_point,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_though_any_write_reports_failure,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_when_the_leader_is_deposed_at_any_point,
    #[ignore = "exhaustive: run by cargo xtask test"]
    a_stalled_leader_does_not_lift_a_lock_set_after_its_successor_finished,
    a_lock_set_after_a_kill_right_after_the_unlock_stays,
    a_record_is_dropped_when_someone_else_unlocked,
    a_node_that_is_down_is_named_and_passed_over_after_a_deadline,
    it_waits_for_an_agent_that_is_not_ready,
    no_deadline_unlocks_a_cluster_in_which_no_agent_has_started,
    bad_options_do_not_stand_in_the_way,
    calico_upgrade_does_the_unlocking_when_it_is_attached,
    calico_upgrade_is_not_taken_at_its_word,
    a_broken_calico_upgrade_resource_does_not_stand_in_the_way,
    a_lock_set_right_after_calico_upgrade_ran_stays,
);
