//! An unfinished upgrade completes wherever the leader sits, and an operator's lock stays.

use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use calico_charm::juju::State::{Active, Blocked};
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::archives::plugins;
use crate::model::calico::key;
use crate::model::earlier::{COMPLETION_NEEDED, UPGRADE_RECORD as RECORD};
use crate::model::effect::{Effect, Fate, Record};
use crate::model::{Conduct, Model, Unit};
use crate::operator::{JUJU_VERSIONS, deployed_as, fresh_as, nth};
use crate::promises::{CONTROLLER, is_write, trace};

impl Model {
    fn set_old_leader_setting(&self, name: &str, value: &str) {
        let changes = Bag::from([(name.into(), value.into())]);
        self.edit().juju.leader_set(&changes);
    }

    /// In the old charms' way where Juju has leader settings, and else in ours.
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
    fn assert_completed(&self) {
        assert!(
            !self.is_locked() && !self.has_record(),
            "{}",
            trace(&self.state())
        );
        assert!(self.edit().network_a_pod(1).is_ok());
    }

    #[track_caller]
    fn assert_a_later_lock_stays(&self) {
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
    spring: impl FnOnce(&Model) -> Fate + Copy + 'static,
    check: impl Fn(&Model),
) {
    let calm = start.fork();
    let records = calm.records_of(|| calm.settle());
    calm.assert_completed();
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

/// For the costly scenarios. The two charms differ in nothing that depends on Juju's version.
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
                Fate::GoesOn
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

fn completes_after_any(flavor: Flavor, fate: Fate) {
    for (start, _) in some_placements(flavor) {
        sweep(&start, move |_| fate, assert_completes);
    }
}

fn it_completes_after_a_kill_at_any_point(flavor: Flavor) {
    completes_after_any(flavor, Fate::Killed);
}

fn it_completes_though_any_write_reports_failure(flavor: Flavor) {
    completes_after_any(flavor, Fate::ToldItFailed);
}

fn it_completes_when_the_leader_is_deposed_at_any_point(flavor: Flavor) {
    for (start, leader) in some_placements(flavor) {
        let depose = move |model: &Model| {
            model.edit().juju.elect((leader + 1) % 3);
            Fate::GoesOn
        };
        sweep(&start, depose, assert_completes);
    }
}

fn a_stalled_leader_does_not_lift_a_lock_set_after_its_successor_finished(flavor: Flavor) {
    let with_tool = stuck_with_calico_upgrade(flavor, Conduct::Honest);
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
            Fate::GoesOn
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
        for heir in [0, 1] {
            let model = stuck(deployed_as(flavor, juju, 0));
            let _trap = model.after_effect(unlocks, move |model, _| {
                model.lock_datastore();
                model.edit().juju.elect(heir);
                Fate::Killed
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

fn stuck_with_calico_upgrade(flavor: Flavor, conduct: Conduct) -> Model {
    let model = deployed_as(flavor, 3, 0);
    model.attach_program("calico-upgrade", "calico-upgrade");
    model.edit().calico_upgrade = conduct;
    stuck(model)
}

fn runs_calico_upgrade(record: &Record) -> bool {
    matches!(&record.effect, Effect::Command(line) if line.contains("calico-upgrade complete"))
}

fn calico_upgrade_does_the_unlocking_when_it_is_attached(flavor: Flavor) {
    let model = stuck_with_calico_upgrade(flavor, Conduct::Honest);
    let _trap = model.after_effect(runs_calico_upgrade, |model, _| {
        assert!(!model.is_locked() && model.has_record());
        Fate::GoesOn
    });
    model.settle();
    model.assert_completed();
    model.assert_active();
}

fn calico_upgrade_is_not_taken_at_its_word(flavor: Flavor) {
    for conduct in [Conduct::Lies, Conduct::Fails] {
        let model = stuck_with_calico_upgrade(flavor, conduct);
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
    for fate in [Fate::GoesOn, Fate::Killed, Fate::ToldItFailed] {
        let model = stuck_with_calico_upgrade(flavor, Conduct::Honest);
        let _trap = model.after_effect(runs_calico_upgrade, move |model, _| {
            model.lock_datastore();
            fate
        });
        model.settle();
        assert!(model.is_locked(), "{fate:?}");
    }
}

fn a_lock_with_no_record_stays_until_the_action_is_run(flavor: Flavor) {
    for juju in JUJU_VERSIONS {
        let model = deployed_as(flavor, juju, 0);
        model.lock_datastore();
        for hook in ["config-changed", "upgrade-charm", "start", "tick"] {
            model.edit().juju.queue_for_all(hook);
        }
        model.edit().juju.elect(1);
        model.wait_minutes(600);
        model.action(1, "sync-resources", json!({}));
        assert!(model.is_locked());
        model.assert_all(Blocked, &["datastore", "new pods", "upgrade-complete"]);
        assert!(
            !model.alarm_is_set(1),
            "waiting for a person is not pending work"
        );

        let refusal = model
            .action(0, "upgrade-complete", json!({"force": true}))
            .failure;
        assert!(refusal.unwrap().contains("leader") && model.is_locked());

        assert_eq!(model.action(1, "upgrade-complete", json!({})).failure, None);
        model.assert_completed();
        model.assert_status(1, Active, &[]);
        model.update_status();
        model.assert_active();
        model.assert_a_later_lock_stays();
    }
}

fn the_action_says_what_is_unmet_and_force_overrides_it(flavor: Flavor) {
    let model = deployed_as(flavor, 3, 0);
    model.lock_datastore();
    model.edit().machine(2).agent_crashes = true;
    model.update_status();
    let refusal = model
        .action(0, "upgrade-complete", json!({}))
        .failure
        .unwrap();
    assert!(
        refusal.contains("node-2") && refusal.contains("force"),
        "{refusal}"
    );

    // A refused action leaves no licence behind.
    let mended = model.fork();
    mended.edit().machine(2).agent_crashes = false;
    mended.wait_minutes(60);
    assert!(mended.is_locked());

    assert_eq!(
        model
            .action(0, "upgrade-complete", json!({"force": true}))
            .failure,
        None
    );
    model.assert_completed();
}

fn the_action_fails_when_it_cannot_unlock_and_is_harmless_when_it_need_not(flavor: Flavor) {
    let model = deployed_as(flavor, 3, 0);
    let writes = model.writes_of(|| {
        assert_eq!(model.action(0, "upgrade-complete", json!({})).failure, None);
    });
    assert_eq!(writes, []);

    model.lock_datastore();
    model.edit().etcds[0].outage = Some(crate::status::down());
    let result = model.action(0, "upgrade-complete", json!({"force": true}));
    assert!(result.failure.unwrap().contains("etcd"));
}

#[test]
fn a_lock_suspends_changes_to_pools() {
    let model = deployed_as(Flavor::Calico, 3, 0);
    model.lock_datastore();
    model.configure(json!({"cidr": "10.42.0.0/16"}));
    assert_eq!(model.names("IPPool"), ["ipv4"]);
    assert_ne!(model.spec("IPPool", "ipv4")["disabled"], true);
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
    a_lock_with_no_record_stays_until_the_action_is_run,
    the_action_says_what_is_unmet_and_force_overrides_it,
    the_action_fails_when_it_cannot_unlock_and_is_harmless_when_it_need_not,
);
