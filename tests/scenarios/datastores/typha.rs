//! Typha: when it starts, how the agents turn to it and from it, and its certificates.

use calico_charm::juju::State::{Active, Blocked, Waiting};
use serde_json::json;

use crate::inhabited::{ETCD, STORES, inhabited};
use crate::model::Model;
use crate::model::effect::{Effect, Interruption};
use crate::operator::{AGENT, UNITS, deployed, deployed_on_kubernetes, shared};

const TYPHA: &str = "Deployment/calico-typha";

fn with_typha() -> Model {
    shared("with typha".into(), || {
        let model = deployed_on_kubernetes();
        model.configure(json!({"typha": "on"}));
        model
    })
}

impl Model {
    fn agents_on_typha(&self) -> usize {
        let state = self.state();
        let is_there = |name| {
            state
                .api
                .get(&format!("Pod/{name}"))
                .is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        };
        let agents = state
            .pods
            .running
            .iter()
            .filter_map(|(name, pod)| is_there(name).then_some(pod));
        agents
            .filter(|agent| agent.var("FELIX_TYPHAK8SSERVICENAME") == "calico-typha")
            .count()
    }

    fn things_of_typhas(&self) -> Vec<String> {
        let state = self.state();
        state
            .api
            .paths()
            .filter(|path| path.contains("typha"))
            .cloned()
            .collect()
    }

    /// Nodes that the DaemonSet counts, up to `size`. Only the leader runs hooks, to save time.
    fn grow_to(&self, size: u32) {
        let present = self.state().machines.len() as u32;
        for unit in present..size {
            self.add_unit(unit);
            self.settle_kubernetes();
            self.label_node(unit, json!({"calico.charm/agent": "daemonset"}));
            self.edit().juju.agents.get_mut(&unit).unwrap().busy = true;
        }
        self.settle_kubernetes();
        for _ in 0..4 {
            self.hook(0, "tick");
            self.settle_kubernetes();
        }
    }
}

#[test]
fn agents_turn_to_it_when_it_is_ready_and_leave_it_before_it_goes() {
    let model = deployed_on_kubernetes();
    model.edit().pods.unready_images.insert("typha".into());
    assert!(
        !model
            .restarts_of(|| model.configure(json!({"typha": "ON"})))
            .contains(&AGENT.into())
    );
    model.assert_status(0, Waiting, &["calico-typha"]);
    model.edit().pods.unready_images.clear();
    model.update_status();
    model.assert_all(Active, &["Ready"]);
    assert_eq!(
        (
            model.agents_on_typha(),
            &model.object(TYPHA)["spec"]["replicas"]
        ),
        (3, &json!(2))
    );
    model.assert_settled();

    let _trap = model.after_effect(
        |at| at.effect == Effect::Delete(TYPHA.into()),
        |model, _| {
            assert_eq!(model.agents_on_typha(), 0);
            Interruption::Kill
        },
    );
    model.configure(json!({"typha": "off"}));
    model.assert_all(Active, &["Ready"]);
    assert_eq!(model.things_of_typhas(), [""; 0]);
}

#[test]
fn the_turn_to_it_is_a_guarded_rollout() {
    let model = deployed_on_kubernetes();
    model.configure(json!({"typha": "on", "pause-after-unit-refresh": "first"}));
    assert_eq!(model.agents_on_typha(), 1);
    model.resume();
    assert_eq!(model.agents_on_typha(), 3);
}

#[test]
fn it_starts_above_fifty_nodes_and_then_stays() {
    let model = deployed_on_kubernetes();
    model.grow_to(50);
    assert_eq!(model.things_of_typhas(), [""; 0]);

    let without_image = model.fork();
    without_image
        .edit()
        .pods
        .missing_images
        .insert("typha".into());
    without_image.grow_to(51);
    assert_eq!(
        without_image.things_of_typhas(),
        ["ConfigMap/calico-charm.typha"]
    );
    let remarks = without_image.action(0, "diagnose", json!({}));
    assert!(
        format!("{remarks:?}").contains("Running without Typha"),
        "{remarks:?}"
    );

    model.grow_to(51);
    assert_eq!(model.object(TYPHA)["spec"]["replicas"], 3);
    (3..51).for_each(|unit| model.edit().remove_machine(unit));
    model.update_status();
    assert_eq!(model.agents_on_typha(), 3);
}

