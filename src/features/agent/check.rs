//! Whether this node's agent is ready, and why not.

use super::description::{PROGRAM, bird_probe};
use super::service::CONTAINER;
use super::spec::{loose_rpf_obstacle, runtime};
use crate::calico::manifests::AGENT;
use crate::calico::network::Family;
use crate::calico::{ResourceKind, field};
use crate::cluster::pods::{explain, warnings_about};
use crate::cluster::{self, AGENT_UNIT};
use crate::condition::{Reason, Seen};
use crate::config::PodNetwork;
use crate::flavor::Networking;
use crate::kubernetes::views::{Pod, Workload};
use crate::world::{Until, World};

/// Only whether it is, which takes fewer requests than why not.
pub fn is_ready(world: &World) -> bool {
    match cluster::agent_service(world) {
        Ok(Some(_)) => probe_service(world).is_ok(),
        Ok(None) => {
            matches!(cluster::local_node(world), Ok(Some(node)) if !node.is_down())
                && cluster::own_agent_pod(world).is_ok_and(|pod| pod.is_some_and(Pod::is_ready))
        }
        Err(_) => false,
    }
}

pub fn check(world: &World) -> Seen<String> {
    if cluster::agent_service(world)?.is_some() {
        probe_service(world)?;
        return Ok(format!("the service {AGENT} answers that it is ready"));
    }
    let Some(node) = cluster::local_node(world)? else {
        return Err(Reason::AgentNotReady.with("its service is not installed yet"));
    };
    let why = match cluster::own_agent_pod(world)? {
        Some(pod) if is_ready(world) => return Ok(format!("pod {} is ready", pod.path())),
        _ if node.is_down() => format!("the kubelet of {} does not report", node.name()),
        Some(pod) => explain(world, pod),
        None => {
            let refusal = cluster::daemon_set(world)?.and_then(|set| creation_failure(world, &set));
            refusal.unwrap_or_else(|| format!("{} has no such pod yet", node.name()))
        }
    };
    Err(Reason::AgentNotReady.with(why))
}

fn creation_failure(world: &World, set: &Workload) -> Option<String> {
    let events = warnings_about(world, &set.metadata).ok()?;
    let event = events.iter().find(|event| event.reason == "FailedCreate")?;
    Some(format!("its pod cannot be made: {}", event.message))
}

/// Asks the agent itself, since systemd knows only that the runtime's client is running.
pub fn probe_service(world: &World) -> Seen<()> {
    ask_service(world)?.clone()
}

/// The inner error says that the agent is not ready, and the outer that this is not known.
pub fn ask_service(world: &World) -> Seen<&Seen<()>> {
    world.cached(Until::CommandRuns, |world| {
        let not_ready = |why: &str| Reason::AgentNotReady.with(format!("{}: {why}", AGENT_UNIT.0));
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
        let id = format!("probe-{}", world.now().as_millisecond());
        match world.query(&runtime(world)?.probe(CONTAINER, &id, words))? {
            Err(silence) if silence.timeout.is_some() => Err(not_ready(&silence.cause)),
            answer => Ok(answer.map(drop).map_err(|error| not_ready(&error.cause))),
        }
    })
}

/// What the agent needs of the machine.
pub fn check_host(world: &World) -> Seen<String> {
    let release = cluster::rollout(world)?.active.release;
    if let Some(obstacle) = loose_rpf_obstacle(world, release)? {
        return Err(Reason::HostUnfit.with(obstacle));
    }
    // The agent mounts the BPF filesystem where it may, so this matters only once that has failed.
    let lacks_bpf_mount = |mounts: String| !mounts.contains(" /sys/fs/bpf bpf ");
    let felix = || world.calico_global(ResourceKind::FelixConfiguration);
    if !is_ready(world)
        && felix()?.get(field::BPF_ENABLED) == Some(true)
        && world
            .read_text("/proc/mounts")?
            .is_some_and(lacks_bpf_mount)
    {
        return Err(Reason::HostUnfit.with("bpfEnabled needs the BPF filesystem at /sys/fs/bpf; mount it, or take bpfEnabled out of felix-settings"));
    }
    Ok(format!("nothing that {release} needs is missing"))
}
