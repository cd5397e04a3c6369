//! The Kubernetes API server.

mod client;
mod object;
pub mod views;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use client::KubeClient;
pub use object::{
    APPLICATION_LABEL, Kind, Object, ObjectId, adoption, field_manager, lasting_tolerations,
};

use crate::cache::Cache;
use crate::remote::Fault;
use crate::secret::Secret;

/// Where all of the charm's namespaced objects live.
pub const NAMESPACE: &str = "kube-system";
const PAGE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    /// `None` means all of them, or a kind that has none.
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// Whether an answer that is a moment old will do.
    pub is_cached: bool,
    /// The most objects in a page.
    pub limit: usize,
    /// The resource version to read at. `None` means the latest.
    pub at: Option<i64>,
}

impl Query {
    /// Everything of a kind; in our namespace, if the kind has namespaces.
    pub fn all(kind: Kind) -> Self {
        let namespace = kind.namespaced.then(|| NAMESPACE.into());
        Self {
            kind,
            namespace,
            labels: None,
            fields: None,
            is_cached: false,
            limit: PAGE,
            at: None,
        }
    }

    /// One object. Unlike a `get`, this tells a missing object from a missing kind.
    pub fn of(id: &ObjectId) -> Self {
        Self {
            namespace: id.namespace.clone(),
            ..Self::all(id.kind).with_fields(format!("metadata.name={}", id.name))
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// Answered from the API server's cache, which has pods indexed by node, and in one page.
    /// Otherwise it may read every object of the kind from etcd, however few are selected.
    pub fn cached(self) -> Self {
        Self {
            is_cached: true,
            ..self
        }
    }

    /// In every namespace.
    pub fn everywhere(self) -> Self {
        Self {
            namespace: None,
            ..self
        }
    }

    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self {
            labels: Some(selector.into()),
            ..self
        }
    }

    pub fn with_fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: Some(selector.into()),
            ..self
        }
    }
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub items: Option<Vec<T>>,
    #[serde(default)]
    metadata: ListMeta,
}

impl<T: DeserializeOwned> Page<T> {
    fn parse(kind: Kind, text: &str) -> Result<Self, Fault> {
        serde_json::from_str(text).map_err(|error| unreadable(kind, &error))
    }

    /// Where the next page begins, if there is one.
    pub fn next(&self) -> Option<String> {
        self.metadata.continue_.clone().filter(|at| !at.is_empty())
    }

