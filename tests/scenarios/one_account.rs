//! The status names the right cause, and everything else that tells of health agrees with it.

use calico_charm::charm::metrics;
use calico_charm::condition::Reason;
use calico_charm::juju::State::{Active, Blocked, Maintenance, Waiting};
use calico_charm::remote::Fault;
use serde_json::{Value, json};

use crate::model::machine::CONTAINERD_SOCKET;
use crate::model::{Model, Unit};
use crate::operator::{AGENT, UNITS, deployed};

impl Model {
    #[track_caller]
    fn assert_all_agree(&self) {
        for unit in UNITS {
            let application = self.state().juju.status.clone().unwrap();
            let is_leader = self.state().juju.leader == Some(unit);
            for action in ["diagnose", "show-state"] {
                let found = self.action(unit, action, json!({})).values;
                assert_eq!(
                    found["status"],
                    self.status(unit).to_string(),
                    "{action} on {unit}"
                );
                assert_eq!(
                    found.get("application-status"),
                    is_leader.then_some(&application.to_string())
                );
            }
            let is_active = self.status(unit).state == Active;
            let refusal = self.action(unit, "pre-refresh-check", json!({})).failure;
            assert!(is_active || refusal.is_some());
            let metrics = metrics::render(self.open(unit).unwrap().world());
            let state = format!("state=\"{}\"", self.status(unit).state);
            assert!(is_active || metrics.contains(&state), "{metrics}");
        }
    }

    fn set_agent_status(&self, unit: Unit, status: Value) -> String {
        let pod = self.pod_named("calico-node", Some(unit));
        self.edit().api.merge(&pod, &json!({"status": status}));
        pod
    }
}

#[test]
fn work_that_fails_shows_everywhere() {
    let model = deployed();
    model.assert_all_agree();
    let refusal = Fault::Rejected("requests must not exceed limits".into());
    model.edit().api.refusals.insert(AGENT.into(), refusal);
    model.edit().api.merge(
        AGENT,
        &json!({"spec": {"updateStrategy": {"type": "RollingUpdate"}}}),
    );
    model.idle(1);
    model.assert_status(0, Blocked, &["must not exceed"]);
    model.assert_all_agree();
    model.edit().api.refusals.clear();
    model.idle(1);
    model.assert_active();
    model.assert_all_agree();
}

#[test]
fn a_followers_trouble_shows_on_the_application_and_stops_a_refresh() {
    let model = deployed();
    model.edit().machine(2).remove(CONTAINERD_SOCKET);
    model.rounds(3);
    model.assert_status(0, Active, &[]);
    model.assert_application_says(Waiting, "calico/2 (The container runtime does not run)");
    model.assert_all_agree();
    let refusal = model.action(1, "pre-refresh-check", json!({})).failure;
    assert!(refusal.unwrap().contains("calico/2"));
}

#[test]
fn with_a_full_disk_the_timer_follows_each_change_and_then_rests() {
    let model = deployed();
    model.edit().machine(1).disk_is_full = true;
    for (is_ready, expected) in [(false, Blocked), (true, Active), (false, Blocked)] {
        model.edit().etcds[0].set_datastore_ready(is_ready);
        model.rounds(1);
        assert_eq!(model.status(1).state, expected);
        assert!(model.check_health_of(1).is_none());
    }
}

#[test]
fn trouble_that_moves_to_another_node_is_news_whatever_its_name() {
    let model = crate::operator::fresh(3, 0, &UNITS);
    for unit in UNITS {
        model.edit().api.delete(&format!("Node/node-{unit}"));
        model.edit().machine(unit).node_name = format!("node{unit}");
    }
    model.settle();
    for (well, unwell) in [(2, 1), (1, 2)] {
        model.edit().machine(well).agent_crashes = false;
        model.edit().machine(unwell).agent_crashes = true;
        model.rounds(1);
        model.assert_application_says(Waiting, &format!("not ready on node{unwell}"));
    }
}

#[test]
fn a_container_that_a_reboot_ended_has_not_crashed() {
    let model = deployed();
    model.edit().machine(1).listeners.insert(9099, "nc");
    let running = json!({"running": {"startedAt": model.state().now}});
    let ended = json!({"terminated": {"exitCode": 255, "reason": "Unknown"}});
    for (state, last) in [(&ended, &json!({})), (&running, &ended)] {
        let container =
            json!({"name": "calico-node", "ready": false, "state": state, "lastState": last});
        let ready = json!({"type": "Ready", "status": "False"});
        model.set_agent_status(
            1,
            json!({"containerStatuses": [container], "conditions": [ready]}),
        );
        let conditions = &model.action(1, "show-state", json!({})).values["conditions"];
        assert!(
            conditions.contains("is not ready") && !conditions.contains("crash"),
            "{conditions}"
        );
    }
}

