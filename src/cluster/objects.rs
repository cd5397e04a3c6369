//! The inputs of the charm's Kubernetes objects, and the effects that make an object as wanted.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ServiceAccount;

use super::agents::uses_daemon_set;
use super::calico::pools;
use super::ownership::{is_inherited, is_marked};
use super::records::{Rollout, current_move, rollout};
use super::stages::stages_ahead;
use crate::calico::Pool;
use crate::calico::manifests::Manifests;
use crate::calico::network::Family;
use crate::calico::stage::{AgentForm, Stage};
use crate::condition::{Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::DatastoreType;
use crate::kubernetes::{self, Kind, Object};
use crate::world::{Effect, Impact, Plan, World};

/// The families that new pods get, and that of any pool which running pods may still be on.
pub fn routed_families(world: &World) -> Seen<BTreeSet<Family>> {
    let mut families = world.options::<PodNetwork>()?.families();
    families.extend(pools(world)?.iter().map(Pool::family));
    Ok(families)
}

/// The objects' inputs at the stage that agents are started at.
pub fn manifests(world: &World) -> Seen<Manifests<'_>> {
    manifests_at(world, |rollout| &rollout.active)
}

/// The objects' inputs at the stage that `pick` chooses. A dry run takes the last stage ahead.
pub fn manifests_at(world: &World, pick: fn(&Rollout) -> &Stage) -> Seen<Manifests<'_>> {
    let (network, rollout) = (world.options::<PodNetwork>()?, rollout(world)?);
    let goal = world
        .is_dry_run()
        .then(|| stages_ahead(world))
        .transpose()?;
    let goal = goal.and_then(|mut stages| stages.pop());
    let Stage { release, images } = goal.unwrap_or_else(|| pick(&rollout).clone());
    let was_a_service = |stage: Stage| !uses_daemon_set(world, stage.release);
    let has_reactive_agents = rollout.finished.is_some_and(was_a_service);
    let placement = world.placement()?;
    // A program that finds a datastore empty makes it ready.
    let is_filling_etcd =
        current_move(world)?.is_some_and(|under_way| under_way.is_filling(DatastoreType::Etcd));
    Ok(Manifests {
        networking: world.networking(),
        agent_form: AgentForm::of(world.flavor(), release),
        application: world.application(),
        release,
        images,
        origin: rollout.origin,
        has_reactive_agents,
        may_go_back: has_reactive_agents && world.archive.is_for_takeover,
        datastore: placement.in_use,
        etcd: world.etcd_if_involved()?.filter(|_| !is_filling_etcd),
        needs_crds: placement.involves(DatastoreType::Kubernetes),
        has_kubernetes_names: placement.has_kubernetes_names(),
        assigned: network.families(),
        routed: routed_families(world)?,
        pod_mtu: network.pod_mtu,
    })
}

/// The effects that make these objects as wanted. Empty if they are so already, and an error if
/// one is somebody else's.
pub fn apply<'a>(
    world: &World,
    objects: impl IntoIterator<Item = &'a Object>,
) -> Seen<Vec<Effect>> {
    let manager = kubernetes::field_manager(world.application());
    let mut effects = Vec::new();
    for wanted in objects {
        let Some(live) = world.object(&wanted.id)? else {
            effects.push(Effect::Apply(wanted.clone(), Impact::Create));
            continue;
        };
        match is_marked(&live) {
            true => {}
            false if is_inherited(world, &wanted.id)? => {
                // Objects made before Kubernetes 1.18 have no record of who set their fields.
                // Any apply starts one, and only then can the fields be handed over.
                if live["metadata"]["managedFields"].is_null() {
                    return Ok(vec![Effect::Adopt(Object::adopted(&wanted.id, &live))]);
                }
            }
            // An operator makes the account beforehand to give it pull secrets. It serves as it is.
            false if wanted.id.kind == Kind::of::<ServiceAccount>() => continue,
            false => return Err(Reason::NotOurs.with(&wanted.id)),
        }
        let adoption = kubernetes::adoption(&live, &manager);
        effects.extend(adoption.map(|patch| Effect::AdoptFields(wanted.id.clone(), patch)));
        let impact = match wanted.has_other_pods_than(&live) {
            _ if wanted.is_realised_by(&live) => continue,
            true => Impact::Restart,
            false => Impact::Change,
        };
        let object = wanted.clone().keeping_additions_of(&live);
        effects.push(Effect::Apply(object, impact));
    }
    Ok(effects)
}

/// A plan whose flag stands for these objects.
pub fn plan_for(objects: &[Object]) -> Plan {
    Plan::for_inputs(&Vec::from_iter(objects.iter().map(|object| &object.body)))
}
