//! Typha's Kubernetes objects, and what an agent's pod needs in order to use it.

use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment,
};
use k8s_openapi::api::core::v1::{
    Container, ContainerPort, EnvVar, HTTPGetAction, Pod, PodSpec, Probe, SecurityContext, Service,
    ServicePort, ServiceSpec, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::tls::{CLIENT, Identity, SERVER};
use crate::calico::manifests::pod::{self, env};
use crate::calico::manifests::{AGENT, Manifests, POD_LABEL, TYPHA, settings, text_map};
use crate::kubernetes::Object;
use crate::reactive::Digest;

pub const AUTHORITY_SECRET: &str = "calico-typha-ca";
pub const SERVER_SECRET: &str = "calico-typha-server";
pub const CLIENT_SECRET: &str = "calico-typha-client";
/// The keys of each of those.
pub const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
/// On the pod of an agent that uses Typha.
pub const CLIENT_ANNOTATION: &str = "calico.charm/typha";
pub const PULLER: &str = "calico-typha-pull";

const PORT: i32 = 5473;
const HEALTH_PORT: i32 = 9098;
const VOLUME: &str = "typha-certs";
const MOUNT: &str = "/typha-certs";
/// For so long a Typha that is stopping hands its agents over, one after another.
const SHUTDOWN_SECONDS: i64 = 300;
/// Typha does not run as root, and reads its key as a member of this group.
const NOBODY: i64 = 65534;

/// As Tigera's operator sizes it: 200 agents to each, and some to spare.
pub fn replicas(nodes: u32) -> u32 {
    match nodes {
        ..=2 => 1,
        3..=4 => 2,
        _ => (nodes / 200 + 2).max(3),
    }
}

pub fn secret(manifests: &Manifests<'_>, name: &str, identity: &Identity) -> Object {
    let contents = [&identity.certificate, identity.key.expose(), &identity.ca];
    settings::secret(manifests, name, FILES.into_iter().zip(contents))
}

/// `names` are those of the variables for `FILES`.
fn file_env(names: [&str; 3]) -> impl Iterator<Item = EnvVar> {
    names
        .into_iter()
        .zip(FILES)
        .map(|(name, file)| env(name, &format!("{MOUNT}/{file}")))
}

pub fn client_env() -> Vec<EnvVar> {
    let files = file_env([
        "FELIX_TYPHACERTFILE",
        "FELIX_TYPHAKEYFILE",
        "FELIX_TYPHACAFILE",
    ]);
    files
        .chain([
            env("FELIX_TYPHAK8SSERVICENAME", TYPHA),
            env("FELIX_TYPHACN", SERVER),
        ])
        .collect()
}

/// The kubelet keeps it current, and Felix reads it at each connection. So a renewal restarts no agent.
pub fn client_volume() -> Volume {
    pod::secret_volume(VOLUME, CLIENT_SECRET, 0o400)
}

pub fn client_mount() -> VolumeMount {
    pod::mount(VOLUME, MOUNT)
}

pub fn service(manifests: &Manifests<'_>) -> Object {
    let port = ServicePort {
        name: Some(TYPHA.into()),
        port: PORT,
        protocol: Some("TCP".into()),
        target_port: Some(IntOrString::String(TYPHA.into())),
        ..ServicePort::default()
    };
    Object::new(Service {
        metadata: manifests.metadata(TYPHA),
        spec: Some(ServiceSpec {
            ports: Some(vec![port]),
            selector: Some(text_map([(POD_LABEL, TYPHA)])),
            ..ServiceSpec::default()
        }),
        status: None,
    })
}

fn probe(path: &str, period_seconds: i32) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            host: Some("localhost".into()),
            path: Some(path.into()),
            port: IntOrString::Int(HEALTH_PORT),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(10),
        ..Probe::default()
    }
}

