//! A resource such as a pool or a policy. Its `spec` is the same in both datastores.

use serde_json::{Map, Value, json};

use super::{Contents, drop_nulls, fields, fields_in};
use crate::calico::key::{Key, resource_key};
use crate::kubernetes::Kind;

/// Holds as JSON the metadata that Calico keeps from Kubernetes. From v3.28 that is most labels and
/// annotations, which Calico reads in either place. A policy's has the name that its author gave
/// it, and so it has in etcd.
const METADATA: &str = "projectcalico.org/metadata";
const CREATED: &str = "creationTimestamp";

/// On a unit's peers, so that it reads those and no others. Calico leaves a label of this domain
/// where Kubernetes can select by it.
pub const UNIT_LABEL: &str = "charm.projectcalico.org/unit";
pub const PEERS: &str = "bgppeers";

/// The `calico-3` of a peer named `calico-3-10.0.0.1`. No part of an application's name is a number.
pub fn unit_in(name: &str) -> Option<&str> {
    let mut starts = name.match_indices('-').map(|(end, _)| &name[..end]);
    let ends_in_number = |start: &&str| {
        start
            .rsplit_once('-')
            .is_some_and(|(_, last)| last.parse::<u32>().is_ok())
    };
    starts.find(ends_in_number).filter(|unit| unit.len() <= 63)
}

pub fn read(kind: Kind, mut object: Value) -> Option<(String, String)> {
    let mut outer = fields(object["metadata"].take());
    let mut take = |name: &str| outer.remove(name).unwrap_or_default();
    let (mut labels, mut annotations) = (fields(take("labels")), fields(take("annotations")));
    let mut metadata = fields_in(annotations.remove(METADATA).as_ref());
    labels.extend(fields(metadata.remove("labels").unwrap_or_default()));
    labels.remove(UNIT_LABEL);
    annotations.extend(fields(metadata.remove("annotations").unwrap_or_default()));
    if let Some(given) = metadata.remove("name") {
        annotations.insert(METADATA.into(), json!({"name": given}).to_string().into());
    }
    metadata.retain(|name, value| name == CREATED && value.is_string());
    metadata.entry(CREATED).or_insert(take(CREATED));
    metadata.extend(["name", "uid"].map(|name| (name.into(), take(name))));
    metadata.extend(
        kind.namespaced
            .then(|| ("namespace".into(), take("namespace"))),
    );
    for (name, all) in [("labels", labels), ("annotations", annotations)] {
        metadata.extend((!all.is_empty()).then(|| (name.into(), all.into())));
    }

    let namespace = metadata.get("namespace").and_then(Value::as_str);
    let key = resource_key(kind.plural, namespace, metadata.get("name")?.as_str()?);
    let resource = json!({
        "kind": kind.name,
        "apiVersion": "projectcalico.org/v3",
        "metadata": metadata,
        "spec": fields(object["spec"].take()),
    });
    Some((key, resource.to_string()))
}

/// A status is left out, as the program that reports it writes it again.
pub(super) fn contents(key: Key<'_>, mut resource: Value) -> Contents {
    drop_nulls(&mut resource);
    let mut metadata = fields(resource["metadata"].take());
    let [mut labels, mut annotations] =
        ["labels", "annotations"].map(|name| fields(metadata.remove(name).unwrap_or_default()));
    let unit = key.name_among(PEERS).and_then(unit_in);
    labels.extend(unit.map(|unit| (UNIT_LABEL.into(), unit.into())));
    let mut inner = fields_in(annotations.get(METADATA));
    inner.extend(metadata.remove_entry(CREATED));
    annotations.insert(METADATA.into(), Value::from(inner).to_string().into());
    let body = fields(resource["spec"].take()).into();
    Contents {
        labels,
        annotations,
        body,
    }
}

/// Two resources that were made at different times can mean the same.
pub fn drop_creation_time(annotations: &mut Map<String, Value>) {
    let name = fields_in(annotations.remove(METADATA).as_ref()).remove("name");
    annotations.extend(name.map(|name| (METADATA.into(), name)));
}
