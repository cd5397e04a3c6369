//! What the agents run, what they should, and how each of them is doing.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1 as core;

use super::{World, api_trouble};
use crate::calico::cni;
use crate::calico::manifests::{AGENT, CREDENTIALS_ANNOTATION, POD_LABEL, PULLED, PULLER};
use crate::calico::resource::Kind as CalicoKind;
use crate::calico::rollout::{Fetch, Seat};
use crate::calico::service::credentials_digest;
use crate::calico::steps::{Position, Stage};
use crate::config::Config;
use crate::datastore::records::{self, Report, Rollout, Slot};
use crate::flavor::Flavor;
use crate::health::{Reason, Seen};
use crate::kubernetes::views::{Pod, Revision};
use crate::kubernetes::{Kind, Query};
use crate::reactive::Digest;

const REVISION_LABEL: &str = "controller-revision-hash";

/// One machine, from every source that tells of it.
struct Machine<'a> {
    flavor: Flavor,
    name: &'a str,
    has_kubelet: bool,
    is_down: bool,
    report: Option<&'a Report>,
    agent: Option<&'a Pod>,
    puller: Option<&'a Pod>,
}

impl World {
    pub fn rollout_record(&self) -> Seen<Slot<Rollout>> {
        self.record_at(records::ROLLOUT)
    }

    pub fn rollout(&self) -> Seen<Rollout> {
        self.rollout_record()?
            .contents
            .ok_or_else(|| Reason::NoRelease.into())
    }

    /// Whether the cluster is this charm's to change. One with nothing in it is from the start.
    pub fn is_adopted(&self) -> Seen<bool> {
        match self.rollout_record()?.contents {
            Some(rollout) => Ok(rollout.takeover.is_none()),
            None => Ok(
                !self.calico_global(CalicoKind::ClusterInformation)?.exists()
                    && !self.has_calico_2()?,
            ),
        }
    }

    pub fn kubernetes_minor(&self) -> Seen<u16> {
        self.facts
            .kubernetes_minor
            .get(|| self.kubernetes()?.minor_version().map_err(api_trouble))
            .copied()
    }

    pub fn position(&self) -> Seen<Position> {
        let floor = self
            .rollout_record()?
            .contents
            .and_then(|rollout| rollout.finished)
            .map(|stage| stage.release);
        Ok(Position {
            flavor: self.flavor(),
            floor,
            kubernetes: self.kubernetes_minor()?,
        })
    }

    /// An earlier charm could not be given back a cluster on a later release than its own. But the
    /// first ops charms ran as a DaemonSet a release that this charm runs only as a service.
    fn keeps_release_found(&self) -> Seen<bool> {
        let can_run_it = |rollout: Rollout| {
            rollout.cni_network == cni::REACTIVE_NETWORK
                || rollout
                    .finished
                    .is_none_or(|it| self.uses_daemon_set(it.release))
        };
        Ok(self.context.is_for_takeover && self.rollout_record()?.contents.is_none_or(can_run_it))
    }

    /// The stages from here to what the options ask for.
    pub fn stages_ahead(&self, config: &Config) -> Seen<Vec<Stage>> {
        let position = self.position()?;
        // A pinned agent whose tag says nothing would be upgraded in name only.
        let is_held = config.images.node.is_some() || self.keeps_release_found()?;
        let goal = position.goal(
            config
                .asked_release()
                .or(position.floor.filter(|_| is_held)),
        );
        let images = self.image_sources(config)?;
        let stage = |release| match release == goal {
            true => images.stage(release),
            false => images.unpinned().stage(release),
        };
        Ok(position.path(goal).into_iter().map(stage).collect())
    }

    /// Of what the agents are to run, in either form.
    pub fn rollout_target(&self) -> Seen<Digest> {
        let stage = self.rollout()?.active;
        Ok(Digest::of(&(
            &stage,
            self.service_spec(&stage)?.digest(),
            self.agent_revision(&stage)?,
        )))
    }

