//! The agents of all nodes, which only the leader looks at.

use k8s_openapi::api::core::v1::Node;

use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};

use crate::features::agent::daemon_set::NODE_LABEL;
use crate::juju::State;
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, Query};
use crate::words::{join, name_some};
use crate::world::World;

/// Naming the nodes takes reading every agent's pod, and a larger cluster is seldom without one down.
const NAMED_UP_TO: u32 = 200;

/// What the application's status has beyond `known`, the leader's own conditions.
pub fn check_all_agents(world: &World, known: &[Condition]) -> Seen<String> {
    let rollout = cluster::rollout(world)?;
    let tells_of_rollout = |known: &Condition| {
        known.reason.state() == State::Maintenance
            || [Reason::RolloutHalted, Reason::AgentNotAdmitted].contains(&known.reason)
    };
    if Operation::Takeover.is_under_way(world)?
        || (rollout.is_rolling() && known.iter().any(tells_of_rollout))
    {
        return Ok("a takeover or a rollout is under way".into());
    }
    let only_pods = cluster::uses_daemon_set(world, rollout.active.release)
        && cluster::reports(world)?.iter().all(|unit| {
            unit.service.is_none() && !unit.lacks_kubelet && unit.ready_but_for_bgp.is_none()
        });
    let shortfall = match only_pods {
        true => daemon_set_shortfall(world)?,
        false => not_ready(world)?,
    };
    match shortfall {
        Some(why) => Err(Reason::AgentsNotReady.with(why)),
        None => Ok("every node has a ready agent".into()),
    }
}

fn not_ready(world: &World) -> Seen<Option<String>> {
    let nodes = name_some(cluster::without_ready_agent(world)?);
    Ok((!nodes.is_empty()).then(|| format!("not ready on {nodes}")))
}

/// Lists no pod while all is well.
fn daemon_set_shortfall(world: &World) -> Seen<Option<String>> {
    let Some(set) = cluster::daemon_set(world)? else {
        return Ok(Some("there is no DaemonSet yet".into()));
    };
    let (wanted, ready) = (set.status.desired_number_scheduled, set.status.number_ready);
    let current = set.status.updated_number_scheduled;
    // The DaemonSet counts only the nodes that their units have labelled for it.
    let selector = format!("kubernetes.io/os=linux,!{NODE_LABEL}");
    let query = Query::all(Kind::of::<Node>()).labelled(selector).cached();
    let unlabelled: Vec<Named> = world.list(&query)?;
    Ok(if !unlabelled.is_empty() {
        let names = name_some(unlabelled.iter().map(|node| &node.metadata.name));
        Some(format!("none on {names} yet"))
    } else if !set.is_observed() {
        Some("a change is about to roll out".into())
    } else if ready < wanted {
        let count = format!("{ready} of {wanted} are ready");
        let names = (wanted <= NAMED_UP_TO)
            .then(|| not_ready(world))
            .transpose()?;
        Some(join([count].into_iter().chain(names.flatten()), ", "))
    } else {
        (current < wanted).then(|| format!("{current} of {wanted} are restarted"))
    })
}
