//! The record of which datastore is in use, and of a move or a restore that is under way.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::datastore::DatastoreType;
use crate::reactive::Digest;

/// `world::Placement` reads its first fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct DatastoreRecord {
    pub in_use: DatastoreType,
    pub serial: u32,
    #[serde(default)]
    pub has_renamed: bool,
    pub r#move: Option<Move>,
    /// Why the last move was given up.
    pub failure: Option<String>,
    pub restore: Option<Restore>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Move {
    pub to: DatastoreType,
    pub phase: MovePhase,
    /// When the phase began.
    pub since: Timestamp,
    /// It undoes a move that has switched. Some agents are on a locked datastore, so it waits for
    /// nothing optional.
    pub is_return: bool,
}

/// Each is recorded before its first effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MovePhase {
    /// The first copy, with no lock. No program may look at the target yet.
    Copying { copied: usize, total: usize },
    /// Programs and units try the target, while the copy keeps up.
    Proving,
    /// The source is locked for the last difference. Its address blocks have had this digest since then.
    Locked { blocks: Option<(Digest, Timestamp)> },
    /// The target is in use, and the agents are being replaced.
    Switched(Switch),
    /// The move was given up under its lock.
    Unlocking(Unlock),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Switch {
    pub unlock: Option<Unlock>,
    /// The revisions at which the two datastores were found equal.
    pub source_revision: i64,
    pub target_revision: i64,
    /// When the first agent was told to restart.
    pub first_tried: Option<Timestamp>,
    /// An agent has been ready on the target, so the move is no longer undone unasked.
    pub has_worked: bool,
}

/// Leave to lift one lock. A record that outlives a kill must not lift a later one of an operator's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Unlock {
    /// How often the locked `ClusterInformation` had been written.
    pub at_version: i64,
}

impl Unlock {
    /// Unlocking and locking again take two writes.
    pub fn covers(self, version: i64) -> bool {
        (self.at_version..self.at_version + 2).contains(&version)
    }
}

impl Move {
    pub fn is_filling(&self, datastore: DatastoreType) -> bool {
        self.to == datastore && matches!(self.phase, MovePhase::Copying { .. })
    }

    /// Whether a lock on the datastore in use is this move's. `version` is its `ClusterInformation`'s.
    pub fn owns_lock(&self, version: i64) -> bool {
        match self.phase {
            MovePhase::Copying { .. } | MovePhase::Proving => false,
            MovePhase::Locked { .. } => true,
            MovePhase::Switched(Switch { unlock, .. }) => {
                unlock.is_some_and(|it| it.covers(version))
            }
            MovePhase::Unlocking(unlock) => unlock.covers(version),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Restore {
    /// The digest of the backup, whose parts lie beside the records.
    pub backup: Digest,
    /// When the restore locked the datastore, or found it locked.
    pub locked_at: Option<Timestamp>,
    /// An operator had locked the datastore before, so it stays locked.
    pub keeps_lock: bool,
    /// When the data was all back, and the policy controller was restarted.
    pub written_at: Option<Timestamp>,
    pub unlock: Option<Unlock>,
}

impl Restore {
    /// As `Move::owns_lock`.
    pub fn owns_lock(&self, version: i64) -> bool {
        let is_covered = |unlock: Unlock| !self.keeps_lock && unlock.covers(version);
        self.locked_at.is_some() && self.unlock.is_none_or(is_covered)
    }
}
