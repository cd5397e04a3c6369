//! The rollout record of a cluster that has none: a new cluster, or one whose record was lost.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::calico::Release;
use crate::calico::cni::Origin;
use crate::calico::manifests::AGENT;
use crate::calico::manifests::settings::CONFIG_MAP;
use crate::calico::stage::Stage;
use crate::cluster;
use crate::cluster::records::Rollout;
use crate::condition::Seen;
use crate::config::ImageOptions;
use crate::kubernetes::Kind;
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
        first_credentials: world.etcd_access()?.digest(),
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

    let settings = world.object(&Kind::of::<ConfigMap>().named(CONFIG_MAP))?;
    let origin = match settings.unwrap_or_default()["data"]["cni_network_config"].as_str() {
        Some(text) if text.contains(&Origin::Reactive.to_string()) => Origin::Reactive,
        _ => Origin::OpsOrLater,
    };
    running(world, stage, origin)
}
