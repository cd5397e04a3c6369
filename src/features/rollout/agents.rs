//! Each node's agent, compared with what it should be.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;

use super::options::Options;
use super::puller::Pulls;
use crate::calico::ResourceKind;
use crate::calico::manifests::{AGENT, POD_LABEL};
use crate::calico::stage::Stage;
use crate::cluster::records::Fetch;
use crate::cluster::{self, Operation};
use crate::condition::{Reason, Seen};
use crate::datastore::Access;
use crate::features::agent::daemon_set::CREDENTIALS_ANNOTATION;
use crate::features::agent::{self, service_spec};
use crate::features::{dataplane, felix};
use crate::kubernetes::views::{Pod, Revision};
use crate::kubernetes::{Kind, Query};
use crate::world::World;

const REVISION_LABEL: &str = "controller-revision-hash";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAgent {
    pub node: String,
    pub calico_node: String,
    /// Its place in `refresh-first-nodes`.
    pub place: Option<usize>,
    pub is_down: bool,
    /// The node has an agent, or has had one and should.
    pub is_expected: bool,
    /// The agent is not the one wanted. False for a node with none, which has nothing to replace.
    pub needs_restart: bool,
    pub has_old_felix_settings: bool,
    /// This rollout has given it the settings that are wanted.
    pub has_new_felix_settings: bool,
    /// An operator has set for this node a field that is changing, so it proves nothing.
    pub overrides_change: bool,
    /// Felix has new settings, and has yet to show that it takes them well.
    pub is_soaking: bool,
    pub is_ready: bool,
    /// Its pod has installed the CNI plugin, and started the agent.
    pub has_running_pod: bool,
    /// It counts as not ready only because its probe got no answer.
    pub is_silent: bool,
    /// Its unit has begun to replace it.
    pub is_stopping: bool,
    pub has_old_credentials: bool,
    /// How the node stands with the images of the agent's replacement.
    pub images: Fetch,
    /// Whether its replacement is a new pod, which the API server must admit.
    pub gets_pod: bool,
    /// The pod that the leader deletes to restart it. Without one, its unit does the restart.
    pub pod: Option<String>,
    /// Why it cannot get ready, where that is already plain.
    pub failure: Option<String>,
    /// The same for agents that run the same, and since when this one has.
    pub generation: (Option<String>, bool),
    pub since: Option<Timestamp>,
    pub asks_for_turn: Option<Timestamp>,
}

impl NodeAgent {
    pub fn is_outdated(&self) -> bool {
        self.needs_restart || self.has_old_felix_settings
    }

    pub fn is_replaced(&self) -> bool {
        !self.is_outdated() && self.is_ready && !self.is_soaking
    }

    /// It shows that the target works.
    pub fn is_proof(&self) -> bool {
        self.is_replaced() && !self.overrides_change
    }

    /// An old agent that is not ready, on a node that is up.
    pub fn is_broken(&self) -> bool {
        self.is_outdated() && !self.is_ready && !self.is_down
    }

    pub fn has_images(&self) -> bool {
        self.images == Fetch::Done
    }
}

