//! The requests of Calico's Kubernetes backend. It uses the verbs that the real one does, so that a
//! missing permission shows.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::translate::{self, Place};
use crate::etcd::{ABSENT, Change, KeyValue};
use crate::kubernetes::Api;

const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

pub struct Objects {
    kubeconfig: String,
}

impl Objects {
    pub fn new(kubeconfig: &str) -> Self {
        Self {
            kubeconfig: kubeconfig.into(),
        }
    }

    fn read(&self, path: &str) -> Result<Option<Value>> {
        Api::by(&self.kubeconfig)?.request("GET", path, &Value::Null, &[NOT_FOUND])
    }

    pub fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        let place = Place::of(key)?;
        self.read(&place.path())?
            .map(|object| translate::to_etcd(&place, object))
            .transpose()
    }

    /// `prefix` is that of a whole kind. A missing CRD is an error.
    pub fn list(&self, prefix: &str) -> Result<Vec<KeyValue>> {
        let place = Place::of(prefix)?;
        let list = self.read(&place.collection())?;
        let mut list = list.context("the server could not find the requested resource")?;
        let items = list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        items
            .into_iter()
            .map(|object| translate::to_etcd(&place, object))
            .collect()
    }

    pub fn make(&self, change: &Change) -> Result<bool> {
        let (place, version) = (Place::of(&change.key)?, change.revision.to_string());
        let value: Option<Value> = change
            .value
            .as_deref()
            .map(serde_json::from_slice)
            .transpose()?;
        let (method, path, mut body) = match value {
            Some(node) if place.is_node() && change.revision != ABSENT => {
                let Some(mut object) = self.read(&place.path())? else {
                    return Ok(false);
                };
                translate::annotate(&mut object, &node);
                ("PUT", place.path() + "/status", object)
            }
            _ if place.is_node() => bail!("operation is not supported on Node({})", place.name),
            None => (
                "DELETE",
                place.path(),
                json!({"preconditions": {"resourceVersion": version}}),
            ),
            Some(value) if change.revision == ABSENT => (
                "POST",
                place.collection(),
                translate::to_kubernetes(&place, value),
            ),
            Some(value) => ("PUT", place.path(), translate::to_kubernetes(&place, value)),
        };
        if method == "PUT" {
            body["metadata"]["resourceVersion"] = version.into();
        }
        let outdated: &[u16] = if method == "POST" {
            &[CONFLICT]
        } else {
            &[CONFLICT, NOT_FOUND]
        };
        Ok(Api::by(&self.kubeconfig)?
            .request(method, &path, &body, outdated)?
            .is_some())
    }
}
