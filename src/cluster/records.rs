//! The charm's own keys in the datastore: what must outlive a hook, a leader or a disk.
//!
//! They hold no secret. They lie outside `/calico/`, where any key makes `calico-upgrade start`
//! refuse to run.

mod datastore;
mod report;
mod rollout;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use datastore::{DatastoreRecord, Move, MovePhase, Restore, Switch, Unlock};
pub use report::{Backend, Iptables, Report, ServiceReport, Support};
pub use rollout::{Fetch, Fetching, Hold, Progress, Rollout, Takeover};

use crate::condition::{Reason, Seen};
use crate::datastore::{DatastoreType, Entry, RECORDS, Range, Write};
use crate::juju::{UnitName, Values};
use crate::versioned;
use crate::world::{Effect, PLACEMENT, ROLLOUT, Scope, World};

const VERSION: u32 = 1;

pub const CONFIG: &str = "/charm/calico/config";
const UPGRADE: &str = "/charm/calico/upgrade";
const TYPHA: &str = "/charm/calico/typha";
const CONDITIONS: &str = "/charm/calico/conditions";
const REPORTS: &str = "/charm/calico/units/";
const RESTARTS: &str = "/charm/calico/restarts/";
/// While a backup is being restored, it lies here in parts, so that any leader can go on with it.
pub const BACKUP_PARTS: &str = "/charm/calico/backup/";

/// Whether this record says that an operation has the lock, or belongs to one that has.
/// It means that only where it is, and only now, so it is never copied.
pub fn is_of_operation(path: &str) -> bool {
    let key = &*format!("{RECORDS}{path}");
    [PLACEMENT, UPGRADE].contains(&key) || key.starts_with(BACKUP_PARTS)
}

/// The keys of the cluster's records and of this unit's.
pub fn keys(unit: &UnitName) -> impl Iterator<Item = String> {
    let own = [REPORTS, RESTARTS].map(|prefix| format!("{prefix}{unit}"));
    [CONFIG, UPGRADE, ROLLOUT, CONDITIONS, PLACEMENT]
        .map(String::from)
        .into_iter()
        .chain(own)
}

pub fn last_good_record(world: &World) -> Seen<Stored<LastGood>> {
    Stored::read(world, CONFIG, Scope::Cluster)
}

pub fn upgrade_record(world: &World) -> Seen<Stored<Upgrade>> {
    Stored::read(world, UPGRADE, Scope::Cluster)
}

pub fn rollout_record(world: &World) -> Seen<Stored<Rollout>> {
    Stored::read(world, ROLLOUT, Scope::Cluster)
}

pub fn conditions_record(world: &World) -> Seen<Stored<Onsets>> {
    Stored::read(world, CONDITIONS, Scope::Cluster)
}

pub fn typha_record(world: &World) -> Seen<Stored<FailedPull>> {
    Stored::read(world, TYPHA, Scope::Cluster)
}

/// Each datastore has its own.
pub fn datastore_record(world: &World, datastore: DatastoreType) -> Seen<Stored<DatastoreRecord>> {
    let entry = world.entry_in(datastore, PLACEMENT)?;
    Ok(Stored {
        datastore: Some(datastore),
        ..Stored::of(PLACEMENT, entry, Scope::Cluster)?
    })
}

/// The one of the two that counts. A cluster that has never been moved or restored stores none.
pub fn datastore(world: &World) -> Seen<DatastoreRecord> {
    let placement = world.placement()?;
    let stored = datastore_record(world, placement.found_in)?.contents;
    Ok(stored.unwrap_or(DatastoreRecord {
        in_use: placement.in_use,
        ..DatastoreRecord::default()
    }))
}

