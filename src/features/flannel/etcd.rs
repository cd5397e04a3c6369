//! Flannel's keys. From v0.18 it keeps them in etcd's v3 keyspace, and before that in the v2.

use super::lease::{LEASES, Lease};
use super::network_config::{NETWORK_KEY, NetworkConfig};
use crate::condition::{Reason, Seen};
use crate::datastore::{Entry, Write};
use crate::world::World;

pub fn v3_value(world: &World, key: &str) -> Seen<Option<Vec<u8>>> {
    Ok(world.entry(key)?.map(|entry| entry.value))
}

pub fn v2_value(world: &World, key: &str) -> Seen<Option<Vec<u8>>> {
    let tree = world.v2(key)?;
    Ok(tree.and_then(|tree| Some(tree.get(key)?.clone().into())))
}

/// The write to a key of the v3 keyspace, if it stays as it was read.
pub fn write(world: &World, key: &str, value: Option<Vec<u8>>) -> Seen<Write> {
    Ok(Write {
        if_revision: world.entry(key)?.map_or(0, |entry| entry.revision),
        key: key.into(),
        value,
    })
}

pub fn v3_network(world: &World) -> Seen<Option<NetworkConfig>> {
    parse_network(v3_value(world, NETWORK_KEY)?)
}

pub fn v2_network(world: &World) -> Seen<Option<NetworkConfig>> {
    parse_network(v2_value(world, NETWORK_KEY)?)
}

pub fn network(world: &World) -> Seen<Option<NetworkConfig>> {
    match v3_network(world)? {
        None => v2_network(world),
        network => Ok(network),
    }
}

/// What cannot be read is somebody's work all the same, so it is an error and is not replaced.
fn parse_network(text: Option<Vec<u8>>) -> Seen<Option<NetworkConfig>> {
    let unreadable = Reason::BadFlannelNetwork.with(format!("{NETWORK_KEY} names no IPv4 range"));
    text.map(|text| NetworkConfig::parse(&text).ok_or(unreadable))
        .transpose()
}

/// The leases of the v3 keyspace, which has a copy of each in the v2.
pub fn leases(world: &World) -> Seen<Vec<Lease>> {
    let parse = |entry: &Entry| Lease::parse(&entry.key, &entry.value);
    Ok(world.entries(LEASES)?.iter().filter_map(parse).collect())
}

/// `None` where etcd does not serve its v2 API.
pub fn v2_leases(world: &World) -> Seen<Option<Vec<Lease>>> {
    let parse = |(key, value): (&String, &String)| Lease::parse(key, value.as_bytes());
    let tree = world.v2(LEASES.trim_end_matches('/'))?;
    Ok(tree.map(|tree| tree.iter().filter_map(parse).collect()))
}
