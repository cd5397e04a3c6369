//! The cluster as a restore finds it.

use std::collections::{BTreeMap, BTreeSet};

use crate::calico::{Pool, Release};
use crate::datastore::{DatastoreType, Snapshot};
use crate::kubernetes::views::Pod;

pub struct Cluster<'a> {
    pub present: &'a Snapshot,
    pub datastore: DatastoreType,
    pub release: Release,
    /// The backup is another cluster's, so what it says of the machines' devices does not hold.
    pub is_rebuilt: bool,
    /// Those on the pod network. They are read after `present`, so that none of its is missed.
    pub pods: &'a [Pod],
    /// The name of each Kubernetes node's Calico node.
    pub nodes: BTreeMap<String, String>,
    pub namespaces: BTreeSet<String>,
    /// The pools that the options ask for. `None` where Calico does not hand out the addresses.
    pub configured_pools: Option<Vec<Pool>>,
}
