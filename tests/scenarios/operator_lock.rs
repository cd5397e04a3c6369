//! A lock that no upgrade accounts for stays, until the `upgrade-complete` action lifts it.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Blocked, Waiting};
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::operator::{JUJU_VERSIONS, deployed_as};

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
        // No pod has been tried for as long as the lock lasted.
        model.assert_status(1, Waiting, &["Proving"]);
        model.settle();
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

    // A refused action leaves no record that would let a later hook unlock.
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
    a_lock_with_no_record_stays_until_the_action_is_run,
    the_action_says_what_is_unmet_and_force_overrides_it,
    the_action_fails_when_it_cannot_unlock_and_is_harmless_when_it_need_not,
);
