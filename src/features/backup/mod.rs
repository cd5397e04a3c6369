//! Backups of Calico's data and the charm's records, as files on the unit that took them.

mod file;

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Namespace;

pub use file::Backup;

use crate::calico::key::{AFFINITIES, BLOCKS, CONFIG, RESOURCES, VIRTUAL_AFFINITIES};
use crate::cluster::records::{BACKUP_PARTS, rollout_record};
use crate::condition::{Reason, Seen};
use crate::datastore::{CALICO, RECORDS};
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, NAMESPACE};
use crate::paths;
use crate::world::{Effect, World};

/// How many the charm keeps of those that it takes by itself. It deletes no other.
const KEPT: usize = 5;
/// In the names of those.
const BEFORE: &str = "-before-";
const ENDING: &str = ".json.gz";
/// All but the handles. There is one for each pod, which is slow to read from Kubernetes, and a
/// restore works them out from the blocks.
const WITHOUT_HANDLES: [&str; 6] = [
    RESOURCES,
    BLOCKS,
    AFFINITIES,
    VIRTUAL_AFFINITIES,
    CONFIG,
    RECORDS,
];

pub fn cluster_id(world: &World) -> Seen<String> {
    let namespace: Option<Named> = world.view(&Kind::of::<Namespace>().named(NAMESPACE))?;
    let absent = || Reason::ApiUnreachable.with(format!("it has no namespace {NAMESPACE} yet"));
    Ok(namespace.ok_or_else(absent)?.metadata.uid)
}

fn take(world: &World, prefixes: &[&str]) -> Seen<Backup> {
    let (datastore, cluster) = (world.datastore_type()?, cluster_id(world)?);
    let entries = world
        .read_together(datastore, prefixes)?
        .entries
        .into_iter();
    let entries = entries.filter(|(key, _)| !key.starts_with(BACKUP_PARTS));
    Ok(Backup {
        taken: world.now(),
        cluster,
        datastore,
        release: rollout_record(world)?
            .contents
            .map(|rollout| rollout.active.release),
        entries: entries
            .map(|(key, entry)| (key, String::from_utf8_lossy(&entry.value).into()))
            .collect(),
    })
}

/// Never over another backup.
fn write(world: &World, backup: &Backup, occasion: &str) -> Seen<(PathBuf, Effect)> {
    let time = backup.taken.strftime("%Y%m%dT%H%M%SZ");
    let (folder, mut name) = (
        paths::backups(world.application()),
        format!("{time}{occasion}"),
    );
    while world.has_file(folder.join(format!("{name}{ENDING}")))? {
        name.push('_');
    }
    let path = folder.join(name + ENDING);
    let contents = backup
        .encode()
        .map_err(|error| Reason::HostFailure.with(error))?;
    Ok((
        path.clone(),
        Effect::WriteFile {
            path,
            contents,
            mode: 0o600,
        },
    ))
}

/// One that an operator has asked for.
pub fn create(world: &World) -> Seen<(Backup, PathBuf, Effect)> {
    let backup = take(world, &[CALICO, RECORDS])?;
    let (path, write) = write(world, &backup, "")?;
    Ok((backup, path, write))
}

/// One that the charm takes by itself before `what`. The oldest of those go, but never `spared`.
pub fn before(world: &World, what: &str, spared: Option<&PathBuf>) -> Seen<(PathBuf, Vec<Effect>)> {
    let (path, write) = write(
        world,
        &take(world, &WITHOUT_HANDLES)?,
        &format!("{BEFORE}{what}"),
    )?;
    let folder = paths::backups(world.application());
    let names = world.list_files(&folder)?.into_iter().rev();
    let earlier = names.filter(|name| name.contains(BEFORE) && name.ends_with(ENDING));
    let old = earlier.skip(KEPT - 1).map(|name| folder.join(name));
    let removals = old
        .filter(|old| Some(old) != spared)
        .map(Effect::RemoveFile);
    Ok((path, [write].into_iter().chain(removals).collect()))
}
