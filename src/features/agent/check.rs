//! Whether this node's agent is ready, and why not.

use std::net::Ipv4Addr;

use super::daemon_set::DATASTORE_ANNOTATION;
use super::description::{PROGRAM, bird_probe};
use super::service::CONTAINER;
use super::spec::runtime;
use crate::calico::manifests::AGENT;
use crate::calico::network::Family;
use crate::cluster::pods::{explain, recent_warnings};
use crate::cluster::{self, AGENT_UNIT};
use crate::condition::{Condition, Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::DatastoreType;
use crate::features::bgp::{self, Outage};
use crate::flavor::Networking;
use crate::kubernetes::views::{Pod, Workload};
use crate::world::{Until, World};

/// Where Felix answers the agent's probes.
pub(super) const HEALTH_PORT: u16 = 9099;

/// Only whether it is, which takes fewer requests than why not.
pub fn is_ready(world: &World) -> bool {
    is_ready_by_its_probe(world) || held_by_bgp(world) == Some(Outage::Harmless)
}

fn is_ready_by_its_probe(world: &World) -> bool {
    match cluster::agent_service(world) {
        Ok(Some(_)) => matches!(ask_service(world), Ok(Ok(()))),
        Ok(None) => {
            matches!(cluster::local_node(world), Ok(Some(node)) if !node.is_down())
                && cluster::own_agent_pod(world).is_ok_and(|pod| pod.is_some_and(Pod::is_ready))
        }
        Err(_) => false,
    }
}

/// BGP's outage, if nothing else keeps the agent from being ready.
fn held_by_bgp(world: &World) -> Option<Outage> {
    let outage = || bgp::outage(world).ok().flatten();
    match cluster::agent_service(world).ok()? {
        Some(service) if service.is_ours && matches!(ask_service(world), Ok(Err(_))) => {
            let ask = |world: &World| probe(world, &[PROGRAM, "-felix-ready"]);
            outage().filter(|_| matches!(world.cached(Until::CommandRuns, ask), Ok(Ok(()))))
        }
        Some(_) => None,
        None => {
            let (node, pod) = (
                cluster::local_node(world).ok()??,
                cluster::own_agent_pod(world).ok()??,
            );
            let is_unready = pod.is_running() && !pod.is_ready() && !pod.is_being_deleted();
            (is_unready && !node.is_down())
                .then(outage)?
                .filter(|_| felix_answers_ready(world))
        }
    }
}

/// Asks as the pod's own probe does.
fn felix_answers_ready(world: &World) -> bool {
    let answer = world.http_get((Ipv4Addr::LOCALHOST, HEALTH_PORT).into(), "/readiness");
    // The first digit of the status, as in `HTTP/1.0 200 OK`.
    answer.is_ok_and(|answer| answer.get(9) == Some(&b'2'))
}

/// The uid of this node's agent pod, if it serves its pods though Kubernetes has it as not ready.
pub fn pod_ready_but_for_bgp(world: &World) -> Option<String> {
    let pod = cluster::own_agent_pod(world)
        .ok()?
        .filter(|pod| !pod.is_ready())?;
    is_ready(world).then(|| pod.metadata.uid.clone())
}

pub fn check(world: &World) -> Seen<String> {
    match held_by_bgp(world) {
        Some(Outage::Harmful(condition)) => return Err(condition),
        Some(_) => {
            return Ok(
                "Felix is ready, and no pod here needs the BGP sessions that are down".into(),
            );
        }
        None => {}
    }
    if cluster::agent_service(world)?.is_some() {
        ask_service(world)?.clone()?;
        return Ok(format!("the service {AGENT} answers that it is ready"));
    }
    let Some(node) = cluster::local_node(world)? else {
        return Err(Reason::AgentNotReady.with("its service is not installed yet"));
    };
    let why = match cluster::own_agent_pod(world)? {
        _ if node.is_down() => format!("the kubelet of {} does not report", node.name()),
        Some(pod) if pod.is_ready() => return Ok(format!("pod {} is ready", pod.path())),
        Some(pod) => explain(world, pod),
        None => {
            let refusal = cluster::daemon_set(world)?.and_then(|set| creation_failure(world, &set));
            refusal.unwrap_or_else(|| format!("{} has no such pod yet", node.name()))
        }
    };
    Err(Reason::AgentNotReady.with(why))
}

/// An agent that a move has left on the old datastore stays ready, and that one is locked.
pub fn check_datastore(world: &World) -> Seen<String> {
    let placement = world.placement()?;
    let pod = match placement.serial {
        0 => None,
        _ => cluster::own_agent_pod(world)?,
    };
    let datastore_of = |pod: &Pod| match pod.metadata.annotations.get(DATASTORE_ANNOTATION) {
        Some(_) => DatastoreType::Kubernetes,
        None => DatastoreType::Etcd,
    };
    match pod
        .map(datastore_of)
        .filter(|used| *used != placement.in_use)
    {
        Some(old) => {
            Err(Reason::MoveUnderWay.with(format!("this node's agent is yet to leave {old}")))
        }
        None => Ok(format!(
            "no agent here uses another datastore than {}",
            placement.in_use
        )),
    }
}

fn creation_failure(world: &World, set: &Workload) -> Option<String> {
    let events = recent_warnings(world, &set.metadata);
    let event = events.iter().find(|event| event.reason == "FailedCreate")?;
    Some(format!("its pod cannot be made: {}", event.message))
}

/// Asks the agent itself, since systemd knows only that the runtime's client is running. The inner
/// error says that the agent is not ready, and the outer that this is not known.
pub fn ask_service(world: &World) -> Seen<&Seen<()>> {
    world.cached(Until::CommandRuns, |world| {
        let agent = cluster::agent_service(world)?.ok_or(not_ready("it is not installed"))?;
        if agent.is_calico_2() {
            return Ok(Err(not_ready("it still runs Calico 2")));
        }
        let families = world
            .options()
            .map_or([Family::V4].into(), PodNetwork::families);
        let bird = bird_probe(&families, "ready");
        // An earlier charm's agent has Felix's health port off. Under Flannel it has no BIRD to ask
        // either, and can only be seen to run.
        let words: &[&str] = match (world.networking(), agent.is_ours) {
            (Networking::Calico, true) => &[PROGRAM, &bird, "-felix-ready"],
            (Networking::Calico, false) => &[PROGRAM, &bird],
            (Networking::Flannel, true) => &[PROGRAM, "-felix-ready"],
            (Networking::Flannel, false) => &[PROGRAM, "-v"],
        };
        probe(world, words)
    })
}

fn probe(world: &World, words: &[&str]) -> Seen<Seen<()>> {
    let id = format!("probe-{}", world.now().as_millisecond());
    match world.query(&runtime(world)?.probe(CONTAINER, &id, words))? {
        Err(silence) if silence.timeout.is_some() => Err(not_ready(&silence.cause)),
        answer => Ok(answer.map(drop).map_err(|error| not_ready(&error.cause))),
    }
}

fn not_ready(why: &str) -> Condition {
    Reason::AgentNotReady.with(format!("{}: {why}", AGENT_UNIT.0))
}
