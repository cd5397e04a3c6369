//! Typha, which watches the Kubernetes datastore once for many agents.
//!
//! What runs is its state. It is on while its Deployment is there, and the agents use it while their
//! DaemonSet says so. Only an image that could not be had is on record.

pub mod manifests;
mod options;
mod pull;
mod tls;

use k8s_openapi::ByteString;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde::Deserialize;

pub use manifests::{CLIENT_ANNOTATION, client_env, client_mount, client_volume};
pub use options::Options;

use crate::calico::manifests::{TYPHA, pod};
use crate::calico::stage::Stage;
use crate::cluster;
use crate::cluster::pods::explain;
use crate::cluster::records::{Fetch, current_move, typha_record};
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::DatastoreType;
use crate::features::{pod_settings, registry};
use crate::kubernetes::views::{Pod, Workload};
use crate::kubernetes::{Kind, NAMESPACE, Object, ObjectId};
use crate::secret;
use crate::world::{Effect, Plan, World};
use manifests::{AUTHORITY_SECRET, CLIENT_SECRET, FILES, SERVER_SECRET};
use pull::{fetch, pull, puller_id};
use tls::Identity;

/// Upstream advises Typha above this many nodes.
const MOST_NODES_WITHOUT: u32 = 50;
fn deployment_id() -> ObjectId {
    Kind::of::<Deployment>().named(TYPHA)
}

/// The Secrets go last and the authority's last of all, since it shows that there is anything to remove.
fn ids() -> Vec<ObjectId> {
    let secrets = [CLIENT_SECRET, SERVER_SECRET, AUTHORITY_SECRET]
        .map(|name| Kind::of::<Secret>().named(name));
    let named =
        [Kind::of::<Service>(), Kind::of::<PodDisruptionBudget>()].map(|kind| kind.named(TYPHA));
    [deployment_id()]
        .into_iter()
        .chain(named)
        .chain(secrets)
        .collect()
}

/// What the leader reads of Typha in every look at a cluster on Kubernetes.
pub fn usual_reads() -> [ObjectId; 3] {
    [
        deployment_id(),
        puller_id(),
        Kind::of::<Secret>().named(AUTHORITY_SECRET),
    ]
}

/// Whether an object is Typha's, and so is never one too many.
pub fn is_own(id: &ObjectId) -> bool {
    ids().contains(id)
}

fn nodes(world: &World) -> Seen<u32> {
    Ok(cluster::daemon_set(world)?.map_or(0, |set| set.status.desired_number_scheduled))
}

fn deployment(world: &World) -> Seen<Option<Workload>> {
    world.view(&deployment_id())
}

/// During a move to Kubernetes it starts ahead of the agents, once there is a locked copy to look at.
fn is_wanted(world: &World) -> Seen<bool> {
    let kubernetes = DatastoreType::Kubernetes;
    let is_coming = current_move(world)?
        .is_some_and(|under_way| under_way.to == kubernetes && !under_way.is_filling(kubernetes));
    if world.datastore_type()? != kubernetes && !is_coming {
        return Ok(false);
    }
    Ok(match world.options::<Options>()?.is_forced {
        Some(is_on) => is_on,
        None => {
            deployment(world)?.is_some()
                || is_in_template(world)?
                || nodes(world)? > MOST_NODES_WITHOUT
        }
    })
}

/// Agents turn to it once it is ready, and do not turn away if it ceases to be.
pub fn is_for_agents(world: &World) -> Seen<bool> {
    if world.datastore_type()? != DatastoreType::Kubernetes || !is_wanted(world)? {
        return Ok(false);
    }
    Ok(is_in_template(world)?
        || deployment(world)?.is_some_and(|typha| typha.has_available_replica()))
}

fn is_in_template(world: &World) -> Seen<bool> {
    let live = world.object(&cluster::daemon_set_id())?.unwrap_or_default();
    Ok(live["spec"]["template"]["metadata"]["annotations"][CLIENT_ANNOTATION].is_string())
}

/// Whether agents should wait for it: it is to run, can, and is not ready at the active stage.
pub fn is_awaited(world: &World) -> Seen<bool> {
    if !is_wanted(world)? {
        return Ok(false);
    }
    let Some(typha) = deployment(world)? else {
        return Ok(typha_record(world)?.contents.is_none());
    };
    let image = image_at(world, &cluster::rollout(world)?.active)?;
    let is_stuck = typha_record(world)?.contents.is_some();
    Ok(!typha.has_available_replica()
        || (!is_stuck && cluster::image_of(world, &deployment_id())? != Some(image)))
}

fn image_at(world: &World, stage: &Stage) -> Seen<String> {
    Ok(world
        .options::<Options>()?
        .image_at(stage, world.options()?))
}

/// How Typha stands with the image of a stage that is to come. Where it does not run it needs none.
pub fn fetch_for(world: &World, stage: &Stage) -> Seen<Fetch> {
    match is_wanted(world)? && deployment(world)?.is_some() {
        true => fetch(world, &image_at(world, stage)?),
        false => Ok(Fetch::Done),
    }
}

fn identity(world: &World, name: &str) -> Seen<Option<Identity>> {
    let live = world
        .object(&Kind::of::<Secret>().named(name))?
        .unwrap_or_default();
    let read = |file| String::from_utf8(ByteString::deserialize(&live["data"][file]).ok()?.0).ok();
    Ok(match FILES.map(read) {
        [Some(certificate), Some(key), Some(ca)] => Some(Identity {
            certificate,
            key: secret::Secret::new(key),
            ca,
        }),
        _ => None,
    })
}