    /// The revision of the DaemonSet's template. It also changes with an operator's
    /// `kubectl rollout restart`, which is so rolled out like any other change.
    fn agent_revision(&self, stage: &Stage) -> Seen<Option<String>> {
        let Some(set) = self
            .agent_set()?
            .filter(|_| self.uses_daemon_set(stage.release))
        else {
            return Ok(None);
        };
        if !set.is_observed() {
            return Err(Reason::AgentsNotReady.with("a change is about to roll out"));
        }
        let query =
            Query::all(Kind::of::<ControllerRevision>()).labelled(format!("{POD_LABEL}={AGENT}"));
        let newest = self
            .list::<Revision>(&query)?
            .into_iter()
            .max_by_key(|at| at.revision);
        Ok(newest.and_then(|at| at.metadata.labels.get(REVISION_LABEL).cloned()))
    }

    /// Whether some agent may be other than wanted. It lists no pod and no node.
    pub fn may_have_outdated_agents(&self) -> Seen<bool> {
        let rollout = self.rollout()?;
        let lags = self.agent_set()?.is_some_and(|set| {
            let current = if self.uses_daemon_set(rollout.active.release) {
                set.status.updated_number_scheduled
            } else {
                0
            };
            !set.is_observed() || current < set.status.desired_number_scheduled
        });
        Ok(lags
            || !rollout.is_at_rest()
            || self
                .reports()?
                .iter()
                .any(|report| report.service.is_some()))
    }

    fn with_machines<T>(&self, make: impl Fn(&Machine<'_>) -> T) -> Seen<Vec<T>> {
        let reports = self.reports()?;
        // A report outlives a unit that was removed by force.
        let known = match reports.iter().any(|report| report.lacks_kubelet) {
            true => self.all_units()?,
            false => &BTreeSet::new(),
        };
        let pullers: Vec<Pod> = self
            .list(&Query::all(Kind::of::<core::Pod>()).labelled(format!("{POD_LABEL}={PULLER}")))?;
        let (agents, pullers) = (by_node(self.agents()?), by_node(&pullers));
        let reported: BTreeMap<&str, &Report> = reports
            .iter()
            .filter_map(|at| Some((at.kubernetes_node.as_deref()?, at)))
            .collect();
        let nodes = self
            .nodes()?
            .iter()
            .filter(|node| node.runs_linux())
            .map(|node| Machine {
                flavor: self.flavor(),
                name: node.name(),
                has_kubelet: true,
                is_down: node.is_down(),
                report: reported.get(node.name()).copied(),
                agent: agents.get(node.name()).copied(),
                puller: pullers.get(node.name()).copied(),
            });
        let others = reports
            .iter()
            .filter(|at| at.lacks_kubelet && known.contains(&at.unit))
            .map(|report| Machine {
                flavor: self.flavor(),
                name: &report.calico_node,
                has_kubelet: false,
                is_down: false,
                report: Some(report),
                agent: None,
                puller: None,
            });
        Ok(nodes.chain(others).map(|machine| make(&machine)).collect())
    }

    pub fn seats(&self) -> Seen<Vec<Seat>> {
        let Rollout {
            active: stage,
            first_credentials,
            ..
        } = self.rollout()?;
        let (spec, revision) = (
            self.service_spec(&stage)?.digest(),
            self.agent_revision(&stage)?,
        );
        let credentials = credentials_digest(self.etcd_access()?);
        self.with_machines(|machine| {
            let by_daemon_set = machine.has_kubelet && self.uses_daemon_set(stage.release);
            let service = machine.report.and_then(|report| report.service.as_ref());
            let pod = machine.agent.filter(|_| service.is_none());
            let is_current_pod = |pod: &Pod| {
                by_daemon_set && pod.metadata.labels.get(REVISION_LABEL) == revision.as_ref()
            };
            let old_in = |pod: &Pod| {
                pod.metadata
                    .annotations
                    .get(CREDENTIALS_ANNOTATION)
                    .map_or(first_credentials != credentials, |it| {
                        it != credentials.as_str()
                    })
            };
            Seat {
                node: machine.name.into(),
                is_down: machine.is_down,
                is_outdated: service
                    .is_some_and(|it| by_daemon_set || it.runs.as_ref() != Some(&spec))
                    || pod.is_some_and(|pod| !is_current_pod(pod)),
                is_ready: machine.is_ready(),
                has_old_credentials: service.is_some_and(|it| {
                    it.has_old_credentials || (it.is_inherited && first_credentials != credentials)
                }) || pod.is_some_and(old_in),
                images: machine.fetch(&stage, &stage.agent_pod_images(self.flavor())),
                pod: pod
                    .filter(|_| by_daemon_set)
                    .map(|pod| pod.metadata.name.clone()),
                failure: pod.and_then(Pod::failure),
            }
        })
    }

    /// The machines that have no ready agent. Before a takeover ends, those of units that are still
    /// on the old charm are left out, as nothing can be known of them.
    pub fn upgrade_stragglers(&self) -> Seen<Vec<String>> {
        let is_adopted = self.is_adopted()?;
        let straggler = |machine: &Machine<'_>| {
            let is_known = is_adopted || machine.report.is_some() || machine.agent.is_some();
            let state = if machine.is_down { " (down)" } else { "" };
            (is_known && !machine.is_ready()).then(|| format!("{}{state}", machine.name))
        };
        Ok(self
            .with_machines(straggler)?
            .into_iter()
            .flatten()
            .collect())
    }

