//! Canal's network: Flannel's configuration, its daemon, and the CNI file that follows its lease.

use std::path::{Path, PathBuf};

use ipnet::Ipv4Net;
use jiff::SignedDuration;

use super::Plan;
use super::agent::systemctl_waiting;
use crate::calico::cni;
use crate::calico::service::credentials_digest;
use crate::flannel::service::{self, OLD_FILES, PROGRAM, RESOURCE, Spec, UNIT};
use crate::flannel::{Lease, NETWORK_KEY, Network, SUBNET_FILE};
use crate::health::{Reason, Seen};
use crate::host::systemd::unit_path;
use crate::host::{Command, paths};
use crate::world::{Effect, World, admission};

/// How long a flanneld that has just started is left to get its lease.
const HEAD_START: SignedDuration = SignedDuration::from_secs(20);

/// Written once. Under running nodes only the `change-cidr` action changes it.
pub fn configure_network(world: &World) -> Seen<Plan> {
    let range = world.config()?.network.ipv4_range()?;
    let network = match world.flannel_network()? {
        Some(live) if live.range == range => live,
        Some(live) if world.leased_range()?.is_some() => {
            return Ok(Plan::default().hold(admission::cidr_change(live.range).into()));
        }
        Some(live) => live.moved_to(range),
        None => Network::new(range),
    };
    // The network comes last, as a flanneld that waits for it takes a subnet at once.
    let mut writes = world.leases_to_carry(&network)?;
    if world.v3_network()?.as_ref() != Some(&network) {
        writes.push(world.flannel_write(NETWORK_KEY, Some(network.encode()))?);
    }
    Ok(Plan::for_inputs(&range).repair(writes.into_iter().map(Effect::Record)))
}

fn staged_program(world: &World) -> PathBuf {
    world.files().folder().join("flanneld")
}

/// To a place of its own, where it can be asked its version before it replaces one that works.
pub fn unpack(world: &World) -> Seen<Plan> {
    let to = staged_program(world);
    let is_unpacked = world.has_file(&to)?;
    let Some((archive, stat)) = world.resource(RESOURCE)? else {
        return Ok(Plan::default().repair(is_unpacked.then_some(Effect::RemoveFile(to))));
    };
    let unpack = Effect::Unpack {
        resource: RESOURCE.into(),
        archive,
        to,
    };
    Ok(Plan::for_inputs(&stat)
        .repair((!is_unpacked).then(|| unpack.clone()))
        .once([unpack]))
}

/// With no resource, whatever is installed stays.
pub fn install(world: &World) -> Seen<Plan> {
    let (from, resource) = (
        staged_program(world),
        world.host().architecture().resource(RESOURCE),
    );
    // One that does not run is as good as none.
    let (plan, installed) = (Plan::default(), world.flanneld_at(PROGRAM).ok().flatten());
    let staged = match world.flanneld_at(&from)? {
        None if installed.is_none() => {
            return Ok(
                plan.hold(Reason::NoFlanneld.with(format!("attach the {resource} resource")))
            );
        }
        Some(staged) if Some(&staged) != installed.as_ref() => staged.0,
        _ => return Ok(plan),
    };
    if staged.uses_v2() {
        let has_moved = installed.is_some_and(|(version, _)| !version.uses_v2())
            || world.flannel_leases()?.iter().any(|it| !it.is_carried());
        if has_moved || world.v2_network()?.is_none() {
            return Ok(plan.hold(Reason::NoFlanneld.with(format!(
                "{resource} holds {staged}, which cannot read this network in etcd; attach v0.18 or later"
            ))));
        }
    } else if installed.is_none_or(|(version, _)| version.uses_v2()) {
        // Before every lease is there, it could take another node's subnet.
        let is_there = |network| Seen::Ok(world.leases_to_carry(&network)?.is_empty());
        if !world.v3_network()?.map_or(Ok(false), is_there)? {
            let why = "the leader has yet to prepare its network in etcd";
            return Ok(plan.hold(Reason::FlannelNotReady.with(why)));
        }
    }
    let to = PROGRAM.into();
    Ok(plan.repair([Effect::CopyFile { from, to }]))
}

/// A restart costs nothing: the kernel goes on forwarding, and the device is kept.
pub fn run(world: &World) -> Seen<Plan> {
    let Some(program) = world.flanneld_at(PROGRAM)? else {
        return Ok(Plan::default());
    };
    let (interface, refusal) = match world.flannel_interface() {
        Ok(interface) => (interface, None),
        // The interface in use stays in use, and in repair.
        Err(refusal) => (installed_interface(world)?.ok_or(&refusal)?, Some(refusal)),
    };
    let access = world.etcd_access()?;
    let spec = Spec {
        program,
        interface,
        endpoints: access.connection_string(),
        credentials: credentials_digest(access),
    };
    let unit = spec.unit();
    let range = world.flannel_network().ok().flatten().map(|it| it.range);
    let has_moved = world
        .subnet_file()?
        .zip(range)
        .is_some_and(|(file, range)| file.network != range);
    let plan = Plan::for_inputs(&(&unit, range))
        .repair(world.ensure_file(unit_path(UNIT), unit, 0o644)?)
        .repair(world.removals(OLD_FILES)?)
        .note(refusal);
    let load = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["reenable", UNIT]),
    ];
    let started = world.stat(spec.stamp())?;
    if let Some(started) = started.filter(|_| world.is_unit_started(UNIT)) {
        let is_young = world.host().now().duration_since(started.modified).abs() < HEAD_START;
        match world.working_subnet() {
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
        .repair([Effect::Optional(vec![Effect::systemctl(["restart", UNIT])])]))
}

