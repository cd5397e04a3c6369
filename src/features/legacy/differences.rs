//! What the options would change in the live network. The old charms read some of them otherwise,
//! and a refresh is no time to find that out.

use serde_json::{Value, json};

use crate::calico::field::*;
use crate::calico::{Release, Resource, ResourceKind};
use crate::cluster::{self, Operation};
use crate::condition::Seen;
use crate::config::{ImageOptions, PodNetwork};
use crate::features::{bgp, flannel, node, pools};
use crate::world::{Effect, World};

pub fn differences(world: &World, running: Release) -> Seen<Vec<String>> {
    let mut differences = of_images(world, running)?;
    let bgp = world.options::<bgp::Options>()?;
    if bgp.password_secret.is_some() {
        differences.push("bgp-password-secret would add passwords".into());
    }
    let network = world.options::<PodNetwork>()?;
    if let Some(live) = flannel::other_range(world, network)? {
        let asked = network.cluster_cidr();
        differences.push(format!("cidr is {asked}, and Flannel is on {live}"));
    }
    // Canal's network is Flannel's alone: its old charm left the pool behind when that moved.
    // Calico 2's data is not where the handlers look, and the migration compares it.
    if !world.networking().is_calico()
        || !differences.is_empty()
        || Operation::Migration.is_under_way(world)?
    {
        return Ok(differences);
    }
    if !bgp.mesh && bgp::mesh_is_on(world)? {
        differences.push("the BGP mesh would go off".into());
    }
    let mut effects = pools::configure(world)?.repairs;
    effects.extend(bgp::configure(world)?.repairs);
    // Not by the peer relation, which is new at a takeover: a unit can report before it joins.
    let members = cluster::members_among(world, world.all_units()?)?;
    effects.extend(node::changes_of(world, &members)?);
    let reflectors = bgp::reflector_peer_name(world.application());
    for effect in effects {
        match effect {
            Effect::Save(save) if save.resource().name != reflectors => {
                differences.extend(of_edits(save.resource()))
            }
            Effect::Delete(resource) => differences.push(format!("{resource} would be deleted")),
            _ => {}
        }
    }
    Ok(differences)
}

fn of_images(world: &World, running: Release) -> Seen<Vec<String>> {
    let images = world.options::<ImageOptions>()?;
    let other_release = |(option, pin): (&str, &Option<String>)| {
        let pinned = Release::of_image(pin.as_ref()?).filter(|pinned| *pinned != running)?;
        Some(format!("{option} is {pinned}, not {running}"))
    };
    let pins = [
        ("calico-node-image", &images.node),
        ("calico-policy-image", &images.controller),
    ];
    let mut differences = Vec::from_iter(pins.into_iter().filter_map(other_release));
    let agents_would_move = images.node.is_none() && images.release.is_none();
    if differences.is_empty() && images.controller.is_some() && agents_would_move {
        let text = "calico-policy-image would stay behind the agents (clear it, or set release)";
        differences.push(text.into());
    }
    if let Some(asked) = images.asked_release()
        && !cluster::uses_daemon_set(world, asked)
        && cluster::daemon_set(world)?.is_some()
    {
        let text = "would run as a service, not as the DaemonSet (clear release)";
        differences.push(format!("{asked} {text}"));
    }
    Ok(differences)
}

/// What the edits to a resource change in effect, leaving aside defaults that are only spelled out.
fn of_edits(resource: &Resource) -> Vec<String> {
    let is_an_addition = matches!(resource.kind, ResourceKind::IpPool | ResourceKind::BgpPeer);
    if !resource.exists() && is_an_addition {
        return vec![format!("{resource} would be created")];
    }
    let defaults = [
        (IPIP_MODE.path, json!("Never")),
        (VXLAN_MODE.path, json!("Never")),
        (NAT_OUTGOING.path, json!(false)),
        (DISABLED.path, json!(false)),
        (NODE_SELECTOR.path, json!("all()")),
        (AS_NUMBER.path, json!(64512)),
        (MESH_ENABLED.path, json!(true)),
        (SERVICE_CLUSTER_IPS.path, json!([])),
        (SERVICE_EXTERNAL_IPS.path, json!([])),
        (SERVICE_LOAD_BALANCER_IPS.path, json!([])),
        (NODE_AS_NUMBER.path, json!("unset")),
        (NODE_CLUSTER_ID.path, json!("unset")),
    ];
    let differing = defaults.iter().filter_map(|(path, default)| {
        let before = meaning(resource.stored_at(path), default);
        let after = meaning(resource.value_at(path), default);
        let field = path.rsplit('.').next()?;
        (before != after).then(|| format!("{resource} {field} would go from {before} to {after}"))
    });
    differing.collect()
}

fn meaning(value: &Value, default: &Value) -> String {
    let is_unset = value.is_null() || value == "";
    let mut value = if is_unset { default } else { value }.clone();
    if let Some(items) = value.as_array_mut() {
        items.sort_by_key(Value::to_string);
    }
    value.to_string().replace('"', "")
}
