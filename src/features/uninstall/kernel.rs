//! Calico's and Flannel's interfaces, routes and rules in a machine's kernel.

use crate::calico::ResourceKind;
use crate::calico::field::WIREGUARD_RULE_PRIORITY;
use crate::calico::network::Family;
use crate::cluster;
use crate::condition::Seen;
use crate::features::dataplane::WireGuard;
use crate::features::dataplane::rules::{self, listing};
use crate::flavor::Networking;
use crate::host::{Command, ReadOnly};
use crate::world::{Effect, World};

const VXLAN_DEVICES: [&str; 2] = ["vxlan.calico", "vxlan-v6.calico"];
/// The kernel's own device for IP-in-IP, which cannot be deleted.
const IPIP_DEVICE: &str = "tunl0";
/// The numbers that BIRD and Felix mark their routes with.
const BIRD: &str = "12";
const FELIX: &str = "80";

fn ip<const N: usize>(args: [&str; N]) -> Effect {
    Effect::Run(Command::new("ip", args))
}

/// The pods are cut off first, so that none is ever reached without its policy.
pub fn clear(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = devices(world)?;
    for family in ["-4", "-6"] {
        effects.extend(routes(world, family)?);
    }
    effects.extend(rules::remove_from_iptables(world, &rules::FELIX)?);
    if world.networking() == Networking::Flannel {
        effects.extend(rules::remove_from_iptables(world, &rules::FLANNEL)?);
    }
    effects.extend(rules::remove_from_nftables(world)?.unwrap_or_default());
    // A set can go only once no rule names it.
    let sets = listing(world, &ReadOnly::ipset_names())?.unwrap_or_default();
    let sets = sets
        .lines()
        .filter(|name| name.starts_with("cali4") || name.starts_with("cali6"));
    let script = String::from_iter(sets.map(|name| format!("destroy {name}\n")));
    let destroy = Command::new("ipset", ["restore"]).with_stdin(&script);
    effects.extend((!script.is_empty()).then_some(Effect::Run(destroy)));
    Ok(effects)
}

/// Each takes its routes with it.
fn devices(world: &World) -> Seen<Vec<Effect>> {
    let is_pods = |name: &str| {
        name.strip_prefix("cali")
            .is_some_and(|id| id.len() == 11 && id.chars().all(|c| c.is_ascii_hexdigit()))
    };
    let mut tunnels = Vec::from(VXLAN_DEVICES.map(String::from));
    for family in [Family::V4, Family::V6] {
        tunnels.push(WireGuard::here(world, family)?.device);
    }
    let mut names = world.list_files("/sys/class/net")?;
    names.retain(|name| is_pods(name) || tunnels.contains(name));
    let mut effects = Vec::from_iter(names.iter().map(|name| ip(["link", "delete", name])));

    // Others use that device too, such as a load balancer for its virtual addresses.
    let (pools, interfaces) = (cluster::pools(world)?, world.all_interfaces()?);
    let (ours, others): (Vec<_>, Vec<_>) = (interfaces.iter())
        .filter(|own| own.name == IPIP_DEVICE)
        .partition(|own| {
            pools
                .iter()
                .any(|pool| pool.cidr.contains(&own.address.addr()))
        });
    if !ours.is_empty() && others.is_empty() {
        effects.push(ip(["link", "set", IPIP_DEVICE, "down"]));
    }
    effects.extend(ours.iter().map(|own| {
        ip([
            "address",
            "delete",
            &own.address.to_string(),
            "dev",
            IPIP_DEVICE,
        ])
    }));
    Ok(effects)
}

fn routes(world: &World, family: &'static str) -> Seen<Vec<Effect>> {
    let has_any = |by: &str, value: &str| {
        let routes = listing(world, &ReadOnly::routes(family, &[by, value]))?;
        Seen::Ok(routes.is_some_and(|routes| !routes.trim().is_empty()))
    };
    // A BIRD of the machine's own marks its routes alike, and prunes those that it does not know.
    let has_own_bird = world.has_file("/run/bird/bird.ctl")?;
    let mut effects = Vec::new();
    for protocol in [FELIX].into_iter().chain((!has_own_bird).then_some(BIRD)) {
        effects.extend(
            has_any("proto", protocol)?.then(|| ip([family, "route", "flush", "proto", protocol])),
        );
    }
    // WireGuard's routes are in a table that only its rule names. Unlike wg-quick's, that rule has a mask.
    let felix = world.calico_global(ResourceKind::FelixConfiguration).ok();
    let priority = felix
        .and_then(|felix| felix.get(WIREGUARD_RULE_PRIORITY))
        .unwrap_or(99)
        .to_string();
    for rule in listing(world, &ReadOnly::routing_rules(family))?
        .unwrap_or_default()
        .lines()
    {
        if let [first, "not", "from", "all", "fwmark", mark, "lookup", table] =
            Vec::from_iter(rule.split_whitespace())[..]
            && first.strip_suffix(':') == Some(&priority)
            && mark.split_once('/').is_some_and(|(bit, mask)| bit == mask)
        {
            effects.extend(
                has_any("table", table)?.then(|| ip([family, "route", "flush", "table", table])),
            );
            effects.push(ip([
                family, "rule", "delete", "priority", &priority, "table", table,
            ]));
        }
    }
    Ok(effects)
}
