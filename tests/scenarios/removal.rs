//! A departing unit removes what is its own, and nothing else.

use calico_charm::paths::ETCD_KEY;
use serde_json::json;

use crate::model::effect::{Effect, Interruption, Record};
use crate::model::machine::KUBECONFIG;
use crate::model::{Model, Unit};
use crate::operator::{JUJU_VERSIONS, deployed_on, shared};
use crate::promises::{is_shared_write, is_write};

/// Led by unit 1, with a peer for each unit and one that was made by hand for node 1.
pub fn with_peers(juju: u32) -> Model {
    shared(format!("with peers on juju {juju}"), || {
        let model = deployed_on(juju, 1);
        model.attach_program("calico", "calicoctl");
        let by_hand = json!({"node": "node-1", "peerIP": "10.0.0.9", "asNumber": 65009});
        model.calicoctl("BGPPeer", "by-hand", by_hand);
        model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]"}));
        model
    })
}

impl Model {
    #[track_caller]
    pub fn assert_no_trace_in_etcd_of(&self, unit: Unit) {
        let state = self.state();
        let marks = [format!("calico/{unit}"), format!("calico-{unit}-")];
        let keys = state.etcds[0].entries.keys();
        let left: Vec<_> = keys
            .filter(|key| marks.iter().any(|at| key.contains(at)))
            .collect();
        assert!(left.is_empty(), "{left:?}");
        assert_eq!(self.names("BGPPeer").len(), 3, "the others' peers stay");
    }

    #[track_caller]
    pub fn assert_no_file_of(&self, unit: Unit) {
        let machine = &self.state().machines[&unit];
        let others = [
            "/run/containerd",
            "/var/lib/juju",
            "/var/lib/calico",
            "/var/backups/calico-charm",
            "/opt/cni",
            "/etc/cni",
            "/root",
            "/usr/bin/ctr",
            "/usr/sbin/nft",
            "/sys/module",
            "/etc/systemd/system/snap.kubelet.daemon.service",
        ];
        let paths = machine.files.keys();
        let left: Vec<_> = paths
            .filter(|path| !others.iter().any(|at| path.starts_with(at)))
            .collect();
        assert!(left.is_empty(), "{left:?}");
        assert!(machine.active_services.is_empty());
        assert!(
            machine.file(KUBECONFIG).is_some() && machine.file("/opt/cni/bin/portmap").is_some()
        );
    }
}

#[test]
fn a_follower_or_the_leader_leaves_cleanly() {
    for juju in JUJU_VERSIONS {
        let start = with_peers(juju);
        for unit in [1, 2] {
            let model = start.fork();
            model.edit().juju.remove_unit(unit);
            let mut records = model.records_of(|| model.settle());
            records.retain(|at| at.unit == unit && is_shared_write(&model.state(), at));
            assert!(records.is_empty(), "{records:#?}");
            model.assert_no_trace_in_etcd_of(unit);
            model.assert_no_file_of(unit);
            model.update_status();
            model.assert_active();
        }
    }
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn removal_survives_a_kill_at_any_point() {
    let start = with_peers(3);
    start.edit().juju.remove_unit(2);
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    let removes = |effect: &Effect| matches!(effect, Effect::RemoveFile(_) | Effect::Command(_));
    let picks = |_, record: &Record| is_write(record) || removes(&record.effect);
    start.sweep(
        &records,
        picks,
        |_, _| Interruption::Kill,
        |model| {
            model.settle();
            model.assert_no_trace_in_etcd_of(2);
            model.assert_no_file_of(2);
        },
    );
}

#[test]
fn an_outage_does_not_keep_a_unit_or_its_key() {
    for juju in JUJU_VERSIONS {
        let model = with_peers(juju);
        model.edit().etcds[0].outage = Some(crate::status::down());
        model.edit().api.outage = Some(crate::status::down());
        model.edit().juju.remove_unit(2);
        model.settle();
        assert_eq!(model.live_units(), [0, 1]);
        // Juju 4 has dropped the unit before `remove`, so its timer has the last word.
        if juju >= 4 {
            assert!(model.clear_up(2).is_err());
            model.edit().now += jiff::SignedDuration::from_mins(10);
            assert_eq!(model.clear_up(2), Ok(true));
        }
        assert!(model.state().machines[&2].file(ETCD_KEY).is_none());
    }
}
