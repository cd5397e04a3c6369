//! Probes the paths to other nodes' pods with small and full-size pings.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::causes::{Findings, advice_for_pod, explain};
use super::evidence::Path;
use super::peers::{Peer, Responder, peers};
use crate::calico::key::RESOURCES;
use crate::calico::network::Family;
use crate::cluster;
use crate::cluster::records::next_reports;
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::Range;
use crate::features::cni;
use crate::host::{Answer, Ping};
use crate::kubernetes::views::Pod;
use crate::words::name_some;
use crate::world::World;

const PEERS: usize = 3;

/// Whether some path is open, or all have had their time.
pub(super) fn are_known(world: &World, paths: &[Path]) -> bool {
    paths.iter().any(|path| path.is_open(world))
        || paths.iter().all(|path| path.lasting_fault(world).is_some())
}

/// The nodes that were reached, or what is wrong.
pub(super) fn judge(world: &World, paths: &[Path]) -> Seen<String> {
    let faulty = |path| Some((path, Path::lasting_fault(path, world)?));
    let faults = Vec::from_iter(paths.iter().filter_map(faulty));
    let has_alternative = |broken: &Path| {
        paths.iter().any(|path| {
            Family::of(path.address) == Family::of(broken.address)
                && (path.leads_to_pods || !broken.leads_to_pods)
                && path.is_open(world)
        })
    };
    let outage = faults
        .iter()
        .find(|(path, fault)| fault.is_certain && !has_alternative(path));
    match (outage, faults.first()) {
        (Some((_, fault)), _) => Err(Reason::NodesUnreachable.with(&fault.cause)),
        (None, Some((_, fault))) => Err(Reason::PathInDoubt.with(&fault.cause)),
        (None, None) => Ok(reached(paths)),
    }
}

fn reached(paths: &[Path]) -> String {
    let ends = |leads_to_pods| {
        let alike = paths
            .iter()
            .filter(|path| path.leads_to_pods == leads_to_pods);
        name_some(alike.map(|path| format!("{} ({})", path.node, Family::of(path.address))))
    };
    match (ends(true), ends(false)) {
        (pods, _) if !pods.is_empty() => {
            format!("small and full-size pings over the pods' path reach {pods}")
        }
        (_, machines) if !machines.is_empty() => format!(
            "small and full-size pings reach the machines {machines}, which have no pod whose path could be probed"
        ),
        _ => "none of the nodes that this one probes is live".into(),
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

fn has_arrived(answer: &Answer, node: IpAddr, others: &BTreeSet<IpAddr>) -> bool {
    match answer {
        Answer::Echo => true,
        Answer::Expired(at) => *at == node || others.contains(at),
        _ => false,
    }
}

/// Probes the next few nodes of the ring, and as many more if some fail and no pods' path works.
pub(super) fn probe(world: &World, last: &[Path]) -> Seen<Vec<Path>> {
    let (reports, mut paths) = (next_reports(world, 2 * PEERS)?, Vec::new());
    for some in reports.chunks(PEERS) {
        let peers = peers(world, some.into())?;
        paths.extend(probe_all(world, &peers, last)?);
        let working = || paths.iter().filter(|path| path.fault.is_none());
        if working().count() == peers.len() || working().any(|path| path.leads_to_pods) {
            break;
        }
    }
    Ok(paths)
}

fn probe_all(world: &World, peers: &[Peer], last: &[Path]) -> Seen<Vec<Path>> {
    let mut paths = Vec::new();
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
            let arrived = pings.iter().zip(&answers).find(|(_, answer)| {
                has_arrived(answer, peer.address, &peer.report.other_addresses)
            });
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
        other_addresses: peer.report.other_addresses.clone(),
        leads_to_pods: !matches!(peer.responder, Responder::Machine),
        answered: found.answered.or(last.and_then(|last| last.answered)),
        fault: None,
    };
    if found.answered.is_some()
        && found
            .answers
            .iter()
            .any(|answer| has_arrived(answer, peer.address, &peer.report.other_addresses))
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
    // One fault can look different from round to round. It is a new one only if the node has gone
    // silent or come back.
    if let Some(earlier) = last
        .and_then(|last| last.fault.as_ref())
        .filter(|earlier| earlier.heartbeat.is_some() == fault.heartbeat.is_some())
    {
        // A node counts as up for most of a minute after its power is cut.
        fault.is_certain |= fault.heartbeat != earlier.heartbeat;
        (fault.since, fault.heartbeat) = (earlier.since, earlier.heartbeat.clone());
    }
    fault.is_certain &= !has_any(world, &["hostendpoints/"])?;
    path.fault = Some(fault);
    Ok(Some(path))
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
                .any(|(path, answer)| has_arrived(answer, path.address, &path.other_addresses))
        {
            continue;
        }
        let nodes = name_some(paths.iter().map(|path| &path.node));
        let what = format!("this machine reaches {nodes}, but a new pod on it does not");
        if has_any(world, &["globalnetworkpolicies/", "hostendpoints/"])? {
            let doubt = format!("{what}, which may be a global policy's doing");
            return Ok(Some(Reason::PathInDoubt.with(doubt)));
        }
        let advice = advice_for_pod(world, &paths)?;
        return Ok(Some(
            Reason::NodesUnreachable.with(format!("{what}; {advice}")),
        ));
    }
    Ok(None)
}
