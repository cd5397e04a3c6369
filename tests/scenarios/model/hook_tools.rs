//! Stand-ins for the hook tools, with Juju's refusals.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use calico_charm::juju::{
    Address, Bag, Error, Juju, Owner, RelationId, Result, Status, Subject, UnitName, Values,
};
use calico_charm::secret::Secret;
use serde_json::json;

use super::effect::{Effect, Run};
use super::juju::{APPLICATION, merge_into, unit_name};
use super::recording::record;

fn require(holds: bool, tool: &'static str, cause: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| refusal(tool, cause))
}

fn refusal(tool: &'static str, cause: &str) -> Error {
    Error {
        tool,
        cause: cause.into(),
    }
}

fn lost(tool: &'static str) -> Error {
    refusal(tool, "connection is shut down")
}

fn name_of(owner: Owner<'_>) -> String {
    match owner {
        Owner::Unit(unit) => unit.to_string(),
        Owner::Application(name) => name.into(),
    }
}

fn is_result_key(key: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    key.split('.').all(|part| {
        !["", "stdout", "stderr"].contains(&part)
            && part.chars().all(is_plain)
            && part.trim_matches('-') == part
    })
}

impl Run {
    pub(super) fn leads(&self) -> bool {
        let leads = self.model.state().juju.leader == Some(self.unit);
        self.deposed.set(self.deposed.get() || !leads);
        !self.deposed.get()
    }

    fn require_before_juju_4(&self, tool: &'static str) -> Result<()> {
        let cause = "No such file or directory (os error 2)";
        require(self.context.juju_major < 4, tool, cause)
    }

    fn members(&self, relation: &RelationId) -> Option<BTreeMap<String, Bag>> {
        let state = self.model.state();
        let view = &state.juju.agents[&self.unit].view;
        view.get(&relation.number).cloned()
    }

    fn require_action(&self, tool: &'static str) -> Result<()> {
        require(self.params.is_some(), tool, "not running an action")
    }
}

impl Juju for Run {
    fn is_leader(&self) -> Result<bool> {
        record(|| "read juju is-leader".into());
        Ok(self.leads())
    }

    fn leader_get(&self) -> Result<Bag> {
        record(|| "read juju leader-get".into());
        self.require_before_juju_4("leader-get")?;
        Ok(self.model.state().juju.leader_settings.clone())
    }

    fn leader_set(&self, changes: &Bag) -> Result<()> {
        record(|| format!("juju leader-set = {}", json!(changes)));
        self.require_before_juju_4("leader-set")?;
        let cause = "cannot write leadership settings: cannot write settings: not the leader";
        require(self.leads(), "leader-set", cause)?;
        self.perform(Effect::LeaderSet(changes.clone()), |state| {
            state.juju.leader_set(changes);
        })
        .ok_or_else(|| lost("leader-set"))
    }

    fn config_get(&self) -> Result<Values> {
        record(|| "read juju config-get".into());
        Ok(self.config.clone())
    }

    fn relation_ids(&self, endpoint: &str) -> Result<Vec<RelationId>> {
        record(|| format!("read juju relation-ids {endpoint}"));
        let state = self.model.state();
        let known = state.juju.agents[&self.unit].view.keys();
        Ok(known
            .filter(|number| state.juju.relations[number].endpoint == endpoint)
            .map(|&number| RelationId {
                number,
                endpoint: endpoint.into(),
            })
            .collect())
    }

    fn relation_list(&self, relation: &RelationId) -> Result<Vec<UnitName>> {
        record(|| format!("read juju relation-list {relation}"));
        let members = self.members(relation).unwrap_or_default();
        let mut names: Vec<UnitName> = members.keys().map(|at| at.parse().unwrap()).collect();
        names.sort();
        Ok(names)
    }

    fn relation_app(&self, relation: &RelationId) -> Result<String> {
        record(|| format!("read juju relation-list --app {relation}"));
        let name = |_| {
            self.model.state().juju.relations[&relation.number]
                .application
                .clone()
        };
        Ok(self.members(relation).map(name).unwrap_or_default())
    }

    fn relation_get(&self, relation: &RelationId, owner: Owner<'_>) -> Result<Bag> {
        record(|| format!("read juju relation-get {relation} {}", name_of(owner)));
        let Some(mut members) = self.members(relation) else {
            return Ok(Bag::new());
        };
        let owner = name_of(owner);
        let live = || self.model.state().juju.bag(relation.number, &owner);
        let mut bag = members.remove(&owner).unwrap_or_else(live);
        if let Some(pending) = self.buffered.borrow().get(&(relation.number, owner)) {
            merge_into(&mut bag, pending);
        }
        Ok(bag)
    }

