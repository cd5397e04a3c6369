//! Each unit's part: its agent, what that has left on the machine, and last its report.

use std::path::{Path, PathBuf};

use super::kernel;
use super::phase::{Phase, phase, remember};
use crate::calico::manifests::AGENT;
use crate::cluster;
use crate::cluster::records::report_record;
use crate::condition::{Reason, Seen};
use crate::features::{agent, cni, datastore, flannel, proof};
use crate::flavor::Networking;
use crate::host::Command;
use crate::kubernetes::NAMESPACE;
use crate::paths::CNI_BIN_DIR;
use crate::world::{Effect, Plan, World};

type Part = fn(&World) -> Seen<Vec<Effect>>;

/// A throwaway pod can be taken down only while the CNI plugin is there.
const PROGRAMS: [Part; 4] = [
    proof::remove_pods,
    agent::remove_label,
    agent::remove_fetch,
    stop_services,
];
const LEFTOVERS: [Part; 5] = [
    cni::remove_files,
    kernel::clear,
    unmount,
    files,
    unmark_node,
];

/// What Calico's programs and the kubelet make for them. `/var/run` is `/run`.
const FOLDERS: [&str; 5] = [
    "/opt/calicoctl",
    "/run/calico",
    "/run/nodeagent",
    "/var/lib/calico",
    "/var/log/calico",
];

pub fn clear_machine(world: &World) -> Seen<Plan> {
    if phase(world) != Some(Phase::Machines) {
        return Ok(Plan::default());
    }
    if let Some(effects) = first_due(world, &PROGRAMS)? {
        return Ok(Plan::of(effects));
    }
    // Kubernetes forgets the pod before its containers end, and until then they put everything back.
    if unless_nodeless(cluster::own_agent_pod(world))?.is_some()
        || agent::has_pod_containers(world)?
    {
        let why = format!("the kubelet has yet to stop this node's pod of {NAMESPACE}/{AGENT}");
        return Ok(Plan::default().hold(Reason::Uninstalling.with(why)));
    }
    if let Some(effects) = first_due(world, &LEFTOVERS)? {
        return Ok(Plan::of(effects));
    }
    let withdrawal = report_record(world, world.unit())?.delete();
    if withdrawal.is_none() {
        remember(world, Phase::OtherMachines);
    }
    Ok(Plan::of(withdrawal))
}

/// A machine with no Kubernetes node has nothing in Kubernetes to take away.
fn unless_nodeless<T: Default>(found: Seen<T>) -> Seen<T> {
    match found {
        Err(why) if why.reason == Reason::NoKubernetesNode => Ok(T::default()),
        found => found,
    }
}

/// Each part is read back before the next begins.
fn first_due(world: &World, parts: &[Part]) -> Seen<Option<Vec<Effect>>> {
    let mut plans = parts.iter().map(|part| unless_nodeless(part(world)));
    plans
        .find(|effects| !effects.as_ref().is_ok_and(Vec::is_empty))
        .transpose()
}

/// All that `clear_machine` would do as things stand, for an operator to read.
pub fn everything_here(world: &World) -> Seen<Vec<Effect>> {
    let plans: Seen<Vec<_>> = PROGRAMS
        .iter()
        .chain(&LEFTOVERS)
        .map(|part| unless_nodeless(part(world)))
        .collect();
    Ok(plans?.concat())
}

fn stop_services(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = agent::remove_service(world)?;
    if world.networking() == Networking::Flannel {
        effects.extend(flannel::uninstall(world)?);
    }
    Ok(effects)
}

/// For eBPF, and under the ops charm always, the agent mounts the machine's cgroups in its folder.
/// Deleting that would reach into them.
fn unmount(world: &World) -> Seen<Vec<Effect>> {
    let mounts = world.read_text("/proc/mounts")?.unwrap_or_default();
    let places = mounts
        .lines()
        .rev()
        .filter_map(|line| line.split(' ').nth(1));
    let inside = places.filter(|place| {
        FOLDERS
            .iter()
            .any(|folder| Path::new(place).starts_with(folder))
    });
    Ok(inside
        .map(|place| Effect::Run(Command::new("umount", [place])))
        .collect())
}

/// The standard plugins that Calico's image brings stay, as the principal has them too.
fn files(world: &World) -> Seen<Vec<Effect>> {
    let mut all = Vec::from(FOLDERS.map(PathBuf::from));
    all.extend(agent::PLUGINS.map(|name| Path::new(CNI_BIN_DIR).join(name)));
    if world.networking() == Networking::Flannel {
        all.extend([flannel::ALLOCATIONS, "/run/flannel"].map(PathBuf::from));
    }
    Ok([datastore::remove_files(world)?, world.removals(all)?].concat())
}

/// Left in place, the condition would keep pods off the node under the next CNI.
fn unmark_node(world: &World) -> Seen<Vec<Effect>> {
    let Some(node) = cluster::local_node(world)? else {
        return Ok(Vec::new());
    };
    let mut annotations = Vec::from_iter(node.metadata.annotations.keys().cloned());
    annotations.retain(|name| name.starts_with("projectcalico.org/"));
    let unannotate =
        (!annotations.is_empty()).then(|| Effect::UnannotateNode(node.name().into(), annotations));
    let clear = node
        .has_agents_condition()
        .then(|| Effect::DropNetworkCondition(node.name().into()));
    Ok(unannotate.into_iter().chain(clear).collect())
}
