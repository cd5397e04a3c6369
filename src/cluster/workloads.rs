//! All pods and namespaces, which only a move, a restore or an operator's action reads.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;

use crate::condition::Seen;
use crate::kubernetes::views::{Named, Pod};
use crate::kubernetes::{Kind, Query};
use crate::world::{Until, World};

/// Every pod that has an address from the CNI plugin, or is on a node and waits for one.
pub fn networked_pods(world: &World) -> Seen<&Vec<Pod>> {
    world.cached(Until::HookEnds, |world| {
        let all = Query::all(Kind::of::<core::Pod>()).everywhere();
        let mut pods: Vec<Pod> = world.list(&Query { limit: 1000, ..all })?;
        pods.retain(|pod| pod.is_on_pod_network() && !pod.node().is_empty());
        Ok(pods)
    })
}

/// Those that take new objects.
pub fn namespaces(world: &World) -> Seen<BTreeSet<String>> {
    let all: Vec<Named> = world.list(&Query::all(Kind::of::<core::Namespace>()))?;
    let open = all
        .into_iter()
        .map(|namespace| namespace.metadata)
        .filter(|metadata| metadata.deletion_timestamp.is_none());
    Ok(open.map(|metadata| metadata.name).collect())
}
