//! The login to a private registry: from a Juju secret to the pods, and to the service's pull.

mod login;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

pub use login::{Login, Options, in_force, validate};

use crate::calico::manifests::labelled;
use crate::cluster;
use crate::condition::Seen;
use crate::kubernetes::{Kind, Object, ObjectId};
use crate::world::{Effect, Impact, Plan, World};

const PULL_SECRET: &str = "calico-registry-login";
/// On a pod that names the Secret.
const ANNOTATION: &str = "calico.charm/registry-login";

pub fn secret_id() -> ObjectId {
    Kind::of::<core::Secret>().named(PULL_SECRET)
}

/// `None` while the options name no login.
pub fn secret(world: &World) -> Seen<Option<Object>> {
    Ok(in_force(world)?.map(|login| {
        let config = ByteString(login.docker_config().expose().into());
        Object::new(core::Secret {
            metadata: labelled(world.application(), PULL_SECRET),
            type_: Some("kubernetes.io/dockerconfigjson".into()),
            data: Some([(".dockerconfigjson".into(), config)].into()),
            ..core::Secret::default()
        })
    }))
}

/// The kubelet reads the Secret at each pull, so a new password restarts nothing.
pub fn deploy(world: &World) -> Seen<Plan> {
    let Some(secret) = secret(world)? else {
        return Ok(Plan::of(cluster::delete(world, &secret_id())?));
    };
    let mut plan = Plan::of(cluster::apply(world, [&secret])?);
    // A new password cannot be told from an edit of the Secret, and is the likelier.
    plan.is_update = matches!(&plan.repairs[..], [Effect::Apply(_, Impact::Change)]);
    Ok(plan)
}

/// These objects, each pod or workload among them with the Secret.
pub fn with_login(world: &World, objects: Vec<Object>) -> Seen<Vec<Object>> {
    if world.options::<Options>()?.secret.is_none() {
        return Ok(objects);
    }
    let name_secret = |object: Object| {
        let place = match object.is_workload() {
            true => "/spec/template",
            false if object.id.kind == Kind::of::<core::Pod>() => "",
            false => return Ok(object),
        };
        let pod = object.body.pointer(place).unwrap_or(&Value::Null);
        let secrets = pull_secrets(world, &pod["spec"])?;
        Ok(object.edited(|body| {
            if let Some(pod) = body.pointer_mut(place) {
                pod["spec"]["imagePullSecrets"] = secrets.into();
                pod["metadata"]["annotations"][ANNOTATION] = "true".into();
            }
        }))
    };
    objects.into_iter().map(name_secret).collect()
}

/// A pod that names any pull secret does not get its account's, so it names those too.
fn pull_secrets(world: &World, spec: &Value) -> Seen<Vec<Value>> {
    let account = spec["serviceAccountName"].as_str().unwrap_or_default();
    let account = world
        .object(&Kind::of::<core::ServiceAccount>().named(account))?
        .unwrap_or_default();
    let ours = json!({"name": PULL_SECRET});
    let theirs = account["imagePullSecrets"].as_array().into_iter().flatten();
    Ok(theirs
        .filter(|each| **each != ours)
        .chain([&ours])
        .cloned()
        .collect())
}
