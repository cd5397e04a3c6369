//! Calico 2's data is migrated from whatever state it is found in, and never used half copied.

use calico_charm::calico::stage::default_release;
use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use calico_charm::juju::State::{Active, Blocked};
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::archives::{AMD64, archive, program};
use crate::model::calico::key;
use crate::model::earlier::{Earlier, OLD_AGENT_UNIT, OLD_CONTROLLER, UPGRADE_RECORD as RECORD};
use crate::model::effect::{Effect, Interruption, Record};
use crate::model::migration::{StartFailure, V2_READY, V2_VERSION};
use crate::model::{Model, Unit};
use crate::operator::{deployed_as, fresh_as, shared};
use crate::promises::{is_write, trace};

const POOL: &str = "/calico/v1/ipam/v4/pool/192.168.0.0-16";
const LAST_KEY: &str = "/calico/ipam/v2/handle/default.web";
const OLD_SETTINGS: [&str; 3] = [
    "calico-v3-data-migration-needed",
    "calico-v3-npc-cleanup-needed",
    "calico-v3-completion-needed",
];

/// Two machines on Calico 2 with one pod, just refreshed, and with no hook run yet. The options
/// hold them at the first release after the migration.
fn calico_2_on(flavor: Flavor, juju: u32, leader: Unit) -> Model {
    let model = fresh_as(flavor, juju, leader, &[0, 1]);
    model.edit().juju.configure(&json!({"release": "v3.10.1"}));
    model.left_by(Earlier::Calico2)
}

fn calico_2(flavor: Flavor) -> Model {
    calico_2_on(flavor, 3, 0)
}

/// Taken over and with the images fetched, so that the leader's next hook begins the copy.
fn about_to_start(flavor: Flavor, juju: u32, leader: Unit) -> Model {
    shared(
        format!("about to migrate {flavor} on juju {juju} led by {leader}"),
        || {
            let model = calico_2_on(flavor, juju, leader);
            model.edit().juju.attach("calico-upgrade", b"");
            model.settle();
            model.edit().juju.attach("calico-upgrade", &tool());
            model.edit().juju.log.clear();
            model
        },
    )
}

fn tool() -> Vec<u8> {
    archive("calico-upgrade", &program(AMD64, ""))
}

impl Model {
    pub fn cidr(&self) -> String {
        self.state().juju.config["cidr"].as_str().unwrap().into()
    }

    /// `calico-upgrade` names a pool after its range.
    pub fn migrated_pool(&self) -> String {
        self.cidr().replace(['.', '/'], "-")
    }

    fn set_v2(&self, key: &str, value: &str) {
        self.edit().etcds[0].v2.insert(key.into(), value.into());
    }

    fn keys_to_copy(&self) -> usize {
        self.state().etcds[0].keys_to_copy()
    }

    /// As an earlier charm or an operator would have.
    fn run_start(&self, failure: Option<StartFailure>) {
        drop(self.edit().etcds[0].start(failure));
    }

    fn set_old_settings(&self, names: &[&str]) {
        let settings = names.iter().map(|&name| (name.into(), "True".into()));
        self.edit().juju.leader_set(&Bag::from_iter(settings));
    }

    /// Long enough for a `start` that died to be taken for dead.
    fn wait_it_out(&self) {
        self.settle();
        self.wait_minutes(1);
    }

    /// The subcommands of calico-upgrade that the charm has run.
    fn steps(&self) -> Vec<String> {
        self.state().journal.iter().filter_map(step).collect()
    }

    #[track_caller]
    fn assert_migrated(&self) {
        self.assert_active();
        let state = self.state().clone();
        let (etcd, trace) = (&state.etcds[0], trace(&state));
        assert!(etcd.calico_2_is_paused() && !etcd.entries.contains_key(RECORD));
        assert_eq!(self.names("IPPool"), [self.migrated_pool()]);
        for path in OLD_CONTROLLER {
            assert!(self.object(path).is_null(), "{path} is left");
        }
        for name in OLD_SETTINGS {
            assert!(!state.juju.leader_settings.contains_key(name), "{name}");
        }
        let address = self.edit().network_a_pod(1).unwrap();
        // The old pod's block or address is taken.
        match state.flavor() {
            Flavor::Calico => {
                assert!(etcd.entries.contains_key(LAST_KEY), "{trace}");
                assert_eq!(address.to_string(), "192.168.0.64");
            }
            Flavor::Canal => {
                let old = etcd.leases(true).into_iter();
                let mut old = old.filter(|(_, lease)| lease["PublicIP"] == "10.0.0.11");
                assert_eq!(old.next().unwrap().0.hosts().nth(2), Some(address));
            }
        }
    }

