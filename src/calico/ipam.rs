//! Reads Calico's address blocks.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::key::{BLOCKS, range_in_key};
use super::network::overlap;
use super::pool::Pool;
use crate::datastore::Entry;
use crate::words::NAMED;

#[derive(Deserialize)]
struct Block {
    allocations: Vec<Option<usize>>,
    #[serde(default)]
    attributes: Option<Vec<Attributes>>,
}

#[derive(Deserialize)]
struct Attributes {
    #[serde(default)]
    secondary: Option<BTreeMap<String, String>>,
}

/// An address that is taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub address: IpAddr,
    pub holder: Holder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// As `namespace/name`.
    Pod(String),
    /// A node's tunnel or a load balancer, by Calico's word for its type.
    Other(String),
    /// Early releases kept no record.
    Unknown,
}

impl Holder {
    fn of(fields: &BTreeMap<String, String>) -> Self {
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        match (field("pod"), field("type")) {
            _ if fields.is_empty() => Self::Unknown,
            ("", "") => Self::Other("reservation".into()),
            ("", kind) => Self::Other(kind.into()),
            (pod, _) => Self::Pod(format!("{}/{pod}", field("namespace"))),
        }
    }
}

/// `None` for a block that cannot be read.
pub fn allocations(entry: &Entry) -> Option<Vec<Allocation>> {
    let range = range_in_key(&entry.key)?;
    let block: Block = serde_json::from_slice(&entry.value).ok()?;
    let attributes = block.attributes.unwrap_or_default();
    let taken = addresses_in(range).zip(block.allocations);
    let allocation = |(address, index): (IpAddr, Option<usize>)| {
        let holder = attributes
            .get(index?)
            .and_then(|entry| entry.secondary.as_ref());
        let holder = holder.map_or(Holder::Unknown, Holder::of);
        Some(Allocation { address, holder })
    };
    Some(taken.filter_map(allocation).collect())
}

pub fn is_full(entry: &Entry) -> bool {
    let size = range_in_key(&entry.key).map(|range| parts_of(&range, range.max_prefix_len()));
    size == allocations(entry).map(|taken| taken.len() as u128)
}

/// With the first and the last, which Calico hands out too.
pub fn addresses_in(range: IpNet) -> Box<dyn Iterator<Item = IpAddr>> {
    match range {
        IpNet::V4(range) => Box::new((range.network()..=range.broadcast()).map(IpAddr::V4)),
        IpNet::V6(range) => Box::new((range.network()..=range.broadcast()).map(IpAddr::V6)),
    }
}

/// How many ranges of this prefix length `range` holds.
pub fn parts_of(range: &IpNet, prefix_len: u8) -> u128 {
    let bits = prefix_len.saturating_sub(range.prefix_len());
    1u128.checked_shl(bits.into()).unwrap_or(u128::MAX)
}

/// How full a pool is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolUse {
    pub pool: Pool,
    /// Counted without affinities, so `keys` is the number of blocks.
    pub usage: Usage,
}

impl PoolUse {
    pub fn size(&self) -> u128 {
        parts_of(&self.pool.cidr, self.pool.cidr.max_prefix_len())
    }

    /// From 0 to 1. A node that finds no free block borrows from others', so addresses are the limit.
    pub fn share(&self) -> f64 {
        self.usage.addresses() as f64 / self.size() as f64
    }
}

/// What is left in a range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Pods' addresses, and those with no recorded holder, such as all of Calico 2's.
    pub pods: usize,
    /// The first few of those pods.
    pub some_pods: Vec<String>,
    /// Nodes' tunnel addresses, and whatever a block that we cannot read may hold.
    pub others: usize,
    /// Blocks, and nodes' claims to them.
    pub keys: usize,
    /// The prefix length of one of its blocks.
    pub block_size: Option<u8>,
}

impl Usage {
    /// Counts in a block or an affinity, if it lies in `range`.
    pub fn add(&mut self, range: &IpNet, entry: &Entry) {
        let Some(block_range) = range_in_key(&entry.key).filter(|block| overlap(block, range))
        else {
            return;
        };
        self.keys += 1;
        if !entry.key.starts_with(BLOCKS) {
            return;
        }
        self.block_size = Some(block_range.prefix_len());
        let Some(allocations) = allocations(entry) else {
            self.others += 1;
            return;
        };
        let is_pods = |taken: &&Allocation| !matches!(taken.holder, Holder::Other(_));
        let pods = allocations.iter().filter(is_pods).count();
        let names = allocations.iter().filter_map(|taken| match &taken.holder {
            Holder::Pod(name) => Some(name.clone()),
            _ => None,
        });
        self.some_pods
            .extend(names.take(NAMED - self.some_pods.len()));
        self.pods += pods;
        self.others += allocations.len() - pods;
    }

    pub fn addresses(&self) -> usize {
        self.pods + self.others
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::key::AFFINITIES;

    #[test]
    fn every_allocation_counts_even_one_that_says_nothing_of_itself() {
        let mut usage = Usage::default();
        let mut add = |key: String, value: &str| {
            let entry = Entry {
                key,
                value: value.into(),
                revision: 1,
                version: 1,
            };
            usage.add(&"192.168.0.0/16".parse().unwrap(), &entry);
        };
        let block = r#"{"allocations":[0,1,null,2],"attributes":[
            {"secondary":{"type":"ipipTunnelAddress"}},{"secondary":{"pod":"web"}},{"secondary":null}]}"#;
        add(format!("{BLOCKS}ipv4/block/192.168.7.0-30"), block);
        add(format!("{BLOCKS}ipv4/block/10.0.0.0-30"), block);
        add(format!("{BLOCKS}ipv4/block/192.168.8.0-30"), "garbage");
        add(format!("{AFFINITIES}node-1/ipv4/block/192.168.7.0-30"), "");
        assert_eq!(
            usage,
            Usage {
                pods: 2,
                some_pods: vec!["/web".into()],
                others: 2,
                keys: 3,
                block_size: Some(30)
            }
        );
    }

    #[test]
    fn an_allocation_is_at_its_place_in_the_block() {
        let block = r#"{"allocations":[null,null,null,0],"attributes":[
            {"secondary":{"namespace":"shop","pod":"web","node":"n1"}}]}"#;
        for (key, address) in [("10.1.0.4-30", "10.1.0.7"), ("fd00::4-126", "fd00::7")] {
            let entry = Entry {
                key: format!("{BLOCKS}ipv4/block/{key}"),
                value: block.into(),
                revision: 1,
                version: 1,
            };
            let expected = Allocation {
                address: address.parse().unwrap(),
                holder: Holder::Pod("shop/web".into()),
            };
            assert_eq!(allocations(&entry), Some(vec![expected]));
        }
    }
}
