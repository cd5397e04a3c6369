//! Keeps the answers up to date during a hook, and saves the calls whose answers cannot have changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::{Answers, name_of};
use crate::juju::leader_data::PEER_ENDPOINT;
use crate::juju::{
    Address, Bag, Juju, Owner, RelationId, Result, Status, Subject, UnitName, Values,
};
use crate::secret::Secret;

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
        let kept = kept.map_err(|error| error.cause.clone());
        self.answers
            .borrow_mut()
            .edit_secrets(|all| drop(all.insert(uri.into(), kept)));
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
