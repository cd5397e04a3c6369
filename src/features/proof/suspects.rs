//! Faults that change no file and no object, and that take a request to find.

use k8s_openapi::api::core::v1::Pod;

use crate::calico::cni::KUBECONFIG;
use crate::cluster::PROBE_NAMESPACE;
use crate::condition::{Condition, Reason, Seen};
use crate::features::cni;
use crate::kubernetes::Kind;
use crate::remote::Fault;
use crate::secret::Secret;
use crate::world::World;

pub(super) fn suspects(world: &World) -> Seen<Vec<Condition>> {
    // With authentication on, etcd may tell its status only to its root user.
    let alarms = world.etcd_alarms().unwrap_or_default();
    let alarm = alarms
        .first()
        .map(|name| Reason::EtcdAlarm.with(format!("its alarm {name} is raised")));
    let access = kubeconfig_fault(world)?.map(|fault| {
        let why = format!("the CNI plugin cannot read pods with {KUBECONFIG}: {fault}");
        Reason::PodsGetNoNetwork.with(why)
    });
    Ok(alarm.into_iter().chain(access).collect())
}

/// What happens to the plugin when it fetches a pod, if it has a kubeconfig of its own.
pub(super) fn kubeconfig_fault(world: &World) -> Seen<Option<Fault>> {
    let is_used = cni::needs(world)?.is_ok_and(|needs| needs.files.contains(&KUBECONFIG.into()));
    let Some(text) = world.read_text(KUBECONFIG)?.filter(|_| is_used) else {
        return Ok(None);
    };
    let any_pod = Kind::of::<Pod>().named("none").within(PROBE_NAMESPACE);
    world.fault_with(&Secret::new(text), &any_pod)
}
