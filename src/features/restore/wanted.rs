//! What a datastore is to hold after a restore. A pure function of the backup and of what runs now.

use serde_json::Value;
use strum::IntoEnumIterator;

use super::present::Cluster;
use super::rebuild::allocate_to_tunnels;
use crate::calico::crd::{self, CustomKind};
use crate::calico::key::{ENDPOINTS, Key, NODES};
use crate::calico::network::overlap;
use crate::calico::transfer::addresses::Addresses;
use crate::calico::transfer::{
    self, INFORMATION, Names, TUNNEL_MACS, Values, kubernetes_name, parse,
};
use crate::calico::{Pool, Resource, ResourceKind, set_in};
use crate::cluster::records;
use crate::datastore::{DatastoreType, Entry, Write};
use crate::features::backup::Backup;
use crate::kubernetes::views::Pod;

const POOLS: &str = "ippools";
/// Calico makes these for itself, each from some release on.
const BUILT_IN_TIERS: [&str; 5] = [
    "default",
    "adminnetworkpolicy",
    "baselineadminnetworkpolicy",
    "kube-admin",
    "kube-baseline",
];

#[derive(Default)]
pub struct Restored {
    pub writes: Vec<Write>,
    /// What is not as the backup has it, or cannot be put right, each with the reason.
    pub notes: Vec<String>,
}

/// Without what a restore works out from what runs, which is most of it.
pub fn essentials(mut backup: Backup) -> Backup {
    backup.entries.retain(|key, value| match Key::parse(key) {
        Some(key @ Key::Resource { plural, .. }) => plural != ENDPOINTS && !key.is_controllers(),
        Some(Key::Block(_)) => {
            let value = value.clone().into_bytes();
            Addresses::of([(key, &value)])
                .owners()
                .any(|(_, owner)| owner.is_set_aside())
        }
        Some(Key::IpamConfig) => true,
        Some(Key::Record(_)) => key == records::CONFIG,
        Some(Key::Affinity { .. } | Key::Handle(_)) | None => false,
    });
    backup
}

fn resource(kind: ResourceKind, key: &str, value: &[u8]) -> Resource {
    let entry = Entry {
        key: key.into(),
        value: value.into(),
        revision: 0,
        version: 0,
    };
    Resource::listed(kind, &entry)
}

fn known_kind(key: &str) -> Option<ResourceKind> {
    ResourceKind::iter().find(|kind| key.starts_with(&kind.key("")))
}

fn is_charms(entry: &Entry) -> bool {
    known_kind(&entry.key).is_some_and(|kind| Resource::listed(kind, entry).is_charms())
}

fn pool_in(key: &str, value: &[u8]) -> Option<Pool> {
    Key::parse(key)?.name_among(POOLS)?;
    Pool::of(&resource(ResourceKind::IpPool, key, value))
}

/// Gives `present` what it lacks of `saved`, at any depth.
fn fill(present: &mut Value, saved: &Value) {
    match (present, saved) {
        (Value::Object(present), Value::Object(saved)) => {
            for (name, saved) in saved {
                fill(present.entry(name).or_insert(Value::Null), saved);
            }
        }
        (present @ Value::Null, saved) => present.clone_from(saved),
        _ => {}
    }
}

