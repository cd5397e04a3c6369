//! What is true now, whatever the handlers did or the flags say.

use super::{
    Clock, Condition, Reason, Seen, Verdict, datastore, flannel, machine, routing, workloads,
};
use crate::config::Registry;
use crate::datastore::records::Takeover;
use crate::flavor::Flavor;
use crate::world::{World, admission};

/// A name, and a look that gives its evidence of health or what it found instead.
type Check = (&'static str, fn(&World) -> Seen<String>);

const ESSENTIAL: &[Check] = &[
    ("datastore", datastore::readiness),
    ("agent", workloads::agent),
    ("controller", workloads::controller),
];

const CALICO: &[Check] = &[("bgp", routing::sessions), ("pools", datastore::pools)];
const CANAL: &[Check] = &[("stranded-pods", flannel::stranded_pods)];

const FURTHER: &[Check] = &[
    ("pod-network", workloads::new_pods),
    ("node-address", routing::own_address),
    ("cni", machine::cni),
    ("host", machine::prerequisites),
    ("datastore-history", datastore::history),
    ("certificates", datastore::certificates),
];

/// Proof that this hook saw the datastore ready, this node's agent ready and a policy controller
/// available. Only `examine` can make one.
#[derive(Clone)]
pub struct Healthy {
    /// The first words of an active status.
    pub(super) greeting: String,
}

pub fn examine(world: &World) -> Verdict {
    let run =
        |checks: &[Check]| Vec::from_iter(checks.iter().map(|(name, look)| (*name, look(world))));
    let mut checks = run(ESSENTIAL);
    let unmet = checks.iter().find_map(|(_, found)| found.clone().err());
    let greeting = match world.flavor() {
        Flavor::Calico => {
            checks.extend(run(CALICO));
            Ok("Ready".into())
        }
        Flavor::Canal => {
            let subnet = flannel::network(world);
            checks.push(("flannel", subnet.clone()));
            checks.extend(run(CANAL));
            subnet
        }
    };
    checks.extend(run(FURTHER));
    let mut conditions = Vec::from_iter(checks.iter().filter_map(|(_, found)| found.clone().err()));
    conditions.extend(remarks(world));
    Verdict {
        health: unmet
            .map_or(greeting, Err)
            .map(|greeting| Healthy { greeting }),
        conditions,
        checks,
        clock: Clock::read(world),
    }
}

/// On the options and the registry, and on a takeover or a migration.
fn remarks(world: &World) -> Vec<Condition> {
    let mut conditions = Vec::new();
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
    let rollout = world.rollout().ok();
    let is_retiring = |image: &&str| Registry::of_image(image).is_some_and(|it| it.is_retiring());
    if rollout.as_ref().is_some_and(|it| {
        it.active
            .images_in_use(world.flavor())
            .iter()
            .any(is_retiring)
    }) {
        conditions.push(Reason::RegistryRetiring.into());
    }
    match rollout.and_then(|rollout| rollout.takeover) {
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
    conditions
}
