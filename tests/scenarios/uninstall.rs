//! Full removal: asked for twice, finished whatever happens, and never done to a successor.

use std::collections::BTreeSet;
use std::path::PathBuf;

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Blocked, Maintenance, Waiting};
use serde_json::json;

use crate::model::effect::{Interruption, Record};
use crate::model::{Model, Unit};
use crate::operator::{
    AGENT, UNITS, deployed, deployed_as, deployed_on, deployed_on_kubernetes, fresh_as,
};
use crate::promises::is_write;

impl Model {
    /// Gives the backup's path.
    fn uninstall(&self) -> String {
        let leader = self.state().juju.leader.unwrap();
        let word = self.action(leader, "uninstall", json!({})).values["confirm"].clone();
        let result = self.action(leader, "uninstall", json!({"confirm": word.to_uppercase()}));
        assert_eq!(result.failure, None);
        result.values["backup"].clone()
    }

    /// But for those of Juju and of the timer, which go with the unit, and for backups.
    fn files_on(&self, unit: Unit) -> BTreeSet<PathBuf> {
        let mut files = BTreeSet::from_iter(self.state().machines[&unit].files.keys().cloned());
        files.retain(|path| {
            !["calico-charm", "/juju/", "/01-default"]
                .iter()
                .any(|part| path.to_string_lossy().contains(part))
        });
        files
    }

    #[track_caller]
    fn assert_uninstalled(&self) {
        self.assert_all(Blocked, &["uninstalled", "remove this application"]);
        let (state, untouched) = (self.state(), fresh_as(self.state().flavor(), 3, 0, &UNITS));
        let left = Vec::from_iter(
            state
                .api
                .paths()
                .filter(|path| path.to_lowercase().contains("calico")),
        );
        assert!(left.is_empty(), "{left:?}");
        let keys = Vec::from_iter(state.etcds.iter().flat_map(|etcd| etcd.entries.keys()));
        assert!(keys.is_empty(), "{keys:?}");
        for unit in self.live_units() {
            let added = Vec::from_iter(
                self.files_on(unit)
                    .difference(&untouched.files_on(0))
                    .cloned(),
            );
            assert!(
                added.is_empty() && state.agent_on(unit).is_none(),
                "{added:?}"
            );
            let node = self.object(&format!("Node/node-{unit}")).to_string();
            assert!(!node.to_lowercase().contains("calico"), "{node}");
        }
    }
}

#[test]
fn without_the_word_it_only_says_what_would_go() {
    let model = deployed();
    let records = model.records_of(|| {
        let told = model.action(0, "uninstall", json!({}));
        for (key, line) in [
            ("cluster", "delete DaemonSet/kube-system/calico-node"),
            ("cluster", "delete ClusterRole/calico-node"),
            ("cluster", "delete all keys under /calico/"),
            ("machine", "remove /opt/cni/bin/calico-ipam"),
        ] {
            assert!(told.lines(key).contains(&line), "{line} is not in {told:?}");
        }
        for (unit, word, words) in [
            (0, "yes", "not this cluster's"),
            (1, &told.values["confirm"], "Only the leader"),
        ] {
            let failure = model
                .action(unit, "uninstall", json!({"confirm": word}))
                .failure;
            assert!(failure.unwrap().contains(words));
        }
    });
    assert!(records.is_empty(), "{records:?}");

    model.calicoctl(
        "FelixConfiguration",
        "node.node-1",
        json!({"bpfEnabled": true}),
    );
    assert!(
        model
            .action(0, "uninstall", json!({}))
            .failure
            .unwrap()
            .contains("bpfEnabled")
    );
}

#[test]
fn nothing_is_left_of_either_charm_on_either_datastore() {
    let with_everything = deployed_on_kubernetes();
    with_everything.set_login(1);
    with_everything.configure(crate::air_gap::private_registry());
    with_everything.configure(json!({"typha": "on", "wireguard": true}));
    for model in [
        deployed_on(2, 1),
        deployed_on(4, 0),
        deployed_as(Flavor::Canal, 3, 0),
        with_everything,
    ] {
        let (leader, backup) = (model.state().juju.leader.unwrap(), model.fork().uninstall());
        model.uninstall();
        assert!(model.state().machines[&leader].file(backup).is_some());
        model.settle();
        model.assert_uninstalled();
        // On Juju 4 a leader reads its own leader-data back only in the next hook.
        model.update_status();
        model.assert_settled();

        let failure = model.action(leader, "sync-resources", json!({})).failure;
        assert!(failure.unwrap().contains("uninstalled"));
        for unit in UNITS {
            model.edit().juju.remove_unit(unit);
        }
        model.settle();
        UNITS.iter().for_each(|unit| model.assert_no_file_of(*unit));
        assert_eq!(model.object(AGENT), json!(null));
    }
}

