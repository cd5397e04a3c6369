//! Edits who holds which address. Blocks are the truth, and handles and affinities follow from them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Values, parse};
use crate::calico::Pool;
use crate::calico::ipam::addresses_in;
use crate::calico::key::{HANDLES, Key, affinity_key, block_key};
use crate::kubernetes::views::Pod;

/// In the handle of a tunnel's address, before the node's name.
pub const TUNNEL_HANDLE: &str = "-tunnel-addr-";

/// Each kind of tunnel: its address in a Node, how its handle begins, and its type in a block.
#[rustfmt::skip]
pub const TUNNELS: [(&[&str], &str, &str); 5] = [
    (&["spec", "bgp", "ipv4IPIPTunnelAddr"], "ipip", "ipipTunnelAddress"),
    (&["spec", "ipv4VXLANTunnelAddr"], "vxlan", "vxlanTunnelAddress"),
    (&["spec", "ipv6VXLANTunnelAddr"], "vxlan-v6", "vxlanV6TunnelAddress"),
    (&["spec", "wireguard", "interfaceIPv4Address"], "wireguard", "wireguardTunnelAddress"),
    (&["spec", "wireguard", "interfaceIPv6Address"], "wireguard-v6", "wireguardV6TunnelAddress"),
];

/// An entry of a block's `attributes`, whole, so that fields that the charm does not know survive.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner(Value);

impl Owner {
    /// The plugin files an address under the sandbox's id, which Kubernetes does not tell. But when a
    /// pod goes it also frees the handle `NAMESPACE.POD`, as Calico 2 named them.
    pub fn of_pod(pod: &Pod, node: &str) -> Self {
        let (namespace, name) = (&pod.metadata.namespace, &pod.metadata.name);
        Self(json!({
            "handle_id": format!("{namespace}.{name}"),
            "secondary": {"namespace": namespace, "pod": name, "node": node},
        }))
    }

