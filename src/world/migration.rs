//! Whether Calico 2's data is yet to be migrated, and what has been copied of it.

use std::rc::Rc;

use k8s_openapi::api::apps::v1::Deployment;
use log::warn;

use super::{World, etcd_trouble};
use crate::calico::migration::{self, Phase, Source, Target};
use crate::calico::resource::Kind;
use crate::datastore::Tree;
use crate::datastore::records::Migration;
use crate::health::{Reason, Seen};
use crate::host::Command;
use crate::kubernetes;

/// A leader setting of the reactive charms, from before `start` until it has succeeded. They also
/// set it on clusters that never had Calico 2.
pub const OLD_MIGRATION_NEEDED: &str = "calico-v3-data-migration-needed";

/// The name of Calico 2's policy controller, and of its account and role.
pub const OLD_CONTROLLER: &str = "calico-policy-controller";

impl World {
    /// While it is, the copy of Calico 2's data may be partial or yet to be made.
    pub fn migration_is_pending(&self) -> Seen<bool> {
        Ok(self.migration_phase()? != Phase::Settled)
    }

    /// The cluster is on Calico 2 or between the two: no Calico 3 agent has started.
    pub fn has_calico_2(&self) -> Seen<bool> {
        match self.migration_target()? {
            Target::LockedCopy | Target::UnlockedCopy => Ok(true),
            Target::Unmarked | Target::InUse => self.migration_is_pending(),
        }
    }

    pub fn migration_phase(&self) -> Seen<Phase> {
        let target = self.migration_target()?;
        if target == Target::InUse {
            return Ok(Phase::Settled);
        }
        let source = self.migration_source()?;
        let phase = Phase::of(source, target, || self.has_signs_of_calico_2(source))?;
        let is_whole = target == Target::LockedCopy
            && match (phase, self.upgrade_record()?.contents) {
                (Phase::Settled | Phase::Needed, _) => false,
                (_, Some(record)) if record.migration == Some(Migration::Copied) => true,
                (Phase::Started, _) => false,
                // With nothing to compare, the word of the charm that saw `start` succeed stands.
                (Phase::SourceMissing, Some(record)) => record.migration.is_none(),
                (Phase::SourceMissing, None) => self.has_old_upgrade_record()?,
            };
        Ok(if is_whole { Phase::Settled } else { phase })
    }

    pub fn migration_source(&self) -> Seen<Source> {
        Ok(Source::of(self.v2(migration::V2_READY)?.as_deref()))
    }

    pub fn migration_target(&self) -> Seen<Target> {
        Ok(Target::of(&self.calico_global(Kind::ClusterInformation)?))
    }

    fn has_signs_of_calico_2(&self, source: Source) -> Seen<bool> {
        let old_release = self.old_agent()?.and_then(|agent| agent.release());
        if old_release.is_some_and(|release| release.major < 3) {
            return Ok(true);
        }
        // These two can outlive Calico 2, so they count only where its data cannot be looked for.
        // A fresh cluster has no API server to ask at first.
        let controller = kubernetes::Kind::of::<Deployment>().named(OLD_CONTROLLER);
        Ok(source == Source::Hidden
            && (self.leader_data()?.get(OLD_MIGRATION_NEEDED).is_some()
                || matches!(self.object(&controller), Ok(Some(_)))))
    }

    /// Every key of Calico's in the v3 keyspace.
    pub fn v3_keys(&self) -> Seen<Vec<String>> {
        let mut keys = Vec::new();
        self.datastore()?
            .scan(migration::EVERYTHING, |entry| keys.push(entry.key))
            .map_err(etcd_trouble)?;
        Ok(keys)
    }

    /// The keys of Calico 2's that have no counterpart among these.
    pub fn uncopied(&self, v3_keys: &[String]) -> Seen<Vec<String>> {
        let mut v2 = self.v2_tree(migration::V2_POOLS)?;
        v2.extend(self.v2_tree(migration::V2_ADDRESSES)?);
        let missing = migration::uncopied(&v2, v3_keys, &self.pools()?);
        let mut missing = Vec::from_iter(missing.into_iter().map(String::from));
        if !self.flavor().is_calico() {
            let count = migration::uncopied_endpoints(&self.v2_tree(migration::V2_HOSTS)?, v3_keys);
            missing.extend((count > 0).then(|| format!("{count} of the pods' endpoints")));
        }
        Ok(missing)
    }

    pub fn v2_tree(&self, key: &str) -> Seen<Tree> {
        let hidden = || Reason::EtcdUnreachable.with("its v2 API has stopped answering");
        Ok(Rc::unwrap_or_clone(self.v2(key)?.ok_or_else(hidden)?))
    }

    pub(super) fn run_migration_step(&self, command: &Command) -> Seen<()> {
        self.datastore()?.forget_reads();
        self.host().run(command).map(drop).map_err(|failure| {
            warn!("{failure}");
            // The tool prints its progress first, and a status has no room for that.
            let verdict = failure.cause.rfind("Failed to ").unwrap_or_default();
            let step = command.args.first().map_or("", String::as_str);
            let cause = &failure.cause[verdict..];
            Reason::CannotMigrate.with(format!("calico-upgrade {step}: {cause}"))
        })
    }

    pub(super) fn v2(&self, key: &str) -> Seen<Option<Rc<Tree>>> {
        self.datastore()?.read_v2(key).map_err(etcd_trouble)
    }
}
