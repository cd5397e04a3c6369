//! Finds out what the cluster runs, and when this charm may begin to change it.
//!
//! No hook says that a takeover has begun, and a forced refresh skips even `upgrade-charm`. So all
//! of it is decided from what is there.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use super::{Plan, bgp, node, pools};
use crate::calico::manifests::{AGENT, CONFIG_MAP, CONTROLLER};
use crate::calico::resource::Kind as CalicoKind;
use crate::calico::service::credentials_digest;
use crate::calico::steps::{AFTER_MIGRATION, Stage};
use crate::calico::{self, Release, cni};
use crate::config::ImageSources;
use crate::datastore::records::{Rollout, Takeover};
use crate::health::{Seen, name_some};
use crate::kubernetes::{Kind, Object};
use crate::world::{Effect, Member, World, admission};

pub fn adopt(world: &World) -> Seen<Plan> {
    let slot = world.rollout_record()?;
    let rollout = match slot.contents.clone() {
        None => origin(world)?,
        Some(rollout) if rollout.takeover.is_some() => Rollout {
            takeover: obstacle(world, &rollout)?,
            ..rollout
        },
        Some(rollout) => rollout,
    };
    let rollout = with_todays_images(world, rollout)?;
    Ok(Plan::default().repair(slot.put(&rollout).map(Effect::Record)))
}

/// While no step is chosen, the options must still be able to say where the images are.
fn with_todays_images(world: &World, mut rollout: Rollout) -> Seen<Rollout> {
    let is_stuck = !world.uses_daemon_set(rollout.active.release)
        && world.upgrade_on_record()?
        && world
            .controller()?
            .is_none_or(|it| !it.has_available_replica());
    if rollout.is_migration() || is_stuck {
        let stage = world
            .image_sources(world.config()?)?
            .pinned_only_at(rollout.active.release);
        rollout.finished = rollout.finished.map(|it| {
            if it == rollout.active {
                stage.clone()
            } else {
                it
            }
        });
        rollout.active = stage;
    }
    Ok(rollout)
}

/// A controller that works is not replaced by an image that nobody has pulled yet.
fn with_live_controller(world: &World, mut stage: Stage) -> Seen<Stage> {
    let image = world.image_of(&Kind::of::<Deployment>().named(CONTROLLER))?;
    if let Some(image) =
        image.filter(|image| Release::of_image(image).is_none_or(|it| it == stage.release))
    {
        stage.images.controller = image;
    }
    Ok(stage)
}

fn origin(world: &World) -> Seen<Rollout> {
    let (config, credentials) = (world.config()?, credentials_digest(world.etcd_access()?));
    let images = world.image_sources(config)?;
    let found = |finished: Option<Stage>, active, network: &str, is_ours: bool| Rollout {
        finished,
        active,
        fetching: None,
        charm: world.flavor(),
        cni_network: network.into(),
        first_credentials: credentials.clone(),
        takeover: (!is_ours).then(|| Takeover::Lagging(String::new())),
        progress: None,
    };
    if let Some(live) = world.object(&Kind::of::<DaemonSet>().named(AGENT))? {
        let stage = with_live_controller(world, stage_of(world, &images, &live)?)?;
        let settings = world.object(&Kind::of::<ConfigMap>().named(CONFIG_MAP))?;
        let template = settings
            .as_ref()
            .and_then(|at| at["data"]["cni_network_config"].as_str());
        let is_reactives = template.is_some_and(|text| text.contains(cni::REACTIVE_NETWORK));
        let network = if is_reactives {
            cni::REACTIVE_NETWORK
        } else {
            cni::NETWORK
        };
        return Ok(found(
            Some(stage.clone()),
            stage,
            network,
            Object::was_applied_by_us(&live),
        ));
    }
    if world.has_calico_2()? {
        return Ok(found(
            None,
            images.pinned_only_at(AFTER_MIGRATION),
            cni::REACTIVE_NETWORK,
            false,
        ));
    }
    match world.last_started_release()? {
        Some(release) if !world.uses_daemon_set(release) && !world.agent_nodes()?.is_empty() => {
            let stage = with_live_controller(world, images.pinned_only_at(release))?;
            Ok(found(
                Some(stage.clone()),
                stage,
                cni::REACTIVE_NETWORK,
                false,
            ))
        }
        _ => {
            let goal = world.position()?.goal(config.asked_release());
            Ok(found(None, images.stage(goal), cni::NETWORK, true))
        }
    }
}

fn stage_of(world: &World, images: &ImageSources, daemon_set: &Value) -> Seen<Stage> {
    let pod = &daemon_set["spec"]["template"]["spec"];
    let image = |list: &str, name: &str| {
        let container = pod[list]
            .as_array()?
            .iter()
            .find(|container| container["name"] == name)?;
        container["image"].as_str().map(str::to_owned)
    };
    let (node, installer) = (
        image("containers", AGENT),
        image("initContainers", "install-cni"),
    );
    let by_tag = [&node, &installer]
        .into_iter()
        .flatten()
        .find_map(|image| Release::of_image(image));
    let release = by_tag
        .or(world.last_started_release()?)
        .unwrap_or(Release::DEFAULT);
    let mut stage = images.pinned_only_at(release);
    stage.images.node = node.unwrap_or(stage.images.node);
    stage.images.cni = installer.unwrap_or(stage.images.cni);
    Ok(stage)
}

