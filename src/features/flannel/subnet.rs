//! What flanneld has made of this machine: its subnet, its lease, its device and its routes.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use ipnet::Ipv4Net;

use super::etcd;
use super::lease::Lease;
use super::service::{PROGRAM, UNIT, Version};
use super::subnet_file::{SUBNET_FILE, SubnetFile};
use crate::condition::{Condition, Reason, Seen};
use crate::host::ReadOnly;
use crate::host::routes::{NEIGHBOUR_TABLE, ROUTE_TABLE, permanent_neighbours, routes};
use crate::words::name_some;
use crate::world::World;

/// The version of a flanneld, and the size of its file. `None` if there is no such file.
pub fn flanneld_at(world: &World, path: impl AsRef<Path>) -> Seen<Option<(Version, u64)>> {
    let path = path.as_ref().to_string_lossy();
    let Some(stat) = world.stat(&*path)? else {
        return Ok(None);
    };
    let version = world.about_file(&format!("version.{path}"), &stat, || {
        match world.query(&ReadOnly::about(&path, "-version"))? {
            Ok(printed) => Ok(Version::parse(&printed)),
            Err(failure) => Err(Reason::HostFailure.with(failure)),
        }
    })?;
    Ok(Some((version, stat.size)))
}

pub fn subnet_file(world: &World) -> Seen<Option<SubnetFile>> {
    let text = world.read_text(SUBNET_FILE)?;
    Ok(text.as_deref().and_then(SubnetFile::parse))
}

/// Like flanneld, it takes an address in place of an interface's name.
pub fn ipv4_addresses_of(world: &World, interface: &str) -> Seen<Vec<IpAddr>> {
    let mut named = world.interfaces()?;
    named.retain(|own| own.name == interface || own.address.addr().to_string() == interface);
    let addresses = named.iter().map(|own| own.address.addr());
    Ok(addresses.filter(IpAddr::is_ipv4).collect())
}

pub fn has_address_of(world: &World, lease: &Lease) -> Seen<bool> {
    Ok(!ipv4_addresses_of(world, &lease.public_ip.to_string())?.is_empty())
}

/// In the keyspace that this machine's flanneld uses.
pub fn lease_on(world: &World, subnet: Ipv4Net) -> Seen<Option<Lease>> {
    let key = Lease::key_of(subnet);
    let value = match flanneld_at(world, PROGRAM)? {
        Some((version, _)) if version.uses_v2() => etcd::v2_value(world, &key)?,
        _ => etcd::v3_value(world, &key)?,
    };
    Ok(value.and_then(|value| Lease::parse(&key, &value)))
}

/// One attribute of a network device. `None` if there is no such device.
pub fn device(world: &World, name: &str, attribute: &str) -> Seen<Option<String>> {
    let text = world.read_text(format!("/sys/class/net/{name}/{attribute}"))?;
    Ok(text.map(|text| text.trim().into()))
}

/// The subnet that this node may give to pods: flanneld's file, once etcd agrees with it.
pub fn own_subnet(world: &World) -> Seen<(SubnetFile, Lease)> {
    let file = subnet_file(world)?;
    let file = file.ok_or_else(|| not_ready(format!("it has not written {SUBNET_FILE}")))?;
    let (subnet, network) = (file.subnet(), file.network);
    let lease = lease_on(world, subnet)?;
    let lease = lease.ok_or_else(|| not_ready(format!("etcd has no lease on {subnet}")))?;
    if !has_address_of(world, &lease)? {
        let holder = lease.public_ip;
        return Err(not_ready(format!("{subnet} is leased to {holder}")));
    }
    match etcd::network(world)?.map(|live| live.range) {
        Some(range) if range != network => Err(not_ready(format!(
            "it is on {network}, and the network is {range}"
        ))),
        _ => Ok((file, lease)),
    }
}

/// This node's subnet, once the other nodes can reach it.
pub fn working_subnet(world: &World) -> Seen<SubnetFile> {
    if !UNIT.is_running(world)? {
        return Err(not_ready(format!("{} is not running", UNIT.0)));
    }
    let (file, lease) = own_subnet(world)?;
    if lease.is_carried() {
        return Err(not_ready("it has not taken its lease over yet"));
    }
    let Some((name, mac)) = lease.tunnel() else {
        return Ok(file);
    };
    let fault = match device(world, &name, "address")? {
        None => "is missing",
        Some(found) if !found.eq_ignore_ascii_case(mac) => "has another MAC than its lease",
        Some(_) if device(world, &name, "operstate")?.as_deref() == Some("down") => "is down",
        Some(_) => match name_some(unrouted(world, &name, &lease)?) {
            subnets if subnets.is_empty() => return Ok(file),
            subnets => &format!("has lost its route to {subnets}"),
        },
    };
    Err(not_ready(format!("{name} {fault}")))
}

/// The first addresses of other nodes' subnets that the kernel has no way to. flanneld adds a
/// neighbour and a route for each, and never looks at them again. So one without the other shows
/// a loss, and the leases need listing only if the device has neither.
fn unrouted(world: &World, device: &str, own: &Lease) -> Seen<BTreeSet<Ipv4Addr>> {
    let Some(table) = world.read_text(ROUTE_TABLE)? else {
        return Ok(BTreeSet::new());
    };
    let neighbours = world.read_text(NEIGHBOUR_TABLE)?.unwrap_or_default();
    let neighbours = permanent_neighbours(&neighbours).filter(|(on, _)| *on == device);
    let neighbours = BTreeSet::from_iter(neighbours.map(|(_, address)| address));
    let through_device = routes(&table).filter(|(on, _)| *on == device);
    let through_device = BTreeSet::from_iter(through_device.map(|(_, to)| to.addr()));
    if !through_device.is_empty() {
        return Ok(&neighbours ^ &through_device);
    }
    // With `DirectRouting`, nodes on the same link are reached without the device.
    let routed = BTreeSet::from_iter(routes(&table).map(|(_, to)| to.addr()));
    let mut others = etcd::leases(world)?;
    others.retain(|lease| lease.subnet != own.subnet && lease.tunnel().is_some());
    Ok(&BTreeSet::from_iter(others.iter().map(|lease| lease.subnet.addr())) - &routed)
}

pub fn not_ready(why: impl std::fmt::Display) -> Condition {
    Reason::FlannelNotReady.with(why)
}
