//! What is true now, whatever the handlers did or the flags say.

use crate::condition::{Condition, Reason, Seen};
use crate::features::{
    agent, bgp, cni, controller, dataplane, datastore, flannel, lock, node, pools, proof, typha,
};
use crate::flavor::Networking;
use crate::juju::State;
use crate::world::World;

/// A name for `diagnose`, and a function that gives its evidence of health or a condition.
type Check = (&'static str, fn(&World) -> Seen<String>);
pub type Finding = (&'static str, Seen<String>);

/// Calico's parts by their own word, and that it is Calico which the runtime calls.
const PARTS: &[Check] = &[
    ("datastore", lock::check),
    ("agent-datastore", agent::check_datastore),
    ("typha", typha::check),
    ("agent", agent::check),
    ("controller", controller::check),
    ("cni", cni::check_configuration),
];
const CALICO_PARTS: &[Check] = &[("enabled-pools", proof::check_pools)];
const FLANNEL_PARTS: &[Check] = &[("flannel", flannel::check)];
/// What is looked at once the parts are in order, since they bring it about.
const MACHINE: &[Check] = &[
    ("cni-files", cni::check_files),
    ("forwarding", node::check_forwarding),
    ("node", proof::check_node),
];
/// What the timer has found by trying, which it does once all of the above is in order.
const OUTCOME: &[Check] = &[
    ("pod-network", proof::check_pod),
    ("other-nodes", proof::check_paths),
];

const CALICO: &[Check] = &[("bgp", bgp::check_sessions), ("pools", pools::check)];
const FLANNEL: &[Check] = &[("stranded-pods", flannel::check_pods)];
const FURTHER: &[Check] = &[
    ("encryption", dataplane::check_encryption),
    ("nftables", dataplane::check_nftables),
    ("pod-addresses", proof::check_addresses),
    ("pod-mtus", cni::check_mtus),
    ("node-address", node::check_address),
    ("host", agent::check_host),
    ("datastore-history", datastore::check_history),
    ("certificates", datastore::check_certificates),
];

/// Proof that the parts and the machine are in order, and that a pod has got a working network or
/// none can be tried. Only `examine` can make one.
#[derive(Clone)]
pub struct Healthy(String);

impl Healthy {
    /// The first words of an active status.
    pub fn message(&self) -> &str {
        &self.0
    }
}

/// The first condition that is more than a warning.
fn obstacle(findings: &[Finding]) -> Option<&Condition> {
    let mut conditions = findings
        .iter()
        .filter_map(|(_, found)| found.as_ref().err());
    conditions.find(|condition| condition.reason.state() != State::Active)
}

/// Runs the checks, unless an earlier one has found an obstacle, which then stands for each.
fn go_on(world: &World, findings: &mut Vec<Finding>, checks: &[Check]) {
    let obstacle = obstacle(findings).cloned();
    let run = |(name, check): &Check| (*name, obstacle.clone().map_or_else(|| check(world), Err));
    findings.extend(checks.iter().map(run));
}

fn before_trying(world: &World) -> Vec<Finding> {
    let more = match world.networking() {
        Networking::Calico => CALICO_PARTS,
        Networking::Flannel => FLANNEL_PARTS,
    };
    let mut findings = Vec::new();
    go_on(world, &mut findings, &[PARTS, more].concat());
    go_on(world, &mut findings, MACHINE);
    findings
}

/// Whether no check knows already that a pod would fail.
pub fn is_worth_trying(world: &World) -> bool {
    obstacle(&before_trying(world)).is_none()
}

pub fn examine(world: &World) -> (Seen<Healthy>, Vec<Finding>) {
    let mut findings = before_trying(world);
    go_on(world, &mut findings, OUTCOME);
    let subnet = findings.iter().find(|(name, _)| *name == "flannel");
    let message = subnet.map_or(Ok("Ready".into()), |(_, subnet)| subnet.clone());
    let health = obstacle(&findings)
        .cloned()
        .map_or(message, Err)
        .map(Healthy);
    if health
        .as_ref()
        .is_err_and(|why| why.reason != Reason::Proving)
    {
        findings.push(("runtime", agent::check_runtime(world)));
    }
    let more = match world.networking() {
        Networking::Calico => CALICO,
        Networking::Flannel => FLANNEL,
    };
    findings.extend(
        more.iter()
            .chain(FURTHER)
            .map(|(name, check)| (*name, check(world))),
    );
    (health, findings)
}
