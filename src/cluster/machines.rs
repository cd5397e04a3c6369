//! Every machine with its agent, as the leader sees them. This lists all nodes and agents' pods.

use std::collections::{BTreeMap, BTreeSet};

use super::agents::agent_pods;
use super::node::nodes;
use super::operation::Operation;
use super::records::{Report, ServiceReport, reports};
use crate::condition::Seen;
use crate::kubernetes::views::{Node, Pod};
use crate::world::World;

/// One machine, from every source that tells of it.
pub struct Machine<'a> {
    /// Its Kubernetes node's name. With no kubelet, its Calico node's.
    pub name: &'a str,
    /// `None` with no kubelet.
    pub node: Option<&'a Node>,
    pub is_down: bool,
    pub report: Option<&'a Report>,
    pub agent_pod: Option<&'a Pod>,
}

impl Machine<'_> {
    pub fn has_kubelet(&self) -> bool {
        self.node.is_some()
    }

    /// Until its unit has reported, the host's name stands in.
    pub fn calico_node(&self) -> &str {
        let host = self.name.split('.').next().unwrap_or_default();
        self.report.map_or(host, |report| &report.calico_node)
    }

    pub fn agent_service(&self) -> Option<&ServiceReport> {
        self.report?.service.as_ref()
    }

    pub fn has_ready_agent(&self) -> bool {
        let is_ready = match self.agent_service() {
            Some(service) => service.is_ready,
            None => self.agent_pod.is_some_and(|pod| {
                self.report
                    .map_or(pod.is_ready(), |report| report.has_ready(pod))
            }),
        };
        is_ready && !self.is_down
    }
}

/// What `pick` makes of each machine.
pub fn machines<T>(world: &World, pick: impl Fn(Machine<'_>) -> Option<T>) -> Seen<Vec<T>> {
    let reports = reports(world)?;
    // A report outlives a unit that was removed by force.
    let units = match reports.iter().any(|report| report.lacks_kubelet) {
        true => world.all_units()?,
        false => &BTreeSet::new(),
    };
    let staying = agent_pods(world)?
        .iter()
        .filter(|pod| !pod.is_being_deleted());
    let agents = BTreeMap::from_iter(staying.map(|pod| (pod.node(), pod)));
    let reported = reports
        .iter()
        .filter_map(|report| Some((report.kubernetes_node.as_deref()?, report)));
    let reported = BTreeMap::from_iter(reported);
    let nodes = nodes(world)?.iter().filter(|node| node.runs_linux());
    let with_kubelet = nodes.map(|node| Machine {
        name: node.name(),
        node: Some(node),
        is_down: node.is_down(),
        report: reported.get(node.name()).copied(),
        agent_pod: agents.get(node.name()).copied(),
    });
    let is_no_node = |report: &&Report| report.lacks_kubelet && units.contains(&report.unit);
    let others = reports.iter().filter(is_no_node).map(|report| Machine {
        name: &report.calico_node,
        node: None,
        is_down: false,
        report: Some(report),
        agent_pod: None,
    });
    Ok(with_kubelet.chain(others).filter_map(pick).collect())
}

/// During a takeover this leaves out the machines whose units are still on the old charm, as
/// nothing can be known of them.
pub fn without_ready_agent(world: &World) -> Seen<Vec<String>> {
    let is_takeover = Operation::Takeover.is_under_way(world)?;
    machines(world, |machine| {
        let is_known = !is_takeover || machine.report.is_some() || machine.agent_pod.is_some();
        let state = if machine.is_down { " (down)" } else { "" };
        (is_known && !machine.has_ready_agent()).then(|| format!("{}{state}", machine.name))
    })
}

pub fn any_agent_is_a_service(world: &World) -> Seen<bool> {
    let reports = reports(world)?;
    Ok(reports.iter().any(|report| report.service.is_some()))
}
