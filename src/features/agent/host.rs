//! What the agent and the pods need of the machine.

use super::check::{HEALTH_PORT, is_ready};
use super::spec::{find_runtime, loose_rpf_obstacle};
use crate::calico::{ResourceKind, field};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::bgp;
use crate::host::ReadOnly;
use crate::world::World;
use crate::world::systemd::SystemdUnit;

pub fn check_host(world: &World) -> Seen<String> {
    let release = cluster::rollout(world)?.active.release;
    if let Some(obstacle) = loose_rpf_obstacle(world, release)? {
        return Err(Reason::HostUnfit.with(obstacle));
    }
    if !is_ready(world) {
        check_bpf_mount(world)?;
        check_ports(world)?;
    }
    Ok(format!("nothing that {release} needs is missing"))
}

/// The agent mounts the BPF filesystem where it may, so this matters only once that has failed.
fn check_bpf_mount(world: &World) -> Seen<()> {
    let felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    let lacks_mount = |mounts: String| !mounts.contains(" /sys/fs/bpf bpf ");
    match felix.get(field::BPF_ENABLED) == Some(true) && world.read_text("/proc/mounts")?.is_some_and(lacks_mount) {
        true => Err(Reason::HostUnfit.with("bpfEnabled needs the BPF filesystem at /sys/fs/bpf; mount it, or take bpfEnabled out of felix-settings")),
        false => Ok(()),
    }
}

fn check_ports(world: &World) -> Seen<()> {
    let bird = world.networking().is_calico().then_some(bgp::PORT);
    for port in [HEALTH_PORT].into_iter().chain(bird) {
        let sockets = world
            .query(&ReadOnly::tcp_listeners(port))?
            .unwrap_or_default();
        for (name, pid) in sockets.lines().filter_map(holder) {
            let environment = world
                .read_text(format!("/proc/{pid}/environ"))
                .ok()
                .flatten();
            if environment.is_some_and(|all| !is_agents(&all)) {
                return Err(Reason::PortTaken
                    .with(format!("{name} (pid {pid}) listens on TCP port {port}")));
            }
        }
    }
    Ok(())
}

/// Each of the agent's programs is told of its datastore by its container, under any charm.
fn is_agents(environment: &str) -> bool {
    ["ETCD_CA_CERT_FILE=", "DATASTORE_TYPE=kubernetes"]
        .iter()
        .any(|setting| environment.contains(setting))
}

/// The name and the pid of the program in a line of `ss`.
fn holder(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once("users:((\"")?.1.split_once("\",pid=")?;
    Some((name, rest.split(',').next()?))
}

/// It takes a call of systemd, so it is for when something else has shown that pods fail.
pub fn check_runtime(world: &World) -> Seen<String> {
    let Some(name) = find_runtime(world)?.map(|runtime| runtime.service()) else {
        return Ok("there is no containerd or Docker to look at".into());
    };
    let unit = SystemdUnit::named(name);
    // A runtime that came in a snap has a unit of another name.
    match unit.is_running(world)? || unit.property(world, "LoadState")? == "not-found" {
        true => Ok(format!("{name} has not stopped")),
        false => Err(Reason::RuntimeDown.with(format!("{name} is not active"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::manifests::pod::datastore_env;
    use crate::datastore::DatastoreType;

    #[test]
    fn the_agent_is_not_taken_for_another_program_on_either_datastore() {
        for datastore in [DatastoreType::Etcd, DatastoreType::Kubernetes] {
            let variables = datastore_env(datastore).into_iter();
            let text =
                variables.map(|it| format!("{}={}\0", it.name, it.value.unwrap_or_default()));
            assert!(is_agents(&String::from_iter(text)), "{datastore}");
        }
        assert!(!is_agents("HOME=/root\0"));
    }
}
