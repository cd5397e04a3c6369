//! Settings under which a workload would have no pod in this cluster.
//!
//! The policy controller's pod is stopped before its successor is made, so it is too late then.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Toleration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::options::{OPTION, Options, Settings};
use super::{scheduling, template};
use crate::calico::Release;
use crate::calico::manifests::AGENT;
use crate::cluster;
use crate::condition::Seen;
use crate::config::Problem;
use crate::kubernetes::views::{Node, Taint};
use crate::kubernetes::{self, Kind, Object};
use crate::world::World;

pub fn objections(world: &World, options: &Options) -> Seen<Vec<Problem>> {
    // A new cluster may have no API server yet, and its nodes and classes may be yet to come.
    if options.0.is_empty() || !cluster::has_run(world)? {
        return Ok(Vec::new());
    }
    let mut problems = Vec::new();
    for (workload, settings) in &options.0 {
        let causes = [
            refusal(world, workload, settings)?,
            lack_of_nodes(world, workload, settings)?,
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

fn lack_of_nodes(world: &World, workload: &str, settings: &Settings) -> Seen<Option<String>> {
    if workload == AGENT {
        return Ok(None);
    }
    let is_selected = |node: &&Node| {
        let has = |(key, value)| node.metadata.labels.get(key) == Some(value);
        node.runs_linux()
            && settings.node_selector.iter().all(has)
            && settings
                .affinity
                .as_ref()
                .is_none_or(|affinity| scheduling::admits(affinity, node))
    };
    let selected = Vec::from_iter(cluster::nodes(world)?.iter().filter(is_selected));
    if selected.is_empty() {
        return Ok(Some(
            "no node matches its node-selector and affinity; label one first".into(),
        ));
    }
    let Some(live) = world.object(&Kind::of::<Deployment>().named(workload))? else {
        return Ok(None);
    };
    let read = |each: &Value| Toleration::deserialize(each).ok();
    let mut tolerations = Vec::from_iter(
        kubernetes::lasting_tolerations(&live)
            .iter()
            .filter_map(read),
    );
    tolerations.extend(settings.tolerations.iter().cloned());
    // Kubernetes' own taints come and go with a node's state.
    let repels = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && !taint.key.starts_with("node.kubernetes.io/")
            && !tolerations
                .iter()
                .any(|toleration| scheduling::tolerates(toleration, taint))
    };
    let taints = Option::<Vec<_>>::from_iter(
        selected
            .iter()
            .map(|node| node.taints().iter().find(repels)),
    );
    Ok(taints.and_then(|taints| {
        let key = &taints.first()?.key;
        Some(format!(
            "each node that it may run on has a taint, such as {key}; add a toleration"
        ))
    }))
}

/// A warning, since the settings take effect once the agent is a pod.
pub fn idle_settings(world: &World, options: &Options, oldest: Release) -> Option<Problem> {
    let is_service = || {
        !cluster::uses_daemon_set(world, oldest) || matches!(cluster::local_node(world), Ok(None))
    };
    let text = format!("{AGENT} has no effect here, where the agent is a service");
    (options.0.contains_key(AGENT) && is_service()).then(|| Problem::new(OPTION, text))
}
