//! A stand-in for an etcd cluster: revisions, key versions and compare-and-swap.

use std::collections::{BTreeMap, BTreeSet};

use calico_charm::datastore::{Access, Entry, Epoch, Etcd, Purge, Range, Tree, Write};
use calico_charm::juju::Bag;
use calico_charm::remote::Fault;
use serde_json::Value;

use super::effect::{Effect, Run};
use super::recording::record;
use super::{State, fail_during, lost_answer};

/// Every client key begins with this.
pub const KEY_MARK: &str = "etcd-private-key";
pub const NO_SPACE: &str = "etcdserver: mvcc: database space exceeded";

#[derive(Clone)]
pub struct Server {
    pub application: String,
    pub endpoints: Vec<String>,
    /// Counts the client certificates that were issued.
    pub issue: u32,
    pub revoked: BTreeSet<u32>,
    pub outage: Option<Fault>,
    /// It is over its quota, with the alarm `NOSPACE`. It still serves a plain read, and deletes.
    pub is_full: bool,
    pub revision: i64,
    pub entries: BTreeMap<String, Entry>,
    /// The v2 keyspace, which outlasts its API.
    pub v2: Tree,
    pub serves_v2: bool,
}

impl Server {
    pub fn new(application: &str, endpoint: &str) -> Self {
        Self {
            application: application.into(),
            endpoints: vec![endpoint.into()],
            issue: 1,
            revoked: BTreeSet::new(),
            outage: None,
            is_full: false,
            revision: 1,
            entries: BTreeMap::new(),
            v2: Tree::new(),
            serves_v2: true,
        }
    }

    fn certificate(&self, issue: u32) -> String {
        format!("certificate-{issue}-of-{}\n", self.application)
    }

    /// What each of its units puts on a relation.
    pub fn bag(&self) -> Bag {
        let (name, issue) = (&self.application, self.issue);
        Bag::from([
            ("connection_string".into(), self.endpoints.join(",")),
            ("client_ca".into(), format!("ca-of-{name}\n")),
            ("client_cert".into(), self.certificate(issue)),
            ("client_key".into(), format!("{KEY_MARK}-{issue}-{name}\n")),
        ])
    }

    pub fn json(&self, key: &str) -> Option<Value> {
        serde_json::from_slice(&self.entries.get(key)?.value).ok()
    }

    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        let onwards = self.entries.range(prefix.to_owned()..).map(|(_, at)| at);
        onwards.take_while(move |entry| entry.key.starts_with(prefix))
    }

    /// A write of the same value counts like any other.
    pub fn put(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        self.revision += 1;
        let entry = Entry {
            key: key.into(),
            value: value.into(),
            revision: self.revision,
            version: self.entries.get(key).map_or(0, |old| old.version) + 1,
        };
        self.entries.insert(key.into(), entry);
    }

    pub fn delete(&mut self, key: &str) {
        if self.entries.remove(key).is_some() {
            self.revision += 1;
        }
    }

    pub fn v2_under(&self, key: &str) -> Tree {
        let mut tree = self.v2.clone();
        tree.retain(|at, _| at == key || at.starts_with(&format!("{key}/")));
        tree
    }

    fn purge(&mut self, purge: &Purge) -> bool {
        let revision = self.entries.get(&purge.if_key).map_or(0, |at| at.revision);
        if revision == purge.if_revision {
            self.entries.retain(|key, _| !key.starts_with(purge.prefix));
            self.revision += 1;
        }
        revision == purge.if_revision
    }

    fn compare_and_swap(&mut self, write: &Write) -> bool {
        let revision = self.entries.get(&write.key).map_or(0, |at| at.revision);
        match &write.value {
            _ if revision != write.if_revision => return false,
            Some(value) => self.put(&write.key, value.clone()),
            None => self.delete(&write.key),
        }
        true
    }
}

impl State {
    /// Which of `etcds` answers a client.
    pub fn dial(&self, endpoints: &str, certificate: &str) -> Result<usize, Fault> {
        let listens = |server: &Server| {
            let mut dialled = endpoints.split(',');
            dialled.any(|at| server.endpoints.iter().any(|own| own == at))
        };
        let refused = || Fault::Unreachable("Connection refused (os error 111)".into());
        let index = self.etcds.iter().position(listens).ok_or_else(refused)?;
        let server = &self.etcds[index];
        fail_during(&server.outage)?;
        let mut valid = (1..=server.issue).filter(|issue| !server.revoked.contains(issue));
        match valid.any(|issue| server.certificate(issue) == certificate) {
            true => Ok(index),
            false => Err(Fault::Refused("received fatal alert: UnknownCA".into())),
        }
    }
}

