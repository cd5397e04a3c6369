//! A departing unit takes away what is its own, and nothing that is shared or the principal's.

use log::{info, warn};

use crate::condition::Seen;
use crate::deadline::Phase;
use crate::features::{
    agent, cni, datastore, flannel, monitoring, nrpe, proof, report, timer, uninstall,
};
use crate::flavor::Flavor;
use crate::world::{Effect, Executor, World};

/// One feature's part of a removal.
pub type Part = fn(&World) -> Seen<Vec<Effect>>;

/// Runs in `stop` and again in `remove`. No failure stops it, or the unit could never go.
pub fn leave(executor: &mut Executor, is_last_chance: bool) {
    executor.fall_back_on_installed_credentials();
    // Otherwise the timer stays, to finish if Juju 4 drops the unit before `remove`.
    if leave_machine(executor, is_last_chance) {
        try_all(executor, &[timer::stop, timer::remove_files]);
    }
}

/// Takes away all but the timer and the unit's own folder. Says whether those can go too.
pub fn leave_machine(executor: &mut Executor, is_last_chance: bool) -> bool {
    try_all(executor, &[monitoring::uninstall]);
    // After a full removal, whatever has Calico's names here is its successor's.
    if uninstall::phase(executor.world()) > Some(uninstall::Phase::Machines) {
        try_all(executor, &[nrpe::uninstall]);
        return true;
    } else if cni::other_owner(executor.world()).is_some() {
        return true;
    }
    let has_left_cluster = try_all(
        executor,
        &[proof::remove_pods, report::withdraw, agent::remove_label],
    );
    // Servers that hang must not use up the time for the machine, nor programs that for the files.
    executor.world().deadline.enter(Phase::Check);
    try_all(executor, &[agent::remove_fetch, agent::remove_service]);
    if executor.world().flavor() == Flavor::Canal {
        try_all(executor, &[nrpe::uninstall, flannel::uninstall]);
    }
    executor.world().deadline.enter(Phase::Report);
    // Until the unit has left the cluster, etcd's key is kept for another try.
    let is_done = has_left_cluster || is_last_chance;
    if is_done {
        try_all(executor, &[datastore::remove_files, cni::remove_files]);
    }
    is_done
}

/// Goes on past failures, and says whether there were none.
fn try_all(executor: &mut Executor, steps: &[Part]) -> bool {
    let mut is_whole = true;
    for step in steps {
        let (effects, mut failures) = match step(executor.world()) {
            Ok(effects) => (effects, Vec::new()),
            Err(obstacle) => (Vec::new(), vec![obstacle]),
        };
        for effect in effects {
            info!("leave: {effect}");
            failures.extend(executor.perform_on_any_unit(&effect).err());
        }
        failures.iter().for_each(|why| warn!("leave: {why}"));
        is_whole &= failures.is_empty();
    }
    is_whole
}