    #[track_caller]
    fn assert_calico_2_is_undisturbed(&self) {
        let state = self.state();
        assert!(!state.etcds[0].calico_2_is_paused(), "{}", trace(&state));
        assert_eq!(state.etcds[0].under("/calico/").count(), 0);
        assert!(state.api.get(OLD_CONTROLLER[0]).is_some());
    }
}

fn step(record: &Record) -> Option<String> {
    let Effect::Command(line) = &record.effect else {
        return None;
    };
    let arguments = line.strip_prefix("/opt/calico-upgrade/calico-upgrade ")?;
    arguments.split(' ').next().map(String::from)
}

fn runs(subcommand: &'static str) -> impl Fn(&Record) -> bool {
    move |record| step(record).is_some_and(|step| step == subcommand)
}

fn a_refresh_migrates_on_each_juju_and_from_either_kind_of_machine(flavor: Flavor) {
    for (juju, leader) in [(2, 0), (3, 1), (4, 0)] {
        let model = calico_2_on(flavor, juju, leader);
        let _trap = model.after_effect(runs("start"), move |model, _| {
            assert!(model.state().etcds[0].entries.contains_key(RECORD));
            assert_ne!(model.status(leader).state, Active);
            Interruption::None
        });
        model.settle();
        assert_eq!(model.steps(), ["dry-run", "start", "complete"]);
        model.assert_migrated();
    }
}

fn by_default_it_goes_on_to_the_charms_release(flavor: Flavor) {
    let model = calico_2(flavor);
    model.configure(json!({"release": ""}));
    model.assert_migrated();
    let version = &model.spec("ClusterInformation", "default")["calicoVersion"];
    assert_eq!(*version, default_release(flavor).to_string());
}

fn it_waits_for_every_unit_before_it_pauses_anything(flavor: Flavor) {
    let model = calico_2(flavor);
    model.edit().juju.agents.get_mut(&1).unwrap().busy = true;
    model.wait_minutes(60);
    model.assert_calico_2_is_undisturbed();

    model.edit().juju.agents.get_mut(&1).unwrap().busy = false;
    model.settle();
    model.assert_migrated();
}

fn a_missing_resource_blocks_before_anything_is_paused(flavor: Flavor) {
    let model = calico_2(flavor);
    model.edit().juju.attach("calico-upgrade", b"");
    model.settle();
    model.assert_status(0, Blocked, &["attach", "calico-upgrade"]);
    model.assert_calico_2_is_undisturbed();

    model.attach_program("calico-upgrade", "calico-upgrade");
    model.assert_migrated();
}

fn a_failed_dry_run_blocks_with_its_cause_before_anything_is_paused(flavor: Flavor) {
    let model = calico_2(flavor);
    model.set_v2(V2_VERSION, "v2.6.1");
    for unit in [1, 0, 1, 0].repeat(5) {
        model
            .next_hook(unit)
            .or_else(|| Some(model.hook(unit, "tick")));
        model.settle_kubernetes();
    }
    model.assert_status(0, Blocked, &["dry-run", "v2.6.5"]);
    model.assert_calico_2_is_undisturbed();
    assert!(!model.state().etcds[0].entries.contains_key(RECORD));
}

#[test]
fn options_that_would_change_the_network_block_before_anything_is_paused() {
    let model = calico_2(Flavor::Calico);
    let tunnelled = r#"{"cidr":"192.168.0.0/16","masquerade":true,"ipip":"tunl0"}"#;
    model.set_v2(POOL, tunnelled);
    model.settle();
    model.assert_status(0, Blocked, &["ipip=Always"]);
    model.assert_calico_2_is_undisturbed();

    model.set_v2("/calico/bgp/v1/global/as_num", "65001");
    model.configure(json!({"ipip": "Always"}));
    model.assert_status(0, Blocked, &["global-as-number=65001"]);
    model.configure(json!({"global-as-number": 65001}));
    model.assert_migrated();
    assert_eq!(model.spec("IPPool", "192-168-0-0-16")["ipipMode"], "Always");
}

fn a_start_that_ends_at_any_key_is_undone_and_run_again(flavor: Flavor) {
    let start = about_to_start(flavor, 3, 0);
    let keys = start.keys_to_copy();
    let others = [
        StartFailure::Error(1),
        StartFailure::Error(3),
        StartFailure::FalseSuccess(keys - 1),
    ];
    for failure in (0..keys).map(StartFailure::Killed).chain(others) {
        println!("{failure:?}");
        let model = start.fork();
        model.edit().start_failures.push_back(failure);
        model.wait_it_out();
        model.assert_migrated();
        let starts = model.steps().into_iter().filter(|step| step == "start");
        assert_eq!(starts.count(), 2);
    }
}

