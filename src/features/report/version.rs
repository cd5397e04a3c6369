//! The workload version that `juju status` shows.

use crate::calico::Release;
use crate::calico::manifests::AGENT;
use crate::cluster;
use crate::condition::Seen;
use crate::features::flannel;
use crate::flavor::Networking;
use crate::world::{Effect, Plan, World};

/// The version that runs here, which during a rollout is not yet the one asked for.
pub fn publish_version(world: &World) -> Seen<Plan> {
    let running = match cluster::agent_service(world)? {
        Some(service) => service.release(),
        None => {
            cluster::own_agent_pod(world)?.and_then(|pod| Release::of_image(pod.image_of(AGENT)?))
        }
    };
    let release = match running {
        Some(release) => release.to_string(),
        None => cluster::manifests(world)?.release.to_string(),
    };
    let flanneld = match world.networking() {
        Networking::Calico => None,
        Networking::Flannel => flannel::flanneld_at(world, flannel::service::PROGRAM)?,
    };
    let version = match flanneld {
        Some((flannel, _)) => format!("{flannel}/{}", release.trim_start_matches('v')),
        None => release,
    };
    Ok(Plan::for_inputs(&version).once([Effect::SetWorkloadVersion(version)]))
}
