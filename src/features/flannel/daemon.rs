//! Installs, runs and removes flanneld on this machine.

use std::path::PathBuf;

use ipnet::IpNet;
use jiff::SignedDuration;

use super::etcd;
use super::lease::Lease;
use super::network::leases_to_carry;
use super::options::Options;
use super::service::{self, DEVICE, OLD_FILES, PROGRAM, STAMPS, Spec, UNIT};
use super::subnet::{self, device, flanneld_at, ipv4_addresses_of, subnet_file};
use super::subnet_file::SUBNET_FILE;
use crate::condition::{Reason, Seen};
use crate::host::{Command, Interface};
use crate::metadata::FLANNEL_RESOURCE;
use crate::world::{Effect, Plan, World, systemd};

/// How long a flanneld that has just started is left to get its lease.
const HEAD_START: SignedDuration = SignedDuration::from_secs(20);

/// Where a new flanneld can be asked its version before it replaces one that works.
fn staged_program(world: &World) -> PathBuf {
    world.files().folder().join("flanneld")
}

pub fn unpack(world: &World) -> Seen<Plan> {
    let to = staged_program(world);
    let is_unpacked = world.has_file(&to)?;
    let Some((archive, stat)) = world.juju_resource(FLANNEL_RESOURCE)? else {
        return Ok(Plan::of(is_unpacked.then_some(Effect::RemoveFile(to))));
    };
    let unpack = Effect::Unpack {
        resource: FLANNEL_RESOURCE,
        archive,
        to,
    };
    let plan = Plan::for_inputs(&stat).repair((!is_unpacked).then(|| unpack.clone()));
    Ok(plan.once([unpack]))
}

/// With no Juju resource, whatever is installed stays.
pub fn install(world: &World) -> Seen<Plan> {
    let (from, resource) = (staged_program(world), world.resource_name(FLANNEL_RESOURCE));
    let refuse = |why: String| Ok(Plan::default().hold(Reason::NoFlanneld.with(why)));
    // A flanneld that does not run is as good as none.
    let installed = flanneld_at(world, PROGRAM).ok().flatten();
    let staged = match flanneld_at(world, &from)? {
        None if installed.is_none() => return refuse(format!("attach the {resource} resource")),
        Some(staged) if Some(&staged) != installed.as_ref() => staged.0,
        _ => return Ok(Plan::default()),
    };
    let is_on_v3 = installed.is_some_and(|(version, _)| !version.uses_v2());
    if staged.uses_v2() {
        let has_moved = is_on_v3 || !etcd::leases(world)?.iter().all(Lease::is_carried);
        if has_moved || etcd::v2_network(world)?.is_none() {
            return refuse(format!(
                "{resource} holds {staged}, which cannot read this network in etcd; attach v0.18 or later"
            ));
        }
    } else if !is_on_v3 {
        // Before every lease is in the v3 keyspace, it could take another node's subnet.
        let is_carried_over = |network| Seen::Ok(leases_to_carry(world, &network)?.is_empty());
        if !etcd::v3_network(world)?.map_or(Ok(false), is_carried_over)? {
            let why = "the leader has yet to prepare its network in etcd";
            return Ok(Plan::default().hold(subnet::not_ready(why)));
        }
    }
    let to = PROGRAM.into();
    Ok(Plan::of([Effect::CopyFile { from, to }]))
}

/// A restart costs nothing: the kernel goes on forwarding, and the device is kept.
pub fn run(world: &World) -> Seen<Plan> {
    let Some(program) = flanneld_at(world, PROGRAM)? else {
        return Ok(Plan::default());
    };
    let (interface, refusal) = match wanted_interface(world) {
        Ok(interface) => (interface, None),
        // The interface in use stays in use, and in repair.
        Err(refusal) => (installed_interface(world)?.ok_or(&refusal)?, Some(refusal)),
    };
    let access = world.etcd_access()?;
    let spec = Spec {
        program,
        interface,
        endpoints: access.connection_string(),
        credentials: access.digest(),
    };
    let unit = spec.unit();
    let range = etcd::network(world).ok().flatten().map(|live| live.range);
    let in_file = subnet_file(world)?.map(|file| file.network);
    let has_moved = range.zip(in_file).is_some_and(|(new, old)| new != old);
    let plan = Plan::for_inputs(&(&unit, range))
        .repair(UNIT.install(world, &unit)?)
        .repair(world.removals(OLD_FILES)?)
        .repair(drop_old_addresses(world)?)
        .note(refusal);
    let load = UNIT.reload_and(&["reenable"]);

    if let Some(started) = world.stat(spec.stamp())?
        && UNIT.is_started(world)?
    {
        let is_young = world.age_of(started.modified).abs() < HEAD_START;
        match subnet::working_subnet(world) {
            Err(fault) if fault.reason != Reason::FlannelNotReady => return Err(fault),
            Err(_) if !is_young => {}
            // With the flag set for the new range, the restart that is to come would count as a repair.
            Err(fault) if has_moved => return Ok(plan.hold(fault)),
            _ => return Ok(plan.once(load)),
        }
    }
    Ok(plan
        .repair(load)
        .repair(release_outdated_lease(world, &spec)?)
        .repair(has_moved.then(drop_masquerading))
        // A start that outlasts the command goes on, and the checks tell how it ends.
        .repair([UNIT.systemctl("restart").optional()]))
}

