//! A stand-in for the Kubernetes API server. An object is `Kind/name`, or outside `kube-system`
//! `Kind.namespace/name`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use calico_charm::kubernetes::{ApiServer, Change, Kind, Object, ObjectId, Pages, Query};
use calico_charm::remote::Fault;
use calico_charm::secret::Secret;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::datastore::CUSTOM;
use super::effect::{Effect, Run};
use super::recording::record;
use super::{fail_during, lost_answer, merge};

pub const TOKEN: &str = "admin::kubeconfig-token";
/// Every service account's token begins with this.
pub const ACCOUNT_TOKEN: &str = "account-token-of-";

pub const CRD: &str = "CustomResourceDefinition/";
const GROUP: &str = "crd.projectcalico.org";

/// A server may send fewer objects than were asked for. Pages this small exercise paging.
const PAGE: usize = 2;

#[derive(Clone)]
pub struct Server {
    /// The minor version of Kubernetes, if not 34.
    pub minor_version: Option<u16>,
    pub outage: Option<Fault>,
    /// What admission answers to any write of a kind, or of a `Kind/name` that begins so.
    pub refusals: BTreeMap<String, Fault>,
    /// A webhook that puts this before the image of every container of a new pod.
    pub mirror: Option<String>,
    pub revision: u64,
    /// What every container has logged whose pod's name begins with the key.
    pub logs: BTreeMap<String, String>,
    /// By `Kind/name`.
    objects: BTreeMap<String, Arc<Value>>,
    /// What the charm last applied to each object, which stands for its `managedFields`.
    applied: BTreeMap<String, Arc<Value>>,
}

impl Default for Server {
    fn default() -> Self {
        let namespace = |name| {
            let metadata = json!({"name": name, "uid": format!("uid-of-{name}")});
            (
                format!("Namespace/{name}"),
                json!({"kind": "Namespace", "metadata": metadata}).into(),
            )
        };
        Self {
            minor_version: None,
            outage: None,
            refusals: BTreeMap::new(),
            mirror: None,
            revision: 0,
            logs: BTreeMap::new(),
            objects: ["default", "kube-system"].map(namespace).into(),
            applied: BTreeMap::new(),
        }
    }
}

impl Server {
    /// Whether there is a CRD for this kind of Calico's.
    pub fn serves(&self, plural: &str) -> bool {
        self.get(&format!("{CRD}{plural}.{GROUP}")).is_some()
    }

    fn lacks(&self, kind: Kind) -> bool {
        kind.api_version.starts_with(GROUP) && !self.serves(kind.plural)
    }

    /// Only a CRD can make a field other than the name one to select its objects by.
    fn check_fields(&self, query: &Query) -> Result<(), Fault> {
        let crd = self.get(&format!("{CRD}{}.{GROUP}", query.kind.plural));
        let field = query
            .fields
            .as_deref()
            .and_then(|term| term.split('=').next());
        let Some((crd, field)) = crd
            .zip(field)
            .filter(|_| query.kind.api_version.starts_with(GROUP))
        else {
            return Ok(());
        };
        match field == "metadata.name"
            || crd["spec"]["versions"][0]["selectableFields"][0]["jsonPath"] == format!(".{field}")
        {
            true => Ok(()),
            false => Err(Fault::Rejected(format!(
                "field label not supported: {field}"
            ))),
        }
    }

