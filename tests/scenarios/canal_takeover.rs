//! A takeover of canal keeps every subnet, also from a Flannel that uses the v2 keyspace.

use calico_charm::juju::State::{Blocked, Waiting};
use serde_json::json;

use crate::canal::{left_by, with_old_flannel};
use crate::model::Model;
use crate::model::earlier::{Earlier, OLD_FLANNEL_UNIT};
use crate::model::effect::{Interruption, Record};
use crate::model::flannel::{self, LEASES, SUBNET_FILE};
use crate::promises::{is_write, trace};

#[test]
fn a_takeover_keeps_every_subnet_and_drops_the_old_files() {
    for earlier in [Earlier::Calico2, Earlier::Stuck, Earlier::Reactive] {
        let model = left_by(earlier);
        let subnets = model.subnets();
        model.wait_minutes(1);
        model.assert_pods_get_their_nodes_subnet();
        assert_eq!(model.subnets(), subnets, "{earlier:?}");
        assert_eq!(model.file(1, OLD_FLANNEL_UNIT), None);
        assert_eq!(model.file(1, "/etc/ssl/flannel/client-key.pem"), None);
        // The first two are the old pod's and the one from above.
        let address = model.edit().network_a_pod(1).unwrap();
        assert_eq!(model.subnet(1).hosts().nth(3), Some(address));
        model.assert_settled();
    }
}

#[test]
fn a_takeover_with_another_cidr_changes_nothing_and_still_unlocks() {
    let model = left_by(Earlier::Stuck);
    let subnets = model.subnets();
    model.configure(json!({"cidr": "10.5.0.0/16"}));
    model.assert_all(Blocked, &["differ", "Flannel is on 10.1.0.0/16"]);
    assert!(!model.is_locked() && model.subnets() == subnets);
    let refusal = model.action(0, "change-cidr", json!({"cidr": "10.5.0.0/16"}));
    assert!(refusal.failure.unwrap().contains("takeover"));

    model.configure(json!({"cidr": "10.1.0.0/16"}));
    model.assert_pods_get_their_nodes_subnet();
}

#[test]
fn an_old_flannel_goes_on_until_a_new_one_is_attached() {
    let model = with_old_flannel();
    let subnets = model.subnets();
    model.settle();
    model.assert_pods_get_their_nodes_subnet();
    model.assert_settled();
    model.configure(json!({"cidr": "10.5.0.0/16"}));
    let refusal = model.action(0, "change-cidr", json!({"cidr": "10.5.0.0/16"}));
    assert!(refusal.failure.unwrap().contains("v2 keyspace"));
    model.configure(json!({"cidr": "10.1.0.0/16"}));

    // The first to move reboots, so that only etcd can tell it its subnet and the other's.
    model.edit().juju.agents.get_mut(&0).unwrap().busy = true;
    model.offer_flanneld(flannel::RELEASE);
    model.edit().machine(1).remove(SUBNET_FILE);
    model.settle();
    assert_eq!(model.subnets(), subnets);
    let leases = model.state().etcds[0].leases(false);
    assert_eq!(leases[&model.subnet(0)]["PublicIP"], "10.0.0.10");
    assert_eq!(leases[&model.subnet(1)].get("CarriedFrom"), None);

    model.edit().juju.agents.get_mut(&0).unwrap().busy = false;
    model.settle();
    model.assert_pods_get_their_nodes_subnet();
    assert_eq!(model.subnets(), subnets);
    assert_eq!(
        model.state().juju.workload_version.as_deref(),
        Some("0.22.1/3.10.1")
    );
}

#[test]
fn no_new_flanneld_starts_before_every_lease_is_carried_over() {
    let model = with_old_flannel();
    model.settle();
    let (key, gone) = (
        format!("{LEASES}10.1.99.0-24"),
        r#"{"PublicIP":"10.0.0.99"}"#,
    );
    model.edit().etcds[0].v2.insert(key.clone(), gone.into());
    model.edit().juju.agents.get_mut(&0).unwrap().busy = true;
    model.offer_flanneld(flannel::RELEASE);
    assert_eq!(model.flannel_restarts(|| model.settle()), [0; 0]);
    model.assert_status(1, Waiting, &["Flannel", "leader"]);

    model.edit().juju.agents.get_mut(&0).unwrap().busy = false;
    model.settle();
    model.assert_active();
    assert!(model.state().etcds[0].json(&key).is_some());
    model.edit().etcds[0].v2.remove(&key);
    model.update_status();
    assert_eq!(model.state().etcds[0].json(&key), None);
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn leases_are_carried_over_after_a_kill_at_any_point() {
    let start = left_by(Earlier::Stuck);
    let (subnets, undisturbed) = (start.subnets(), start.fork());
    let records = undisturbed.records_of(|| undisturbed.settle());
    let writes_for_flannel = |_, record: &Record| {
        let effect = format!("{:?}", record.effect);
        is_write(record) && (effect.contains("flannel") || effect.contains("coreos"))
    };
    let kill = |model: &Model, record: &Record| {
        model.edit().machine(record.unit).remove(SUBNET_FILE);
        Interruption::Kill
    };
    start.sweep(&records, writes_for_flannel, kill, |model| {
        model.settle();
        model.wait_minutes(1);
        model.assert_active();
        assert_eq!(model.subnets(), subnets, "{}", trace(&model.state()));
    });
}
