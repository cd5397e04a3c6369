//! Probes the paths to other nodes' pods with small and full-size pings, and says why one fails.

use std::io::ErrorKind;
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1::Lease;

use super::evidence::{Fault, Path};
use super::peers::{Peer, Responder, peers};
use crate::calico::network::Family;
use crate::cluster;
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::Range;
use crate::features::cni;
use crate::host::routes::{ROUTE_TABLE, routes};
use crate::host::{Answer, Ping};
use crate::kubernetes::Kind;
use crate::kubernetes::views::Pod;
use crate::words::name_some;
use crate::world::World;

const KUBELET_PORT: u16 = 10250;
const RESOURCES: &str = "/calico/resources/v3/projectcalico.org/";

/// Whether some path is open, or all have had their time.
pub(super) fn are_known(world: &World, paths: &[Path]) -> bool {
    paths.iter().any(|path| path.is_open(world))
        || paths.iter().all(|path| path.lasting_fault(world).is_some())
}

/// The nodes that were reached, or what is wrong.
pub(super) fn judge(world: &World, paths: &[Path]) -> Seen<String> {
    let faulty = |path| Some((path, Path::lasting_fault(path, world)?));
    let faults = Vec::from_iter(paths.iter().filter_map(faulty));
    let is_cut_off = |family| {
        !paths
            .iter()
            .any(|path| Family::of(path.address) == family && path.is_open(world))
    };
    let outage = faults
        .iter()
        .find(|(path, fault)| fault.is_certain && is_cut_off(Family::of(path.address)));
    match (outage, faults.first()) {
        (Some((_, fault)), _) => Err(Reason::NodesUnreachable.with(&fault.cause)),
        (None, Some((_, fault))) => Err(Reason::PathInDoubt.with(&fault.cause)),
        (None, None) if paths.is_empty() => Ok("there is no other live node to probe".into()),
        (None, None) => {
            let ends = paths
                .iter()
                .map(|path| format!("{} ({})", path.node, Family::of(path.address)));
            Ok(format!(
                "small and full-size pings over the pods' path reach {}",
                name_some(ends)
            ))
        }
    }
}

/// Sends each list's pings, all at once, and gives their answers list by list.
fn send(world: &World, pod: Option<IpAddr>, lists: &[Vec<Ping>]) -> Seen<Vec<Vec<Answer>>> {
    let all = lists.concat();
    let answers = if all.is_empty() {
        Vec::new()
    } else {
        world.ping(pod, &all)?
    };
    let mut answers = answers.into_iter();
    Ok(lists
        .iter()
        .map(|list| answers.by_ref().take(list.len()).collect())
        .collect())
}

fn has_arrived(answer: &Answer, node: IpAddr) -> bool {
    [Answer::Echo, Answer::Expired(node)].contains(answer)
}

/// What came of the pings to one peer.
#[derive(Default)]
struct Findings {
    answered: Option<Ping>,
    /// The answers to the small pings, unless one has arrived, and else to the full-size ones.
    answers: Vec<Answer>,
    machine_answers: bool,
}

pub(super) fn probe(world: &World, last: &[Path]) -> Seen<Vec<Path>> {
    let (peers, mut paths) = (peers(world)?, Vec::new());
    let size = cni::pod_mtu(world)?.unwrap_or(cni::DEFAULT_MTU);
    for family in [Family::V4, Family::V6] {
        let peers = peers
            .iter()
            .filter(|peer| Family::of(peer.address) == family);
        let peers = Vec::from_iter(
            peers.map(|peer| (peer, last.iter().find(|path| path.address == peer.address))),
        );
        for (&(peer, last), findings) in peers.iter().zip(ping(world, &peers, size)?) {
            paths.extend(path_to(world, peer, last, &findings, size)?);
        }
    }
    Ok(paths)
}

/// One small ping and two full-size ones for each peer, and more only where the first is lost.
fn ping(world: &World, peers: &[(&Peer, Option<&Path>)], size: u32) -> Seen<Vec<Findings>> {
    let mut findings = Vec::from_iter(peers.iter().map(|_| Findings::default()));
    for is_retry in [false, true] {
        let pings_for = |(&(peer, last), found): (&(&Peer, Option<&Path>), &Findings)| {
            let mut pings = peer.pings();
            if found.answered.is_some() {
                return Vec::new();
            } else if is_retry {
                return [pings, vec![peer.ping_of_machine()]].concat();
            }
            pings.sort_by_key(|ping| {
                Some(ping.ttl) != last.and_then(|path| Some(path.answered?.ttl))
            });
            pings.truncate(1);
            pings
        };
        let lists = Vec::from_iter(peers.iter().zip(&findings).map(pings_for));
        let answered = lists.iter().zip(send(world, None, &lists)?);
        for (((peer, _), found), (pings, mut answers)) in
            peers.iter().zip(&mut findings).zip(answered)
        {
            found.machine_answers = is_retry && answers.pop() == Some(Answer::Echo);
            let arrived = pings
                .iter()
                .zip(&answers)
                .find(|(_, answer)| has_arrived(answer, peer.address));
            found.answered = found.answered.or(arrived.map(|(ping, _)| *ping));
            found.answers = answers;
        }
    }
    let full_size = |found: &Findings| {
        Vec::from_iter(
            found
                .answered
                .iter()
                .flat_map(|ping| [Ping { size, ..*ping }; 2]),
        )
    };
    let answers = send(world, None, &Vec::from_iter(findings.iter().map(full_size)))?;
    for (found, answers) in findings
        .iter_mut()
        .zip(answers)
        .filter(|(found, _)| found.answered.is_some())
    {
        found.answers = answers;
    }
    Ok(findings)
}

