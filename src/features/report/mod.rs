//! What a unit tells of itself: its report in the datastore for the leader, and its version in Juju.

mod version;

pub use version::publish_version;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::calico::{GLOBAL, ResourceKind, cni, crd};
use crate::cluster;
use crate::cluster::records::{
    Fetch, Move, MovePhase, Report, ServiceReport, current_move, report_record, restart_record,
    rollout_record,
};
use crate::condition::{Reason, Seen};
use crate::datastore::DatastoreType;
use crate::features::{agent, bgp, dataplane, datastore, felix, flannel, node};
use crate::flavor::Networking;
use crate::juju::UnitName;
use crate::paths;
use crate::reactive::Digest;
use crate::secret::Secret;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};

pub fn publish(world: &World) -> Seen<Plan> {
    let (record, member) = (report_record(world, world.unit())?, cluster::member(world)?);
    // An outage of the API server changes nothing about this node, so the last report stands in.
    let last = record.contents.as_ref();
    let kubernetes_node = match cluster::kubernetes_node(world) {
        Ok(node) => Some(node.name().to_owned()),
        Err(_) => last.and_then(|last| last.kubernetes_node.clone()),
    };
    let lacks_kubelet = match cluster::local_node(world) {
        Ok(node) => node.is_none(),
        Err(_) => last.is_some_and(|last| last.lacks_kubelet),
    };
    let bgp = world.options::<bgp::Options>().ok();
    let is_leaving_mesh = bgp.is_some_and(|options| !options.mesh) && bgp::mesh_is_on(world)?;
    let is_peered = is_leaving_mesh && can_do_without_mesh(world) == Ok(true);
    let rollout = rollout_record(world)?.contents;
    let is_new_cluster = rollout.is_none_or(|rollout| rollout.finished.is_none());
    let report = Report {
        unit: member.unit,
        charm_version: env!("CARGO_PKG_VERSION").into(),
        calico_node: member.calico_node,
        kubernetes_node,
        networks: cluster::local_networks(world)
            .into_iter()
            .map(|(range, _)| range)
            .collect(),
        links: cluster::links(world, &member.addresses)?,
        iptables: match agent::is_ready(world).then(|| felix::iptables_since_boot(world)) {
            Some(Ok(found)) => found,
            _ => last.and_then(|last| last.iptables),
        },
        other_addresses: other_addresses(world, &member.addresses)?,
        addresses: member.addresses,
        families: member.families,
        service_ranges: cluster::service_ranges(world),
        image_registry: cluster::announced_registry(world).filter(|_| is_new_cluster),
        lacks_kubelet,
        has_marked_peers: bgp::has_marked_peers(world)?,
        has_had_agent: world.has_file(paths::CALICO_NODE_NAME)?,
        service: service(world, last.and_then(|last| last.service.as_ref()))?,
        prepared: prepared(world).unwrap_or_else(|_| last?.prepared.clone()),
        peered_for: bgp.filter(|_| is_peered).map(Digest::of),
        ready_but_for_bgp: agent::pod_ready_but_for_bgp(world),
        flannel_address: match world.networking() {
            Networking::Calico => None,
            Networking::Flannel => {
                flannel::subnet_file(world)?.map(|file| file.subnet().addr().into())
            }
        },
        trouble: last.and_then(|last| last.trouble.clone()),
        reaches: try_target(world)?,
        support: world
            .networking()
            .is_calico()
            .then(|| dataplane::support(world))
            .transpose()?,
        dataplane: dataplane::outcome(world).unwrap_or_else(|_| last?.dataplane.clone()),
        sends_plain_text: dataplane::sends_plain_text(world)
            .or(last.map(|last| last.sends_plain_text))
            == Some(true),
    };
    // The leader's own note on the mesh says more.
    let is_waiting = is_leaving_mesh && !world.is_leader()?;
    let why = match is_peered {
        true => "other nodes are not ready to do without it",
        false => "this node has no other BGP session yet",
    };
    let is_unchecked = |service: &ServiceReport| service.felix_checked.is_none();
    let awaits_felix =
        report.service.as_ref().is_some_and(is_unchecked) && felix::own_change(world)?.is_some();
    Ok(Plan::of(record.put(&report))
        .note(is_waiting.then(|| Reason::MeshStillOn.with(why)))
        .note(awaits_felix.then(|| Reason::Restarting.with("Felix has new settings"))))
}

/// During a move: whether the CNI plugin, with the credentials that it would have, reaches the target.
fn try_target(world: &World) -> Seen<Option<(DatastoreType, Fetch)>> {
    let is_tried = |under_way: &Move| {
        matches!(
            under_way.phase,
            MovePhase::Proving | MovePhase::Locked { .. }
        )
    };
    let Some(Move { to, .. }) = current_move(world)?.filter(is_tried) else {
        return Ok(None);
    };
    let key = ResourceKind::ClusterInformation.key(GLOBAL);
    let failure = match (to, crd::object_id(&key)) {
        (DatastoreType::Kubernetes, Some(id)) => {
            let kubeconfig = Secret::new(world.read_text(cni::KUBECONFIG)?.unwrap_or_default());
            world
                .fault_with(&kubeconfig, &id)?
                .map(|fault| fault.to_string())
        }
        _ => world.entry_in(to, &key).err().map(|why| why.summary()),
    };
    Ok(Some((to, failure.map_or(Fetch::Done, Fetch::Failed))))
}

