//! Where images come from while `image-registry` is unset.

use std::collections::BTreeSet;

use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use calico_charm::juju::State::Active;
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::model::earlier::Earlier;
use crate::model::juju::Controller;
use crate::model::{Model, Unit};
use crate::operator::{deployed_as, fresh, fresh_as};

const DEFAULT: &str = "ghcr.io/canonical/cdk";
const RETIRING: &str = "rocks.canonical.com:443/cdk";
const MIRROR: &str = "mirror.example:5000/cdk";

impl Model {
    pub fn announce(&self, unit: Unit, registry: &str) {
        let mut state = self.edit();
        let relation = Controller::cni_relation(state.machines[&unit].role);
        let principal = state.juju.agents[&unit].principal.clone();
        let bag = Bag::from([("image-registry".into(), registry.into())]);
        state.juju.set_bag(relation, &principal, &bag);
    }

    /// Of every agent and of the policy controller.
    #[track_caller]
    fn assert_runs_from(&self, registry: &str) {
        self.assert_active();
        let state = self.state();
        let agents = state
            .machines
            .keys()
            .map(|unit| state.agent_on(*unit).unwrap());
        let images = agents
            .chain(state.pods.running.values())
            .map(|pod| pod.image());
        let found = BTreeSet::from_iter(images.map(|it| it.split_once("calico/").unwrap().0));
        assert_eq!(found, [&*format!("{registry}/")].into());
    }
}

fn a_new_cluster_goes_by_its_control_plane_wherever_the_leader_sits(flavor: Flavor) {
    for (of_control_plane, of_worker, expected) in [
        ("", "", DEFAULT),
        ("not a registry", "", DEFAULT),
        ("https://Mirror.example:5000/cdk/", "", MIRROR),
        (MIRROR, "an.earlier.example", MIRROR),
    ] {
        for leader in [0, 1] {
            let model = fresh_as(flavor, 3, leader, &[0, 1]);
            model.announce(0, of_control_plane);
            model.announce(1, of_worker);
            model.settle();
            model.assert_runs_from(expected);
            model.assert_settled();
        }
    }
}

#[test]
fn an_announcement_that_comes_late_counts_while_no_agent_has_started() {
    let model = fresh(3, 1, &[0, 1]);
    model.edit().pods.missing_images.insert(DEFAULT.into());
    model.settle();
    model.announce(0, MIRROR);
    model.settle();
    model.assert_runs_from(MIRROR);
}

fn a_running_cluster_moves_only_when_the_option_says_so(flavor: Flavor) {
    let model = deployed_as(flavor, 3, 0);
    model.announce(0, MIRROR);
    assert_eq!(model.writes_of(|| model.settle()), []);

    model.configure(json!({"image-registry": RETIRING}));
    let unset = || model.configure(json!({"image-registry": null}));
    assert_eq!(model.writes_of(unset), []);
    model.assert_runs_from(RETIRING);
    model.assert_all(
        Active,
        &["rocks.canonical.com retires", "set image-registry"],
    );

    model.configure(json!({"release": "v3.30.7"}));
    model.assert_runs_from(RETIRING);
    model.configure(json!({"image-registry": DEFAULT}));
    model.assert_runs_from(DEFAULT);
    assert!(!model.status(1).message.contains("retires"));
}

#[test]
fn unsetting_a_registry_that_does_not_answer_goes_back() {
    let model = deployed_as(Flavor::Calico, 3, 0);
    model.edit().pods.missing_images.insert(MIRROR.into());
    model.assert_no_restart(|| {
        model.configure(json!({"image-registry": MIRROR}));
        model.configure(json!({"image-registry": null}));
    });
    model.assert_runs_from(DEFAULT);
}

#[test]
fn a_takeover_keeps_the_registry_that_it_finds() {
    for (earlier, registry) in [
        (Earlier::Ops, RETIRING),
        (Earlier::Reactive, RETIRING),
        (Earlier::Stuck, RETIRING),
        (Earlier::Calico2, "quay.io"),
    ] {
        let model = fresh(3, 1, &[0, 1]);
        model.announce(0, MIRROR);
        let model = model.left_by(earlier);
        model.wait_minutes(1);
        model.assert_runs_from(registry);
    }
}

for_both_charms!(
    a_new_cluster_goes_by_its_control_plane_wherever_the_leader_sits,
    a_running_cluster_moves_only_when_the_option_says_so,
);
