//! An allocation block, as Calico stores it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub cidr: IpNet,
    pub affinity: Option<String>,
    /// For each address, the index of its owner in `attributes`.
    allocations: Vec<Option<usize>>,
    /// A queue, so that a released address is the last to be given out again.
    #[serde(deserialize_with = "or_default")]
    unallocated: Vec<usize>,
    #[serde(deserialize_with = "or_default")]
    attributes: Vec<Owner>,
    #[serde(default)]
    sequence_number: u64,
    #[serde(default, deserialize_with = "or_default")]
    sequence_number_for_allocation: BTreeMap<usize, u64>,
    #[serde(default)]
    pub deleted: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Owner {
    pub handle_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub secondary: BTreeMap<String, String>,
}

impl Owner {
    pub fn new(handle: &str, attributes: &[(&str, &str)]) -> Self {
        let pairs = attributes.iter().map(|&(k, v)| (k.into(), v.into()));
        Self {
            handle_id: Some(handle.into()),
            secondary: pairs.collect(),
        }
    }

    pub fn has_handle(&self, handle: &str) -> bool {
        self.handle_id.as_deref() == Some(handle)
    }
}

impl Block {
    pub fn new(cidr: IpNet, node: &str) -> Self {
        let size = 1 << (cidr.max_prefix_len() - cidr.prefix_len());
        Self {
            cidr,
            affinity: Some(format!("host:{node}")),
            allocations: vec![None; size],
            unallocated: (0..size).collect(),
            attributes: Vec::new(),
            sequence_number: 0,
            sequence_number_for_allocation: BTreeMap::new(),
            deleted: false,
        }
    }

    /// The node that the block is affine to.
    pub fn node(&self) -> Option<&str> {
        self.affinity.as_deref()?.strip_prefix("host:")
    }

    pub fn is_full(&self) -> bool {
        self.unallocated.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.allocations.iter().all(Option::is_none)
    }

    /// The addresses in use.
    pub fn allocated(&self) -> impl Iterator<Item = (IpAddr, &Owner)> {
        let slots = self.allocations.iter().enumerate();
        slots.filter_map(|(i, owner)| Some((self.address(i), self.attributes.get((*owner)?)?)))
    }

    pub fn assign(&mut self, owner: Owner) -> Option<IpAddr> {
        let ordinal = *self.unallocated.first()?;
        *self.allocations.get_mut(ordinal)? = Some(self.attributes.len());
        self.unallocated.remove(0);
        self.attributes.push(owner);
        self.sequence_number_for_allocation
            .insert(ordinal, self.sequence_number);
        self.sequence_number += 1;
        Some(self.address(ordinal))
    }

    /// Frees the addresses of a handle, and says whether it had any.
    pub fn release(&mut self, handle: &str) -> bool {
        let mut released = false;
        while let Some(gone) = self.attributes.iter().position(|o| o.has_handle(handle)) {
            self.attributes.remove(gone);
            for (ordinal, slot) in self.allocations.iter_mut().enumerate() {
                match *slot {
                    Some(index) if index > gone => *slot = Some(index - 1),
                    Some(index) if index == gone => {
                        *slot = None;
                        self.unallocated.push(ordinal);
                        self.sequence_number_for_allocation.remove(&ordinal);
                    }
                    _ => {}
                }
            }
            self.sequence_number += 1;
            released = true;
        }
        released
    }

    fn address(&self, ordinal: usize) -> IpAddr {
        match self.cidr.network() {
            IpAddr::V4(base) => Ipv4Addr::from(base.to_bits() | ordinal as u32).into(),
            IpAddr::V6(base) => Ipv6Addr::from(base.to_bits() | ordinal as u128).into(),
        }
    }
}

/// Go writes an empty list or map as null.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign(block: &mut Block, handle: &str) -> Option<String> {
        let address = block.assign(Owner::new(handle, &[]));
        address.map(|address| address.to_string())
    }

    #[test]
    fn a_released_address_is_reused_last_and_others_keep_their_owners() {
        let mut block = Block::new("10.1.0.4/30".parse().unwrap(), "n1");
        assign(&mut block, "a");
        assign(&mut block, "b");
        assert!(block.release("a"));
        assert!(!block.release("a"));

        let (address, owner) = block.allocated().next().unwrap();
        assert_eq!(address.to_string(), "10.1.0.5");
        assert!(owner.has_handle("b"));
        for expected in [Some("10.1.0.6"), Some("10.1.0.7"), Some("10.1.0.4"), None] {
            assert_eq!(assign(&mut block, "c").as_deref(), expected);
        }
    }

    #[test]
    fn an_old_block_with_nulls_is_read() {
        let text = r#"{"cidr":"fd00::/127","affinity":null,"allocations":[null,0],
            "unallocated":[0],"attributes":[{"handle_id":null,"secondary":null}]}"#;
        let block: Block = serde_json::from_str(text).unwrap();
        assert_eq!(block.allocated().next().unwrap().0.to_string(), "fd00::1");
    }
}
