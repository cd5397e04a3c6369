//! Whether this node encrypts what it should. One that cannot sends plain text, and stays ready.

use super::options::Options;
use super::support::has_wireguard;
use super::wireguard::WireGuard;
use crate::calico::{NODE_PREFIX, ResourceKind, node};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::Range;
use crate::features::felix;
use crate::host::{Answer, Ping};
use crate::words::{join, name_some};
use crate::world::World;

/// How many nodes are looked at for one that encrypts already.
const PEERS: usize = 4;

pub fn check_encryption(world: &World) -> Seen<String> {
    let (asked, mut devices) = (&world.options::<Options>()?.encrypted, Vec::new());
    for family in cluster::routed_families(world)? {
        let WireGuard {
            switch,
            is_on,
            device,
            ..
        } = WireGuard::here(world, family)?;
        let setting = switch.path;
        match is_on {
            Some(true) => {}
            _ if asked.is_empty() => continue,
            Some(false) if felix::is_set_by_hand_here(world, setting)? => {
                return Err(Reason::NotEncrypting.with(format!(
                    "this node's own FelixConfiguration turns {setting} off"
                )));
            }
            _ if !asked.contains(&family) && !felix::is_asked_for(world, switch)? => {
                return Err(Reason::NotEncrypting.with(format!(
                    "there is an {family} pool beside those of cidr; add {setting}: true to felix-settings"
                )));
            }
            _ => return Err(Reason::EncryptionPending.into()),
        }
        // Other nodes encrypt to this one only once they have its key.
        let node = world.calico(ResourceKind::Node, &cluster::calico_node_name(world)?)?;
        let (key, _) = node::wireguard_fields(family);
        let lack = match (
            world.has_file(format!("/sys/class/net/{device}"))?,
            node.has_status(key),
        ) {
            (true, true) => {
                devices.push(device);
                continue;
            }
            (false, _) if !has_wireguard(world)? => return Err(Reason::NoWireGuard.into()),
            (false, _) => format!("there is no device {device}"),
            (true, false) => format!("{node} has no {key}"),
        };
        return Err(Reason::NotEncrypting.with(lack));
    }
    Ok(match devices.is_empty() {
        true => "WireGuard is off".into(),
        false => format!(
            "pods' traffic to other nodes goes by {}",
            join(devices, " and ")
        ),
    })
}

/// Whether this node reaches one of those that the rollout has had encrypt before it. The nodes that
/// it always probes come after it, and would answer in plain text.
pub fn check_peers(world: &World) -> Seen<()> {
    let (own, prefix) = (
        cluster::calico_node_name(world)?,
        ResourceKind::FelixConfiguration.key(NODE_PREFIX),
    );
    let changed = world.ranges(&[Range::under(&prefix, PEERS)])?.concat();
    let names = changed
        .iter()
        .filter_map(|entry| entry.key.strip_prefix(&prefix));
    let nodes = names
        .filter(|name| *name != own)
        .map(|name| world.calico(ResourceKind::Node, name));
    let nodes: Vec<_> = nodes.collect::<Seen<_>>()?;
    for family in cluster::routed_families(world)? {
        let ping = |peer| Some((peer, Ping::small(node::wireguard_address(peer, family)?)));
        let (peers, pings): (Vec<_>, Vec<_>) = nodes.iter().filter_map(ping).unzip();
        if let Some(passage) = WireGuard::here(world, family)?.passage()
            && !pings.is_empty()
            && !world.ping(None, &pings)?.contains(&Answer::Echo)
        {
            let peers = name_some(peers.iter().map(|peer| &peer.name));
            return Err(
                Reason::NodesUnreachable.with(format!("no answer from {peers}; allow {passage}"))
            );
        }
    }
    Ok(())
}

/// `None` if that cannot be told.
pub fn sends_plain_text(world: &World) -> Option<bool> {
    match check_encryption(world).map_err(|why| why.reason) {
        Ok(_) | Err(Reason::EncryptionPending) => Some(false),
        Err(Reason::NoWireGuard | Reason::NotEncrypting) => Some(true),
        Err(_) => None,
    }
}

/// For the application's status. What any node sends to such a node is plain text too.
pub fn check_other_units(world: &World) -> Seen<String> {
    let mut reports = cluster::reports(world)?;
    reports.retain(|report| report.sends_plain_text && report.unit != *world.unit());
    match name_some(reports.iter().map(|report| &report.unit)) {
        units if units.is_empty() => Ok("no other unit says that it fails to encrypt".into()),
        units => Err(Reason::UnitsNotEncrypting.with(units)),
    }
}