    pub fn of_tunnel(kind: &str, r#type: &str, node: &str) -> Self {
        Self(json!({
            "handle_id": format!("{kind}{TUNNEL_HANDLE}{node}"),
            "secondary": {"type": r#type, "node": node},
        }))
    }

    pub fn handle(&self) -> Option<&str> {
        self.0["handle_id"].as_str()
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0["secondary"][name].as_str()
    }

    /// Its namespace and name.
    pub fn pod(&self) -> Option<(&str, &str)> {
        self.field("namespace").zip(self.field("pod"))
    }

    pub fn is_tunnel(&self) -> bool {
        self.field("type")
            .is_some_and(|text| text.ends_with("TunnelAddress"))
    }

    /// A load balancer's address, or one that was assigned by hand. Nothing that runs shows those.
    pub fn is_set_aside(&self) -> bool {
        self.pod().is_none() && !self.is_tunnel()
    }

    /// Whether both stand for one tunnel of one node.
    pub fn is_same_tunnel(&self, other: &Self) -> bool {
        ["type", "node"]
            .iter()
            .all(|name| self.field(name) == other.field(name))
    }
}

struct Block {
    /// Null for a new one.
    stored: Value,
    owners: BTreeMap<IpAddr, Owner>,
}

fn owners_in(range: IpNet, stored: &Value) -> BTreeMap<IpAddr, Owner> {
    let places = stored["allocations"].as_array().into_iter().flatten();
    let owner = |(address, place): (IpAddr, &Value)| {
        let attributes = stored["attributes"].get(usize::try_from(place.as_u64()?).ok()?);
        Some((address, Owner(attributes.cloned().unwrap_or(json!({})))))
    };
    addresses_in(range).zip(places).filter_map(owner).collect()
}

impl Block {
    /// A new block goes to the node that has the most addresses in it.
    fn affinity(&self) -> Option<String> {
        if !self.stored.is_null() {
            return self.stored["affinity"].as_str().map(str::to_owned);
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for owner in self.owners.values() {
            let affinity = match owner.field("node") {
                Some(node) => Some(format!("host:{node}")),
                None => owner
                    .field("service")
                    .map(|_| "virtual:load-balancer".into()),
            };
            *counts.entry(affinity).or_default() += 1;
        }
        counts
            .into_iter()
            .filter(|(affinity, _)| affinity.is_some())
            .max_by_key(|(_, count)| *count)?
            .0
    }

    fn to_value(&self, range: IpNet) -> Value {
        let before = owners_in(range, &self.stored);
        if before == self.owners && !self.stored.is_null() {
            return self.stored.clone();
        }
        let sequence = self.stored["sequenceNumber"].as_u64().unwrap_or_default();
        let (mut attributes, mut allocations) = (Vec::new(), Vec::new());
        let (mut free, mut sequences) = (Vec::new(), BTreeMap::new());
        for (place, address) in addresses_in(range).enumerate() {
            let Some(owner) = self.owners.get(&address) else {
                allocations.push(None);
                free.push(place);
                continue;
            };
            allocations.push(Some(attributes.len()));
            attributes.push(&owner.0);
            let since = self.stored["sequenceNumberForAllocation"][place.to_string()].as_u64();
            let since = since.filter(|_| before.get(&address) == Some(owner));
            sequences.insert(place.to_string(), since.unwrap_or(sequence));
        }
        // Calico hands out first the address that has been free the longest.
        let queue = self.stored["unallocated"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        free.sort_by_cached_key(|place| {
            queue
                .iter()
                .position(|queued| queued == place)
                .unwrap_or(usize::MAX)
        });

        let mut block = self.stored.clone();
        block["cidr"] = json!(range);
        block["affinity"] = json!(self.affinity());
        block["allocations"] = json!(allocations);
        block["unallocated"] = json!(free);
        block["attributes"] = json!(attributes);
        block["sequenceNumber"] = sequence.wrapping_add(1).into();
        block["sequenceNumberForAllocation"] = json!(sequences);
        block
    }
}

#[derive(Default)]
pub struct Addresses(BTreeMap<IpNet, Block>);

impl Addresses {
    /// From the blocks among these keys. One that is unreadable, or half deleted, holds nothing.
    pub fn of<'a>(values: impl IntoIterator<Item = (&'a String, &'a Vec<u8>)>) -> Self {
        let block = |(key, value): (&String, &Vec<u8>)| {
            let Key::Block(range) = Key::parse(key)? else {
                return None;
            };
            let stored = Some(parse(value))
                .filter(|block| block["allocations"].is_array() && block["deleted"] != true)?;
            let owners = owners_in(range, &stored);
            Some((range, Block { stored, owners }))
        };
        Self(values.into_iter().filter_map(block).collect())
    }

    pub fn owners(&self) -> impl Iterator<Item = (IpAddr, &Owner)> {
        let all = self.0.values().flat_map(|block| &block.owners);
        all.map(|(address, owner)| (*address, owner))
    }

    fn block_of(&self, address: IpAddr) -> Option<IpNet> {
        let (range, _) = self.0.range(..=IpNet::from(address)).next_back()?;
        range.contains(&address).then_some(*range)
    }

    pub fn owner(&self, address: IpAddr) -> Option<&Owner> {
        self.0.get(&self.block_of(address)?)?.owners.get(&address)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(IpAddr, &Owner) -> bool) {
        for block in self.0.values_mut() {
            block.owners.retain(|address, owner| stays(*address, owner));
        }
    }

    /// Takes the address from any other owner. `false` if it lies in no block and in no pool.
    pub fn assign(&mut self, address: IpAddr, owner: Owner, pools: &[Pool]) -> bool {
        let by_pool = || pools.iter().find_map(|pool| pool.block_of(address));
        let Some(range) = self.block_of(address).or_else(by_pool) else {
            return false;
        };
        let new = || Block {
            stored: Value::Null,
            owners: BTreeMap::new(),
        };
        self.0
            .entry(range)
            .or_insert_with(new)
            .owners
            .insert(address, owner);
        true
    }

    /// The blocks, with their affinities and handles.
    pub fn to_values(&self) -> Values {
        let (mut values, mut handles) = (Values::new(), BTreeMap::<_, BTreeMap<_, usize>>::new());
        let mut put = |key, value: Value| values.insert(key, value.to_string().into());
        for (range, block) in &self.0 {
            put(block_key(*range), block.to_value(*range));
            if let Some((r#type, node)) = block
                .affinity()
                .as_ref()
                .and_then(|text| text.split_once(':'))
            {
                put(
                    affinity_key(r#type, node, *range),
                    json!({"state": "confirmed", "deleted": false}),
                );
            }
            // An address whose handle cannot be stored is freed by the policy controller instead.
            let storable = block
                .owners
                .values()
                .filter_map(Owner::handle)
                .filter(|id| id.len() <= 253);
            for id in storable {
                *handles
                    .entry(id)
                    .or_default()
                    .entry(range.to_string())
                    .or_default() += 1;
            }
        }
        for (id, blocks) in handles {
            put(
                format!("{HANDLES}{id}"),
                json!({"block": blocks, "deleted": false}),
            );
        }
        values
    }
}
