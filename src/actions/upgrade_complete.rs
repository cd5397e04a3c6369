//! Lets an operator lift a lock that the charm has no record of.

use super::{Failure, Results, carry_out, require_leader, results};
use crate::calico::manifests::{AGENT, CONTROLLER};
use crate::calico::readiness::Readiness;
use crate::charm;
use crate::handlers::{Flag, Run, table_for, upgrade};
use crate::health::{Reason, name_some};
use crate::reactive::converge;
use crate::world::World;

/// An agent that starts meanwhile writes the same key, and voids our write.
const ATTEMPTS: usize = 3;

pub fn run(world: &mut World, force: bool) -> Results {
    require_leader(world)?;
    let was_locked = world.readiness() == Ok(Readiness::Locked);
    let table = table_for(world);
    let before = converge(world, table);
    let outcome = unlock(world, &before, force);
    let after = converge(world, table);
    charm::report(world, &after)?;
    let result = if was_locked {
        "The datastore is unlocked"
    } else {
        "The datastore was not locked"
    };
    Ok(results([
        ("result", vec![result.into()]),
        ("unmet", outcome?),
    ]))
}

/// Gives what was unmet and overridden.
fn unlock(world: &mut World, run: &Run, force: bool) -> Result<Vec<String>, Failure> {
    if world.readiness()? != Readiness::Locked {
        return Ok(Vec::new());
    }
    // Pods would be given addresses that are in use, so not even force allows it.
    if world.migration_is_pending()? {
        return Err(Reason::MigrationUnfinished
            .with("the copy may be partial")
            .into());
    }
    let unmet = unmet(world, run);
    if !unmet.is_empty() && !force {
        return Err(Failure(format!(
            "Not unlocked: {}. To unlock anyway, pass force=true",
            unmet.join("; ")
        )));
    }
    for _ in 0..ATTEMPTS {
        carry_out(world, "upgrade-complete", &upgrade::unlock(world)?)?;
        if world.readiness()? == Readiness::Ready {
            return Ok(unmet);
        }
    }
    Err(Failure(
        "The datastore still reads as locked; something else is writing to it".into(),
    ))
}

fn unmet(world: &World, run: &Run) -> Vec<String> {
    let agents = match world.upgrade_stragglers() {
        _ if run.is_set(world, Flag::AgentsUp) => None,
        Ok(nodes) if nodes.is_empty() => Some(format!("no {AGENT} is ready")),
        Ok(nodes) => Some(format!("{AGENT} is not ready on {}", name_some(&nodes))),
        Err(unknown) => Some(unknown.to_string()),
    };
    let is_deployed = [Flag::NpcDeployed, Flag::NpcInherited]
        .into_iter()
        .any(|flag| run.is_set(world, flag));
    let controller = (!is_deployed).then(|| format!("{CONTROLLER} is not deployed"));
    agents.into_iter().chain(controller).collect()
}
