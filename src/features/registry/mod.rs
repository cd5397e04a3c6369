//! The login to a private registry: from a Juju secret to the pods, and to the service's pull.

mod login;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::{Value, json};

pub use login::{Login, Options, in_force, validate};

use crate::calico::manifests::labelled;
use crate::cluster;
use crate::cluster::records::rollout_record;
use crate::condition::Seen;
use crate::image::{ImageName, login_key};
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Kind, Object, ObjectId};
use crate::world::{Effect, Impact, Plan, World};
use login::Auths;

const PULL_SECRET: &str = "calico-registry-login";
const KEY: &str = ".dockerconfigjson";
/// On a pod that names the Secret.
const ANNOTATION: &str = "calico.charm/registry-login";

pub fn secret_id() -> ObjectId {
    Kind::of::<core::Secret>().named(PULL_SECRET)
}

/// What the Secret holds now. A dry run tells of the rollout's end, when none of that is kept.
fn installed(world: &World) -> Seen<Auths> {
    let live = world.object(&secret_id())?;
    let live = live.filter(|live| Object::was_applied_by_us(live) && !world.is_dry_run());
    let auths = live.and_then(|live| {
        let text = ByteString::deserialize(&live["data"][KEY]).ok()?.0;
        let config: Value = serde_json::from_slice(&text).ok()?;
        config["auths"].as_object().cloned()
    });
    Ok(auths.unwrap_or_default())
}

/// The images that still run, have an installed login, and are to come from somewhere else.
fn outgoing(world: &World) -> Seen<Vec<String>> {
    let (auths, mut images) = (installed(world)?, Vec::new());
    let Some(rollout) = rollout_record(world)?
        .contents
        .filter(|_| !auths.is_empty())
    else {
        return Ok(images);
    };
    for stage in rollout.finished.iter().chain([&rollout.active]) {
        let next = cluster::image_sources(world)?.stage(stage.release);
        let [now, next] = [stage, &next].map(|stage| stage.images_in_use(world.flavor()));
        let leaving = now
            .into_iter()
            .zip(next)
            .filter(|(now, next)| source(now) != source(next));
        images.extend(leaving.map(|(now, _)| now.to_owned()));
    }
    images.retain(|image| auths.contains_key(key_for(image)));
    Ok(images)
}

/// An image's repository without its last part, which Calico's images of one registry share.
fn source(image: &str) -> &str {
    ImageName::parse(image)
        .repository
        .rsplit_once('/')
        .unwrap_or_default()
        .0
}

fn key_for(image: &str) -> &str {
    login_key(ImageName::parse(image).host())
}

fn agents_name_secret(world: &World) -> Seen<bool> {
    let live = world.object(&cluster::daemon_set_id())?.unwrap_or_default();
    let names_it = |pod: &Pod| pod.metadata.annotations.contains_key(ANNOTATION);
    Ok(
        live["spec"]["template"]["metadata"]["annotations"][ANNOTATION].is_string()
            || cluster::agent_pods(world)?.iter().any(names_it),
    )
}

/// `None` once the options name no login, and the rollout away from the last has ended.
pub fn secret(world: &World) -> Seen<Option<Object>> {
    let (installed, outgoing) = (installed(world)?, outgoing(world)?);
    let mut auths = installed.clone();
    // These stay as they are: the secret that the options name now may not be meant for their hosts.
    auths.retain(|host, _| outgoing.iter().any(|image| key_for(image) == host));
    match in_force(world)? {
        Some(login) => auths.extend(login.auths()),
        None if !installed.is_empty() && agents_name_secret(world)? => auths = installed,
        None => {}
    }
    Ok((!auths.is_empty()).then(|| {
        let config = ByteString(login::docker_config(auths).expose().into());
        Object::new(core::Secret {
            metadata: labelled(world.application(), PULL_SECRET),
            type_: Some("kubernetes.io/dockerconfigjson".into()),
            data: Some([(KEY.into(), config)].into()),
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

/// These objects, each pod or workload among them with the Secret. Once the options name no login,
/// that is only those which still run an image that had it.
pub fn with_login(world: &World, objects: Vec<Object>) -> Seen<Vec<Object>> {
    let has_login = world.options::<Options>()?.secret.is_some();
    let outgoing = if has_login {
        Vec::new()
    } else {
        outgoing(world)?
    };
    let is_outgoing = |container: &Value| {
        let own = container["image"].as_str().map(source);
        outgoing.iter().any(|image| Some(source(image)) == own)
    };
    let name_secret = |object: Object| {
        let place = match object.is_workload() {
            true => "/spec/template",
            false if object.id.kind == Kind::of::<core::Pod>() => "",
            false => return Ok(object),
        };
        let pod = object.body.pointer(place).unwrap_or(&Value::Null);
        let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
        if !has_login && !containers.any(is_outgoing) {
            return Ok(object);
        }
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
