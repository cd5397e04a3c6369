//! The Kubernetes objects. Only the leader plans these.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Secret;

use super::{Plan, node};
use crate::calico::bgp::PASSWORD_SECRET;
use crate::calico::manifests::{ADMISSION_LABEL, ADMITTED, AGENT, APPLICATION_LABEL};
use crate::health::Seen;
use crate::kubernetes::{self, Kind, Object};
use crate::world::{Effect, Impact, World};

/// The apply that would make an object as wanted. `None` if it is so already.
fn ensure(world: &World, wanted: &Object) -> Seen<Option<Effect>> {
    Ok(match world.object(&wanted.id)? {
        None => Some(Effect::Apply(wanted.clone(), Impact::Create)),
        Some(live) if wanted.is_realised_by(&live) => None,
        Some(live) => {
            let impact = if wanted.has_other_pods_than(&live) {
                Impact::Restart
            } else {
                Impact::Change
            };
            Some(Effect::Apply(
                wanted.clone().keeping_additions_of(&live),
                impact,
            ))
        }
    })
}

/// What makes these objects as wanted, in a safe order.
pub fn repairs(world: &World, objects: &[Object]) -> Seen<Vec<Effect>> {
    let mut repairs = Vec::new();
    for object in objects {
        if object.id == Kind::of::<DaemonSet>().named(AGENT) {
            repairs.extend(admit_running_agents(world, object)?);
        }
        let manager = kubernetes::field_manager(&world.unit().application);
        let handover = world
            .object(&object.id)?
            .and_then(|live| kubernetes::handover(&live, &manager));
        repairs.extend(handover.map(|patch| Effect::HandOver(object.id.clone(), patch)));
        repairs.extend(ensure(world, object)?);
    }
    Ok(repairs)
}

/// Adding the node selector to a DaemonSet that lacks it deletes the pod of every node without the
/// label, all at once. So those nodes get the label first.
fn admit_running_agents(world: &World, daemon_set: &Object) -> Seen<Vec<Effect>> {
    let selects = |live: &serde_json::Value| {
        live["spec"]["template"]["spec"]["nodeSelector"][ADMISSION_LABEL] == ADMITTED
    };
    if world
        .object(&daemon_set.id)?
        .is_none_or(|live| selects(&live))
    {
        return Ok(Vec::new());
    }
    let running: std::collections::BTreeSet<&str> =
        world.agents()?.iter().map(|pod| pod.node()).collect();
    let unlabelled = world.nodes()?.iter().filter(|at| !node::is_admitted(at));
    Ok(unlabelled
        .filter(|at| running.contains(at.name()))
        .map(|at| node::admit(at.name()))
        .collect())
}

fn deploy(world: &World, objects: &[Object]) -> Seen<Plan> {
    let bodies: Vec<_> = objects.iter().map(|object| &object.body).collect();
    Ok(Plan::for_inputs(&bodies).repair(repairs(world, objects)?))
}

pub fn deploy_settings(world: &World) -> Seen<Plan> {
    deploy(world, &world.manifests()?.settings())
}

pub fn deploy_agent(world: &World) -> Seen<Plan> {
    deploy(world, &world.manifests()?.agent())
}

/// Whether every agent runs with today's settings.
pub fn agents_are_current(world: &World) -> Seen<bool> {
    let any_outdated =
        world.may_have_outdated_agents()? && world.seats()?.iter().any(|seat| seat.is_outdated);
    Ok(!any_outdated && deploy_agent(world)?.repairs.is_empty())
}

pub fn deploy_controller(world: &World) -> Seen<Plan> {
    deploy(world, &world.controller_manifests()?.controller())
}

pub fn deploy_bgp_passwords(world: &World) -> Seen<Plan> {
    let (manifests, passwords) = (world.manifests()?, world.bgp_passwords()?);
    // The names alone: a digest of a short password would give it away to readers of leader-data.
    let plan = Plan::for_inputs(&Vec::from_iter(passwords.keys()));
    if !passwords.is_empty() {
        let repairs = repairs(world, &manifests.bgp_passwords(passwords))?;
        // New passwords cannot be told from an edit of the Secret, and are the likelier.
        let secret = Kind::of::<Secret>().named(PASSWORD_SECRET);
        let is_rotation =
            matches!(&repairs[..], [Effect::Apply(object, Impact::Change)] if object.id == secret);
        return Ok(plan.following_news(is_rotation).repair(repairs));
    }
    // The Secret is made last and deleted last, so it alone tells whether anything is left.
    let objects = manifests.bgp_passwords(&BTreeMap::new());
    let secret = objects
        .last()
        .map(|secret| world.object(&secret.id))
        .transpose()?
        .flatten();
    let is_ours = secret
        .is_some_and(|live| live["metadata"]["labels"][APPLICATION_LABEL] == manifests.application);
    Ok(plan.repair(
        objects
            .into_iter()
            .filter(|_| is_ours)
            .map(|object| Effect::DeleteObject(object.id)),
    ))
}

/// Every object that the cluster should have.
pub fn expected(world: &World) -> Seen<Vec<Object>> {
    let (manifests, passwords) = (world.manifests()?, world.bgp_passwords()?);
    let bgp = if passwords.is_empty() {
        Vec::new()
    } else {
        manifests.bgp_passwords(passwords)
    };
    Ok([
        manifests.settings(),
        bgp,
        manifests.agent(),
        world.controller_manifests()?.controller(),
    ]
    .concat())
}
