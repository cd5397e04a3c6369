//! A refresh back to an earlier charm, after which the timer clears up.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Blocked, Waiting};
use calico_charm::paths::{ETCD_KEY, charm_folder};
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::earlier::{Earlier, OLD_AGENT_UNIT, OLD_FLANNEL_UNIT};
use crate::model::juju::unit_name;
use crate::model::{Model, Unit};
use crate::operator::{fresh_as, shared};
use crate::service::with_a_service;

impl Model {
    fn unpack_reactive_charm(&self, unit: Unit) {
        self.unpack_earlier_charm(unit, &unit_name(unit));
        let code = charm_folder(&unit_name(unit).parse().unwrap()).join("reactive/calico.py");
        self.edit().machine(unit).put(code, b"", 0o644);
    }
}

/// A cluster before and after a refresh to the archive that is packed for takeovers.
fn taken_over(flavor: Flavor, earlier: Earlier) -> (Model, Model) {
    let before = fresh_as(flavor, 3, 0, &[0, 1]).left_by(earlier);
    before.edit().juju.is_for_takeover = true;
    let after = shared(format!("{flavor} taken over from {earlier:?}"), || {
        let model = before.fork();
        model.settle();
        model.assert_active();
        model
    });
    (before, after)
}

#[test]
fn the_archive_for_a_takeover_keeps_the_release_until_another_is_asked_for() {
    for (earlier, release) in [(Earlier::Ops, "v3.27.4"), (Earlier::Reactive, "v3.21.4")] {
        let (_, model) = taken_over(Flavor::Calico, earlier);
        model.assert_releases(&[release; 2]);
        model.assert_settled();

        let asked = model.fork();
        asked.configure(json!({"release": "v3.30.7"}));
        asked.assert_releases(&["v3.30.7"; 2]);

        model.edit().juju.is_for_takeover = false;
        model.edit().juju.queue_for_all("upgrade-charm");
        model.settle();
        model.assert_releases(&["v3.29.3"; 2]);
    }
}

#[test]
fn after_the_way_back_nothing_of_ours_is_left() {
    let (_, model) = taken_over(Flavor::Calico, Earlier::Ops);
    model.assert_no_restart(|| {
        for unit in [0, 1] {
            model.unpack_earlier_charm(unit, &unit_name(unit));
            assert_eq!(model.clear_up(unit), Ok(true));
            assert_eq!(model.own_things_on(unit), [""; 0]);
            assert!(model.state().machines[&unit].file(ETCD_KEY).is_some());
        }
        model.settle_kubernetes();
    });
    assert_eq!(model.own_keys(), [""; 0]);
    assert_eq!(model.state().juju.status, None, "nothing would replace it");
}

fn a_service_gives_way_only_once_the_earlier_charm_has_written_its_own(flavor: Flavor) {
    let (before, model) = taken_over(flavor, Earlier::Reactive);
    model.unpack_reactive_charm(1);
    model.assert_no_restart(|| assert!(model.clear_up(1).is_err()));
    assert!(model.state().agent_on(1).unwrap().ready);

    for path in [OLD_AGENT_UNIT, OLD_FLANNEL_UNIT] {
        if let Some(file) = before.state().machines[&1].file(path) {
            model.edit().machine(1).put(path, &file.contents, file.mode);
        }
    }
    // As a kill leaves it, just after our unit file was removed.
    let killed = model.fork();
    let stop = ["disable", "--now", "calico-node.service"];
    killed.edit().systemctl(1, &stop).unwrap();
    killed.edit().machine(1).remove("/run/calico-charm-agent");
    killed
        .edit()
        .machine(1)
        .remove("/etc/systemd/system/calico-node.service");

    for model in [model, killed] {
        assert_eq!(model.clear_up(1), Ok(true));
        model.settle_kubernetes();
        assert_eq!(model.own_things_on(1), [""; 0]);
        assert!(model.state().agent_on(1).unwrap().ready);
        assert!(flavor == Flavor::Calico || model.state().flannel_works(1));
        assert!(model.edit().network_a_pod(1).is_ok());
    }
}

#[test]
fn the_ops_charm_gets_back_a_machine_with_no_service() {
    let model = with_a_service();
    model.unpack_earlier_charm(0, "calico/0");
    assert_eq!(model.clear_up(0), Ok(true));
    assert_eq!(model.own_things_on(0), [""; 0]);
    assert!(model.state().agent_on(0).is_none());
}

#[test]
fn a_daemon_set_before_v3_27_cannot_be_kept() {
    let (before, model) = taken_over(Flavor::Calico, Earlier::FirstOps);
    model.assert_releases(&["v3.29.3"; 2]);

    before.assert_no_restart(|| before.configure(json!({"release": "v3.25.1"})));
    before.assert_status(0, Blocked, &["differ", "clear release"]);
}

#[test]
fn a_leader_that_is_last_to_go_back_waits_for_the_others_again() {
    let (_, model) = taken_over(Flavor::Calico, Earlier::Ops);
    model.unpack_earlier_charm(1, "calico/1");
    model.edit().juju.agents.get_mut(&1).unwrap().busy = true;
    assert_eq!(model.clear_up(1), Ok(true));
    // As the earlier charm's manifests do.
    model.edit().api.merge(
        "DaemonSet/calico-node",
        &json!({"metadata": {"annotations": null}}),
    );
    model.update_status();
    model.assert_status(0, Waiting, &["old charm", "calico/1"]);
}

for_both_charms!(a_service_gives_way_only_once_the_earlier_charm_has_written_its_own,);
