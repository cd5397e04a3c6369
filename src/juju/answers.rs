//! What Juju last told this unit, kept so that health can be checked between hooks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::leader_data::PEER_ENDPOINT;
use super::{
    Address, Bag, Error, Juju, Owner, RelationId, Result, Status, Subject, UnitName, Values,
};
use crate::secret::Secret;

/// Answers as Juju last did, and takes no writes. It holds etcd's key, and so has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Answers {
    is_leader: Option<bool>,
    leader_settings: Option<Bag>,
    options: Option<Values>,
    /// By endpoint and number.
    relations: BTreeMap<String, BTreeMap<u64, Relation>>,
    goal_endpoints: Option<BTreeSet<String>>,
    application_units: Option<Vec<UnitName>>,
    bindings: BTreeMap<String, Vec<Address>>,
    /// The last one that was asked for, by URI.
    secret: Option<(String, std::result::Result<Bag, String>)>,
    /// Only the failures: the path of a resource that was fetched is in the flag store.
    resource_failures: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Relation {
    application: Option<String>,
    units: Option<Vec<UnitName>>,
    bags: BTreeMap<String, Bag>,
}

impl Answers {
    pub fn forget(&mut self, id: &RelationId) {
        if let Some(relations) = self.relations.get_mut(&id.endpoint) {
            relations.remove(&id.number);
        }
    }

    /// Drops the secret's contents, unless it is the one at `uri`.
    pub fn forget_secret_other_than(&mut self, uri: Option<&str>) {
        self.secret
            .take_if(|(known, _)| Some(known.as_str()) != uri);
    }

    fn relation(&self, id: &RelationId) -> Option<&Relation> {
        self.relations.get(&id.endpoint)?.get(&id.number)
    }

    fn relation_mut(&mut self, id: &RelationId) -> &mut Relation {
        let relations = self.relations.entry(id.endpoint.clone()).or_default();
        relations.entry(id.number).or_default()
    }
}

fn name_of(owner: Owner<'_>) -> String {
    match owner {
        Owner::Unit(unit) => unit.to_string(),
        Owner::Application(name) => name.into(),
    }
}

fn needs_a_hook(tool: &'static str) -> Error {
    Error {
        tool,
        cause: "it works only in a hook".into(),
    }
}

fn recall<T: Clone>(tool: &'static str, answer: Option<&T>) -> Result<T> {
    answer.cloned().ok_or_else(|| needs_a_hook(tool))
}

impl Juju for Answers {
    fn is_leader(&self) -> Result<bool> {
        recall("is-leader", self.is_leader.as_ref())
    }

    fn leader_get(&self) -> Result<Bag> {
        recall("leader-get", self.leader_settings.as_ref())
    }

    fn config_get(&self) -> Result<Values> {
        recall("config-get", self.options.as_ref())
    }

    fn relation_ids(&self, endpoint: &str) -> Result<Vec<RelationId>> {
        let relations = self
            .relations
            .get(endpoint)
            .ok_or_else(|| needs_a_hook("relation-ids"))?;
        let id = |&number| RelationId {
            number,
            endpoint: endpoint.into(),
        };
        Ok(relations.keys().map(id).collect())
    }

    fn relation_list(&self, id: &RelationId) -> Result<Vec<UnitName>> {
        let units = self.relation(id).and_then(|known| known.units.as_ref());
        recall("relation-list", units)
    }

    fn relation_get(&self, id: &RelationId, owner: Owner<'_>) -> Result<Bag> {
        let bags = self.relation(id).map(|known| &known.bags);
        recall(
            "relation-get",
            bags.and_then(|all| all.get(&name_of(owner))),
        )
    }

    fn relation_app(&self, id: &RelationId) -> Result<String> {
        let known = self
            .relation(id)
            .and_then(|known| known.application.as_ref());
        recall("relation-list", known)
    }

    fn goal_state(&self) -> Result<BTreeSet<String>> {
        recall("goal-state", self.goal_endpoints.as_ref())
    }

    fn application_units(&self) -> Result<Vec<UnitName>> {
        recall("status-get", self.application_units.as_ref())
    }

    fn network_get(&self, endpoint: &str) -> Result<Vec<Address>> {
        recall("network-get", self.bindings.get(endpoint))
    }

    fn resource_get(&self, name: &str) -> Result<Option<PathBuf>> {
        let tool = "resource-get";
        Err(Error {
            tool,
            cause: recall(tool, self.resource_failures.get(name))?,
        })
    }

