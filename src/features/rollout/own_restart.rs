//! The budget for disruption outside a rollout, for a unit that can mend its node only by
//! restarting its agent's pod: one node at a time, and none until the last one's is ready again.
//!
//! A unit records its claim and then looks for others'. Of two that claim at once, at least one
//! sees the other, and withdraws.

use crate::cluster::pods::admission;
use crate::cluster::records::{Restart, restart_record, restarts};
use crate::cluster::{self, Operation};
use crate::condition::Seen;
use crate::features::agent;
use crate::world::{Effect, Plan, World};

/// Keeps this unit's claim in step with `need`, which is what a restart would mend.
pub fn claim_restart(world: &World, need: Option<String>) -> Seen<Plan> {
    let record = restart_record(world, world.unit())?;
    let Some(need) = need else {
        return Ok(Plan::of(record.delete().filter(|_| agent::is_ready(world))));
    };
    let Some(pod) = cluster::own_agent_pod(world)? else {
        return Ok(Plan::default());
    };
    let claim = record.contents.clone().filter(|claim| claim.need == need);
    Ok(Plan::of(match claim {
        Some(claim) if claim.pod != pod.metadata.uid => record.put(&Restart {
            was_in_vain: true,
            ..claim
        }),
        _ if !is_permitted(world)? => record.delete(),
        _ => record.put(&Restart {
            node: pod.node().into(),
            pod: pod.metadata.uid.clone(),
            need,
            was_in_vain: false,
        }),
    }))
}

/// The restart, if this unit's claim is for the pod that runs, and stands alone.
pub fn restart_own_agent(world: &World) -> Seen<Option<Effect>> {
    let Some(claim) = restart_record(world, world.unit())?.contents else {
        return Ok(None);
    };
    let pod = cluster::own_agent_pod(world)?
        .filter(|pod| pod.metadata.uid == claim.pod && !pod.is_being_deleted());
    Ok(match pod {
        Some(pod) if is_permitted(world)? => Some(Effect::RestartAgent(pod.metadata.name.clone())),
        _ => None,
    })
}

/// Outside a rollout the new pod is the same as the old.
fn is_permitted(world: &World) -> Seen<bool> {
    let own = cluster::kubernetes_node(world)?.name();
    for other in restarts(world)? {
        // A node that is down or gone cannot give up its claim.
        let is_up = || {
            Seen::Ok(cluster::node_named(world, &other.node)?.is_some_and(|node| !node.is_down()))
        };
        if other.node != own && !other.was_in_vain && is_up()? {
            return Ok(false);
        }
    }
    Ok(!Operation::Rollout.is_under_way(world)?
        && !Operation::Move.is_under_way(world)?
        && admission(world, &cluster::daemon_set_id())?.is_none())
}
