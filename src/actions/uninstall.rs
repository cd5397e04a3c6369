//! `uninstall`: says what a full removal would delete, and begins one if that is confirmed.

use strum::IntoEnumIterator;

use super::backup::write_backup;
use super::common::{ActionFailure, Params, Results, at_most, perform_as_leader, results};
use crate::calico::{Resource, ResourceKind, field};
use crate::charm::hook;
use crate::cluster::{self, Operation};
use crate::config::text;
use crate::features::uninstall::{self, Phase};
use crate::features::{backup, cni};
use crate::flag::Flag;
use crate::reactive::{Digest, Flag as _, FlagKind};
use crate::words::{name_some, texts};
use crate::world::{Executor, World};

const MAX_LINES: usize = 300;

pub fn run(executor: &mut Executor, params: &Params) -> Results {
    let world = executor.world();
    if let Some(begun) = uninstall::condition(world) {
        return Err(format!("It has been confirmed already: {begun}").into());
    }
    check(world)?;
    // It can be had only from the list, and is of no use in another cluster.
    let cluster = Digest::of(&backup::cluster_id(world)?);
    let word = format!(
        "delete-{}",
        String::from_iter(cluster.as_str().chars().take(6))
    );
    let pods = cluster::networked_pods(world)?.len();
    let mut all = results([
        (
            "cluster",
            at_most(MAX_LINES, texts(uninstall::everything_shared(world)?)),
        ),
        (
            "machine",
            at_most(MAX_LINES, texts(uninstall::everything_here(world)?)),
        ),
    ]);
    let result = match text::tidy(params.text("confirm")).to_lowercase() {
        given if given.is_empty() => {
            all.insert("confirm".into(), word.clone());
            format!("Nothing was changed. With confirm={word} this is done, and the like on every machine. {pods} pods lose their network, and there is no way to stop it")
        }
        given if given != word => return Err("That is not this cluster's confirmation. Run the action without one; nothing was changed".into()),
        _ => {
            all.insert("backup".into(), write_backup(executor)?.1.display().to_string());
            perform_as_leader(executor, "uninstall", [uninstall::announce(Phase::Machines)])?;
            for flag in Flag::iter().filter(|flag| flag.kind() == FlagKind::Leader) {
                executor.set_flag(flag, None);
            }
            hook::leave_to_timer(executor)?;
            "Calico is being uninstalled. Remove the application once the status says that it is".into()
        }
    };
    all.insert("result".into(), result);
    Ok(all)
}

fn check(world: &World) -> Result<(), ActionFailure> {
    if let Some(other) = cni::other_owner(world) {
        return Err(other.into());
    }
    // Units on an earlier charm would put things back, and a move or a restore has data half written.
    for operation in [
        Operation::Takeover,
        Operation::Migration,
        Operation::Move,
        Operation::Restore,
    ] {
        if operation.is_under_way(world)? {
            return Err(format!("Not while {operation} is under way").into());
        }
    }
    // The leader takes the end of a unit's report as its word that its machine is clear.
    let mut silent = world.all_units()?.clone();
    let reports = cluster::reports(world)?;
    silent.retain(|unit| !reports.iter().any(|report| report.unit == *unit));
    if !silent.is_empty() {
        return Err(format!(
            "There is no report from {}; see its status, or remove its machine",
            name_some(silent.iter())
        )
        .into());
    }
    let has_bpf = |felix: Resource| felix.get(field::BPF_ENABLED).filter(|is_on| *is_on);
    match world
        .calico_scan(ResourceKind::FelixConfiguration, has_bpf)?
        .is_empty()
    {
        true => Ok(()),
        false => Err("Only Felix can detach its eBPF programs; turn bpfEnabled off first".into()),
    }
}