fn obstacle(world: &World, rollout: &Rollout) -> Seen<Option<Takeover>> {
    let lagging = lagging(world)?;
    if !lagging.is_empty() {
        return Ok(Some(Takeover::Lagging(name_some(&lagging))));
    }
    let differences = differences(world, rollout.active.release)?;
    Ok((!differences.is_empty()).then(|| Takeover::Differs(name_some(&differences))))
}

/// The units that are still on the old charm, and would undo what this one writes. Nothing says
/// which unit a node belongs to until it has reported, so nodes that are down are set against units.
fn lagging(world: &World) -> Seen<Vec<String>> {
    let reports = world.reports()?;
    let reported: BTreeSet<_> = reports
        .iter()
        .map(|report| &report.unit)
        .chain([world.unit()])
        .collect();
    let units = world
        .all_units()?
        .iter()
        .filter(|unit| !reported.contains(unit));
    let units = Vec::from_iter(units.map(ToString::to_string));
    let own = world.local_node()?.map(|node| node.name());
    let covered: BTreeSet<&str> = reports
        .iter()
        .filter_map(|at| at.kubernetes_node.as_deref())
        .chain(own)
        .collect();
    let silent = world
        .nodes()?
        .iter()
        .filter(|node| node.runs_linux() && !covered.contains(node.name()));
    let (down, up): (Vec<_>, Vec<_>) = silent.partition(|node| node.is_down());
    // A Calico node that is neither reported nor down may be a live machine with no kubelet.
    let own_name = world.calico_node_name()?;
    let is_accounted_for = |name: &String| {
        *name == own_name
            || reports.iter().any(|it| it.calico_node == *name)
            || down
                .iter()
                .any(|node| node.name().split('.').next() == name.split('.').next())
    };
    let any_may_be_up = !up.is_empty() || !world.agent_nodes()?.iter().all(is_accounted_for);
    Ok(
        if !units.is_empty() && (any_may_be_up || units.len() > down.len()) {
            units
        } else {
            Vec::new()
        },
    )
}

/// Not by the peer relation, which is new at a takeover: a unit can report before it joins.
fn members(world: &World) -> Seen<Vec<Member>> {
    let (units, reports) = (world.all_units()?, world.reports()?);
    let others = reports
        .iter()
        .filter(|report| report.unit != *world.unit() && units.contains(&report.unit));
    Ok(std::iter::once(world.member()?)
        .chain(others.map(Member::from))
        .collect())
}

/// What the options would change in the live network. The old charms read some of them otherwise,
/// and a refresh is no time to find that out.
fn differences(world: &World, running: Release) -> Seen<Vec<String>> {
    let config = world.config()?;
    let pins = [
        ("calico-node-image", &config.images.node),
        ("calico-policy-image", &config.images.controller),
    ];
    let other_release = |(option, pin): (&str, &Option<String>)| {
        let pinned = Release::of_image(pin.as_ref()?).filter(|pinned| *pinned != running)?;
        Some(format!("{option} is {pinned}, not {running}"))
    };
    let mut differences: Vec<String> = pins.into_iter().filter_map(other_release).collect();
    if differences.is_empty()
        && config.images.controller.is_some()
        && config.images.node.is_none()
        && config.release.is_none()
    {
        differences.push(
            "calico-policy-image would stay behind the agents (clear it, or set release)".into(),
        );
    }
    if let Some(asked) = config
        .asked_release()
        .filter(|it| !world.uses_daemon_set(*it))
        && world.agent_set()?.is_some()
    {
        differences.push(format!(
            "{asked} would run as a service, not as the DaemonSet (clear release)"
        ));
    }
    if config.bgp.password_secret.is_some() {
        differences.push("bgp-password-secret would add passwords".into());
    }
    if let Some(live) = admission::other_flannel_range(world, config)? {
        let asked = config.network.cluster_cidr();
        differences.push(format!("cidr is {asked}, and Flannel is on {live}"));
    }
    // Canal's network is Flannel's alone. Its old charm left the pool behind when that moved.
    if !world.flavor().is_calico() {
        return Ok(differences);
    }
    // Calico 2's data is not where the planners look. The migration compares it.
    if !differences.is_empty() || world.migration_is_pending()? {
        return Ok(differences);
    }
    if !config.bgp.mesh
        && calico::bgp::mesh_is_on(&world.calico_global(CalicoKind::BgpConfiguration)?)
    {
        differences.push("the BGP mesh would go off".into());
    }
    let reflectors = calico::bgp::reflector_peer_name(&world.unit().application);
    let effects = [
        pools::configure(world)?.repairs,
        bgp::configure(world)?.repairs,
        node::changes_of(world, &members(world)?)?,
    ];
    for effect in effects.concat() {
        match effect {
            Effect::Save(save) if save.resource().name != reflectors => {
                differences.extend(save.differences())
            }
            Effect::Delete(resource) => differences.push(format!("{resource} would be deleted")),
            _ => {}
        }
    }
    Ok(differences)
}
