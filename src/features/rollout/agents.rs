//! Each node's agent, compared with what it should be.

use k8s_openapi::api::apps::v1::ControllerRevision;

use super::puller::Pulls;
use crate::calico::manifests::{AGENT, POD_LABEL};
use crate::calico::stage::Stage;
use crate::cluster::records::Fetch;
use crate::cluster::{self, Operation};
use crate::condition::{Reason, Seen};
use crate::features::agent::daemon_set::CREDENTIALS_ANNOTATION;
use crate::features::agent::{self, service_spec};
use crate::kubernetes::views::{Pod, Revision};
use crate::kubernetes::{Kind, Query};
use crate::world::World;

const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeAgent {
    pub node: String,
    pub is_down: bool,
    /// The agent is not the one wanted. False for a node with none, which has nothing to replace.
    pub is_outdated: bool,
    pub is_ready: bool,
    pub has_old_credentials: bool,
    /// How the node stands with the images of the agent's replacement.
    pub images: Fetch,
    /// The pod that the leader deletes to restart it. Without one, its unit does the restart.
    pub pod: Option<String>,
    /// Why it cannot get ready, where that is already plain.
    pub failure: Option<String>,
}

impl NodeAgent {
    pub fn is_replaced(&self) -> bool {
        !self.is_outdated && self.is_ready
    }

    /// An old agent that is not ready, on a node that is up.
    pub fn is_broken(&self) -> bool {
        self.is_outdated && !self.is_ready && !self.is_down
    }

    pub fn has_images(&self) -> bool {
        self.images == Fetch::Done
    }
}

pub fn agents(world: &World) -> Seen<Vec<NodeAgent>> {
    let rollout = cluster::rollout(world)?;
    let stage = &rollout.active;
    let service_digest = service_spec(world, stage)?.digest();
    let revision = revision(world, stage)?;
    let credentials = world.etcd_access()?.digest();
    // An earlier charm's agents do not say which credentials they have, so those found at the
    // takeover stand in.
    let inherited_are_old = rollout.first_credentials != credentials;
    let pulls = Pulls::read(world, stage, stage.agent_pod_images(world.flavor()))?;
    cluster::machines(world, |machine| {
        let wants_pod = machine.has_kubelet && cluster::uses_daemon_set(world, stage.release);
        let service = machine.agent_service();
        let pod = machine.agent_pod.filter(|_| service.is_none());
        let (is_outdated, has_old_credentials) = match (service, pod) {
            (Some(service), _) => (
                wants_pod || service.runs.as_ref() != Some(&service_digest),
                service.has_old_credentials || (service.is_inherited && inherited_are_old),
            ),
            (None, Some(Pod { metadata, .. })) => {
                let made_for = metadata.annotations.get(CREDENTIALS_ANNOTATION);
                (
                    !wants_pod || metadata.labels.get(REVISION_LABEL) != revision.as_ref(),
                    made_for.map_or(inherited_are_old, |digest| digest != credentials.as_str()),
                )
            }
            (None, None) => (false, false),
        };
        Some(NodeAgent {
            node: machine.name.into(),
            is_down: machine.is_down,
            is_outdated,
            is_ready: machine.has_ready_agent(),
            has_old_credentials,
            images: pulls.on(&machine),
            pod: pod
                .filter(|_| wants_pod)
                .map(|pod| pod.metadata.name.clone()),
            failure: pod.and_then(Pod::failure),
        })
    })
}

/// The revision of the DaemonSet's template. It also changes with an operator's
/// `kubectl rollout restart`, which is so rolled out like any other change.
pub(super) fn revision(world: &World, stage: &Stage) -> Seen<Option<String>> {
    let is_used = cluster::uses_daemon_set(world, stage.release);
    let Some(set) = cluster::daemon_set(world)?.filter(|_| is_used) else {
        return Ok(None);
    };
    if !set.is_observed() {
        return Err(Reason::AgentsNotReady.with("a change is about to roll out"));
    }
    let all = Query::all(Kind::of::<ControllerRevision>());
    let revisions: Vec<Revision> = world.list(&all.labelled(format!("{POD_LABEL}={AGENT}")))?;
    let newest = revisions.into_iter().max_by_key(|each| each.revision);
    Ok(newest.and_then(|mut newest| newest.metadata.labels.remove(REVISION_LABEL)))
}

/// Whether some agent may be other than wanted. It lists no pod and no node.
pub(super) fn may_be_outdated(world: &World) -> Seen<bool> {
    let is_used = cluster::uses_daemon_set(world, cluster::rollout(world)?.active.release);
    let lags = cluster::daemon_set(world)?.is_some_and(|set| {
        let updated = set.status.updated_number_scheduled;
        let current = if is_used { updated } else { 0 };
        !set.is_observed() || current < set.status.desired_number_scheduled
    });
    Ok(lags || Operation::Rollout.is_under_way(world)? || cluster::any_agent_is_a_service(world)?)
}

/// Whether every agent runs with today's settings.
pub fn agents_are_current(world: &World) -> Seen<bool> {
    let any_outdated =
        may_be_outdated(world)? && agents(world)?.iter().any(|agent| agent.is_outdated);
    Ok(!any_outdated && agent::deploy(world)?.repairs.is_empty())
}
