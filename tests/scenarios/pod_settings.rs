//! `pod-settings` reaches each workload, leaves it again, and cannot break what the charm needs.

use calico_charm::flavor::Flavor;
use calico_charm::juju::State::{Active, Blocked, Maintenance};
use serde_json::{Value, json};

use crate::model::Model;
use crate::operator::{AGENT, deployed, deployed_as, deployed_on_kubernetes};
use crate::plan::{assert_foretold, plan};

const CONTROLLER: &str = "Deployment/calico-kube-controllers";
const LIMITED: &str =
    "{calico-node: {resources: {limits: {memory: 600Mi, cpu: 0.1}}, labels: {team: net}}}";

impl Model {
    fn template(&self, workload: &str) -> Value {
        self.object(workload)["spec"]["template"].clone()
    }

    fn set_pods(&self, settings: &str) {
        self.configure(json!({"pod-settings": settings}));
    }
}

#[test]
fn the_agents_get_their_settings_in_a_rollout_and_nothing_else_restarts() {
    let model = deployed();
    model.configure(json!({"pause-after-unit-refresh": "first"}));
    assert_eq!(model.restarts_of(|| model.set_pods(LIMITED)), [AGENT]);
    model.assert_status(0, Maintenance, &["paused"]);
    assert_eq!(model.restarts_of(|| model.resume()), [AGENT; 2]);
    model.assert_active();
    model.assert_settled();

    let (template, limits) = (
        model.template(AGENT),
        json!({"cpu": "100m", "memory": "600Mi"}),
    );
    let resources = |list: &str| template["spec"][list][0]["resources"].clone();
    assert_eq!(
        resources("containers"),
        json!({"limits": limits, "requests": {"cpu": "100m"}})
    );
    assert_eq!(resources("initContainers"), json!({"limits": limits}));
    assert_eq!(
        template["metadata"]["labels"],
        json!({"k8s-app": "calico-node", "team": "net"})
    );
}

#[test]
fn what_is_taken_out_of_the_option_goes_and_what_was_added_by_hand_stays() {
    let model = deployed();
    model.edit().api.merge("PriorityClass/network", &json!({}));
    model.edit().api.update(CONTROLLER, |live| {
        let tolerations = live["spec"]["template"]["spec"]["tolerations"].as_array_mut();
        tolerations
            .unwrap()
            .push(json!({"key": "by-hand", "operator": "Exists"}));
    });
    model.update_status();
    let before = model.template(CONTROLLER);
    let settings = "
calico-kube-controllers:
  tolerations: [{key: infra, value: 'yes', effect: NoSchedule}]
  nodeSelector: {kubernetes.io/hostname: node-1}
  priorityClassName: network
  annotations: {example.com/owner: the network team}
  env: {LOG_LEVEL: debug, EMPTY: ''}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, preference: {matchExpressions: [{key: zone, operator: in, values: [1]}]}}";
    assert_eq!(model.restarts_of(|| model.set_pods(settings)), [CONTROLLER]);
    model.assert_settled();
    let spec = model.template(CONTROLLER)["spec"].to_string();
    for part in [
        r#"{"effect":"NoSchedule","key":"infra","value":"yes"}"#,
        r#""kubernetes.io/hostname":"node-1","kubernetes.io/os":"linux""#,
        r#""priorityClassName":"network""#,
        r#"{"name":"EMPTY"},{"name":"LOG_LEVEL","value":"debug"}"#,
        r#"{"key":"zone","operator":"In","values":["1"]}]},"weight":5}"#,
    ] {
        assert!(spec.contains(part), "{part} is not in {spec}");
    }

    model.set_pods("");
    assert_eq!(model.template(CONTROLLER), before);
}