impl Cluster<'_> {
    /// `backup` holds only its `essentials`.
    pub fn restore(&self, backup: &Backup) -> Restored {
        let (saved, mut notes) = (self.with_present_names(backup), Vec::new());
        let blocks = self
            .present
            .entries
            .iter()
            .map(|(key, entry)| (key, &entry.value));
        let mut addresses = Addresses::of(blocks);
        let has_blocks = self.configured_pools.is_some();
        if has_blocks {
            self.free_unused(&mut addresses);
        }
        let mut wanted = self.what_stays(&addresses, &saved, &mut notes);
        for (key, value) in &saved {
            match self.restored(key, value, &wanted) {
                Ok(value) => wanted.extend(value.map(|value| (key.clone(), value))),
                Err(why) => notes.push(format!("{} is left out: {why}", Key::show(key))),
            }
        }
        if let Some(configured) = &self.configured_pools {
            let restored = wanted.iter().filter_map(|(key, value)| pool_in(key, value));
            let pools = Vec::from_iter(restored.chain(configured.iter().cloned()));
            self.allocate_to_pods(&mut addresses, &pools, &mut notes);
            allocate_to_tunnels(&mut addresses, &pools, &mut wanted);
            for (address, owner) in Addresses::of(&saved).owners() {
                if owner.is_set_aside() && addresses.owner(address).is_none() {
                    addresses.assign(address, owner.clone(), &pools);
                }
            }
        }
        wanted.extend(addresses.to_values());
        if self.datastore == DatastoreType::Etcd {
            wanted.extend(self.endpoints(&addresses));
        }
        let is_replaced = |key: Key<'_>| match key {
            Key::Resource {
                plural: NODES | INFORMATION,
                ..
            }
            | Key::Record(_) => false,
            key => !key.is_controllers(),
        };
        let writes = transfer::differences(&wanted, self.present, is_replaced);
        Restored { writes, notes }
    }

    fn with_present_names(&self, backup: &Backup) -> Values {
        let mut names = Names::default();
        for (key, value) in &backup.entries {
            if let Some(old) = Key::parse(key).and_then(|key| key.name_among(NODES))
                && let Some(new) =
                    kubernetes_name(&parse(value.as_bytes())).and_then(|node| self.nodes.get(node))
            {
                names.insert(old, new);
            }
        }
        backup
            .entries
            .iter()
            .map(|(key, value)| names.rename(key, value.as_bytes()))
            .collect()
    }

    /// What no backup changes: the Nodes' present fields, what the charm or Calico has made since, and a pool that is in use.
    fn what_stays(&self, addresses: &Addresses, saved: &Values, notes: &mut Vec<String>) -> Values {
        let in_use = || {
            addresses
                .owners()
                .map(|(address, _)| address)
                .chain(self.pods.iter().flat_map(Pod::addresses))
        };
        let mut stays = |entry: &&Entry| {
            let Some(Key::Resource { plural, name, .. }) = Key::parse(&entry.key) else {
                return false;
            };
            let saved_range = || pool_in(&entry.key, saved.get(&entry.key)?).map(|pool| pool.cidr);
            let is_built_in = plural == "tiers" && BUILT_IN_TIERS.contains(&name);
            match pool_in(&entry.key, &entry.value) {
                _ if plural == ENDPOINTS => false,
                _ if plural == NODES => true,
                _ if !saved.contains_key(&entry.key) && (is_built_in || is_charms(entry)) => true,
                Some(pool)
                    if saved_range() != Some(pool.cidr)
                        && in_use().any(|at| pool.cidr.contains(&at)) =>
                {
                    notes.push(format!(
                        "{} stays: {} is in use",
                        Key::show(&entry.key),
                        pool.cidr
                    ));
                    true
                }
                _ => false,
            }
        };
        let staying = self.present.entries.values().filter(|entry| stays(entry));
        staying
            .map(|entry| (entry.key.clone(), entry.value.clone()))
            .collect()
    }

    /// The value for one of the backup's keys. `None` leaves the key to `wanted`.
    fn restored(
        &self,
        key: &str,
        saved: &[u8],
        wanted: &Values,
    ) -> Result<Option<Vec<u8>>, String> {
        let present = self.present.entries.get(key);
        let filled = |mut saved: Value| {
            let mut value = present.map(|entry| parse(&entry.value)).unwrap_or_default();
            // A status is what a program reported then.
            set_in(&mut saved, &["status"], Value::Null);
            fill(&mut value, &saved);
            value
        };
        let value = match Key::parse(key) {
            Some(Key::Record(_)) => return Ok(present.is_none().then(|| saved.into())),
            Some(Key::IpamConfig) => return Ok(Some(saved.into())),
            Some(Key::Resource {
                plural: INFORMATION,
                ..
            }) => {
                let mut saved = parse(saved);
                set_in(&mut saved, &["spec", "datastoreReady"], Value::Null);
                let mut value = filled(saved.clone());
                let guid = saved["spec"].get("clusterGUID").cloned();
                guid.into_iter()
                    .for_each(|guid| set_in(&mut value, &["spec", "clusterGUID"], guid));
                value
            }
            Some(Key::Resource { plural: NODES, .. }) => {
                let mut node = match present.filter(|entry| is_charms(entry)) {
                    Some(present) => resource(ResourceKind::Node, key, saved)
                        .with_managed_fields_of(&Resource::listed(ResourceKind::Node, present)),
                    None => parse(saved),
                };
                let is_there = kubernetes_name(&node).map(|name| self.nodes.contains_key(name));
                if !is_there.unwrap_or(self.datastore == DatastoreType::Etcd) {
                    return Err("Kubernetes has no such node".into());
                }
                crd::drop_kubernetes_labels(&mut node);
                for (field, _) in TUNNEL_MACS.iter().filter(|_| self.is_rebuilt) {
                    set_in(&mut node, &["spec", field], Value::Null);
                }
                filled(node)
            }
            Some(Key::Resource { .. }) if wanted.contains_key(key) => return Ok(None),
            Some(Key::Resource {
                plural, namespace, ..
            }) => {
                self.check_place_for(plural, namespace)?;
                let others = wanted.iter().filter_map(|(key, value)| pool_in(key, value));
                if let Some(pool) = pool_in(key, saved)
                    && let Some(other) = others
                        .into_iter()
                        .find(|other| overlap(&other.cidr, &pool.cidr))
                {
                    return Err(format!("it overlaps {}", other.name));
                }
                match known_kind(key).zip(present) {
                    Some((kind, present)) => resource(kind, key, saved)
                        .with_managed_fields_of(&Resource::listed(kind, present)),
                    None => return Ok(Some(saved.into())),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(value.to_string().into()))
    }

    fn check_place_for(&self, plural: &str, namespace: Option<&str>) -> Result<(), String> {
        let is_known = CustomKind::in_key(plural).map(|kind| kind.is_known_to(self.release));
        match namespace {
            _ if self.datastore == DatastoreType::Etcd => Ok(()),
            _ if is_known.is_none() => Err("the Kubernetes datastore has no such kind".into()),
            _ if is_known == Some(false) => Err(format!("{} has no such kind", self.release)),
            Some(name) if !self.namespaces.contains(name) => {
                Err(format!("there is no namespace {name}"))
            }
            _ => Ok(()),
        }
    }
}
