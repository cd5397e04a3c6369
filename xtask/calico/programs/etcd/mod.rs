//! A blocking client of etcd.

pub mod config;
mod tls;
pub mod v2;
mod wire;

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::uri::PathAndQuery;
use serde::Serialize;
use tokio::runtime::{Builder, Runtime};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

use config::Config;
pub use wire::KeyValue;
use wire::{
    Compare, KeyRange, LeaseRequest, LeaseResponse, PutRequest, RangeResponse, RequestOp,
    TxnRequest, TxnResponse,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const CONFLICT_RETRIES: usize = 100;

/// The revision of a key that does not exist.
pub const ABSENT: i64 = 0;

pub struct Etcd {
    members: Vec<Channel>,
    preferred: Cell<usize>,
    runtime: Runtime,
}

/// A write that takes place only if the key is still at `revision`.
pub struct Change {
    pub key: String,
    pub revision: i64,
    pub value: Option<Vec<u8>>,
    lease: i64,
}

impl Change {
    pub fn put(key: String, revision: i64, value: &impl Serialize) -> Result<Self> {
        Ok(Self {
            value: Some(serde_json::to_vec(value)?),
            ..Self::delete(key, revision)
        })
    }

    pub fn delete(key: String, revision: i64) -> Self {
        Self {
            key,
            revision,
            value: None,
            lease: 0,
        }
    }

    /// The key goes when this lease does.
    pub fn held_by(self, lease: i64) -> Self {
        Self { lease, ..self }
    }
}

impl Etcd {
    /// Reads the certificates, once. Connections are made when first needed.
    pub fn new(config: &Config) -> Result<Self> {
        ensure!(
            !config.etcd_endpoints.is_empty(),
            "no etcd endpoints specified"
        );
        let tls = tls::connector(config).context("could not initialize etcdv3 client")?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let member = |url: &str| {
            let _runtime = runtime.enter();
            let endpoint =
                |url| Endpoint::from_shared(url).map(|at| at.connect_timeout(TIMEOUT / 4));
            let Some(address) = url.strip_prefix("https://") else {
                return Ok(endpoint(url.to_owned())?.connect_lazy());
            };
            // Under `https`, tonic would add a TLS of its own.
            let tls = tls.clone();
            let connect = tower::service_fn(move |uri| tls::connect(tls.clone(), uri));
            Ok(endpoint(format!("http://{address}"))?.connect_with_connector_lazy(connect))
        };
        let members = config.etcd_endpoints.split(',').map(member);
        Ok(Self {
            members: members.collect::<Result<_>>()?,
            preferred: Cell::new(0),
            runtime,
        })
    }

    pub fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        Ok(self.range(key, Vec::new())?.pop())
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<KeyValue>> {
        let mut end = prefix.as_bytes().to_vec();
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        self.range(prefix, end)
    }

    /// Makes all the changes or none, and says which.
    pub fn commit(&self, changes: Vec<Change>) -> Result<bool> {
        let mut request = TxnRequest::default();
        for change in changes {
            let (key, lease) = (change.key, change.lease);
            request.compare.push(Compare {
                target: wire::COMPARE_MOD_REVISION,
                key: key.clone(),
                mod_revision: Some(change.revision),
            });
            let mut operation = RequestOp::default();
            match change.value {
                Some(value) => operation.put = Some(PutRequest { key, value, lease }),
                None => {
                    let range_end = Vec::new();
                    operation.delete = Some(KeyRange { key, range_end });
                }
            }
            request.success.push(operation);
        }
        let response: TxnResponse = self.call("/etcdserverpb.KV/Txn", &request)?;
        Ok(response.succeeded)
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

    /// Returns the id of a new lease.
    pub fn grant(&self, time: Duration) -> Result<i64> {
        let subject = time.as_secs().try_into()?;
        let granted: LeaseResponse =
            self.call("/etcdserverpb.Lease/LeaseGrant", &LeaseRequest { subject })?;
        Ok(granted.id)
    }

    /// Zero if there is no such lease.
    pub fn time_to_live(&self, lease: i64) -> Result<Duration> {
        let request = LeaseRequest { subject: lease };
        let left: LeaseResponse = self.call("/etcdserverpb.Lease/LeaseTimeToLive", &request)?;
        Ok(Duration::from_secs(left.seconds.try_into().unwrap_or(0)))
    }

    fn range(&self, key: &str, range_end: Vec<u8>) -> Result<Vec<KeyValue>> {
        let key = key.to_owned();
        let response: RangeResponse =
            self.call("/etcdserverpb.KV/Range", &KeyRange { key, range_end })?;
        Ok(response.kvs)
    }

    /// Tries each member in turn. Every write is conditional, so repeating one is harmless.
    fn call<Q, A>(&self, method: &'static str, request: &Q) -> Result<A>
    where
        Q: prost::Message + Clone + 'static,
        A: prost::Message + Default + 'static,
    {
        let mut failure = anyhow!("no etcd endpoints specified");
        for _ in &self.members {
            let index = self.preferred.get();
            let mut grpc = Grpc::new(self.members[index].clone());
            let exchange = async {
                grpc.ready().await?;
                let request = tonic::Request::new(request.clone());
                let codec = tonic_prost::ProstCodec::default();
                let path = PathAndQuery::from_static(method);
                anyhow::Ok(grpc.unary(request, path, codec).await?.into_inner())
            };
            let limited = async { tokio::time::timeout(TIMEOUT, exchange).await? };
            match self.runtime.block_on(limited) {
                Ok(answer) => return Ok(answer),
                Err(error) => failure = anyhow!("etcd: {}", error.root_cause()),
            }
            self.preferred.set((index + 1) % self.members.len());
        }
        Err(failure)
    }
}
