//! Settings under which a workload would have no pod in this cluster.
//!
//! The policy controller's pod is stopped before its successor is made, so it is too late then.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, Pod, Toleration};
use serde::Deserialize;
use serde_json::json;

use super::options::{OPTION, Options, Settings};
use super::quantity::Quantity;
use super::{scheduling, template};
use crate::calico::Release;
use crate::calico::manifests::{AGENT, TYPHA};
use crate::cluster;
use crate::condition::Seen;
use crate::config::Problem;
use crate::kubernetes::views::{Node, NodeResources, Taint};
use crate::kubernetes::{self, Kind, Object, Query};
use crate::world::World;

const CORDON: &str = "node.kubernetes.io/unschedulable";

/// `typhas` gives Typha's replicas for a number of nodes.
pub fn objections(world: &World, options: &Options, typhas: fn(u32) -> u32) -> Seen<Vec<Problem>> {
    // A new cluster may have no API server yet, and its nodes and classes may be yet to come.
    if options.0.is_empty() || !cluster::has_run(world)? {
        return Ok(Vec::new());
    }
    let mut problems = Vec::new();
    for (workload, settings) in &options.0 {
        let causes = [
            refusal(world, workload, settings)?,
            lack_of_nodes(world, workload, settings, typhas)?,
        ];
        let causes = causes.into_iter().flatten();
        problems.extend(causes.map(|cause| Problem::new(OPTION, format!("{workload}: {cause}"))));
    }
    Ok(problems)
}

/// Why the API server would refuse a pod with these settings, if it admits one without.
fn refusal(world: &World, workload: &str, settings: &Settings) -> Seen<Option<String>> {
    let id = Kind::of::<Pod>().named(&format!("{workload}-trial"));
    let body = json!({
        "apiVersion": id.kind.api_version,
        "kind": id.kind.name,
        "metadata": {"name": id.name},
        "spec": {"containers": [{"name": workload, "image": "none", "env": []}]},
    });
    let plain = Object { id, body };
    let mut tailored = plain.clone();
    template::write_into(&mut tailored.body, settings);
    Ok(match world.refusal_of(&tailored)? {
        Some(why) if world.refusal_of(&plain)?.is_none() => {
            Some(format!("Kubernetes refuses such a pod: {why}"))
        }
        _ => None,
    })
}

/// The nodes that are too small for the pod, each with a request that it cannot meet.
fn too_small(world: &World, settings: &Settings) -> Seen<BTreeMap<String, String>> {
    // Kubernetes takes a limit for the request of each container that has none.
    let requests = BTreeMap::from_iter(settings.limits.iter().chain(&settings.requests));
    if requests.is_empty() {
        return Ok(BTreeMap::new());
    }
    let unmet = |node: NodeResources| {
        let (name, request) = requests.iter().find(|(name, request)| {
            let has = node.status.allocatable.get(***name);
            has.is_some_and(|has| Quantity::read(name, has).is_ok_and(|has| has < ***request))
        })?;
        Some((node.metadata.name, format!("{name} of {request}")))
    };
    let nodes = world.list(&Query::all(Kind::of::<core::Node>()))?;
    Ok(nodes.into_iter().filter_map(unmet).collect())
}

fn lack_of_nodes(
    world: &World,
    workload: &str,
    settings: &Settings,
    typhas: fn(u32) -> u32,
) -> Seen<Option<String>> {
    let mut nodes = Vec::from_iter(
        cluster::nodes(world)?
            .iter()
            .filter(|node| node.runs_linux()),
    );
    let too_small = too_small(world, settings)?;
    let size = |node: &Node| {
        let (name, request) = too_small.get_key_value(node.name())?;
        Some(format!(
            "{request} is more than {name} has allocatable; lower it"
        ))
    };
    if workload == AGENT {
        return Ok(nodes.into_iter().find_map(size));
    }
    // No two of Typha's pods can have the same node's port.
    let narrows =
        !settings.node_selector.is_empty() || settings.affinity.is_some() || !too_small.is_empty();
    let needed = match workload == TYPHA && narrows {
        true => typhas(nodes.len().try_into().unwrap_or(u32::MAX)) as usize,
        false => 1,
    };
    nodes.retain(|node| is_selected(settings, node));
    let live = world.object(&Kind::of::<Deployment>().named(workload))?;
    let own = live.map(|live| {
        let all = kubernetes::lasting_tolerations(&live).into_iter();
        Vec::from_iter(all.filter_map(|each| Toleration::deserialize(each).ok()))
    });
    let obstacle = |node: &&Node| size(node).or_else(|| repulsion(node, settings, own.as_deref()));
    let obstacles = Vec::from_iter(nodes.iter().filter_map(obstacle));
    Ok(match (nodes.len() - obstacles.len(), obstacles.first()) {
        (fit, _) if fit >= needed => None,
        (0, None) => Some("no node matches its node-selector and affinity; label one first".into()),
        (0, Some(why)) => Some(format!("no node can take it: {why}")),
        (fit, why) => Some(format!(
            "its {needed} replicas need a node each, and {fit} can take one{}",
            why.map_or("; label more first".into(), |why| format!(": {why}"))
        )),
    })
}

fn is_selected(settings: &Settings, node: &Node) -> bool {
    let has = |(key, value)| node.metadata.labels.get(key) == Some(value);
    let affinity = settings.affinity.as_ref();
    settings.node_selector.iter().all(has) && affinity.is_none_or(|it| scheduling::admits(it, node))
}

/// Why the scheduler would pass over this node. `own` are the workload's other tolerations, which are
/// known once it is there.
fn repulsion(node: &Node, settings: &Settings, own: Option<&[Toleration]>) -> Option<String> {
    let repels = |taint: &&Taint| {
        let mut tolerations = own.into_iter().flatten().chain(&settings.tolerations);
        taint.effect != "PreferNoSchedule"
            && !tolerations.any(|it| scheduling::tolerates(it, taint))
    };
    let (name, mut taints) = (node.name(), node.taints().iter().filter(repels));
    if node.is_down() || taints.clone().any(|taint| taint.key == CORDON) {
        return Some(format!("{name} is cordoned or down; bring it back first"));
    }
    // Kubernetes' other taints come and go with a node's state.
    let taint =
        taints.find(|taint| own.is_some() && !taint.key.starts_with("node.kubernetes.io/"))?;
    Some(format!(
        "{name} has the taint {}; add a toleration",
        taint.key
    ))
}

/// A warning, since the settings take effect once the agent is a pod.
pub fn idle_settings(world: &World, options: &Options, oldest: Release) -> Option<Problem> {
    let is_service = || {
        !cluster::uses_daemon_set(world, oldest) || matches!(cluster::local_node(world), Ok(None))
    };
    let text = format!("{AGENT} has no effect here, where the agent is a service");
    (options.0.contains_key(AGENT) && is_service()).then(|| Problem::new(OPTION, text))
}
