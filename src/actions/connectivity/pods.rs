//! The probe pods as Kubernetes objects.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;

use serde_json::{Value, json};

use super::probe::PORT;
use super::sites::Site;
use crate::juju::UnitName;
use crate::kubernetes::{Kind, Object, Query};

/// The label of the probe pods. Its value is the unit that runs the action.
const LABEL: &str = "calico.charm/probe";
const PROGRAM: &str = "/calico-charm";
const NOBODY: u32 = 65534;

/// What this unit's runs have made. Juju runs them one at a time.
pub fn made_by(unit: &UnitName, kind: Kind) -> Query {
    Query::all(kind).labelled(format!("{LABEL}={}", unit.slug()))
}

fn object(kind: Kind, name: &str, unit: &UnitName, spec: Value) -> Object {
    Object {
        id: kind.named(name),
        body: json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": name, "labels": {LABEL: unit.slug()}},
            "spec": spec,
        }),
    }
}

/// A Job that runs nothing, and owns the pods. Kubernetes deletes it at its deadline and them with
/// it, so they go even if the action is killed.
pub fn owner(name: &str, unit: &UnitName, lifetime: Duration) -> Object {
    let spec = json!({
        "parallelism": 0,
        "activeDeadlineSeconds": lifetime.as_secs(),
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "none", "image": "none"}],
        }},
    });
    object(Kind::of::<Job>(), name, unit, spec)
}

/// What the pods of one run share.
pub struct Template {
    pub unit: UnitName,
    pub owner: String,
    pub owner_uid: String,
}

impl Template {
    pub fn responder(&self, index: usize, site: &Site, image: &str) -> Object {
        let mut pod = self.pod(&format!("to-{index}"), site, image, vec!["respond".into()]);
        pod.body["spec"]["containers"][0]["ports"] = json!(
            ["TCP", "UDP"].map(|protocol| json!({"containerPort": PORT, "protocol": protocol}))
        );
        pod
    }

    pub fn sender(&self, index: usize, site: &Site, image: &str, targets: &[IpAddr]) -> Object {
        let targets = targets.iter().map(IpAddr::to_string);
        let args = ["send".into()].into_iter().chain(targets).collect();
        self.pod(&format!("from-{index}"), site, image, args)
    }

    fn pod(&self, suffix: &str, site: &Site, image: &str, args: Vec<String>) -> Object {
        let spec = json!({
            "nodeName": site.node,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "dnsPolicy": "Default",
            "terminationGracePeriodSeconds": 0,
            // A container's first process would ignore SIGTERM.
            "shareProcessNamespace": true,
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "program", "hostPath": {"path": site.program, "type": "File"}}],
            "containers": [{
                "name": "probe",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": [PROGRAM, "probe"],
                "args": args,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [{"name": "program", "mountPath": PROGRAM, "readOnly": true}],
                "securityContext": {
                    "runAsUser": NOBODY,
                    "runAsGroup": NOBODY,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        });
        let name = format!("{}-{suffix}", self.owner);
        let mut pod = object(Kind::of::<Pod>(), &name, &self.unit, spec);
        pod.body["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "batch/v1", "kind": "Job", "name": self.owner, "uid": self.owner_uid,
        }]);
        pod
    }
}