    pub fn has_ready_agent(&self) -> Seen<bool> {
        Ok(self
            .with_machines(|machine| machine.is_ready())?
            .contains(&true))
    }

    /// How each machine that is up stands with the images of a stage.
    pub fn fetches(&self, stage: &Stage) -> Seen<Vec<(String, Fetch)>> {
        let fetch = |machine: &Machine<'_>| {
            (!machine.is_down).then(|| {
                (
                    machine.name.to_owned(),
                    machine.fetch(stage, &stage.pod_images(self.flavor())),
                )
            })
        };
        Ok(self.with_machines(fetch)?.into_iter().flatten().collect())
    }

    /// Of the active stage, on every machine that is up.
    pub fn images_are_fetched(&self) -> Seen<bool> {
        Ok(self
            .fetches(&self.rollout()?.active)?
            .iter()
            .all(|(_, fetch)| *fetch == Fetch::Done))
    }
}

fn by_node(pods: &[Pod]) -> BTreeMap<&str, &Pod> {
    pods.iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        .map(|pod| (pod.node(), pod))
        .collect()
}

impl Machine<'_> {
    fn is_ready(&self) -> bool {
        let service = self.report.and_then(|report| report.service.as_ref());
        !self.is_down
            && service.map_or_else(|| self.agent.is_some_and(Pod::is_ready), |it| it.is_ready)
    }

    /// `images` are those that the kubelet must have.
    fn fetch(&self, stage: &Stage, images: &[&str]) -> Fetch {
        let by_kubelet = images.iter().filter(|_| self.has_kubelet);
        let mut fetches = Vec::from_iter(by_kubelet.map(|image| self.pulled(image)));
        if !self.has_kubelet || !self.flavor.uses_daemon_set(stage.release) {
            let prepared = self.report.and_then(|report| report.prepared.clone());
            fetches.push(
                prepared
                    .filter(|(it, _)| *it == Digest::of(stage))
                    .map_or(Fetch::Pending, |(_, fetch)| fetch),
            );
        }
        let failure = fetches
            .iter()
            .find(|fetch| matches!(fetch, Fetch::Failed(_)));
        failure
            .or(fetches.iter().find(|fetch| **fetch == Fetch::Pending))
            .cloned()
            .unwrap_or(Fetch::Done)
    }

    fn pulled(&self, image: &str) -> Fetch {
        match self.puller.and_then(|pod| pod.waiting_with(image)) {
            _ if self.agent.is_some_and(|pod| pod.has_pulled(image)) => Fetch::Done,
            Some((PULLED, _)) => Fetch::Done,
            Some((reason, message)) if reason.contains("Image") => {
                Fetch::Failed(format!("{image}: {message}"))
            }
            _ => Fetch::Pending,
        }
    }
}
