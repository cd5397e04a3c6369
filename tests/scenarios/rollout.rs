//! A change reaches the agents one node at a time, and stops at the first that it breaks.

use calico_charm::juju::State::{Active, Blocked, Maintenance};
use serde_json::json;

use crate::model::effect::{Effect, Interruption, Record};
use crate::model::{Model, Unit};
use crate::operator::{AGENT, UNITS, deployed, deployed_on, fresh};
use crate::promises::{is_shared_write, trace};

const OLD: &str = "v3.29.3";
const NEW: &str = "v3.30.7";

impl Model {
    /// The tag of each machine's agent.
    pub fn releases(&self) -> Vec<String> {
        let state = self.state();
        let tag = |unit: &Unit| Some(state.agent_on(*unit)?.image().rsplit(':').next()?.into());
        let machines = state.machines.keys();
        machines.map(|unit| tag(unit).unwrap_or_default()).collect()
    }

    #[track_caller]
    pub fn assert_releases(&self, expected: &[&str]) {
        assert_eq!(self.releases(), expected, "{}", trace(&self.state()));
    }

    pub fn resume(&self) {
        assert_eq!(self.action(0, "resume-refresh", json!({})).failure, None);
        self.settle();
    }

    fn agents_made_by(&self, act: impl FnOnce()) -> usize {
        let owners = self.restarts_of(act);
        owners.iter().filter(|owner| *owner == AGENT).count()
    }
}

fn stops_an_agent(record: &Record) -> bool {
    matches!(&record.effect, Effect::Delete(path) if path.starts_with("Pod/calico-node-"))
}

#[test]
fn every_node_has_the_images_before_one_goes_first() {
    let model = deployed();
    let _trap = model.after_effect(stops_an_agent, |model, _| {
        for machine in model.state().machines.values() {
            let new = machine.pod_images.iter().filter(|at| at.ends_with(NEW));
            assert_eq!(new.count(), 3, "{:?}", machine.pod_images);
        }
        Interruption::None
    });
    let made = model.agents_made_by(|| model.configure(json!({"release": NEW})));
    assert_eq!(made, 3);
    model.assert_releases(&[NEW; 3]);
    model.assert_active();
    model.assert_settled();
    let tells_progress = |record: &Record| matches!(&record.effect, Effect::Status(_, status) if status.message.contains("Upgrading to v3.30.7: 1 of 3 nodes"));
    assert!(model.state().journal.iter().any(tells_progress));
}

#[test]
fn an_image_that_one_node_cannot_have_stops_no_agent_anywhere() {
    let model = deployed();
    model.edit().machine(2).reaches_registry = false;
    model.assert_no_restart(|| {
        model.configure(json!({"release": NEW}));
        model.wait_minutes(60);
        model.assert_status(0, Blocked, &["node-2", NEW]);
        model.configure(json!({"release": ""}));
    });
    model.assert_active();
    model.assert_settled();
}

#[test]
fn a_broken_release_stops_one_agent_and_setting_the_option_back_mends_it() {
    for crashes in [true, false] {
        let model = deployed();
        let image = format!("node:{NEW}");
        match crashes {
            true => model.edit().pods.crashing_images.insert(image),
            false => model.edit().pods.unready_images.insert(image),
        };
        model.configure(json!({"release": NEW}));
        model.wait_minutes(60);
        model.assert_releases(&[NEW, OLD, OLD]);
        model.assert_status(0, Blocked, &["halted", "node-0", "release=v3.29.3"]);
        for action in ["resume-refresh", "pre-refresh-check"] {
            assert!(model.action(0, action, json!({})).failure.is_some());
        }

        let made = model.agents_made_by(|| model.configure(json!({"release": OLD})));
        assert_eq!(made, 1);
        model.assert_releases(&[OLD; 3]);
        model.assert_active();
        model.assert_settled();
    }
}

#[test]
fn an_operator_can_go_on_past_a_node_that_fails() {
    let model = deployed();
    model.edit().machine(0).agent_crashes = true;
    model.configure(json!({"release": NEW}));
    model.assert_releases(&[NEW, OLD, OLD]);
    let regardless = json!({"check-health-of-refreshed-units": false});
    assert_eq!(model.action(0, "resume-refresh", regardless).failure, None);
    model.settle();
    model.assert_releases(&[NEW; 3]);
}

#[test]
fn a_pause_after_the_first_holds_until_the_leader_resumes() {
    let model = deployed();
    assert!(
        model
            .action(0, "resume-refresh", json!({}))
            .failure
            .is_some()
    );
    model.configure(json!({"release": NEW, "pause-after-unit-refresh": "first"}));
    assert!(
        model
            .action(1, "resume-refresh", json!({}))
            .failure
            .is_some()
    );
    model.wait_minutes(60);
    model.assert_releases(&[NEW, OLD, OLD]);
    model.assert_status(0, Maintenance, &["paused", "resume-refresh"]);
    model.resume();
    model.assert_releases(&[NEW; 3]);
    model.assert_active();
}