fn other_addresses(world: &World, own: &[IpNet]) -> Seen<BTreeSet<IpAddr>> {
    let all = world
        .interfaces()?
        .into_iter()
        .map(|each| each.address.addr());
    Ok(all
        .filter(|address| own.iter().all(|own| own.addr() != *address))
        .collect())
}

/// Tells the leader and the nodes that probe this one whether its pods get no working network.
pub fn tell_of(world: &World, trouble: Option<Reason>) -> Seen<Option<Effect>> {
    let record = report_record(world, world.unit())?;
    let trouble = trouble.map(|reason| reason.name().into());
    Ok(record
        .contents
        .clone()
        .and_then(|report| record.put(&Report { trouble, ..report })))
}

/// What the application's status says of the other units' trouble.
pub fn check_other_units(world: &World) -> Seen<String> {
    let mut reports = cluster::reports(world)?;
    reports.retain(|report| report.unit != *world.unit());
    let troubled = reports.iter().filter_map(|report| {
        let headline = report.trouble.as_ref()?.parse().map(Reason::headline);
        Some(format!(
            "{} ({})",
            report.unit,
            headline.unwrap_or("see its status")
        ))
    });
    match name_some(troubled) {
        units if units.is_empty() => Ok("no other unit says that its pods get no network".into()),
        units => Err(Reason::UnitsWithoutNetwork.with(units)),
    }
}

fn service(world: &World, last: Option<&ServiceReport>) -> Seen<Option<ServiceReport>> {
    let Some(service) = cluster::agent_service(world)? else {
        return Ok(None);
    };
    let start_of = |digest: &Digest| Some(world.stat(agent::stamp(digest)).ok()??.modified);
    let wanted =
        cluster::rollout(world).and_then(|rollout| agent::service_spec(world, &rollout.active));
    let (wanted, before) = (
        wanted.ok().map(|spec| spec.digest()),
        last.and_then(|last| last.runs.clone()),
    );
    let runs = [wanted, before.clone()]
        .into_iter()
        .flatten()
        .find(|each| start_of(each).is_some());
    Ok(Some(ServiceReport {
        // A service that crashes starts again and again, which is no news.
        since: match runs == before {
            true => last.and_then(|last| last.since),
            false => runs.as_ref().and_then(start_of),
        },
        runs,
        asks_for_turn: agent::missed_turn(world).unwrap_or_default(),
        felix_checked: felix::own_change(world)?.filter(|then| !felix::is_too_early(world, *then)),
        is_inherited: !service.is_ours,
        is_ready: agent::is_ready(world),
        is_silent: agent::ask_service(world).is_err(),
        is_stopping: false,
        has_old_credentials: service.is_ours && start_of(&world.etcd_access()?.digest()).is_none(),
    }))
}

fn prepared(world: &World) -> Seen<Option<(Digest, Fetch)>> {
    let rollout = cluster::rollout(world)?;
    let stage = rollout.coming();
    if !agent::needs_service(world, stage)? {
        return Ok(None);
    }
    Ok(Some((Digest::of(stage), agent::preparation(world, stage)?)))
}

fn can_do_without_mesh(world: &World) -> Seen<bool> {
    let is_written = bgp::configure_peers(world)?.repairs.is_empty()
        && node::configure(world)?.repairs.is_empty();
    // Where no agent has ever started, the mesh has no session to lose.
    let has_started = world.has_file(paths::CALICO_NODE_NAME)?;
    Ok(is_written && (!has_started || bgp::has_sessions_outside_mesh(world)?))
}

/// A departing unit's peers and report. Its Node stays: the policy controller deletes that, and
/// frees its addresses, when the Kubernetes node goes.
pub fn withdraw(world: &World) -> Seen<Vec<Effect>> {
    match datastore::has_reached_datastore(world)? {
        true => remove_keys_of(world, world.unit()),
        false => Ok(Vec::new()),
    }
}

/// The leader deletes what units that were removed by force could not take away.
pub fn clear_departed(world: &World) -> Seen<Plan> {
    let (mut others, mut plan) = (cluster::reports(world)?, Plan::default());
    others.retain(|report| report.unit != *world.unit());
    if others.is_empty() || world.is_dry_run() {
        return Ok(plan);
    }
    // Not by the peer relation. A new unit reports before that shows it, and Juju 4 shows lost ones.
    let staying = world.all_units()?;
    for Report { unit, .. } in &others {
        if staying.contains(world.unit()) && !staying.contains(unit) {
            plan = plan.repair(remove_keys_of(world, unit)?);
        }
    }
    Ok(plan)
}

/// The report goes last, since it is what shows that there is anything to remove.
fn remove_keys_of(world: &World, unit: &UnitName) -> Seen<Vec<Effect>> {
    let report = report_record(world, unit)?.delete();
    let peers = bgp::peers_made_for(world, unit)?.into_iter();
    let claim = restart_record(world, unit)?.delete();
    Ok(peers
        .map(Effect::Delete)
        .chain(claim)
        .chain(report)
        .collect())
}
