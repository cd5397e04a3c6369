//! The datastore that the options ask for.

use super::{Problem, Reader, text};
use crate::datastore::DatastoreType;
use crate::flavor::Flavor;

pub fn datastore(reader: &Reader<'_>) -> Result<DatastoreType, Problem> {
    reader.read("datastore", |text| match text::fold(text).as_str() {
        "" | "etcd" | "etcdv3" => Ok(DatastoreType::Etcd),
        "kubernetes" | "k8s" | "kdd" => match reader.flavor {
            Flavor::Calico => Ok(DatastoreType::Kubernetes),
            Flavor::Canal => {
                Err("canal runs only on etcd, where Flannel has its leases; use etcd".into())
            }
        },
        _ => Err(text::quote(text) + " is not a datastore; use etcd or kubernetes"),
    })
}
