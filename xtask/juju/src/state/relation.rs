//! A relation as the controller holds it.

use std::collections::{BTreeMap, BTreeSet};

use crate::Bag;
use crate::charm::Endpoint;

#[derive(Clone, PartialEq)]
pub struct Side {
    pub app: String,
    pub endpoint: Endpoint,
}

pub struct Relation {
    /// One side for a peer relation, otherwise two.
    pub sides: Vec<Side>,
    pub dying: bool,
    pub in_scope: BTreeSet<String>,
    /// By unit or application. A unit's bag outlives its departure.
    pub bags: BTreeMap<String, VersionedBag>,
}

impl Relation {
    pub fn new(sides: Vec<Side>) -> Self {
        let bags = sides
            .iter()
            .map(|side| (side.app.clone(), VersionedBag::default()))
            .collect();
        Self {
            sides,
            dying: false,
            in_scope: BTreeSet::new(),
            bags,
        }
    }

    pub fn is_peer(&self) -> bool {
        self.sides.len() == 1
    }

    pub fn is_container_scoped(&self) -> bool {
        self.sides.iter().any(|side| side.endpoint.container)
    }

    pub fn endpoint_of(&self, app: &str) -> Option<&Endpoint> {
        self.sides
            .iter()
            .find(|side| side.app == app)
            .map(|side| &side.endpoint)
    }

    /// The application across from `app`: itself, on a peer relation.
    pub fn remote_of<'a>(&'a self, app: &'a str) -> &'a str {
        self.sides
            .iter()
            .find(|side| side.app != app)
            .map_or(app, |side| &side.app)
    }

    pub fn version_of(&self, owner: &str) -> u64 {
        self.bags.get(owner).map_or(0, |bag| bag.version)
    }

    /// The name in Juju's messages, such as `calico:etcd etcd:db`.
    pub fn key(&self) -> String {
        let names: Vec<_> = self
            .sides
            .iter()
            .map(|side| format!("{}:{}", side.app, side.endpoint.name))
            .collect();
        names.join(" ")
    }
}

/// A bag whose version moves only when its content does, so that a write of the same values wakes nobody.
#[derive(Default)]
pub struct VersionedBag {
    pub data: Bag,
    pub version: u64,
}

impl VersionedBag {
    pub fn update(&mut self, changes: &Bag) {
        let updated = merge(&self.data, changes);
        if updated != self.data {
            self.data = updated;
            self.version += 1;
        }
    }
}

/// `bag` after `changes`, in which an empty value deletes.
pub fn merge(bag: &Bag, changes: &Bag) -> Bag {
    let mut merged = bag.clone();
    merged.extend(changes.clone());
    merged.retain(|_, value| !value.is_empty());
    merged
}
