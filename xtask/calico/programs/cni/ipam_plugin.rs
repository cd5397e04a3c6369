//! The `calico-ipam` plugin.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Command, Request};
use crate::datastore::Datastore;
use crate::ipam::{self, Owner};
use crate::process::timestamp;
use crate::resources::NODE;
use crate::resources::node::Family;
use crate::resources::pool::Pool;

pub fn run(request: &Request) -> Result<Option<Value>> {
    let store = request.store()?;
    let handle = format!("{}.{}", request.setting("/name"), request.container);
    if request.command == Command::Del {
        ipam::release_handle(&store, &handle)?;
        // Calico 2 named a handle after its pod.
        let by_pod = format!("{}.{}", request.namespace, request.pod);
        return ipam::release_handle(&store, &by_pod).map(|()| None);
    }
    let wanted = [
        (request.setting("/ipam/assign_ipv4") != "false").then_some(Family::V4),
        (request.setting("/ipam/assign_ipv6") == "true").then_some(Family::V6),
    ];
    let mut addresses = Vec::new();
    for family in wanted.into_iter().flatten() {
        match assign(&store, request, &handle, family) {
            Ok(address) => addresses.push(address.into()),
            Err(error) => return ipam::release_handle(&store, &handle).and(Err(error)),
        }
    }
    Ok(Some(request.result(&addresses)))
}

fn assign(store: &Datastore, request: &Request, handle: &str, family: Family) -> Result<IpAddr> {
    let name = request.node_name()?;
    let node = NODE.require(store, &name)?;
    let mut pools = Pool::list(store)?;
    pools.retain(|pool| pool.family() == family && !pool.disabled);
    ensure!(!pools.is_empty(), "cannot find a qualified ippool");
    pools.retain(|pool| pool.serves(&node, "Workload"));
    ensure!(
        !pools.is_empty(),
        "no configured Calico pools for node {name}"
    );
    let attributes = [
        ("namespace", request.namespace.as_str()),
        ("node", &name),
        ("pod", &request.pod),
        ("timestamp", &timestamp()),
    ];
    ipam::assign(store, &name, &pools, &Owner::new(handle, &attributes))
        .with_context(|| format!("failed to request IPv{} addresses", family.number()))
}