fn container(image: &str) -> Container {
    let mut variables = vec![
        env("TYPHA_DATASTORETYPE", "kubernetes"),
        env("TYPHA_CONNECTIONREBALANCINGMODE", "kubernetes"),
        env("TYPHA_HEALTHENABLED", "true"),
        env("TYPHA_SHUTDOWNTIMEOUTSECS", &SHUTDOWN_SECONDS.to_string()),
        env("TYPHA_LOGSEVERITYSCREEN", "info"),
        env("TYPHA_LOGSEVERITYSYS", "none"),
        env("TYPHA_LOGFILEPATH", "none"),
        env("TYPHA_CLIENTCN", CLIENT),
    ];
    variables.extend(file_env([
        "TYPHA_SERVERCERTFILE",
        "TYPHA_SERVERKEYFILE",
        "TYPHA_CAFILE",
    ]));
    Container {
        env: Some(variables),
        env_from: Some(pod::api_endpoint()),
        ports: Some(vec![ContainerPort {
            name: Some(TYPHA.into()),
            container_port: PORT,
            protocol: Some("TCP".into()),
            ..ContainerPort::default()
        }]),
        liveness_probe: Some(Probe {
            initial_delay_seconds: Some(30),
            ..probe("/liveness", 30)
        }),
        readiness_probe: Some(probe("/readiness", 10)),
        security_context: Some(SecurityContext {
            run_as_non_root: Some(true),
            allow_privilege_escalation: Some(false),
            ..SecurityContext::default()
        }),
        volume_mounts: Some(vec![pod::mount(VOLUME, MOUNT)]),
        ..pod::container(TYPHA, image)
    }
}

fn spec_of(container: Container) -> PodSpec {
    PodSpec {
        containers: vec![container],
        service_account_name: Some(AGENT.into()),
        priority_class_name: Some("system-cluster-critical".into()),
        tolerations: Some(pod::on_every_node()),
        ..PodSpec::default()
    }
}

pub fn deployment(manifests: &Manifests<'_>, image: &str, certificate: &str, nodes: u32) -> Object {
    let spec = PodSpec {
        termination_grace_period_seconds: Some(SHUTDOWN_SECONDS),
        volumes: Some(vec![pod::secret_volume(VOLUME, SERVER_SECRET, 0o440)]),
        ..spec_of(container(image))
    };
    // Typha reads its certificate only as it starts.
    let mut template = pod::template(manifests, TYPHA, &Digest::of(certificate), spec);
    let spec = template.spec.get_or_insert_default();
    spec.security_context.get_or_insert_default().fs_group = Some(NOBODY);
    // It does not tolerate the taints of a node that is down, so that it is started elsewhere.
    if let Some(tolerations) = &mut spec.tolerations {
        tolerations.retain(|toleration| toleration.effect.as_deref() != Some("NoExecute"));
    }
    Object::new(Deployment {
        metadata: manifests.workload_metadata(TYPHA),
        spec: Some(DeploymentSpec {
            replicas: replicas(nodes).try_into().ok(),
            revision_history_limit: Some(2),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::String("100%".into())),
                    max_unavailable: Some(IntOrString::Int(1)),
                }),
            }),
            selector: pod::selector(TYPHA),
            template,
            ..DeploymentSpec::default()
        }),
        status: None,
    })
}

/// A pod that shows whether the image can be had, and runs nothing.
pub fn puller(manifests: &Manifests<'_>, image: &str) -> Object {
    let spec = PodSpec {
        automount_service_account_token: Some(false),
        termination_grace_period_seconds: Some(0),
        ..spec_of(pod::only_pulled(TYPHA, image))
    };
    let template = pod::template(manifests, PULLER, &Digest::of(image), spec);
    let mut metadata = manifests.metadata(PULLER);
    metadata.annotations = template.metadata.and_then(|own| own.annotations);
    Object::new(Pod {
        metadata,
        spec: template.spec,
        status: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_sized_as_upstream_does() {
        let nodes = [0, 2, 3, 4, 5, 399, 400, 500, 5000];
        assert_eq!(nodes.map(replicas), [1, 1, 2, 2, 3, 3, 4, 4, 27]);
    }
}
