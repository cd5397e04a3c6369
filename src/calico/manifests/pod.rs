//! The parts that the workloads' pods are built from.

use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, ConfigMapKeySelector, Container, EnvFromSource, EnvVar, EnvVarSource,
    ExecAction, ObjectFieldSelector, PodSecurityContext, PodSpec, PodTemplateSpec, Probe,
    SeccompProfile, SecretVolumeSource, Toleration, Volume, VolumeMount,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::Value;

use super::settings::{API_ENDPOINT_MAP, CONFIG_MAP, ETCD_SECRET, ETCD_SECRET_MOUNT};
use super::{Manifests, POD_LABEL, text_map};
use crate::datastore::DatastoreType;
use crate::kubernetes::Object;
use crate::kubernetes::views::Pod;
use crate::reactive::Digest;
use crate::words::texts;

const SETTINGS_ANNOTATION: &str = "calico.charm/settings";
const DATASTORE_VARIABLE: &str = "DATASTORE_TYPE";
const ETCD_VOLUME: &str = "etcd-certs";

pub fn selector(workload: &str) -> LabelSelector {
    LabelSelector {
        match_labels: Some(text_map([(POD_LABEL, workload)])),
        match_expressions: None,
    }
}

/// Pods read the ConfigMap and the Secret only as they start. `consumed` digests what these pods
/// read of them, so that a change restarts them and nothing else.
pub fn template(
    manifests: &Manifests<'_>,
    workload: &str,
    consumed: &Digest,
    mut spec: PodSpec,
) -> PodTemplateSpec {
    spec.host_network = Some(true);
    spec.service_account_name.get_or_insert(workload.into());
    spec.node_selector
        .get_or_insert_default()
        .extend(text_map([("kubernetes.io/os", "linux")]));
    spec.tolerations.get_or_insert_default().push(Toleration {
        key: Some("CriticalAddonsOnly".into()),
        operator: Some("Exists".into()),
        ..Toleration::default()
    });
    spec.security_context = manifests.at_least(29, 0).then(|| PodSecurityContext {
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".into(),
            localhost_profile: None,
        }),
        ..PodSecurityContext::default()
    });
    let metadata = ObjectMeta {
        labels: Some(text_map([(POD_LABEL, workload)])),
        annotations: Some(text_map([(SETTINGS_ANNOTATION, consumed.as_str())])),
        ..ObjectMeta::default()
    };
    PodTemplateSpec {
        metadata: Some(metadata),
        spec: Some(spec),
    }
}

/// Whether a pod is from a `template` with this digest.
pub fn is_made_for(pod: &Pod, consumed: &Digest) -> bool {
    let digest = pod.metadata.annotations.get(SETTINGS_ANNOTATION);
    digest.is_some_and(|digest| digest == consumed.as_str())
}

pub fn on_every_node() -> Vec<Toleration> {
    let despite_any = |effect: &str| Toleration {
        effect: Some(effect.into()),
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    ["NoSchedule", "NoExecute"].map(despite_any).into()
}

pub fn container(name: &str, image: &str) -> Container {
    Container {
        name: name.into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        ..Container::default()
    }
}

/// Why a container from `only_pulled` waits, once its image is there.
pub const PULLED: &str = "CreateContainerConfigError";

/// The kubelet pulls a container's image before it looks up the container's environment. This one
/// names a ConfigMap that does not exist, so it stops there, whatever the image holds.
pub fn only_pulled(name: &str, image: &str) -> Container {
    let absent = ConfigMapEnvSource {
        name: "calico-images-are-only-pulled".into(),
        optional: None,
    };
    Container {
        env_from: Some(vec![EnvFromSource {
            config_map_ref: Some(absent),
            ..EnvFromSource::default()
        }]),
        ..container(name, image)
    }
}

/// One pod of the workload may be evicted at a time. `kubernetes` is the API server's minor version.
pub fn disruption_budget(manifests: &Manifests<'_>, workload: &str, kubernetes: u16) -> Object {
    // Without it a pod that is not ready holds up a drain. Older servers drop the field.
    let policy = (kubernetes >= 27).then(|| "AlwaysAllow".into());
    Object::new(PodDisruptionBudget {
        metadata: manifests.metadata(workload),
        spec: Some(PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            unhealthy_pod_eviction_policy: policy,
            selector: Some(selector(workload)),
            ..PodDisruptionBudgetSpec::default()
        }),
        status: None,
    })
}