#[test]
fn typha_gets_its_settings() {
    let model = deployed_on_kubernetes();
    model.configure(json!({"typha": "on"}));
    let typha = "Deployment/calico-typha";
    let restarts =
        model.restarts_of(|| model.set_pods("{typha: {env: {TYPHA_LOGSEVERITYSCREEN: debug}}}"));
    assert!(
        !restarts.is_empty() && restarts.iter().all(|owner| owner == typha),
        "{restarts:?}"
    );
    let env = model.template(typha)["spec"]["containers"][0]["env"].to_string();
    assert!(
        env.contains(r#"SCREEN","value":"debug""#) && !env.contains(r#""info""#),
        "{env}"
    );
}

#[test]
fn plan_foretells_settings_that_come_and_that_go() {
    let model = deployed();
    assert_foretold(&model, json!({"pod-settings": LIMITED}));
    let told = plan(&model, 1, &json!({"pod-settings": LIMITED}).to_string());
    let restart = told.lines("restart").concat();
    assert!(
        restart.contains("600Mi") && restart.contains("labels.team: unset -> net"),
        "{restart}"
    );
    model.set_pods(LIMITED);
    let told = plan(&model, 1, "pod-settings='{node: {labels: {team: net}}}'");
    let restart = told.lines("restart").concat();
    assert!(
        restart.contains(r#""memory":"600Mi"} -> unset"#) && !restart.contains("team"),
        "{restart}"
    );
    assert_foretold(
        &model,
        json!({"pod-settings": "{calico-node: {labels: {team: net}}}"}),
    );
    assert_foretold(&model, json!({"pod-settings": ""}));
}

#[test]
fn a_setting_that_would_break_the_charms_own_is_refused_by_name() {
    let start = deployed();
    start.label_node(2, json!({"role": "infra"}));
    let taints = json!({"spec": {"taints": [{"key": "infra", "effect": "NoSchedule"}]}});
    start.edit().api.merge("Node/node-2", &taints);
    let required = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: Exists}]}]}}}";
    for (workload, settings, words) in [
        (
            "node",
            "node-selector: {a: b}",
            "node-selector could leave a node",
        ),
        ("node", required, "affinity could leave a node"),
        ("node", "labels: {k8s-app: mine}", "decides k8s-app"),
        (
            "node",
            "annotations: {calico.charm/settings: x}",
            "decides calico.charm/settings",
        ),
        (
            "node",
            "env: {FELIX_BPFENABLED: true}",
            "use the option felix-settings",
        ),
        (
            "node",
            "env: [{name: IP, value: autodetect}]",
            "decides IP itself",
        ),
        (
            "node",
            "priority-class-name: missing",
            "no PriorityClass with name missing",
        ),
        (
            "node",
            "resources: {requests: {cpu: 2}, limits: {cpu: 1}}",
            "above its limit",
        ),
        (
            "node",
            "tolerations: [{effect: NoSchedule}]",
            "it has no key",
        ),
        (
            "node",
            "env: {CALICO_ADVERTISE_CLUSTER_IPS: 10.0.0.0/8}",
            "use the option bgp-service-cluster-ips",
        ),
        (
            "kube-controllers",
            "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}",
            "a required podAffinity",
        ),
        (
            "typha",
            "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}",
            "a required podAntiAffinity",
        ),
        (
            "typha",
            "node-selector: {kubernetes.io/hostname: node-1}",
            "2 replicas need a node each",
        ),
        ("node", "image: mine", "'image' is not a key"),
        (
            "kube-controllers",
            "node-selector: {kubernetes.io/os: windows}",
            "decides kubernetes.io/os",
        ),
        (
            "kube-controllers",
            "node-selector: {role: none-such}",
            "no node matches",
        ),
        ("kube-controllers", required, "no node matches"),
        (
            "kube-controllers",
            "node-selector: {role: infra}",
            "node-2 has the taint infra",
        ),
        (
            "kube-controllers",
            "affinity: {nodeAffinity: {matchLabels: {a: b}}}",
            "nodeAffinity.matchLabels is out of place",
        ),
        ("apiserver", "labels: {a: b}", "is not a workload"),
    ] {
        let (model, option) = (
            start.fork(),
            format!("{{calico-{workload}: {{{settings}}}}}"),
        );
        assert_eq!(model.writes_of(|| model.set_pods(&option)), [], "{option}");
        model.assert_all(Blocked, &["pod-settings", words]);
    }
    start.set_pods(
        "{calico-kube-controllers: {node-selector: {role: infra}, tolerations: {key: infra}}}",
    );
    start.assert_active();
}

#[test]
fn a_request_must_fit_every_node_for_the_agent_and_some_node_for_the_controller() {
    let model = deployed();
    for (unit, memory) in [(0, "263842732Ki"), (1, "4Gi"), (2, "4Gi")] {
        let status = json!({"status": {"allocatable": {"cpu": "7910m", "memory": memory}}});
        model
            .edit()
            .api
            .merge(&format!("Node/node-{unit}"), &status);
    }
    let large = "resources: {limits: {memory: 8Gi}}";
    for settings in [
        "{node: {resources: {requests: {cpu: 250}}}}".into(),
        format!("{{node: {{{large}}}}}"),
        format!(
            "{{kube-controllers: {{{large}, node-selector: {{kubernetes.io/hostname: node-1}}}}}}"
        ),
    ] {
        model.assert_options_refused(json!({"pod-settings": settings}), &["has allocatable"]);
    }
    model.set_pods(&format!("{{kube-controllers: {{{large}}}, node: {{resources: {{requests: {{memory: 1Gi}}, limits: {{memory: 8Gi}}}}}}}}"));
    model.assert_active();
}

#[test]
fn a_cordoned_node_is_no_place_for_the_controller() {
    let model = deployed();
    let taint = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    model.edit().api.merge(
        "Node/node-2",
        &json!({"spec": {"unschedulable": true, "taints": [taint]}}),
    );
    let settings = "{kube-controllers: {node-selector: {kubernetes.io/hostname: node-2}}}";
    model.assert_options_refused(json!({"pod-settings": settings}), &["node-2 is cordoned"]);
}

#[test]
fn no_variable_that_the_charm_gives_a_pod_can_be_replaced_but_a_log_level() {
    let on_kubernetes = deployed_on_kubernetes();
    on_kubernetes.configure(json!({"typha": "on"}));
    for model in [deployed(), on_kubernetes] {
        for workload in [AGENT, CONTROLLER, "Deployment/calico-typha"] {
            let env = model.template(workload)["spec"]["containers"][0]["env"].clone();
            let names = env
                .as_array()
                .into_iter()
                .flatten()
                .flat_map(|it| it["name"].as_str());
            for name in names.filter(|name| !name.starts_with("TYPHA_LOGSEVERITY")) {
                let option = json!({"pod-settings": format!("{{node: {{env: {{{name}: x}}}}}}")});
                let failure = plan(&model, 0, &option.to_string()).failure.expect(name);
                assert!(
                    failure.contains(&format!("decides {name} itself")),
                    "{failure}"
                );
            }
        }
    }
}

#[test]
fn settings_for_an_agent_that_is_a_service_are_a_warning() {
    let model = deployed_as(Flavor::Canal, 3, 0);
    model.assert_no_restart(|| model.set_pods(LIMITED));
    model.assert_all(Active, &["pod-settings: calico-node has no effect here"]);
}
