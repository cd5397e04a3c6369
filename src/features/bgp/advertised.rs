//! Whether the ranges that the options advertise are safe for this cluster.

use std::net::IpAddr;

use super::options::Options;
use crate::cluster;
use crate::condition::Seen;
use crate::config::Problem;
use crate::world::World;

/// Felix drops what pods send to an advertised range, unless a service has the address.
pub fn objections(world: &World, options: &Options) -> Seen<Vec<Problem>> {
    let advertised = [
        ("bgp-service-cluster-ips", &options.cluster_ips),
        ("bgp-service-external-ips", &options.external_ips),
        ("bgp-service-loadbalancer-ips", &options.load_balancer_ips),
    ];
    if advertised.iter().all(|(_, ranges)| ranges.is_empty()) {
        return Ok(Vec::new());
    }
    let (needed, mut problems) = (needed_addresses(world)?, Vec::new());
    for (option, ranges) in advertised {
        problems.extend(ranges.iter().filter_map(|range| {
            let (_, owner) = needed.iter().find(|(address, _)| range.contains(address))?;
            let cure = "advertise only services' addresses";
            let text = format!("{range} holds {owner}, which pods would no longer reach; {cure}");
            Some(Problem::new(option, text))
        }));
    }
    Ok(problems)
}

/// Each with whose it is.
fn needed_addresses(world: &World) -> Seen<Vec<(IpAddr, &'static str)>> {
    let members = cluster::members(world)?.into_iter();
    let nodes = members.flat_map(|member| member.addresses);
    let etcd = world
        .agents_etcd()?
        .into_iter()
        .flat_map(|etcd| etcd.hosts());
    let etcd = etcd.filter_map(|(host, _)| host.parse().ok());
    let mut needed = Vec::from_iter(nodes.map(|own| (own.addr(), "a node's address")));
    needed.extend(etcd.map(|address| (address, "etcd's address")));
    needed.extend(
        world
            .api_server_address()
            .map(|address| (address, "the API server's address")),
    );
    Ok(needed)
}
