//! What is true now, whatever the handlers did or the flags say.

use k8s_openapi::api::core::v1::Node;

use super::{Condition, Reason, Seen, Verdict, name_some};
use crate::calico::manifests::{ADMISSION_LABEL, AGENT, CONTROLLER};
use crate::calico::migration::Phase;
use crate::calico::readiness::Readiness;
use crate::datastore::records::Takeover;
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, NAMESPACE, Query};
use crate::world::{World, admission};

/// Proof that this hook saw the datastore ready, this node's agent ready and a policy controller
/// available. Only `examine` can make one.
#[derive(Clone)]
pub struct Healthy(String);

impl Healthy {
    /// The first words of an active status.
    pub(super) fn greeting(&self) -> String {
        self.0.clone()
    }
}

pub fn examine(world: &World) -> Verdict {
    let essentials = [datastore(world), agent(world), controller(world)];
    let mut conditions: Vec<Condition> =
        essentials.iter().cloned().filter_map(Result::err).collect();
    let greeting = match world.flavor().is_calico() {
        true => Ok("Ready".into()),
        false => {
            conditions.extend(super::flannel::stranded_pods(world).err());
            super::flannel::network(world).inspect_err(|fault| conditions.push(fault.clone()))
        }
    };
    match world.settings() {
        Ok(settings) => {
            conditions.extend(settings.remarks.iter().cloned());
            conditions.extend(
                admission::local_overlap(world, &settings.config)
                    .map(|at| Reason::RangeOverlap.with(at)),
            );
        }
        Err(condition) => conditions.push(condition),
    }
    match world.rollout().ok().and_then(|rollout| rollout.takeover) {
        Some(Takeover::Lagging(units)) => conditions.push(Reason::UnitsLagging.with(units)),
        Some(Takeover::Differs(differences)) => {
            conditions.push(Reason::TakeoverDiffers.with(differences))
        }
        None => {}
    }
    // The leader's handler says more.
    if world.migration_is_pending() == Ok(true) && world.is_leader() != Ok(true) {
        conditions.push(Reason::MigrationUnfinished.with("see the leader's status"));
    }
    Verdict {
        health: essentials
            .into_iter()
            .collect::<Seen<()>>()
            .and(greeting)
            .map(Healthy),
        conditions,
    }
}

/// What the application's status has beyond the leader's own.
pub fn examine_cluster(world: &World) -> Vec<Condition> {
    let all_agents = || {
        let rollout = world.rollout()?;
        // A rollout and a takeover tell of the agents themselves.
        if rollout.is_rolling() || rollout.takeover.is_some() {
            return Ok(());
        }
        if !world.uses_daemon_set(rollout.active.release)
            || world
                .reports()?
                .iter()
                .any(|report| report.service.is_some() || report.lacks_kubelet)
        {
            let nodes = world.upgrade_stragglers()?;
            return nodes.is_empty().then_some(()).ok_or_else(|| {
                Reason::AgentsNotReady.with(format!("not ready on {}", name_some(&nodes)))
            });
        }
        let set = world
            .agent_set()?
            .ok_or(Reason::AgentsNotReady.with("the DaemonSet is missing"))?;
        let (wanted, ready) = (set.status.desired_number_scheduled, set.status.number_ready);
        let current = set.status.updated_number_scheduled;
        // The DaemonSet counts only the nodes that their units have let it onto.
        let closed = Query::all(Kind::of::<Node>())
            .labelled(format!("kubernetes.io/os=linux,!{ADMISSION_LABEL}"));
        let closed = Vec::from_iter(
            world
                .list::<Named>(&closed)?
                .into_iter()
                .map(|node| node.metadata.name),
        );
        match set.is_observed() {
            _ if !closed.is_empty() => {
                Err(Reason::AgentsNotReady.with(format!("none on {} yet", name_some(&closed))))
            }
            true if ready < wanted => {
                Err(Reason::AgentsNotReady.with(format!("{ready} of {wanted} are ready")))
            }
            true if current < wanted => {
                Err(Reason::AgentsNotReady.with(format!("{current} of {wanted} are restarted")))
            }
            true => Ok(()),
            false => Err(Reason::AgentsNotReady.with("a change is about to roll out")),
        }
    };
    Vec::from_iter(all_agents().err())
}

fn datastore(world: &World) -> Seen<()> {
    match world.readiness()? {
        Readiness::Ready => Ok(()),
        Readiness::Unset if world.migration_phase()? == Phase::Started => Err(explain_lock(world)),
        Readiness::Unset => Err(Reason::DatastoreUnset.into()),
        Readiness::Locked => Err(explain_lock(world)),
    }
}

/// Always a lock, even when nothing more can be found out about it.
fn explain_lock(world: &World) -> Condition {
    match (world.migration_is_pending(), world.upgrade_on_record()) {
        (Ok(true), _) => Reason::UpgradeUnderWay.with("the copy of Calico 2's data may be partial"),
        (_, Ok(false)) => Reason::DatastoreLocked.with("no upgrade is on record"),
        (_, Err(unknown)) => {
            Reason::UpgradeUnderWay.with(format!("the cause is unknown. {unknown}"))
        }
        (_, Ok(true)) if world.is_leader() != Ok(true) => {
            Reason::UpgradeUnderWay.with("the leader is finishing an upgrade")
        }
        (_, Ok(true)) => Reason::UpgradeUnderWay.with(match world.upgrade_stragglers() {
            Ok(nodes) if nodes.is_empty() => "finishing an upgrade".into(),
            Ok(nodes) => format!(
                "finishing an upgrade, waiting for {AGENT} on {}",
                name_some(&nodes)
            ),
            Err(obstacle) => format!("finishing an upgrade. {obstacle}"),
        }),
    }
}

pub fn agent(world: &World) -> Seen<()> {
    if let Some(service) = world.agent_service()? {
        return world.probe_service(&service);
    }
    let node = world
        .local_node()?
        .ok_or(Reason::AgentNotReady.with("its service is not installed yet"))?;
    let why = match world.own_agent()? {
        _ if node.is_down() => format!("the kubelet of {} does not report", node.name()),
        Some(pod) if pod.is_ready() => return Ok(()),
        Some(pod) => format!("pod {NAMESPACE}/{} is not ready", pod.metadata.name),
        None => format!("{} has no such pod yet", node.name()),
    };
    Err(Reason::AgentNotReady.with(why))
}

fn controller(world: &World) -> Seen<()> {
    match world.controller()? {
        Some(deployment) if deployment.has_available_replica() => Ok(()),
        Some(_) => Err(Reason::ControllerUnavailable
            .with(format!("no pod of {NAMESPACE}/{CONTROLLER} is available"))),
        None => Err(Reason::ControllerUnavailable.with("the leader has yet to deploy it")),
    }
}
