//! The parts that accounts, roles and bindings are built from.

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleRef, Subject};

use super::Manifests;
use crate::calico::crd;
use crate::kubernetes::{NAMESPACE, Object};
use crate::words::texts;

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub const CORE: &[&str] = &[""];
pub const GET: &[&str] = &["get"];
pub const FOLLOW: &[&str] = &["list", "watch"];
pub const READ: &[&str] = &["get", "list", "watch"];
pub const CHANGE: &[&str] = &["create", "update"];
pub const MANAGE: &[&str] = &["get", "list", "create", "update", "delete"];
pub const CALICO: &[&str] = &[crd::GROUP];
/// What handing out an address writes.
pub const ADDRESSES: &[&str] = &["blockaffinities", "ipamblocks", "ipamhandles"];

pub fn allow(verbs: &[&str], groups: &[&str], resources: &[&str]) -> PolicyRule {
    PolicyRule {
        verbs: texts(verbs),
        api_groups: Some(texts(groups)),
        resources: Some(texts(resources)),
        ..PolicyRule::default()
    }
}

pub fn only(name: &str, rule: PolicyRule) -> PolicyRule {
    PolicyRule {
        resource_names: Some(texts([name])),
        ..rule
    }
}

pub fn service_account(manifests: &Manifests<'_>, name: &str) -> Object {
    Object::new(ServiceAccount {
        metadata: manifests.metadata(name),
        ..ServiceAccount::default()
    })
}

/// A service account with a role and a binding of the same name. The binding also names `user`.
pub fn identity(
    manifests: &Manifests<'_>,
    name: &str,
    user: Option<Subject>,
    rules: Vec<PolicyRule>,
) -> Vec<Object> {
    let subjects = [account(name)].into_iter().chain(user).collect();
    let [role, binding] = grant(manifests, name, subjects, rules);
    vec![service_account(manifests, name), role, binding]
}

pub fn grant(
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

pub fn user(name: &str) -> Subject {
    Subject {
        api_group: Some(RBAC_GROUP.into()),
        kind: "User".into(),
        name: name.into(),
        namespace: None,
    }
}

pub fn account(name: &str) -> Subject {
    let namespace = Some(NAMESPACE.into());
    Subject {
        api_group: None,
        kind: "ServiceAccount".into(),
        name: name.into(),
        namespace,
    }
}

pub fn role_ref(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: RBAC_GROUP.into(),
        kind: kind.into(),
        name: name.into(),
    }
}