#[test]
fn what_the_charm_did_not_make_stays() {
    let model = deployed();
    let others = [
        "ConfigMap/kubernetes-services-endpoint",
        "ClusterRole/calico-by-hand",
        "DaemonSet/other",
    ];
    others
        .iter()
        .for_each(|path| model.edit().api.merge(path, &json!({})));
    model
        .edit()
        .machine(1)
        .chains
        .extend(["nft filter cali-INPUT", "nft filter KUBE-FIREWALL"]);
    model.uninstall();
    model.settle();
    assert!(others.iter().all(|path| !model.object(path).is_null()));
    assert_eq!(
        model.state().machines[&1].chains,
        ["nft filter KUBE-FIREWALL"].into()
    );
}

#[test]
fn the_data_stays_until_the_last_machine_is_clear() {
    let model = deployed();
    model.edit().juju.agents.get_mut(&2).unwrap().busy = true;
    model.uninstall();
    model.settle();
    model.assert_status(0, Waiting, &["waiting for calico/2"]);
    assert!(
        matches!(model.status(1).state, Waiting | Maintenance),
        "{:?}",
        model.status(1)
    );
    assert!(!model.names("IPPool").is_empty());
    model.edit().juju.agents.get_mut(&2).unwrap().busy = false;
    model.settle();
    model.assert_uninstalled();
}

#[test]
fn a_successor_with_calicos_names_is_left_alone() {
    let model = deployed_on(4, 0);
    model.uninstall();
    model.settle();
    let file = "/etc/cni/net.d/10-calico.conflist";
    model.edit().machine(1).put(file, b"{}", 0o644);
    model
        .edit()
        .machine(1)
        .chains
        .insert("nft filter cali-INPUT");
    model.calicoctl("IPPool", "theirs", json!({"cidr": "10.9.0.0/16"}));
    model
        .edit()
        .machine(1)
        .remove("/var/lib/calico-charm/calico-1/flags.json");
    model.add_unit(3);
    model.update_status();
    model.edit().juju.remove_unit(1);
    model.settle();
    assert_eq!(model.names("IPPool"), ["theirs"]);
    let machine = &model.state().machines[&1];
    assert!(machine.file(file).is_some() && machine.chains.len() == 1);
}

#[test]
fn it_ends_on_a_machine_that_has_no_kubernetes_node() {
    let (without_kubelet, deleted) = (fresh_as(Flavor::Calico, 3, 0, &UNITS), deployed());
    without_kubelet.edit().machine(2).uninstall_kubelet();
    deleted.edit().machine(2).has_kubelet = false;
    for model in [without_kubelet, deleted] {
        model.edit().api.delete("Node/node-2");
        model.settle();
        model.uninstall();
        model.wait_minutes(10);
        model.assert_all(Blocked, &["is uninstalled, and"]);
    }
}

#[test]
fn it_is_refused_while_a_unit_has_no_report() {
    let model = deployed();
    model.edit().etcds[0].delete("/charm/calico/units/calico/2");
    let failure = model.action(0, "uninstall", json!({})).failure.unwrap();
    assert!(failure.contains("no report from calico/2"), "{failure}");
}

#[test]
fn another_clusters_data_in_a_related_etcd_stays() {
    // Two unlocked datastores would break a promise that every step is checked for.
    let other = deployed();
    other.lock_datastore();
    let (model, theirs) = (deployed_on_kubernetes(), other.state().etcds[0].clone());
    let before = theirs.entries.len();
    model.add_etcd(theirs);
    model.wait_minutes(1);
    model.uninstall();
    model.wait_minutes(1);
    model.assert_all(Blocked, &["is uninstalled, and"]);
    assert_eq!(model.state().etcds[0].entries.len(), before);
}

#[test]
fn a_wireguard_device_goes_under_any_name() {
    let model = deployed();
    model.calicoctl(
        "FelixConfiguration",
        "default",
        json!({"wireguardInterfaceName": "wg.pods"}),
    );
    model
        .edit()
        .machine(0)
        .put("/sys/class/net/wg.pods/mtu", b"1440", 0o444);
    assert!(
        model
            .action(0, "uninstall", json!({}))
            .lines("machine")
            .contains(&"run ip link delete wg.pods")
    );
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn it_finishes_after_a_kill_or_a_change_of_leader_at_any_point() {
    for start in [deployed(), deployed_on_kubernetes()] {
        start.uninstall();
        let undisturbed = start.fork();
        let records = undisturbed.records_of(|| undisturbed.settle());
        let depose = |model: &Model, _: &Record| {
            model.edit().juju.elect(2);
            Interruption::None
        };
        for spring in [|_: &Model, _: &Record| Interruption::Kill, depose] {
            start.sweep(
                &records,
                |_, record| is_write(record),
                spring,
                |model| {
                    model.settle();
                    model.assert_uninstalled();
                },
            );
        }
    }
}