    pub fn starting_with<'a>(
        &'a self,
        start: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<Value>)> {
        self.objects
            .range(start.to_owned()..)
            .take_while(move |(path, _)| path.starts_with(start))
    }

    fn is_at(&self, path: &str, version: i64) -> bool {
        self.get(path)
            .is_some_and(|at| at["metadata"]["resourceVersion"] == json!(version.to_string()))
    }

    pub fn get(&self, path: &str) -> Option<Arc<Value>> {
        self.objects.get(path).cloned()
    }

    /// A token is void once its account has been deleted, even if another of that name is made.
    pub fn token_of(&self, account: &str) -> String {
        let account = self
            .get(&format!("ServiceAccount/{account}"))
            .unwrap_or_default();
        format!(
            "{ACCOUNT_TOKEN}{}.",
            account["metadata"]["uid"].as_str().unwrap_or_default()
        )
    }

    pub fn authenticate(&self, kubeconfig: &str) -> Result<(), Fault> {
        if kubeconfig.contains(TOKEN) || kubeconfig.contains(&self.token_of(super::cni::ACCOUNT)) {
            return Ok(());
        }
        Err(Fault::Refused(match kubeconfig.contains("token") {
            true => "Unauthorized".into(),
            false => "the kubeconfig is not valid YAML".into(),
        }))
    }

    pub fn admit(&self, path: &str) -> Result<(), Fault> {
        let namespace = path.split('/').next().and_then(|kind| kind.split_once('.'));
        if let Some((_, name)) =
            namespace.filter(|(_, name)| self.get(&format!("Namespace/{name}")).is_none())
        {
            return Err(Fault::Rejected(format!("namespaces {name:?} not found")));
        }
        let mut refusals = self.refusals.iter();
        let refusal = refusals.find(|(start, _)| path.starts_with(*start));
        refusal.map_or(Ok(()), |(_, fault)| Err(fault.clone()))
    }

    pub fn admit_pod(&self, path: &str, pod: &Value) -> Result<(), Fault> {
        if let Some(class) = pod["spec"]["priorityClassName"].as_str()
            && !class.starts_with("system-")
            && self.get(&format!("PriorityClass/{class}")).is_none()
        {
            return Err(Fault::Refused(format!(
                "no PriorityClass with name {class} was found"
            )));
        }
        match pod["spec"]["serviceAccountName"].as_str() {
            Some(name) if self.get(&format!("ServiceAccount/{name}")).is_none() => {
                Err(Fault::Refused(format!("serviceaccount {name:?} not found")))
            }
            _ => self.admit(path),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.objects.keys()
    }

    pub fn of_kind(&self, kind: &str) -> Vec<Arc<Value>> {
        let prefix = format!("{kind}/");
        let found = self.objects.iter().filter(|at| at.0.starts_with(&prefix));
        found.map(|(_, object)| object.clone()).collect()
    }

    /// One entry of a Secret.
    pub fn secret(&self, name: &str, key: &str) -> Option<String> {
        let secret = self.get(&format!("Secret/{name}"))?;
        String::from_utf8(ByteString::deserialize(&secret["data"][key]).ok()?.0).ok()
    }

    /// Creates the object if need be.
    pub fn merge(&mut self, path: &str, changes: &Value) {
        self.update(path, |object| merge::patch(object, changes));
    }

    /// An edit that changes nothing leaves the resource version alone.
    pub fn update(&mut self, path: &str, edit: impl FnOnce(&mut Value)) {
        let before = self.get(path).unwrap_or_default();
        let mut object = Value::clone(&before);
        edit(&mut object);
        if object == *before {
            return;
        }
        self.revision += 1;
        let (kind, name) = path.split_once('/').expect("a path is Kind/name");
        let generation = before["metadata"]["generation"].as_i64().unwrap_or(0)
            + i64::from(object["spec"] != before["spec"]);
        let (kind, namespace) = kind.split_once('.').unwrap_or((kind, ""));
        object["kind"] = kind.into();
        if !namespace.is_empty() {
            object["metadata"]["namespace"] = namespace.into();
        }
        let metadata = &mut object["metadata"];
        metadata["name"] = name.into();
        metadata["generation"] = generation.into();
        metadata["resourceVersion"] = self.revision.to_string().into();
        if before.is_null() {
            metadata["uid"] = format!("uid-{}", self.revision).into();
            // The age of any other object is each test's to give.
            if kind == "Node" || kind.starts_with(CUSTOM) {
                metadata["creationTimestamp"] = "2026-01-02T03:04:05Z".into();
            }
        }
        self.objects.insert(path.into(), object.into());
    }

    pub fn set_condition(&mut self, path: &str, condition: &Value) {
        self.update(path, |object| {
            let mut all = object["status"]["conditions"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            match all.iter_mut().find(|at| at["type"] == condition["type"]) {
                Some(old) => old.clone_from(condition),
                None => all.push(condition.clone()),
            }
            all.retain(|at| at["$patch"] != "delete");
            object["status"]["conditions"] = all.into();
        });
    }

    /// Puts an object back with the versions that it had.
    pub fn restore(&mut self, path: &str, object: &Value) {
        self.revision += 1;
        self.objects.insert(path.into(), object.clone().into());
    }

    pub fn delete(&mut self, path: &str) {
        if let Some(namespace) = path.strip_prefix("Namespace/") {
            let mut inside = Vec::from_iter(self.paths().cloned());
            inside.retain(|at| at.contains(&format!(".{namespace}/")));
            inside.iter().for_each(|at| self.delete(at));
        }
        if let Some(crd) = self.get(path).filter(|_| path.starts_with(CRD)) {
            let kind = format!(
                "{CUSTOM}{}",
                crd["spec"]["names"]["kind"].as_str().unwrap_or_default()
            );
            self.objects
                .retain(|at, _| at.split(['.', '/']).next() != Some(&kind));
        }
        self.applied.remove(path);
        self.revision += u64::from(self.objects.remove(path).is_some());
    }

    pub(super) fn apply(&mut self, path: &str, body: &Value) -> Result<bool, Fault> {
        let live = self.get(path).unwrap_or_default();
        let fixed = &live["spec"]["selector"];
        if live["spec"]["template"].is_object() && *fixed != body["spec"]["selector"] {
            let message = format!("{path} is invalid: spec.selector: field is immutable");
            return Err(Fault::Rejected(message));
        }
        let before = self.applied.insert(path.into(), body.clone().into());
        self.update(path, |object| {
            merge::apply(object, &before.unwrap_or_default(), body);
        });
        Ok(true)
    }

    fn patch(&mut self, path: &str, changes: &Value) -> bool {
        let expected = &changes["metadata"]["resourceVersion"];
        let is_current = self
            .get(path)
            .is_some_and(|at| expected.is_null() || *expected == at["metadata"]["resourceVersion"]);
        if is_current {
            self.merge(path, changes);
        }
        is_current
    }
}

/// Equality, order and existence, which is all that the stand-in knows of selectors.
fn selects<'a>(selector: Option<&str>, value_of: impl Fn(&str) -> &'a Value) -> bool {
    let mut terms = selector
        .unwrap_or("")
        .split(',')
        .filter(|at| !at.is_empty());
    terms.all(|term| {
        assert!(
            !term.contains(' '),
            "the stand-in lacks the selector {term}"
        );
        let number = |key| {
            value_of(key)
                .as_str()
                .and_then(|text| text.parse::<i64>().ok())
        };
        if let Some((key, value)) = term.split_once('>') {
            number(key).is_some_and(|found| found > value.parse().unwrap())
        } else if let Some((key, value)) = term.split_once('<') {
            number(key).is_some_and(|found| found < value.parse().unwrap())
        } else if let Some((key, value)) = term.split_once("!=") {
            value_of(key) != value
        } else if let Some((key, value)) = term.split_once('=') {
            value_of(key) == value.trim_start_matches('=')
        } else {
            value_of(term.trim_start_matches('!')).is_null() == term.starts_with('!')
        }
    })
}

