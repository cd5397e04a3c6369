//! The real API server.

use std::error::Error;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use http::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions,
    VersionMatch,
};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder};

use super::{ApiServer, Change, Kind, Object, ObjectId, Pages, Query};
use crate::deadline::Deadline;
use crate::juju::UnitName;
use crate::remote::{Caller, Fault};
use crate::secret::Secret;

/// Enough to reach past the stack traces that a Go program prints as it dies.
const LOG_LINES: i64 = 300;
const LOG_BYTES: i64 = 256 << 10;
const LOG_DEADLINE: Duration = Duration::from_secs(1);

const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

pub struct KubeClient {
    client: kube::Client,
    field_manager: String,
    caller: Caller,
}

impl KubeClient {
    /// Sends nothing yet.
    pub fn new(
        name: &'static str,
        kubeconfig: &Secret,
        unit: &UnitName,
        deadline: &Deadline,
    ) -> Result<Self, Fault> {
        let unusable = |cause: String| Fault::Refused(format!("the kubeconfig {cause}"));
        // The parser's own message shows the lines around the fault, token and all.
        let kubeconfig = Kubeconfig::from_yaml(kubeconfig.expose())
            .map_err(|_| unusable("is not valid YAML".into()))?;
        let caller = Caller::new(name, deadline)?;
        let client = caller.call(async {
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .map_err(|error| unusable(format!("is incomplete: {error}")))?;
            let agent = format!(
                "{}/{} ({unit})",
                env!("CARGO_PKG_NAME"),
                env!("CARGO_PKG_VERSION")
            );
            config
                .headers
                .extend(HeaderValue::try_from(agent).map(|agent| (USER_AGENT, agent)));
            client_for(&config).map_err(|error| unusable(format!("is unusable: {error}")))
        })?;
        let field_manager = super::field_manager(&unit.application);
        Ok(Self {
            client,
            field_manager,
            caller,
        })
    }

    fn read(&self, request: Built, tolerated: &[u16]) -> Result<Option<String>, Fault> {
        self.caller
            .call(send(self.client.clone(), request, tolerated))
    }

    /// With the codes that say that the object is not as it was read.
    fn request_for(&self, change: &Change) -> (Built, &'static [u16]) {
        let (name, requests) = (&change.id().name, collection_of(change.id()));
        let params = PatchParams::apply(&self.field_manager);
        match change {
            Change::Apply(object) => {
                let body = Patch::Apply(&object.body);
                (requests.patch(name, &params.force(), &body), &[])
            }
            Change::Mark(object) => {
                let other = PatchParams::apply(&format!("{}-mark", self.field_manager));
                let body = Patch::Apply(&object.body);
                (requests.patch(name, &other, &body), &[CONFLICT])
            }
            Change::Patch(_, patch) => {
                let patch = requests.patch(name, &params, &Patch::Merge(patch));
                (patch, &[NOT_FOUND, CONFLICT])
            }
            Change::SetCondition(_, condition) => {
                let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
                let patch = requests.patch_subresource("status", name, &params, &patch);
                (patch, &[NOT_FOUND])
            }
            Change::Delete(_) => (
                requests.delete(name, &DeleteParams::default()),
                &[NOT_FOUND],
            ),
            Change::Create(object) => (self.creation(object, false), &[CONFLICT]),
            Change::Replace(_, version, fields) => {
                let version = ("/metadata/resourceVersion", version.to_string().into());
                let steps = fields.iter().chain([&version]);
                let steps = steps.map(|(path, to)| json!({"op": "add", "path": path, "value": to}));
                let patch = requests.patch(name, &params, &Patch::Merge(Value::from_iter(steps)));
                (patch.map(as_json_patch), &[NOT_FOUND, CONFLICT])
            }
            Change::DeleteAt(_, version) => {
                let params = DeleteParams::default().preconditions(Preconditions {
                    resource_version: Some(version.to_string()),
                    uid: None,
                });
                (requests.delete(name, &params), &[NOT_FOUND, CONFLICT])
            }
        }
    }

    fn creation(&self, object: &Object, dry_run: bool) -> Built {
        let params = PostParams {
            dry_run,
            field_manager: Some(self.field_manager.clone()),
        };
        collection_of(&object.id).create(&params, object.body.to_string().into())
    }
}

fn as_json_patch(mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    let kind = HeaderValue::from_static("application/json-patch+json");
    request.headers_mut().insert(CONTENT_TYPE, kind);
    request
}

/// `None` for an answer with one of the `tolerated` codes.
async fn send(
    client: kube::Client,
    request: Built,
    tolerated: &[u16],
) -> Result<Option<String>, Fault> {
    let request = request.map_err(|error| Fault::Rejected(error.to_string()))?;
    match client.request_text(request).await {
        Ok(answer) => Ok(Some(answer)),
        Err(kube::Error::Api(status)) => match status.code {
            code if tolerated.contains(&code) => Ok(None),
            401 | 403 => Err(Fault::Refused(status.message)),
            429 | 500.. => Err(Fault::Failed(status.message)),
            _ => Err(Fault::Rejected(status.message)),
        },
        Err(error) => Err(Fault::of_transport(&error)),
    }
}

/// `kube`'s own speaks only HTTP/1, where requests side by side would each need a TLS handshake.
/// This one also uses no proxy: the model's is the way out to the internet, not to the cluster.
fn client_for(config: &kube::Config) -> Result<kube::Client, Box<dyn Error>> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let http =
        Client::builder(TokioExecutor::new()).build(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, &config.default_namespace))
}

