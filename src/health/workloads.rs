//! Checks of the agent, the policy controller, and the pods that depend on them.

use k8s_openapi::api::core::v1 as core;

use super::explain::{self, explain};
use super::{Condition, Reason, Seen};
use crate::calico::manifests::{AGENT, CONTROLLER, POD_LABEL};
use crate::kubernetes::views::{Ailment, Pod, Workload};
use crate::kubernetes::{Kind, NAMESPACE, Query};
use crate::world::World;

/// On every node until the cloud controller has set it up.
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// Each costs a request, and a fault of the network shows in any of them.
const PODS_LOOKED_INTO: usize = 5;

/// Only whether it is, which takes fewer requests than why not.
pub fn agent_is_ready(world: &World) -> bool {
    match world.agent_service() {
        Ok(Some(service)) => world.probe_service(&service).is_ok(),
        Ok(None) => {
            world
                .local_node()
                .is_ok_and(|node| node.is_some_and(|node| !node.is_down()))
                && world
                    .own_agent()
                    .is_ok_and(|pod| pod.is_some_and(Pod::is_ready))
        }
        Err(_) => false,
    }
}

pub fn agent(world: &World) -> Seen<String> {
    if let Some(service) = world.agent_service()? {
        world.probe_service(&service)?;
        return Ok(format!("the service {AGENT} answers that it is ready"));
    }
    let node = world
        .local_node()?
        .ok_or(Reason::AgentNotReady.with("its service is not installed yet"))?;
    let why = match world.own_agent()? {
        Some(pod) if agent_is_ready(world) => return Ok(format!("pod {} is ready", pod.path())),
        _ if node.is_down() => format!("the kubelet of {} does not report", node.name()),
        Some(pod) => explain(world, pod),
        None => {
            let refusal = world
                .agent_set()?
                .and_then(|set| creation_failure(world, &set));
            refusal.unwrap_or_else(|| format!("{} has no such pod yet", node.name()))
        }
    };
    Err(Reason::AgentNotReady.with(why))
}

fn creation_failure(world: &World, set: &Workload) -> Option<String> {
    let events = world.warnings_about(&set.metadata).ok()?;
    let event = events.iter().find(|event| event.reason == "FailedCreate")?;
    Some(format!("its pod cannot be made: {}", event.message))
}

pub fn controller(world: &World) -> Seen<String> {
    let unavailable = |why: &str| Err(Reason::ControllerUnavailable.with(why));
    let Some(deployment) = world.controller()? else {
        return unavailable("the leader has yet to deploy it");
    };
    if deployment.has_available_replica() {
        return Ok(format!("a pod of {NAMESPACE}/{CONTROLLER} is available"));
    }
    let pods: Vec<Pod> = world.list(&system_pods(format!("{POD_LABEL}={CONTROLLER}")))?;
    let ailing = pods
        .iter()
        .filter(|pod| !pod.is_ready())
        .max_by_key(|pod| pod.ailment().is_some());
    match (ailing, deployment.replica_failure()) {
        (Some(pod), _) if awaits_cloud_provider(world, pod) => Err(blame_cloud_provider(world)),
        (Some(pod), _) => unavailable(&explain(world, pod)),
        (None, Some(failure)) => unavailable(&format!("its pod cannot be made: {failure}")),
        (None, None) => unavailable(&format!("no pod of {NAMESPACE}/{CONTROLLER} is available")),
    }
}

fn system_pods(labels: String) -> Query {
    Query::all(Kind::of::<core::Pod>()).labelled(labels)
}

/// Not every scheduler names the taint, and a unit does not list all nodes for it.
fn awaits_cloud_provider(world: &World, pod: &Pod) -> bool {
    let Some(Ailment::Unscheduled(why)) = pod.ailment() else {
        return false;
    };
    let is_tainted = match world.local_node() {
        Ok(Some(node)) => node.has_taint(UNINITIALIZED),
        _ => world
            .nodes()
            .is_ok_and(|nodes| nodes.iter().any(|node| node.has_taint(UNINITIALIZED))),
    };
    why.contains(UNINITIALIZED) || (why.contains("taint") && is_tainted)
}

fn blame_cloud_provider(world: &World) -> Condition {
    let pods = world.list::<Pod>(&system_pods(format!("{POD_LABEL}!={AGENT}")).cached());
    let is_cloud_controller = |pod: &&Pod| {
        ["cloud-controller", "cloud-provider"]
            .iter()
            .any(|name| pod.metadata.name.contains(name))
    };
    let worst = pods
        .iter()
        .flatten()
        .filter(is_cloud_controller)
        .min_by_key(|pod| pod.is_ready());
    let cause = match worst {
        Some(pod) if pod.is_ready() => format!("pod {} runs", pod.path()),
        Some(pod) => explain(world, pod),
        None => format!("no cloud controller is found in {NAMESPACE}"),
    };
    Reason::CloudProviderFault.with(format!("{cause}, and nodes keep the taint {UNINITIALIZED}"))
}

/// A pod that has started or gone is not listed, so its old events do not count.
pub fn new_pods(world: &World) -> Seen<String> {
    if let Some(path) = world.lost_cni_file()? {
        return Err(Reason::PodsGetNoNetwork.with(format!("{path} is missing")));
    }
    let mut waiting = world.pods_here()?;
    waiting.retain(Pod::lacks_sandbox);
    // Those that have waited long may be stuck on something else.
    waiting.sort_by_key(|pod| std::cmp::Reverse(pod.metadata.creation_timestamp));
    for pod in waiting.iter().take(PODS_LOOKED_INTO) {
        if let Some(cause) = explain::network_failure(&world.warnings_about(&pod.metadata)?) {
            return Err(Reason::PodsGetNoNetwork.with(format!("{}: {cause}", pod.path())));
        }
    }
    Ok("no pod on this node has been refused a network and still lacks one".into())
}
