//! `show-state`, and the actions that the Python charm had.

use serde_json::json;

use crate::model::archives::plugins;
use crate::model::effect::Effect;
use crate::model::{ActionResult, Model};
use crate::operator::{AGENT, deployed, fresh};
use crate::promises::CONTROLLER;

const CONFIG_MAP: &str = "ConfigMap/calico-config";

impl ActionResult {
    #[track_caller]
    pub fn lines(&self, key: &str) -> Vec<&str> {
        assert_eq!(self.failure, None);
        self.values
            .get(key)
            .map_or("", String::as_str)
            .lines()
            .collect()
    }
}

/// One object missing, one changed, one of ours that is obsolete, and one of somebody else's.
fn drifted() -> Model {
    let model = deployed();
    let labels = model.object(CONFIG_MAP)["metadata"]["labels"].clone();
    let mut state = model.edit();
    state.api.delete(CONTROLLER);
    state
        .api
        .merge(CONFIG_MAP, &json!({"data": {"veth_mtu": "1"}}));
    state.api.merge(
        "ConfigMap/obsolete",
        &json!({"metadata": {"labels": labels}}),
    );
    state.api.merge("ConfigMap/coredns", &json!({"data": {}}));
    drop(state);
    model
}

#[test]
fn list_versions_gives_what_the_release_option_takes() {
    let result = deployed().action(1, "list-versions", json!({}));
    let versions = result.lines("calico-versions");
    assert!(versions.contains(&"v3.29.3"));
    let mirrored = result.lines("mirrored-by-canonical");
    assert_eq!(
        mirrored,
        ["v3.29.3", "v3.27.4", "v3.25.1", "v3.21.4", "v3.10.1"]
    );
    assert!(result.values["other-versions"].contains("image-registry"));
    for release in [versions[0], versions[versions.len() - 1]] {
        // A cluster of its own for each, as no release goes back to an earlier one.
        let model = fresh(3, 0, &[0, 1]);
        model.edit().juju.attach("calico", &plugins());
        model.configure(json!({"release": release}));
        model.assert_active();
        assert!(
            model
                .state()
                .agent_on(1)
                .unwrap()
                .image()
                .ends_with(release)
        );
    }
}

#[test]
fn list_resources_sorts_objects_and_changes_nothing() {
    let model = drifted();
    let records = model.records_of(|| {
        let result = model.action(1, "list-resources", json!({}));
        assert_eq!(
            result.lines("calico-missing"),
            ["Deployment/kube-system/calico-kube-controllers"]
        );
        assert_eq!(
            result.lines("calico-extra"),
            ["ConfigMap/kube-system/obsolete"]
        );
        let correct = result.lines("calico-correct");
        assert!(correct.contains(&"ClusterRole/calico-node"));
        assert!(!correct.contains(&"ConfigMap/kube-system/calico-config"));

        let result = model.action(
            0,
            "list-resources",
            json!({"resources": "daemonset Secret"}),
        );
        assert_eq!(result.values.len(), 1);
        assert_eq!(
            result.lines("calico-correct"),
            [
                "DaemonSet/kube-system/calico-node",
                "Secret/kube-system/calico-etcd-secrets"
            ]
        );
    });
    assert!(records.is_empty(), "{records:#?}");
}

#[test]
fn sync_resources_puts_back_what_the_hooks_made_within_its_filter() {
    let model = drifted();
    let sync = |kinds: &str| model.action(0, "sync-resources", json!({"resources": kinds}));
    let applied = |kinds: &str| {
        let mut writes = model.writes_of(|| assert_eq!(sync(kinds).failure, None));
        writes.retain(|at| !matches!(at, Effect::LeaderSet(_)));
        writes
    };
    assert_eq!(applied("ConfigMap"), [Effect::Apply(CONFIG_MAP.into())]);
    assert_eq!(applied(""), [Effect::Apply(CONTROLLER.into())]);
    assert_eq!(
        model.object(CONFIG_MAP)["data"],
        deployed().object(CONFIG_MAP)["data"]
    );
    assert_eq!(
        model.object(CONTROLLER)["spec"],
        deployed().object(CONTROLLER)["spec"]
    );
}

#[test]
fn scrub_resources_deletes_only_what_is_ours_and_obsolete() {
    let model = drifted();
    let mut writes = model.writes_of(|| {
        assert_eq!(model.action(0, "scrub-resources", json!({})).failure, None);
    });
    writes.retain(|at| !matches!(at, Effect::LeaderSet(_)));
    assert_eq!(writes, [Effect::Delete("ConfigMap/obsolete".into())]);
}

#[test]
fn a_follower_is_sent_to_the_leader() {
    let model = drifted();
    for action in ["sync-resources", "scrub-resources"] {
        assert!(
            model
                .action(1, action, json!({}))
                .failure
                .unwrap()
                .contains("leader")
        );
    }
}

#[test]
fn an_outage_fails_an_action_and_deletes_nothing() {
    let model = drifted();
    model.edit().api.outage = Some(crate::status::down());
    for action in [
        "list-resources",
        "sync-resources",
        "scrub-resources",
        "plan",
    ] {
        let failure = model.action(0, action, json!({})).failure.unwrap();
        assert!(failure.contains("Kubernetes"), "{action}: {failure}");
    }

    // Not knowing what is expected must not make everything look obsolete.
    let model = deployed();
    model.edit().juju.unrelate("etcd");
    model.settle();
    model.action(0, "scrub-resources", json!({}));
    assert!(!model.object(AGENT).is_null());
}

#[test]
fn show_state_gives_flags_of_all_three_kinds_and_changes_nothing() {
    let model = deployed();
    for unit in [0, 1] {
        let records = model.records_of(|| {
            let result = model.action(unit, "show-state", json!({}));
            assert!(
                result
                    .lines("flags.observed")
                    .contains(&"calico.datastore.ready: set")
            );
            assert!(
                result
                    .lines("flags.unit")
                    .contains(&"calico.cni.configured: set")
            );
            assert!(
                result
                    .lines("flags.leader")
                    .contains(&"calico.npc.deployed: set")
            );
        });
        assert!(records.is_empty(), "{records:#?}");
    }
}

#[test]
fn show_state_says_what_handlers_wait_for() {
    let model = fresh(3, 0, &[0]);
    model.edit().juju.unrelate("etcd");
    model.settle();
    let result = model.action(0, "show-state", json!({}));
    assert!(
        result
            .lines("flags.observed")
            .contains(&"etcd.available: clear")
    );
    let waiting = result.lines("waiting");
    assert!(
        waiting
            .iter()
            .any(|line| line.contains("calico.datastore.available")),
        "{waiting:?}"
    );
}
