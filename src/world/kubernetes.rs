//! The Kubernetes API server.

use std::net::IpAddr;
use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Until, World};
use crate::condition::{Condition, Reason, Seen};
use crate::kubernetes::{Kind, Kubernetes, Object, ObjectId, Query};
use crate::paths::KUBECONFIG;
use crate::remote::Fault;
use crate::secret::Secret;

pub(super) fn api_condition(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) | Fault::Failed(cause) => Reason::ApiUnreachable.with(cause),
        Fault::Refused(cause) => Reason::ApiRefuses.with(format!("{cause}; check {KUBECONFIG}")),
        Fault::Rejected(cause) | Fault::TooLarge(cause) => Reason::ApiRefuses.with(cause),
        Fault::NoSuchKind(name) => Reason::MissingCrd.with(name),
        Fault::OutOfTime => Reason::OutOfTime.with("the Kubernetes API"),
    }
}

/// Names the object, since the server may well take every other.
pub(super) fn change_condition(id: &ObjectId, fault: Fault) -> Condition {
    match fault {
        Fault::Failed(cause) => Reason::ObjectNotTaken.with(format!("{id}: {cause}")),
        Fault::Refused(cause) | Fault::Rejected(cause) => {
            Reason::ObjectRefused.with(format!("{id}: {cause}"))
        }
        other => api_condition(other),
    }
}

impl World {
    pub fn has_kubeconfig(&self) -> bool {
        self.kubernetes().is_ok()
    }

    /// `None` if the kubeconfig gives a name, or cannot be read.
    pub fn api_server_address(&self) -> Option<IpAddr> {
        let read = |world: &Self| {
            let text = world.read_text(KUBECONFIG)?.unwrap_or_default();
            Ok(serde_yaml::from_str(&text)
                .ok()
                .and_then(|kubeconfig: Value| {
                    let server: http::Uri = kubeconfig["clusters"][0]["cluster"]["server"]
                        .as_str()?
                        .parse()
                        .ok()?;
                    server.host()?.trim_matches(['[', ']']).parse().ok()
                }))
        };
        *self.cached(Until::HookEnds, read).ok()?
    }

    /// The 34 of Kubernetes 1.34.
    pub fn kubernetes_minor(&self) -> Seen<u16> {
        let ask = |world: &Self| world.kubernetes()?.minor_version().map_err(api_condition);
        self.cached(Until::HookEnds, ask).copied()
    }

    pub fn object(&self, id: &ObjectId) -> Seen<Option<Rc<Value>>> {
        self.kubernetes()?.get(id).map_err(api_condition)
    }

    /// Saves the requests that `object` would make for these. See `Kubernetes::read_ahead`.
    pub fn read_objects_ahead(&self, ids: Vec<ObjectId>, kinds: &[Kind], labels: &str) -> Seen<()> {
        self.kubernetes()
            .map(|kubernetes| kubernetes.read_ahead(ids, kinds, labels))
    }

    pub fn view<T: DeserializeOwned>(&self, id: &ObjectId) -> Seen<Option<T>> {
        self.kubernetes()?.view(id).map_err(api_condition)
    }

    pub fn list<T: DeserializeOwned>(&self, query: &Query) -> Seen<Vec<T>> {
        self.kubernetes()?.list(query).map_err(api_condition)
    }

    /// Why the server would not admit this new object. Nothing is stored.
    pub fn refusal_of(&self, object: &Object) -> Seen<Option<String>> {
        match self.kubernetes()?.try_create(object) {
            Ok(()) => Ok(None),
            Err(Fault::Failed(why) | Fault::Refused(why) | Fault::Rejected(why)) => Ok(Some(why)),
            Err(other) => Err(api_condition(other)),
        }
    }

    /// What keeps a program that has this kubeconfig from reading an object.
    pub fn fault_with(&self, kubeconfig: &Secret, id: &ObjectId) -> Seen<Option<Fault>> {
        let server = self
            .connector
            .api_server("another kubeconfig's server", kubeconfig);
        match server.and_then(|server| server.get(id)) {
            Err(cut @ Fault::OutOfTime) => Err(api_condition(cut)),
            answer => Ok(answer.err()),
        }
    }

    pub fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String> {
        self.kubernetes().ok()?.log_tail(pod, container, previous)
    }

    pub(super) fn kubernetes(&self) -> Seen<&Rc<Kubernetes>> {
        self.facts.kubernetes.get(|| {
            let text = self
                .read_text(KUBECONFIG)?
                .filter(|text| !text.trim().is_empty());
            let kubeconfig = Secret::new(text.ok_or(Reason::NoKubeconfig.with(KUBECONFIG))?);
            let server = self.connector.api_server("the API server", &kubeconfig);
            server
                .map(Kubernetes::new)
                .map(Rc::new)
                .map_err(api_condition)
        })
    }
}
