//! What the charm asks of etcd, and etcd as a datastore.

use std::rc::Rc;

use super::{Backend, Entry, Epoch, PAGE, Range, Tree, Write};
use crate::remote::Fault;

/// The most operations that etcd takes in one transaction, by default.
const MAX_OPERATIONS: usize = 128;
/// By default etcd takes requests of 1.5 MiB.
const MAX_BYTES: usize = 1 << 20;

/// The deletion of all keys under a prefix at once, if one key is as it was when read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Purge {
    pub prefix: &'static str,
    pub if_key: String,
    /// 0 for a key that was absent.
    pub if_revision: i64,
}

pub trait Etcd {
    fn epoch(&self) -> Result<Epoch, Fault>;
    /// The names of the alarms that are raised, such as `NOSPACE`.
    fn alarms(&self) -> Result<Vec<String>, Fault>;
    /// The entries of each range, in one request and of one revision. Several take a transaction.
    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault>;
    /// In one transaction. `false` when some key had changed, and nothing was written.
    fn compare_and_swap(&self, writes: &[Write]) -> Result<bool, Fault>;
    /// `false` when the key had changed, and nothing was deleted.
    fn purge(&self, purge: &Purge) -> Result<bool, Fault>;
    /// What lies at or under a key of the v2 keyspace. `None` when that API is not served to us,
    /// which says nothing about what the keyspace holds.
    fn read_v2(&self, key: &str) -> Result<Option<Tree>, Fault>;
}

impl Backend for Rc<dyn Etcd> {
    fn epoch(&self) -> Result<Epoch, Fault> {
        self.as_ref().epoch()
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        let (etcd, mut pages) = (self.as_ref(), Vec::new());
        for some in ranges.chunks(MAX_OPERATIONS) {
            match etcd.ranges(some) {
                // A database that is over its quota refuses every transaction, but no plain read.
                Err(Fault::Rejected(_)) if some.len() > 1 => {
                    for one in some.chunks(1) {
                        pages.extend(etcd.ranges(one)?);
                    }
                }
                answer => pages.extend(answer?),
            }
        }
        Ok(pages)
    }

    fn scan(
        &self,
        prefix: &str,
        at: Option<i64>,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<(), Fault> {
        let mut range = Range {
            at,
            ..Range::under(prefix, PAGE)
        };
        loop {
            // etcd limits a page only by count.
            let page = match self.as_ref().ranges(std::slice::from_ref(&range)) {
                Err(Fault::TooLarge(_)) if range.limit > 1 => {
                    range.limit /= 2;
                    continue;
                }
                pages => pages?.pop().unwrap_or_default(),
            };
            let last = page.get(range.limit - 1).map(|last| last.key.clone());
            page.into_iter().for_each(&mut *visit);
            match last {
                Some(last) => range = range.after(&last),
                None => return Ok(()),
            }
        }
    }

    fn write(&self, writes: &[Write]) -> Result<bool, Fault> {
        let sizes = writes.iter().flat_map(|write| &write.value).map(Vec::len);
        let fitting = MAX_BYTES / sizes.max().unwrap_or_default().max(1);
        for some in writes.chunks(fitting.clamp(1, MAX_OPERATIONS)) {
            if !self.compare_and_swap(some)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