pub fn current_move(world: &World) -> Seen<Option<Move>> {
    Ok(datastore(world)?.r#move)
}

pub fn report_record(world: &World, unit: &UnitName) -> Seen<Stored<Report>> {
    Stored::read(world, &format!("{REPORTS}{unit}"), Scope::Node)
}

pub fn restart_record(world: &World, unit: &UnitName) -> Seen<Stored<Restart>> {
    Stored::read(world, &format!("{RESTARTS}{unit}"), Scope::Node)
}

pub fn rollout(world: &World) -> Seen<Rollout> {
    let rollout = rollout_record(world)?.contents;
    rollout.ok_or(Reason::NoRelease.into())
}

/// The reports of this application's units. One that cannot be read leaves its unit silent.
pub fn reports(world: &World) -> Seen<Vec<Report>> {
    Ok(decode_all(
        &world.entries(&format!("{REPORTS}{}/", world.application()))?,
    ))
}

/// The first `count` reports after this unit's, in a ring of all.
pub fn next_reports(world: &World, count: usize) -> Seen<Vec<Report>> {
    let own = format!("{REPORTS}{}", world.unit());
    let all = Range::under(&format!("{REPORTS}{}/", world.application()), count);
    let (after, before) = (all.clone().after(&own), Range { end: own, ..all });
    let mut reports = decode_all(&world.ranges(&[after, before])?.concat());
    reports.truncate(count);
    Ok(reports)
}

pub fn restarts(world: &World) -> Seen<Vec<Restart>> {
    Ok(decode_all(&world.entries(RESTARTS)?))
}

/// A unit's claim to restart its agent's pod outside a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Restart {
    pub node: String,
    /// The uid of the pod that is to go.
    pub pod: String,
    /// What the restart is to mend.
    pub need: String,
    /// The new pod is ready, and has not mended it.
    pub was_in_vain: bool,
}

/// Typha's image, which could not be had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedPull {
    pub image: String,
    pub cause: String,
    pub at: Timestamp,
}

/// Since when each condition has held. By the name of its reason, so that a change in the detail
/// does not start the clock again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Onsets {
    pub since: BTreeMap<String, Timestamp>,
}

/// The options as they were when last accepted. Kept as typed, so that every later charm reads
/// them with the parser that it has anyway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastGood {
    pub options: Values,
}

/// An upgrade that was begun and not completed. Without one the charm never unlocks the datastore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Upgrade {
    pub since: Timestamp,
    /// How often Calico's ready flag had been written when the charm set about unlocking it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlocking_at_version: Option<i64>,
    /// Absent where an earlier charm did the copying.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub migration: Option<Migration>,
}

/// How the copy of Calico 2's data has stood since `Upgrade::since`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Migration {
    /// How often the charm has run `calico-upgrade start`, and how many keys it last saw copied.
    Copying { attempts: u32, keys: usize },
    /// The copy was compared with its source and found whole.
    Copied,
}

impl Upgrade {
    /// Whether a lock may be a later one than ours, because a kill kept this record from being
    /// dropped.
    pub fn is_spent(&self, flag_version: i64) -> bool {
        self.unlocking_at_version
            .is_some_and(|at_version| !Unlock { at_version }.covers(flag_version))
    }
}

/// One of our keys, as it was read. One in a later format is an error, and so is never written.
pub struct Stored<T> {
    key: String,
    revision: i64,
    scope: Scope,
    /// `None` means the one in use.
    datastore: Option<DatastoreType>,
    bytes: Vec<u8>,
    /// `None` when it is absent, and when it is damaged.
    pub contents: Option<T>,
}

fn decode<T: DeserializeOwned>(entry: &Entry) -> Seen<Option<T>> {
    match versioned::decode(&entry.value, VERSION) {
        Ok(contents) => Ok(Some(contents)),
        Err(error) if error.is_later() => {
            Err(Reason::LaterRecord.with(format!("{}: {error}", entry.key)))
        }
        Err(error) => {
            log::debug!("passing over {}: {error}", entry.key);
            Ok(None)
        }
    }
}

fn decode_all<T: DeserializeOwned>(entries: &[Entry]) -> Vec<T> {
    entries
        .iter()
        .filter_map(|entry| decode(entry).ok()?)
        .collect()
}

impl<T: Serialize + DeserializeOwned + PartialEq> Stored<T> {
    fn read(world: &World, key: &str, scope: Scope) -> Seen<Self> {
        Self::of(key, world.entry(key)?, scope)
    }

