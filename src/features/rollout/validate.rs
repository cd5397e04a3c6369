//! What speaks against the release that is asked for, or against the registry of its images.

use crate::calico::Release;
use crate::cluster::records::rollout_record;
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{ImageOptions, Problem, Registry};
use crate::world::{Sections, World};

pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    let images = proposed.get::<ImageOptions>()?;
    let pinned = images.node.as_deref().and_then(Release::of_image);
    let option = match (images.release, pinned) {
        (Some(release), Some(pinned)) if pinned != release => {
            let text = format!("it is {pinned}, and release is {release}; clear one");
            return Ok(Some(Problem::new("calico-node-image", text).into()));
        }
        (Some(_), _) => "release",
        (None, _) => "calico-node-image",
    };
    let Some(asked) = images.asked_release() else {
        return Ok(None);
    };
    // The principal may be waiting for the pod range before it starts the API server.
    let path = match cluster::upgrade_path(world) {
        Err(_) if rollout_record(world)?.contents.is_none() => return Ok(None),
        path => path?,
    };
    // A takeover refuses another release in its own words, and needs the options in force for that.
    let is_takeover = || Operation::Takeover.is_under_way(world) == Ok(true);
    let refusal = path.check(asked).err().filter(|_| !is_takeover());
    Ok(refusal.map(|cause| Problem::new(option, cause).into()))
}

pub fn check_registry(world: &World) -> Option<Condition> {
    let stage = cluster::rollout(world).ok()?.active;
    let images = stage.images_in_use(world.flavor()).into_iter();
    let is_retiring = images
        .filter_map(Registry::of_image)
        .any(|registry| registry.is_retiring());
    is_retiring.then(|| Reason::RegistryRetiring.into())
}