#[test]
fn an_image_that_cannot_be_had_leaves_no_failing_pod_and_is_tried_again() {
    let model = deployed_on_kubernetes();
    model.edit().pods.missing_images.insert("typha".into());
    model.configure(json!({"typha": "on"}));
    assert_eq!(model.things_of_typhas(), ["ConfigMap/calico-charm.typha"]);
    model.assert_status(0, Waiting, &["calico/typha:v3.29.3", "cannot be had"]);
    model.assert_status(1, Active, &[]);
    model.edit().pods.missing_images.clear();
    model.wait_minutes(3);
    assert_eq!(model.agents_on_typha(), 3);
    model.assert_all(Active, &["Ready"]);
}

#[test]
fn a_release_waits_for_typhas_image_and_typha_goes_first() {
    let model = with_typha();
    model
        .edit()
        .pods
        .missing_images
        .insert("typha:v3.30.7".into());
    model.configure(json!({"release": "v3.30.7"}));
    model.assert_releases(&["v3.29.3"; 3]);
    assert!(
        model.status(0).message.contains("typha:v3.30.7"),
        "{:?}",
        model.status(0)
    );
    model.edit().pods.missing_images.clear();
    let start = model.state().pods.made.len();
    model.wait_minutes(3);
    model.assert_releases(&["v3.30.7"; 3]);
    let made = model.state().pods.made[start..].to_vec();
    assert!(
        made.iter().rposition(|owner| owner == TYPHA)
            < made.iter().position(|owner| owner == AGENT),
        "{made:?}"
    );
    assert!(made.contains(&TYPHA.into()));
}

#[test]
fn no_unit_is_active_once_typha_has_failed_and_off_is_the_way_out() {
    let model = with_typha();
    model.edit().pods.unready_images.insert("typha".into());
    model.wait_minutes(0);
    model.wait_minutes(20);
    model.assert_all(Blocked, &["typha"]);
    model.configure(json!({"typha": "off"}));
    model.assert_all(Active, &["Ready"]);
}

#[test]
fn certificates_are_renewed_under_the_same_authority_long_before_they_expire() {
    let model = with_typha();
    let certificates = || {
        ["ca", "server", "client"].map(|name| {
            model
                .state()
                .api
                .secret(&format!("calico-typha-{name}"), "tls.crt")
                .unwrap()
        })
    };
    let (first, day) = (certificates(), 24 * 60);
    model.assert_no_restart(|| model.wait_minutes(500 * day));
    assert_eq!(certificates(), first);
    let restarts = model.restarts_of(|| model.wait_minutes(60 * day));
    let renewed = certificates();
    assert_eq!(
        [0, 1, 2].map(|at| renewed[at] == first[at]),
        [true, false, false]
    );
    assert_eq!(restarts, [TYPHA]);
    model.assert_all(Active, &["Ready"]);
}

#[test]
fn any_deleted_part_of_it_comes_back() {
    for path in with_typha().things_of_typhas() {
        let model = with_typha();
        model.edit().api.delete(&path);
        model.update_status();
        model.assert_all(Active, &["Ready"]);
        assert_eq!(
            model.things_of_typhas().len(),
            with_typha().things_of_typhas().len(),
            "{path}"
        );
        assert_eq!(model.agents_on_typha(), 3);
    }
}

#[test]
fn on_etcd_it_waits_for_the_move_and_each_agent_restarts_once() {
    let model = deployed();
    model.assert_no_restart(|| model.configure(json!({"typha": "on"})));
    let model = inhabited(ETCD, &UNITS);
    model.configure(json!({"typha": "on"}));
    for (to, on_typha) in [(STORES[1], 3), (ETCD, 0)] {
        let restarts = model.restarts_of(|| model.move_to(to));
        assert_eq!(restarts.iter().filter(|owner| *owner == AGENT).count(), 3);
        assert_eq!(model.agents_on_typha(), on_typha);
        model.assert_active();
    }
    assert_eq!(model.things_of_typhas(), [""; 0]);
}

#[test]
fn under_auto_its_deployment_comes_back_in_a_small_cluster_too() {
    let model = with_typha();
    model.configure(json!({"typha": "auto"}));
    model.edit().api.delete(TYPHA);
    model.update_status();
    assert!(!model.object(TYPHA).is_null());
    assert_eq!(model.agents_on_typha(), 3);
}
