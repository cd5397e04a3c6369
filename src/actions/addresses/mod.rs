//! `ipam-report`: how full the pools are, and where allocations and pods disagree.

mod audit;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use super::common::{Params, Results, at_most, results};
use crate::calico::ipam::{self, Allocation, Holder, PoolUse};
use crate::calico::key;
use crate::calico::{Resource, ResourceKind, field};
use crate::cluster;
use crate::condition::Seen;
use crate::features::flannel::{self, ALLOCATIONS};
use crate::features::pools;
use crate::flavor::Networking;
use crate::kubernetes::{Kind, Query};
use crate::world::{Executor, World};
use audit::{Findings, Pod};

/// Long enough for a pod that was just deleted to give its address back.
const BETWEEN_COMPARISONS: Duration = Duration::from_secs(3);
const MAX_LINES: usize = 500;

struct Comparison {
    pools: Vec<String>,
    findings: Findings,
    /// The addresses that hold up the deletion of a pool.
    in_old_pools: BTreeSet<(IpAddr, String)>,
    /// What could not be compared.
    unchecked: Vec<String>,
}

pub fn run(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let (compare, release): (fn(&World) -> Seen<Comparison>, _) = match world.networking() {
        Networking::Calico => (calico, "calicoctl ipam release --ip=ADDRESS".into()),
        Networking::Flannel => (flannel, format!("rm {ALLOCATIONS}/ADDRESS")),
    };
    let first = compare(world)?;
    let mut findings = first.findings;
    // Pods come and go between reading the one and the other.
    if findings != Findings::default() {
        world.sleep(BETWEEN_COMPARISONS);
        findings = findings.confirmed_by(&compare(world)?.findings);
    }
    Ok(results([
        ("result", vec![summary(&findings, &release)]),
        ("pools", first.pools),
        ("old-pools", lines(&first.in_old_pools)),
        ("leaked", lines(&findings.leaked)),
        ("unallocated", lines(&findings.unallocated)),
        ("duplicated", lines(&findings.duplicated)),
        ("unchecked", first.unchecked),
    ]))
}

fn summary(findings: &Findings, release: &str) -> String {
    let recreate = "recreate those pods";
    let free = format!("once no pod has it, free each with {release}");
    let kinds = [
        ("In use twice", findings.duplicated.len(), recreate),
        (
            "Not allocated to their pods",
            findings.unallocated.len(),
            recreate,
        ),
        ("Allocated to no pod", findings.leaked.len(), &free),
    ];
    let found = kinds.into_iter().filter(|(_, count, _)| *count > 0);
    let parts = Vec::from_iter(found.map(|(what, count, cure)| format!("{what}: {count}; {cure}")));
    match parts.is_empty() {
        true => "Allocations and pods agree".into(),
        false => parts.join(". "),
    }
}

fn lines(found: &BTreeSet<(IpAddr, String)>) -> Vec<String> {
    let lines = found
        .iter()
        .map(|(address, text)| format!("{address} {text}"));
    at_most(MAX_LINES, lines.collect())
}

fn pods(world: &World) -> Seen<Vec<Pod>> {
    let mut pods: Vec<Pod> = world.list(&Query::all(Kind::of::<core::Pod>()).everywhere())?;
    pods.retain(|pod| pod.is_on_pod_network);
    Ok(pods)
}

fn calico(world: &World) -> Seen<Comparison> {
    let (mut allocations, mut unreadable) = (Vec::new(), Vec::<IpNet>::new());
    world.scan(key::BLOCKS, |block| match ipam::allocations(&block) {
        Some(found) => allocations.extend(found),
        None => unreadable.extend(key::range_in_key(&block.key)),
    })?;
    // Early releases allocated these without saying what for.
    let tunnel = |node: Resource| node.get(field::NODE_IPIP_ADDRESS).map(IpAddr::from);
    let tunnels = BTreeSet::from_iter(world.calico_scan(ResourceKind::Node, tunnel)?);
    for Allocation { address, holder } in &mut allocations {
        if *holder == Holder::Unknown && tunnels.contains(address) {
            *holder = Holder::Other("ipipTunnelAddress".into());
        }
    }
    let is_unknown = |_: &Pod, address| unreadable.iter().any(|block| block.contains(&address));
    let (pods, mut old) = (pods(world)?, cluster::pool_resources(world)?);
    old.retain(pools::changes::is_retired);
    let old = Vec::from_iter(old.iter().filter_map(|pool| pool.get(field::CIDR)));
    Ok(Comparison {
        pools: cluster::pool_use(world)?.iter().map(describe).collect(),
        in_old_pools: audit::holders_in(&old, &allocations, &pods),
        findings: Findings::of(&allocations, &pods, is_unknown),
        unchecked: unreadable
            .iter()
            .map(|block| format!("block {block} cannot be read"))
            .collect(),
    })
}

fn describe(used: &PoolUse) -> String {
    let PoolUse { pool, usage } = used;
    format!(
        "{} {}: {} of {} addresses ({:.1}%), {} of {} blocks",
        pool.name,
        pool.cidr,
        usage.addresses(),
        used.size(),
        100.0 * used.share(),
        usage.keys,
        ipam::parts_of(&pool.cidr, pool.effective_block_size()),
    )
}

/// Flannel leases a subnet to each node, and only that node's disk knows what it has given out.
fn flannel(world: &World) -> Seen<Comparison> {
    let leases = flannel::leases(world)?;
    let subnets = Vec::from_iter(leases.iter().map(|lease| IpNet::from(lease.subnet)));
    let own = flannel::subnet_file(world)?.map(|file| IpNet::from(file.gateway.trunc()));
    let mut allocated = flannel::allocated(world)?;
    allocated.retain(|address| own.is_some_and(|own| own.contains(address)));
    let holder = Holder::Unknown;
    let allocation = |address| Allocation {
        address,
        holder: holder.clone(),
    };
    let allocations = Vec::from_iter(allocated.into_iter().map(allocation));
    let pods = pods(world)?;
    let in_use = BTreeSet::from_iter(pods.iter().flat_map(|pod| pod.addresses.iter().copied()));
    let describe = |subnet: &IpNet| {
        let used = in_use.range(subnet.network()..=subnet.broadcast()).count();
        // The plugin keeps back the first, the last and a gateway's.
        let size = ipam::parts_of(subnet, subnet.max_prefix_len()).saturating_sub(3);
        format!("{subnet}: {used} of {size} addresses")
    };
    let here = cluster::local_node(world)?.map(|node| node.name());
    let is_unknown = |pod: &Pod, address: IpAddr| {
        let holder = subnets.iter().find(|subnet| subnet.contains(&address));
        Some(&*pod.node) != here && holder.is_some_and(|subnet| Some(*subnet) != own)
    };
    Ok(Comparison {
        pools: subnets.iter().map(describe).collect(),
        in_old_pools: BTreeSet::new(),
        findings: Findings::of(&allocations, &pods, is_unknown),
        unchecked: vec![
            "other nodes keep their allocations on their own disks; run this on their units".into(),
        ],
    })
}
