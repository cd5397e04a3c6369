//! Checks of this machine.

use std::path::Path;

use super::{Condition, Reason, Seen, workloads};
use crate::calico::cni::conf_file;
use crate::calico::felix;
use crate::calico::resource::Kind;
use crate::flavor::Flavor;
use crate::host::paths::CNI_CONFIG_DIR;
use crate::world::World;

/// The other of the two charms, if it was here first. They use the same files, service and keys.
pub fn other_owner(world: &World) -> Option<Condition> {
    let (ours, theirs) = (world.flavor(), world.flavor().other());
    let has_file = |flavor: Flavor| {
        world.has_file(Path::new(CNI_CONFIG_DIR).join(conf_file(flavor))) == Ok(true)
    };

    if has_file(theirs) && !has_file(ours) {
        let file = conf_file(theirs);
        Some(Reason::OtherCharm.with(format!("{theirs} has {CNI_CONFIG_DIR}/{file}")))
    } else {
        let is_theirs = world.rollout().is_ok_and(|rollout| rollout.charm == theirs);
        is_theirs.then(|| Reason::OtherCharm.with(format!("{theirs} uses this etcd")))
    }
}

/// The container runtime uses the first configuration by name, and no other.
pub fn cni(world: &World) -> Seen<String> {
    if let Some(owner) = other_owner(world) {
        return Err(owner);
    }
    let mut names = world.list_files(CNI_CONFIG_DIR)?;
    names.retain(|name| {
        [".conf", ".conflist", ".json"]
            .iter()
            .any(|end| name.ends_with(end))
    });
    for name in names {
        let path = Path::new(CNI_CONFIG_DIR).join(name);
        // The principal's link to the default configuration may point at nothing yet.
        let Some(text) = world.read_text(&path)? else {
            continue;
        };
        // Multus hands the pod's first interface on to the next configuration.
        if text.contains("\"multus") {
            continue;
        }
        // Both charms use Calico's plugin, each with its own source of addresses.
        let ipam = if world.flavor().is_calico() {
            "calico-ipam"
        } else {
            "host-local"
        };
        let is_ours = path.ends_with(conf_file(world.flavor()))
            || (text.contains("\"calico\"") && text.contains(ipam));
        let in_use = format!("{} is the configuration in use", path.display());
        return match is_ours {
            true => Ok(in_use),
            false => Err(Reason::OtherCni.with(in_use)),
        };
    }
    Ok(format!(
        "{CNI_CONFIG_DIR} holds no other plugin's configuration"
    ))
}

pub fn prerequisites(world: &World) -> Seen<String> {
    let release = world.rollout()?.active.release;
    if let Some(obstacle) = world.loose_rpf_obstacle(release)? {
        return Err(Reason::HostUnfit.with(obstacle));
    }
    // The agent mounts it where it may, so its absence matters only once that has failed.
    let lacks_bpf = !workloads::agent_is_ready(world)
        && felix::uses_bpf(&world.calico_global(Kind::FelixConfiguration)?)
        && world
            .read_text("/proc/mounts")?
            .is_some_and(|mounts| !mounts.contains(" /sys/fs/bpf bpf "));
    if lacks_bpf {
        return Err(Reason::HostUnfit.with(
            "bpfEnabled needs the BPF filesystem at /sys/fs/bpf; mount it, or take bpfEnabled out of felix-settings",
        ));
    }
    Ok(format!("nothing that {release} needs is missing"))
}