fn a_partial_copy_that_another_charm_left_is_redone_whatever_its_settings_say(flavor: Flavor) {
    for (written, settings) in [(0, &OLD_SETTINGS[..]), (5, &OLD_SETTINGS[2..]), (3, &[])] {
        let model = calico_2(flavor);
        model.set_old_settings(settings);
        model.run_start(Some(StartFailure::Killed(written)));
        model.wait_it_out();
        assert_eq!(model.steps(), ["abort", "dry-run", "start", "complete"]);
        model.assert_migrated();
    }
}

fn a_whole_copy_that_another_charm_left_is_used_whatever_its_settings_say(flavor: Flavor) {
    for settings in [&OLD_SETTINGS[..], &OLD_SETTINGS[1..], &[]] {
        let model = calico_2(flavor);
        model.set_old_settings(settings);
        model.run_start(None);
        model.settle();
        assert_eq!(model.steps(), ["complete"]);
        model.assert_migrated();
    }
}

#[test]
fn a_whole_copy_that_was_aborted_is_out_of_date() {
    let model = calico_2(Flavor::Calico);
    model.run_start(None);
    model.set_v2(V2_READY, "true");
    model.set_v2(LAST_KEY, r#"{"block":{}}"#);
    model.settle();
    model.assert_migrated();
    assert_eq!(
        model.state().etcds[0].json(LAST_KEY),
        Some(json!({"block": {}}))
    );
}

fn a_start_that_is_still_writing_is_left_to_it(flavor: Flavor) {
    let model = calico_2(flavor);
    model.run_start(Some(StartFailure::Killed(2)));
    for node in 0..5 {
        model.edit().etcds[0].put(&key("Profile", &node.to_string()), "{}");
        model.wait_minutes(1);
    }
    assert_eq!(model.steps(), [""; 0]);
    model.assert_all(Blocked, &["new pods get no network"]);
    let forced = model.action(0, "upgrade-complete", json!({"force": true}));
    assert!(forced.failure.is_some() && model.is_locked());
}

fn a_start_that_keeps_failing_does_not_keep_the_cluster_paused(flavor: Flavor) {
    let model = calico_2(flavor);
    model
        .edit()
        .start_failures
        .extend([StartFailure::Killed(3); 2]);
    for _ in 0..5 {
        model.wait_it_out();
    }
    model.assert_status(0, Blocked, &["failed 2 times"]);
    model.assert_calico_2_is_undisturbed();

    model.wait_minutes(30);
    model.assert_migrated();
}

fn a_copy_that_an_agent_has_started_on_is_neither_cleared_nor_unlocked(flavor: Flavor) {
    let model = calico_2(flavor);
    model
        .edit()
        .start_failures
        .push_back(StartFailure::Killed(5));
    let _trap = model.after_effect(runs("abort"), |model, _| {
        let started = json!({"calicoVersion": "v3.10.1"});
        model.calicoctl("ClusterInformation", "default", started);
        Interruption::None
    });
    model.wait_it_out();
    model.wait_minutes(60);
    assert_eq!(model.steps(), ["dry-run", "start", "abort"]);
    assert!(model.is_locked() && model.names("IPPool") == [model.migrated_pool()]);
}

fn v3_data_that_is_no_copy_is_left_alone(flavor: Flavor) {
    let model = calico_2(flavor);
    model.calicoctl("BGPPeer", "rack", json!({"peerIP": "10.0.0.1"}));
    model.wait_it_out();
    model.assert_status(0, Blocked, &["other data"]);
    assert_eq!(model.names("BGPPeer"), ["rack"]);
    assert_eq!(model.steps(), [""; 0]);
}

fn calico_3_is_never_migrated_over_and_asks_nothing_of_the_v2_api(flavor: Flavor) {
    let requests = deployed_as(flavor, 3, 0).hook(0, "update-status").requests;
    for ready in ["true", "false"] {
        let model = deployed_as(flavor, 3, 0);
        model.attach_program("calico-upgrade", "calico-upgrade");
        model.edit().write_calico_2_data();
        model.set_v2(V2_READY, ready);
        assert_eq!(model.hook(0, "update-status").requests, requests);

        model.set_old_settings(&OLD_SETTINGS);
        model.lock_datastore();
        model.wait_minutes(60);
        model.assert_all(Blocked, &["upgrade-complete"]);
        assert_eq!(model.steps(), [""; 0]);
    }
}

fn a_fresh_cluster_needs_no_v2_api(flavor: Flavor) {
    let model = fresh_as(flavor, 3, 0, &[0, 1]);
    model.edit().etcds[0].serves_v2 = false;
    model.settle();
    model.assert_active();
}

fn a_v2_api_that_is_off_does_not_make_calico_2_a_fresh_cluster(flavor: Flavor) {
    for leader_has_old_agent in [true, false] {
        let model = calico_2(flavor);
        model.edit().etcds[0].serves_v2 = false;
        if !leader_has_old_agent {
            model.edit().machine(0).remove(OLD_AGENT_UNIT);
        }
        model.wait_minutes(60);
        model.assert_status(0, Blocked, &["v2 API"]);
        model.assert_calico_2_is_undisturbed();

        model.edit().etcds[0].serves_v2 = true;
        model.settle();
        model.assert_migrated();
    }
}

fn a_copy_that_cannot_be_compared_is_used_only_on_an_earlier_charms_word(flavor: Flavor) {
    let model = calico_2(flavor);
    model.run_start(None);
    model.edit().etcds[0].serves_v2 = false;
    let vouched_for = model.fork();
    model.wait_minutes(60);
    model.assert_status(0, Blocked, &["v2 API"]);
    assert!(model.is_locked());

    vouched_for.set_old_settings(&OLD_SETTINGS[1..]);
    vouched_for.settle();
    vouched_for.assert_migrated();
}

/// Springs a trap after each effect of a migration whose first `start` dies, up to its completion.
fn completes_after_any(
    flavor: Flavor,
    juju: u32,
    leader: Unit,
    spring: fn(&Model, Unit) -> Interruption,
) {
    let start = about_to_start(flavor, juju, leader);
    start
        .edit()
        .start_failures
        .push_back(StartFailure::Killed(5));
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.wait_it_out());
    let first = records.iter().position(runs("dry-run")).unwrap();
    let last = records.iter().position(runs("complete")).unwrap();
    let picks = |index, record: &Record| {
        (first..=last).contains(&index) && record.unit == leader && is_write(record)
    };
    start.sweep(
        &records,
        picks,
        move |model, _| spring(model, leader),
        |model| {
            model.wait_it_out();
            for minutes in [1, 30] {
                if model.status(leader).state != Active {
                    model.wait_minutes(minutes);
                }
            }
            model.assert_migrated();
        },
    );
}