#[test]
fn a_crash_and_a_warning_that_are_over_are_not_quoted() {
    let model = deployed();
    let now = model.state().now;
    let ago = |seconds| now - jiff::SignedDuration::from_secs(seconds);
    model.edit().machine(1).listeners.insert(9099, "nc");
    model.edit().api.logs.insert(
        "calico-node".into(),
        "Calico node started successfully".into(),
    );
    let says = |started, unready| {
        let container = json!({
            "name": "calico-node", "ready": false,
            "state": {"running": {"startedAt": ago(started)}},
            "lastState": {"terminated": {"exitCode": 137}},
        });
        let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": ago(unready)});
        let pod = model.set_agent_status(
            1,
            json!({"containerStatuses": [container], "conditions": [ready]}),
        );
        model.warn_about(&pod, "BackOff", "an old back-off");
        model
            .edit()
            .api
            .merge("Event/BackOff", &json!({"lastTimestamp": ago(900)}));
        model.action(1, "show-state", json!({})).values["conditions"].clone()
    };
    assert!(says(20, 30).contains("is crash-looping"));
    for conditions in [says(60, 10), says(600, 610)] {
        assert!(
            !conditions.contains("crash") && !conditions.contains("back-off"),
            "{conditions}"
        );
    }
}

#[test]
fn a_pod_that_is_stopping_is_not_explained_by_a_warning_from_its_start() {
    let model = deployed();
    let pod = model.pod_named("calico-kube-controllers", Some(2));
    model.warn_about(&pod, "FailedScheduling", "no node was free");
    let deleted = json!({"metadata": {"deletionTimestamp": model.state().now}});
    model.edit().api.merge(&pod, &deleted);
    let none = json!({"status": {"availableReplicas": 0}});
    model
        .edit()
        .api
        .merge("Deployment/calico-kube-controllers", &none);
    let says = || model.action(0, "show-state", json!({})).values["conditions"].clone();
    assert!(says().ends_with("is stopping"), "{}", says());
    model.warn_about(&pod, "FailedKillPod", "the runtime hangs");
    assert!(
        says().ends_with("is stopping: the runtime hangs"),
        "{}",
        says()
    );
}

#[test]
fn the_holder_of_the_agents_port_is_named() {
    let model = deployed();
    model.edit().machine(1).listeners.insert(9099, "nc");
    model.rounds(1);
    model.assert_status(1, Waiting, &["nc (pid 4242) listens on TCP port 9099"]);
}

#[test]
fn the_dead_node_that_the_controller_is_on_is_named() {
    let model = deployed();
    let pod = model.pod_named("calico-kube-controllers", Some(2));
    model.edit().api.set_condition(
        "Node/node-2",
        &json!({"type": "Ready", "status": "Unknown"}),
    );
    model
        .edit()
        .api
        .set_condition(&pod, &json!({"type": "Ready", "status": "False"}));
    model.edit().api.merge(
        crate::promises::CONTROLLER,
        &json!({"status": {"availableReplicas": 0}}),
    );
    assert!(
        model
            .assessed(1)
            .message
            .contains("is on node-2, which is down")
    );
}

#[test]
fn an_image_that_is_still_being_fetched_is_not_shown_as_pulled() {
    let model = crate::service::without_kubelet();
    model.edit().machine(0).reaches_registry = false;
    model.settle();
    let flags = &model.action(0, "show-state", json!({})).values["flags.unit"];
    assert!(flags.contains("calico.image.pulled: clear"), "{flags}");
}

#[test]
fn messages_name_what_they_count() {
    let model = deployed();
    model.edit().network_a_pod(1).unwrap();
    model.configure(json!({"cidr": "10.42.0.0/16"}));
    model.assert_status(
        0,
        Active,
        &["1 pod is still on 192.168.0.0/16: default/web (gone)"],
    );
    model.configure(json!({"pause-after-unit-refresh": "first", "veth-mtu": 1400}));
    model.assert_status(0, Maintenance, &["1 of 3 nodes have the change (node-0)"]);
}

#[test]
fn only_releases_that_can_be_reached_are_offered() {
    let model = deployed();
    let found = model.action(1, "list-versions", json!({}));
    assert_eq!(found.lines("running"), ["v3.29.3"]);
    assert_eq!(found.lines("reachable")[0], "v3.29.3 to v3.29.7");
    model.configure(json!({"release": "v3.30.99"}));
    model.assert_all(Blocked, &["its series ends at v3.30.7", "list-versions"]);
    assert!(!model.status(0).message.contains("v3.27"));
}

#[test]
fn a_pasted_block_of_felix_settings_is_refused_at_once() {
    let model = deployed();
    model.configure(json!({"felix-settings": "FELIX_FEATUREDETECTOVERRIDE: x\nFELIX_LOGSEVERITYSCREEN: info\nFELIX_VXLANMTU: 1400\n"}));
    model.assert_all(
        Blocked,
        &["disable-vxlan-tx-checksumming", "line 3", "veth-mtu"],
    );
}

#[test]
fn a_cure_has_this_applications_name_in_its_commands() {
    let cure = Reason::DatastoreLocked.cure().full_for("net");
    assert!(
        cure.contains("`juju run net/leader upgrade-complete`")
            && cure.contains("`calicoctl datastore")
    );
}
