//! A DaemonSet that gets images onto the nodes and runs nothing.
//!
//! The kubelet pulls a container's image before it looks up the container's environment. These
//! name a ConfigMap that does not exist, so they stop there, whatever the image holds.

use k8s_openapi::api::apps::v1::{
    DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy, RollingUpdateDaemonSet,
};
use k8s_openapi::api::core::v1::{ConfigMapEnvSource, Container, EnvFromSource, PodSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Manifests, PULLER, pod};
use crate::kubernetes::Object;
use crate::reactive::Digest;

/// Why a container of the puller waits, once its image is there.
pub const PULLED: &str = "CreateContainerConfigError";

pub fn daemon_set(manifests: &Manifests<'_>, account: &str, images: &[&str]) -> Object {
    let absent = ConfigMapEnvSource {
        name: "calico-images-are-only-pulled".into(),
        optional: None,
    };
    let container = |(index, image): (usize, &&str)| Container {
        env_from: Some(vec![EnvFromSource {
            config_map_ref: Some(absent.clone()),
            ..EnvFromSource::default()
        }]),
        ..pod::container(&format!("image-{index}"), image)
    };
    let spec = PodSpec {
        containers: images.iter().enumerate().map(container).collect(),
        automount_service_account_token: Some(false),
        priority_class_name: Some("system-node-critical".into()),
        termination_grace_period_seconds: Some(0),
        tolerations: Some(pod::on_every_node()),
        ..PodSpec::default()
    };
    let mut template = pod::template(manifests, PULLER, &Digest::of(images), spec);
    template.spec.get_or_insert_default().service_account_name = Some(account.into());
    let all_at_once = RollingUpdateDaemonSet {
        max_unavailable: Some(IntOrString::String("100%".into())),
        max_surge: None,
    };
    Object::new(DaemonSet {
        metadata: manifests.metadata(PULLER),
        spec: Some(DaemonSetSpec {
            selector: pod::selector(PULLER),
            template,
            update_strategy: Some(DaemonSetUpdateStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(all_at_once),
            }),
            ..DaemonSetSpec::default()
        }),
        status: None,
    })
}
