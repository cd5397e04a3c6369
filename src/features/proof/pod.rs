//! The throwaway pod and its namespace, as Kubernetes objects.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::options::Options;
use crate::calico::manifests::text_map;
use crate::cluster::{self, PROBE_NAMESPACE};
use crate::condition::Seen;
use crate::kubernetes::views::Node;
use crate::kubernetes::{Change, Kind, Object, ObjectId};
use crate::world::{Effect, Plan, World};

const POLICY: &str = "allow-probes";
const LABEL: &str = "calico.charm/proof";
/// The kubelet then ends the pod and frees its address, even if the unit is never heard of again.
const LIFETIME: Duration = Duration::from_mins(10);
const NOBODY: u32 = 65534;

pub fn deploy_namespace(world: &World) -> Seen<Plan> {
    if !world.options::<Options>()?.is_on {
        return Ok(Plan::default());
    }
    let namespace = Object::new(Namespace {
        metadata: ObjectMeta {
            name: Some(PROBE_NAMESPACE.into()),
            labels: Some(text_map([(
                "pod-security.kubernetes.io/enforce",
                "restricted",
            )])),
            ..ObjectMeta::default()
        },
        ..Namespace::default()
    });
    // Kubernetes' policies add up, so this one outweighs a default deny in the namespace.
    let policy = Object::new(NetworkPolicy {
        metadata: ObjectMeta {
            name: Some(POLICY.into()),
            namespace: Some(PROBE_NAMESPACE.into()),
            ..ObjectMeta::default()
        },
        spec: Some(NetworkPolicySpec {
            policy_types: Some(vec!["Egress".into()]),
            egress: Some(vec![NetworkPolicyEgressRule::default()]),
            ..NetworkPolicySpec::default()
        }),
    });
    // The policy shows that its namespace is there.
    Ok(Plan::of(match world.object(&policy.id)? {
        Some(_) => cluster::apply(world, [&policy])?,
        None => cluster::apply(world, [&namespace, &policy])?,
    }))
}

pub fn policy_id() -> ObjectId {
    Kind::of::<NetworkPolicy>()
        .named(POLICY)
        .within(PROBE_NAMESPACE)
}

pub(super) fn id_of(name: &str) -> ObjectId {
    Kind::of::<Pod>().named(name).within(PROBE_NAMESPACE)
}

/// Only its sandbox matters, so it is as good if the node lacks the image and nothing ever runs.
pub(super) fn throwaway(name: &str, node: &Node, image: &str) -> Object {
    let body = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {LABEL: "true"},
            // `kubectl drain` refuses to evict a pod that has no controller.
            "ownerReferences": [{
                "apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.metadata.uid,
                "controller": true,
            }],
        },
        "spec": {
            // With no scheduler in between, it preempts nothing.
            "nodeName": node.name(),
            "tolerations": [{"operator": "Exists"}],
            "activeDeadlineSeconds": LIFETIME.as_secs(),
            "terminationGracePeriodSeconds": 0,
            // A container's first process would ignore SIGTERM.
            "shareProcessNamespace": true,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "dnsPolicy": "Default",
            "containers": [{
                "name": "none",
                "image": image,
                "imagePullPolicy": "Never",
                "command": ["sleep", LIFETIME.as_secs().to_string()],
                "resources": {
                    "requests": {"cpu": "0", "memory": "0"},
                    "limits": {"cpu": "100m", "memory": "32Mi"},
                },
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": NOBODY,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        },
    });
    Object {
        id: id_of(name),
        body,
    }
}

pub(super) fn removal(name: &str) -> Effect {
    Effect::Temporary(Change::Delete(id_of(name)))
}

/// The names of the throwaway pods on this node.
pub(super) fn names_here(world: &World) -> Seen<impl Iterator<Item = &str>> {
    let all = cluster::all_pods_here(world)?
        .iter()
        .map(|pod| &pod.metadata);
    let ours = all.filter(|pod| pod.namespace == PROBE_NAMESPACE && pod.labels.contains_key(LABEL));
    Ok(ours.map(|pod| &*pod.name))
}

pub fn remove_pods(world: &World) -> Seen<Vec<Effect>> {
    Ok(names_here(world)?.map(removal).collect())
}
