//! What is true now, whatever the handlers did or the flags say.

use crate::condition::Seen;
use crate::features::{agent, bgp, cni, controller, etcd, flannel, lock, node, pools};
use crate::flavor::Networking;
use crate::world::World;

/// A name for `diagnose`, and a function that gives its evidence of health or a condition.
type Check = (&'static str, fn(&World) -> Seen<String>);
pub type Finding = (&'static str, Seen<String>);

/// A unit is active only if all of these pass.
const ESSENTIAL: &[Check] = &[
    ("datastore", lock::check),
    ("agent", agent::check),
    ("controller", controller::check),
];
const CALICO: &[Check] = &[("bgp", bgp::check_sessions), ("pools", pools::check)];
const FLANNEL: &[Check] = &[("stranded-pods", flannel::check_pods)];
const FURTHER: &[Check] = &[
    ("pod-network", cni::check_new_pods),
    ("node-address", node::check_address),
    ("cni", cni::check_configuration),
    ("host", agent::check_host),
    ("datastore-history", etcd::check_history),
    ("certificates", etcd::check_certificates),
];

/// Proof that this hook saw the datastore ready, this node's agent ready and a policy controller
/// available; and under Flannel, a working subnet. Only `examine` can make one.
#[derive(Clone)]
pub struct Healthy(String);

impl Healthy {
    /// The first words of an active status.
    pub fn message(&self) -> &str {
        &self.0
    }
}

pub fn examine(world: &World) -> (Seen<Healthy>, Vec<Finding>) {
    let run =
        |checks: &[Check]| Vec::from_iter(checks.iter().map(|(name, check)| (*name, check(world))));
    let mut findings = run(ESSENTIAL);
    let unmet = findings.iter().find_map(|(_, found)| found.clone().err());
    let message = match world.networking() {
        Networking::Calico => {
            findings.extend(run(CALICO));
            Ok("Ready".into())
        }
        Networking::Flannel => {
            let subnet = flannel::check(world);
            findings.push(("flannel", subnet.clone()));
            findings.extend(run(FLANNEL));
            subnet
        }
    };
    findings.extend(run(FURTHER));
    (unmet.map_or(message, Err).map(Healthy), findings)
}