pub(super) struct Client {
    pub run: Run,
    pub access: Access,
}

impl Client {
    fn write(&self, index: usize, write: &Write) -> Result<bool, Fault> {
        record(|| {
            let (key, revision) = (&write.key, write.if_revision);
            match write.value.as_deref().map(String::from_utf8_lossy) {
                Some(value) => format!("etcd put {key} = if at {revision}: {value}"),
                None => format!("etcd delete {key} = if at {revision}"),
            }
        });
        if write.value.is_some() && self.run.model.state().etcds[index].is_full {
            return Err(Fault::Rejected(NO_SPACE.into()));
        }
        let effect = match write.value {
            Some(_) => Effect::EtcdPut(write.key.clone()),
            None => Effect::EtcdDelete(write.key.clone()),
        };
        self.run
            .perform(effect, |state| state.etcds[index].compare_and_swap(write))
            .ok_or_else(lost_answer)
    }

    fn dial(&self) -> Result<usize, Fault> {
        self.run.send_request("etcd")?;
        let state = self.run.model.state();
        state.dial(&self.access.endpoints.join(","), &self.access.certificate)
    }
}

impl Etcd for Client {
    fn epoch(&self) -> Result<Epoch, Fault> {
        record(|| "read etcd revision".into());
        let index = self.dial()?;
        Ok(Epoch {
            cluster: index as u64,
            revision: self.run.model.state().etcds[index].revision,
        })
    }

    fn alarms(&self) -> Result<Vec<String>, Fault> {
        record(|| "read etcd alarms".into());
        let index = self.dial()?;
        let is_full = self.run.model.state().etcds[index].is_full;
        Ok(Vec::from_iter(is_full.then(|| "NOSPACE".into())))
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        record(|| {
            let one =
                |Range {
                     start, end, limit, ..
                 }: &Range| format!("{start} to {end}, at most {limit}");
            format!(
                "read etcd {}",
                Vec::from_iter(ranges.iter().map(one)).join("; ")
            )
        });
        let index = self.dial()?;
        let state = self.run.model.state();
        if ranges.len() > 1 && state.etcds[index].is_full {
            return Err(Fault::Rejected(NO_SPACE.into()));
        }
        let page = |range: &Range| {
            let is_latest = range.at.is_none_or(|at| at == state.etcds[index].revision);
            assert!(is_latest, "the stand-in keeps no history");
            let onwards = state.etcds[index].entries.range(range.start.clone()..);
            let within = onwards.take_while(|(key, _)| **key < range.end);
            Vec::from_iter(within.take(range.limit).map(|(_, at)| at.clone()))
        };
        let pages = Vec::from_iter(ranges.iter().map(page));
        match pages
            .iter()
            .flatten()
            .map(|at| at.value.len())
            .sum::<usize>()
            > 4 << 20
        {
            true => Err(Fault::TooLarge("message length too large".into())),
            false => Ok(pages),
        }
    }

    fn compare_and_swap(&self, writes: &[Write]) -> Result<bool, Fault> {
        let index = self.dial()?;
        let holds = |write: &Write| {
            let entry = self.run.model.state().etcds[index]
                .entries
                .get(&write.key)
                .map(|at| at.revision);
            entry.unwrap_or_default() == write.if_revision
        };
        if writes.len() > 1 && !writes.iter().all(holds) {
            return Ok(false);
        }
        // Each is an effect of its own, so a kill can even fall inside a transaction.
        let write = |all, write| Ok(self.write(index, write)? && all);
        self.run
            .send_together(|| writes.iter().try_fold(true, write))
    }

    fn purge(&self, purge: &Purge) -> Result<bool, Fault> {
        record(|| {
            format!(
                "etcd purge {} = if {} is at {}",
                purge.prefix, purge.if_key, purge.if_revision
            )
        });
        let index = self.dial()?;
        let effect = Effect::EtcdDelete(purge.prefix.into());
        self.run
            .perform(effect, |state| state.etcds[index].purge(purge))
            .ok_or_else(lost_answer)
    }

    fn read_v2(&self, key: &str) -> Result<Option<Tree>, Fault> {
        record(|| format!("read etcd v2 {key}"));
        let server = &self.run.model.state().etcds[self.dial()?];
        Ok(server.serves_v2.then(|| server.v2_under(key)))
    }
}