pub fn env(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    }
}

pub fn env_from_config(name: &str, key: &str) -> EnvVar {
    let selector = ConfigMapKeySelector {
        name: CONFIG_MAP.into(),
        key: key.into(),
        optional: None,
    };
    let source = EnvVarSource {
        config_map_key_ref: Some(selector),
        ..EnvVarSource::default()
    };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(source),
    }
}

pub fn env_of_node_name(name: &str) -> EnvVar {
    let field = ObjectFieldSelector {
        field_path: "spec.nodeName".into(),
        api_version: None,
    };
    let source = EnvVarSource {
        field_ref: Some(field),
        ..EnvVarSource::default()
    };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(source),
    }
}

/// What points a program straight at the API server, if an operator has made that ConfigMap.
pub fn api_endpoint() -> Vec<EnvFromSource> {
    let map = ConfigMapEnvSource {
        name: API_ENDPOINT_MAP.into(),
        optional: Some(true),
    };
    vec![EnvFromSource {
        config_map_ref: Some(map),
        ..EnvFromSource::default()
    }]
}

pub fn datastore_env(datastore: DatastoreType) -> Vec<EnvVar> {
    match datastore {
        DatastoreType::Etcd => etcd_env(),
        DatastoreType::Kubernetes => vec![env(DATASTORE_VARIABLE, "kubernetes")],
    }
}

/// The datastore that a pod of this spec uses.
pub fn datastore_in(spec: &Value) -> DatastoreType {
    let mut env = spec["containers"][0]["env"]
        .as_array()
        .into_iter()
        .flatten();
    match env.any(|each| each["name"] == DATASTORE_VARIABLE && each["value"] == "kubernetes") {
        true => DatastoreType::Kubernetes,
        false => DatastoreType::Etcd,
    }
}

fn etcd_env() -> Vec<EnvVar> {
    vec![
        env_from_config("ETCD_ENDPOINTS", "etcd_endpoints"),
        env_from_config("ETCD_CA_CERT_FILE", "etcd_ca"),
        env_from_config("ETCD_CERT_FILE", "etcd_cert"),
        env_from_config("ETCD_KEY_FILE", "etcd_key"),
    ]
}

pub fn etcd_volume(mode: i32) -> Volume {
    secret_volume(ETCD_VOLUME, ETCD_SECRET, mode)
}

pub fn secret_volume(name: &str, secret: &str, mode: i32) -> Volume {
    let secret = SecretVolumeSource {
        secret_name: Some(secret.into()),
        default_mode: Some(mode),
        ..SecretVolumeSource::default()
    };
    Volume {
        name: name.into(),
        secret: Some(secret),
        ..Volume::default()
    }
}

pub fn etcd_mount() -> VolumeMount {
    mount(ETCD_VOLUME, ETCD_SECRET_MOUNT)
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        ..VolumeMount::default()
    }
}

pub fn exec(command: &[&str]) -> Option<ExecAction> {
    Some(ExecAction {
        command: Some(texts(command)),
    })
}

pub fn readiness(command: &[&str]) -> Probe {
    Probe {
        exec: exec(command),
        period_seconds: Some(10),
        timeout_seconds: Some(10),
        ..Probe::default()
    }
}

pub fn liveness(command: &[&str]) -> Probe {
    Probe {
        initial_delay_seconds: Some(10),
        failure_threshold: Some(6),
        ..readiness(command)
    }
}
