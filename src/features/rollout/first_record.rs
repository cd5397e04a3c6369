//! The rollout record of a cluster that has none: a new cluster, or one whose record was lost.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::calico::Release;
use crate::calico::cni::Origin;
use crate::calico::manifests::settings::CONFIG_MAP;
use crate::calico::manifests::{AGENT, release_in_labels};
use crate::calico::stage::Stage;
use crate::cluster;
use crate::cluster::records::{Progress, Rollout};
use crate::condition::{Reason, Seen};
use crate::config::ImageOptions;
use crate::datastore::Access;
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Kind, Object};
use crate::world::World;

pub fn for_new_cluster(world: &World) -> Seen<Rollout> {
    let asked = world.options::<ImageOptions>()?.asked_release();
    let goal = cluster::upgrade_path(world)?.goal(asked);
    let stage = cluster::image_sources(world)?.stage(goal);
    starting(world, stage, Origin::OpsOrLater)
}

/// The record of a cluster whose agents are yet to be started at this stage.
pub fn starting(world: &World, active: Stage, origin: Origin) -> Seen<Rollout> {
    Ok(Rollout {
        charm: world.flavor(),
        finished: None,
        active,
        fetching: None,
        origin,
        first_credentials: world.agents_etcd()?.map(Access::digest).unwrap_or_default(),
        takeover: None,
        progress: None,
    })
}

/// The record of a cluster whose agents run this stage already.
pub fn running(world: &World, mut stage: Stage, origin: Origin) -> Seen<Rollout> {
    // A controller that works is not replaced by an image that nobody has pulled yet.
    let fits = |image: &String| Release::of_image(image).is_none_or(|own| own == stage.release);
    if let Some(image) = cluster::image_of(world, &cluster::controller_id())?.filter(fits) {
        stage.images.controller = image;
    }
    Ok(Rollout {
        finished: Some(stage.clone()),
        ..starting(world, stage, origin)?
    })
}

pub fn of_daemon_set(world: &World, daemon_set: &Value) -> Seen<Rollout> {
    let pod = &daemon_set["spec"]["template"]["spec"];
    let image = |list: &str, name: &str| {
        let container = pod[list]
            .as_array()?
            .iter()
            .find(|each| each["name"] == name)?;
        container["image"].as_str().map(str::to_owned)
    };
    let node = image("containers", AGENT);
    let installer = image("initContainers", "install-cni");
    let by_tag = node
        .iter()
        .chain(&installer)
        .find_map(|image| Release::of_image(image));
    let release = by_tag.or(cluster::last_started_release(world)?);
    let mut stage =
        cluster::image_sources(world)?.pinned_only_at(release.unwrap_or(Release::DEFAULT));
    stage.images.node = node.unwrap_or(stage.images.node);
    stage.images.cni = installer.unwrap_or(stage.images.cni);

    running(world, stage, origin(world)?.unwrap_or(Origin::OpsOrLater))
}

/// `None` under canal, whose ConfigMap has no CNI configuration.
fn origin(world: &World) -> Seen<Option<Origin>> {
    let settings = world.object(&Kind::of::<ConfigMap>().named(CONFIG_MAP))?;
    let text = &settings.unwrap_or_default()["data"]["cni_network_config"];
    Ok(text
        .as_str()
        .map(|text| match text.contains(&Origin::Reactive.to_string()) {
            true => Origin::Reactive,
            false => Origin::OpsOrLater,
        }))
}

/// The release of a policy controller that this charm has deployed, which is the last that rolled out.
pub fn controllers_release(world: &World) -> Seen<Option<Release>> {
    let ours = world.object(&cluster::controller_id())?;
    Ok(ours
        .filter(|live| Object::was_applied_by_us(live))
        .and_then(|live| release_in_labels(&live)))
}

/// The record of this charm's own cluster, which has lost it. The DaemonSet's template may be ahead
/// of what runs, and the next turn waits for what `progress` finds in the agents.
pub fn rebuilt(world: &World, from_template: Option<Rollout>) -> Seen<Rollout> {
    let of_pod = |pod: &Pod| Release::of_image(pod.image_of(AGENT)?);
    let oldest_pod = cluster::agent_pods(world)?.iter().filter_map(of_pod).min();
    let release = controllers_release(world)?.or(oldest_pod);
    let at = |release| {
        let stage = cluster::image_sources(world)?.pinned_only_at(release);
        running(world, stage, origin(world)?.unwrap_or(Origin::Reactive))
    };
    let mut rollout = match from_template {
        Some(rollout) => rollout,
        None => at(release.ok_or(Reason::NoRelease)?)?,
    };
    if let Some(earlier) = release.filter(|release| *release < rollout.active.release) {
        rollout.finished = at(earlier)?.finished;
    }
    rollout.progress = Some(Progress {
        turns: 1,
        ..Progress::default()
    });
    Ok(rollout)
}
