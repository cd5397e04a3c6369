//! The policy controller's Kubernetes objects.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext, Toleration};
use k8s_openapi::api::rbac::v1::PolicyRule;

use crate::calico::capability::Capability;
use crate::calico::manifests::rbac::{
    self, ADDRESSES, CALICO, CHANGE, CORE, FOLLOW, GET, MANAGE, READ, allow,
};
use crate::calico::manifests::{CONTROLLER, Manifests, pod, settings};
use crate::calico::stage::AgentForm;
use crate::datastore::DatastoreType;
use crate::kubernetes::Object;
use crate::reactive::Digest;

const CHECK_STATUS: &str = "/usr/bin/check-status";

const TIER_GETTER: &str = "calico-tier-getter";

/// The Deployment comes last, after all that it needs.
pub fn objects(manifests: &Manifests<'_>) -> Vec<Object> {
    let mut objects = permissions(manifests);
    objects.push(match manifests.may_go_back {
        true => deployment(manifests).replaceable_by_kubectl(),
        false => deployment(manifests),
    });
    objects
}

fn permissions(manifests: &Manifests<'_>) -> Vec<Object> {
    let mut rules = match datastore(manifests) {
        DatastoreType::Etcd => vec![
            allow(
                READ,
                CORE,
                &["namespaces", "nodes", "pods", "serviceaccounts"],
            ),
            allow(FOLLOW, &["networking.k8s.io"], &["networkpolicies"]),
        ],
        DatastoreType::Kubernetes => rules_on_kubernetes(manifests),
    };
    if manifests.at_least(30, 0) {
        let verbs = [READ, &["update"]].concat();
        rules.push(allow(&verbs, CORE, &["services", "services/status"]));
    }
    if manifests.release.has(Capability::PolicyMigration) {
        // The controller renames stored policies once it has seen every agent upgraded.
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
    let mut objects = rbac::identity(manifests, CONTROLLER, None, rules);
    if manifests.at_least(29, 4) {
        // Kubernetes' garbage collector reads tiers.
        let users = vec![rbac::user("system:kube-controller-manager")];
        let rules = vec![allow(GET, &["projectcalico.org"], &["tiers"])];
        objects.extend(rbac::grant(manifests, TIER_GETTER, users, rules));
    }
    objects
}

fn rules_on_kubernetes(manifests: &Manifests<'_>) -> Vec<PolicyRule> {
    let managed = [ADDRESSES, &["hostendpoints", "ipamconfigs", "tiers"]].concat();
    let settings = ["clusterinformations", "kubecontrollersconfigurations"];
    let mut rules = vec![
        allow(READ, CORE, &["namespaces", "nodes", "pods"]),
        allow(&[MANAGE, &["watch"]].concat(), CALICO, &managed),
        allow(&[READ, CHANGE].concat(), CALICO, &settings),
        allow(READ, CALICO, &["ippools", "ipreservations"]),
    ];
    if manifests.at_least(32, 0) {
        rules.extend([
            allow(
                &["get", "update"],
                CALICO,
                &["kubecontrollersconfigurations/status"],
            ),
            allow(
                READ,
                &["apiextensions.k8s.io"],
                &["customresourcedefinitions"],
            ),
            allow(
                READ,
                &["kubevirt.io"],
                &["virtualmachineinstances", "virtualmachines"],
            ),
        ]);
    }
    rules
}

/// Only on etcd does it translate Kubernetes' policies. So during a move it runs there: the agents
/// need those until the last has left etcd, and before the first arrives.
fn datastore(manifests: &Manifests<'_>) -> DatastoreType {
    match manifests.etcd {
        Some(_) => DatastoreType::Etcd,
        None => DatastoreType::Kubernetes,
    }
}

fn deployment(manifests: &Manifests<'_>) -> Object {
    let on_control_plane = |role| Toleration {
        key: Some(format!("node-role.kubernetes.io/{role}")),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    };
    let spec = PodSpec {
        containers: vec![container(manifests)],
        priority_class_name: Some("system-cluster-critical".into()),
        tolerations: Some(["control-plane", "master"].map(on_control_plane).into()),
        // The controller runs as a user of its own, in group 0.
        volumes: manifests.etcd.map(|_| vec![pod::etcd_volume(0o440)]),
        ..PodSpec::default()
    };
    let consumed = Digest::of(
        &manifests
            .etcd
            .map(|etcd| (&etcd.endpoints, settings::credentials(etcd))),
    );
    Object::new(Deployment {
        metadata: manifests.workload_metadata(CONTROLLER),
        spec: Some(DeploymentSpec {
            // Two at once would work against each other.
            replicas: Some(1),
            strategy: Some(DeploymentStrategy {
                type_: Some("Recreate".into()),
                rolling_update: None,
            }),
            selector: pod::selector(CONTROLLER),
            template: pod::template(manifests, CONTROLLER, &consumed, spec),
            ..DeploymentSpec::default()
        }),
        status: None,
    })
}

fn container(manifests: &Manifests<'_>) -> Container {
    let mut enabled = match datastore(manifests) {
        DatastoreType::Etcd => vec![
            "policy",
            "namespace",
            "serviceaccount",
            "workloadendpoint",
            "node",
        ],
        DatastoreType::Kubernetes => vec!["node"],
    };
    enabled.extend(manifests.at_least(30, 0).then_some("loadbalancer"));
    let non_root = SecurityContext {
        run_as_non_root: Some(true),
        ..SecurityContext::default()
    };
    let mut env = pod::datastore_env(datastore(manifests));
    env.push(pod::env("ENABLED_CONTROLLERS", &enabled.join(",")));
    // The controller holds up its other work until a DaemonSet of agents has rolled out, unless
    // this is set. Beside services there is none, and the charm deploys it only after the agents.
    if manifests.agent_form == AgentForm::Service
        && manifests.release.has(Capability::PolicyMigration)
    {
        env.push(pod::env("FV_TEST", "true"));
    }
    Container {
        env: Some(env),
        volume_mounts: manifests.etcd.map(|_| vec![pod::etcd_mount()]),
        // Earlier releases know only `-r`.
        liveness_probe: manifests
            .at_least(19, 0)
            .then(|| pod::liveness(&[CHECK_STATUS, "-l"])),
        readiness_probe: Some(pod::readiness(&[CHECK_STATUS, "-r"])),
        security_context: manifests.at_least(29, 0).then_some(non_root),
        ..pod::container(CONTROLLER, &manifests.images.controller)
    }
}

/// `None` for the earlier releases, whose clusters may be too old for this version of a budget.
pub fn disruption_budget(manifests: &Manifests<'_>, kubernetes: u16) -> Option<Object> {
    let budget = pod::disruption_budget(manifests, CONTROLLER, kubernetes);
    manifests.release.has_daemon_set().then_some(budget)
}
