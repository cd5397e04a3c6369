//! What Juju last told this unit, kept so that health can be checked between hooks.

mod recorder;

pub use recorder::Recorder;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    Address, Bag, Error, Juju, Owner, RelationId, Result, Status, Subject, UnitName, Values,
};
use crate::secret::Secret;

/// A secret's, or why Juju did not give them.
type Contents = std::result::Result<Bag, String>;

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
    /// The first of the secrets, by URI. The format had room for only one at first.
    secret: Option<(String, Contents)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    more_secrets: BTreeMap<String, Contents>,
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

    pub fn forget_bags(&mut self, endpoint: &str) {
        let relations = self.relations.get_mut(endpoint).into_iter();
        relations
            .flat_map(BTreeMap::values_mut)
            .for_each(|relation| relation.bags.clear());
    }

    pub fn forget_secrets_other_than(&mut self, uris: &[String]) {
        self.edit_secrets(|all| all.retain(|uri, _| uris.contains(uri)));
    }

    fn edit_secrets(&mut self, edit: impl FnOnce(&mut BTreeMap<String, Contents>)) {
        self.more_secrets.extend(self.secret.take());
        edit(&mut self.more_secrets);
        self.secret = self.more_secrets.pop_first();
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
        let first = self.secret.as_ref().filter(|(known, _)| known == uri);
        let known = first
            .map(|(_, contents)| contents)
            .or(self.more_secrets.get(uri));
        let contents = recall(tool, known)?.map_err(|cause| Error { tool, cause })?;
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
