//! Tells the leader what it cannot see from where it sits.

use super::{Plan, node};
use crate::calico::network::Family;
use crate::calico::resource::Kind;
use crate::calico::rollout::Fetch;
use crate::calico::{bgp, service};
use crate::datastore::records::{self, Report, ServiceReport};
use crate::health::{Reason, Seen};
use crate::host::paths;
use crate::reactive::Digest;
use crate::world::{Effect, World, admission};

pub fn publish(world: &World) -> Seen<Plan> {
    let slot = world.record_at::<Report>(&records::report_key(world.unit()))?;
    let member = world.member()?;
    // An outage of the API server is no news about this node.
    let found = world
        .kubernetes_node()
        .ok()
        .map(|node| node.name().to_owned());
    let reported = slot
        .contents
        .as_ref()
        .and_then(|report| report.kubernetes_node.clone());

    let last = slot.contents.as_ref();
    let lacks_kubelet = world
        .local_node()
        .map_or(last.is_some_and(|it| it.lacks_kubelet), |node| {
            node.is_none()
        });

    let mesh_is_wanted = world.config().map_or(true, |config| config.bgp.mesh);
    let is_leaving_mesh =
        !mesh_is_wanted && bgp::mesh_is_on(&world.calico_global(Kind::BgpConfiguration)?);
    let peered = is_leaving_mesh && can_do_without_mesh(world) == Ok(true);
    let rollout = world.rollout_record()?.contents;
    let is_new_cluster = rollout.is_none_or(|it| it.finished.is_none());
    let report = Report {
        unit: member.unit,
        charm_version: env!("CARGO_PKG_VERSION").into(),
        calico_node: member.calico_node,
        kubernetes_node: found.or(reported),
        addresses: member.addresses,
        families: member.families,
        service_ranges: world.service_ranges(),
        image_registry: world.announced_registry().filter(|_| is_new_cluster),
        lacks_kubelet,
        service: service(world)?,
        prepared: prepared(world).unwrap_or_else(|_| last.and_then(|it| it.prepared.clone())),
        peered_for: world
            .config()
            .ok()
            .filter(|_| peered)
            .map(|config| Digest::of(&config.bgp)),
    };
    // The leader's own note says more.
    let waiting = is_leaving_mesh && !world.is_leader()?;
    let why = if peered {
        "other nodes are not ready to do without it"
    } else {
        "this node has no other BGP session yet"
    };
    Ok(Plan::default()
        .repair(slot.put(&report).map(Effect::Record))
        .note(waiting.then(|| Reason::MeshStillOn.with(why))))
}

fn service(world: &World) -> Seen<Option<ServiceReport>> {
    let Some(agent) = world.agent_service()? else {
        return Ok(None);
    };
    let has_started = |digest: &Digest| world.has_file(service::stamp(digest)) == Ok(true);
    let wanted = world
        .rollout()
        .and_then(|rollout| world.service_spec(&rollout.active));
    Ok(Some(ServiceReport {
        runs: wanted.ok().map(|spec| spec.digest()).filter(has_started),
        is_inherited: !agent.is_ours,
        is_ready: world.probe_service(&agent).is_ok(),
        has_old_credentials: agent.is_ours
            && !has_started(&service::credentials_digest(world.etcd_access()?)),
    }))
}

fn prepared(world: &World) -> Seen<Option<(Digest, Fetch)>> {
    let rollout = world.rollout()?;
    let stage = rollout.coming();
    let preparation = world
        .needs_service(stage)?
        .then(|| world.service_preparation(stage))
        .transpose()?;
    Ok(preparation.map(|fetch| (Digest::of(stage), fetch)))
}

fn can_do_without_mesh(world: &World) -> Seen<bool> {
    let is_written = node::configure_peers(world)?.repairs.is_empty()
        && node::configure(world)?.repairs.is_empty();
    let sessions = world.bgp_sessions();
    let is_up = |family| {
        sessions
            .iter()
            .any(|at| at.established && !at.in_mesh && Family::of(at.peer) == family)
    };
    // Where no agent has ever started, the mesh has no session to lose.
    let has_started = world.has_file(paths::CALICO_NODE_NAME)?;
    Ok(is_written
        && (!has_started
            || admission::bgp_families(world, world.config()?)?
                .into_iter()
                .all(is_up)))
}
