//! Finds out what the cluster runs, and when this charm may begin to change it.
//!
//! No hook says that a takeover has begun, and a forced refresh skips even `upgrade-charm`. So all
//! of it is decided from what is there.

use std::collections::BTreeSet;

use super::differences::differences;
use crate::calico::cni::Origin;
use crate::calico::manifests::{Manifests, settings};
use crate::calico::stage::{AFTER_MIGRATION, AgentForm};
use crate::calico::{Release, Resource, ResourceKind, field};
use crate::cluster::records::{LastGood, Rollout, Takeover, last_good_record, rollout_record};
use crate::cluster::{self, Operation, migration};
use crate::condition::Seen;
use crate::features::rollout::first_record;
use crate::features::{agent, controller, pools};
use crate::juju::UnitName;
use crate::kubernetes::Object;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};

/// Makes the rollout record, and keeps in it what a takeover waits for.
pub fn adopt(world: &World) -> Seen<Plan> {
    let record = rollout_record(world)?;
    let mut rollout = match record.contents.clone() {
        None => discover(world)?,
        Some(rollout) if rollout.takeover.is_none() => rollout,
        Some(rollout) => Rollout {
            takeover: obstacle(world, &rollout)?,
            ..rollout
        },
    };
    // Until the lock is lifted no other stage is chosen, and the options must still be able to say
    // where this one's images are.
    let lacks_controller = !cluster::uses_daemon_set(world, rollout.active.release)
        && Operation::Upgrade.is_under_way(world)?
        && !cluster::controller_is_available(world)?;
    if rollout.is_from_calico_2() || lacks_controller {
        let stage = cluster::image_sources(world)?.pinned_only_at(rollout.active.release);
        if rollout.finished.as_ref() == Some(&rollout.active) {
            rollout.finished = Some(stage.clone());
        }
        rollout.active = stage;
    }
    let was_under_way = record
        .contents
        .as_ref()
        .is_some_and(|old| old.takeover.is_some());
    let marks = match was_under_way && rollout.takeover.is_none() {
        true => marks(world)?,
        false => Vec::new(),
    };
    Ok(Plan::of(marks).repair(record.put(&rollout)))
}

/// The takeover's last step. From then on a name alone no longer makes anything the charm's.
fn marks(world: &World) -> Seen<Vec<Effect>> {
    // With those that the charm will need only at a later release.
    let all = Manifests {
        release: Release::DEFAULT,
        agent_form: AgentForm::DaemonSet,
        ..cluster::manifests(world)?
    };
    let mut objects = settings::objects(&all);
    objects.extend(agent::daemon_set::objects(&all, Default::default()));
    objects.extend(controller::objects(world)?);
    let budget = controller::manifests::disruption_budget(&all, world.kubernetes_minor()?);
    objects.extend(budget);
    let mut effects = [cluster::adopt(world, &objects)?, pools::adopt(world)?].concat();
    // The options were the earlier charm's too, so they stay in force whatever speaks against them.
    if world.in_force()?.is_current {
        let options = world.option_values()?.clone();
        let record = last_good_record(world)?;
        effects.extend(
            record
                .put(&LastGood { options })
                .filter(|_| record.contents.is_none()),
        );
    }
    Ok(effects)
}

fn discover(world: &World) -> Seen<Rollout> {
    let images = cluster::image_sources(world)?;
    let mut found = if let Some(live) = world.object(&cluster::daemon_set_id())? {
        let found = first_record::of_daemon_set(world, &live)?;
        if Object::was_applied_by_us(&live) {
            return first_record::rebuilt(world, Some(found));
        }
        found
    } else if migration::has_calico_2(world)? {
        let stage = images.pinned_only_at(AFTER_MIGRATION);
        first_record::starting(world, stage, Origin::Reactive)?
    } else if first_record::controllers_release(world)?.is_some()
        && cluster::last_started_release(world)?.is_some()
    {
        let found = first_record::rebuilt(world, None)?;
        if are_own_services(world)? {
            return Ok(found);
        }
        // A takeover's rollout starts afresh. A pause would not show behind its units' own statuses.
        Rollout {
            progress: None,
            ..found
        }
    } else if let Some(release) = cluster::last_started_release(world)?
        && !cluster::uses_daemon_set(world, release)
        && !agent_nodes(world)?.is_empty()
    {
        first_record::running(world, images.pinned_only_at(release), Origin::Reactive)?
    } else {
        return first_record::for_new_cluster(world);
    };
    // The next pass of this handler finds out which units lag, if any.
    found.takeover = Some(Takeover::Lagging(String::new()));
    Ok(found)
}

/// Whether the agents are this charm's services. A takeover deploys a controller too, to finish a
/// locked upgrade, but leaves the agents that work.
fn are_own_services(world: &World) -> Seen<bool> {
    let reports = cluster::reports(world)?;
    let mut services = reports.iter().filter_map(|report| report.service.as_ref());
    Ok(cluster::old_agent_service(world)?.is_none()
        && services.all(|service| !service.is_inherited))
}

/// The Calico nodes that an agent has run on. An agent shows there by its BGP address, but
/// under Flannel it has none, and every node counts.
fn agent_nodes(world: &World) -> Seen<Vec<String>> {
    let counts = |node: &Resource| node.has(field::NODE_BGP) || !world.networking().is_calico();
    let name = |node: Resource| counts(&node).then_some(node.name);
    world.calico_scan(ResourceKind::Node, name)
}

fn obstacle(world: &World, rollout: &Rollout) -> Seen<Option<Takeover>> {
    let lagging = lagging(world)?;
    if !lagging.is_empty() {
        return Ok(Some(Takeover::Lagging(name_some(lagging))));
    }
    let differences = differences(world, rollout.active.release)?;
    Ok((!differences.is_empty()).then(|| Takeover::Differs(name_some(differences))))
}

/// The units that are still on the old charm, and would undo what this one writes.
///
/// Units on machines that are down are not waited for. But nothing says which node a unit has until
/// it has reported, so the two are only counted against each other.
fn lagging(world: &World) -> Seen<BTreeSet<UnitName>> {
    let (reports, mut silent) = (cluster::reports(world)?, world.all_units()?.clone());
    silent.remove(world.unit());
    let mut known_nodes = BTreeSet::from_iter(cluster::local_node(world)?.map(|own| own.name()));
    let mut known_calico_nodes = BTreeSet::from([cluster::calico_node_name(world)?]);
    for report in &reports {
        silent.remove(&report.unit);
        known_nodes.extend(report.kubernetes_node.as_deref());
        known_calico_nodes.insert(report.calico_node.clone());
    }
    let linux = cluster::nodes(world)?
        .iter()
        .filter(|node| node.runs_linux());
    let unknown = linux.filter(|node| !known_nodes.contains(node.name()));
    let (down, up): (Vec<_>, Vec<_>) = unknown.partition(|node| node.is_down());
    // A Calico node that is neither reported nor down may be a live machine with no kubelet.
    let is_accounted_for = |name: &String| {
        let mut down = down.iter().map(|node| node.name().split('.').next());
        known_calico_nodes.contains(name) || down.any(|host| host == name.split('.').next())
    };
    let all_are_down = up.is_empty() && agent_nodes(world)?.iter().all(is_accounted_for);
    if all_are_down && silent.len() <= down.len() {
        silent.clear();
    }
    Ok(silent)
}
