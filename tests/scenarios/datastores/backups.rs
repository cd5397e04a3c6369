//! `create-backup` and `restore`, on both datastores.

use std::io::Read;

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::Blocked;
use calico_charm::remote::Fault;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::{Value, json};

use crate::inhabited::{ETCD, STORES, inhabited};
use crate::model::calico::key;
use crate::model::datastore::Store::Kubernetes;
use crate::model::effect::{Effect, Interruption};
use crate::model::{ActionResult, Model};
use crate::operator::{UNITS, deployed, deployed_as};

const FOLDER: &str = "/var/backups/calico-charm/calico/";

impl Model {
    pub(super) fn restore(&self, path: &str) -> ActionResult {
        let result = self.action(0, "restore", json!({"path": path}));
        self.settle();
        result
    }

    fn bytes_of(&self, path: &str) -> Vec<u8> {
        self.state().machines[&0]
            .file(path)
            .unwrap()
            .contents
            .to_vec()
    }

    fn backups(&self) -> Vec<String> {
        let state = self.state();
        let names = state.machines[&0].files.keys();
        names
            .filter_map(|path| Some(path.to_str()?.strip_prefix(FOLDER)?.into()))
            .collect()
    }
}

/// A backup's file with one piece of its text replaced.
fn edited(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    let (mut text, mut bytes) = (String::new(), Vec::new());
    GzDecoder::new(file).read_to_string(&mut text).unwrap();
    assert!(text.contains(old));
    let text = text.replacen(old, new, 1);
    GzEncoder::new(text.as_bytes(), Compression::fast())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

#[test]
fn a_backup_is_one_private_file_that_any_unit_takes_without_a_lock() {
    for store in STORES {
        let model = inhabited(store, &UNITS);
        let mut taken = ActionResult::default();
        let writes = model.writes_of(|| taken = model.action(2, "create-backup", json!({})));
        let path = taken.lines("path")[0];
        assert_eq!(
            writes,
            [crate::model::effect::Effect::WriteFile(path.into())]
        );
        assert_eq!(model.state().machines[&2].file(path).unwrap().mode, 0o600);
        let contents = taken.lines("contents");
        assert!(
            ["1 bgpfilters", "3 ipamhandles"]
                .iter()
                .all(|line| contents.contains(line)),
            "{contents:?}"
        );
        assert_ne!(
            model.action(2, "create-backup", json!({})).lines("path"),
            [path]
        );
    }
}

#[test]
fn lost_data_comes_back_with_the_addresses_of_the_pods_that_run_now() {
    for store in STORES {
        let model = inhabited(store, &UNITS);
        let (contents, path) = (model.contents(), model.back_up());
        model.start_tenants("young");
        model.edit().delete_tenant(2, "old-2").unwrap();
        model.edit().lose_calico();
        // The charm has meanwhile made anew what the options define.
        model.update_status();
        assert_eq!(model.restore(&path).failure, None);
        model.assert_whole(store, &contents);
        let range = "192.168.0.0/16".parse().unwrap();
        assert_eq!(model.state().live().addresses_in(range), 5);
        model.assert_settled();
    }
}

#[test]
fn a_backup_of_one_datastore_is_restored_on_the_other() {
    for from in STORES {
        let model = inhabited(from, &UNITS);
        let (contents, path) = (model.contents(), model.back_up());
        model.move_to(from.other());
        model.edit().lose_calico();
        model.hook(0, "update-status");
        assert_eq!(model.restore(&path).failure, None);
        model.assert_whole(from.other(), &contents);
    }
}

#[test]
fn etcd_with_no_key_at_all_is_restored() {
    let model = inhabited(ETCD, &UNITS);
    let (contents, path) = (model.contents(), model.back_up());
    model.edit().etcds[0].entries.clear();
    assert_eq!(model.restore(&path).failure, None);
    model.update_status();
    model.assert_whole(ETCD, &contents);
}

#[test]
fn a_dry_run_lists_what_a_restore_does_and_the_previous_state_undoes_that() {
    for store in STORES {
        let model = inhabited(store, &UNITS);
        let (then, path) = (model.contents(), model.back_up());
        model.edit_calico(|calico| calico.delete(&key("BGPFilter", "quiet")));
        model.calicoctl("GlobalNetworkPolicy", "default.deny", json!({"order": 11}));
        model.calicoctl("GlobalNetworkSet", "new", json!({"nets": []}));
        let now = model.contents();

        let mut dry = ActionResult::default();
        let params = json!({"path": format!(" '{path}'\n"), "dry-run": true});
        assert_eq!(
            model.writes_of(|| dry = model.action(0, "restore", params)),
            []
        );
        assert_eq!(
            ["create", "change", "delete", "rebuild"].map(|key| dry.lines(key).concat()),
            [
                "bgpfilters/quiet",
                "globalnetworkpolicies/default.deny",
                "globalnetworksets/new",
                ""
            ]
        );
        let restored = model.restore(&path);
        model.assert_whole(store, &then);
        model.restore(restored.lines("previous-state")[0]);
        model.assert_whole(store, &now);
    }
}

#[test]
fn a_file_that_cannot_be_trusted_changes_nothing() {
    let model = inhabited(ETCD, &UNITS);
    let good = model.bytes_of(&model.back_up());
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    for (file, says) in [
        (Vec::new(), "no backup"),
        (b"cidr: 10.0.0.0/8".to_vec(), "no backup"),
        (good[..good.len() - 1].to_vec(), "damaged"),
        (flipped, "damaged"),
        (edited(&good, "Reject", "Accept"), "checksum"),
        (
            edited(&good, r#""version":1"#, r#""version":2"#),
            "format 2",
        ),
    ] {
        model.edit().machine(0).put("/root/backup", &file, 0o600);
        let writes = model.writes_of(|| {
            let refusal = model.restore("/root/backup").failure.unwrap();
            assert!(
                refusal.contains(says) && refusal.contains("Nothing was changed"),
                "{refusal}"
            );
        });
        assert_eq!(writes, []);
    }
    for path in ["/root/absent", "backup", ""] {
        let refusal = model.restore(path).failure.unwrap();
        assert!(refusal.contains("no file"), "{refusal}");
    }
}

#[test]
fn another_clusters_backup_is_taken_only_for_a_rebuilt_cluster() {
    let old = inhabited(ETCD, &UNITS);
    let (file, model) = (old.bytes_of(&old.back_up()), deployed());
    let other = json!({"metadata": {"uid": "another"}});
    model.edit().api.merge("Namespace/kube-system", &other);
    model.edit().machine(0).put("/root/backup", &file, 0o600);
    let refusal = model.restore("/root/backup").failure.unwrap();
    assert!(refusal.contains("rebuilt=true"), "{refusal}");
    assert_eq!(model.spec("BGPFilter", "quiet"), Value::Null);

    let pool = model.spec("IPPool", "ipv4");
    let result = model.action(
        0,
        "restore",
        json!({"path": "/root/backup", "rebuilt": true}),
    );
    assert!(
        result.lines("notes").concat().contains("no such node"),
        "{result:?}"
    );
    model.update_status();
    model.assert_active();
    assert_eq!(
        model.spec("BGPFilter", "quiet"),
        old.spec("BGPFilter", "quiet")
    );
    // This cluster's options still decide.
    assert_eq!(model.spec("IPPool", "ipv4"), pool);
    assert_eq!(model.names("BGPPeer"), [""; 0]);
}

#[test]
fn neither_a_lock_nor_an_operation_is_restored_and_an_operators_lock_stays() {
    let model = inhabited(ETCD, &UNITS);
    let contents = model.contents();
    model.begin_move(ETCD.other());
    model.lock_datastore();
    let path = model.back_up();
    assert_eq!(model.begin_move(ETCD).failure, None);

    assert!(model.restore(&path).lines("result")[0].contains("stays locked"));
    model.assert_all(Blocked, &["locked", "upgrade-complete"]);
    model.action(0, "upgrade-complete", json!({}));
    model.restore(&path);
    model.idle(10);
    model.assert_whole(ETCD, &contents);
}

#[test]
fn a_pool_that_is_in_use_outlasts_a_restore() {
    let model = inhabited(ETCD, &UNITS);
    let path = model.back_up();
    model.configure(json!({"cidr": "10.42.0.0/16"}));
    model.start_tenants("young");
    let pools = model.specs("IPPool");
    assert_eq!(model.restore(&path).failure, None);
    assert_eq!(model.specs("IPPool"), pools);
    assert_eq!(model.state().stray_tenant(), None);
    model.assert_active();
}

#[test]
fn two_pods_with_one_address_are_named() {
    let model = inhabited(ETCD, &UNITS);
    let path = model.back_up();
    model.edit().etcds[0]
        .entries
        .retain(|key, _| !key.contains("/ipam/"));
    model.edit().start_tenant(0, "twin").unwrap();
    let notes = model.restore(&path).lines("notes").concat();
    assert!(
        notes.contains("old-0 shares 192.168.0.0 with default/twin"),
        "{notes}"
    );
}

#[test]
fn a_pod_that_is_said_to_have_no_sandbox_keeps_the_address_that_it_shows() {
    for store in STORES {
        let model = inhabited(store, &UNITS);
        let (contents, path) = (model.contents(), model.back_up());
        let conditions = json!([{"type": "PodReadyToStartContainers", "status": "False"}]);
        let status = json!({"status": {"conditions": conditions}});
        model.edit().api.merge("Pod.default/old-1", &status);
        model.edit().lose_calico();
        model.update_status();
        assert_eq!(model.restore(&path).failure, None);
        model.assert_whole(store, &contents);
    }
}

#[test]
fn a_pod_that_starts_as_a_restore_begins_keeps_its_address() {
    for store in STORES {
        let model = inhabited(store, &UNITS);
        let path = model.back_up();
        // A leaked address gives the restore something to write in that node's block.
        model.edit().start_tenant(0, "gone").unwrap();
        model.edit().api.delete("Pod.default/gone");
        let _trap = model.after_effect(
            |at| matches!(&at.effect, Effect::WriteFile(path) if path.contains("-before-restore")),
            |model, _| {
                model.edit().start_tenant(0, "late").unwrap();
                Interruption::None
            },
        );
        assert_eq!(model.restore(&path).failure, None);
        assert!(!model.object("Pod.default/late").is_null());
        assert_eq!(model.state().stray_tenant(), None);
    }
}

#[test]
fn what_the_options_have_dropped_since_does_not_come_back() {
    let model = inhabited(ETCD, &UNITS);
    model.configure(json!({
        "route-reflector-cluster-ids": "{1: 224.0.0.1}",
        "unit-as-numbers": "{2: 64602}",
        "unit-bgp-peers": "{2: [{address: 10.0.0.2, as-number: 64700}]}",
    }));
    assert_eq!(model.node_bgp(2)["asNumber"], 64602);
    let path = model.back_up();
    model.configure(json!({"route-reflector-cluster-ids": "{}", "unit-as-numbers": "{}", "unit-bgp-peers": "{}"}));
    let contents = model.contents();
    assert_eq!(model.restore(&path).failure, None);
    model.assert_whole(ETCD, &contents);
}

#[test]
fn a_tier_that_calico_has_made_since_stays() {
    let model = inhabited(ETCD, &UNITS);
    let path = model.back_up();
    for name in ["adminnetworkpolicy", "mine"] {
        model.edit_calico(|etcd| etcd.save("Tier", name, &json!({"spec": {"order": 1000}})));
    }
    assert_eq!(model.restore(&path).lines("delete"), ["tiers/mine"]);
}

/// It has lost a policy and an allocation, and a webhook refuses this kind.
fn with_a_stuck_restore(refused: &str) -> (Model, ActionResult) {
    let model = inhabited(Kubernetes, &UNITS);
    let path = model.back_up();
    model.edit().lose_calico();
    model.update_status();
    let refusal = Fault::Rejected("a webhook denies it".into());
    model.edit().api.refusals.insert(refused.into(), refusal);
    let result = model.restore(&path);
    model.wait_minutes(10);
    model.assert_status(0, Blocked, &["locked", "a webhook denies it"]);
    (model, result)
}

#[test]
fn force_ends_a_restore_that_is_stuck_but_not_before_the_addresses_are_right() {
    let complete =
        |model: &Model, force| model.action(0, "upgrade-complete", json!({"force": force}));
    let (model, _) = with_a_stuck_restore("CalicoIPAMBlock");
    assert!(
        complete(&model, true)
            .failure
            .unwrap()
            .contains("rebuild the addresses")
    );
    assert!(model.is_locked());

    let (model, _) = with_a_stuck_restore("CalicoGlobalNetworkPolicy");
    assert!(
        complete(&model, false)
            .failure
            .unwrap()
            .contains("a restore has not ended")
    );
    assert_eq!(complete(&model, true).failure, None);
    model.wait_minutes(1);
    assert!(!model.is_locked());
    assert_eq!(model.state().stray_tenant(), None);
}

#[test]
fn a_second_restore_that_is_cut_short_keeps_the_lock_for_a_third() {
    let (model, first) = with_a_stuck_restore("CalicoGlobalNetworkPolicy");
    let path = first.lines("previous-state")[0];
    let trap = model.after_effect(
        |at| format!("{:?}", at.effect).contains("calico-charm.datastore"),
        |_, _| Interruption::Kill,
    );
    model.restore(path);
    drop(trap);
    model.wait_minutes(10);
    model.assert_status(0, Blocked, &["locked", "run restore again"]);
    assert_eq!(model.restore(path).failure, None);
    assert!(!model.is_locked());
}

#[test]
fn a_new_release_is_preceded_by_a_backup_and_only_the_last_of_those_stay() {
    let model = deployed();
    assert_eq!(model.backups(), [""; 0]);
    let own = model.back_up();
    model.configure(json!({"image-registry": "registry.example/cdk"}));
    assert_eq!(model.backups().len(), 1);
    for patch in 0..7 {
        model.configure(json!({"release": format!("v3.30.{patch}")}));
    }
    let all = model.backups();
    assert_eq!(all.len(), 6, "{all:?}");
    assert!(
        own.ends_with(&all[0]) && all[5].ends_with("-before-v3.30.6.json.gz"),
        "{all:?}"
    );
}

#[test]
fn canal_is_restored_too() {
    let model = deployed_as(Flavor::Canal, 3, 0);
    model.calicoctl("GlobalNetworkPolicy", "default.deny", json!({"order": 10}));
    let (contents, path) = (model.contents(), model.back_up());
    model.edit().lose_calico();
    assert_eq!(model.restore(&path).failure, None);
    model.update_status();
    model.assert_active();
    assert_eq!(model.contents(), contents);
}
