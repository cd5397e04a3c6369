//! The operations that span many hooks: which are under way, what each permits, and which owns the
//! datastore's lock. Guards and actions ask here, also through the flags that observe it.

use super::calico::{information, readiness};
use super::migration::{self, Phase};
use super::records::{Migration, datastore, rollout, rollout_record, upgrade_record};
use crate::calico::Readiness;
use crate::condition::Seen;
use crate::world::World;

/// A takeover can overlap a migration or an upgrade. A migration turns into an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::Display)]
pub enum Operation {
    /// The cluster is an earlier charm's, and not yet this one's to change.
    #[strum(to_string = "a takeover")]
    Takeover,
    /// Calico 2's data is yet to be copied, or its copy may be partial.
    #[strum(to_string = "the migration of Calico 2's data")]
    Migration,
    /// `calico-upgrade` has locked the datastore, and that is on record.
    #[strum(to_string = "an upgrade")]
    Upgrade,
    /// Agents are being replaced, or their next images fetched.
    #[strum(to_string = "a rollout")]
    Rollout,
    /// Calico is being moved to the other datastore.
    #[strum(to_string = "a move")]
    Move,
    /// A backup is being restored.
    #[strum(to_string = "a restore")]
    Restore,
}

/// What a handler does, as far as operations care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Changes what an earlier charm set up outside Calico's datastore.
    Configure,
    /// Writes Calico's resources.
    WriteResources,
    /// Changes the pools or the release. A locked datastore is no time for that.
    ChangeNetwork,
    /// Does what agents and the policy controller need in order to start.
    StartAgents,
    FetchImages,
    /// Replaces agents in turns.
    RollAgents,
    /// Keeps the record of an upgrade, and clears up after a migration.
    TrackUpgrade,
    /// Lifts the datastore's lock unasked.
    Unlock,
}

/// Why some work must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Operation(Operation),
    /// A takeover would let it go on for the sake of an upgrade, and there is none.
    TakeoverWithoutUpgrade,
    Locked,
    NotLocked,
    NoUpgrade,
}

enum Permission {
    Yes,
    No,
    /// A locked upgrade is an outage, so it is finished before anything else.
    ForAnUpgrade,
}

impl Operation {
    pub fn is_under_way(self, world: &World) -> Seen<bool> {
        match self {
            Self::Takeover => match rollout_record(world)?.contents {
                Some(rollout) => Ok(rollout.takeover.is_some()),
                None => Ok(information(world)?.exists() || migration::has_calico_2(world)?),
            },
            Self::Migration => Ok(migration::phase(world)? != Phase::Done),
            Self::Upgrade => {
                Ok(is_upgrade_on_record(world)? && !Self::Migration.is_under_way(world)?)
            }
            Self::Rollout => Ok(!rollout(world)?.is_at_rest()),
            Self::Move => Ok(world.placement()?.is_moving()),
            Self::Restore => Ok(datastore(world)?.restore.is_some()),
        }
    }

    /// The operation that a lock on the datastore belongs to. `None` means that it is an
    /// operator's: Calico keeps one bit, and not who set it.
    pub fn owning_lock(world: &World) -> Seen<Option<Self>> {
        if Self::Migration.is_under_way(world) == Ok(true) {
            return Ok(Some(Self::Migration));
        }
        let (record, version) = (datastore(world)?, information(world)?.version);
        if record
            .r#move
            .is_some_and(|under_way| under_way.owns_lock(version))
        {
            return Ok(Some(Self::Move));
        } else if record
            .restore
            .is_some_and(|under_way| under_way.owns_lock(version))
        {
            return Ok(Some(Self::Restore));
        }
        Ok(Self::Upgrade.is_under_way(world)?.then_some(Self::Upgrade))
    }

    fn permits(self, work: Work) -> Permission {
        use {Permission::*, Work::*};
        match (self, work) {
            (Self::Takeover, Configure | WriteResources | ChangeNetwork) => No,
            (Self::Takeover, StartAgents | FetchImages) => ForAnUpgrade,
            (Self::Takeover, TrackUpgrade | Unlock | RollAgents) => Yes,
            (Self::Migration, Configure | FetchImages | RollAgents) => Yes,
            (Self::Migration, _) => No,
            (Self::Move | Self::Restore, ChangeNetwork | RollAgents | Unlock) => No,
            (Self::Restore, WriteResources) => No,
            (Self::Upgrade | Self::Rollout | Self::Move | Self::Restore, _) => Yes,
        }
    }
}

impl Work {
    /// What cannot be read counts as whichever answer holds the work back.
    pub fn obstacle(self, world: &World) -> Option<Obstacle> {
        let is_upgrade = || Operation::Upgrade.is_under_way(world) == Ok(true);
        let is_locked = || readiness(world) == Ok(Readiness::Locked);
        match self {
            Self::Unlock if !is_locked() => return Some(Obstacle::NotLocked),
            Self::Unlock if !is_upgrade() => return Some(Obstacle::NoUpgrade),
            _ => {}
        }
        for operation in <Operation as strum::IntoEnumIterator>::iter() {
            let may_be_under_way = || operation.is_under_way(world) != Ok(false);
            match operation.permits(self) {
                Permission::No if may_be_under_way() => {
                    return Some(Obstacle::Operation(operation));
                }
                Permission::ForAnUpgrade if may_be_under_way() && !is_upgrade() => {
                    return Some(Obstacle::TakeoverWithoutUpgrade);
                }
                _ => {}
            }
        }
        (self == Self::ChangeNetwork && is_locked()).then_some(Obstacle::Locked)
    }
}

fn is_upgrade_on_record(world: &World) -> Seen<bool> {
    let Some(record) = upgrade_record(world)?.contents else {
        return migration::has_old_upgrade_record(world);
    };
    // Even if someone has started an agent on it, a copy counts only once it is known to be whole.
    let is_copying = matches!(record.migration, Some(Migration::Copying { .. }));
    Ok(!is_copying && !record.is_spent(information(world)?.version))
}
