//! `move-datastore`: sets the cluster on its way to the datastore that the option names.

use super::common::{Params, Results, perform_as_leader, results};
use crate::charm::hook;
use crate::cluster::records::{MovePhase, current_move};
use crate::datastore::DatastoreType;
use crate::features::{backup, datastore, move_datastore};
use crate::words::{join, texts};
use crate::world::Executor;

/// It only records the move. The leader's hooks do the work.
pub fn run(executor: &mut Executor, _: &Params) -> Results {
    let world = executor.world();
    let in_force = world.in_force()?;
    if !in_force.is_current {
        return Err(join(&in_force.remarks, ". ").into());
    }
    let (to, before) = (*world.options::<DatastoreType>()?, current_move(world)?);
    let (mut effects, mut path) = (Vec::new(), None);
    let result = match &before {
        Some(under_way) if matches!(under_way.phase, MovePhase::Unlocking(_)) => {
            return Err("The last move is lifting its lock; wait for that".into());
        }
        Some(under_way) if under_way.to == to => format!("The move to {to} is under way already"),
        Some(under_way) => format!(
            "The move to {} is being undone; the status shows how far",
            under_way.to
        ),
        None if world.datastore_type()? == to => {
            let result = format!(
                "The cluster is on {to} already. To move it, set datastore={} first",
                to.other()
            );
            return Ok(results([("result", vec![result])]));
        }
        None => {
            let obstacles = move_datastore::preview(world, to)?.obstacles;
            if !obstacles.is_empty() {
                let (first, more) = (
                    join(obstacles.iter().take(10), ". "),
                    "The plan action says more",
                );
                return Err(format!("Nothing was changed: {first}. {more}").into());
            }
            let (saved, writes) = backup::before(world, &format!("move-to-{to}"), None)?;
            (effects, path) = (writes, Some(saved));
            format!("The move to {to} has begun; the status shows how far it has come")
        }
    };
    let write = move_datastore::begin(world, to)?;
    let has_news = write.is_some();
    effects.extend(write);
    perform_as_leader(executor, "move-datastore", effects)?;
    if has_news && current_move(executor.world())? == before {
        return Err("The record of the move has changed meanwhile; run the action again".into());
    }
    // Else the first status would be of a missing CRD. A failure is the next hook's to report.
    if let Ok(plan) = datastore::deploy_crds(executor.world()) {
        perform_as_leader(executor, "move-datastore", plan.repairs).ok();
    }
    hook::leave_to_timer(executor)?;
    let path = texts(path.iter().map(|path| path.display()));
    Ok(results([("result", vec![result]), ("backup", path)]))
}
