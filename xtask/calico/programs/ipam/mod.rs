//! Calico's address management. Calico writes a block, its affinity and a handle one after another;
//! on etcd the stand-in reaches the same state in one transaction.

mod block;

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::datastore::Datastore;
use crate::etcd::{ABSENT, Change};
use crate::resources::node::Family;
use crate::resources::pool::Pool;
pub use block::{Block, Owner};

const ROOT: &str = "/calico/ipam/v2";

/// How many addresses one owner has in each block.
#[derive(Default, Deserialize, Serialize)]
struct Handle {
    block: BTreeMap<IpNet, usize>,
    #[serde(default)]
    deleted: bool,
}

struct Stored {
    block: Block,
    revision: i64,
}

pub fn blocks(store: &Datastore) -> Result<Vec<Block>> {
    Ok(load(store)?
        .into_iter()
        .map(|stored| stored.block)
        .collect())
}

/// Takes an address from one of the node's blocks, else from a new block, else from any block.
pub fn assign(store: &Datastore, node: &str, pools: &[Pool], owner: &Owner) -> Result<IpAddr> {
    const EXHAUSTED: &str = "no more free addresses in the IP pools";
    // Calico's first allocation creates this key. The commit does nothing if it exists.
    let config = json!({"auto_allocate_blocks": true});
    store.commit(vec![Change::put(
        format!("{ROOT}/config"),
        ABSENT,
        &config,
    )?])?;
    store.transact(|| {
        let mut stored = choose_block(load(store)?, node, pools).context(EXHAUSTED)?;
        let address = stored.block.assign(owner.clone()).context(EXHAUSTED)?;
        let cidr = stored.block.cidr;
        let mut changes = vec![stored.write()?];
        if stored.revision == ABSENT {
            let key = affinity_key(node, cidr);
            let revision = store.get(&key)?.map_or(ABSENT, |kv| kv.mod_revision);
            let affinity = json!({"state": "confirmed", "deleted": false});
            changes.push(Change::put(key, revision, &affinity)?);
        }
        if let Some(id) = &owner.handle_id {
            let (mut handle, revision) = match store.get(&handle_key(id))? {
                Some(kv) => (serde_json::from_slice(&kv.value)?, kv.mod_revision),
                None => (Handle::default(), ABSENT),
            };
            *handle.block.entry(cidr).or_default() += 1;
            changes.push(Change::put(handle_key(id), revision, &handle)?);
        }
        Ok((changes, address))
    })
}

pub fn release_handle(store: &Datastore, handle: &str) -> Result<()> {
    store.transact(|| {
        // Calico finds the blocks through the handle, so without that it frees nothing.
        let Some(removal) = removal(store, handle_key(handle))? else {
            return Ok((Vec::new(), ()));
        };
        let mut changes = Vec::new();
        for mut stored in load(store)? {
            if stored.block.release(handle) {
                changes.push(stored.write()?);
            }
        }
        changes.push(removal);
        Ok((changes, ()))
    })
}

/// Frees a node's addresses, borrowed ones included, and gives up its blocks.
pub fn release_node(store: &Datastore, node: &str) -> Result<()> {
    for block in blocks(store)? {
        for (_, owner) in block.allocated() {
            if let Some(handle) = &owner.handle_id
                && owner.secondary.get("node").is_some_and(|n| n == node)
            {
                release_handle(store, handle)?;
            }
        }
    }
    release_affinities(store, |block| block.node() == Some(node))
}

pub fn release_pool(store: &Datastore, cidr: IpNet) -> Result<()> {
    release_affinities(store, |block| cidr.contains(&block.cidr))
}

