//! The CRDs of the Kubernetes datastore. Only a full removal deletes one, as that deletes its objects.

use crate::calico::Release;
use crate::calico::crd::{CustomKind, KINDS, definition};
use crate::calico::manifests;
use crate::cluster;
use crate::cluster::records::rollout_record;
use crate::condition::{Reason, Seen};
use crate::datastore::DatastoreType;
use crate::world::{Plan, World};

/// Those that run or are about to. Before one is chosen, the charm needs what all have.
fn releases(world: &World) -> Seen<Vec<Release>> {
    let Some(rollout) = rollout_record(world)?.contents else {
        return Ok(vec![Release::FIRST_ON_KUBERNETES]);
    };
    let stages = rollout
        .finished
        .iter()
        .chain([&rollout.active, rollout.coming()]);
    Ok(stages.map(|stage| stage.release).collect())
}

fn kinds_of(releases: &[Release]) -> impl Iterator<Item = &'static CustomKind> {
    KINDS
        .iter()
        .filter(|kind| releases.iter().any(|release| kind.is_used_by(*release)))
}

pub fn deploy_crds(world: &World) -> Seen<Plan> {
    if !world.placement()?.involves(DatastoreType::Kubernetes) {
        return Ok(Plan::default());
    }
    let (releases, kubernetes) = (releases(world)?, world.kubernetes_minor()?);
    let newest = releases
        .iter()
        .copied()
        .max()
        .unwrap_or(Release::FIRST_ON_KUBERNETES);
    let has_record = rollout_record(world)?.contents.is_some();
    let mut objects = Vec::new();
    for kind in kinds_of(&releases) {
        // With the record lost, a CRD that is there may be for a later release.
        let live = world.object(&definition::id(kind))?;
        if live.is_none_or(|live| has_record && definition::is_generated(&live)) {
            let metadata = manifests::labelled(world.application(), &kind.full_name());
            objects.push(definition::object(kind, metadata, newest, kubernetes));
        }
    }
    Ok(Plan::of(cluster::apply(world, &objects)?))
}

/// An error unless every kind that the cluster's releases use is served, if Kubernetes is involved.
pub fn require_crds(world: &World) -> Seen<()> {
    if world.placement()?.involves(DatastoreType::Kubernetes) {
        for kind in kinds_of(&releases(world)?) {
            let live = world.object(&definition::id(kind))?;
            let live = live.filter(|live| live["metadata"]["deletionTimestamp"].is_null());
            live.ok_or_else(|| Reason::MissingCrd.with(kind.full_name()))?;
        }
    }
    Ok(())
}
