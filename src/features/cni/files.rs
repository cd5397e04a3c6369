//! The CNI file on this machine, and the plugins and files that it names.

use std::path::PathBuf;

use crate::calico::cni::{Needs, conf_path};
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::agent;
use crate::paths::{CALICO_MTU, CALICO_NODE_NAME};
use crate::words::name_some;
use crate::world::World;

/// What Calico's plugin gives a pod if nothing says otherwise.
pub const DEFAULT_MTU: u32 = 1500;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("{0} is missing")]
    Missing(PathBuf),
    #[error("{0} is empty")]
    Empty(PathBuf),
    #[error("{0} is not executable")]
    NotExecutable(PathBuf),
    #[error("{0} is no CNI configuration: {1}")]
    Garbled(PathBuf, String),
}

impl Defect {
    pub fn path(&self) -> &PathBuf {
        let (Self::Missing(path)
        | Self::Empty(path)
        | Self::NotExecutable(path)
        | Self::Garbled(path, _)) = self;
        path
    }
}

pub fn needs(world: &World) -> Seen<Result<Needs, Defect>> {
    let path = conf_path(world.networking());
    Ok(match world.read_file(&path)? {
        None => Err(Defect::Missing(path)),
        Some(text) if text.is_empty() => Err(Defect::Empty(path)),
        Some(text) => Needs::of(&text).map_err(|why| Defect::Garbled(path, why)),
    })
}

/// The first thing that the runtime or a plugin would stumble over. The files come with the agent,
/// so there is none until that is ready. Nor is an earlier charm's service held to our names.
pub fn defect(world: &World) -> Seen<Option<Defect>> {
    let is_due = cluster::local_node(world)?.is_some()
        && cluster::old_agent_service(world)?.is_none()
        && agent::is_ready(world);
    if !is_due {
        return Ok(None);
    }
    let needs = match needs(world)? {
        Ok(needs) => needs,
        Err(defect) => return Ok(Some(defect)),
    };
    let plugins = needs
        .plugins
        .iter()
        .map(|name| (agent::plugin_path(name), true));
    let files = needs.files.into_iter().chain([CALICO_NODE_NAME.into()]);
    for (path, is_program) in plugins.chain(files.map(|path| (path, false))) {
        return Ok(Some(match world.stat(&path)? {
            None => Defect::Missing(path),
            Some(stat) if stat.size == 0 => Defect::Empty(path),
            Some(stat) if is_program && stat.mode & 0o111 == 0 => Defect::NotExecutable(path),
            Some(_) => continue,
        }));
    }
    Ok(None)
}

pub fn check_files(world: &World) -> Seen<String> {
    match defect(world)? {
        Some(defect) => Err(Reason::PodsGetNoNetwork.with(defect)),
        None => Ok("no plugin or file that the CNI configuration names is lacking".into()),
    }
}

fn number_in(world: &World, path: &str) -> Seen<Option<u32>> {
    Ok(world
        .read_text(path)?
        .and_then(|text| text.trim().parse().ok()))
}

/// What a new pod would get.
pub fn pod_mtu(world: &World) -> Seen<Option<u32>> {
    let configured = needs(world)?.ok().and_then(|needs| needs.mtu);
    Ok(configured.or(number_in(world, CALICO_MTU)?))
}

pub fn check_mtus(world: &World) -> Seen<String> {
    let Some(wanted) = pod_mtu(world)? else {
        return Ok(format!(
            "pods get the plugin's default MTU of {DEFAULT_MTU}"
        ));
    };
    let mut larger = Vec::new();
    for pod in cluster::pods_here(world)? {
        let mtu = number_in(
            world,
            &format!("/sys/class/net/{}/mtu", pod.host_interface()),
        )?;
        larger.extend(
            mtu.filter(|mtu| *mtu > wanted)
                .map(|mtu| format!("{} ({mtu})", pod.path())),
        );
    }
    match name_some(larger) {
        pods if pods.is_empty() => Ok(format!("no pod here has an MTU above {wanted}")),
        pods => Err(Reason::PodsKeepOldMtu.with(format!("{pods}; new pods get {wanted}"))),
    }
}