/// Calico starts from the affinity keys, so a block that has none is left as it is.
fn release_affinities(store: &Datastore, wanted: impl Fn(&Block) -> bool) -> Result<()> {
    // A block at a time, since etcd limits the size of a transaction.
    let release_one = || {
        for mut stored in load(store)? {
            if let Some(node) = stored.block.node()
                && wanted(&stored.block)
                && let Some(affinity) = removal(store, affinity_key(node, stored.block.cidr))?
            {
                stored.block.affinity = None;
                return Ok((vec![affinity, stored.write()?], true));
            }
        }
        Ok((Vec::new(), false))
    };
    while store.transact(release_one)? {}
    Ok(())
}

fn choose_block(mut existing: Vec<Stored>, node: &str, pools: &[Pool]) -> Option<Stored> {
    let has_room = |block: &Block| {
        !block.is_full() && !block.deleted && pools.iter().any(|p| p.cidr.contains(&block.cidr))
    };
    let is_own = |s: &Stored| has_room(&s.block) && s.block.node() == Some(node);
    if let Some(index) = existing.iter().position(is_own) {
        return Some(existing.swap_remove(index));
    }
    let unclaimed = pools
        .iter()
        .filter_map(|pool| pool.cidr.subnets(pool.block_size).ok())
        .flatten()
        .find(|cidr| existing.iter().all(|stored| stored.block.cidr != *cidr));
    match unclaimed {
        Some(cidr) => Some(Stored {
            block: Block::new(cidr, node),
            revision: ABSENT,
        }),
        None => existing.into_iter().find(|stored| has_room(&stored.block)),
    }
}

impl Stored {
    /// A block with neither addresses nor a node is deleted.
    fn write(&self) -> Result<Change> {
        let key = format!("{ROOT}/assignment/{}", block_path(self.block.cidr));
        if self.block.is_empty() && self.block.affinity.is_none() {
            return Ok(Change::delete(key, self.revision));
        }
        Change::put(key, self.revision, &self.block)
    }
}

fn load(store: &Datastore) -> Result<Vec<Stored>> {
    let all = store.list(&format!("{ROOT}/assignment/"))?.into_iter();
    let parsed = all.filter_map(|kv| {
        Some(Stored {
            block: serde_json::from_slice(&kv.value).ok()?,
            revision: kv.mod_revision,
        })
    });
    Ok(parsed.collect())
}

fn removal(store: &Datastore, key: String) -> Result<Option<Change>> {
    let stored = store.get(&key)?;
    Ok(stored.map(|kv| Change::delete(key, kv.mod_revision)))
}

fn block_path(cidr: IpNet) -> String {
    let family = Family::of(cidr.addr()).number();
    format!("ipv{family}/block/{}-{}", cidr.addr(), cidr.prefix_len())
}

fn affinity_key(node: &str, cidr: IpNet) -> String {
    format!("{ROOT}/host/{node}/{}", block_path(cidr))
}

fn handle_key(handle: &str) -> String {
    format!("{ROOT}/handle/{handle}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::IP_POOL;

    fn choice(node: &str, claimed: &[(&str, &str)]) -> String {
        let mut pool = IP_POOL.blank("p");
        *pool.spec() = json!({"cidr": "10.1.0.0/25"});
        let existing = claimed.iter().map(|(cidr, node)| Stored {
            block: Block::new(cidr.parse().unwrap(), node),
            revision: 1,
        });
        let chosen = choose_block(existing.collect(), node, &[Pool::parse(pool).unwrap()]);
        chosen.unwrap().block.cidr.to_string()
    }

    #[test]
    fn a_node_uses_its_own_block_then_a_new_one_then_borrows() {
        let claimed = [("10.1.0.0/26", "a"), ("10.1.0.64/26", "b")];
        assert_eq!(choice("b", &claimed), "10.1.0.64/26");
        assert_eq!(choice("c", &claimed[..1]), "10.1.0.64/26");
        assert_eq!(choice("c", &claimed), "10.1.0.0/26");
    }

    #[test]
    fn a_block_outside_the_given_pools_is_passed_over() {
        assert_eq!(choice("a", &[("10.9.0.0/26", "a")]), "10.1.0.0/26");
    }
}