    fn secret_get(&self, uri: &str) -> Result<BTreeMap<String, Secret>> {
        let tool = "secret-get";
        let known = self.secret.as_ref().filter(|(known, _)| known == uri);
        let contents = recall(tool, known)?
            .1
            .map_err(|cause| Error { tool, cause })?;
        Ok(contents
            .into_iter()
            .map(|(key, value)| (key, Secret::new(value)))
            .collect())
    }

    fn leader_set(&self, _: &Bag) -> Result<()> {
        Err(needs_a_hook("leader-set"))
    }

    fn relation_set(&self, _: &RelationId, _: Owner<'_>, _: &Bag) -> Result<()> {
        Err(needs_a_hook("relation-set"))
    }

    fn status_set(&self, _: Subject, _: &Status) -> Result<()> {
        Err(needs_a_hook("status-set"))
    }

    fn application_version_set(&self, _: &str) -> Result<()> {
        Err(needs_a_hook("application-version-set"))
    }

    fn action_get(&self) -> Result<Values> {
        Err(needs_a_hook("action-get"))
    }

    fn action_set(&self, _: &Bag) -> Result<()> {
        Err(needs_a_hook("action-set"))
    }

    fn action_fail(&self, _: &str) -> Result<()> {
        Err(needs_a_hook("action-fail"))
    }
}

/// Passes every call on to Juju, and keeps the answers up to date.
///
/// It starts from the last hook's answers, so that a hook which asks less changes nothing.
pub struct Recorder {
    juju: Box<dyn Juju>,
    answers: RefCell<Answers>,
    /// The bags that this hook has written. Juju drops that if the hook is killed, and does not run
    /// the timer's again. So the earlier answer stays, until a later hook reads the write back.
    uncommitted: RefCell<BTreeSet<(RelationId, String)>>,
    /// While it is set, the earlier answers stand for what Juju runs a hook about, except this one.
    recalls_all_but: Option<Question>,
}

/// What Juju runs a hook about when its answer changes.
#[derive(Clone, PartialEq)]
enum Question {
    Bag(RelationId, String),
    Bindings,
    Relations,
}

impl Recorder {
    pub fn new(juju: Box<dyn Juju>, earlier: Answers) -> Self {
        Self {
            juju,
            answers: earlier.into(),
            uncommitted: RefCell::default(),
            recalls_all_but: None,
        }
    }

    pub fn answers_mut(&mut self) -> &mut Answers {
        self.answers.get_mut()
    }

    /// An operator can have Juju skip a hook, so each `turn` picks one answer to ask for even so.
    pub fn begin_recalling(&mut self, turn: usize) {
        let mut questions = vec![Question::Bindings];
        for (endpoint, relations) in &self.answers.get_mut().relations {
            for (&number, relation) in relations.iter().filter(|_| endpoint != PEER_ENDPOINT) {
                let id = || RelationId {
                    number,
                    endpoint: endpoint.clone(),
                };
                questions.extend(
                    relation
                        .bags
                        .keys()
                        .map(|owner| Question::Bag(id(), owner.clone())),
                );
            }
        }
        self.recalls_all_but = questions.get(turn % questions.len()).cloned();
    }

    pub fn stop_recalling(&mut self) {
        self.recalls_all_but = None;
    }

    fn recall<T>(&self, question: Question, ask: impl FnOnce(&Answers) -> Result<T>) -> Option<T> {
        let recalls = *self.recalls_all_but.as_ref()? != question;
        recalls.then(|| ask(&self.answers.borrow()).ok())?
    }

    fn record<T>(&self, answer: Result<T>, keep: impl FnOnce(&mut Answers, &T)) -> Result<T> {
        answer.inspect(|answer| keep(&mut self.answers.borrow_mut(), answer))
    }
}

impl Juju for Recorder {
    fn is_leader(&self) -> Result<bool> {
        self.record(self.juju.is_leader(), |all, answer| {
            all.is_leader = Some(*answer)
        })
    }

    fn leader_get(&self) -> Result<Bag> {
        self.record(self.juju.leader_get(), |all, answer| {
            all.leader_settings = Some(answer.clone())
        })
    }

    fn leader_set(&self, changes: &Bag) -> Result<()> {
        self.record(self.juju.leader_set(changes), |all, ()| {
            if let Some(settings) = &mut all.leader_settings {
                settings.extend(changes.clone());
                settings.retain(|_, value| !value.is_empty());
            }
        })
    }

    fn config_get(&self) -> Result<Values> {
        self.record(self.juju.config_get(), |all, answer| {
            all.options = Some(answer.clone())
        })
    }

