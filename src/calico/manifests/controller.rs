//! The policy controller, which turns Kubernetes policies and labels into Calico's.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext, Toleration};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{CONTROLLER, Manifests, pod, settings};
use crate::kubernetes::Object;
use crate::reactive::Digest;

const CHECK_STATUS: &str = "/usr/bin/check-status";

pub fn deployment(manifests: &Manifests<'_>) -> Object {
    let on_control_plane = |role| Toleration {
        key: Some(format!("node-role.kubernetes.io/{role}")),
        effect: Some("NoSchedule".into()),
        ..Toleration::default()
    };
    let spec = PodSpec {
        containers: vec![container(manifests)],
        priority_class_name: Some("system-cluster-critical".into()),
        tolerations: Some(["control-plane", "master"].map(on_control_plane).into()),
        // It runs as a user of its own, in group 0.
        volumes: Some(vec![pod::etcd_volume(0o440)]),
        ..PodSpec::default()
    };
    let consumed = Digest::of(&(&manifests.etcd.endpoints, settings::credentials(manifests)));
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
    let mut enabled = vec![
        "policy",
        "namespace",
        "serviceaccount",
        "workloadendpoint",
        "node",
    ];
    enabled.extend(manifests.at_least(30, 0).then_some("loadbalancer"));
    let non_root = SecurityContext {
        run_as_non_root: Some(true),
        ..SecurityContext::default()
    };
    Container {
        env: Some(
            [
                pod::etcd_env(),
                vec![pod::env("ENABLED_CONTROLLERS", &enabled.join(","))],
            ]
            .concat(),
        ),
        volume_mounts: Some(vec![pod::etcd_mount()]),
        // Earlier releases know only `-r`.
        liveness_probe: manifests
            .at_least(19, 0)
            .then(|| pod::liveness(&[CHECK_STATUS, "-l"])),
        readiness_probe: Some(pod::readiness(&[CHECK_STATUS, "-r"])),
        security_context: manifests.at_least(29, 0).then_some(non_root),
        ..pod::container(CONTROLLER, &manifests.images.controller)
    }
}

pub fn disruption_budget(manifests: &Manifests<'_>) -> Object {
    Object::new(PodDisruptionBudget {
        metadata: manifests.metadata(CONTROLLER),
        spec: Some(PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            selector: Some(pod::selector(CONTROLLER)),
            ..PodDisruptionBudgetSpec::default()
        }),
        status: None,
    })
}
