//! The addresses that the `host-local` plugin has handed out. It keeps a file for each, and frees
//! one only when it is told that the container has gone, which a crash can keep from it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use jiff::SignedDuration;

use crate::cluster;
use crate::condition::Seen;
use crate::host::routes::{ROUTE_TABLE, routes};
use crate::world::{Effect, Plan, World};

pub const ALLOCATIONS: &str = "/var/lib/cni/networks/cdk-canal";
/// Calico's plugin adds the route to a pod right after it has been given the address.
const TIME_TO_ROUTE: SignedDuration = SignedDuration::from_secs(20);

pub fn allocated(world: &World) -> Seen<BTreeSet<IpAddr>> {
    let names = world.list_files(ALLOCATIONS)?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// Frees the addresses that Kubernetes knows no pod of, and that the kernel has no route to.
pub fn free_leaked(world: &World) -> Seen<Plan> {
    let mut unknown = allocated(world)?;
    let pods = cluster::all_pods_here(world)?
        .iter()
        .filter(|pod| pod.is_on_pod_network());
    for address in pods.flat_map(|pod| pod.addresses()) {
        unknown.remove(&address);
    }
    if unknown.is_empty() {
        return Ok(Plan::default());
    }
    let table = world.read_text(ROUTE_TABLE)?.unwrap_or_default();
    let to_pods = routes(&table).filter(|(_, to)| to.prefix_len() == 32);
    let routed = BTreeSet::from_iter(to_pods.map(|(_, to)| IpAddr::from(to.addr())));
    let mut plan = Plan::default();
    for address in unknown.difference(&routed) {
        let path = Path::new(ALLOCATIONS).join(address.to_string());
        let is_old = world
            .stat(&path)?
            .is_some_and(|file| world.age_of(file.modified).abs() >= TIME_TO_ROUTE);
        plan = plan.repair(is_old.then_some(Effect::RemoveFile(path)));
    }
    Ok(plan)
}
