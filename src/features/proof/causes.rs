//! Why pings over the pods' path are lost, in the operator's terms.

use std::io::ErrorKind;
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;

use super::evidence::{Fault, Path};
use super::peers::{Peer, Responder};
use crate::condition::Seen;
use crate::host::routes::{ROUTE_TABLE, routes};
use crate::host::{Answer, Ping, ReadOnly};
use crate::kubernetes::Kind;
use crate::world::{World, is_overlay};

const KUBELET_PORT: u16 = 10250;

/// What came of the pings to one peer.
#[derive(Default)]
pub(super) struct Findings {
    pub answered: Option<Ping>,
    /// The answers to the small pings, unless one has arrived, and else to the full-size ones.
    pub answers: Vec<Answer>,
    pub machine_answers: bool,
}

pub(super) fn explain(world: &World, peer: &Peer, found: &Findings, size: u32) -> Seen<Fault> {
    let (node, address, to) = (
        peer.name(),
        peer.address,
        peer.pings().first().map_or(peer.address, |ping| ping.to),
    );
    let fault = |is_certain, cause| Fault {
        cause,
        since: world.now(),
        is_certain,
        heartbeat: None,
    };
    if found.answered.is_some() {
        let cause = format!(
            "only small packets reach {node}, not those of the pods' MTU of {size}; raise the MTU of the links between, or lower veth-mtu"
        );
        // TCP gets by where the sender is told.
        return Ok(fault(!found.answers.contains(&Answer::TooLarge), cause));
    }
    // A detour comes before a refusal, which it causes where nothing on that device answers ARP.
    if found.machine_answers
        && let Some(device) = detour(world, to, address)?
    {
        let cause = format!(
            "this machine sends packets for {to} on {node} out of {device}; see ip rule and ip route"
        );
        return Ok(fault(true, cause));
    }
    let refusal = found.answers.iter().find_map(|answer| match answer {
        Answer::Refused(why) => Some(why),
        _ => None,
    });
    if let Some(why) = refusal {
        return Ok(fault(
            true,
            format!("there is no route to {to} on {node}: {why}"),
        ));
    }
    if found.machine_answers {
        return Ok(fault(
            true,
            match &peer.responder {
                _ if lacks_route(world, to)? => format!(
                    "this machine has no route to {to} on {node}, but for its default route"
                ),
                Responder::Tunnel(_, passage) => format!(
                    "{node} answers at {address}, but not through the tunnel; allow {passage} between the machines"
                ),
                _ => format!(
                    "{node} answers at {address}, but not for its pods; let the network carry the pods' addresses, or set vxlan=Always"
                ),
            },
        ));
    }
    let tunnel = match &peer.responder {
        Responder::Tunnel(_, passage) => format!(", and {passage} between the machines"),
        _ => String::new(),
    };
    let kubelet = world.http_get((address, KUBELET_PORT).into(), "/");
    if kubelet.map_or_else(
        |error| {
            matches!(
                error.kind(),
                ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset
            )
        },
        |_| true,
    ) {
        return Ok(fault(
            false,
            format!(
                "{node} answers TCP at {address}, but no ping; allow ICMP echo from the machines and the pod range{tunnel}"
            ),
        ));
    }
    let lease = world.object(&Kind::of::<Lease>().named(node).within("kube-node-lease"))?;
    Ok(Fault {
        heartbeat: lease.and_then(|lease| Some(lease["spec"]["renewTime"].as_str()?.into())),
        ..fault(
            false,
            format!("{node} answers nothing at {address}; if it is up, allow ICMP echo{tunnel}"),
        )
    })
}

fn lacks_route(world: &World, to: IpAddr) -> Seen<bool> {
    let (IpAddr::V4(to), Some(table)) = (to, world.read_text(ROUTE_TABLE)?) else {
        return Ok(false);
    };
    Ok(!routes(&table).any(|(_, range)| range.prefix_len() > 0 && range.contains(&to)))
}

/// The device that takes packets for `to`, if it is neither a tunnel nor the way to `machine`.
fn detour(world: &World, to: IpAddr, machine: IpAddr) -> Seen<Option<String>> {
    let device_for = |address| {
        let route = world
            .query(&ReadOnly::route_to(address))?
            .unwrap_or_default();
        let mut words = route.split_whitespace().skip_while(|word| *word != "dev");
        Seen::Ok(words.nth(1).map(String::from))
    };
    let usual = device_for(machine)?;
    Ok(device_for(to)?.filter(|device| !is_overlay(device) && Some(device) != usual.as_ref()))
}

/// What to do about a pod that does not get through on `paths`, as its machine does.
pub(super) fn advice_for_pod(world: &World, paths: &[&Path]) -> Seen<String> {
    let table = world.read_text(ROUTE_TABLE)?;
    if table.is_some_and(|table| !routes(&table).any(|(_, to)| to.prefix_len() == 0)) {
        return Ok(
            "give the machine a default route, without which it does not answer pods' ARP".into(),
        );
    }
    // A machine's own address answers its machine whether or not pods' addresses are routed.
    let is_direct = |path: &&Path| path.answered.is_some_and(|ping| ping.to == path.address);
    let first = match paths.iter().all(is_direct) {
        true => "see that the network carries the pods' addresses, and ",
        false => "",
    };
    Ok(format!(
        "{first}look for a firewall on forwarded packets in both iptables backends and nftables, at ip rule, and at the agent's log"
    ))
}
