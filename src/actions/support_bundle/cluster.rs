//! What a bundle has from the datastore and from Kubernetes. It asks for no Secret.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node};
use serde_json::Value;

use super::archive::{Bundle, MAX_FILE};
use super::secrets::blank_free_texts;
use crate::calico::ResourceKind;
use crate::calico::crd::KINDS;
use crate::calico::key::{self, resource_key};
use crate::calico::manifests::{AGENT, CONTROLLER, TYPHA, ownership_selector, settings};
use crate::cluster::{self, PROBE_NAMESPACE, records};
use crate::condition::Seen;
use crate::datastore::{Entry, RECORDS, Range};
use crate::kubernetes::{Kind, NAMESPACE, Query};
use crate::world::World;

/// Of each kind of key. More would not fit in its file.
const MAX_ENTRIES: usize = 2000;

pub fn collect(world: &World, bundle: &mut Bundle) {
    let plurals = KINDS
        .iter()
        .filter(|kind| kind.is_resource)
        .map(|kind| kind.kind.plural);
    let resources = plurals
        .chain([key::NODES])
        .map(|plural| (plural, resource_key(plural, None, "")));
    let others = [
        ("charm-records", RECORDS),
        ("ipamblocks", key::BLOCKS),
        ("blockaffinities", key::AFFINITIES),
    ];
    match cluster::readiness(world) {
        Err(outage) => bundle.add("calico/", Err(outage.summary())),
        Ok(_) => {
            for (name, prefix) in
                resources.chain(others.map(|(name, prefix)| (name, prefix.into())))
            {
                add_entries(world, bundle, &format!("calico/{name}.txt"), &prefix);
            }
            // In a large cluster these may be beyond the cut.
            if let Ok(node) = cluster::calico_node_name(world) {
                let keys = records::keys(world.unit()).chain([ResourceKind::Node.key(&node)]);
                let own = world.ranges(&Vec::from_iter(keys.map(|key| Range::key(&key))));
                bundle.add(
                    "calico/this-unit.txt",
                    own.map(|pages| lines(pages.concat())),
                );
            }
        }
    }
    match queries(world) {
        Err(outage) => bundle.add("kubernetes/", Err(outage.summary())),
        Ok(queries) => {
            for (name, query) in queries {
                bundle.add(&format!("kubernetes/{name}.yaml"), objects(world, &query));
            }
        }
    }
}

fn add_entries(world: &World, bundle: &mut Bundle, name: &str, prefix: &str) {
    let entries = world
        .ranges(&[Range::under(prefix, MAX_ENTRIES)])
        .map(|pages| pages.concat());
    if entries.as_ref().is_ok_and(|all| all.len() == MAX_ENTRIES) {
        bundle.note(name, format!("only the first {MAX_ENTRIES}"));
    }
    bundle.add(name, entries.map(lines));
}

/// A line for each key, with its value. The options are in a file of their own, and a backup that
/// is being restored holds them too.
fn lines(mut entries: Vec<Entry>) -> String {
    entries.retain(|entry| {
        entry.key != records::CONFIG && !entry.key.starts_with(records::BACKUP_PARTS)
    });
    let line = |entry: &Entry| format!("{} {}\n", entry.key, String::from_utf8_lossy(&entry.value));
    entries.iter().map(line).collect()
}

fn queries(world: &World) -> Seen<Vec<(&'static str, Query)>> {
    let ours = |kind| Query::all(kind).labelled(ownership_selector(world.application()));
    let events = |namespace| Query::all(Kind::of::<Event>()).within(namespace);
    let mut all = vec![
        ("daemonsets", ours(Kind::of::<DaemonSet>())),
        ("deployments", ours(Kind::of::<Deployment>())),
        (
            "calico-config",
            Query::of(&Kind::of::<ConfigMap>().named(settings::CONFIG_MAP)),
        ),
        ("controller-pods", cluster::pods_of(CONTROLLER)),
        ("typha-pods", cluster::pods_of(TYPHA)),
        ("events", events(NAMESPACE)),
        ("probe-events", events(PROBE_NAMESPACE)),
    ];
    world.kubernetes_minor()?;
    if let Ok(Some(node)) = cluster::local_node(world) {
        all.push(("node", Query::of(&Kind::of::<Node>().named(node.name()))));
        all.push((
            "agent-pod",
            cluster::pods_of(AGENT).with_fields(format!("spec.nodeName={}", node.name())),
        ));
    }
    Ok(all)
}

/// The newest first.
fn objects(world: &World, query: &Query) -> Seen<String> {
    let mut all: Vec<Value> = world.list(query)?;
    let time = |object: &Value| {
        let made = object["metadata"]["creationTimestamp"].as_str();
        object["lastTimestamp"].as_str().or(made).map(String::from)
    };
    all.sort_by_cached_key(|object| std::cmp::Reverse(time(object)));
    let mut text = String::new();
    for mut object in all {
        if text.len() > MAX_FILE {
            break;
        }
        object["metadata"]
            .as_object_mut()
            .map(|fields| fields.remove("managedFields"));
        blank_free_texts(&mut object);
        text += &format!(
            "---\n{}",
            serde_yaml::to_string(&object).unwrap_or_default()
        );
    }
    Ok(text)
}
