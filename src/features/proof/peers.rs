//! The nodes that this one probes, and what on each answers.
//!
//! They are the next few in a ring of all units, so every node is probed at the same cost to each.
//! It is their kernels that answer, where no policy for pods applies.

use std::net::IpAddr;

use ipnet::IpNet;

use super::addresses::read_blocks;
use crate::calico::ipam::{self, Holder};
use crate::calico::key;
use crate::calico::network::{Encapsulation, Family, TunnelMode};
use crate::calico::{Resource, ResourceKind, field, node};
use crate::cluster;
use crate::cluster::records::Report;
use crate::condition::Seen;
use crate::datastore::{Entry, Range};
use crate::features::dataplane::WireGuard;
use crate::features::flannel;
use crate::flavor::Networking;
use crate::host::Ping;
use crate::world::World;

/// Of one peer's blocks and pods. An address may be that of a pod which has just gone.
const SAMPLES: usize = 3;
const MAX_HOPS: u8 = 6;

/// One other node, in one family.
pub(super) struct Peer {
    pub report: Report,
    /// The machine's own.
    pub address: IpAddr,
    pub responder: Responder,
}

pub(super) enum Responder {
    /// The address of its tunnel device, with what a firewall must let through for that.
    Tunnel(IpAddr, String),
    /// With no tunnel: its pods' addresses. A ping whose TTL runs out on their node is answered there.
    Pods(Vec<IpAddr>),
    /// With neither a tunnel nor a pod, its own address is all that there is to reach.
    Machine,
}

impl Peer {
    pub fn name(&self) -> &str {
        self.report
            .kubernetes_node
            .as_ref()
            .unwrap_or(&self.report.calico_node)
    }

    pub fn ping_of_machine(&self) -> Ping {
        Ping::small(self.address)
    }

    /// The small pings of which one should be answered, the likeliest first.
    pub fn pings(&self) -> Vec<Ping> {
        match &self.responder {
            Responder::Tunnel(address, _) => vec![Ping::small(*address)],
            Responder::Pods(pods) => {
                let with_ttl = |ttl| {
                    pods.iter().map(move |pod| Ping {
                        ttl,
                        ..Ping::small(*pod)
                    })
                };
                (1..=MAX_HOPS).flat_map(with_ttl).collect()
            }
            Responder::Machine => vec![self.ping_of_machine()],
        }
    }
}

pub(super) fn peers(world: &World, mut reports: Vec<Report>) -> Seen<Vec<Peer>> {
    let own = cluster::calico_node_name(world)?;
    // A machine that was given a new unit may still have the report of its old one.
    reports.retain(|report| report.calico_node != own);
    match world.networking() {
        Networking::Calico => under_calico(world, reports),
        Networking::Flannel => under_flannel(world, reports),
    }
}

fn under_flannel(world: &World, reports: Vec<Report>) -> Seen<Vec<Peer>> {
    let Some(network) = flannel::network(world)? else {
        return Ok(Vec::new());
    };
    let peer = |report: Report| {
        let passage = format!("UDP port {} (VXLAN)", network.port());
        Some(Peer {
            address: report.addresses.first()?.addr(),
            responder: Responder::Tunnel(report.flannel_address?, passage),
            report,
        })
    };
    Ok(reports.into_iter().filter_map(peer).collect())
}

fn claimed(claims: &[Entry]) -> Vec<IpNet> {
    Vec::from_iter(
        claims
            .iter()
            .filter_map(|claim| key::range_in_key(&claim.key)),
    )
}

fn under_calico(world: &World, reports: Vec<Report>) -> Seen<Vec<Peer>> {
    let about = |Report { calico_node, .. }: &Report| {
        let claims = Range::under(&key::affinities_of(calico_node), 2 * SAMPLES);
        [Range::key(&ResourceKind::Node.key(calico_node)), claims]
    };
    let pages = world.ranges(&Vec::from_iter(reports.iter().flat_map(about)))?;
    let (pools, families) = (cluster::pools(world)?, cluster::routed_families(world)?);
    let pool_of = |address: IpAddr| pools.iter().find(|pool| pool.cidr.contains(&address));
    let mut untunnelled = Vec::from_iter(
        pages
            .as_chunks()
            .0
            .iter()
            .flat_map(|[_, claims]| claimed(claims)),
    );
    untunnelled.retain(|block| {
        pool_of(block.addr()).is_some_and(|pool| pool.encapsulation == Encapsulation::default())
    });
    let blocks = read_blocks(world, untunnelled)?;
    let taken = Vec::from_iter(blocks.iter().filter_map(ipam::allocations).flatten());

    let mut peers = Vec::new();
    for (report, [stored, claims]) in reports.into_iter().zip(pages.as_chunks().0) {
        let node = Resource::new(ResourceKind::Node, &report.calico_node, stored.first());
        let claims = claimed(claims);
        for &family in &families {
            let Some(address) = node::address(&node, family) else {
                continue;
            };
            let mut tunnels = node::tunnel_addresses(&node).filter(|at| Family::of(*at) == family);
            let tunnel = tunnels.find_map(|at| Some((at, pool_of(at)?.encapsulation)));
            // A throwaway pod is gone before it could be probed.
            let is_lasting = |holder: &Holder| matches!(holder, Holder::Pod(pod) if pod.split('/').next() != Some(cluster::PROBE_NAMESPACE));
            let pods = taken
                .iter()
                .filter(|each| is_lasting(&each.holder))
                .map(|each| each.address);
            let pods = pods.filter(|at| {
                Family::of(*at) == family && claims.iter().any(|block| block.contains(at))
            });
            // WireGuard takes the place of any other tunnel between two nodes that have it.
            let encrypted = node::wireguard_address(&node, family)
                .zip(WireGuard::here(world, family)?.passage());
            let tunnel =
                tunnel.map(|(at, encapsulation)| Seen::Ok((at, passage(world, encapsulation)?)));
            let responder = match (
                encrypted.or(tunnel.transpose()?),
                Vec::from_iter(pods.take(SAMPLES)),
            ) {
                (Some((at, passage)), _) => Responder::Tunnel(at, passage),
                (None, pods) if pods.is_empty() => Responder::Machine,
                (None, pods) => Responder::Pods(pods),
            };
            peers.push(Peer {
                report: report.clone(),
                address: address.addr(),
                responder,
            });
        }
    }
    Ok(peers)
}

/// What carries a pool's traffic between machines, as a firewall knows it.
fn passage(world: &World, encapsulation: Encapsulation) -> Seen<String> {
    let felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    Ok(if encapsulation.vxlan == TunnelMode::Never {
        "IP protocol 4 (IP-in-IP)".into()
    } else {
        format!(
            "UDP port {} (VXLAN)",
            felix.get(field::VXLAN_PORT).unwrap_or(4789)
        )
    })
}
