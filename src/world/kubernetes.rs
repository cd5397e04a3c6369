//! The Kubernetes API server.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Until, World};
use crate::condition::{Condition, Reason, Seen};
use crate::kubernetes::{Kubernetes, ObjectId, Query};
use crate::paths::KUBECONFIG;
use crate::remote::Fault;
use crate::secret::Secret;

pub(super) fn api_condition(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) => Reason::ApiUnreachable.with(cause),
        Fault::Refused(cause) => Reason::ApiRefuses.with(format!("{cause}; check {KUBECONFIG}")),
        Fault::Rejected(cause) => Reason::ApiRefuses.with(cause),
        Fault::OutOfTime => Reason::OutOfTime.with("the Kubernetes API"),
    }
}

impl World {
    pub fn has_kubeconfig(&self) -> bool {
        self.kubernetes().is_ok()
    }

    /// The 34 of Kubernetes 1.34.
    pub fn kubernetes_minor(&self) -> Seen<u16> {
        let ask = |world: &Self| world.kubernetes()?.minor_version().map_err(api_condition);
        self.cached(Until::HookEnds, ask).copied()
    }

    pub fn object(&self, id: &ObjectId) -> Seen<Option<Rc<Value>>> {
        self.kubernetes()?.get(id).map_err(api_condition)
    }

    pub fn view<T: DeserializeOwned>(&self, id: &ObjectId) -> Seen<Option<T>> {
        self.kubernetes()?.view(id).map_err(api_condition)
    }

    pub fn list<T: DeserializeOwned>(&self, query: &Query) -> Seen<Vec<T>> {
        self.kubernetes()?.list(query).map_err(api_condition)
    }

    pub fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String> {
        self.kubernetes().ok()?.log_tail(pod, container, previous)
    }

    pub(super) fn kubernetes(&self) -> Seen<&Kubernetes> {
        self.facts.kubernetes.get(|| {
            let text = self
                .read_text(KUBECONFIG)?
                .filter(|text| !text.trim().is_empty());
            let kubeconfig = Secret::new(text.ok_or(Reason::NoKubeconfig.with(KUBECONFIG))?);
            let server = self.connector.api_server(&kubeconfig);
            server.map(Kubernetes::new).map_err(api_condition)
        })
    }
}