    fn of(key: &str, entry: Option<Entry>, scope: Scope) -> Seen<Self> {
        Ok(Self {
            datastore: None,
            key: key.into(),
            revision: entry.as_ref().map_or(0, |entry| entry.revision),
            scope,
            contents: entry.as_ref().map_or(Ok(None), decode)?,
            bytes: entry.map(|entry| entry.value).unwrap_or_default(),
        })
    }

    /// `None` when it holds this already. Fields that only a later charm knows stay.
    pub fn put(&self, contents: &T) -> Option<Effect> {
        let bytes = match &self.contents {
            Some(old) if old == contents => return None,
            Some(old) => versioned::encode_over(contents, VERSION, old, &self.bytes),
            None => versioned::encode(contents, VERSION),
        };
        Some(self.write(Some(bytes)))
    }

    /// `None` when it is absent already.
    pub fn delete(&self) -> Option<Effect> {
        (self.revision != 0).then(|| self.write(None))
    }

    fn write(&self, value: Option<Vec<u8>>) -> Effect {
        let write = Write {
            key: self.key.clone(),
            value,
            if_revision: self.revision,
        };
        match self.datastore {
            Some(datastore) => Effect::WriteTo(datastore, vec![write]),
            None => Effect::Record(self.scope, write),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn open<T: DeserializeOwned>(json: &str) -> Option<T> {
        let entry = Entry {
            key: "k".into(),
            value: json.into(),
            revision: 7,
            version: 1,
        };
        decode(&entry).ok()?
    }

    #[test]
    fn version_1_opens_whole() {
        let upgrade: Upgrade =
            open(r#"{"version":1,"since":"2026-01-02T03:04:05Z","unlocking-at-version":4}"#)
                .unwrap();
        assert_eq!(
            (upgrade.since.as_second(), upgrade.unlocking_at_version),
            (1767323045, Some(4))
        );

        let config: LastGood = open(r#"{"version":1,"options":{"veth-mtu":1500}}"#).unwrap();
        assert_eq!(config.options["veth-mtu"], 1500);

        let report: Report = open(
            r#"{"version":1,"unit":"calico/2","charm-version":"0.1.0","calico-node":"w",
                "kubernetes-node":"w.example","addresses":["10.0.0.5/24"],
                "service-ranges":["10.152.183.0/24"],"peered-for":"ab"}"#,
        )
        .unwrap();
        assert_eq!(report.kubernetes_node.as_deref(), Some("w.example"));
        assert_eq!(report.addresses[0].to_string(), "10.0.0.5/24");
        assert_eq!(report.service_ranges[0].to_string(), "10.152.183.0/24");
        assert_eq!(report.peered_for.unwrap().as_str(), "ab");
    }

    #[test]
    fn a_rollout_of_version_1_opens_whole() {
        let stage = |release| json!({"release": release, "images": {"node": "n", "cni": "c", "controller": "k"}});
        let mut stored = json!({
            "charm": "calico",
        "finished": stage("v3.21.4"),
            "active": stage("v3.29.3"),
            "fetching": {"stage": stage("v3.30.7"), "since": "2026-01-02T03:04:05Z"},
            "cni-network": "calico-k8s-network",
            "first-credentials": "ab",
            "takeover": {"lagging": "calico/1"},
            "progress": {
                "target": "cd", "service": "ef", "turn": ["a"], "since": "2026-01-02T03:04:05Z",
                "turns": 2, "resumed-after": 1, "passed-over": ["b"],
            },
        });
        let whole = stored.clone();
        stored["version"] = 1.into();
        assert_eq!(json!(open::<Rollout>(&stored.to_string())), whole);
    }

    #[test]
    fn an_upgrade_in_a_later_format_is_not_read() {
        assert_eq!(
            open::<Upgrade>(r#"{"version":2,"since":"2026-01-02T03:04:05Z"}"#),
            None
        );
    }

    #[test]
    fn a_record_is_spent_once_the_flag_could_have_gone_there_and_back() {
        let record = Upgrade {
            since: Timestamp::UNIX_EPOCH,
            unlocking_at_version: Some(4),
            migration: None,
        };
        assert_eq!(
            [1, 4, 5, 6].map(|version| record.is_spent(version)),
            [true, false, false, true]
        );
    }
}
