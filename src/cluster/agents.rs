//! The agents and the policy controller as they run now, whichever charm started them.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1 as core;

use super::node::{all_pods_here, kubernetes_node, node_named};
use super::records::Report;
use crate::calico::Release;
use crate::calico::manifests::{AGENT, CONTROLLER, POD_LABEL};
use crate::calico::stage::AgentForm;
use crate::condition::Seen;
use crate::kubernetes::views::{Pod, Workload};
use crate::kubernetes::{Kind, NAMESPACE, ObjectId, Query};
pub use crate::paths::OLD_AGENT_UNIT_FILE;
use crate::world::systemd::SystemdUnit;
use crate::world::{Until, World};

pub const AGENT_UNIT: SystemdUnit = SystemdUnit::named("calico-node.service");

pub fn uses_daemon_set(world: &World, release: Release) -> bool {
    AgentForm::of(world.flavor(), release) == AgentForm::DaemonSet
}

pub fn daemon_set_id() -> ObjectId {
    Kind::of::<DaemonSet>().named(AGENT)
}

pub fn controller_id() -> ObjectId {
    Kind::of::<Deployment>().named(CONTROLLER)
}

pub fn daemon_set(world: &World) -> Seen<Option<Workload>> {
    world.view(&daemon_set_id())
}

pub fn controller_is_available(world: &World) -> Seen<bool> {
    let controller: Option<Workload> = world.view(&controller_id())?;
    Ok(controller.is_some_and(|controller| controller.has_available_replica()))
}

/// The image of a workload's first container.
pub fn image_of(world: &World, workload: &ObjectId) -> Seen<Option<String>> {
    let live = world.object(workload)?.unwrap_or_default();
    let image = &live["spec"]["template"]["spec"]["containers"][0]["image"];
    Ok(image.as_str().map(str::to_owned))
}

/// Selects the pods of one of the charm's workloads.
pub fn pods_of(workload: &str) -> Query {
    Query::all(Kind::of::<core::Pod>()).labelled(format!("{POD_LABEL}={workload}"))
}

pub fn agent_pods(world: &World) -> Seen<&Vec<Pod>> {
    world.cached(Until::KubernetesChanges, |world| {
        world.list(&pods_of(AGENT))
    })
}

pub fn own_agent_pod(world: &World) -> Seen<Option<&Pod>> {
    let read = |world: &World| {
        let is_agent = |Pod { metadata, .. }: &&Pod| {
            metadata.namespace == NAMESPACE
                && metadata
                    .labels
                    .get(POD_LABEL)
                    .is_some_and(|name| name == AGENT)
        };
        let node = kubernetes_node(world)?.name();
        current_agent_pod(world, node, all_pods_here(world)?.iter().filter(is_agent))
    };
    Ok(world.cached(Until::KubernetesChanges, read)?.as_ref())
}

fn agent_pods_on(node: &str) -> Query {
    pods_of(AGENT).with_fields(format!("spec.nodeName={node}"))
}

/// Only the API server's cache finds a node's pods without reading all. It may lag, so what it has
/// `listed` gives a hook no more than the name. The timer takes its word that an agent is ready,
/// since lag then only puts off the news.
fn current_agent_pod<'a>(
    world: &World,
    node: &str,
    listed: impl Iterator<Item = &'a Pod>,
) -> Seen<Option<Pod>> {
    let listed = listed.max_by_key(|pod| pod.is_ready());
    if world.is_between_hooks && listed.is_some_and(Pod::is_ready) {
        return Ok(listed.cloned());
    }
    if let Some(Pod { metadata, .. }) = listed
        && let Some(pod) = world.view::<Pod>(&Kind::of::<core::Pod>().named(&metadata.name))?
        && !pod.is_being_deleted()
    {
        return Ok(Some(pod));
    }
    Ok(world
        .list(&agent_pods_on(node))?
        .into_iter()
        .max_by_key(Pod::is_ready))
}

/// Whether another unit's machine is up and has a ready agent, at the same cost in any cluster.
pub fn is_live(world: &World, report: &Report) -> Seen<bool> {
    if let Some(name) = &report.kubernetes_node
        && node_named(world, name)?.is_none_or(|node| node.is_down())
    {
        return Ok(false);
    }
    Ok(match (&report.service, &report.kubernetes_node) {
        (Some(service), _) => service.is_ready,
        (None, Some(node)) => {
            let listed = world.list(&agent_pods_on(node).cached())?;
            current_agent_pod(world, node, listed.iter())?.is_some_and(|pod| report.has_ready(&pod))
        }
        (None, None) => false,
    })
}

/// An agent that runs on this machine as a systemd service.
pub struct AgentService {
    /// The unit file is this charm's, and not an earlier one's.
    pub is_ours: bool,
    pub image: Option<String>,
}

impl AgentService {
    pub fn release(&self) -> Option<Release> {
        Release::of_image(self.image.as_ref()?)
    }

    pub fn is_calico_2(&self) -> bool {
        self.release().is_some_and(|release| release.major < 3)
    }
}

pub fn agent_service(world: &World) -> Seen<Option<AgentService>> {
    let ours = world.read_text(AGENT_UNIT.path())?;
    let is_ours = ours.is_some();
    Ok(ours.or(world.read_text(OLD_AGENT_UNIT_FILE)?).map(|unit| {
        let mut words = unit.split_whitespace().rev();
        let image = words.find(|word| !word.contains('=') && Release::of_image(word).is_some());
        let image = image.map(str::to_owned);
        AgentService { is_ours, image }
    }))
}

/// The agent's service, if it is still an earlier charm's.
pub fn old_agent_service(world: &World) -> Seen<Option<AgentService>> {
    Ok(agent_service(world)?.filter(|agent| !agent.is_ours))
}
