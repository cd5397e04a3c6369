//! etcd's v3 API over gRPC. Charmed etcd has no JSON gateway.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::Code;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

use super::{Access, Entry, Epoch, Etcd, Purge, Range, Tree, Write, tls, v2};
use crate::deadline::Deadline;
use crate::remote::{Caller, Fault};

/// How long each member has to answer before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

const RANGE: &str = "/etcdserverpb.KV/Range";
const TXN: &str = "/etcdserverpb.KV/Txn";
const STATUS: &str = "/etcdserverpb.Maintenance/Status";

pub struct GrpcEtcd {
    channel: Channel,
    caller: Caller,
}

impl GrpcEtcd {
    /// Settles on the first member that answers a read, which takes a quorum behind it. Clients
    /// with different numbers begin with different members.
    pub fn connect(access: &Access, client: usize, deadline: &Deadline) -> Result<Self, Fault> {
        let tls = TlsConnector::from(Arc::new(
            tls::client_config(access).map_err(Fault::Refused)?,
        ));
        let caller = Caller::new("etcd", deadline)?;
        let count = access.hosts().count();
        let first = client.checked_rem(count).unwrap_or_default();
        let hosts = access.hosts().skip(first).chain(access.hosts().take(first));
        let attempts = (0..).zip(hosts).map(|(place, (host, port))| {
            let tls = tls.clone();
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * place).await;
                let channel = open(host.into(), port, tls).await?;
                read_epoch(&channel).await.map(|_| channel)
            })
        });
        let attempts: Vec<_> = attempts.collect();
        if attempts.is_empty() {
            return Err(Fault::Unreachable("no endpoint is known".into()));
        }
        let channel = caller.call(async { select_ok(attempts).await.map(|(first, _)| first) })?;
        Ok(Self { channel, caller })
    }

    /// Performs the operations if each key is at its revision.
    fn if_unchanged<'a>(
        &self,
        keys: impl IntoIterator<Item = (&'a str, i64)>,
        operations: impl IntoIterator<Item = wire::RequestOp>,
    ) -> Result<bool, Fault> {
        let compare = |(key, revision): (&str, i64)| wire::Compare {
            target: wire::COMPARE_MOD_REVISION,
            key: key.into(),
            mod_revision: Some(revision),
        };
        let request = wire::TxnRequest {
            compare: keys.into_iter().map(compare).collect(),
            success: operations.into_iter().collect(),
        };
        let response: wire::TxnResponse = self.caller.call(unary(&self.channel, TXN, request))?;
        Ok(response.succeeded)
    }
}

async fn open(host: String, port: u16, tls: TlsConnector) -> Result<Channel, Fault> {
    let dial = tower::service_fn(move |_| {
        let (host, tls) = (host.clone(), tls.clone());
        async move {
            let stream = TcpStream::connect((host.as_str(), port)).await?;
            stream.set_nodelay(true)?;
            let name = ServerName::try_from(host).map_err(io::Error::other)?;
            tls.connect(name, stream).await.map(TokioIo::new)
        }
    });
    // The connector decides where to go; this only fills in the requests' headers.
    let endpoint =
        Endpoint::from_static("http://etcd").origin(http::Uri::from_static("https://etcd"));
    endpoint
        .connect_with_connector(dial)
        .await
        .map_err(|error| Fault::of_transport(&error))
}

async fn read_epoch(channel: &Channel) -> Result<Epoch, Fault> {
    let any_read = wire::RangeRequest {
        key: b"/calico".into(),
        ..Default::default()
    };
    let response: wire::RangeResponse = unary(channel, RANGE, any_read).await?;
    let header = response.header.unwrap_or_default();
    Ok(Epoch {
        cluster: header.cluster_id,
        revision: header.revision,
    })
}