/// flanneld leaves its rules for an earlier network if its subnet stays, as it does in a wider one.
/// They would hide the source of traffic to the new part, and so break network policy.
fn drop_masquerading() -> Effect {
    let flush = ["--wait", "--table", "nat", "--flush", "FLANNEL-POSTRTG"];
    Effect::Optional(vec![Effect::Run(Command::new("iptables", flush))])
}

fn installed_interface(world: &World) -> Seen<Option<String>> {
    let unit = match world.read_text(unit_path(UNIT))? {
        None => world.read_text(service::OLD_UNIT_FILE)?,
        ours => ours,
    };
    Ok(unit
        .as_deref()
        .and_then(service::interface_in)
        .map(Into::into))
}

/// flanneld knows its lease by its address. At a new one it would pass over the subnet that this
/// node's pods are on, as another node's, unless that is free again.
fn release_outdated_lease(world: &World, spec: &Spec) -> Seen<Vec<Effect>> {
    let Some(file) = world.subnet_file()?.filter(|_| !spec.program.0.uses_v2()) else {
        return Ok(Vec::new());
    };
    let Some(lease) = world.lease_on(file.subnet())? else {
        return Ok(Vec::new());
    };
    let addresses = world.ipv4_addresses_of(&spec.interface)?;
    let has_moved = !addresses.is_empty() && !addresses.contains(&lease.public_ip.into());
    let is_ours = match lease.tunnel() {
        Some((device, mac)) => world.device(&device, "address")?.as_deref() == Some(mac),
        None => false,
    } || !world
        .ipv4_addresses_of(&lease.public_ip.to_string())?
        .is_empty();
    if !has_moved || !is_ours {
        return Ok(Vec::new());
    }
    let delete = world.flannel_write(&Lease::key_of(lease.subnet), None)?;
    Ok(vec![Effect::ReleaseLease(delete)])
}

/// It waits for Calico 3, as the plugin and the agent must be of one generation.
pub fn write_cni_file(world: &World) -> Seen<Plan> {
    let is_calico_3 =
        |release: Option<crate::calico::Release>| release.is_none_or(|it| it.major >= 3);
    let has_agent = world
        .agent_service()?
        .is_some_and(|it| is_calico_3(it.release()));
    if !has_agent || !world.has_cni_plugins()? {
        return Ok(Plan::default());
    }
    let (file, _) = world.own_subnet()?;
    let endpoints = world.etcd_access()?.connection_string();
    let conflist = cni::canal_conflist(file.subnet(), file.mtu, &cni::Places::on_host(&endpoints));
    let folder = Path::new(paths::CNI_CONFIG_DIR);
    Ok(Plan::for_inputs(&conflist)
        .repair(world.ensure_file(folder.join(cni::CANAL_CONF_FILE), conflist, 0o644)?)
        // The first charms wrote this file, which sorts before ours.
        .repair(world.removals([folder.join("10-canal.conf")])?))
}

/// The write that moves a running network to another range.
pub fn move_network(world: &World, range: Ipv4Net) -> Seen<(Network, Effect)> {
    let live = world.flannel_network()?;
    let moved = live.map_or(Network::new(range), |live| live.moved_to(range));
    let write = world.flannel_write(NETWORK_KEY, Some(moved.encode()))?;
    Ok((moved, Effect::Record(write)))
}

/// The lease is left to expire, so that a unit which comes back finds its subnet.
pub fn uninstall(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    let has_unit = installed_interface(world)?.is_some();
    if has_unit {
        effects.extend([
            Effect::systemctl(["disable", UNIT]),
            systemctl_waiting(["stop", UNIT]),
            Effect::forget_failure_of(UNIT),
        ]);
    }
    if world.device(service::DEVICE, "address")?.is_some() {
        let delete = Command::new("ip", ["link", "delete", service::DEVICE]);
        effects.push(Effect::Run(delete));
    }
    effects.extend(
        world.removals(
            [PROGRAM, SUBNET_FILE, service::STAMPS]
                .into_iter()
                .chain(OLD_FILES),
        )?,
    );
    effects.extend(world.removals([unit_path(UNIT)])?);
    effects.extend(has_unit.then(|| Effect::systemctl(["daemon-reload"])));
    Ok(effects)
}