fn parse(text: &str) -> Result<Value, Fault> {
    serde_json::from_str(text).map_err(|error| Fault::Rejected(format!("it sent no JSON: {error}")))
}

fn collection(kind: Kind, namespace: Option<&str>) -> Request {
    let root = if kind.api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = namespace
        .map(|name| format!("namespaces/{name}/"))
        .unwrap_or_default();
    Request::new(format!(
        "/{root}/{}/{scope}{}",
        kind.api_version, kind.plural
    ))
}

fn list_params(query: &Query, from: Option<&str>) -> ListParams {
    let params = ListParams {
        label_selector: query.labels.clone(),
        field_selector: query.fields.clone(),
        continue_token: from.map(str::to_owned),
        ..ListParams::default()
    };
    // A later page is of the first one's version, and may not name one.
    let params = match query.at.filter(|_| from.is_none()) {
        Some(version) => params
            .at(&version.to_string())
            .matching(VersionMatch::Exact),
        None => params,
    };
    // With a limit, `kube` would leave out the version that selects the cache.
    match query.is_cached {
        true => params.match_any(),
        false => params.limit(query.limit.try_into().unwrap_or(u32::MAX)),
    }
}

fn list_request(query: &Query, from: Option<&str>) -> Built {
    collection(query.kind, query.namespace.as_deref()).list(&list_params(query, from))
}

fn collection_of(id: &ObjectId) -> Request {
    collection(id.kind, id.namespace.as_deref())
}

impl ApiServer for KubeClient {
    fn minor_version(&self) -> Result<u16, Fault> {
        let request = http::Request::get("/version")
            .body(Vec::new())
            .map_err(kube::core::request::Error::BuildRequest);
        let version = parse(&self.read(request, &[])?.unwrap_or_default())?;
        let minor = version["minor"]
            .as_str()
            .and_then(|minor| minor.trim_end_matches('+').parse().ok());
        minor.ok_or_else(|| Fault::Rejected("it does not tell its version".into()))
    }

    fn get(&self, id: &ObjectId) -> Result<Option<Value>, Fault> {
        let request = collection_of(id).get(&id.name, &GetParams::default());
        self.read(request, &[NOT_FOUND])?
            .as_deref()
            .map(parse)
            .transpose()
    }

    fn list(&self, query: &Query, from: Option<&str>) -> Result<Option<String>, Fault> {
        self.read(list_request(query, from), &[NOT_FOUND])
    }

    fn list_side_by_side(&self, queries: &[Query]) -> Pages {
        let list = |query| send(self.client.clone(), list_request(query, None), &[NOT_FOUND]);
        let mut lists = Vec::from_iter(queries.iter().map(list)).into_iter();
        Box::new(self.caller.begin(async move {
            // Until there is a connection, each request would open one of its own.
            let mut pages = try_join_all(lists.next()).await?;
            pages.extend(try_join_all(lists).await?);
            Ok(pages)
        }))
    }

    fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String> {
        let params = LogParams {
            container: Some(container.into()),
            previous,
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(LOG_BYTES),
            ..LogParams::default()
        };
        let request = collection_of(pod).logs(&pod.name, &params).ok()?;
        let read = async {
            let answer = tokio::time::timeout(LOG_DEADLINE, self.client.request_text(request));
            Ok(answer.await.ok().and_then(Result::ok))
        };
        self.caller.call(read).ok().flatten()
    }

    fn change(&self, change: &Change) -> Result<bool, Fault> {
        self.change_side_by_side(std::slice::from_ref(change))
    }

    fn change_side_by_side(&self, changes: &[Change]) -> Result<bool, Fault> {
        let make = async |change: &Change| {
            let (request, tolerated) = self.request_for(change);
            let answer = send(self.client.clone(), request, tolerated).await?;
            Ok(answer.is_some() || matches!(change, Change::Delete(_)))
        };
        // All are waited for, so that none is still on its way when the caller reads back.
        let all = async {
            let mut answers = join_all(changes.iter().map(make)).await.into_iter();
            answers.try_fold(true, |all, made: Result<bool, Fault>| Ok(made? && all))
        };
        // Admission webhooks are set up by kind, so one that hangs holds up only that kind.
        let kind = changes.first().map_or("", |first| first.id().kind.name);
        self.caller.call_about(kind, all)
    }

    fn new_token(&self, account: &ObjectId, lifetime: Duration) -> Result<Secret, Fault> {
        let body = json!({"spec": {"expirationSeconds": lifetime.as_secs()}}).to_string();
        let (requests, params) = (collection_of(account), PostParams::default());
        let request = requests.create_subresource("token", &account.name, &params, body.into());
        let answer = parse(&self.read(request, &[])?.unwrap_or_default())?;
        let token = answer["status"]["token"].as_str().map(Secret::new);
        token.ok_or_else(|| Fault::Rejected("it sent no token".into()))
    }

    fn try_create(&self, object: &Object) -> Result<(), Fault> {
        let answer = send(self.client.clone(), self.creation(object, true), &[]);
        self.caller
            .call_about(object.id.kind.name, answer)
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn a_cached_query_asks_for_any_version_and_another_for_a_page() {
        let pods = Query::all(Kind::of::<Pod>());
        let sent = |query: &Query| {
            let request = collection(query.kind, None).list(&list_params(query, None));
            request.unwrap().uri().to_string()
        };
        assert!(sent(&pods).ends_with("limit=200"));
        assert!(sent(&pods.cached()).contains("resourceVersion=0"));
    }
}
