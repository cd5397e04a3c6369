//! Whether the kernel passes on the pods' packets.

use crate::calico::network::Family;
use crate::calico::{ResourceKind, field};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::host::Command;
use crate::world::{Effect, World};

const TUNNELS: [&str; 3] = ["vxlan.calico", "tunl0", "flannel.1"];

/// Those of these settings under `/proc/sys` that are 0.
fn cleared(world: &World, settings: impl IntoIterator<Item = String>) -> Seen<Vec<String>> {
    let mut cleared = Vec::new();
    for name in settings {
        let value = world.read_text(format!("/proc/sys/{name}"))?;
        cleared.extend(
            value
                .is_some_and(|value| value.trim() == "0")
                .then_some(name),
        );
    }
    Ok(cleared)
}

/// The families that Felix turns forwarding on for, as it starts.
fn forwarded(world: &World) -> Seen<Vec<Family>> {
    let felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    let is_left_alone = felix.get(field::IP_FORWARDING).as_deref() == Some("Disabled");
    let families = cluster::routed_families(world)?.into_iter();
    Ok(families.filter(|_| !is_left_alone).collect())
}

fn setting_of(family: Family) -> String {
    match family {
        Family::V4 => "net/ipv4/ip_forward".into(),
        Family::V6 => "net/ipv6/conf/all/forwarding".into(),
    }
}

pub fn check_forwarding(world: &World) -> Seen<String> {
    let families = forwarded(world)?;
    let mut settings = Vec::from_iter(families.iter().copied().map(setting_of));
    // IPv6 has no such switch for a single interface.
    if families.contains(&Family::V4) {
        let links = cluster::links(world, &cluster::member(world)?.addresses)?;
        let devices = links.keys().map(String::as_str).chain(TUNNELS);
        settings.extend(devices.map(|name| format!("net/ipv4/conf/{name}/forwarding")));
    }
    match cleared(world, settings)?.first() {
        Some(name) => Err(Reason::ForwardingOff.with(format!("{} is 0", name.replace('/', ".")))),
        None => Ok("no setting that pods need for it is off".into()),
    }
}

pub fn turn_forwarding_on(world: &World) -> Seen<Vec<Effect>> {
    let off = cleared(world, forwarded(world)?.into_iter().map(setting_of))?;
    let set = |name: &String| Command::new("sysctl", [format!("{}=1", name.replace('/', "."))]);
    Ok(off.iter().map(set).map(Effect::Run).collect())
}
