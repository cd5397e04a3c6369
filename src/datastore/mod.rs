//! A datastore as keys and values, with reads that are remembered for a hook. And etcd: its
//! credentials and its client.

mod access;
mod etcd;
mod grpc;

mod tls;
mod v2;
mod validity;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

pub use access::Access;
pub use etcd::{Etcd, Purge};
pub use grpc::GrpcEtcd;
pub use v2::Tree;
pub use validity::Validity;

use crate::cache::Cache;
use crate::remote::Fault;

/// The most entries in one answer. Where they are large, a page has fewer.
const PAGE: usize = 128;
/// With more keys written, reading everything again is quicker than reading those.
const MAX_READ_BACK: usize = 500;

/// The prefix of Calico's keys.
pub const CALICO: &str = "/calico/";
/// The prefix of the charm's own keys.
pub const RECORDS: &str = "/charm/calico/";

/// Where Calico keeps its data. It is shown as the option spells it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DatastoreType {
    #[default]
    Etcd,
    Kubernetes,
}

impl DatastoreType {
    pub fn other(self) -> Self {
        match self {
            Self::Etcd => Self::Kubernetes,
            Self::Kubernetes => Self::Etcd,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// The revision of its last change.
    pub revision: i64,
    /// How often it was written since it was created.
    pub version: i64,
}

/// A write that happens only if its key is as it was when read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: String,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
    /// 0 for a key that was absent.
    pub if_revision: i64,
}

/// Which cluster holds the datastore, and how far its history has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Epoch {
    pub cluster: u64,
    pub revision: i64,
}

/// The first `limit` entries from `start` up to, and not including, `end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: String,
    pub end: String,
    pub limit: usize,
    /// The revision to read at. `None` means the latest.
    pub at: Option<i64>,
}

impl Range {
    pub fn key(key: &str) -> Self {
        Self {
            start: key.into(),
            end: just_after(key),
            limit: 1,
            at: None,
        }
    }

    pub fn under(prefix: &str, limit: usize) -> Self {
        Self {
            start: prefix.into(),
            end: format!("{prefix}{}", char::MAX),
            limit,
            at: None,
        }
    }

    /// `None` if it can hold more than one key.
    pub fn only_key(&self) -> Option<&str> {
        (self.end == just_after(&self.start)).then_some(&self.start)
    }

    pub fn holds(&self, key: &str) -> bool {
        (&*self.start..&*self.end).contains(&key)
    }

    pub fn after(self, key: &str) -> Self {
        let start = just_after(key);
        Self { start, ..self }
    }
}

/// What both datastores can do. Keys and values are as Calico has them in etcd.
pub trait Backend {
    fn epoch(&self) -> Result<Epoch, Fault>;
    /// The entries of each range, asked for all at once.
    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault>;
    /// Visits the entries under a prefix a page at a time, as they were `at` some revision.
    fn scan(
        &self,
        prefix: &str,
        at: Option<i64>,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<(), Fault>;
    /// `false` when some key had changed. The other writes may or may not have been made.
    fn write(&self, writes: &[Write]) -> Result<bool, Fault>;
}

/// Keys as they were at one point in time.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// What they were read at. Those that the charm has written since are newer.
    pub revision: i64,
    pub entries: BTreeMap<String, Entry>,
}

impl Snapshot {
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let onwards = self
            .entries
            .range(prefix.to_owned()..)
            .map(|(_, entry)| entry);
        onwards.take_while(move |entry| entry.key.starts_with(prefix))
    }
}

/// Reads each key once per hook, and again after the charm has written to it.
pub struct Datastore {
    backend: Box<dyn Backend>,
    keys: Cache<String, Option<Entry>>,
    /// By prefix.
    lists: Cache<String, Rc<[Entry]>>,
    /// With the keys that have been written since.
    snapshot: RefCell<Option<(Rc<Snapshot>, Vec<Range>)>>,
}

impl Datastore {
    pub fn new(backend: impl Backend + 'static) -> Self {
        Self {
            backend: Box::new(backend),
            keys: Cache::default(),
            lists: Cache::default(),
            snapshot: RefCell::default(),
        }
    }