fn it_completes_after_a_kill_at_any_point(flavor: Flavor) {
    completes_after_any(flavor, 2, 0, |_, _| Interruption::Kill);
}

fn it_completes_though_any_effect_reports_failure(flavor: Flavor) {
    completes_after_any(flavor, 3, 1, |_, _| Interruption::FalseFailure);
}

fn it_completes_when_the_leader_is_deposed_at_any_point(flavor: Flavor) {
    completes_after_any(flavor, 4, 0, |model, leader| {
        model.edit().juju.elect(1 - leader);
        Interruption::None
    });
}

for_both_charms!(
    a_refresh_migrates_on_each_juju_and_from_either_kind_of_machine,
    by_default_it_goes_on_to_the_charms_release,
    it_waits_for_every_unit_before_it_pauses_anything,
    a_missing_resource_blocks_before_anything_is_paused,
    a_failed_dry_run_blocks_with_its_cause_before_anything_is_paused,
    #[ignore = "exhaustive: run by cargo xtask test"]
    a_start_that_ends_at_any_key_is_undone_and_run_again,
    a_partial_copy_that_another_charm_left_is_redone_whatever_its_settings_say,
    a_whole_copy_that_another_charm_left_is_used_whatever_its_settings_say,
    a_start_that_is_still_writing_is_left_to_it,
    a_start_that_keeps_failing_does_not_keep_the_cluster_paused,
    a_copy_that_an_agent_has_started_on_is_neither_cleared_nor_unlocked,
    v3_data_that_is_no_copy_is_left_alone,
    calico_3_is_never_migrated_over_and_asks_nothing_of_the_v2_api,
    a_fresh_cluster_needs_no_v2_api,
    a_v2_api_that_is_off_does_not_make_calico_2_a_fresh_cluster,
    a_copy_that_cannot_be_compared_is_used_only_on_an_earlier_charms_word,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_after_a_kill_at_any_point,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_though_any_effect_reports_failure,
    #[ignore = "exhaustive: run by cargo xtask test"]
    it_completes_when_the_leader_is_deposed_at_any_point,
);

#[test]
fn a_machine_that_misses_its_turn_follows_although_the_other_waits_for_it_as_a_peer() {
    let model = about_to_start(Flavor::Calico, 3, 1);
    model.edit().machine(0).up = false;
    model.settle();
    model.wait_minutes(6);
    model.edit().machine(0).up = true;
    model.edit().reboot(0);
    model.wait_minutes(6);
    model.assert_migrated();
}

#[test]
fn a_machine_that_is_down_until_after_the_lock_is_lifted_follows_too() {
    let model = about_to_start(Flavor::Calico, 3, 1);
    model.edit().machine(0).up = false;
    model.settle_kubernetes();
    model.settle();
    model.wait_minutes(6);
    model.wait_minutes(6);
    assert!(!model.is_locked());
    model.edit().machine(0).up = true;
    model.edit().reboot(0);
    model.wait_minutes(6);
    model.assert_migrated();
}
