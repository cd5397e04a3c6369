//! `ipam-report`: how full the pools are, and where allocations and pods disagree.

mod audit;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use super::{Results, results};
use crate::calico::ipam::{self, Allocation, Holder, PoolUse};
use crate::calico::resource::{self, Resource};
use crate::flannel::ALLOCATIONS;
use crate::flavor::Flavor;
use crate::health::Seen;
use crate::kubernetes::{Kind, Query};
use crate::world::World;
use audit::{Findings, Pod};

/// Long enough for a pod that was just deleted to give its address back.
const BETWEEN_LOOKS: Duration = Duration::from_secs(3);
const MAX_LINES: usize = 500;

struct Look {
    pools: Vec<String>,
    findings: Findings,
    /// What could not be compared.
    unchecked: Vec<String>,
}

pub fn run(world: &World) -> Results {
    let (look, release): (fn(&World) -> Seen<Look>, _) = match world.flavor() {
        Flavor::Calico => (calico, "calicoctl ipam release --ip=ADDRESS".into()),
        Flavor::Canal => (canal, format!("rm {ALLOCATIONS}/ADDRESS")),
    };
    let Look {
        pools,
        mut findings,
        unchecked,
    } = look(world)?;
    // Pods come and go between reading the one and the other.
    if findings != Findings::default() {
        thread::sleep(BETWEEN_LOOKS);
        findings = findings.confirmed_by(&look(world)?.findings);
    }
    Ok(results([
        ("result", vec![summary(&findings, &release)]),
        ("pools", pools),
        ("leaked", lines(&findings.leaked)),
        ("unallocated", lines(&findings.unallocated)),
        ("duplicated", lines(&findings.duplicated)),
        ("unchecked", unchecked),
    ]))
}

fn summary(findings: &Findings, release: &str) -> String {
    let kinds = [
        (
            "In use twice",
            findings.duplicated.len(),
            "recreate those pods".into(),
        ),
        (
            "Not allocated to their pods",
            findings.unallocated.len(),
            "recreate those pods".into(),
        ),
        (
            "Allocated to no pod",
            findings.leaked.len(),
            format!("once no pod has it, free each with {release}"),
        ),
    ];
    let found = kinds.into_iter().filter(|(_, count, _)| *count > 0);
    let parts = Vec::from_iter(found.map(|(what, count, cure)| format!("{what}: {count}; {cure}")));
    match parts.is_empty() {
        true => "Allocations and pods agree".into(),
        false => parts.join(". "),
    }
}

fn lines(found: &BTreeSet<(IpAddr, String)>) -> Vec<String> {
    let shown = found.iter().take(MAX_LINES);
    let rest = (found.len() > MAX_LINES).then(|| format!("and {} more", found.len() - MAX_LINES));
    shown
        .map(|(address, text)| format!("{address} {text}"))
        .chain(rest)
        .collect()
}

fn pods(world: &World) -> Seen<Vec<Pod>> {
    let mut pods: Vec<Pod> = world.list(&Query::all(Kind::of::<core::Pod>()).everywhere())?;
    pods.retain(Pod::needs_an_address);
    Ok(pods)
}

fn calico(world: &World) -> Seen<Look> {
    let (mut allocations, mut unreadable) = (Vec::new(), Vec::<IpNet>::new());
    world.scan(ipam::BLOCKS, |block| match ipam::allocations(&block) {
        Some(found) => allocations.extend(found),
        None => unreadable.extend(ipam::range_in_key(&block.key)),
    })?;
    // Early releases allocated these without saying what for.
    let tunnel = |node: Resource| node.get::<IpAddr>("bgp.ipv4IPIPTunnelAddr");
    let tunnels = BTreeSet::from_iter(world.calico_scan(resource::Kind::Node, tunnel)?);
    for Allocation { address, holder } in &mut allocations {
        if *holder == Holder::Unknown && tunnels.contains(address) {
            *holder = Holder::Other("ipipTunnelAddress".into());
        }
    }
    let is_unknown = |_: &Pod, address| unreadable.iter().any(|block| block.contains(&address));
    Ok(Look {
        pools: world.pool_use()?.iter().map(describe).collect(),
        findings: Findings::of(&allocations, &pods(world)?, is_unknown),
        unchecked: unreadable
            .iter()
            .map(|block| format!("block {block} cannot be read"))
            .collect(),
    })
}

fn describe(at: &PoolUse) -> String {
    let PoolUse { pool, usage } = at;
    format!(
        "{} {}: {} of {} addresses ({:.1}%), {} of {} blocks",
        pool.name,
        pool.cidr,
        usage.addresses(),
        at.size(),
        100.0 * at.share(),
        usage.keys,
        ipam::parts_of(&pool.cidr, pool.effective_block_size()),
    )
}

/// Flannel leases a subnet to each node, and only that node's disk knows what it has given out.
fn canal(world: &World) -> Seen<Look> {
    let subnets = Vec::from_iter(
        world
            .flannel_leases()?
            .iter()
            .map(|lease| IpNet::from(lease.subnet)),
    );
    let own = world
        .subnet_file()?
        .map(|file| IpNet::from(file.gateway.trunc()));
    let mut allocations = Vec::new();
    for address in own.iter().flat_map(IpNet::hosts) {
        if world.has_file(Path::new(ALLOCATIONS).join(address.to_string()))? {
            allocations.push(Allocation {
                address,
                holder: Holder::Unknown,
            });
        }
    }
    let pods = pods(world)?;
    let in_use = BTreeSet::from_iter(pods.iter().flat_map(Pod::addresses));
    let describe = |subnet: &IpNet| {
        let used = in_use.range(subnet.network()..=subnet.broadcast()).count();
        // The plugin keeps back the first, the last and a gateway's.
        let size = ipam::parts_of(subnet, subnet.max_prefix_len()).saturating_sub(3);
        format!("{subnet}: {used} of {size} addresses")
    };
    let here = world.local_node()?.map(|node| node.name());
    let is_unknown = |pod: &Pod, address: IpAddr| {
        let holder = subnets.iter().find(|subnet| subnet.contains(&address));
        Some(pod.node()) != here && holder.is_some_and(|subnet| Some(*subnet) != own)
    };
    Ok(Look {
        pools: subnets.iter().map(describe).collect(),
        findings: Findings::of(&allocations, &pods, is_unknown),
        unchecked: vec![
            "other nodes keep their allocations on their own disks; run this on their units".into(),
        ],
    })
}