    /// A key under a prefix that has been listed costs no request.
    pub fn get(&self, key: &str) -> Result<Option<Entry>, Fault> {
        let lists = self.lists.known();
        if let Some((_, entries)) = lists.iter().find(|(prefix, _)| key.starts_with(*prefix)) {
            let place = entries.binary_search_by(|entry| entry.key.as_str().cmp(key));
            return Ok(place.ok().and_then(|place| entries.get(place)).cloned());
        }
        let read = || Ok(self.ranges(&[Range::key(key)])?.concat().pop());
        self.keys.get(key.into(), read)
    }

    pub fn epoch(&self) -> Result<Epoch, Fault> {
        self.backend.epoch()
    }

    /// Keeps none of what it reads.
    pub fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        self.backend.ranges(ranges)
    }

    /// Reads in one request what `get` and `list` are about to be asked for.
    pub fn read_ahead(&self, keys: &[String], prefixes: &[String]) -> Result<(), Fault> {
        let lists = prefixes.iter().map(|prefix| Range::under(prefix, PAGE));
        let ranges = Vec::from_iter(keys.iter().map(|key| Range::key(key)).chain(lists));
        let mut pages = self.ranges(&ranges)?.into_iter();
        for (key, mut page) in keys.iter().zip(&mut pages) {
            self.keys.known().insert(key.clone(), page.pop());
        }
        let whole = prefixes
            .iter()
            .zip(pages)
            .filter(|(_, page)| page.len() < PAGE);
        let whole = whole.map(|(prefix, page)| (prefix.clone(), page.into()));
        self.lists.known().extend(whole);
        Ok(())
    }

    pub fn list(&self, prefix: &str) -> Result<Rc<[Entry]>, Fault> {
        self.lists.get(prefix.into(), || {
            let mut entries = Vec::new();
            self.scan(prefix, |entry| entries.push(entry))?;
            Ok(entries.into())
        })
    }

    /// Visits entries a page at a time and keeps none, for what grows with the cluster.
    pub fn scan(&self, prefix: &str, mut visit: impl FnMut(Entry)) -> Result<(), Fault> {
        self.backend.scan(prefix, None, &mut visit)
    }

    /// Reads everything once. Later calls read back only what the charm has written.
    pub fn snapshot(&self) -> Result<Rc<Snapshot>, Fault> {
        let known = self.snapshot.take();
        let known = known.filter(|(_, written)| written.len() <= MAX_READ_BACK);
        let (mut snapshot, written) = match known {
            Some(known) => known,
            None => (self.read_together(&[CALICO, RECORDS])?.into(), Vec::new()),
        };
        for (range, mut page) in written.iter().zip(self.ranges(&written)?) {
            let entries = &mut Rc::make_mut(&mut snapshot).entries;
            entries.remove(&range.start);
            entries.extend(page.pop().map(|entry| (entry.key.clone(), entry)));
        }
        self.snapshot.replace(Some((snapshot.clone(), Vec::new())));
        Ok(snapshot)
    }

    /// What lies under these prefixes at one revision.
    pub fn read_together(&self, prefixes: &[&str]) -> Result<Snapshot, Fault> {
        let (revision, mut entries) = (self.epoch()?.revision, BTreeMap::new());
        for prefix in prefixes {
            let mut keep = |entry: Entry| drop(entries.insert(entry.key.clone(), entry));
            self.backend.scan(prefix, Some(revision), &mut keep)?;
        }
        Ok(Snapshot { revision, entries })
    }

    /// See [`Backend::write`].
    pub fn write(&self, writes: &[Write]) -> Result<bool, Fault> {
        // Forget first: a write that reports failure may have happened.
        for Write { key, .. } in writes {
            self.keys.known().remove(key);
            self.lists
                .known()
                .retain(|prefix, _| !key.starts_with(prefix));
            if let Some((_, written)) = &mut *self.snapshot.borrow_mut() {
                written.push(Range::key(key));
            }
        }
        self.backend.write(writes)
    }

    /// Drops all that was read, for when another program has written on the charm's behalf.
    pub fn forget_reads(&self) {
        self.keys.known().clear();
        self.lists.known().clear();
        self.snapshot.take();
    }
}

fn just_after(key: &str) -> String {
    format!("{key}\0")
}