pub fn agents(world: &World) -> Seen<Vec<NodeAgent>> {
    let rollout = cluster::rollout(world)?;
    let stage = &rollout.active;
    let service_digest = service_spec(world, stage)?.digest();
    let (revision, felix) = (revision(world, stage)?, felix::staging(world)?);
    let credentials = world.agents_etcd()?.map(Access::digest);
    // An earlier charm's agents do not say which credentials they have, so those found at the
    // takeover stand in.
    let inherited_are_old = credentials
        .as_ref()
        .is_some_and(|now| *now != rollout.first_credentials);
    let pulls = Pulls::read(world, stage, stage.agent_pod_images(world.flavor()))?;
    let (unreported, first) = (unreported_nodes(world)?, &world.options::<Options>()?.first);
    let awaits_dataplane = felix.as_ref().is_some_and(dataplane::awaits_outcome);
    let mut agents = cluster::machines(world, |machine| {
        let wants_pod = machine.has_kubelet() && cluster::uses_daemon_set(world, stage.release);
        let (service, calico_node) = (machine.agent_service(), machine.calico_node());
        let pod = machine.agent_pod.filter(|_| service.is_none());
        let (needs_restart, has_old_credentials, runs) = match (service, pod) {
            (Some(service), _) => (
                wants_pod || service.runs.as_ref() != Some(&service_digest),
                service.has_old_credentials || (service.is_inherited && inherited_are_old),
                service.runs.as_ref().map(ToString::to_string),
            ),
            (None, Some(Pod { metadata, .. })) => {
                let made_for = metadata.annotations.get(CREDENTIALS_ANNOTATION);
                let runs = metadata.labels.get(REVISION_LABEL).cloned();
                (
                    !wants_pod || runs != revision,
                    made_for
                        .zip(credentials.as_ref())
                        .map_or(inherited_are_old, |(then, now)| then != now.as_str()),
                    runs,
                )
            }
            (None, None) => (false, false, None),
        };
        let has_agent = service.is_some() || pod.is_some();
        let felix = felix.as_ref().filter(|_| has_agent);
        let felix_changed = felix.and_then(|felix| felix.changed_at(calico_node));
        let has_old_felix_settings = felix.is_some_and(|felix| felix.is_outdated(calico_node));
        let dataplane = felix_changed.filter(|_| awaits_dataplane).map(|then| {
            let reported = machine.report.and_then(|report| report.dataplane.clone());
            let has_trouble = machine
                .report
                .is_some_and(|report| report.trouble.is_some());
            match reported.filter(|(of, _)| *of == then) {
                Some((_, Fetch::Done)) if has_trouble => {
                    Fetch::Failed("its unit says that its pods get no working network".into())
                }
                reported => reported.map_or(Fetch::Pending, |(_, outcome)| outcome),
            }
        });
        let started = pod.and_then(|pod| pod.metadata.creation_timestamp);
        Some(NodeAgent {
            node: machine.name.into(),
            calico_node: calico_node.into(),
            place: super::first_nodes::place(first, &machine),
            is_down: machine.is_down,
            is_expected: has_agent
                || machine.node.is_some_and(agent::has_label)
                || machine.report.is_some_and(|report| report.has_had_agent)
                || unreported.contains(calico_node),
            needs_restart,
            has_old_felix_settings,
            has_new_felix_settings: felix_changed.is_some() && !has_old_felix_settings,
            overrides_change: felix.is_some_and(|felix| felix.is_overridden(calico_node)),
            is_soaking: felix_changed.is_some_and(|then| {
                let is_unchecked = service.is_some_and(|it| it.felix_checked != Some(then));
                let is_unconfirmed = dataplane.as_ref().is_some_and(|it| *it != Fetch::Done);
                is_unchecked || is_unconfirmed || felix::is_too_early(world, then)
            }),
            is_ready: machine.has_ready_agent(),
            has_running_pod: pod.is_some_and(Pod::is_running),
            is_silent: service.is_some_and(|service| service.is_silent),
            is_stopping: service.is_some_and(|service| service.is_stopping),
            has_old_credentials,
            images: if needs_restart {
                pulls.on(&machine)
            } else {
                Fetch::Done
            },
            gets_pod: needs_restart && wants_pod,
            pod: pod
                .filter(|_| needs_restart && wants_pod)
                .map(|pod| pod.metadata.name.clone()),
            failure: match dataplane {
                Some(Fetch::Failed(why)) => Some(why),
                _ => pod.and_then(Pod::failure),
            },
            generation: (runs, felix_changed.is_some()),
            since: felix_changed
                .max(started)
                .max(service.and_then(|it| it.since)),
            asks_for_turn: service.and_then(|service| service.asks_for_turn),
        })
    })?;
    // A machine with no kubelet shows only in its unit's report.
    let known = BTreeSet::from_iter(agents.iter().map(|agent| agent.calico_node.clone()));
    agents.extend(unreported.difference(&known).map(|name| NodeAgent {
        node: name.clone(),
        calico_node: name.clone(),
        is_expected: true,
        ..NodeAgent::default()
    }));
    Ok(agents)
}

/// While some unit has no report: the Calico nodes that no report names, one of which is its own.
fn unreported_nodes(world: &World) -> Seen<BTreeSet<String>> {
    let reports = cluster::reports(world)?;
    let units = BTreeSet::from_iter(reports.iter().map(|report| &report.unit));
    if world.all_units()?.iter().all(|unit| units.contains(unit)) {
        return Ok(BTreeSet::new());
    }
    let named = BTreeSet::from_iter(reports.iter().map(|report| &report.calico_node));
    let others = world.calico_scan(ResourceKind::Node, |node| {
        let host = node.name.split('.').next()?;
        (!named.contains(&node.name)).then(|| host.to_owned())
    });
    others.map(BTreeSet::from_iter)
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
    let rollout = cluster::rollout(world)?;
    let is_used = cluster::uses_daemon_set(world, rollout.active.release);
    let lags = cluster::daemon_set(world)?.is_some_and(|set| {
        let updated = set.status.updated_number_scheduled;
        let current = if is_used { updated } else { 0 };
        !set.is_observed() || current < set.status.desired_number_scheduled
    });
    Ok(lags
        || rollout.progress.is_some()
        || Operation::Rollout.is_under_way(world)?
        || cluster::any_agent_is_a_service(world)?
        || felix::staging(world)?.is_some())
}

/// Whether every agent runs with today's settings.
pub fn agents_are_current(world: &World) -> Seen<bool> {
    let any_outdated =
        may_be_outdated(world)? && agents(world)?.iter().any(|agent| agent.needs_restart);
    Ok(!any_outdated && agent::deploy(world)?.repairs.is_empty())
}