/// `None` for a node that fails and is not live, since its own unit or the application says so.
fn path_to(
    world: &World,
    peer: &Peer,
    last: Option<&Path>,
    found: &Findings,
    size: u32,
) -> Seen<Option<Path>> {
    let mut path = Path {
        node: peer.name().into(),
        address: peer.address,
        answered: found.answered.or(last.and_then(|last| last.answered)),
        fault: None,
    };
    if found.answered.is_some()
        && found
            .answers
            .iter()
            .any(|answer| has_arrived(answer, peer.address))
    {
        return Ok(Some(path));
    }
    let has_own_trouble = peer
        .report
        .trouble
        .as_deref()
        .is_some_and(|reason| reason != Reason::NodesUnreachable.name());
    if has_own_trouble || !cluster::is_live(world, &peer.report)? {
        return Ok(None);
    }
    let mut fault = explain(world, peer, found, size)?;
    if let Some(earlier) = last
        .and_then(|last| last.fault.as_ref())
        .filter(|earlier| earlier.cause == fault.cause)
    {
        // A node counts as up for most of a minute after its power is cut.
        let is_up = fault.heartbeat != earlier.heartbeat;
        fault.is_certain |= is_up && path.answered.is_some();
        (fault.since, fault.heartbeat) = (earlier.since, earlier.heartbeat.clone());
    }
    fault.is_certain &= !has_any(world, &["hostendpoints/"])?;
    path.fault = Some(fault);
    Ok(Some(path))
}

fn explain(world: &World, peer: &Peer, found: &Findings, size: u32) -> Seen<Fault> {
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
                "{node} answers TCP at {address}, but no ping; allow ICMP echo from the machines and the pod range"
            ),
        ));
    }
    let lease = world.object(&Kind::of::<Lease>().named(node).within("kube-node-lease"))?;
    Ok(Fault {
        heartbeat: lease.and_then(|lease| Some(lease["spec"]["renewTime"].as_str()?.into())),
        ..fault(
            false,
            format!(
                "{node} answers nothing at {address}; check that it is up, and the firewalls between the machines"
            ),
        )
    })
}

fn lacks_route(world: &World, to: IpAddr) -> Seen<bool> {
    let (IpAddr::V4(to), Some(table)) = (to, world.read_text(ROUTE_TABLE)?) else {
        return Ok(false);
    };
    Ok(!routes(&table).any(|(_, range)| range.prefix_len() > 0 && range.contains(&to)))
}

/// Whether Calico has a resource whose key goes on in one of these ways.
fn has_any(world: &World, prefixes: &[&str]) -> Seen<bool> {
    let first = |prefix| Range::under(&format!("{RESOURCES}{prefix}"), 1);
    Ok(world
        .ranges(&Vec::from_iter(prefixes.iter().map(first)))?
        .iter()
        .any(|page| !page.is_empty()))
}

/// What is wrong, if this pod reaches none of the nodes that its machine does. Only its packets are
/// forwarded, and so meet all of Felix's rules and of the firewall's.
pub(super) fn from_pod(world: &World, pod: &Pod, paths: &[Path]) -> Seen<Option<Condition>> {
    for own in pod.addresses() {
        let works =
            |path: &&Path| path.fault.is_none() && Family::of(path.address) == Family::of(own);
        let paths = Vec::from_iter(paths.iter().filter(works));
        // Its own node is one more hop.
        let further = |ping: Ping| Ping {
            ttl: ping.ttl.saturating_add(1),
            ..ping
        };
        let lists = Vec::from_iter(
            paths
                .iter()
                .map(|path| Vec::from_iter(path.answered.map(further))),
        );
        let answers = match send(world, Some(own), &lists) {
            Err(failure) if failure.reason == Reason::HostFailure => {
                return Ok(Some(Reason::PathInDoubt.with(failure.detail)));
            }
            answers => answers?.concat(),
        };
        if paths.is_empty()
            || paths
                .iter()
                .zip(&answers)
                .any(|(path, answer)| has_arrived(answer, path.address))
        {
            continue;
        }
        let nodes = name_some(paths.iter().map(|path| &path.node));
        let what = format!("this machine reaches {nodes}, but a new pod on it does not");
        if has_any(world, &["globalnetworkpolicies/", "hostendpoints/"])? {
            let doubt = format!("{what}, which may be a global policy's doing");
            return Ok(Some(Reason::PathInDoubt.with(doubt)));
        }
        // A machine's own address answers its machine whether or not pods' addresses are routed.
        let is_direct = |path: &&Path| path.answered.is_some_and(|ping| ping.to == path.address);
        let first = match paths.iter().all(is_direct) {
            true => "see that the network carries the pods' addresses, and ",
            false => "",
        };
        return Ok(Some(Reason::NodesUnreachable.with(format!(
            "{what}; {first}look for a firewall on forwarded packets in both iptables backends and nftables, at ip rule, and at the agent's log"
        ))));
    }
    Ok(None)
}
