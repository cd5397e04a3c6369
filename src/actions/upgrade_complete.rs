//! `upgrade-complete`: lets an operator lift a lock that the charm has no record of.

use super::common::{ActionFailure, Params, Results, perform_as_leader, results};
use crate::calico::Readiness;
use crate::calico::manifests::{AGENT, CONTROLLER};
use crate::charm::hook;
use crate::charm::table::Run;
use crate::cluster::{self, Operation};
use crate::condition::Reason;
use crate::features::{lock, restore};
use crate::flag::Flag;
use crate::words::name_some;
use crate::world::{Executor, World};

/// An agent that starts meanwhile writes the same key, and voids our write.
const ATTEMPTS: usize = 3;

pub fn run(executor: &mut Executor, params: &Params) -> Results {
    let result = match cluster::readiness(executor.world()) {
        Ok(Readiness::Locked) => "The datastore is unlocked".into(),
        _ => "The datastore was not locked".into(),
    };
    let before = hook::converge(executor);
    let unmet = unlock(executor, &before, params.switch("force") == Some(true));
    hook::converge_and_report(executor)?;
    Ok(results([("result", vec![result]), ("unmet", unmet?)]))
}

/// Gives what was unmet and overridden.
fn unlock(executor: &mut Executor, run: &Run, force: bool) -> Result<Vec<String>, ActionFailure> {
    let world = executor.world();
    if cluster::readiness(world)? != Readiness::Locked {
        return Ok(Vec::new());
    }
    // Pods would be given addresses that are in use, so not even force allows it.
    if Operation::Migration.is_under_way(world)? {
        let why = Reason::MigrationUnfinished.with("the copy may be partial");
        return Err(why.into());
    }
    let mut unmet = unmet(world, run);
    match Operation::owning_lock(world).unwrap_or_default() {
        Some(Operation::Move) => {
            return Err("A move holds the lock, and lifts it by itself; see the status".into());
        }
        Some(Operation::Restore) => {
            let Some(end) = restore::abandon(world)? else {
                return Err("A restore holds the lock, and has yet to rebuild the addresses; see the leader's status".into());
            };
            unmet.push("a restore has not ended".into());
            if force {
                perform_as_leader(executor, "upgrade-complete", end)?;
            }
        }
        _ => {}
    }
    if !unmet.is_empty() && !force {
        let unmet = unmet.join("; ");
        return Err(format!("Not unlocked: {unmet}. To unlock anyway, pass force=true").into());
    }
    for _ in 0..ATTEMPTS {
        let effects = lock::unlock(executor.world())?;
        perform_as_leader(executor, "upgrade-complete", effects)?;
        if cluster::readiness(executor.world())? == Readiness::Ready {
            return Ok(unmet);
        }
    }
    Err("The datastore still reads as locked; something else is writing to it".into())
}

fn unmet(world: &World, run: &Run) -> Vec<String> {
    let is_set = |flag| run.is_set(world, flag);
    let agents = match cluster::without_ready_agent(world) {
        _ if is_set(Flag::AgentsUp) => None,
        Ok(nodes) if nodes.is_empty() => Some(format!("no {AGENT} is ready")),
        Ok(nodes) => Some(format!("{AGENT} is not ready on {}", name_some(nodes))),
        Err(unknown) => Some(unknown.to_string()),
    };
    let is_deployed = is_set(Flag::NpcDeployed) || is_set(Flag::NpcInherited);
    let controller = (!is_deployed).then(|| format!("{CONTROLLER} is not deployed"));
    agents.into_iter().chain(controller).collect()
}