    fn relation_set(&self, relation: &RelationId, owner: Owner<'_>, changes: &Bag) -> Result<()> {
        record(|| {
            format!(
                "juju relation-set {relation} {} = {}",
                name_of(owner),
                json!(changes)
            )
        });
        let tool = "relation-set";
        require(self.members(relation).is_some(), tool, "relation not found")?;
        let is_in = self.model.state().juju.is_in(self.unit, relation.number);
        require(
            is_in,
            tool,
            "cannot read relation settings: relation unit not found",
        )?;
        let owner = match owner {
            Owner::Unit(_) => unit_name(self.unit),
            Owner::Application(_) => {
                require(self.leads(), tool, "cannot write relation settings")?;
                APPLICATION.into()
            }
        };
        self.perform(
            Effect::RelationSet(relation.number, changes.clone()),
            |_| {
                let mut buffered = self.buffered.borrow_mut();
                let pending = buffered.entry((relation.number, owner)).or_default();
                pending.extend(changes.clone());
            },
        )
        .ok_or_else(|| lost(tool))
    }

    fn goal_state(&self) -> Result<BTreeSet<String>> {
        record(|| "read juju goal-state".into());
        let state = self.model.state();
        let relations = state.juju.relations.values();
        let related = relations.filter(|it| it.endpoint == "cni" || !it.members.is_empty());
        Ok(related.map(|it| it.endpoint.into()).collect())
    }

    fn application_units(&self) -> Result<Vec<UnitName>> {
        record(|| "read juju status-get --application".into());
        require(self.leads(), "status-get", "this unit is not the leader")?;
        let state = self.model.state();
        let units = state.juju.agents.keys();
        Ok(units
            .map(|unit| unit_name(*unit).parse().unwrap())
            .collect())
    }

    fn network_get(&self, endpoint: &str) -> Result<Vec<Address>> {
        record(|| format!("read juju network-get {endpoint}"));
        let (tunnel, bound) = self.on_machine(|it| {
            (
                it.tunnel,
                it.known_to_juju.as_ref().unwrap_or(&it.addresses).clone(),
            )
        });
        let address = |(interface, at): (&str, ipnet::IpNet)| Address {
            interface: interface.into(),
            ip: at.addr(),
            subnet: Some(at.trunc()),
        };
        let bound = bound.into_iter().map(|at| ("eth0", at));
        Ok(tunnel.into_iter().chain(bound).map(address).collect())
    }

    /// Downloads only what differs from the copy that is there.
    fn resource_get(&self, name: &str) -> Result<Option<PathBuf>> {
        record(|| format!("read juju resource-get {name}"));
        let mut state = self.model.edit();
        let Some(contents) = state.juju.resources.get(name).cloned() else {
            return Ok(None);
        };
        let path = format!("/var/lib/juju/resources/{name}/archive.tar.gz");
        let machine = state.machine(self.unit);
        if machine.file(&path).is_none_or(|at| at.contents != contents) {
            machine.put(&path, &contents, 0o644);
        }
        Ok(Some(path.into()))
    }

    fn secret_get(&self, uri: &str) -> Result<BTreeMap<String, Secret>> {
        record(|| format!("read juju secret-get {uri}"));
        let cause = "No such file or directory (os error 2)";
        require(self.context.juju_major >= 3, "secret-get", cause)?;
        let juju = &mut self.model.edit().juju;
        let contents = juju
            .secrets
            .get(uri)
            .filter(|_| !juju.ungranted.contains(uri))
            .cloned();
        let contents = contents.ok_or_else(|| refusal("secret-get", "permission denied"))?;
        juju.agents
            .get_mut(&self.unit)
            .unwrap()
            .secrets
            .insert(uri.into());
        let hide = |(key, value)| (key, Secret::new(value));
        Ok(contents.into_iter().map(hide).collect())
    }

    fn status_set(&self, subject: Subject, status: &Status) -> Result<()> {
        record(|| match subject {
            Subject::Unit => format!("status of unit {}: {status}", self.unit),
            Subject::Application => format!("status of application: {status}"),
        });
        let allowed = subject == Subject::Unit || self.leads();
        require(allowed, "status-set", "this unit is not the leader")?;
        self.perform(Effect::Status(subject, status.clone()), |state| {
            let slot = match subject {
                Subject::Unit => &mut state.juju.agents.get_mut(&self.unit).unwrap().status,
                Subject::Application => &mut state.juju.status,
            };
            *slot = Some(status.clone());
        })
        .ok_or_else(|| lost("status-set"))
    }

    fn application_version_set(&self, version: &str) -> Result<()> {
        record(|| format!("juju application-version-set {version}"));
        self.perform(Effect::WorkloadVersion(version.into()), |state| {
            state.juju.workload_version = Some(version.into());
        })
        .ok_or_else(|| lost("application-version-set"))
    }

    fn action_get(&self) -> Result<Values> {
        record(|| "read juju action-get".into());
        self.require_action("action-get")?;
        Ok(self.params.clone().unwrap_or_default())
    }

    fn action_set(&self, results: &Bag) -> Result<()> {
        record(|| format!("juju action-set = {}", json!(results)));
        self.require_action("action-set")?;
        for key in results.keys() {
            let cause = format!("key {key:?} must start and end with lowercase alphanumeric");
            require(is_result_key(key), "action-set", &cause)?;
        }
        self.result.borrow_mut().values.extend(results.clone());
        Ok(())
    }

    fn action_fail(&self, message: &str) -> Result<()> {
        record(|| format!("juju action-fail {message}"));
        self.require_action("action-fail")?;
        self.result.borrow_mut().failure = Some(message.into());
        Ok(())
    }
}
