//! Restores a backup under the datastore's lock, and rebuilds the addresses from the pods that run.
//!
//! The backup is first copied into the datastore, so that any leader can finish the work.

mod present;
mod rebuild;
mod wanted;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::SignedDuration;
use log::warn;

pub use wanted::{Restored, essentials};

use crate::calico::ResourceKind;
use crate::calico::key::{Key, NODES};
use crate::calico::manifests::CONTROLLER;
use crate::calico::transfer::{self, Values, kubernetes_name, parse};
use crate::cluster;
use crate::cluster::records::{
    self, BACKUP_PARTS, DatastoreRecord, Restore, Unlock, datastore_record,
};
use crate::condition::{Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::{DatastoreType, Snapshot, Write};
use crate::features::backup::{self, Backup};
use crate::features::{controller, datastore, lock};
use crate::kubernetes::views::Named;
use crate::reactive::Digest;
use crate::world::{Effect, Plan, World};

/// Well within what etcd takes as one value, and Kubernetes as one ConfigMap.
const PART: usize = 256 << 10;
/// How long the lock is kept for the policy controller to write its profiles and policies.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

/// What restoring these essentials of a backup would do now.
pub fn outcome(world: &World, backup: &Backup) -> Seen<Restored> {
    datastore::require_crds(world)?;
    let datastore = world.datastore_type()?;
    let present = world.snapshot(datastore)?;
    let pools = world.options::<PodNetwork>()?.managed_pools();
    let cluster = present::Cluster {
        present: &present,
        datastore,
        release: cluster::oldest_release(world, world.options()?)?,
        is_rebuilt: backup.cluster != backup::cluster_id(world)?,
        pods: cluster::networked_pods(world)?,
        nodes: calico_nodes(world, &present, backup)?,
        namespaces: cluster::namespaces(world)?,
        configured_pools: world.networking().is_calico().then_some(pools),
    };
    Ok(cluster.restore(backup))
}

/// The name of each Kubernetes node's Calico node, by the latest source that has it.
fn calico_nodes(
    world: &World,
    present: &Snapshot,
    backup: &Backup,
) -> Seen<BTreeMap<String, String>> {
    let names = cluster::nodes(world)?
        .iter()
        .map(|node| node.name().to_owned());
    let mut nodes = BTreeMap::from_iter(names.map(|name| (name.clone(), name)));
    if world.placement()?.has_kubernetes_names() {
        return Ok(nodes);
    }
    let prefix = ResourceKind::Node.key("");
    let saved = backup
        .entries
        .iter()
        .map(|(key, value)| (key, value.as_bytes()));
    let stored = saved.chain(
        present
            .under(&prefix)
            .map(|entry| (&entry.key, &*entry.value)),
    );
    let linked = stored.filter_map(|(key, value)| {
        let name = Key::parse(key)?.name_among(NODES)?;
        Some((kubernetes_name(&parse(value))?.to_owned(), name.to_owned()))
    });
    let reports = cluster::reports(world)?.into_iter();
    let reported = reports.filter_map(|report| Some((report.kubernetes_node?, report.calico_node)));
    for (node, name) in linked.chain(reported) {
        nodes.entry(node).and_modify(|known| *known = name);
    }
    Ok(nodes)
}

fn put(world: &World, restore: Option<Restore>) -> Seen<Option<Effect>> {
    let record = DatastoreRecord {
        restore,
        ..records::datastore(world)?
    };
    Ok(datastore_record(world, record.in_use)?.put(&record))
}

fn put_parts(world: &World, text: &str) -> Seen<Option<Effect>> {
    let parts = text.as_bytes().chunks(PART).zip(0..);
    let wanted = Values::from_iter(
        parts.map(|(part, place)| (format!("{BACKUP_PARTS}{place:04}"), part.into())),
    );
    let datastore = world.datastore_type()?;
    let writes = transfer::differences(
        &wanted,
        &world.read_together(datastore, &[BACKUP_PARTS])?,
        |_| true,
    );
    Ok((!writes.is_empty()).then_some(Effect::WriteTo(datastore, writes)))
}

/// The record comes first, since it is what shows that there are parts to clear away.
pub fn begin(world: &World, backup: &Backup) -> Seen<Vec<Effect>> {
    let text = BASE64_STANDARD.encode(
        backup
            .encode()
            .map_err(|error| Reason::HostFailure.with(error))?,
    );
    let version = cluster::information(world)?.version;
    let earlier = records::datastore(world)?.restore;
    let holder = earlier.filter(|earlier| earlier.owns_lock(version));
    let restore = Restore {
        backup: Digest::of(&text),
        locked_at: holder.as_ref().and_then(|holder| holder.locked_at),
        keeps_lock: holder.is_some_and(|holder| holder.keeps_lock),
        written_at: None,
        unlock: None,
    };
    Ok([put(world, Some(restore))?, put_parts(world, &text)?]
        .into_iter()
        .flatten()
        .collect())
}

/// `None` if the action was cut short before it had stored all the parts.
fn stored_backup(world: &World, restore: &Restore) -> Seen<Option<Backup>> {
    let parts = world.entries(BACKUP_PARTS)?;
    let text = String::from_iter(
        parts
            .iter()
            .map(|part| String::from_utf8_lossy(&part.value)),
    );
    let bytes = BASE64_STANDARD
        .decode(&text)
        .ok()
        .filter(|_| Digest::of(&text) == restore.backup);
    Ok(bytes.and_then(|bytes| Backup::decode(&bytes[..]).ok()))
}

fn end(world: &World) -> Seen<Vec<Effect>> {
    Ok(put_parts(world, "")?
        .into_iter()
        .chain(put(world, None)?)
        .collect())
}

pub fn carry_on(world: &World) -> Seen<Plan> {
    let Some(mut restore) = records::datastore(world)?.restore else {
        return Ok(Plan::default());
    };
    let (datastore, information) = (world.datastore_type()?, cluster::information(world)?);
    if restore.unlock.is_some() {
        let is_ours = restore.owns_lock(information.version);
        let unlock = lock::set_ready(world, datastore, true)?.filter(|_| is_ours);
        return Ok(Plan::of(unlock).repair(end(world)?));
    }
    let Some(backup) = stored_backup(world, &restore)? else {
        // It has taken over the lock of an earlier restore, which may be half written.
        if restore.locked_at.is_some() {
            return Ok(Plan::default().note([Reason::RestoreCutShort.into()]));
        }
        warn!("giving up a restore whose backup is not whole; run the action again");
        return Ok(Plan::of(end(world)?));
    };
    let lock = lock::set_ready(world, datastore, false)?;
    let Some(locked_at) = restore.locked_at.filter(|_| lock.is_none()) else {
        (restore.locked_at, restore.keeps_lock) = (Some(world.now()), lock.is_none());
        return Ok(Plan::of(put(world, Some(restore))?).repair(lock));
    };
    if !lock::has_settled(world, locked_at) {
        return Ok(Plan::default());
    }
    let Some(written_at) = restore.written_at else {
        return write(world, restore, &backup);
    };
    if datastore == DatastoreType::Etcd
        && world.age_of(written_at).abs() < PATIENCE
        && !controller::untranslated(world)?.is_empty()
    {
        return Ok(Plan::default());
    }
    restore.unlock = Some(Unlock {
        at_version: information.version,
    });
    Ok(Plan::of(put(world, Some(restore))?))
}

pub fn is_of_pods(write: &Write) -> bool {
    Key::parse(&write.key).is_some_and(Key::is_of_pods)
}

/// Ends a restore with what it has written, and leaves the lock. `None` while addresses may be wrong.
pub fn abandon(world: &World) -> Seen<Option<Vec<Effect>>> {
    let stored = match records::datastore(world)?.restore {
        Some(restore) => stored_backup(world, &restore)?,
        None => None,
    };
    match stored {
        Some(backup) if !outcome(world, &backup)?.writes.iter().any(is_of_pods) => {
            end(world).map(Some)
        }
        _ => Ok(None),
    }
}

fn write(world: &World, mut restore: Restore, backup: &Backup) -> Seen<Plan> {
    if world.deadline.is_near() {
        return Ok(Plan::default());
    }
    let (datastore, Restored { writes, .. }) = (world.datastore_type()?, outcome(world, backup)?);
    if !writes.is_empty() {
        // The addresses go first, so that no resource that is refused keeps them wrong.
        let (addresses, resources) = writes.into_iter().partition(is_of_pods);
        let parts = [addresses, resources]
            .into_iter()
            .filter(|part: &Vec<_>| !part.is_empty());
        return Ok(Plan::of(parts.map(|part| Effect::WriteTo(datastore, part))));
    }
    // A controller that runs notices only after minutes that what it wrote is gone.
    let mut plan = Plan::default();
    if datastore == DatastoreType::Etcd && !controller::untranslated(world)?.is_empty() {
        let pods = cluster::pods_of(CONTROLLER);
        let kind = pods.kind;
        let pods = world.list::<Named>(&pods)?.into_iter();
        plan = plan.repair(pods.map(|pod| Effect::DeleteObject(kind.named(&pod.metadata.name))));
    }
    restore.written_at = Some(world.now());
    Ok(plan.repair(put(world, Some(restore))?))
}
