//! Each unit's part: letting the DaemonSet's pod onto its node, or running the service.

use jiff::Timestamp;

use super::deploy::{has_label, set_label};
use super::image::preparation;
use super::service::{CONTAINER, STAMPS, stamp};
use super::spec::{find_runtime, finds, needs_service, runtime, service_spec};
use crate::calico::Release;
use crate::calico::manifests::AGENT;
use crate::calico::stage::Stage;
use crate::cluster::records::{Fetch, Progress, Rollout, report_record};
use crate::cluster::{self, AGENT_UNIT, OLD_AGENT_UNIT_FILE};
use crate::condition::{Reason, Seen};
use crate::features::felix;
use crate::kubernetes::NAMESPACE;
use crate::kubernetes::views::Node;
use crate::world::{Effect, Plan, World, systemd};

pub fn run(world: &World) -> Seen<Plan> {
    let (rollout, node) = (cluster::rollout(world)?, cluster::local_node(world)?);
    let (name, progress) = (own_name(world)?, progress_for_service(world, &rollout)?);
    let has_turn = progress.is_some_and(|progress| progress.turn.contains(&name));
    // A service on Calico 2 that missed its turn does not wait for another, since the agents that
    // have left Calico 2 need it as a peer.
    let may_catch_up = cluster::old_agent_service(world)?.is_some_and(|old| old.is_calico_2())
        && progress.is_some_and(|progress| progress.passed_over.contains(&name));
    // A pod is stopped by the leader, who does not tell its unit. So that unit pins beforehand.
    let service = cluster::agent_service(world)?;
    let pin = match (&service, node) {
        (Some(service), _) if has_turn => service.release().zip(Some(&rollout.active)),
        (None, Some(_)) if !rollout.is_at_rest() => {
            let pod = cluster::own_agent_pod(world)?;
            pod.and_then(|pod| Release::of_image(pod.image_of(AGENT)?))
                .zip(Some(rollout.coming()))
        }
        _ => None,
    };
    if let Some((running, coming)) = pin.filter(|(running, _)| running.major >= 3)
        && let Some(pin) = felix::pin_backend(world, running, coming.release)?
    {
        return Ok(Plan::of([pin]));
    }
    let mut plan = match node {
        Some(node) if !needs_service(world, &rollout.active)? => allow_pod(world, node, has_turn)?,
        _ => run_service(world, &rollout.active, node, has_turn || may_catch_up)?,
    };
    if has_turn && !plan.repairs.is_empty() {
        plan.repairs.splice(..0, announce_stop(world)?);
    }
    Ok(plan)
}

/// The leader passes over a service whose unit stays silent, unless it has said this.
fn announce_stop(world: &World) -> Seen<Option<Effect>> {
    let record = report_record(world, world.unit())?;
    Ok(record.contents.clone().and_then(|mut report| {
        let service = report.service.as_mut()?;
        (service.is_ready, service.is_stopping) = (false, true);
        record.put(&report)
    }))
}

/// The name that a rollout knows this machine by.
fn own_name(world: &World) -> Seen<String> {
    match cluster::local_node(world)? {
        Some(node) => Ok(node.name().into()),
        None => cluster::calico_node_name(world),
    }
}

/// A turn is for one change. If this unit has seen a later one first, it waits for the leader.
fn progress_for_service<'a>(world: &World, rollout: &'a Rollout) -> Seen<Option<&'a Progress>> {
    let wanted = service_spec(world, &rollout.active)?.digest();
    Ok(rollout
        .progress
        .as_ref()
        .filter(|progress| progress.service == wanted))
}

/// If a rollout has ended without this machine's service: the `since` of its progress.
pub fn missed_turn(world: &World) -> Seen<Option<Timestamp>> {
    let rollout = cluster::rollout(world)?;
    let Some(progress) = progress_for_service(world, &rollout)? else {
        return Ok(None);
    };
    let is_waiting = rollout.is_at_rest() && progress.passed_over.contains(&own_name(world)?);
    Ok(is_waiting.then_some(progress.since))
}

/// Labels the node for the DaemonSet, now that the agent will find its address.
fn allow_pod(world: &World, node: &Node, has_turn: bool) -> Seen<Plan> {
    let repairs = match cluster::agent_service(world)? {
        Some(_) if !has_turn && !has_label(node) => return keep_service(world),
        Some(_) => remove_service(world)?,
        None if has_label(node) => Vec::new(),
        // Stopping the reactive charms' service does not always end its container.
        None => match remove_container(world)? {
            removal if removal.is_empty() => vec![set_label(node, true)],
            removal => removal,
        },
    };
    Ok(Plan::for_inputs(node.name()).repair(repairs))
}

