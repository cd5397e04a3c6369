//! The leader's part: first the workloads, and once every machine is clear all else that is shared.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret, Service, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use serde_json::Value;

use super::phase::{Phase, announce, phase};
use crate::calico::crd::{self, KINDS, definition};
use crate::calico::manifests::CONTROLLER;
use crate::cluster::records::datastore_record;
use crate::cluster::{self, PROBE_NAMESPACE};
use crate::condition::{Reason, Seen};
use crate::datastore::{CALICO, DatastoreType, Purge, RECORDS, Write};
use crate::features::typha;
use crate::flavor::Networking;
use crate::kubernetes::views::{self, Named};
use crate::kubernetes::{APPLICATION_LABEL, Kind, ObjectId, Query};
use crate::words::name_some;
use crate::world::{Effect, PLACEMENT, Plan, ROLLOUT, World};

const FLANNEL_KEYS: &str = "/coreos.com/network/";

pub fn remove_shared(world: &World) -> Seen<Plan> {
    Ok(match phase(world) {
        None | Some(Phase::Done) => Plan::default(),
        Some(Phase::Machines | Phase::OtherMachines) => match workloads(world)? {
            effects if !effects.is_empty() => Plan::of(effects),
            _ => match laggards(world)? {
                Some(why) => Plan::default().hold(Reason::Uninstalling.with(why)),
                None => Plan::of([announce(Phase::Cluster)]),
            },
        },
        Some(Phase::Cluster) => match the_rest(world)? {
            effects if effects.is_empty() => Plan::of([announce(Phase::Done)]),
            effects => Plan::of(effects),
        },
    })
}

/// All that `remove_shared` would do as things stand, for an operator to read.
pub fn everything_shared(world: &World) -> Seen<Vec<Effect>> {
    Ok([workloads(world)?, the_rest(world)?].concat())
}

/// A unit's report goes last, and a controller that still runs would write to the datastore again.
fn laggards(world: &World) -> Seen<Option<String>> {
    let (units, mut reports) = (world.all_units()?, cluster::reports(world)?);
    reports.retain(|report| units.contains(&report.unit));
    if !reports.is_empty() {
        return Ok(Some(format!(
            "waiting for {}",
            name_some(reports.iter().map(|it| &it.unit))
        )));
    }
    let controllers: Vec<views::Pod> = world.list(&cluster::pods_of(CONTROLLER))?;
    // One that is past the time of its deletion is on a node that has gone.
    let may_run = |pod: &&views::Pod| {
        pod.metadata
            .deletion_timestamp
            .is_none_or(|end| end > world.now())
    };
    Ok(controllers
        .iter()
        .find(may_run)
        .map(|pod| format!("waiting for pod {} to stop", pod.path())))
}

/// Whether this application's charm may delete it, and nothing is deleting it yet.
fn is_to_go(world: &World, live: &Value) -> bool {
    let (metadata, application) = (&live["metadata"], world.application());
    cluster::is_marked(live)
        && metadata["labels"][APPLICATION_LABEL]
            .as_str()
            .is_none_or(|owner| owner == application)
        && metadata["deletionTimestamp"].is_null()
}

fn delete_all_of(world: &World, kinds: &[Kind]) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for &kind in kinds {
        let mut all: Vec<Value> = world.list(&Query::all(kind))?;
        all.retain(|live| is_to_go(world, live));
        let names = all
            .iter()
            .filter_map(|live| live["metadata"]["name"].as_str());
        effects.extend(names.map(|name| Effect::DeleteObject(kind.named(name))));
    }
    Ok(effects)
}

fn delete(world: &World, id: ObjectId) -> Seen<Option<Effect>> {
    let is_ours = world
        .object(&id)?
        .is_some_and(|live| is_to_go(world, &live));
    Ok(is_ours.then_some(Effect::DeleteObject(id)))
}

fn workloads(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = delete_all_of(world, &[Kind::of::<DaemonSet>(), Kind::of::<Deployment>()])?;
    effects.extend(delete(
        world,
        Kind::of::<Pod>().named(typha::manifests::PULLER),
    )?);
    Ok(effects)
}

fn the_rest(world: &World) -> Seen<Vec<Effect>> {
    let kinds = [
        Kind::of::<PodDisruptionBudget>(),
        Kind::of::<Service>(),
        Kind::of::<ConfigMap>(),
        Kind::of::<Secret>(),
        Kind::of::<RoleBinding>(),
        Kind::of::<Role>(),
        Kind::of::<ClusterRoleBinding>(),
        Kind::of::<ClusterRole>(),
        Kind::of::<ServiceAccount>(),
    ];
    let mut effects = delete_all_of(world, &kinds)?;
    effects.extend(delete(
        world,
        Kind::of::<Namespace>().named(PROBE_NAMESPACE),
    )?);
    if world.networking().is_calico() {
        effects.extend(data_in_kubernetes(world)?);
    }
    effects.extend(data_in_etcd(world)?);
    Ok(effects)
}

/// A CRD takes its objects with it. Kubernetes' admin policies are not Calico's, so a CRD that
/// holds any stays.
fn data_in_kubernetes(world: &World) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for kind in KINDS {
        let id = definition::id(kind);
        let is_ours = world
            .object(&id)?
            .is_some_and(|live| definition::is_generated(&live) && is_to_go(world, &live));
        if is_ours
            && (kind.group() == crd::GROUP
                || world.list::<Named>(&Query::all(kind.kind))?.is_empty())
        {
            effects.push(Effect::DeleteObject(id));
        }
    }
    let records = world
        .read_together(DatastoreType::Kubernetes, &[RECORDS])?
        .entries
        .into_values();
    let deletions = Vec::from_iter(records.map(|entry| Write {
        key: entry.key,
        value: None,
        if_revision: entry.revision,
    }));
    effects.extend(
        (!deletions.is_empty()).then_some(Effect::WriteTo(DatastoreType::Kubernetes, deletions)),
    );
    Ok(effects)
}

/// After a move etcd still holds a copy, and its record says so. Without that, the data in an etcd
/// that is not in use is another cluster's. The records go last.
fn data_in_etcd(world: &World) -> Seen<Vec<Effect>> {
    let record = |key| match world.entry_in(DatastoreType::Etcd, key) {
        Err(why) if why.reason == Reason::NoEtcdRelation => Ok(None),
        found => found,
    };
    let Some(record) = record(ROLLOUT)?.or(record(PLACEMENT)?) else {
        return Ok(Vec::new());
    };
    // The other datastore's records may have gone, so leader-data has to say which was in use.
    let stored = || datastore_record(world, DatastoreType::Etcd).map(|stored| stored.contents);
    if world.likely_datastore() == DatastoreType::Kubernetes
        && stored()?.is_none_or(|record| record.in_use == DatastoreType::Etcd)
    {
        return Ok(Vec::new());
    }
    let of_flannel = (world.networking() == Networking::Flannel).then_some(FLANNEL_KEYS);
    let purge = |prefix| {
        Effect::Purge(Purge {
            prefix,
            if_key: record.key.clone(),
            if_revision: record.revision,
        })
    };
    Ok([CALICO]
        .into_iter()
        .chain(of_flannel)
        .chain([RECORDS])
        .map(purge)
        .collect())
}
