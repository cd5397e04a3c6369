//! The `cni` relation, and whether it is Calico that gives this node's new pods their network.

mod files;

use std::path::Path;

pub use files::{DEFAULT_MTU, Defect, check_files, check_mtus, defect, needs, pod_mtu};

use crate::calico::cni::{KUBECONFIG, TLS_DIR, conf_file, conf_path};
use crate::cluster::{self, pods};
use crate::condition::{Condition, Reason, Seen};
use crate::config::PodNetwork;
use crate::flavor::{Flavor, Networking};
use crate::juju::Bag;
use crate::paths::CNI_CONFIG_DIR;
use crate::world::{Effect, Plan, Until, World};

/// Each costs a request, and a fault of the network shows in any of them.
const PODS_LOOKED_INTO: usize = 5;

pub struct RefusedPod {
    pub path: String,
    pub cause: String,
}

/// The principal writes no kubeconfig until it has this data, so that waits for nothing else.
pub fn publish(world: &World) -> Seen<Plan> {
    let bag = Bag::from([
        ("cidr".into(), world.options::<PodNetwork>()?.cluster_cidr()),
        ("cni-conf-file".into(), conf_file(world.networking()).into()),
    ]);
    let relations = world.cni_relations()?.iter();
    Ok(Plan::for_inputs(&bag).repair(relations.filter_map(|relation| relation.publish(&bag))))
}

/// What the agent's installer wrote, but for the plugins.
pub fn remove_files(world: &World) -> Seen<Vec<Effect>> {
    let mut all = vec![
        conf_path(world.networking()),
        KUBECONFIG.into(),
        TLS_DIR.into(),
    ];
    all.retain(|path| world.has_file(path) != Ok(false));
    Ok(all.into_iter().map(Effect::RemoveFile).collect())
}

/// The other of the two charms, if it was here first. They use the same files, service and keys.
pub fn other_owner(world: &World) -> Option<Condition> {
    let (ours, theirs) = (world.flavor(), world.flavor().other());
    let has_file = |charm: Flavor| world.has_file(conf_path(charm.networking())) == Ok(true);
    let evidence = if has_file(theirs) && !has_file(ours) {
        format!("{theirs} has {}", conf_path(theirs.networking()).display())
    } else if cluster::rollout(world).is_ok_and(|rollout| rollout.charm == theirs) {
        format!("{theirs} uses this etcd")
    } else {
        return None;
    };
    Some(Reason::OtherCharm.with(evidence))
}

/// The container runtime uses the first configuration by name, and no other.
pub fn check_configuration(world: &World) -> Seen<String> {
    if let Some(owner) = other_owner(world) {
        return Err(owner);
    }
    // Both charms use Calico's plugin, each with its own source of addresses.
    let ipam = match world.networking() {
        Networking::Calico => "calico-ipam",
        Networking::Flannel => "host-local",
    };
    let mut names = world.list_files(CNI_CONFIG_DIR)?;
    let endings = [".conf", ".conflist", ".json"];
    names.retain(|name| endings.iter().any(|end| name.ends_with(end)));
    for name in names {
        let path = Path::new(CNI_CONFIG_DIR).join(&name);
        // The principal's link to the default configuration may point at nothing yet. Multus hands
        // the pod's first interface on to the next configuration.
        let Some(text) = world
            .read_text(&path)?
            .filter(|text| !text.contains("\"multus"))
        else {
            continue;
        };
        let uses_calico = text.contains("\"calico\"") && text.contains(ipam);
        let in_use = format!("{} is the configuration in use", path.display());
        return match name == conf_file(world.networking()) || uses_calico {
            true => Ok(in_use),
            false => Err(Reason::OtherCni.with(in_use)),
        };
    }
    Ok(format!(
        "{CNI_CONFIG_DIR} holds no other plugin's configuration"
    ))
}

/// A pod that the kubelet has refused a network, with the cause. One that has started or gone is
/// not listed, so its old events do not count.
pub fn refused_pod(world: &World) -> Seen<Option<&RefusedPod>> {
    let find = |world: &World| {
        let mut waiting =
            Vec::from_iter(cluster::pods_here(world)?.filter(|pod| pod.lacks_sandbox()));
        // The newest first: those that have waited long may be stuck on something else.
        waiting.sort_by_key(|pod| std::cmp::Reverse(pod.metadata.creation_timestamp));
        for pod in waiting.iter().take(PODS_LOOKED_INTO) {
            if let Some(cause) = pods::network_failure(&pods::warnings_about(world, &pod.metadata)?)
            {
                return Ok(Some(RefusedPod {
                    path: pod.path(),
                    cause: cause.into(),
                }));
            }
        }
        Ok(None)
    };
    Ok(world.cached(Until::KubernetesChanges, find)?.as_ref())
}
