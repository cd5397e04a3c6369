//! Whether etcd is still the one that this unit knew, and has only moved forwards.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{World, etcd_trouble};
use crate::calico::ipam::{self, Allocation, Holder};
use crate::datastore::Epoch;
use crate::flavor::Flavor;
use crate::health::Seen;

/// How long a break that has left no trace on this node is still mentioned.
const MENTIONED_FOR: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Mark {
    epoch: Epoch,
    pub broken: Option<Break>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Break {
    noticed: Timestamp,
    /// Otherwise it was rewound.
    pub was_replaced: bool,
}

impl Mark {
    fn after(last: Option<Self>, epoch: Epoch, now: Timestamp) -> Self {
        let broken = last.and_then(|last| {
            let was_replaced = last.epoch.cluster != epoch.cluster;
            let is_new = was_replaced || epoch.revision < last.epoch.revision;
            is_new
                .then_some(Break {
                    noticed: now,
                    was_replaced,
                })
                .or(last.broken)
        });
        Self { epoch, broken }
    }
}

pub struct History {
    last: Option<Mark>,
    pub mark: Mark,
    /// After a break: this node's pods whose addresses the datastore does not hold for them.
    pub strays: Vec<String>,
}

impl World {
    pub fn history(&self) -> Seen<&History> {
        self.facts.history.get(|| {
            // In this order, or the timer could write a later revision than the one that we hold.
            let last = self.note(&self.files().datastore_mark());
            let epoch = self.datastore()?.epoch().map_err(etcd_trouble)?;
            let mut mark = Mark::after(last, epoch, self.host().now());
            let strays = mark.broken.map_or(Ok(Vec::new()), |_| self.strays())?;
            mark.broken = mark
                .broken
                .filter(|it| !strays.is_empty() || self.age_of(it.noticed) < MENTIONED_FOR);
            Ok(History { last, mark, strays })
        })
    }

    /// The revision moves all the time, so only the timer follows it. Hooks stay silent.
    pub fn save_history(&self, with_revision: bool) -> Seen<()> {
        let Ok(History { last, mark, .. }) = self.history() else {
            return Ok(());
        };
        if !with_revision && last.is_some_and(|last| last.broken == mark.broken) {
            return Ok(());
        }
        self.keep_note(&self.files().datastore_mark(), mark)
    }

    fn strays(&self) -> Seen<Vec<String>> {
        // Canal's addresses are not kept in etcd.
        if self.flavor() == Flavor::Canal {
            return Ok(Vec::new());
        }
        let pods = self.pods_here()?;
        let addresses = pods
            .iter()
            .flat_map(|pod| pod.addresses().map(|at| (at, pod.path())));
        let mut unmatched: BTreeMap<_, _> = addresses.collect();
        let visit = |entry| {
            for Allocation { address, holder } in ipam::allocations(&entry).unwrap_or_default() {
                if matches!(holder, Holder::Pod(pod) if unmatched.get(&address) == Some(&pod)) {
                    unmatched.remove(&address);
                }
            }
        };
        self.scan(ipam::BLOCKS, visit)?;
        let mut strays = Vec::from_iter(unmatched.into_values());
        strays.sort();
        strays.dedup();
        Ok(strays)
    }
}
