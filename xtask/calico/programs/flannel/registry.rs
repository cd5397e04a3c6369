//! Flannel's keys, which moved from etcd's v2 keyspace to v3 in v0.18.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;

use super::flags::Flags;
use super::lease::{Claim, Lease};
use crate::etcd::config::Config;
use crate::etcd::{ABSENT, Change, Etcd};
use crate::process::is_at_least;

pub const LEASE_TIME: Duration = Duration::from_hours(24);

pub struct Registry {
    etcd: Etcd,
    prefix: String,
}

pub fn uses_v2() -> bool {
    !is_at_least(0, 18)
}

impl Registry {
    pub fn open(flags: &Flags) -> Result<Self> {
        let etcd = Etcd::new(&Config {
            etcd_endpoints: flags.get("etcd-endpoints").into(),
            etcd_key_file: flags.get("etcd-keyfile").into(),
            etcd_cert_file: flags.get("etcd-certfile").into(),
            etcd_ca_cert_file: flags.get("etcd-cafile").into(),
            ..Config::default()
        })?;
        let prefix = flags.get("etcd-prefix").trim_end_matches('/').into();
        Ok(Self { etcd, prefix })
    }

    pub fn network(&self) -> Result<String> {
        let key = format!("{}/config", self.prefix);
        let text = match uses_v2() {
            true => self.etcd.read_v2(&key)?.remove(&key),
            false => (self.etcd.get(&key)?).map(|at| String::from_utf8_lossy(&at.value).into()),
        };
        text.context("flannel config not found in etcd store")
    }

    /// Like Flannel, passes over what it cannot read.
    pub fn leases(&self) -> Result<Vec<Lease>> {
        let prefix = format!("{}/subnets", self.prefix);
        let entries = match uses_v2() {
            true => self.etcd.list_v2(&prefix)?,
            false => self.etcd.list(&prefix)?,
        };
        let leases = entries.into_iter().filter_map(|entry| {
            let (_, name) = entry.key.rsplit_once('/')?;
            Some(Lease {
                subnet: name.replace('-', "/").parse().ok()?,
                claim: serde_json::from_slice(&entry.value).ok()?,
                created: entry.create_revision,
                written: entry.mod_revision,
                etcd_lease: entry.lease,
            })
        });
        Ok(leases.collect())
    }

    /// Zero for a key that does not expire.
    pub fn time_left(&self, lease: &Lease) -> Result<Duration> {
        match uses_v2() {
            true => self.etcd.time_to_live_v2(&self.key(lease.subnet)),
            false => self.etcd.time_to_live(lease.etcd_lease),
        }
    }

    /// With `is_new`, fails if another node was first.
    pub fn hold(&self, subnet: Ipv4Net, claim: &Claim, is_new: bool) -> Result<()> {
        let key = self.key(subnet);
        if uses_v2() {
            let value = serde_json::to_string(claim)?;
            return self.etcd.set_v2_for(&key, &value, LEASE_TIME, is_new);
        }
        let lease = self.etcd.grant(LEASE_TIME)?;
        self.etcd.transact(|| {
            let revision = self.revision(&key)?;
            ensure!(!is_new || revision == ABSENT, "subnet already exists");
            let put = Change::put(key.clone(), revision, claim)?;
            Ok((vec![put.held_by(lease)], ()))
        })
    }

    pub fn release(&self, subnet: Ipv4Net) -> Result<()> {
        let key = self.key(subnet);
        if uses_v2() {
            return self.etcd.delete_v2(&key);
        }
        self.etcd
            .transact(|| Ok((vec![Change::delete(key.clone(), self.revision(&key)?)], ())))
    }

    fn revision(&self, key: &str) -> Result<i64> {
        Ok(self.etcd.get(key)?.map_or(ABSENT, |at| at.mod_revision))
    }

    fn key(&self, subnet: Ipv4Net) -> String {
        let name = subnet.to_string().replace('/', "-");
        format!("{}/subnets/{name}", self.prefix)
    }
}
