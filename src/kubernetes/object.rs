//! Objects as the charm wants them, and whether the cluster has them so.

use std::any::TypeId;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, NamespaceResourceScope, Resource};
use serde::Serialize;
use serde_json::{Value, json};

use super::NAMESPACE;

use crate::reactive::Digest;

/// Names the Juju application whose charm applied an object.
pub const APPLICATION_LABEL: &str = "juju.io/application";
/// Shows a field that the charm used to set and no longer does, which comparing cannot.
const DIGEST_ANNOTATION: &str = "calico.charm/digest";
/// On an object that the charm did not make, and has taken over.
const ADOPTED_ANNOTATION: &str = "calico.charm/adopted";
/// On a workload: the tolerations that an option has added, and that go when it no longer has them.
const TOLERATIONS_ANNOTATION: &str = "calico.charm/tolerations";
const TOLERATIONS: &str = "/spec/template/spec/tolerations";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub name: &'static str,
    pub api_version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    pub fn of<K: Resource<Scope: 'static>>() -> Self {
        Self {
            name: K::KIND,
            api_version: K::API_VERSION,
            plural: K::URL_PATH_SEGMENT,
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
        }
    }

    /// The object of this name; in our namespace, if the kind has namespaces.
    pub fn named(self, name: &str) -> ObjectId {
        ObjectId {
            kind: self,
            namespace: self.namespaced.then(|| NAMESPACE.into()),
            name: name.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectId {
    pub fn within(self, namespace: &str) -> Self {
        let namespace = Some(namespace.into());
        Self { namespace, ..self }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}/{}", self.kind.name, self.name),
            None => write!(f, "{}/{}", self.kind.name, self.name),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Object {
    pub id: ObjectId,
    pub body: Value,
}

/// Leaves out the body, which for a Secret holds keys.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({})", self.id)
    }
}

impl Object {
    pub fn new<K>(mut object: K) -> Self
    where
        K: Metadata<Ty = ObjectMeta, Scope: 'static> + Serialize,
    {
        let mut id = Kind::of::<K>().named(object.metadata().name.as_deref().unwrap_or_default());
        id.namespace = object.metadata().namespace.clone().or(id.namespace);
        object.metadata_mut().namespace.clone_from(&id.namespace);
        Self::marked(id, json!(object))
    }

    /// As `new`, for a kind or a field that has no type here.
    pub fn marked(id: ObjectId, mut body: Value) -> Self {
        body["metadata"]["annotations"][DIGEST_ANNOTATION] = json!(Digest::of(&body));
        Self { id, body }
    }

    /// With a change to its body, and the digest to match.
    pub fn edited(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.body);
        Self::marked(self.id, self.body)
    }

    /// Adds tolerations to a workload's pods, for as long as they are asked for.
    pub fn with_tolerations(self, more: &[impl Serialize]) -> Self {
        self.edited(|body| {
            let Some(Value::Array(all)) = body.pointer_mut(TOLERATIONS) else {
                return;
            };
            let mut added = Vec::from_iter(more.iter().map(|each| json!(each)));
            added.retain(|each| !all.contains(each));
            all.extend(added.clone());
            if !added.is_empty() {
                body["metadata"]["annotations"][TOLERATIONS_ANNOTATION] =
                    json!(added).to_string().into();
            }
        })
    }

    /// Notes its fields as `kubectl apply` does, so that a later one removes those that it lacks.
    pub fn replaceable_by_kubectl(mut self) -> Self {
        self.body["metadata"]["annotations"][LAST_APPLIED] = self.body.to_string().into();
        self.body["metadata"]["annotations"][DIGEST_ANNOTATION] = json!(Digest::of(&self.body));
        self
    }

    pub fn is_workload(&self) -> bool {
        self.body["spec"]["template"].is_object()
    }

    /// Whether `live` has every field as we want it. What others have added does not count.
    pub fn is_realised_by(&self, live: &Value) -> bool {
        covers("", live, &self.body)
    }

    pub fn was_applied_by_us(live: &Value) -> bool {
        live["metadata"]["annotations"][DIGEST_ANNOTATION].is_string()
    }

    /// Whether this charm has applied or adopted it.
    pub fn has_our_mark(live: &Value) -> bool {
        let is_adopted = live["metadata"]["annotations"][ADOPTED_ANNOTATION].is_string();
        is_adopted || Self::was_applied_by_us(live)
    }

    /// Only the mark of an adoption. With the uid it cannot make an object that has gone since.
    pub fn adopted(id: &ObjectId, live: &Value) -> Self {
        let body = json!({
            "apiVersion": id.kind.api_version,
            "kind": id.kind.name,
            "metadata": {
                "name": id.name,
                "uid": live["metadata"]["uid"],
                "annotations": {ADOPTED_ANNOTATION: "true"},
            },
        });
        let id = id.clone();
        Self { id, body }
    }

    /// Whether applying this over `live` would replace a workload's pods.
    pub fn has_other_pods_than(&self, live: &Value) -> bool {
        let template = &self.body["spec"]["template"];
        let live = &live["spec"]["template"];
        // Each of the charm's annotations there stands for fields that would go with it.
        let is_dropped = |name: &String| {
            name.starts_with("calico.charm/") && template["metadata"]["annotations"][name].is_null()
        };
        let annotations = live["metadata"]["annotations"].as_object();
        !covers("", live, template) || annotations.is_some_and(|all| all.keys().any(is_dropped))
    }

    /// The API server replaces tolerations whole, so those that others added are carried over.
    pub fn keeping_additions_of(mut self, live: &Value) -> Self {
        if let Some(Value::Array(ours)) = self.body.pointer_mut(TOLERATIONS) {
            for toleration in lasting_tolerations(live) {
                if !ours.contains(&toleration) {
                    ours.push(toleration);
                }
            }
        }
        self
    }
}

