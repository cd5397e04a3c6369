//! What follows from a change in later hooks and on other units: releases, restarts and lost traffic.

use crate::calico::stage::Stage;
use crate::calico::{ResourceKind, field, transfer};
use crate::cluster::{self, Operation};
use crate::condition::Seen;
use crate::datastore::DatastoreType;
use crate::features::{agent, bgp, flannel, move_datastore};
use crate::words::{join, name_some};
use crate::world::{Effect, World};

/// Juju takes results as arguments, whose size is limited.
const MOST_OBSTACLES: usize = 200;

/// The stages that the agents are yet to run.
fn stages(world: &World) -> Seen<Vec<Stage>> {
    let (finished, mut ahead) = (
        cluster::rollout(world)?.finished,
        cluster::stages_ahead(world)?,
    );
    ahead.retain(|stage| Some(stage) != finished.as_ref());
    Ok(ahead)
}

/// The way from the release that runs, unless that stays.
pub fn releases(world: &World) -> Seen<Option<String>> {
    let all = cluster::rollout(world)?
        .finished
        .into_iter()
        .chain(stages(world)?);
    let mut releases = Vec::from_iter(all.map(|stage| stage.release));
    releases.dedup();
    Ok((releases.len() > 1).then(|| join(releases, " -> ")))
}

/// The paths of the fields that change in resources of this kind.
fn changed_fields(effects: &[Effect], kind: ResourceKind) -> Vec<String> {
    let saves = effects.iter().filter_map(|effect| match effect {
        Effect::Save(save) if save.resource().kind == kind => Some(save),
        _ => None,
    });
    // A resource that is made changes Calico's defaults. A pool has none.
    let saves = saves.filter(|save| kind != ResourceKind::IpPool || save.resource().exists());
    saves
        .flat_map(|save| save.differences())
        .map(|change| change.path)
        .collect()
}

fn changes(effects: &[Effect], kind: ResourceKind, paths: &[&str]) -> bool {
    changed_fields(effects, kind)
        .iter()
        .any(|path| paths.contains(&&**path))
}

fn changes_tunnel(effects: &[Effect]) -> bool {
    changes(
        effects,
        ResourceKind::IpPool,
        &[field::IPIP_MODE.path, field::VXLAN_MODE.path],
    )
}

fn moves_flannel(world: &World, before: Option<&flannel::Options>) -> Seen<bool> {
    let after = world.options::<flannel::Options>()?;
    Ok(before.is_some_and(|before| before.interface != after.interface))
}

/// Those that no change of a workload shows.
pub fn restarts(
    world: &World,
    effects: &[Effect],
    before: Option<&flannel::Options>,
) -> Seen<Vec<String>> {
    let (stages, mut lines) = (stages(world)?, Vec::new());
    let goal = stages
        .last()
        .cloned()
        .unwrap_or(cluster::rollout(world)?.active);
    let (wanted, has_daemon_set) = (
        agent::service_spec(world, &goal)?.digest(),
        cluster::uses_daemon_set(world, goal.release),
    );
    let mut services = cluster::reports(world)?;
    services.retain(|report| match &report.service {
        Some(service) => {
            service.runs.as_ref() != Some(&wanted) || (has_daemon_set && !report.lacks_kubelet)
        }
        None => false,
    });
    if !services.is_empty() {
        let nodes = name_some(services.iter().map(|report| &report.calico_node));
        let times = match &stages[..] {
            [] => String::new(),
            stages => format!(
                " for {}",
                join(
                    stages.iter().map(|stage| &stage.images.node),
                    ", and again for "
                )
            ),
        };
        lines.push(
            format!("restart the service calico-node on {nodes}, in turns,{times}")
                .trim_end_matches(',')
                .into(),
        );
    }
    if !changed_fields(effects, ResourceKind::FelixConfiguration).is_empty() {
        lines.push("restart Felix inside each agent, for its new settings".into());
    }
    if moves_flannel(world, before)? {
        lines.push("restart the service flannel on every node".into());
    }
    Ok(lines)
}

pub fn interruptions(
    world: &World,
    effects: &[Effect],
    before: Option<&flannel::Options>,
) -> Seen<Vec<String>> {
    use ResourceKind::*;
    let sessions = [
        field::AS_NUMBER.path,
        field::NODE_AS_NUMBER.path,
        field::NODE_CLUSTER_ID.path,
    ];
    let resets_sessions = [BgpConfiguration, BgpPeer, Node].iter().any(|kind| {
        let is_in_use = |effect: &&Effect| matches!(effect, Effect::Save(save) if *kind != BgpPeer || save.resource().exists());
        changes(&Vec::from_iter(effects.iter().filter(is_in_use).cloned()), *kind, &sessions)
    });
    let dataplane = [
        field::VXLAN_PORT.path,
        "vxlanVNI",
        field::WIREGUARD_ENABLED.path,
        field::WIREGUARD_ENABLED_V6.path,
        field::WIREGUARD_PORT.path,
        field::BPF_ENABLED.path,
        field::NFTABLES_MODE.path,
    ];
    let all = [
        (
            changes_tunnel(effects),
            "Traffic between nodes stops for some seconds, until every node has the new tunnel. Running pods keep their MTU",
        ),
        (
            changes(effects, FelixConfiguration, &dataplane),
            "Traffic can stop for some seconds on each node, as Felix changes how it carries it",
        ),
        (
            changes(
                effects,
                FelixConfiguration,
                &[
                    field::WIREGUARD_ENABLED.path,
                    field::WIREGUARD_ENABLED_V6.path,
                ],
            ),
            "New pods get an MTU that suits WireGuard or its absence. Running pods keep theirs until they are recreated",
        ),
        (
            resets_sessions && world.networking().is_calico() && bgp::is_needed(world)?,
            "BGP sessions are made anew, and traffic between nodes can stop until they are up",
        ),
        (
            moves_flannel(world, before)?,
            "Traffic between nodes stops until each has moved to the new interface",
        ),
    ];
    Ok(all
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| text.into())
        .collect())
}

/// What `move-datastore` would do with these options, by result key.
pub fn of_move(world: &World) -> Seen<Vec<(String, Vec<String>)>> {
    let to = *world.options::<DatastoreType>()?;
    if to == world.datastore_type()? || Operation::Move.is_under_way(world)? {
        return Ok(Vec::new());
    }
    let move_datastore::Preview {
        keys,
        mut obstacles,
    } = move_datastore::preview(world, to)?;
    obstacles.truncate(MOST_OBSTACLES);
    let cost = "No pod starts or ends while the datastore is locked, nor on a node until its agent is replaced. Running pods keep their addresses and their traffic";
    Ok(vec![
        ("move.copies".into(), transfer::counts(&keys)),
        ("move.obstacles".into(), obstacles),
        ("move.interruption".into(), vec![cost.into()]),
    ])
}
