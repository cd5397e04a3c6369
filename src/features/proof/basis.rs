//! All that a proof depends on. When any of it changes, the proof is made again.

use std::path::{Path, PathBuf};

use super::evidence::Evidence;
use crate::calico::key;
use crate::calico::{ResourceKind, ipam};
use crate::cluster;
use crate::condition::Seen;
use crate::datastore::Entry;
use crate::features::{agent, cni, node};
use crate::host::ReadOnly;
use crate::host::routes::{ROUTE_TABLE, routes};
use crate::paths::{CALICO_MTU, CALICO_NODE_NAME, CNI_BIN_DIR, CNI_CONFIG_DIR};
use crate::reactive::Digest;
use crate::world::World;

/// A runtime makes its socket anew at each start.
const RUNTIME_SOCKETS: [&str; 2] = ["/run/containerd/containerd.sock", "/run/docker.sock"];
const INTERFACE_SETTINGS: &str = "/proc/sys/net/ipv4/conf";

fn files_in(world: &World, folder: &str) -> Seen<Vec<PathBuf>> {
    let names = world.list_files(folder)?.into_iter();
    Ok(names.map(|name| Path::new(folder).join(name)).collect())
}

/// The part that a hook has at hand too, so that it sees at once what it has changed itself.
pub(super) fn inputs(world: &World) -> Seen<Digest> {
    // These go by their contents, as the principal writes some of them again at each of its hooks.
    let mut texts = files_in(world, CNI_CONFIG_DIR)?;
    texts.extend(cni::needs(world)?.unwrap_or_default().files);
    texts.extend([CALICO_NODE_NAME, CALICO_MTU].map(PathBuf::from));
    let texts = Vec::from_iter(texts.iter().map(|path| (path, world.read_text(path).ok())));
    let mut programs = files_in(world, CNI_BIN_DIR)?;
    programs.extend(
        RUNTIME_SOCKETS
            .into_iter()
            .chain([agent::STAMPS])
            .map(PathBuf::from),
    );
    let programs = Vec::from_iter(programs.iter().map(|path| (path, world.stat(path).ok())));

    let agent = cluster::own_agent_pod(world)?.map(|pod| (&pod.metadata.uid, pod.running_since()));
    let node = &cluster::kubernetes_node(world)?.metadata.uid;
    let revisions = |prefix: &str| {
        Seen::Ok(Vec::from_iter(
            world.entries(prefix)?.iter().map(|entry| entry.revision),
        ))
    };
    let felix = world
        .calico_global(ResourceKind::FelixConfiguration)?
        .revision;
    let calico = (
        revisions(&ResourceKind::IpPool.key(""))?,
        felix,
        node::own_node(world)?.labels(),
    );
    let refused = cni::refused_pod(world)?.map(|pod| &pod.path);
    Ok(Digest::of(&(texts, programs, agent, node, calico, refused)))
}

/// The part that takes programs and requests of its own, so that only the timer looks at it.
pub(super) fn surroundings(
    world: &World,
    evidence: &Evidence,
    own_blocks: &[Entry],
) -> Seen<Digest> {
    let suspects = Vec::from_iter(evidence.suspects.iter().map(|suspect| suspect.reason));
    let reaches_others = evidence.paths.iter().any(|path| path.is_open(world));
    let is_out_of_addresses = !own_blocks.is_empty() && own_blocks.iter().all(ipam::is_full);
    let rules = world.entries(key::RESERVATIONS)?;
    let rules = Vec::from_iter(
        rules
            .iter()
            .chain(&world.entry(key::CONFIG)?)
            .map(|entry| entry.revision),
    );
    Ok(Digest::of(&(
        suspects,
        reaches_others,
        is_out_of_addresses,
        rules,
        firewall(world)?,
        routing(world)?,
    )))
}

/// Where a firewall enters the path of forwarded packets. The whole of the rules would change with
/// every pod and service. A program that is not installed prints nothing.
fn firewall(world: &World) -> Seen<Vec<String>> {
    let mut queries = vec![
        ReadOnly::nftables_tables(),
        ReadOnly::iptables_chain("iptables-nft", "FORWARD"),
    ];
    // Merely listing a legacy table creates it.
    let legacy_tables = world
        .read_text("/proc/net/ip_tables_names")?
        .unwrap_or_default();
    queries.extend(
        legacy_tables
            .contains("filter")
            .then(|| ReadOnly::iptables_chain("iptables-legacy", "FORWARD")),
    );
    queries
        .iter()
        .map(|query| Ok(world.query(query)?.unwrap_or_default()))
        .collect()
}

/// The kernel's settings for the interfaces that are no pod's.
fn routing(world: &World) -> Seen<Vec<String>> {
    let mut found = vec![
        world
            .query(&ReadOnly::routing_rules("-4"))?
            .unwrap_or_default(),
    ];
    let mut devices = world.list_files(INTERFACE_SETTINGS)?;
    devices.retain(|name| !["cali", "veth"].iter().any(|start| name.starts_with(start)));
    for device in devices {
        for setting in ["rp_filter", "arp_ignore"] {
            found.extend(world.read_text(format!("{INTERFACE_SETTINGS}/{device}/{setting}"))?);
        }
    }
    // The kernel answers a pod's ARP for its gateway only if it has a default route.
    let table = world.read_text(ROUTE_TABLE)?.unwrap_or_default();
    let by_default = routes(&table).find(|(_, to)| to.prefix_len() == 0);
    found.extend(by_default.map(|(device, _)| device.to_owned()));
    Ok(found)
}
