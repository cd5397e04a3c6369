//! The datastore that is in use: its keys, and Calico's resources among them.
//!
//! Keys and values are etcd's whichever it is, so only a move has to ask which.

mod kubernetes;
mod placement;

use std::rc::Rc;

pub use placement::{PLACEMENT, PLACEMENT_HINT, Placement, ROLLOUT};

use super::World;
use super::etcd::etcd_condition;
use super::kubernetes::api_condition;
use crate::calico::{GLOBAL, Resource, ResourceKind};
use crate::condition::Seen;
use crate::datastore::{Datastore, DatastoreType, Entry, Epoch, Range, Snapshot};
use crate::remote::Fault;

impl World {
    pub fn datastore_type(&self) -> Seen<DatastoreType> {
        Ok(self.placement()?.in_use)
    }

    /// Puts a question to one of the datastores, and its failure in that one's words.
    pub(super) fn ask<T>(
        &self,
        r#type: DatastoreType,
        question: impl FnOnce(&Datastore) -> Result<T, Fault>,
    ) -> Seen<T> {
        match r#type {
            DatastoreType::Etcd => question(&self.etcd()?.datastore).map_err(etcd_condition),
            DatastoreType::Kubernetes => {
                let open = || {
                    Ok(Datastore::new(kubernetes::Objects(
                        self.kubernetes()?.clone(),
                    )))
                };
                question(self.facts.objects.get(open)?).map_err(api_condition)
            }
        }
    }

    pub fn epoch(&self) -> Seen<Epoch> {
        self.ask(self.datastore_type()?, Datastore::epoch)
    }

    /// The entries of each range, asked for all at once. They are not kept.
    pub fn ranges(&self, ranges: &[Range]) -> Seen<Vec<Vec<Entry>>> {
        self.ask(self.datastore_type()?, |store| store.ranges(ranges))
    }

    /// Saves the requests that `entry` and `entries` would make for these.
    pub fn read_ahead(
        &self,
        r#type: DatastoreType,
        keys: &[String],
        prefixes: &[String],
    ) -> Seen<()> {
        self.ask(r#type, |store| store.read_ahead(keys, prefixes))
    }

    pub fn entry(&self, key: &str) -> Seen<Option<Entry>> {
        self.entry_in(self.datastore_type()?, key)
    }

    pub fn entry_in(&self, r#type: DatastoreType, key: &str) -> Seen<Option<Entry>> {
        self.ask(r#type, |store| store.get(key))
    }

    pub fn entries(&self, prefix: &str) -> Seen<Rc<[Entry]>> {
        self.ask(self.datastore_type()?, |store| store.list(prefix))
    }

    /// Visits the keys under a prefix, and keeps none.
    pub fn scan(&self, prefix: &str, visit: impl FnMut(Entry)) -> Seen<()> {
        self.ask(self.datastore_type()?, |store| store.scan(prefix, visit))
    }

    /// What a datastore holds under these prefixes, at one point in time. It is not kept.
    pub fn read_together(&self, r#type: DatastoreType, prefixes: &[&str]) -> Seen<Snapshot> {
        self.ask(r#type, |store| store.read_together(prefixes))
    }

    /// All that a datastore holds. What others write later in the hook does not show.
    pub fn snapshot(&self, r#type: DatastoreType) -> Seen<Rc<Snapshot>> {
        self.ask(r#type, Datastore::snapshot)
    }

    /// A resource that does not exist comes back blank, ready to be filled in.
    pub fn calico(&self, kind: ResourceKind, name: &str) -> Seen<Resource> {
        let entry = self.entry(&kind.key(name))?;
        Ok(Resource::new(kind, name, entry.as_ref()))
    }

    pub fn calico_global(&self, kind: ResourceKind) -> Seen<Resource> {
        self.calico(kind, GLOBAL)
    }

    pub fn calico_list(&self, kind: ResourceKind, name_prefix: &str) -> Seen<Vec<Resource>> {
        let entries = self.entries(&kind.key(name_prefix))?;
        let resources = entries.iter().map(|entry| Resource::listed(kind, entry));
        Ok(resources.filter(Resource::exists).collect())
    }

    /// Lists a kind that grows with the cluster, and keeps only what `pick` makes of each.
    pub fn calico_scan<T>(
        &self,
        kind: ResourceKind,
        pick: impl Fn(Resource) -> Option<T>,
    ) -> Seen<Vec<T>> {
        let mut picked = Vec::new();
        self.scan(&kind.key(""), |entry| {
            let resource = Some(Resource::listed(kind, &entry));
            picked.extend(resource.filter(Resource::exists).and_then(&pick));
        })?;
        Ok(picked)
    }

    /// For when another program may have written on the charm's behalf.
    pub(super) fn forget_datastore_reads(&self) {
        if let Some(etcd) = self.facts.etcd.if_known() {
            etcd.forget_reads();
        }
        if let Some(objects) = self.facts.objects.if_known() {
            objects.forget_reads();
        }
    }
}