fn name_of(kind: Kind) -> String {
    let start = if kind.api_version.starts_with(GROUP) {
        CUSTOM
    } else {
        ""
    };
    format!("{start}{}", kind.name)
}

fn path_of(id: &ObjectId) -> String {
    match id.namespace.as_deref() {
        None | Some("kube-system") => format!("{}/{}", name_of(id.kind), id.name),
        Some(other) => format!("{}.{other}/{}", name_of(id.kind), id.name),
    }
}

impl Run {
    fn page(&self, query: &Query, from: Option<&str>, size: usize) -> Option<String> {
        record(|| {
            let filters = json!([
                query.namespace,
                query.labels,
                query.fields,
                query.is_cached,
                from
            ]);
            format!("read kubernetes list {} = {filters}", query.kind.name)
        });
        let api = &self.model.state().api;
        if api.lacks(query.kind) {
            return None;
        }
        assert!(
            query.at.is_none_or(|at| at as u64 == api.revision),
            "the stand-in keeps no history"
        );
        let name = |object: &Value| {
            let [namespace, name] =
                ["namespace", "name"].map(|field| object["metadata"][field].as_str());
            let namespace = namespace.filter(|name| *name != "kube-system");
            Some(Vec::from_iter(namespace.into_iter().chain(name)).join("/"))
        };
        let kind = name_of(query.kind);
        let mut all = match query.namespace.as_deref() {
            None | Some("kube-system") => api.of_kind(&kind),
            Some(namespace) => api.of_kind(&format!("{kind}.{namespace}")),
        };
        if query.namespace.is_none() {
            all.extend(
                api.starting_with(&format!("{kind}."))
                    .map(|(_, object)| object.clone()),
            );
        }
        all.sort_by_key(|object| name(object));
        let mut found = all.iter().filter(|object| {
            let field = |path: &str| path.split('.').fold(&***object, |at, part| &at[part]);
            name(object).as_deref() > from
                && selects(query.labels.as_deref(), |key| {
                    &object["metadata"]["labels"][key]
                })
                && selects(query.fields.as_deref(), field)
        });
        let limit = if query.is_cached {
            usize::MAX
        } else {
            size.min(query.limit)
        };
        let page = Vec::from_iter(found.by_ref().take(limit));
        let next = json!(found.next().and(page.last()).and_then(|at| name(at)));
        let items = Vec::from_iter(page.iter().map(|at| at.to_string())).join(",");
        Some(format!(
            r#"{{"metadata":{{"continue":{next},"resourceVersion":"{}"}},"items":[{items}]}}"#,
            api.revision
        ))
    }

