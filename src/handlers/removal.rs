//! A departing unit takes away what is its own, and nothing that is shared or the principal's.

use std::path::{Path, PathBuf};

use log::{info, warn};

use super::{Plan, agent, flannel, monitoring, node, nrpe};
use crate::calico::cni;

use crate::datastore::records::{self, Report};
use crate::health::{self, Seen};
use crate::host::paths;
use crate::juju::UnitName;
use crate::timer;
use crate::world::{Effect, World};

/// Runs in `stop` and again in `remove`. No failure stops it, or the unit could never go.
pub fn leave(world: &mut World, is_last_chance: bool) {
    world.fall_back_on_installed_credentials();
    // Otherwise the timer stays, to finish if Juju 4 drops the unit before `remove`.
    if leave_machine(world, is_last_chance) {
        step(world, timer::stop);
        step(world, timer::remove_files);
    }
}

/// Takes away all but the timer and the unit's own folder. Says whether those can go too.
pub(super) fn leave_machine(world: &mut World, is_last_chance: bool) -> bool {
    step(world, monitoring::uninstall);
    if health::other_owner(world).is_some() {
        return true;
    }
    let left_cluster = step(world, datastore_entries) & step(world, admission);
    step(world, agent::remove_fetch);
    step(world, agent::remove_service);
    if !world.flavor().is_calico() {
        step(world, nrpe::uninstall);
        step(world, flannel::uninstall);
    }
    // Until then the key is kept for another try at etcd.
    let is_done = left_cluster || is_last_chance;
    if is_done {
        step(world, files);
    }
    is_done
}

/// Says whether all of it was done.
fn step(world: &mut World, plan: fn(&World) -> Seen<Vec<Effect>>) -> bool {
    let outcomes = match plan(world) {
        Err(obstacle) => vec![Err(obstacle)],
        Ok(effects) => Vec::from_iter(effects.iter().map(|effect| {
            info!("leave: {effect}");
            world.carry_out(effect)
        })),
    };
    outcomes
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .inspect(|failure| warn!("leave: {failure}"))
        .count()
        == 0
}

/// The Node stays: the policy controller deletes it, and frees its addresses, when the Kubernetes
/// node goes.
pub(super) fn datastore_entries(world: &World) -> Seen<Vec<Effect>> {
    if !world.has_file(paths::ETCD_KEY)? {
        return Ok(Vec::new());
    }
    entries_of(world, world.unit())
}

/// For the leader: what units that were removed by force could not take away.
pub fn clear_departed(world: &World) -> Seen<Plan> {
    let mut gone = Vec::from_iter(world.reports()?.into_iter().map(|report| report.unit));
    gone.retain(|unit| unit != world.unit());
    if gone.is_empty() || world.is_imagined() {
        return Ok(Plan::default());
    }
    // Not by the peer relation. A new unit reports before that shows it, and Juju 4 shows lost ones.
    let staying = world.all_units()?;
    gone.retain(|unit| staying.contains(world.unit()) && !staying.contains(unit));
    gone.iter().try_fold(Plan::default(), |plan, unit| {
        Ok(plan.repair(entries_of(world, unit)?))
    })
}

/// The report goes last, since it is what shows that there is anything to remove.
fn entries_of(world: &World, unit: &UnitName) -> Seen<Vec<Effect>> {
    let report = world
        .record_at::<Report>(&records::report_key(unit))?
        .delete();
    let peers = node::peers_made_for(world, unit)?;
    Ok(peers
        .into_iter()
        .map(Effect::Delete)
        .chain(report.map(Effect::Record))
        .collect())
}

/// Without the label the agent's pod goes, and with it the last copy of the key.
fn admission(world: &World) -> Seen<Vec<Effect>> {
    let admitted = world.local_node()?.filter(|it| node::is_admitted(it));
    Ok(Vec::from_iter(admitted.map(|it| node::close(it.name()))))
}

fn files(world: &World) -> Seen<Vec<Effect>> {
    let ours = [
        paths::ETCD_KEY,
        paths::ETCD_CERT,
        paths::ETCD_CA,
        paths::CALICOCTL_ENV,
        paths::CALICOCTL,
        paths::CALICO_UPGRADE_DIR,
    ];
    let mut all = Vec::from(ours.map(PathBuf::from));
    // What the agent's installer wrote. The plugin binaries stay, as they lie among the principal's.
    all.extend(
        [
            cni::conf_file(world.flavor()),
            "calico-kubeconfig",
            "calico-tls",
        ]
        .map(|name| Path::new(paths::CNI_CONFIG_DIR).join(name)),
    );
    // An operator may have put a calicoctl of their own in the wrapper's place.
    let is_short = world
        .stat(paths::CALICOCTL_WRAPPER)?
        .is_some_and(|stat| stat.size < 1024);
    if is_short
        && world
            .read_text(paths::CALICOCTL_WRAPPER)?
            .is_some_and(|text| text.contains(paths::CALICOCTL_ENV))
    {
        all.push(paths::CALICOCTL_WRAPPER.into());
    }
    Ok(all
        .into_iter()
        .filter(|path| world.has_file(path) != Ok(false))
        .map(Effect::RemoveFile)
        .collect())
}
