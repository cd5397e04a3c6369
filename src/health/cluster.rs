//! The agents of all nodes, which only the leader looks at.

use k8s_openapi::api::core::v1::Node;

use super::{Condition, Reason, Seen, name_some};
use crate::calico::manifests::ADMISSION_LABEL;
use crate::juju::State;
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, Query};
use crate::world::World;

/// Naming the nodes takes reading every agent's pod, and a larger cluster is seldom without one down.
const NAMED_UP_TO: u32 = 200;

/// What the application's status has beyond `known`, the leader's own conditions.
pub fn agents(world: &World, known: &[Condition]) -> Seen<String> {
    let rollout = world.rollout()?;
    let tells_of_agents = |at: &Condition| {
        at.reason.state() == State::Maintenance || at.reason == Reason::RolloutHalted
    };
    if rollout.takeover.is_some() || (rollout.is_rolling() && known.iter().any(tells_of_agents)) {
        return Ok("a takeover or a rollout is under way".into());
    }
    let any_service = !world.uses_daemon_set(rollout.active.release)
        || world
            .reports()?
            .iter()
            .any(|report| report.service.is_some() || report.lacks_kubelet);
    let shortfall = match any_service {
        true => stragglers(world)?,
        false => daemon_set_shortfall(world)?,
    };
    shortfall.map_or(Ok("every node has a ready agent".into()), |why| {
        Err(Reason::AgentsNotReady.with(why))
    })
}

fn stragglers(world: &World) -> Seen<Option<String>> {
    let nodes = world.upgrade_stragglers()?;
    Ok((!nodes.is_empty()).then(|| format!("not ready on {}", name_some(&nodes))))
}

/// Lists no pod while all is well.
fn daemon_set_shortfall(world: &World) -> Seen<Option<String>> {
    let Some(set) = world.agent_set()? else {
        return Ok(Some("there is no DaemonSet yet".into()));
    };
    let (wanted, ready) = (set.status.desired_number_scheduled, set.status.number_ready);
    let current = set.status.updated_number_scheduled;
    // The DaemonSet counts only the nodes that their units have let it onto.
    let closed = Query::all(Kind::of::<Node>())
        .labelled(format!("kubernetes.io/os=linux,!{ADMISSION_LABEL}"))
        .cached();
    let closed = Vec::from_iter(
        world
            .list::<Named>(&closed)?
            .into_iter()
            .map(|node| node.metadata.name),
    );
    Ok(if !closed.is_empty() {
        Some(format!("none on {} yet", name_some(&closed)))
    } else if !set.is_observed() {
        Some("a change is about to roll out".into())
    } else if ready < wanted {
        let count = format!("{ready} of {wanted} are ready");
        let names = if wanted <= NAMED_UP_TO {
            stragglers(world)?
        } else {
            None
        };
        Some(Vec::from_iter([count].into_iter().chain(names)).join(", "))
    } else {
        (current < wanted).then(|| format!("{current} of {wanted} are restarted"))
    })
}
