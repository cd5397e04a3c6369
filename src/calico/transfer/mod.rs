//! What a move and a restore both do: make a datastore hold certain values.

pub mod addresses;
pub mod endpoint;
mod names;

use std::collections::BTreeMap;

use serde_json::Value;

pub use names::{Names, TUNNEL_MACS, kubernetes_name};

use super::crd;
use super::key::Key;
use crate::datastore::{Snapshot, Write};

/// By key, as etcd would hold them.
pub type Values = BTreeMap<String, Vec<u8>>;

pub const INFORMATION: &str = "clusterinformations";

/// Null for a value that is no JSON, which Calico reads as absent.
pub fn parse(value: &[u8]) -> Value {
    serde_json::from_slice(value).unwrap_or_default()
}

/// The writes after which `present` means what `wanted` does. Of its other keys, those go that
/// `is_replaced` picks.
pub fn differences(
    wanted: &Values,
    present: &Snapshot,
    is_replaced: impl Fn(Key<'_>) -> bool,
) -> Vec<Write> {
    let surplus = present
        .entries
        .keys()
        .filter(|key| !wanted.contains_key(*key));
    let surplus = surplus.filter(|key| Key::parse(key).is_some_and(&is_replaced));
    let write = |key: &String| {
        let (entry, new) = (present.entries.get(key), wanted.get(key));
        let [old, value] =
            [entry.map(|entry| &entry.value), new].map(|value| value.map(Vec::as_slice));
        let differs = old != value && crd::meaning(key, old) != crd::meaning(key, value);
        differs.then(|| Write {
            key: key.clone(),
            value: new.cloned(),
            if_revision: entry.map_or(0, |entry| entry.revision),
        })
    };
    wanted.keys().chain(surplus).filter_map(write).collect()
}

/// How many keys there are of each kind, as `3 ippools`.
pub fn counts<'a>(keys: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for key in keys.into_iter().filter_map(|key| Key::parse(key)) {
        *counts.entry(key.plural()).or_default() += 1;
    }
    counts
        .iter()
        .map(|(plural, count)| format!("{count} {plural}"))
        .collect()
}
