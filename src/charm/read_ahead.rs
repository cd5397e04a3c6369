//! Starts side by side the reads that nearly every look at the world needs.
//!
//! It only saves time. What fails here is read again, and fails, where it is needed.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::calico::manifests::settings::{CONFIG_MAP, ETCD_SECRET};
use crate::calico::manifests::{CONTROLLER, PULLER, ownership_selector};
use crate::cluster;
use crate::condition::Seen;
use crate::datastore::DatastoreType;
use crate::features::{bgp, proof, registry, timer, typha};
use crate::kubernetes::Kind;
use crate::world::{Until, World};

pub fn read_ahead(world: &World) {
    let _ = world.cached(Until::HookEnds, |world| {
        timer::ask_ahead(world);
        let _ = leaders_objects(world);
        cluster::read_ahead(world);
        Ok(())
    });
}

fn leaders_objects(world: &World) -> Seen<()> {
    if !world.is_leader()? {
        return Ok(());
    }
    let mut named = vec![
        cluster::daemon_set_id(),
        cluster::controller_id(),
        proof::policy_id(),
        registry::secret_id(),
        Kind::of::<ConfigMap>().named(CONFIG_MAP),
        Kind::of::<DaemonSet>().named(PULLER),
        Kind::of::<Node>().named(&cluster::likely_node_name(world)?),
        Kind::of::<PodDisruptionBudget>().named(CONTROLLER),
        Kind::of::<Secret>().named(ETCD_SECRET),
        Kind::of::<Secret>().named(bgp::PASSWORD_SECRET),
    ];
    let mut kinds = vec![
        Kind::of::<ServiceAccount>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<ClusterRoleBinding>(),
    ];
    if world.likely_datastore() == DatastoreType::Kubernetes {
        named.extend(typha::usual_reads());
        kinds.push(Kind::of::<CustomResourceDefinition>());
    }
    world.read_objects_ahead(named, &kinds, &ownership_selector(world.application()))
}
