//! The policy controller, which turns Kubernetes policies and labels into Calico's.

pub mod manifests;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::NetworkPolicy;

use crate::calico::key::{
    ACCOUNT_PROFILE, KUBERNETES_POLICY, Key, NAMESPACE_PROFILE, POLICIES, PROFILES, resource_key,
};
use crate::calico::manifests::{AGENT, CONTROLLER, Manifests, POD_LABEL};
use crate::cluster;
use crate::cluster::pods::explain;
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::DatastoreType;
use crate::features::{pod_settings, registry};
use crate::kubernetes::views::{Named, Node, Pod, PodFault, Workload};
use crate::kubernetes::{Kind, NAMESPACE, Object, Query};
use crate::world::{Plan, World};

/// A taint on every node until the cloud controller has set it up.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// The controller follows the agents, so that a release which fails on one node leaves it alone.
fn inputs(world: &World) -> Seen<Manifests<'_>> {
    cluster::manifests_at(world, |rollout| {
        rollout.finished.as_ref().unwrap_or(&rollout.active)
    })
}

pub fn objects(world: &World) -> Seen<Vec<Object>> {
    let objects = manifests::objects(&inputs(world)?);
    pod_settings::apply(world, registry::with_login(world, objects)?)
}

pub fn deploy(world: &World) -> Seen<Plan> {
    let objects = objects(world)?;
    Ok(cluster::plan_for(&objects).repair(cluster::apply(world, &objects)?))
}

pub fn disruption_budget(world: &World) -> Seen<Option<Object>> {
    let kubernetes = world.kubernetes_minor()?;
    Ok(manifests::disruption_budget(&inputs(world)?, kubernetes))
}

/// Apart from the controller, which works without it and which a locked upgrade waits for.
pub fn deploy_disruption_budget(world: &World) -> Seen<Plan> {
    Ok(Plan::of(cluster::apply(world, &disruption_budget(world)?)?))
}

/// The namespaces, accounts and policies of Kubernetes' that the controller has not written to etcd.
/// Without a profile a pod is cut off, and without a policy it is open.
pub fn untranslated(world: &World) -> Seen<Vec<String>> {
    let all = |kind| world.list::<Named>(&Query::all(kind).everywhere());
    let (mut keys, profile) = (Vec::new(), |name: String| {
        resource_key(PROFILES, None, &name)
    });
    for Named { metadata } in all(Kind::of::<core::Namespace>())? {
        keys.push(profile(format!("{NAMESPACE_PROFILE}{}", metadata.name)));
    }
    for Named { metadata } in all(Kind::of::<core::ServiceAccount>())? {
        keys.push(profile(format!(
            "{ACCOUNT_PROFILE}{}.{}",
            metadata.namespace, metadata.name
        )));
    }
    for Named { metadata } in all(Kind::of::<NetworkPolicy>())? {
        let name = format!("{KUBERNETES_POLICY}{}", metadata.name);
        keys.push(resource_key(POLICIES, Some(&metadata.namespace), &name));
    }
    let prefixes = [PROFILES, POLICIES].map(|plural| resource_key(plural, None, ""));
    let written = world.read_together(DatastoreType::Etcd, &[&prefixes[0], &prefixes[1]])?;
    keys.retain(|key| !written.entries.contains_key(key));
    Ok(keys.iter().map(|key| Key::show(key)).collect())
}

pub fn check(world: &World) -> Seen<String> {
    let unavailable = |why: &str| Err(Reason::ControllerUnavailable.with(why));
    let Some(deployment) = world.view::<Workload>(&cluster::controller_id())? else {
        return unavailable("the leader has yet to deploy it");
    };
    if deployment.has_available_replica() {
        return Ok(format!("a pod of {NAMESPACE}/{CONTROLLER} is available"));
    }
    let pods: Vec<Pod> = world.list(&cluster::pods_of(CONTROLLER))?;
    let unready = pods.iter().filter(|pod| !pod.is_ready());
    let worst = unready.max_by_key(|pod| pod.fault(world.now()).is_some());
    match (worst, deployment.replica_failure()) {
        (Some(pod), _) if awaits_cloud_provider(world, pod) => Err(blame_cloud_provider(world)),
        (Some(pod), _) if is_on_dead_node(world, pod) => unavailable(&format!(
            "pod {} is on {}, which is down; Kubernetes moves it after five minutes",
            pod.path(),
            pod.node()
        )),
        (Some(pod), _) => unavailable(&explain(world, pod)),
        (None, Some(failure)) => unavailable(&format!("its pod cannot be made: {failure}")),
        (None, None) => unavailable(&format!("no pod of {NAMESPACE}/{CONTROLLER} is available")),
    }
}

fn is_on_dead_node(world: &World, pod: &Pod) -> bool {
    !pod.node().is_empty()
        && matches!(cluster::node_named(world, pod.node()), Ok(Some(node)) if node.is_down())
}

/// Not every scheduler names the taint, and a unit that has a node does not list all for it.
fn awaits_cloud_provider(world: &World, pod: &Pod) -> bool {
    let Some(PodFault::Unscheduled(why)) = pod.fault(world.now()) else {
        return false;
    };
    let has_taint = |node: &Node| node.has_taint(UNINITIALIZED);
    let is_tainted = match cluster::local_node(world) {
        Ok(Some(node)) => has_taint(node),
        _ => cluster::nodes(world).into_iter().flatten().any(has_taint),
    };
    why.contains(UNINITIALIZED) || (why.contains("taint") && is_tainted)
}

fn blame_cloud_provider(world: &World) -> Condition {
    let others = Query::all(Kind::of::<core::Pod>()).labelled(format!("{POD_LABEL}!={AGENT}"));
    let mut pods: Vec<Pod> = world.list(&others.cached()).unwrap_or_default();
    let names = ["cloud-controller", "cloud-provider"];
    pods.retain(|pod| names.iter().any(|name| pod.metadata.name.contains(name)));
    let cause = match pods.iter().min_by_key(|pod| pod.is_ready()) {
        Some(pod) if pod.is_ready() => format!("pod {} runs", pod.path()),
        Some(pod) => explain(world, pod),
        None => format!("no cloud controller is found in {NAMESPACE}"),
    };
    Reason::CloudProviderFault.with(format!("{cause}, and nodes keep the taint {UNINITIALIZED}"))
}
