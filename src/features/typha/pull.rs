//! Finds out with a pod whether Typha's image can be had, before anything depends on it.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1 as core;

use super::deployment_id;
use super::manifests::{self, PULLER};
use crate::calico::manifests::{TYPHA, pod};
use crate::cluster;
use crate::cluster::records::{FailedPull, Fetch, typha_record};
use crate::condition::{Reason, Seen};
use crate::features::registry;
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Kind, ObjectId};
use crate::reactive::Digest;
use crate::world::{Plan, World};

/// Where Typha is needed, an image that could not be had is tried again after this.
const RETRY: SignedDuration = SignedDuration::from_mins(2);
/// A pull that has not ended by then counts as failed.
const PULL_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

pub fn puller_id() -> ObjectId {
    Kind::of::<core::Pod>().named(PULLER)
}

pub fn fetch(world: &World, image: &str) -> Seen<Fetch> {
    if cluster::image_of(world, &deployment_id())?.as_deref() == Some(image) {
        return Ok(Fetch::Done);
    } else if let Some(failed) = typha_record(world)?
        .contents
        .filter(|failed| failed.image == image)
    {
        return Ok(Fetch::Failed(format!("{image}: {}", failed.cause)));
    }
    Ok(
        match puller_of(world, image)?.map(|pod| pulled_by(world, &pod)) {
            Some(Fetch::Done) => Fetch::Done,
            _ => Fetch::Pending,
        },
    )
}

fn puller_of(world: &World, image: &str) -> Seen<Option<Pod>> {
    let is_for_image = |pod: &Pod| pod::is_made_for(pod, &Digest::of(image));
    Ok(world.view(&puller_id())?.filter(is_for_image))
}

fn pulled_by(world: &World, puller: &Pod) -> Fetch {
    let is_late = puller
        .metadata
        .creation_timestamp
        .is_some_and(|then| world.age_of(then) >= PULL_PATIENCE);
    match puller.waiting(TYPHA) {
        Some((pod::PULLED, _)) => Fetch::Done,
        Some((reason, why)) if reason.contains("Image") => Fetch::Failed(why.into()),
        _ if is_late => Fetch::Failed(format!(
            "it was not pulled in {} minutes",
            PULL_PATIENCE.as_mins()
        )),
        _ => Fetch::Pending,
    }
}

/// Brings the puller and the record in step with the image that is lacking, if any. A pod that
/// fails does not stay, since it would turn the control plane's charm to waiting.
pub fn pull(world: &World, image: Option<&str>, is_needed: bool) -> Seen<Plan> {
    let (record, removal) = (typha_record(world)?, cluster::delete(world, &puller_id())?);
    let is_leaving = world
        .view::<Pod>(&puller_id())?
        .is_some_and(|pod| pod.is_being_deleted());
    let (is_there, removal) = (removal.is_some(), removal.filter(|_| !is_leaving));
    let Some(image) = image else {
        return Ok(Plan::of(removal).repair(record.delete()));
    };
    let failed = record
        .contents
        .as_ref()
        .filter(|failed| failed.image == image);
    let failure = |cause: &str| match is_needed {
        true => Reason::TyphaNotReady.with(format!("its image {image} cannot be had: {cause}")),
        false => Reason::NoTypha.with(format!("{image}: {cause}")),
    };
    let plan = Plan::default().note(failed.map(|failed| failure(&failed.cause)));
    let fetching = failed
        .is_none()
        .then(|| Reason::FetchingImages.with("Typha"));
    let is_due = failed.is_none_or(|failed| is_needed && world.age_of(failed.at).abs() >= RETRY);
    Ok(
        match puller_of(world, image)?
            .filter(|_| !is_leaving)
            .map(|pod| pulled_by(world, &pod))
        {
            Some(Fetch::Done) => Plan::of(record.delete()),
            Some(Fetch::Pending) => plan.note(fetching),
            Some(Fetch::Failed(cause)) => {
                let failed = FailedPull {
                    image: image.into(),
                    cause,
                    at: world.now(),
                };
                plan.repair(record.put(&failed)).repair(removal)
            }
            None if is_there || !is_due => plan.repair(removal).note(fetching),
            None => {
                let puller = manifests::puller(&cluster::manifests(world)?, image);
                plan.repair(cluster::apply(
                    world,
                    &registry::with_login(world, vec![puller])?,
                )?)
                .note(fetching)
            }
        },
    )
}
