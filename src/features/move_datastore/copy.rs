//! What the target of a move is to hold. A pure function of the source and of what runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::calico::crd::{self, CustomKind};
use crate::calico::key::{ENDPOINTS, Key, NODES};
use crate::calico::transfer::addresses::Addresses;
use crate::calico::transfer::{INFORMATION, Names, Values, endpoint, kubernetes_name, parse};
use crate::calico::{Release, is_name};
use crate::cluster::records;
use crate::datastore::{Entry, Snapshot};
use crate::kubernetes::views::Pod;

#[derive(Default)]
pub struct Copy {
    /// Without the `ClusterInformation`, which is the lock.
    pub values: Values,
    pub has_renamed: bool,
    /// What the target cannot take, each with its cure.
    pub obstacles: Vec<String>,
}

/// Whether a key is data to copy, be it Calico's or the charm's.
pub fn is_copied(key: Key<'_>) -> bool {
    match key {
        Key::Resource { plural, .. } => plural != INFORMATION && !key.is_controllers(),
        Key::Record(path) => !records::is_of_operation(path),
        _ => true,
    }
}

fn data(source: &Snapshot) -> impl Iterator<Item = (Key<'_>, &Entry)> {
    // Kubernetes' client deletes address data in two steps, and marks it in the first.
    let is_half_deleted = |key: Key<'_>, entry: &Entry| {
        !matches!(key, Key::Resource { .. } | Key::Record(_))
            && parse(&entry.value)["deleted"] == true
    };
    let known = source
        .entries
        .values()
        .filter_map(|entry| Some((Key::parse(&entry.key)?, entry)));
    known.filter(move |(key, entry)| is_copied(*key) && !is_half_deleted(*key, entry))
}

/// What each Calico node is called in Kubernetes, and the obstacles.
pub fn kubernetes_names(source: &Snapshot, nodes: &BTreeSet<&str>) -> (Names, Vec<String>) {
    let (mut names, mut obstacles, mut taken) = (Names::default(), Vec::new(), BTreeMap::new());
    for (key, entry) in data(source) {
        let Some(name) = key.name_among(NODES) else {
            continue;
        };
        let node = parse(&entry.value);
        let new = kubernetes_name(&node).unwrap_or(name);
        if !nodes.contains(new) {
            // The policy controller deletes a Node whose Kubernetes node has gone.
            let cure =
                format!("Calico's node {name} is no Kubernetes node; delete it with calicoctl");
            obstacles.extend(kubernetes_name(&node).is_none().then_some(cure));
        } else if let Some(other) = taken.insert(new.to_owned(), name) {
            obstacles.push(format!("Calico's nodes {other} and {name} are both {new}; delete the stale one with calicoctl"));
        }
        names.insert(name, new);
    }
    (names, obstacles)
}

pub fn to_kubernetes(
    source: &Snapshot,
    nodes: &BTreeSet<&str>,
    namespaces: &BTreeSet<String>,
    release: Release,
) -> Copy {
    let (names, mut obstacles) = kubernetes_names(source, nodes);
    let mut values = Values::new();
    for (old, entry) in data(source) {
        match old {
            Key::Resource {
                plural: ENDPOINTS, ..
            } if parse(&entry.value)["spec"]["orchestrator"] == "k8s" => continue,
            Key::Resource {
                plural: NODES,
                name,
                ..
            } if !nodes.contains(names.of(name)) => continue,
            _ => {}
        }
        let (key, value) = names.rename(&entry.key, &entry.value);
        let is_used = |kind| CustomKind::of(kind).is_none_or(|custom| custom.is_used_by(release));
        let why = match crd::object_id(&key) {
            None => "the Kubernetes datastore has no such kind".into(),
            Some(id) if !is_used(id.kind) => format!("{release} has no such kind"),
            Some(id) if !is_name(&id.name) => "Kubernetes would refuse its name".into(),
            Some(id) => match id.namespace.filter(|name| !namespaces.contains(name)) {
                Some(name) => format!("there is no namespace {name}"),
                None => {
                    values.insert(key, value);
                    continue;
                }
            },
        };
        obstacles.push(format!(
            "{} cannot be copied, as {why}; delete it",
            Key::show(&entry.key)
        ));
    }
    Copy {
        values,
        has_renamed: !names.is_empty(),
        obstacles,
    }
}

/// Nodes keep their names. Each pod gets the endpoint that Kubernetes did not store.
pub fn to_etcd(source: &Snapshot, pods: &[Pod], release: Release) -> Copy {
    let mut values =
        Values::from_iter(data(source).map(|(_, entry)| (entry.key.clone(), entry.value.clone())));
    let pods = pods.iter().map(|pod| (pod, pod.node()));
    values.extend(endpoint::endpoints(pods, &Addresses::of(&values), release));
    // A host's name may not be its node's, and an agent left to itself would go by the host's.
    Copy {
        values,
        has_renamed: true,
        obstacles: Vec::new(),
    }
}
