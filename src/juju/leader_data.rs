//! Data that the leader writes and every unit reads: the leader settings before Juju 4, and the
//! application's bag on the peer relation from then on.

use super::{Bag, Context, Juju, Owner, RelationId, Result};

pub const PEER_ENDPOINT: &str = "peers";

pub struct LeaderData {
    home: Home,
    /// What Juju holds.
    saved: Bag,
    /// What Juju holds, with the changes that are not saved yet.
    current: Bag,
}

enum Home {
    LeaderSettings,
    PeerBag(RelationId),
    /// A refresh that adds the peer endpoint runs its first hooks before the relation shows.
    NotYet,
}

impl LeaderData {
    pub fn load(juju: &dyn Juju, context: &Context) -> Result<Self> {
        let (home, saved) = if context.juju_major < 4 {
            (Home::LeaderSettings, juju.leader_get()?)
        } else {
            // A rollback can leave a dead relation listed before the live one.
            match juju.relation_ids(PEER_ENDPOINT)?.pop() {
                Some(id) => {
                    let bag = juju.relation_get(&id, Owner::Application(&context.unit.application));
                    (Home::PeerBag(id), bag?)
                }
                None => (Home::NotYet, Bag::new()),
            }
        };
        Ok(Self {
            home,
            current: saved.clone(),
            saved,
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.current.get(key).map(String::as_str)
    }

    /// Takes effect for other units at the next `save`.
    pub fn set(&mut self, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.current.insert(key.into(), value.into()),
            None => self.current.remove(key),
        };
    }

    pub fn has_changes(&self) -> bool {
        self.current != self.saved
    }

    /// Writes all changes in one call, since each write costs every follower a hook.
    pub fn save(&mut self, juju: &dyn Juju, context: &Context) -> Result<()> {
        let mut changes = self.current.clone();
        changes.retain(|key, value| self.saved.get(key) != Some(value));
        let dropped = self
            .saved
            .keys()
            .filter(|key| !self.current.contains_key(*key));
        changes.extend(dropped.map(|key| (key.clone(), String::new())));
        let result = match &self.home {
            _ if changes.is_empty() => Ok(()),
            Home::LeaderSettings => juju.leader_set(&changes),
            Home::PeerBag(id) => {
                juju.relation_set(id, Owner::Application(&context.unit.application), &changes)
            }
            Home::NotYet => Ok(()),
        };
        match result {
            Ok(()) => self.saved.clone_from(&self.current),
            Err(_) => self.current.clone_from(&self.saved),
        }
        result
    }
}