    pub fn revision(&self) -> Option<i64> {
        self.metadata.resource_version.as_ref()?.parse().ok()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Server-side apply, taking the fields that it names from any other manager.
    Apply(Object),
    /// Server-side apply under another manager's name, which leaves our own fields as they are.
    Mark(Object),
    /// A JSON merge patch.
    Patch(ObjectId, Value),
    /// Replaces the condition of the same type in the status, and leaves the others.
    SetCondition(ObjectId, Value),
    Delete(ObjectId),
    /// Makes an object, unless there is one of its name.
    Create(Object),
    /// Replaces whole fields, each named by a JSON pointer, if the object is at this version.
    Replace(ObjectId, i64, Vec<(&'static str, Value)>),
    /// Deletes an object, if it is at this version.
    DeleteAt(ObjectId, i64),
}

impl Change {
    pub fn id(&self) -> &ObjectId {
        match self {
            Self::Apply(object) | Self::Mark(object) | Self::Create(object) => &object.id,
            Self::Replace(id, ..) | Self::DeleteAt(id, _) => id,
            Self::Patch(id, _) | Self::SetCondition(id, _) | Self::Delete(id) => id,
        }
    }
}

/// Waits for pages that have been asked for.
pub type Pages = Box<dyn FnOnce() -> Result<Vec<Option<String>>, Fault>>;

pub trait ApiServer {
    /// The 34 of Kubernetes 1.34.
    fn minor_version(&self) -> Result<u16, Fault>;
    fn get(&self, id: &ObjectId) -> Result<Option<Value>, Fault>;
    /// One page, as the JSON that was sent: a tree of whole objects would take ten times the memory.
    /// `None` from a server that is too old for the kind.
    fn list(&self, query: &Query, from: Option<&str>) -> Result<Option<String>, Fault>;
    /// Asks for the first page of each, all at once, and does not wait.
    fn list_side_by_side(&self, queries: &[Query]) -> Pages;
    /// `false` when the object has changed or gone since it was read, and nothing was written.
    fn change(&self, change: &Change) -> Result<bool, Fault>;
    /// As `change`, for all at once. `false` if any was not made.
    fn change_side_by_side(&self, changes: &[Change]) -> Result<bool, Fault>;
    /// Has the server admit a new object and store nothing, as `kubectl create --dry-run=server` does.
    fn try_create(&self, object: &Object) -> Result<(), Fault>;
    /// A token of a service account.
    fn new_token(&self, account: &ObjectId, lifetime: Duration) -> Result<Secret, Fault>;
    /// The end of a container's log. It comes from the kubelet, so that having none says nothing
    /// about the API server.
    fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String>;
}

/// Reads each object once per hook, and again after the charm has changed it.
pub struct Kubernetes {
    server: Box<dyn ApiServer>,
    objects: Cache<ObjectId, Option<Rc<Value>>>,
    ahead: Cell<Option<Ahead>>,
}

struct Ahead {
    /// What each of the first queries asks for by name.
    ids: Vec<ObjectId>,
    queries: Vec<Query>,
    pages: Pages,
}

impl Kubernetes {
    pub fn new(server: Box<dyn ApiServer>) -> Self {
        Self {
            server,
            objects: Cache::default(),
            ahead: None.into(),
        }
    }

    pub fn get(&self, id: &ObjectId) -> Result<Option<Rc<Value>>, Fault> {
        if let Some(ahead) = self.ahead.take() {
            self.take_in(ahead);
        }
        self.objects
            .get(id.clone(), || Ok(self.server.get(id)?.map(Rc::new)))
    }

    /// Sends for what `get` is about to be asked, and does not wait: for `ids`, and for all of
    /// `kinds` that have `labels`. Any object that this fails to find is left to `get`.
    pub fn read_ahead(&self, mut ids: Vec<ObjectId>, kinds: &[Kind], labels: &str) {
        let known = self.objects.known();
        ids.retain(|id| !known.contains_key(id));
        let unread = kinds
            .iter()
            .filter(|kind| known.keys().all(|id| id.kind != **kind));
        let by_labels = unread.map(|kind| Query::all(*kind).labelled(labels));
        let queries = Vec::from_iter(ids.iter().map(Query::of).chain(by_labels));
        let pages = self.server.list_side_by_side(&queries);
        self.ahead.set(Some(Ahead {
            ids,
            queries,
            pages,
        }));
    }

    /// Drops the answers that have not been taken in yet, for when they may be out of date.
    pub fn forget_reads_ahead(&self) {
        self.ahead.take();
    }

    fn take_in(&self, ahead: Ahead) {
        let (mut ids, mut objects) = (ahead.ids.into_iter(), self.objects.known());
        for (query, text) in ahead
            .queries
            .iter()
            .zip((ahead.pages)().unwrap_or_default())
        {
            let (kind, named) = (query.kind, ids.next());
            let Some(Ok(page)) = text.map(|text| serde_json::from_str::<Page<Value>>(&text)) else {
                continue;
            };
            objects.extend(named.map(|id| (id, None)));
            for mut object in page.items.into_iter().flatten().filter(Value::is_object) {
                // Only an object that is fetched alone has these.
                (object["apiVersion"], object["kind"]) =
                    (kind.api_version.into(), kind.name.into());
                let id = ObjectId {
                    namespace: query.namespace.clone(),
                    ..kind.named(object["metadata"]["name"].as_str().unwrap_or_default())
                };
                objects.insert(id, Some(object.into()));
            }
        }
    }

    pub fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String> {
        self.server.log_tail(pod, container, previous)
    }

    pub fn try_create(&self, object: &Object) -> Result<(), Fault> {
        self.server.try_create(object)
    }

    pub fn new_token(&self, account: &ObjectId, lifetime: Duration) -> Result<Secret, Fault> {
        self.server.new_token(account, lifetime)
    }

    pub fn minor_version(&self) -> Result<u16, Fault> {
        self.server.minor_version()
    }

    pub fn view<T: DeserializeOwned>(&self, id: &ObjectId) -> Result<Option<T>, Fault> {
        self.get(id)?
            .map(|object| T::deserialize(&*object).map_err(|error| unreadable(id.kind, &error)))
            .transpose()
    }

    /// Holds one page of whole objects at a time, and only the views for longer.
    pub fn list<T: DeserializeOwned>(&self, query: &Query) -> Result<Vec<T>, Fault> {
        let (mut views, mut from) = (Vec::new(), None);
        while let Some(page) = self.page(query, from.as_deref())? {
            from = page.next();
            views.extend(page.items.unwrap_or_default());
            if from.is_none() {
                break;
            }
        }
        Ok(views)
    }

    /// `None` if the server does not serve the kind.
    pub fn page<T: DeserializeOwned>(
        &self,
        query: &Query,
        from: Option<&str>,
    ) -> Result<Option<Page<T>>, Fault> {
        let text = self.server.list(query, from)?;
        text.map(|text| Page::parse(query.kind, &text)).transpose()
    }

    /// The first page of each, asked for all at once.
    pub fn first_pages(&self, queries: &[Query]) -> Result<Vec<Option<Page<Value>>>, Fault> {
        let texts = self.server.list_side_by_side(queries)()?;
        let parse = |(query, text): (&Query, Option<String>)| {
            text.map(|text| Page::parse(query.kind, &text)).transpose()
        };
        queries.iter().zip(texts).map(parse).collect()
    }

    /// Makes changes that do not depend on each other. `false` if any was not made.
    pub fn change_all(&self, changes: &[Change]) -> Result<bool, Fault> {
        for change in changes {
            self.objects.known().remove(change.id());
        }
        self.server.change_side_by_side(changes)
    }

    pub fn change(&self, change: &Change) -> Result<bool, Fault> {
        // Forget first: a write that reports failure may have happened.
        self.objects.known().remove(change.id());
        self.server.change(change)
    }
}

fn unreadable(kind: Kind, error: &serde_json::Error) -> Fault {
    Fault::Rejected(format!("it sent an unreadable {}: {error}", kind.name))
}
