//! Who may do what.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};

use super::{AGENT, CONTROLLER, Manifests, texts};
use crate::calico::bgp::PASSWORD_SECRET;
use crate::kubernetes::{NAMESPACE, Object};

const CNI_PLUGIN: &str = "calico-cni-plugin";
const TIER_GETTER: &str = "calico-tier-getter";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

const CORE: &[&str] = &[""];
const GET: &[&str] = &["get"];
const FOLLOW: &[&str] = &["list", "watch"];
const READ: &[&str] = &["get", "list", "watch"];

fn allow(verbs: &[&str], groups: &[&str], resources: &[&str]) -> PolicyRule {
    PolicyRule {
        verbs: texts(verbs),
        api_groups: Some(texts(groups)),
        resources: Some(texts(resources)),
        ..PolicyRule::default()
    }
}

fn only(name: &str, rule: PolicyRule) -> PolicyRule {
    PolicyRule {
        resource_names: Some(texts(&[name])),
        ..rule
    }
}

pub fn for_agent(manifests: &Manifests<'_>) -> Vec<Object> {
    let agent = vec![
        allow(GET, CORE, &["configmaps", "namespaces", "nodes", "pods"]),
        allow(FOLLOW, CORE, &["endpoints", "services"]),
        allow(FOLLOW, &["discovery.k8s.io"], &["endpointslices"]),
        allow(&["patch"], CORE, &["nodes/status"]),
        // The agent keeps the CNI plugin's token fresh.
        only(
            CNI_PLUGIN,
            allow(&["create"], CORE, &["serviceaccounts/token"]),
        ),
    ];
    let plugin = vec![allow(GET, CORE, &["namespaces", "nodes", "pods"])];
    [
        identity(manifests, AGENT, agent),
        identity(manifests, CNI_PLUGIN, plugin),
    ]
    .concat()
}

pub fn for_controller(manifests: &Manifests<'_>) -> Vec<Object> {
    let mut rules = vec![
        allow(
            READ,
            CORE,
            &["namespaces", "nodes", "pods", "serviceaccounts"],
        ),
        allow(FOLLOW, &["networking.k8s.io"], &["networkpolicies"]),
    ];
    if manifests.at_least(30, 0) {
        rules.push(allow(
            &[READ, &["update"]].concat(),
            CORE,
            &["services", "services/status"],
        ));
    }
    if manifests.at_least(32, 0) {
        // It renames stored policies once it has seen every agent upgraded.
        rules.push(allow(READ, &["apps"], &["daemonsets", "deployments"]));
        rules.push(allow(
            &[READ, &["create", "update", "delete"]].concat(),
            &["crd.projectcalico.org", "projectcalico.org"],
            &[
                "globalnetworkpolicies",
                "networkpolicies",
                "stagedglobalnetworkpolicies",
                "stagednetworkpolicies",
            ],
        ));
    }
    let mut objects = identity(manifests, CONTROLLER, rules);
    if manifests.at_least(29, 4) {
        let garbage_collector = vec![user("system:kube-controller-manager")];
        let rules = vec![allow(GET, &["projectcalico.org"], &["tiers"])];
        objects.extend(grant(manifests, TIER_GETTER, garbage_collector, rules));
    }
    objects
}

pub fn for_bgp_passwords(manifests: &Manifests<'_>) -> Vec<Object> {
    let metadata = || manifests.metadata(PASSWORD_SECRET);
    let rules = Some(vec![only(PASSWORD_SECRET, allow(READ, CORE, &["secrets"]))]);
    let (role_ref, subjects) = (
        role_ref("Role", PASSWORD_SECRET),
        Some(vec![account(AGENT)]),
    );
    vec![
        Object::new(Role {
            metadata: metadata(),
            rules,
        }),
        Object::new(RoleBinding {
            metadata: metadata(),
            role_ref,
            subjects,
        }),
    ]
}

pub fn service_account(manifests: &Manifests<'_>, name: &str) -> Object {
    Object::new(ServiceAccount {
        metadata: manifests.metadata(name),
        ..ServiceAccount::default()
    })
}

/// A service account with a role and a binding of the same name.
fn identity(manifests: &Manifests<'_>, name: &str, rules: Vec<PolicyRule>) -> Vec<Object> {
    let mut objects = vec![service_account(manifests, name)];
    let inherited =
        (name == AGENT && manifests.has_reactive_agents).then(|| user("system:calico-node"));
    objects.extend(grant(
        manifests,
        name,
        [account(name)].into_iter().chain(inherited).collect(),
        rules,
    ));
    objects
}

fn grant(
    manifests: &Manifests<'_>,
    name: &str,
    to: Vec<Subject>,
    rules: Vec<PolicyRule>,
) -> [Object; 2] {
    let metadata = || manifests.metadata(name);
    let (role_ref, subjects) = (role_ref("ClusterRole", name), Some(to));
    [
        Object::new(ClusterRole {
            metadata: metadata(),
            rules: Some(rules),
            aggregation_rule: None,
        }),
        Object::new(ClusterRoleBinding {
            metadata: metadata(),
            role_ref,
            subjects,
        }),
    ]
}

fn user(name: &str) -> Subject {
    Subject {
        api_group: Some(RBAC_GROUP.into()),
        kind: "User".into(),
        name: name.into(),
        namespace: None,
    }
}

fn account(name: &str) -> Subject {
    let namespace = Some(NAMESPACE.into());
    Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: name.into(),
        namespace,
    }
}

fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: RBAC_GROUP.into(),
        kind: kind.into(),
        name: name.into(),
    }
}