/// The Deployment comes last, after all that it needs.
fn objects(world: &World, image: &str) -> Seen<Vec<Object>> {
    let (inputs, now) = (cluster::manifests(world)?, world.now());
    let failed = |error| Reason::HostFailure.with(format!("cannot make a certificate: {error}"));
    let authority = Identity::authority(identity(world, AUTHORITY_SECRET)?, now).map_err(failed)?;
    let issue = |name, secret| {
        authority
            .issue(name, identity(world, secret)?, now)
            .map_err(failed)
    };
    let (server, client) = (
        issue(tls::SERVER, SERVER_SECRET)?,
        issue(tls::CLIENT, CLIENT_SECRET)?,
    );
    let objects = vec![
        manifests::secret(&inputs, AUTHORITY_SECRET, &authority),
        manifests::secret(&inputs, SERVER_SECRET, &server),
        manifests::secret(&inputs, CLIENT_SECRET, &client),
        manifests::service(&inputs),
        pod::disruption_budget(&inputs, TYPHA, world.kubernetes_minor()?),
        manifests::deployment(&inputs, image, &server.certificate, nodes(world)?),
    ];
    pod_settings::apply(world, registry::with_login(world, objects)?)
}

pub fn deploy(world: &World) -> Seen<Plan> {
    let placement = world.placement()?;
    if placement.in_use == DatastoreType::Etcd && !placement.is_moving() && !has_been_moved(world)?
    {
        return Ok(Plan::default());
    } else if !is_wanted(world)? {
        return remove(world);
    }
    let (rollout, running) = (
        cluster::rollout(world)?,
        cluster::image_of(world, &deployment_id())?,
    );
    let (active, coming) = (
        image_at(world, &rollout.active)?,
        image_at(world, rollout.coming())?,
    );
    // Going back to the last stage must not depend on a registry, and agents cannot do without Typha.
    let is_going_back = running.is_some()
        && rollout.finished.as_ref() == Some(&rollout.active)
        && !rollout.is_at_rest()
        && rollout.fetching.is_none();
    let has_image = is_going_back
        || fetch(world, &active)? == Fetch::Done
        || (running.is_none() && is_in_template(world)?);
    let image = has_image.then(|| active.clone()).or(running.clone());
    let lacking = [active, coming]
        .into_iter()
        .find(|each| Some(each) != running.as_ref());
    let is_needed = running.is_some() || world.options::<Options>()?.is_forced == Some(true);

    let objects = image.map(|image| objects(world, &image)).transpose()?;
    let effects = cluster::apply(world, &objects.unwrap_or_default())?;
    if !effects.is_empty() {
        return Ok(Plan::of(effects));
    }
    let unready = running.map(|_| unavailability(world)).transpose()?;
    Ok(pull(world, lacking.as_deref(), is_needed)?.note(unready.flatten()))
}

/// Only then can a cluster on etcd have anything of Typha's.
fn has_been_moved(world: &World) -> Seen<bool> {
    Ok(
        cluster::records::datastore_record(world, DatastoreType::Etcd)?
            .contents
            .is_some(),
    )
}

/// It stays for as long as any agent uses it.
fn remove(world: &World) -> Seen<Plan> {
    let plan = pull(world, None, false)?;
    let uses_it = |pod: &Pod| {
        pod.metadata.annotations.contains_key(CLIENT_ANNOTATION) && !pod.is_being_deleted()
    };
    if world
        .object(&Kind::of::<Secret>().named(AUTHORITY_SECRET))?
        .is_none()
        && deployment(world)?.is_none()
        || is_in_template(world)?
        || cluster::agent_pods(world)?.iter().any(uses_it)
    {
        return Ok(plan);
    }
    let removals: Seen<Vec<Option<Effect>>> =
        ids().iter().map(|id| cluster::delete(world, id)).collect();
    Ok(plan.repair(removals?.into_iter().flatten()))
}

fn unavailability(world: &World) -> Seen<Option<Condition>> {
    let typha = deployment(world)?;
    if typha
        .as_ref()
        .is_some_and(Workload::has_any_available_replica)
    {
        return Ok(None);
    }
    let pods: Vec<Pod> = world.list(&cluster::pods_of(TYPHA))?;
    let why = match (
        pods.iter().find(|pod| !pod.is_ready()),
        typha.as_ref().and_then(Workload::replica_failure),
    ) {
        (Some(pod), _) => explain(world, pod),
        (None, Some(failure)) => format!("its pod cannot be made: {failure}"),
        (None, None) => format!("no pod of {NAMESPACE}/{TYPHA} is available"),
    };
    Ok(Some(Reason::TyphaNotReady.with(why)))
}

/// An agent that has lost Typha stays ready for a while, and programs no new pod.
pub fn check(world: &World) -> Seen<String> {
    let may_use_it = world.datastore_type()? == DatastoreType::Kubernetes;
    let pod = may_use_it
        .then(|| cluster::own_agent_pod(world))
        .transpose()?
        .flatten();
    if !pod.is_some_and(|pod| pod.metadata.annotations.contains_key(CLIENT_ANNOTATION)) {
        return Ok("this node's agent does not use it".into());
    }
    unavailability(world)?.map_or(
        Ok(format!("a pod of {NAMESPACE}/{TYPHA} is available")),
        Err,
    )
}