/// Until its turn, the service that is there stays as it is, and running.
fn keep_service(world: &World) -> Seen<Plan> {
    let is_ours = cluster::agent_service(world)?.is_some_and(|agent| agent.is_ours);
    let is_stopped = is_ours && !AGENT_UNIT.is_started(world)?;
    Ok(Plan::of(
        is_stopped.then(|| AGENT_UNIT.slow_systemctl("start")),
    ))
}

fn run_service(world: &World, stage: &Stage, node: Option<&Node>, has_turn: bool) -> Seen<Plan> {
    let (spec, runtime) = (service_spec(world, stage)?, runtime(world)?);
    let calico_node = cluster::calico_node_name(world)?;
    let unit = spec.unit(&runtime, &calico_node, node.map(Node::name));
    let (plan, write_unit) = (Plan::for_inputs(&unit), AGENT_UNIT.install(world, &unit)?);
    let is_current = world.has_file(stamp(&spec.digest()))?;
    let has_pod = node.is_some() && cluster::own_agent_pod(world)?.is_some();
    let labelled = node.filter(|node| has_label(node));
    if !is_current {
        // A turn that was cut short may have written the unit file, and left the old service running.
        let runs_another = labelled.is_some()
            || (cluster::agent_service(world)?.is_some()
                && (write_unit.is_some() || AGENT_UNIT.is_started(world)?));
        if runs_another && !has_turn {
            return keep_service(world);
        }
        let fetching = Reason::FetchingImages.with(format!("{} on this node", stage.release));
        match preparation(world, stage)? {
            Fetch::Done => {}
            Fetch::Pending => return Ok(plan.hold(fetching)),
            Fetch::Failed(cause) => return Ok(plan.hold(Reason::ImageUnavailable.with(cause))),
        }
    }
    if has_pod || labelled.is_some() {
        let why = "the DaemonSet's pod must go before the service starts";
        let plan = plan.repair(labelled.map(|node| set_label(node, false)));
        return Ok(plan.hold(Reason::AgentNotReady.with(why)));
    }
    let plan = plan
        .repair(write_unit)
        .repair(world.removals([OLD_AGENT_UNIT_FILE])?);
    let load = AGENT_UNIT.reload_and(&["reenable"]);
    Ok(match is_current && AGENT_UNIT.is_started(world)? {
        true => plan.once(load),
        false => plan
            .repair(load)
            .repair([AGENT_UNIT.slow_systemctl("restart")]),
    })
}

/// An agent's pod marks its node as it stops, and only a later pod would take that back.
pub fn mark_network_available(world: &World) -> Seen<Plan> {
    let is_service = cluster::agent_service(world)?.is_some();
    let node =
        cluster::local_node(world)?.filter(|node| is_service && node.was_left_by_agent_pod());
    Ok(Plan::of(node.map(|node| {
        Effect::MarkNetworkAvailable(node.name().into())
    })))
}

/// Whether the container runtime has anything left of an agent's pod.
pub fn has_pod_containers(world: &World) -> Seen<bool> {
    let query = find_runtime(world)?
        .map(|runtime| runtime.find_pod_containers(NAMESPACE, &format!("{AGENT}-")));
    query.map_or(Ok(false), |query| finds(world, &query))
}

/// Empty if there is no such container.
fn remove_container(world: &World) -> Seen<Vec<Effect>> {
    let steps = match find_runtime(world)? {
        Some(runtime) if finds(world, &runtime.find_container(CONTAINER))? => {
            runtime.remove_container(CONTAINER)
        }
        _ => Vec::new(),
    };
    Ok(steps
        .into_iter()
        .map(Effect::Run)
        .map(Effect::optional)
        .collect())
}

/// The unit files go last, since they are what shows that there is anything to remove.
pub fn remove_service(world: &World) -> Seen<Vec<Effect>> {
    if cluster::agent_service(world)?.is_none() {
        return Ok(Vec::new());
    }
    let files = [STAMPS.into(), OLD_AGENT_UNIT_FILE.into(), AGENT_UNIT.path()];
    let stop = AGENT_UNIT.disable_and_stop().into();
    Ok([stop, remove_container(world)?, systemd::remove(files)].concat())
}

/// Without the label the agent's pod goes, and with it the node's last copy of etcd's key.
pub fn remove_label(world: &World) -> Seen<Vec<Effect>> {
    let labelled = cluster::local_node(world)?.filter(|node| has_label(node));
    Ok(Vec::from_iter(labelled.map(|node| set_label(node, false))))
}
