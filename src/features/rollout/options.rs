//! The pace of a rollout, and whether the cluster can go to the release that is asked for.

use crate::calico::Release;
use crate::cluster::records::rollout_record;
use crate::cluster::{self, Operation};
use crate::condition::Seen;
use crate::config::{ImageOptions, Problem, Reader, text};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub pause: Pause,
    /// Nodes to a turn, after the first.
    pub batch: usize,
}

/// After which turns an operator must say to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    None,
    First,
    All,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let batch = |text: &str| text::number(text, 1..=1000);
        Ok(Self {
            pause: reader.read("pause-after-unit-refresh", pause)?,
            batch: reader.read_or("refresh-batch-size", "1", batch)?,
        })
    }
}

fn pause(text: &str) -> Result<Pause, String> {
    match text::fold(text).as_str() {
        "none" | "" => Ok(Pause::None),
        "first" => Ok(Pause::First),
        "all" => Ok(Pause::All),
        _ => Err(text::quote(text) + " is not a choice; use none, first or all"),
    }
}

pub fn validate(world: &World, images: &ImageOptions) -> Seen<Option<Problem>> {
    let pinned = images.node.as_deref().and_then(Release::of_image);
    let option = match (images.release, pinned) {
        (Some(release), Some(pinned)) if pinned != release => {
            let text = format!("it is {pinned}, and release is {release}; clear one");
            return Ok(Some(Problem::new("calico-node-image", text)));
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
    Ok(refusal.map(|cause| Problem::new(option, cause)))
}