/// A workload's tolerations, but for those from `Object::with_tolerations`.
pub fn lasting_tolerations(live: &Value) -> Vec<Value> {
    let added = live["metadata"]["annotations"][TOLERATIONS_ANNOTATION].as_str();
    let added: Vec<Value> = added
        .and_then(|list| serde_json::from_str(list).ok())
        .unwrap_or_default();
    let all = live
        .pointer(TOLERATIONS)
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    all.filter(|each| !added.contains(each)).cloned().collect()
}

/// The patch that hands the fields of the reactive charms' `kubectl apply` to `manager`. The next
/// apply then removes those that we do not want, and leaves those that an operator set in other ways.
pub fn adoption(live: &Value, manager: &str) -> Option<Value> {
    let is_old_charms = |entry: &&Value| {
        let managers = ["kubectl", "kubectl-client-side-apply", "before-first-apply"];
        entry["operation"] == "Update"
            && entry["subresource"].is_null()
            && managers.iter().any(|name| entry["manager"] == *name)
    };
    let metadata = &live["metadata"];
    let entries = metadata["managedFields"].as_array()?;
    let is_ours = |entry: &&Value| entry["manager"] == manager;
    // Once we or the ops charm have applied it, whoever used kubectl on it was an operator. Unless
    // our labels have gone, as they do when a reactive charm is given the cluster back.
    let is_labelled = metadata["labels"][APPLICATION_LABEL].is_string();
    if is_labelled && entries.iter().any(|entry| is_ours(&entry)) {
        return None;
    }
    entries.iter().find(is_old_charms)?;
    let (old, others): (Vec<&Value>, Vec<&Value>) = entries
        .iter()
        .partition(|entry| is_old_charms(entry) || is_ours(entry));
    let mut ours = (*old.first()?).clone();
    old.iter()
        .for_each(|entry| unite(&mut ours["fieldsV1"], &entry["fieldsV1"]));
    (ours["manager"], ours["operation"]) = (manager.into(), "Apply".into());
    let entries = Vec::from_iter(others.into_iter().chain([&ours]));
    Some(
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}}),
    )
}

fn unite(fields: &mut Value, more: &Value) {
    if let (Value::Object(fields), Value::Object(more)) = (fields, more) {
        more.iter()
            .for_each(|(name, inner)| unite(fields.entry(name).or_insert(json!({})), inner));
    }
}

/// The name that the ops charm applied under, so that its fields pass to us.
pub fn field_manager(application: &str) -> String {
    format!("{application}-calico")
}

fn covers(field: &str, live: &Value, wanted: &Value) -> bool {
    // The lists that several managers can share.
    let shared = [
        "containers",
        "initContainers",
        "env",
        "ports",
        "volumes",
        "volumeMounts",
        "tolerations",
    ];
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => wanted.iter().all(|(field, wanted)| {
            live.get(field)
                .is_some_and(|live| covers(field, live, wanted))
        }),
        (Value::Array(live), Value::Array(wanted)) if shared.contains(&field) => wanted
            .iter()
            .all(|wanted| live.iter().any(|live| covers("", live, wanted))),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(a, b)| covers("", a, b))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additions_are_no_drift_but_edits_and_removals_are() {
        let wanted = json!({"env": [{"name": "A", "value": "1"}], "command": ["x", "-l"]});
        let covered = |live| covers("", &live, &wanted);
        let (ours, theirs) = (&wanted["env"][0], json!({"name": "B"}));
        assert!(covered(
            json!({"env": [theirs, ours], "command": ["x", "-l"], "tty": false})
        ));
        assert!(!covered(
            json!({"env": [{"name": "A", "value": "2"}], "command": ["x", "-l"]})
        ));
        assert!(!covered(
            json!({"env": [ours], "command": ["x", "-l", "-r"]})
        ));
        assert!(!covered(json!({"command": ["x", "-l"]})));
    }

    #[test]
    fn an_operators_toleration_survives() {
        let pod =
            |tolerations| json!({"spec": {"template": {"spec": {"tolerations": tolerations}}}});
        let id = Kind::of::<k8s_openapi::api::apps::v1::Deployment>().named("d");
        let ours = Object {
            id,
            body: pod(json!([{"key": "a"}])),
        };
        let live = pod(json!([{"key": "a"}, {"key": "b"}]));
        assert_eq!(ours.keeping_additions_of(&live).body, live);
    }
}
