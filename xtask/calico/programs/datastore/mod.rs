//! Calico's client library: either datastore, as etcd's keys and values.

mod objects;
mod translate;

use anyhow::{Result, bail};

use crate::etcd::config::{self, Config};
use crate::etcd::{Change, Etcd, KeyValue};
use crate::process::var;
use objects::Objects;

const CONFLICT_RETRIES: usize = 100;

pub enum Datastore {
    Etcd(Etcd),
    Kubernetes(Objects),
}

impl Datastore {
    pub fn from_environment() -> Result<Self> {
        Self::new(&config::V3.environment()?, &var("KUBECONFIG"))
    }

    /// With no kubeconfig, Kubernetes is reached as the pod's service account.
    pub fn new(config: &Config, kubeconfig: &str) -> Result<Self> {
        Ok(match config.datastore_type.as_str() {
            "kubernetes" => Self::Kubernetes(Objects::new(kubeconfig)),
            _ => Self::Etcd(Etcd::new(config)?),
        })
    }

    pub fn is_etcd(&self) -> bool {
        matches!(self, Self::Etcd(_))
    }

    pub fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        match self {
            Self::Etcd(etcd) => etcd.get(key),
            Self::Kubernetes(objects) => objects.get(key),
        }
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<KeyValue>> {
        match self {
            Self::Etcd(etcd) => etcd.list(prefix),
            Self::Kubernetes(objects) => objects.list(prefix),
        }
    }

    /// Says whether all the changes were made. Kubernetes has no transactions, and stops at the
    /// first that another writer has outdated.
    pub fn commit(&self, changes: Vec<Change>) -> Result<bool> {
        match self {
            Self::Etcd(etcd) => etcd.commit(changes),
            Self::Kubernetes(objects) => changes
                .iter()
                .try_fold(true, |all, change| Ok(all && objects.make(change)?)),
        }
    }

    /// Commits the changes that `plan` returns, planning again whenever another writer was first.
    pub fn transact<T>(&self, mut plan: impl FnMut() -> Result<(Vec<Change>, T)>) -> Result<T> {
        for _ in 0..CONFLICT_RETRIES {
            let (changes, outcome) = plan()?;
            if changes.is_empty() || self.commit(changes)? {
                return Ok(outcome);
            }
        }
        bail!("update conflict: too many retries")
    }
}