async fn unary<Q, A>(channel: &Channel, method: &'static str, request: Q) -> Result<A, Fault>
where
    Q: prost::Message + 'static,
    A: prost::Message + Default + 'static,
{
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready()
        .await
        .map_err(|error| Fault::of_transport(&error))?;
    let path = PathAndQuery::from_static(method);
    let codec = tonic_prost::ProstCodec::default();
    match grpc.unary(tonic::Request::new(request), path, codec).await {
        Ok(response) => Ok(response.into_inner()),
        Err(status) => Err(fault_of(&status)),
    }
}

fn request_for(range: &Range) -> wire::RangeRequest {
    wire::RangeRequest {
        key: range.start.clone().into(),
        range_end: range.end.clone().into(),
        limit: i64::try_from(range.limit).unwrap_or(i64::MAX),
        revision: range.at.unwrap_or_default(),
    }
}

fn entries_of(response: wire::RangeResponse) -> Vec<Entry> {
    let entry = |pair: wire::KeyValue| Entry {
        key: String::from_utf8_lossy(&pair.key).into_owned(),
        value: pair.value,
        revision: pair.mod_revision,
        version: pair.version,
    };
    response.kvs.into_iter().map(entry).collect()
}

fn fault_of(status: &tonic::Status) -> Fault {
    let message = status.message().to_owned();
    match (status.source(), status.code()) {
        (Some(cause), _) => Fault::of_transport(cause),
        (_, Code::PermissionDenied | Code::Unauthenticated) => Fault::Refused(message),
        (_, Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled | Code::Unknown) => {
            Fault::Unreachable(message)
        }
        // The client's own limit on a message, which is 4 MiB.
        (_, Code::OutOfRange) => Fault::TooLarge(message),
        _ => Fault::Rejected(message),
    }
}

impl Etcd for GrpcEtcd {
    fn epoch(&self) -> Result<Epoch, Fault> {
        self.caller.call(read_epoch(&self.channel))
    }

    /// By the member's status, since the call for alarms goes through the Raft log.
    fn alarms(&self) -> Result<Vec<String>, Fault> {
        let status: wire::StatusResponse = self.caller.call(unary(&self.channel, STATUS, ()))?;
        // An alarm reads `memberID:1 alarm:NOSPACE`.
        let name = |error: &String| Some(error.split_once("alarm:")?.1.trim().to_owned());
        Ok(status.errors.iter().filter_map(name).collect())
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Entry>>, Fault> {
        if let [range] = ranges {
            let answer = self
                .caller
                .call(unary(&self.channel, RANGE, request_for(range)))?;
            return Ok(vec![entries_of(answer)]);
        }
        let operation = |range| wire::RequestOp {
            range: Some(request_for(range)),
            ..Default::default()
        };
        let request = wire::TxnRequest {
            compare: Vec::new(),
            success: ranges.iter().map(operation).collect(),
        };
        let response: wire::TxnResponse = self.caller.call(unary(&self.channel, TXN, request))?;
        let answers = response.responses.into_iter();
        Ok(answers
            .map(|answer| entries_of(answer.range.unwrap_or_default()))
            .collect())
    }

    fn compare_and_swap(&self, writes: &[Write]) -> Result<bool, Fault> {
        let operation = |write: &Write| {
            let key = || write.key.clone().into_bytes();
            let put = |value| wire::PutRequest { key: key(), value };
            wire::RequestOp {
                range: None,
                put: write.value.clone().map(put),
                delete: write.value.is_none().then(|| wire::DeleteRangeRequest {
                    key: key(),
                    range_end: Vec::new(),
                }),
            }
        };
        let keys = writes.iter().map(|write| (&*write.key, write.if_revision));
        self.if_unchanged(keys, writes.iter().map(operation))
    }

    fn purge(&self, purge: &Purge) -> Result<bool, Fault> {
        let Range { start, end, .. } = Range::under(purge.prefix, 0);
        let operation = wire::RequestOp {
            range: None,
            put: None,
            delete: Some(wire::DeleteRangeRequest {
                key: start.into(),
                range_end: end.into(),
            }),
        };
        self.if_unchanged([(&*purge.if_key, purge.if_revision)], [operation])
    }

    fn read_v2(&self, key: &str) -> Result<Option<Tree>, Fault> {
        self.caller.call(v2::read(&self.channel, key))
    }
}

/// The fields of etcd's messages that we use, by their numbers on the wire.
mod wire {
    use prost::Message;

    pub const COMPARE_MOD_REVISION: i32 = 2;

    #[derive(Message)]
    pub struct RangeRequest {
        #[prost(bytes, tag = "1")]
        pub key: Vec<u8>,
        #[prost(bytes, tag = "2")]
        pub range_end: Vec<u8>,
        #[prost(int64, tag = "3")]
        pub limit: i64,
        #[prost(int64, tag = "4")]
        pub revision: i64,
    }

    #[derive(Message)]
    pub struct ResponseHeader {
        #[prost(uint64, tag = "1")]
        pub cluster_id: u64,
        #[prost(int64, tag = "3")]
        pub revision: i64,
    }

    #[derive(Message)]
    pub struct RangeResponse {
        #[prost(message, optional, tag = "1")]
        pub header: Option<ResponseHeader>,
        #[prost(message, repeated, tag = "2")]
        pub kvs: Vec<KeyValue>,
    }

    #[derive(Message)]
    pub struct KeyValue {
        #[prost(bytes, tag = "1")]
        pub key: Vec<u8>,
        #[prost(int64, tag = "3")]
        pub mod_revision: i64,
        #[prost(int64, tag = "4")]
        pub version: i64,
        #[prost(bytes, tag = "5")]
        pub value: Vec<u8>,
    }

    #[derive(Message)]
    pub struct TxnRequest {
        #[prost(message, repeated, tag = "1")]
        pub compare: Vec<Compare>,
        #[prost(message, repeated, tag = "2")]
        pub success: Vec<RequestOp>,
    }

    /// The comparison itself defaults to "equal".
    #[derive(Message)]
    pub struct Compare {
        #[prost(int32, tag = "2")]
        pub target: i32,
        #[prost(bytes, tag = "3")]
        pub key: Vec<u8>,
        #[prost(int64, optional, tag = "6")]
        pub mod_revision: Option<i64>,
    }

    #[derive(Message)]
    pub struct RequestOp {
        #[prost(message, optional, tag = "1")]
        pub range: Option<RangeRequest>,
        #[prost(message, optional, tag = "2")]
        pub put: Option<PutRequest>,
        #[prost(message, optional, tag = "3")]
        pub delete: Option<DeleteRangeRequest>,
    }

    #[derive(Message)]
    pub struct PutRequest {
        #[prost(bytes, tag = "1")]
        pub key: Vec<u8>,
        #[prost(bytes, tag = "2")]
        pub value: Vec<u8>,
    }

    #[derive(Message)]
    pub struct DeleteRangeRequest {
        #[prost(bytes, tag = "1")]
        pub key: Vec<u8>,
        #[prost(bytes, tag = "2")]
        pub range_end: Vec<u8>,
    }

    #[derive(Message)]
    pub struct TxnResponse {
        #[prost(bool, tag = "2")]
        pub succeeded: bool,
        #[prost(message, repeated, tag = "3")]
        pub responses: Vec<ResponseOp>,
    }

    #[derive(Message)]
    pub struct ResponseOp {
        #[prost(message, optional, tag = "1")]
        pub range: Option<RangeResponse>,
    }

    #[derive(Message)]
    pub struct StatusResponse {
        #[prost(string, repeated, tag = "8")]
        pub errors: Vec<String>,
    }
}
