//! Whether Flannel can carry this node's pods. Canal alone asks.

use std::net::IpAddr;
use std::path::Path;

use super::{Reason, Seen, name_some};
use crate::calico::cni;
use crate::host::paths;
use crate::kubernetes::views::Pod;
use crate::world::World;

/// flanneld runs, and its lease, its file, its device and the CNI file agree. Gives the words of a
/// healthy status, which people's scripts look for.
pub fn network(world: &World) -> Seen<String> {
    let file = world.working_subnet()?;
    if world.local_node()?.is_some() {
        let path = Path::new(paths::CNI_CONFIG_DIR).join(cni::CANAL_CONF_FILE);
        let given = world.read_file(&path)?.as_deref().and_then(cni::subnet_in);
        if given != Some(file.subnet()) {
            let why = format!("{} does not have {} yet", path.display(), file.subnet());
            return Err(Reason::FlannelNotReady.with(why));
        }
    }
    // It has neither BIRD nor a health port, so only its container can be seen to run.
    if world.old_agent()?.is_some() {
        let why = "it is still the earlier charm's, which cannot say whether it is ready";
        return Err(Reason::AgentNotReady.with(why));
    }
    Ok(format!("Flannel subnet {}", file.gateway))
}

/// Pods that kept an address which this node has lost. No other node routes it here.
pub fn stranded_pods(world: &World) -> Seen<String> {
    let Ok((file, _)) = world.own_subnet() else {
        return Ok("this node has no subnet to compare with".into());
    };
    let subnet = file.subnet();
    let is_outside = |address| matches!(address, IpAddr::V4(address) if !subnet.contains(&address));
    let pods = world.pods_here()?;
    let stranded = Vec::from_iter(
        pods.iter()
            .filter(|pod| pod.addresses().any(is_outside))
            .map(Pod::path),
    );
    match stranded.is_empty() {
        true => Ok(format!("no pod here has an address outside {subnet}")),
        false => {
            Err(Reason::PodsStranded.with(format!("{} (not in {subnet})", name_some(&stranded))))
        }
    }
}
