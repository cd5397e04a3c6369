//! Calico's CNI plugins and their file. A pod's installer writes them; beside a service, the charm.

use std::path::{Path, PathBuf};

use crate::calico::{Release, cni};
use crate::cluster::{self, records::Rollout};
use crate::condition::{Condition, Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::DatastoreType;
use crate::flavor::Networking;
use crate::host::{ReadOnly, Stat};
use crate::metadata::CALICO_RESOURCE;
use crate::paths::{CNI_BIN_DIR, CNI_CONFIG_DIR};
use crate::world::{Effect, Plan, World};

pub const PLUGINS: [&str; 2] = ["calico", "calico-ipam"];

pub fn plugin_path(name: &str) -> PathBuf {
    Path::new(CNI_BIN_DIR).join(name)
}

pub fn has_cni_plugins(world: &World) -> Seen<bool> {
    let [plugin, ipam] = PLUGINS.map(plugin_path);
    Ok(world.has_file(plugin)? && world.has_file(ipam)?)
}

/// Installs the plugins once our own service runs: they and the agent must be of one generation.
pub fn install_cni(world: &World) -> Seen<Plan> {
    let rollout = cluster::rollout(world)?;
    if cluster::local_node(world)?.is_none()
        || !cluster::agent_service(world)?.is_some_and(|agent| agent.is_ours)
    {
        return Ok(Plan::default());
    }
    let (archive, stat) = resource_with_plugins(world)?.unzip();
    let unpack = |name: &&str| {
        Some(Effect::Unpack {
            resource: CALICO_RESOURCE,
            archive: archive.clone()?,
            to: plugin_path(name),
        })
    };
    let plugins = Vec::from_iter(PLUGINS.iter().filter_map(unpack));
    let (plan, conflist) = (Plan::for_inputs(&stat), write_conflist(world, &rollout)?);
    let cure = "attach a calico resource with the CNI plugins";
    Ok(match has_cni_plugins(world)? {
        // A resource that holds only calicoctl leaves those that are installed.
        true => plan.repair(conflist).once(plugins),
        false if plugins.is_empty() => plan.hold(Reason::ImageUnavailable.with(cure)),
        false => plan.repair(plugins).repair(conflist),
    })
}

/// Calico's plugin works with a later agent, but upstream does not test that, and it gets no fixes.
pub fn plugin_differs(world: &World) -> Seen<Option<Condition>> {
    let path = plugin_path(PLUGINS[0]);
    let ours = cluster::agent_service(world)?.filter(|service| service.is_ours);
    let agent = ours.and_then(|service| service.release());
    let Some((agent, stat)) = agent.zip(world.stat(&path)?) else {
        return Ok(None);
    };
    let plugin: Option<Release> = world.about_file("cni-plugin-release", &stat, || {
        let printed = world.query(&ReadOnly::about(&path.to_string_lossy(), "-v"))?;
        Ok(printed
            .ok()
            .and_then(|text| text.trim().split('-').next()?.parse().ok()))
    })?;
    let is_in_use = || cluster::local_node(world).is_ok_and(|node| node.is_some());
    let other = plugin.filter(|plugin| plugin.minor != agent.minor && is_in_use());
    Ok(other
        .map(|plugin| Reason::PluginDiffers.with(format!("it is {plugin}, and the agent {agent}"))))
}

/// Writes nothing under Flannel, whose file follows the node's lease.
fn write_conflist(world: &World, rollout: &Rollout) -> Seen<Vec<Effect>> {
    if !world.networking().is_calico() {
        return Ok(Vec::new());
    }
    let network = world.options::<PodNetwork>()?;
    let conflist = cni::Conflist {
        origin: rollout.origin,
        release: rollout.active.release,
        assigned: &network.families(),
        mtu: network.pod_mtu,
        datastore: DatastoreType::Etcd,
        names_node: false,
    };
    let endpoints = world.etcd_access()?.connection_string();
    let text = conflist.render(&cni::Places::on_host(&endpoints));
    let write = world.ensure_file(cni::conf_path(Networking::Calico), text, 0o644)?;
    // The first charms wrote this file, which sorts before ours.
    let shadowing = world.removals([Path::new(CNI_CONFIG_DIR).join("10-calico.conf")])?;
    Ok(write.into_iter().chain(shadowing).collect())
}

/// The plugins of an earlier Calico 3 go on working. Calico 2's do not.
pub(super) fn can_have_cni_plugins(world: &World) -> Seen<bool> {
    let is_on_calico_2 = cluster::old_agent_service(world)?.is_some_and(|old| old.is_calico_2());
    if !is_on_calico_2 && has_cni_plugins(world)? {
        return Ok(true);
    }
    let Some((path, _)) = resource_with_plugins(world)? else {
        return Ok(false);
    };
    // The resource that Calico 2 was deployed with survives a refresh.
    let attached = world.program_in(&path, PLUGINS[0])?.ok();
    Ok(attached.map(|program| program.checksum) != world.checksum(&plugin_path(PLUGINS[0]))?)
}

/// `None` also for a Juju resource that holds only calicoctl.
fn resource_with_plugins(world: &World) -> Seen<Option<(PathBuf, Stat)>> {
    let Some((path, stat)) = world.juju_resource(CALICO_RESOURCE)? else {
        return Ok(None);
    };
    let holds_them = world.about_file("cni-plugins", &stat, || {
        let holds = |name| Seen::Ok(world.program_in(&path, name)?.is_ok());
        Ok(holds(PLUGINS[0])? && holds(PLUGINS[1])?)
    })?;
    Ok(holds_them.then_some((path, stat)))
}
