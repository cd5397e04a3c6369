//! Stored flags are a cache: what is lost is rebuilt, and what has drifted is put right.

use calico_charm::juju::State::Blocked;
use calico_charm::paths::{ETCD_KEY, UnitFiles};
use serde_json::json;

use crate::model::calico::key;
use crate::model::effect::Effect;
use crate::model::juju::unit_name;
use crate::model::{Model, Unit};
use crate::operator::{AGENT, JUJU_VERSIONS, UNITS, deployed, deployed_on};
use crate::promises::{CONTROLLER, concerns_only_the_timer};

fn store(unit: Unit) -> std::path::PathBuf {
    UnitFiles::of(&unit_name(unit).parse().unwrap()).store()
}

impl Model {
    pub fn replace_stores(&self, contents: Option<&[u8]>) {
        for unit in UNITS {
            match contents {
                Some(contents) => self.edit().machine(unit).put(store(unit), contents, 0o600),
                None => self.edit().machine(unit).remove(store(unit)),
            }
        }
    }
}

#[test]
fn a_lost_or_unreadable_store_is_rebuilt_and_nothing_restarts() {
    let whole = deployed().state().machines[&0].text(store(0)).unwrap();
    let newer = br#"{"version":99,"flags":{"calico.cni.configured":{"other":"meaning"}}}"#;
    let truncated = &whole.as_bytes()[..whole.len() / 2];
    for contents in [
        None,
        Some(&b""[..]),
        Some(b"\xff\0garbage"),
        Some(truncated),
        Some(newer),
    ] {
        let model = deployed();
        model.replace_stores(contents);
        let mut writes = model.writes_of(|| model.update_status());
        // Juju has no way to read the workload version back.
        writes.retain(|at| !matches!(at, Effect::WorkloadVersion(_)));
        writes.retain(|effect| !concerns_only_the_timer(effect));
        assert_eq!(writes, []);
        model.assert_active();
        model.assert_settled();
    }
}

#[test]
fn a_new_leader_does_not_redeploy_the_controller_but_repairs_it() {
    for juju in JUJU_VERSIONS {
        let model = deployed_on(juju, 1);
        model.edit().juju.elect(0);
        let mut writes = model.writes_of(|| model.settle());
        writes.retain(|at| !matches!(at, Effect::WorkloadVersion(_)));
        assert_eq!(writes, []);

        model.edit().api.delete(CONTROLLER);
        assert_eq!(model.restarts_of(|| model.update_status()), [CONTROLLER]);
        model.assert_active();
    }
}

#[test]
fn lost_leader_data_is_rebuilt_from_the_cluster() {
    let model = deployed();
    let before = std::mem::take(&mut model.edit().juju.leader_settings);
    let writes = model.writes_of(|| model.update_status());
    assert!(
        writes.iter().all(|at| matches!(at, Effect::LeaderSet(_))),
        "{writes:?}"
    );
    assert_eq!(model.state().juju.leader_data(), before);
}

#[test]
fn any_deleted_object_comes_back() {
    let start = deployed();
    let paths: Vec<String> = start.state().api.paths().cloned().collect();
    let made_by_kubernetes = [
        "Pod/",
        "Node/",
        "ControllerRevision/",
        "Namespace/default",
        "Namespace/kube-system",
    ];
    let is_ours = |path: &&String| !made_by_kubernetes.iter().any(|at| path.starts_with(at));
    for path in paths.iter().filter(is_ours) {
        let model = start.fork();
        model.edit().api.delete(path);
        let writes = model.writes_of(|| drop(model.hook(0, "update-status")));
        let applied = writes.iter().filter(|at| matches!(at, Effect::Apply(_)));
        // A namespace takes its policy with it.
        let policy = path
            .starts_with("Namespace/")
            .then_some("NetworkPolicy.calico-probe/allow-probes");
        let expected = Vec::from_iter(
            [&**path]
                .into_iter()
                .chain(policy)
                .map(|at| Effect::Apply(at.into())),
        );
        assert!(applied.eq(&expected), "{path}: {writes:?}");
    }
}

#[test]
fn an_edit_is_undone_and_an_addition_survives() {
    let model = deployed();
    let image = model.object(AGENT)["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let (variable, toleration) = (json!({"name": "TZ", "value": "UTC"}), json!({"key": "gpu"}));
    model.edit().api.update(AGENT, |object| {
        let pod = &mut object["spec"]["template"]["spec"];
        pod["containers"][0]["image"] = "elsewhere/node:v3.20.0".into();
        pod["containers"][0]["env"]
            .as_array_mut()
            .unwrap()
            .push(variable.clone());
        pod["tolerations"]
            .as_array_mut()
            .unwrap()
            .push(toleration.clone());
    });
    model.hook(0, "update-status");
    let pod = &model.object(AGENT)["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], image);
    assert!(
        pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .contains(&variable)
    );
    assert!(pod["tolerations"].as_array().unwrap().contains(&toleration));
    model.settle();
    model.assert_settled();
}

#[test]
fn a_unit_puts_back_its_own_key_node_and_label() {
    let model = deployed();
    let key_before = model.state().machines[&1].text(ETCD_KEY);
    model.edit().machine(1).put(ETCD_KEY, b"damaged", 0o644);
    model.edit().etcds[0].delete(&key("Node", "node-1"));
    model.label_node(1, json!({"calico.charm/agent": null}));
    model.update_status();
    model.assert_active();
    assert_eq!(model.state().machines[&1].text(ETCD_KEY), key_before);
    assert_eq!(model.node_bgp(1)["ipv4Address"], "10.0.0.11/24");
}

#[test]
fn a_repair_needs_no_hook_is_logged_and_pauses_when_it_keeps_being_undone() {
    let model = deployed();
    let delete = |minutes| {
        model.edit().api.delete(AGENT);
        model.idle(minutes);
        !model.object(AGENT).is_null()
    };
    assert_eq!([0; 5].map(delete), [true, true, true, true, false]);
    assert!(
        model
            .state()
            .juju
            .log
            .iter()
            .any(|line| line.contains("deploy-agent: repairing"))
    );
    model.assert_status(
        0,
        Blocked,
        &["keeps being undone", "DaemonSet/kube-system/calico-node"],
    );
    assert!(delete(10));
    model.assert_active();
}
