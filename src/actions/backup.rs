//! `create-backup` and `restore`.

use std::path::PathBuf;
use std::time::Duration;

use strum::IntoEnumIterator;

use super::common::{ActionFailure, Params, Results, at_most, perform_as_leader, results};
use crate::calico::key::Key;
use crate::calico::{Readiness, transfer};
use crate::charm::hook;
use crate::cluster::{self, Operation};
use crate::condition::Seen;
use crate::config::text;
use crate::datastore::{DatastoreType, Write};
use crate::features::backup::{self, Backup};
use crate::features::datastore;
use crate::features::restore::{self, Restored};
use crate::juju::Bag;
use crate::words::{minute, texts};
use crate::world::{Executor, World};

/// The most lines in one result.
const LISTED: usize = 200;
/// How long `restore` stays with the work. The leader's hooks finish whatever is left.
const STAY: Duration = Duration::from_secs(180);

/// Takes a whole backup, and reads it back.
pub fn write_backup(executor: &mut Executor) -> Result<(Backup, PathBuf), ActionFailure> {
    if executor.world().datastore_type()? == DatastoreType::Kubernetes {
        datastore::require_crds(executor.world())?;
    }
    let (backup, path, write) = backup::create(executor.world())?;
    executor.perform(&write)?;
    if read(executor.world(), &path)? != backup {
        return Err(format!("{} does not read back as it was written", path.display()).into());
    }
    Ok((backup, path))
}

pub fn create(executor: &mut Executor, _: &Params) -> Results {
    let (backup, path) = write_backup(executor)?;
    let contents = transfer::counts(backup.entries.keys());
    Ok(results([
        ("path", texts([path.display()])),
        ("contents", contents),
    ]))
}

fn read(world: &World, path: &PathBuf) -> Result<Backup, ActionFailure> {
    if !path.is_absolute() || !world.has_file(path)? {
        let cure = "give the whole path, and copy the file here if another unit took it";
        return Err(format!("There is no file {path:?} on {}; {cure}", world.unit()).into());
    }
    let backup = Backup::decode(world.open(path)?);
    Ok(backup.map_err(|cause| format!("Cannot use {}: {cause}", path.display()))?)
}

pub fn restore(executor: &mut Executor, params: &Params) -> Results {
    let (world, path) = (
        executor.world(),
        PathBuf::from(text::tidy(params.text("path"))),
    );
    let unchanged = |ActionFailure(why)| ActionFailure(format!("{why}. Nothing was changed"));
    let backup = restore::essentials(read(world, &path).map_err(unchanged)?);
    if backup.cluster != backup::cluster_id(world)? && params.switch("rebuilt") != Some(true) {
        let why = "The backup is of another cluster. If this one was built to replace that, pass rebuilt=true";
        return Err(unchanged(why.into()));
    }
    if let Some(operation) = obstacle(world)? {
        return Err(unchanged(
            format!("Not while {operation} is under way").into(),
        ));
    }
    let (taken, mut all) = (
        minute(backup.taken),
        differences(restore::outcome(world, &backup)?),
    );
    if params.switch("dry-run") == Some(true) {
        all.insert(
            "result".into(),
            format!("Nothing was changed. The backup is of {taken}"),
        );
        return Ok(all);
    }

    let (saved, mut effects) = backup::before(world, "restore", Some(&path))?;
    effects.extend(restore::begin(world, &backup)?);
    perform_as_leader(executor, "restore", effects)?;
    if !Operation::Restore.is_under_way(executor.world())? {
        return Err(unchanged(
            "Something else is writing the charm's records; run the action again".into(),
        ));
    }
    let is_under_way =
        |executor: &Executor| Operation::Restore.is_under_way(executor.world()) != Ok(false);
    let mut run = hook::converge(executor);
    while is_under_way(executor)
        && executor.world().deadline.elapsed() < STAY
        && executor.is_still_leader()?
    {
        executor.wait(Duration::from_secs(2));
        run = hook::converge(executor);
    }
    hook::report(executor, &run)?;
    let result = match cluster::readiness(executor.world()) {
        _ if is_under_way(executor) => {
            "is being restored still; the status says what that waits for"
        }
        Ok(Readiness::Locked) => {
            "is restored. The datastore stays locked as it was; upgrade-complete lifts that"
        }
        _ => "is restored",
    };
    all.insert("result".into(), format!("The backup of {taken} {result}"));
    all.insert("previous-state".into(), saved.display().to_string());
    Ok(all)
}

/// A rollout is none, since a restore may be what a halted one needs. Nor are lost records.
fn obstacle(world: &World) -> Seen<Option<Operation>> {
    let has_records = cluster::rollout(world).is_ok();
    for operation in Operation::iter() {
        let counts = match operation {
            Operation::Rollout | Operation::Restore => false,
            Operation::Takeover => has_records,
            Operation::Migration | Operation::Upgrade | Operation::Move => true,
        };
        if counts && operation.is_under_way(world)? {
            return Ok(Some(operation));
        }
    }
    Ok(None)
}

/// Resources by name, and what is rebuilt from the pods by count.
fn differences(Restored { writes, notes }: Restored) -> Bag {
    let (rebuilt, resources): (Vec<_>, Vec<_>) = writes.into_iter().partition(restore::is_of_pods);
    let named = |picks: fn(&Write) -> bool| {
        let picked = resources.iter().filter(|write| picks(write));
        Vec::from_iter(picked.map(|write| Key::show(&write.key)))
    };
    let lists = [
        (
            "create",
            named(|write| write.value.is_some() && write.if_revision == 0),
        ),
        (
            "change",
            named(|write| write.value.is_some() && write.if_revision != 0),
        ),
        ("delete", named(|write| write.value.is_none())),
        (
            "rebuild",
            transfer::counts(rebuilt.iter().map(|write| &write.key)),
        ),
        ("notes", notes),
    ];
    results(lists.map(|(key, lines)| (key, at_most(LISTED, lines))))
}
