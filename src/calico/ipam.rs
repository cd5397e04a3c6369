//! Reads Calico's address blocks. The charm never writes them: that takes a protocol across keys.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Deserialize;

use super::network::overlap;
use crate::datastore::Entry;

pub const BLOCKS: &str = "/calico/ipam/v2/assignment/";
pub const AFFINITIES: &str = "/calico/ipam/v2/host/";

/// The range that the key of a block or an affinity ends in.
pub fn range_in_key(key: &str) -> Option<IpNet> {
    key.rsplit('/').next()?.replace('-', "/").parse().ok()
}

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

/// What is left in a range.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub pods: usize,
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
        let Some(block_range) = range_in_key(&entry.key).filter(|at| overlap(at, range)) else {
            return;
        };
        self.keys += 1;
        if !entry.key.starts_with(BLOCKS) {
            return;
        }
        self.block_size = Some(block_range.prefix_len());
        let Ok(block) = serde_json::from_slice::<Block>(&entry.value) else {
            self.others += 1;
            return;
        };
        let attributes = block.attributes.unwrap_or_default();
        for index in block.allocations.into_iter().flatten() {
            let holder = attributes.get(index).and_then(|at| at.secondary.as_ref());
            match holder.is_some_and(|holder| holder.contains_key("pod")) {
                true => self.pods += 1,
                false => self.others += 1,
            }
        }
    }

    pub fn addresses(&self) -> usize {
        self.pods + self.others
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                pods: 1,
                others: 3,
                keys: 3,
                block_size: Some(30)
            }
        );
    }
}
