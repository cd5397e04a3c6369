//! The images that a site must mirror, and pin if it pins any.

use crate::calico::stage::{Stage, default_release};
use crate::cluster;
use crate::cluster::records::rollout_record;
use crate::condition::Seen;
use crate::config::{ImageOptions, Problem};
use crate::datastore::DatastoreType;
use crate::features::{datastore, typha};
use crate::flag::Flag;
use crate::image::ImageName;
use crate::words::texts;
use crate::world::{Sections, World};

/// With the datastore away, this goes by what the unit and the leader have done before.
fn has_cluster(world: &World) -> Seen<bool> {
    match rollout_record(world) {
        Ok(record) => Ok(record.contents.is_some()),
        Err(_) => {
            Ok(datastore::has_reached_datastore(world)? || world.flag(Flag::NpcDeployed).is_some())
        }
    }
}

/// A site mirrors its images before it has a cluster to ask. This unit's principal may still know
/// the registry.
fn stages(world: &World, options: &ImageOptions) -> Seen<Vec<Stage>> {
    match cluster::stages_for(world, options) {
        Err(_) if !has_cluster(world)? => {
            let by_principal = |_| cluster::announced_registry(world).unwrap_or_default();
            let registry = cluster::registry_for(world, options).unwrap_or_else(by_principal);
            let release = options
                .asked_release()
                .unwrap_or(default_release(world.flavor()));
            Ok(vec![options.sources(registry).stage(release)])
        }
        stages => stages,
    }
}

/// Each once. The probes run on whatever image their node has, and so need none of their own.
fn images_of(world: &World, config: &dyn Sections, stages: &[Stage]) -> Seen<Vec<String>> {
    let (options, typha) = (config.get()?, config.get::<typha::Options>()?);
    // Under `auto` Typha starts by itself once the cluster has grown.
    let datastores = [Ok(*config.get()?), world.datastore_type()];
    let may_have_typha = typha
        .is_forced
        .unwrap_or(datastores.contains(&Ok(DatastoreType::Kubernetes)));
    let mut images = Vec::new();
    for stage in stages {
        let of_typha = may_have_typha.then(|| typha.image_at(stage, options));
        for image in texts(stage.images_in_use(world.flavor()))
            .into_iter()
            .chain(of_typha)
        {
            if !images.contains(&image) {
                images.push(image);
            }
        }
    }
    Ok(images)
}

/// Those in use, and those of each stage on the way to what these options ask for.
pub fn images_to_mirror(world: &World, config: &dyn Sections) -> Seen<Vec<String>> {
    let active = cluster::rollout(world).map(|rollout| rollout.active);
    let all = Vec::from_iter(active.into_iter().chain(stages(world, config.get()?)?));
    images_of(world, config, &all)
}

/// A site that pins its images wants none pulled by its tag. One that an option names is as given.
pub fn unpinned_image(world: &World, config: &dyn Sections) -> Seen<Option<Problem>> {
    let options = config.get::<ImageOptions>()?;
    if options.digests.is_empty() {
        return Ok(None);
    }
    let named = [
        &options.node,
        &options.controller,
        &config.get::<typha::Options>()?.image,
    ];
    let mut images = images_of(world, config, &stages(world, options)?)?;
    images.retain(|image| {
        ImageName::parse(image).digest.is_none() && !named.contains(&&Some(image.clone()))
    });
    Ok(images.first().map(|image| {
        Problem::new(
            "image-digests",
            format!("it has none for {image}; add that one"),
        )
    }))
}