/// flanneld leaves its rules for an earlier network if its subnet stays, as it does in a wider one.
/// They would hide the source of traffic to the new part, and so break network policy.
fn drop_masquerading() -> Effect {
    let flush = ["--wait", "--table", "nat", "--flush", "FLANNEL-POSTRTG"];
    Effect::Run(Command::new("iptables", flush)).optional()
}

/// flanneld leaves the device's address in an earlier network. The machine would go on sending from
/// that, and other nodes' pods could not answer.
fn drop_old_addresses(world: &World) -> Seen<Vec<Effect>> {
    let Some(network) = subnet_file(world)?.map(|file| IpNet::from(file.network)) else {
        return Ok(Vec::new());
    };
    let mut old = world.all_interfaces()?;
    old.retain(|own| own.name == DEVICE && own.address.addr().is_ipv4());
    // The kernel drops a device's routes with its last address.
    let has_new = old
        .extract_if(.., |own| network.contains(&own.address.addr()))
        .count()
        > 0;
    let delete = |own: &Interface| {
        let args = ["address", "delete", &own.address.to_string(), "dev", DEVICE];
        Effect::Run(Command::new("ip", args))
    };
    Ok(old.iter().filter(|_| has_new).map(delete).collect())
}

/// The interface of the `iface` option or else of the binding, if it can carry the traffic.
fn wanted_interface(world: &World) -> Seen<String> {
    let asked = world.options::<Options>()?.interface.clone();
    let interface = asked.map_or_else(|| bound_interface(world), Ok)?;
    match ipv4_addresses_of(world, &interface)?.first() {
        None => Err(Reason::NoInterface.with(format!("{interface} has no IPv4 address here"))),
        // An alias such as eth0:1 is the label of an address, and no link that flanneld could find.
        Some(address) if interface.contains(':') => Ok(address.to_string()),
        Some(_) => Ok(interface),
    }
}

fn bound_interface(world: &World) -> Seen<String> {
    let bound = world.binding()?.iter().find(|bound| bound.ip.is_ipv4());
    let bound = bound.ok_or(Reason::NoAddress.with("the cni binding has no IPv4 address"))?;
    // On some clouds Juju does not know the interface's name, or knows it by another.
    let mut interfaces = world.interfaces()?.into_iter();
    let holder = interfaces.find(|own| own.address.addr() == bound.ip);
    Ok(holder.map_or(bound.interface.clone(), |own| own.name))
}

fn installed_interface(world: &World) -> Seen<Option<String>> {
    let unit = match world.read_text(UNIT.path())? {
        None => world.read_text(service::OLD_UNIT_FILE)?,
        ours => ours,
    };
    Ok(service::interface_in(&unit.unwrap_or_default()).map(Into::into))
}

/// flanneld knows its lease by its address. At a new one it would pass over the subnet that this
/// node's pods are on, as another node's, unless that is free again.
fn release_outdated_lease(world: &World, spec: &Spec) -> Seen<Option<Effect>> {
    let Some(file) = subnet_file(world)?.filter(|_| !spec.program.0.uses_v2()) else {
        return Ok(None);
    };
    let Some(lease) = subnet::lease_on(world, file.subnet())? else {
        return Ok(None);
    };
    let addresses = ipv4_addresses_of(world, &spec.interface)?;
    let has_moved = !addresses.is_empty() && !addresses.contains(&lease.public_ip.into());
    let has_its_mac = match lease.tunnel() {
        Some((name, mac)) => device(world, &name, "address")?.as_deref() == Some(mac),
        None => false,
    };
    if !has_moved || !(has_its_mac || subnet::has_address_of(world, &lease)?) {
        return Ok(None);
    }
    let delete = etcd::write(world, &Lease::key_of(lease.subnet), None)?;
    Ok(Some(Effect::ReleaseLease(delete)))
}

/// The lease is left to expire, so that a unit which comes back finds its subnet.
pub fn uninstall(world: &World) -> Seen<Vec<Effect>> {
    let (has_unit, mut effects) = (installed_interface(world)?.is_some(), Vec::new());
    if has_unit {
        effects.extend(UNIT.disable_and_stop());
    }
    if device(world, DEVICE, "address")?.is_some() {
        effects.push(Effect::Run(Command::new("ip", ["link", "delete", DEVICE])));
    }
    effects.extend(world.removals([PROGRAM, SUBNET_FILE, STAMPS])?);
    effects.extend(world.removals(OLD_FILES)?);
    effects.extend(world.removals([UNIT.path()])?);
    effects.extend(has_unit.then(systemd::reload));
    Ok(effects)
}