    fn relation_ids(&self, endpoint: &str) -> Result<Vec<RelationId>> {
        if let Some(known) = self.recall(Question::Relations, |all| all.relation_ids(endpoint)) {
            return Ok(known);
        }
        self.record(self.juju.relation_ids(endpoint), |all, ids| {
            let relations = all.relations.entry(endpoint.into()).or_default();
            let kept =
                |id: &RelationId| (id.number, relations.remove(&id.number).unwrap_or_default());
            *relations = ids.iter().map(kept).collect();
        })
    }

    fn relation_list(&self, id: &RelationId) -> Result<Vec<UnitName>> {
        // The hooks for a peer that joins return at once.
        if id.endpoint != PEER_ENDPOINT
            && let Some(known) = self.recall(Question::Relations, |all| all.relation_list(id))
        {
            return Ok(known);
        }
        self.record(self.juju.relation_list(id), |all, units| {
            let relation = all.relation_mut(id);
            let earlier = relation.units.replace(units.clone()).unwrap_or_default();
            let has_left = |unit: &UnitName| earlier.contains(unit) && !units.contains(unit);
            relation
                .bags
                .retain(|owner, _| !owner.parse().is_ok_and(|unit| has_left(&unit)));
        })
    }

    fn relation_get(&self, id: &RelationId, owner: Owner<'_>) -> Result<Bag> {
        // On Juju 4 the application's bag is leader-data, which is always read anew.
        if matches!(owner, Owner::Unit(_))
            && let Some(known) = self.recall(Question::Bag(id.clone(), name_of(owner)), |all| {
                all.relation_get(id, owner)
            })
        {
            return Ok(known);
        }
        self.record(self.juju.relation_get(id, owner), |all, bag| {
            if !self
                .uncommitted
                .borrow()
                .contains(&(id.clone(), name_of(owner)))
            {
                all.relation_mut(id)
                    .bags
                    .insert(name_of(owner), bag.clone());
            }
        })
    }

    fn relation_set(&self, id: &RelationId, owner: Owner<'_>, changes: &Bag) -> Result<()> {
        self.uncommitted
            .borrow_mut()
            .insert((id.clone(), name_of(owner)));
        self.juju.relation_set(id, owner, changes)
    }

    fn relation_app(&self, id: &RelationId) -> Result<String> {
        if let Some(known) = self.recall(Question::Relations, |all| all.relation_app(id)) {
            return Ok(known);
        }
        self.record(self.juju.relation_app(id), |all, answer| {
            all.relation_mut(id).application = Some(answer.clone())
        })
    }

    fn goal_state(&self) -> Result<BTreeSet<String>> {
        self.record(self.juju.goal_state(), |all, answer| {
            all.goal_endpoints = Some(answer.clone())
        })
    }

    fn application_units(&self) -> Result<Vec<UnitName>> {
        self.record(self.juju.application_units(), |all, answer| {
            all.application_units = Some(answer.clone())
        })
    }

    fn network_get(&self, endpoint: &str) -> Result<Vec<Address>> {
        if let Some(known) = self.recall(Question::Bindings, |all| all.network_get(endpoint)) {
            return Ok(known);
        }
        self.record(self.juju.network_get(endpoint), |all, addresses| {
            all.bindings.insert(endpoint.into(), addresses.clone());
        })
    }

    fn resource_get(&self, name: &str) -> Result<Option<PathBuf>> {
        let answer = self.juju.resource_get(name);
        let failures = &mut self.answers.borrow_mut().resource_failures;
        match &answer {
            Ok(_) => failures.remove(name),
            Err(error) => failures.insert(name.into(), error.cause.clone()),
        };
        answer
    }

    fn secret_get(&self, uri: &str) -> Result<BTreeMap<String, Secret>> {
        let answer = self.juju.secret_get(uri);
        let exposed = |(key, value): (&String, &Secret)| (key.clone(), value.expose().into());
        let kept = answer
            .as_ref()
            .map(|contents| contents.iter().map(exposed).collect());
        self.answers.borrow_mut().secret =
            Some((uri.into(), kept.map_err(|error| error.cause.clone())));
        answer
    }

    fn status_set(&self, subject: Subject, status: &Status) -> Result<()> {
        self.juju.status_set(subject, status)
    }

    fn application_version_set(&self, version: &str) -> Result<()> {
        self.juju.application_version_set(version)
    }

    fn action_get(&self) -> Result<Values> {
        self.juju.action_get()
    }

    fn action_set(&self, results: &Bag) -> Result<()> {
        self.juju.action_set(results)
    }

    fn action_fail(&self, message: &str) -> Result<()> {
        self.juju.action_fail(message)
    }
}