#[test]
fn after_the_first_node_they_go_by_the_batch() {
    let model = fresh(3, 0, &[0, 1, 2, 3]);
    model.configure(json!({"refresh-batch-size": 2, "pause-after-unit-refresh": "all"}));
    model.configure(json!({"release": NEW}));
    model.assert_releases(&[NEW, OLD, OLD, OLD]);
    model.resume();
    model.assert_releases(&[NEW, NEW, NEW, OLD]);
    model.resume();
    model.assert_releases(&[NEW; 4]);
    model.assert_active();
}

#[test]
fn the_chosen_nodes_go_first_in_their_order_and_the_rest_by_the_percentage() {
    let model = fresh(3, 0, &[0, 1, 2, 3, 4, 5]);
    model.settle();
    model.label_node(2, json!({"canary": "yes"}));
    model.configure(json!({
        "refresh-first-nodes": "node-5 canary=yes calico/4 node-3",
        "refresh-batch-percent": "20%",
        "pause-after-unit-refresh": "all",
        "release": NEW,
    }));
    model.assert_releases(&[OLD, OLD, OLD, OLD, OLD, NEW]);
    for upgraded in [
        [OLD, OLD, NEW, OLD, NEW, NEW],
        [OLD, OLD, NEW, NEW, NEW, NEW],
        [NEW; 6],
    ] {
        model.resume();
        model.assert_releases(&upgraded);
    }
    model.assert_active();
}

#[test]
fn a_first_node_that_is_not_there_holds_the_whole_change_back() {
    let model = deployed();
    let options = json!({"refresh-first-nodes": "node-1 nod-2", "release": NEW});
    assert_eq!(model.writes_of(|| model.configure(options)), []);
    model.assert_all(Blocked, &["refresh-first-nodes: no node matches nod-2"]);
}

#[test]
fn a_label_of_first_nodes_may_be_empty_and_is_a_warning_once_no_node_has_it() {
    let model = deployed();
    model.label_node(2, json!({"canary": ""}));
    model.configure(json!({"refresh-first-nodes": "canary= node-1"}));
    assert_eq!(model.status(0).message, "Ready");
    model.label_node(2, json!({"canary": null}));
    model.idle(2);
    model.assert_status(0, Active, &["refresh-first-nodes: no node matches canary="]);
    assert_eq!(model.status(1).message, "Ready");
}

#[test]
fn a_node_that_is_down_is_passed_over_and_catches_up() {
    let model = deployed();
    model.edit().machine(1).up = false;
    model.configure(json!({"release": NEW}));
    model.wait_minutes(20);
    model.assert_releases(&[NEW, OLD, NEW]);

    model.edit().machine(1).up = true;
    model.wait_minutes(5);
    model.assert_releases(&[NEW; 3]);
    model.assert_active();
}

#[test]
fn new_credentials_do_not_wait_for_a_pause() {
    let model = deployed();
    model.configure(json!({"veth-mtu": 1400, "pause-after-unit-refresh": "all"}));
    model.assert_status(0, Maintenance, &["paused"]);
    model.edit().etcds[0].issue += 1;
    let bag = model.state().etcds[0].bag();
    model.publish_etcd(&bag);
    model.settle();
    model.assert_everything_uses(0);
}

/// Springs a trap after each write of the leader's to what the cluster shares.
fn finishes_after_any(spring: fn(&Model) -> Interruption) {
    let start = deployed_on(4, 1);
    start.edit().juju.configure(&json!({"release": NEW}));
    let undisturbed = start.fork();
    let records = undisturbed.records_of(|| undisturbed.settle());
    assert_eq!(
        records.iter().filter(|at| stops_an_agent(at)).count(),
        UNITS.len()
    );
    let picks = |_, record: &Record| is_shared_write(&start.state(), record);
    start.sweep(
        &records,
        picks,
        move |model, _| spring(model),
        |model| {
            assert_eq!(model.agents_made_by(|| model.settle()), UNITS.len());
            model.assert_releases(&[NEW; 3]);
        },
    );
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn each_agent_restarts_once_after_a_kill_at_any_point() {
    finishes_after_any(|_| Interruption::Kill);
}

#[test]
#[ignore = "exhaustive: run by cargo xtask test"]
fn each_agent_restarts_once_when_the_leader_is_deposed_at_any_point() {
    finishes_after_any(|model| {
        model.edit().juju.elect(2);
        Interruption::None
    });
}
