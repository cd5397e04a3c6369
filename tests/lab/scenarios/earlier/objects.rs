//! Kubernetes objects that several generations have in common.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::command::Run;
use xtask::lab::Lab;

use super::{Site, host};

pub const NAMESPACE: &str = "kube-system";
pub const CONTROLLERS: &str = "calico-kube-controllers";
const RBAC: &str = "rbac.authorization.k8s.io";

/// `kubectl apply`, with these flags.
pub fn apply(lab: &Lab, flags: &[&str], objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let mut kubectl = lab.kubernetes().kubectl_command()?;
    kubectl.args(["apply", "--validate=false", "--filename=-"]);
    kubectl.args(flags).feed(list.to_string().as_bytes())?;
    Ok(())
}

pub fn wait_for(lab: &Lab, workload: &str) -> Result<()> {
    let status = [
        "rollout",
        "status",
        "--watch=false",
        "-n",
        NAMESPACE,
        workload,
    ];
    lab.watch_for(&format!("the earlier charm's {workload} is up"), || {
        let answer = lab.kubernetes().kubectl(&status)?;
        Ok(answer.contains("successfully").then_some(()))
    })
}

pub fn object(version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = version.into();
    body["kind"] = kind.into();
    body["metadata"]["name"] = name.into();
    if !kind.starts_with("Cluster") {
        body["metadata"]["namespace"] = NAMESPACE.into();
    }
    body
}

/// Resources and verbs are parted by spaces.
pub fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let words = |text: &str| Value::from_iter(text.split(' '));
    json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
}

/// A role and its binding, to a `User`, `Group` or `ServiceAccount`.
pub fn grant(role: &str, binding: &str, (kind, name): (&str, &str), rules: &[Value]) -> Vec<Value> {
    let mut subject = json!({"kind": kind, "name": name});
    if kind == "ServiceAccount" {
        subject["namespace"] = NAMESPACE.into();
    }
    let reference = json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role});
    let bound = json!({"roleRef": reference, "subjects": [subject]});
    let version = format!("{RBAC}/v1");
    vec![
        object(&version, "ClusterRole", role, json!({"rules": rules})),
        object(&version, "ClusterRoleBinding", binding, bound),
    ]
}

/// A service account with a role and a binding of the same name.
pub fn account(name: &str, rules: &[Value]) -> Vec<Value> {
    let mut objects = grant(name, name, ("ServiceAccount", name), rules);
    objects.push(object("v1", "ServiceAccount", name, json!({})));
    objects
}

pub fn controllers_account() -> Vec<Value> {
    let rules = [
        rule(
            "",
            "pods nodes namespaces serviceaccounts",
            "watch list get",
        ),
        rule("networking.k8s.io", "networkpolicies", "watch list"),
    ];
    account(CONTROLLERS, &rules)
}

pub fn agent_rules() -> Vec<Value> {
    vec![
        rule("", "pods nodes namespaces configmaps", "get"),
        rule("", "endpoints services", "watch list"),
        rule("", "nodes/status", "patch"),
    ]
}

pub fn disruption_budget() -> Value {
    let selector = json!({"matchLabels": {"k8s-app": CONTROLLERS}});
    let body = json!({"spec": {"maxUnavailable": 1, "selector": selector}});
    object("policy/v1", "PodDisruptionBudget", CONTROLLERS, body)
}

/// A Deployment or DaemonSet whose pods have the label `k8s-app=APP`.
pub fn workload(kind: &str, name: &str, app: &str, mut pod: Value) -> Value {
    pod["hostNetwork"] = true.into();
    pod["serviceAccountName"] = name.into();
    let labels = json!({"k8s-app": app});
    let mut body = json!({
        "metadata": {"labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    if kind == "Deployment" {
        body["spec"]["replicas"] = 1.into();
        body["spec"]["strategy"] = json!({"type": "Recreate"});
        body["spec"]["template"]["metadata"]["name"] = name.into();
        body["spec"]["template"]["metadata"]["namespace"] = NAMESPACE.into();
    }
    object("apps/v1", kind, name, body)
}

/// A controller's pod that takes etcd's credentials from its machine.
pub fn pod_with_host_credentials(site: &Site, name: &str) -> Value {
    let env = host::etcd_environment(site).into_iter();
    let env = env.map(|(name, value)| json!({"name": name, "value": value}));
    json!({
        "containers": [{
            "name": name,
            "image": site.option("calico-policy-image"),
            "env": Value::from_iter(env),
            "volumeMounts": [{"name": "calicoctl", "mountPath": "/opt/calicoctl"}],
        }],
        "volumes": [{"name": "calicoctl", "hostPath": {"path": "/opt/calicoctl"}}],
    })
}

/// Gives the controllers' pod the probes and the placement that they have had since v3.21.
pub fn modernize(pod: &mut Value, tolerated_roles: &[&str]) {
    let roles = tolerated_roles.iter().map(
        |role| json!({"key": format!("node-role.kubernetes.io/{role}"), "effect": "NoSchedule"}),
    );
    let addons = json!({"key": "CriticalAddonsOnly", "operator": "Exists"});
    pod["tolerations"] = [addons].into_iter().chain(roles).collect();
    pod["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    pod["priorityClassName"] = "system-cluster-critical".into();
    let container = &mut pod["containers"][0];
    container["livenessProbe"] = probe(&["/usr/bin/check-status", "-l"]);
    container["readinessProbe"] = probe(&["/usr/bin/check-status", "-r"]);
    let enabled = "policy,namespace,serviceaccount,workloadendpoint,node";
    if let Some(env) = container["env"].as_array_mut() {
        env.push(json!({"name": "ENABLED_CONTROLLERS", "value": enabled}));
    }
}

pub fn probe(command: &[&str]) -> Value {
    json!({"exec": {"command": command}, "timeoutSeconds": 10, "failureThreshold": 6})
}
