//! Whether an upgrade is unfinished, and whether the agents are ready for its end.

use jiff::SignedDuration;

use super::{OLD_MIGRATION_NEEDED, World};
use crate::calico::Release;
use crate::calico::resource::Kind;
use crate::datastore::records::{self, Migration, Slot, Upgrade};
use crate::health::Seen;

/// A leader setting of the reactive charms, of which only the presence counts.
pub const OLD_COMPLETION_NEEDED: &str = "calico-v3-completion-needed";

/// How long the whole cluster goes without new pods for the sake of a node whose agent is not up.
const PATIENCE: SignedDuration = SignedDuration::from_mins(5);

impl World {
    pub fn has_old_upgrade_record(&self) -> Seen<bool> {
        let settings = self.leader_data()?;
        let is_set = |name| settings.get(name).is_some();
        Ok(is_set(OLD_COMPLETION_NEEDED) && !is_set(OLD_MIGRATION_NEEDED))
    }

    pub fn upgrade_record(&self) -> Seen<Slot<Upgrade>> {
        self.record_at(records::UPGRADE)
    }

    /// Whether a lock on the datastore is an upgrade's, and so the charm's to lift.
    pub fn upgrade_on_record(&self) -> Seen<bool> {
        let recorded = match self.upgrade_record()?.contents {
            // Even if someone has started an agent on it, the copy is not known to be whole.
            Some(Upgrade {
                migration: Some(Migration::Copying { .. }),
                ..
            }) => false,
            Some(record) => !record.is_spent(self.calico_global(Kind::ClusterInformation)?.version),
            None => self.has_old_upgrade_record()?,
        };
        Ok(recorded && !self.migration_is_pending()?)
    }

    /// Each agent writes its release as it starts.
    pub fn last_started_release(&self) -> Seen<Option<Release>> {
        let version: Option<String> = self
            .calico_global(Kind::ClusterInformation)?
            .get("calicoVersion");
        Ok(version
            .and_then(|version| version.split('-').next()?.parse().ok())
            .filter(|it: &Release| it.major >= 3))
    }

    /// Every node has a ready agent; or some Calico 3 agent has started, and the rest have had
    /// their time. Started, not ready: an agent whose only BGP peer is down never gets ready.
    pub fn agents_are_up(&self) -> Seen<bool> {
        let any_ready = self.has_ready_agent()?;
        if any_ready && self.upgrade_stragglers()?.is_empty() {
            return Ok(true);
        }
        let overdue = |record: Upgrade| self.host().now().duration_since(record.since) >= PATIENCE;
        let any_started = any_ready || self.last_started_release()?.is_some();
        Ok(any_started && self.upgrade_record()?.contents.is_some_and(overdue))
    }
}
