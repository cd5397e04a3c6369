//! etcd: its credentials, its client, and reads that are remembered for a hook.

mod access;
mod grpc;

mod tls;
mod v2;
mod validity;

use std::rc::Rc;

pub use access::Access;
pub use grpc::GrpcEtcd;
pub use v2::Tree;
pub use validity::Validity;

use crate::cache::Cache;
use crate::remote::Fault;

/// The most entries in one answer. Where they are large, a page has fewer.
const PAGE: usize = 128;
/// The most operations that etcd takes in one transaction, by default.
const MAX_RANGES: usize = 128;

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

/// The deletion of all keys under a prefix at once, if one key is as it was when read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purge {
    pub prefix: &'static str,
    pub if_key: String,
    /// 0 for a key that was absent.
    pub if_revision: i64,
}

/// Which etcd cluster this is, and how far its history has come.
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
}

impl Range {
    pub fn key(key: &str) -> Self {
        Self {
            start: key.into(),
            end: just_after(key),
            limit: 1,
        }
    }

    pub fn under(prefix: &str, limit: usize) -> Self {
        Self {
            start: prefix.into(),
            end: format!("{prefix}{}", char::MAX),
            limit,
        }
    }

    pub fn after(self, key: &str) -> Self {
        let start = just_after(key);
        Self { start, ..self }
    }
}

pub trait Etcd {
    fn epoch(&self) -> Result<Epoch, Fault>;
    /// The names of the alarms that are raised, such as `NOSPACE`.
    fn alarms(&self) -> Result<Vec<String>, Fault>;
    /// The entries of each range, in one request and of one revision. Several take a transaction.
    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault>;
    /// `false` when the key had changed, and nothing was written.
    fn compare_and_swap(&self, write: &Write) -> Result<bool, Fault>;
    /// `false` when the key had changed, and nothing was deleted.
    fn purge(&self, purge: &Purge) -> Result<bool, Fault>;
    /// What lies at or under a key of the v2 keyspace. `None` when that API is not served to us,
    /// which says nothing about what the keyspace holds.
    fn read_v2(&self, key: &str) -> Result<Option<Tree>, Fault>;
}

/// Reads each key once per hook, and again after the charm has written to it.
pub struct Datastore {
    etcd: Box<dyn Etcd>,
    keys: Cache<String, Option<Entry>>,
    /// By prefix.
    lists: Cache<String, Rc<[Entry]>>,
    trees: Cache<String, Option<Rc<Tree>>>,
}

impl Datastore {
    pub fn new(etcd: Box<dyn Etcd>) -> Self {
        Self {
            etcd,
            keys: Cache::default(),
            lists: Cache::default(),
            trees: Cache::default(),
        }
    }

    /// A key under a prefix that has been listed costs no request.
    pub fn get(&self, key: &str) -> Result<Option<Entry>, Fault> {
        let lists = self.lists.known();
        if let Some((_, entries)) = lists.iter().find(|(prefix, _)| key.starts_with(*prefix)) {
            let place = entries.binary_search_by(|entry| entry.key.as_str().cmp(key));
            return Ok(place.ok().and_then(|place| entries.get(place)).cloned());
        }
        self.keys
            .get(key.into(), || Ok(self.range(Range::key(key))?.pop()))
    }

    pub fn epoch(&self) -> Result<Epoch, Fault> {
        self.etcd.epoch()
    }

    pub fn alarms(&self) -> Result<Vec<String>, Fault> {
        self.etcd.alarms()
    }

    /// Keeps none of what it reads.
    pub fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        let mut pages = Vec::new();
        for some in ranges.chunks(MAX_RANGES) {
            match self.etcd.ranges(some) {
                // A database that is over its quota refuses every transaction, but no plain read.
                Err(Fault::Rejected(_)) if some.len() > 1 => {
                    for range in some {
                        pages.push(self.range(range.clone())?);
                    }
                }
                answer => pages.extend(answer?),
            }
        }
        Ok(pages)
    }

    fn range(&self, range: Range) -> Result<Vec<Entry>, Fault> {
        Ok(self.etcd.ranges(&[range])?.pop().unwrap_or_default())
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
        let mut range = Range::under(prefix, PAGE);
        loop {
            // etcd limits a page only by count.
            let page = match self.range(range.clone()) {
                Err(Fault::TooLarge(_)) if range.limit > 1 => {
                    range.limit /= 2;
                    continue;
                }
                page => page?,
            };
            let last = page.get(range.limit - 1).map(|last| last.key.clone());
            page.into_iter().for_each(&mut visit);
            match last {
                Some(last) => range = range.after(&last),
                None => return Ok(()),
            }
        }
    }

    pub fn write(&self, write: &Write) -> Result<bool, Fault> {
        // Forget first: a write that reports failure may have happened.
        self.keys.known().remove(&write.key);
        let is_elsewhere = |prefix: &String, _: &mut _| !write.key.starts_with(prefix);
        self.lists.known().retain(is_elsewhere);
        self.etcd.compare_and_swap(write)
    }

    pub fn purge(&self, purge: &Purge) -> Result<bool, Fault> {
        self.forget_reads();
        self.etcd.purge(purge)
    }

    /// See [`Etcd::read_v2`].
    pub fn read_v2(&self, key: &str) -> Result<Option<Rc<Tree>>, Fault> {
        self.trees
            .get(key.into(), || Ok(self.etcd.read_v2(key)?.map(Rc::new)))
    }

    /// Drops all that was read, for when another program has written on the charm's behalf.
    pub fn forget_reads(&self) {
        self.keys.known().clear();
        self.lists.known().clear();
        self.trees.known().clear();
    }
}

fn just_after(key: &str) -> String {
    format!("{key}\0")
}