    fn reach_api(&self) -> Result<(), Fault> {
        self.send_request("api")?;
        fail_during(&self.model.state().api.outage)
    }
}

impl ApiServer for Run {
    fn minor_version(&self) -> Result<u16, Fault> {
        record(|| "read kubernetes version".into());
        self.reach_api()?;
        Ok(self.model.state().api.minor_version.unwrap_or(34))
    }

    fn get(&self, id: &ObjectId) -> Result<Option<Value>, Fault> {
        record(|| format!("read kubernetes {}", path_of(id)));
        self.reach_api()?;
        if id.kind.name == "Lease" {
            return Ok(self.model.state().heartbeat_of(&id.name));
        }
        let object = self.model.state().api.get(&path_of(id));
        Ok(object.map(Arc::unwrap_or_clone))
    }

    fn list(&self, query: &Query, from: Option<&str>) -> Result<Option<String>, Fault> {
        self.reach_api()?;
        self.model.state().api.check_fields(query)?;
        Ok(self.page(query, from, PAGE))
    }

    /// They take the time of one.
    fn list_side_by_side(&self, queries: &[Query]) -> Pages {
        let page = |query| self.page(query, None, usize::MAX);
        let (run, pages) = (self.clone(), Vec::from_iter(queries.iter().map(page)));
        let checked = queries
            .iter()
            .try_for_each(|query| self.model.state().api.check_fields(query));
        Box::new(move || run.reach_api().and(checked).map(|()| pages))
    }

    fn log_tail(&self, pod: &ObjectId, container: &str, previous: bool) -> Option<String> {
        record(|| {
            format!(
                "read kubernetes log {} = {container} {previous}",
                path_of(pod)
            )
        });
        self.reach_api().ok()?;
        let state = self.model.state();
        let mut logs = state.api.logs.iter();
        logs.find(|(start, _)| pod.name.starts_with(*start))
            .map(|(_, log)| log.clone())
    }

    fn new_token(&self, account: &ObjectId, _: Duration) -> Result<Secret, Fault> {
        record(|| format!("read kubernetes token of {}", path_of(account)));
        self.reach_api()?;
        Ok(Secret::new(self.model.state().api.token_of(&account.name)))
    }

