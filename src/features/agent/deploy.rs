//! The leader's part: applying the DaemonSet.

use std::collections::BTreeSet;

use super::daemon_set::{self, Extras, NODE_LABEL, NODE_LABEL_VALUE};
use crate::calico::{Fields, field};
use crate::cluster;
use crate::condition::Seen;
use crate::features::{datastore, felix, pod_settings, registry, typha};
use crate::kubernetes::Object;
use crate::kubernetes::views::{Node, Pod};
use crate::world::{Effect, Plan, World};

pub fn objects(world: &World) -> Seen<Vec<Object>> {
    let manifests = cluster::manifests(world)?;
    let (felix, _) = felix::as_planned(world, Fields::new())?;
    let extras = Extras {
        bpf: felix.get(field::BPF_ENABLED) == Some(true),
        typha: typha::is_for_agents(world)?,
    };
    let objects = daemon_set::objects(&manifests, extras);
    pod_settings::apply(world, registry::with_login(world, objects)?)
}

pub fn deploy(world: &World) -> Seen<Plan> {
    // Felix never gets in sync while a kind that it watches is missing.
    datastore::require_crds(world)?;
    let objects = objects(world)?;
    Ok(cluster::plan_for(&objects).repair(apply(world, &objects)?))
}

/// As `cluster::apply`, for objects that may include the DaemonSet.
pub fn apply(world: &World, objects: &[Object]) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for object in objects {
        if object.id == cluster::daemon_set_id() {
            effects.extend(label_running_agents(world)?);
        }
        effects.extend(cluster::apply(world, [object])?);
    }
    Ok(effects)
}

/// Adding the node selector to a DaemonSet that lacks it deletes the pod of every node without the
/// label, all at once. So those nodes get the label first.
fn label_running_agents(world: &World) -> Seen<Vec<Effect>> {
    let Some(live) = world.object(&cluster::daemon_set_id())? else {
        return Ok(Vec::new());
    };
    if live["spec"]["template"]["spec"]["nodeSelector"][NODE_LABEL] == NODE_LABEL_VALUE {
        return Ok(Vec::new());
    }
    let running = BTreeSet::from_iter(cluster::agent_pods(world)?.iter().map(Pod::node));
    let needs_label = |node: &&Node| running.contains(node.name()) && !has_label(node);
    let nodes = cluster::nodes(world)?.iter().filter(needs_label);
    Ok(nodes.map(|node| set_label(node, true)).collect())
}

/// Whether the DaemonSet may run its pod on this node.
pub fn has_label(node: &Node) -> bool {
    let label = node.metadata.labels.get(NODE_LABEL);
    label.is_some_and(|value| value == NODE_LABEL_VALUE)
}

pub(super) fn set_label(node: &Node, is_wanted: bool) -> Effect {
    Effect::LabelNode {
        node: node.name().into(),
        label: NODE_LABEL,
        value: is_wanted.then_some(NODE_LABEL_VALUE),
    }
}