    fn try_create(&self, object: &Object) -> Result<(), Fault> {
        let path = path_of(&object.id);
        record(|| format!("read kubernetes dry run of {path}"));
        self.reach_api()?;
        self.model.state().api.admit_pod(&path, &object.body)
    }

    fn change(&self, change: &Change) -> Result<bool, Fault> {
        self.change_side_by_side(std::slice::from_ref(change))
    }

    /// They take the time of one.
    fn change_side_by_side(&self, changes: &[Change]) -> Result<bool, Fault> {
        let reached = self.reach_api();
        let make = |change| self.make(change, reached.clone());
        let mut answers = self
            .send_together(|| Vec::from_iter(changes.iter().map(make)))
            .into_iter();
        answers.try_fold(true, |all, made| Ok(made? && all))
    }
}

impl Run {
    fn make(&self, change: &Change, reached: Result<(), Fault>) -> Result<bool, Fault> {
        let path = &path_of(change.id());
        record(|| match change {
            Change::Apply(object) => format!("kubernetes apply {path} = {}", object.body),
            Change::Mark(object) => format!("kubernetes mark {path} = {}", object.body),
            Change::Patch(_, changes) => format!("kubernetes patch {path} = {changes}"),
            Change::SetCondition(_, condition) => {
                format!("kubernetes condition {path} = {condition}")
            }
            Change::Delete(_) => format!("kubernetes delete {path}"),
            Change::Create(object) => format!("kubernetes create {path} = {}", object.body),
            Change::Replace(_, at, fields) => {
                format!("kubernetes replace {path} = if at {at}: {}", json!(fields))
            }
            Change::DeleteAt(_, at) => format!("kubernetes delete {path} = if at {at}"),
        });
        reached?;
        if matches!(change, Change::Create(_)) && self.model.state().api.lacks(change.id().kind) {
            return Err(Fault::Rejected(
                "the server could not find the requested resource".into(),
            ));
        } else if !matches!(change, Change::Delete(_) | Change::DeleteAt(..)) {
            self.model.state().api.admit(path)?;
        }
        let answer = match change {
            Change::Apply(object) => self.perform(Effect::Apply(path.clone()), |state| {
                state.api.apply(path, &object.body)
            }),
            Change::Create(object) => self.perform(Effect::Apply(path.clone()), |state| {
                let is_new = state.api.get(path).is_none();
                is_new.then(|| state.api.merge(path, &object.body));
                Ok(is_new)
            }),
            Change::Replace(_, version, fields) => {
                self.perform(Effect::Patch(path.clone()), |state| {
                    let replace = |object: &mut Value| {
                        for (pointer, value) in fields {
                            *pointer
                                .split('/')
                                .skip(1)
                                .fold(&mut *object, |at, name| &mut at[name]) = value.clone();
                        }
                    };
                    Ok(state
                        .api
                        .is_at(path, *version)
                        .then(|| state.api.update(path, replace))
                        .is_some())
                })
            }
            Change::DeleteAt(_, version) => self.perform(Effect::Delete(path.clone()), |state| {
                Ok(state
                    .api
                    .is_at(path, *version)
                    .then(|| state.api.delete(path))
                    .is_some())
            }),
            Change::Mark(object) => self.perform(Effect::Patch(path.clone()), |state| {
                Ok(state.api.patch(path, &object.body))
            }),
            Change::Patch(_, changes) => self.perform(Effect::Patch(path.clone()), |state| {
                Ok(state.api.patch(path, changes))
            }),
            Change::SetCondition(_, condition) => {
                self.perform(Effect::Patch(path.clone()), |state| {
                    state.api.set_condition(path, condition);
                    Ok(true)
                })
            }
            Change::Delete(_) => self.perform(Effect::Delete(path.clone()), |state| {
                if path.starts_with("Pod/") {
                    let leaving = json!({"metadata": {"deletionTimestamp": state.now}});
                    state.api.patch(path, &leaving);
                } else {
                    state.api.delete(path);
                }
                Ok(true)
            }),
        };
        answer.ok_or_else(lost_answer)?
    }
}

pub fn ready_condition(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}
