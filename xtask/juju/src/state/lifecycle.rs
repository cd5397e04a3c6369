//! What follows from a change without any hook: units enter relations, subordinates come and go, the dead are
//! removed, and an application without a leader gets one.

use std::collections::BTreeSet;

use super::{Agent, Relation, RelationView, Side, State, Unit, app_of};
use crate::charm::{Endpoint, Role};
use crate::{Bag, MachineId, RelationId, Status, Version, Workload};

impl State {
    pub fn reconcile(&mut self) {
        self.spread_death();
        self.leave_relations();
        self.remove_the_dead();
        self.enter_relations();
        self.add_subordinates();
        self.elect_leaders();
    }

    pub fn add_unit(
        &mut self,
        app: &str,
        machine: Option<MachineId>,
        principal: Option<String>,
    ) -> String {
        let number = self.next_number(&format!("application-{app}"));
        let name = format!("{app}/{number}");
        let status = if self.has_charm(app) {
            Status::now(Workload::Waiting, "agent initialising")
        } else {
            Status::now(Workload::Active, "")
        };
        self.note_status(&name, status.clone());
        let unit = Unit {
            name: name.clone(),
            number,
            machine,
            principal,
            dying: false,
            is_lost: false,
            status,
            workload_version: String::new(),
            charm_state: Bag::new(),
            ports: BTreeSet::new(),
            agent: Agent::default(),
        };
        self.units.insert(name.clone(), unit);
        name
    }

    pub fn add_relation(&mut self, sides: Vec<Side>) -> RelationId {
        let id = self.next_number("relation");
        self.relations.insert(id, Relation::new(sides));
        id
    }

    pub fn add_peer_relations<'a>(
        &mut self,
        app: &str,
        endpoints: impl IntoIterator<Item = &'a Endpoint>,
    ) {
        for endpoint in endpoints
            .into_iter()
            .filter(|endpoint| endpoint.role == Role::Peer)
        {
            self.add_relation(vec![Side {
                app: app.to_owned(),
                endpoint: endpoint.clone(),
            }]);
        }
    }

    /// The units that `unit` can see across a relation, in string order.
    pub fn counterparts<'a>(&self, relation: &'a Relation, unit: &Unit) -> Vec<&'a str> {
        let remote_app = relation.remote_of(unit.app());
        let is_beside = |name: &str| {
            self.units
                .get(name)
                .is_some_and(|other| other.container() == unit.container())
        };
        let others = relation
            .in_scope
            .iter()
            .map(String::as_str)
            .filter(|name| *name != unit.name);
        others
            .filter(|name| {
                let sees_all = !relation.is_container_scoped() || self.version >= Version::V4_0;
                app_of(name) == remote_app && (sees_all || is_beside(name))
            })
            .collect()
    }

    /// Whether a relation is for this unit: a subordinate stays out of those with other principals.
    pub fn concerns(&self, relation: &Relation, unit: &Unit) -> bool {
        let remote_app = relation.remote_of(unit.app());
        let is_foreign = |principal: &String| {
            app_of(principal) != remote_app
                && self
                    .apps
                    .get(remote_app)
                    .is_some_and(|app| !app.is_subordinate())
        };
        relation.endpoint_of(unit.app()).is_some()
            && !(relation.is_container_scoped() && unit.principal.as_ref().is_some_and(is_foreign))
    }

    fn has_charm(&self, app: &str) -> bool {
        self.apps.get(app).is_some_and(|app| app.charm.is_some())
    }

    fn unit_names_where(&self, test: impl Fn(&Unit) -> bool) -> Vec<String> {
        self.units
            .values()
            .filter(|unit| test(unit))
            .map(|unit| unit.name.clone())
            .collect()
    }

    fn spread_death(&mut self) {
        let is_dying = |app: &str| self.apps.get(app).is_none_or(|app| app.dying);
        for relation in self.relations.values_mut() {
            relation.dying |= relation.sides.iter().any(|side| is_dying(&side.app));
        }
        for unit in self.units.values_mut() {
            unit.dying |= is_dying(app_of(&unit.name));
        }
        let orphans = self.unit_names_where(|unit| self.is_orphan(unit));
        for unit in self.units.values_mut() {
            unit.dying |= orphans.contains(&unit.name);
        }
    }

    fn is_orphan(&self, unit: &Unit) -> bool {
        let Some(principal) = &unit.principal else {
            return false;
        };
        let attaches = |relation: &Relation| {
            !relation.dying
                && relation.is_container_scoped()
                && [unit.app(), app_of(principal)]
                    .iter()
                    .all(|app| relation.endpoint_of(app).is_some())
        };
        self.units
            .get(principal)
            .is_none_or(|principal| principal.dying)
            || !self.relations.values().any(attaches)
    }

    /// A unit with a charm leaves through `relation-broken`, which a peer relation has only on Juju 4.
    fn leave_relations(&mut self) {
        for unit in self.units.values_mut() {
            let has_charm = self
                .apps
                .get(app_of(&unit.name))
                .is_some_and(|app| app.charm.is_some());
            let skips_broken = unit.dying && self.version < Version::V4_0;
            unit.agent.relations.retain(|id, view| {
                let is_over =
                    !self.relations.contains_key(id) || (skips_broken && view.members.is_empty());
                !(view.peer && is_over)
            });
            for (id, relation) in &mut self.relations {
                // Juju 4 goes on listing a peer that was removed by force.
                let lingers = unit.is_lost
                    && self.version >= Version::V4_0
                    && relation.is_peer()
                    && !relation.dying;
                let is_done = if has_charm {
                    !unit.agent.relations.contains_key(id)
                } else {
                    unit.dying || relation.dying
                };
                if is_done && !lingers {
                    relation.in_scope.remove(&unit.name);
                }
            }
        }
    }

    fn remove_the_dead(&mut self) {
        // Twice, because a principal waits for its subordinates.
        for _ in 0..2 {
            for name in self.unit_names_where(|unit| self.is_dead(unit)) {
                self.units.remove(&name);
            }
        }
        let is_present = |name: &String| self.units.contains_key(name);
        self.relations
            .retain(|_, relation| !relation.dying || relation.in_scope.iter().any(is_present));
        self.apps.retain(|name, app| {
            !app.dying
                || self.units.values().any(|unit| unit.app() == name)
                || self
                    .relations
                    .values()
                    .any(|relation| relation.endpoint_of(name).is_some())
        });
    }

    fn is_dead(&self, unit: &Unit) -> bool {
        unit.dying
            && (unit.agent.removed || unit.agent.charm.is_none())
            && !self
                .units
                .values()
                .any(|other| other.principal.as_ref() == Some(&unit.name))
    }

    fn enter_relations(&mut self) {
        let mut entries = Vec::new();
        for unit in self.units.values().filter(|unit| !unit.dying) {
            let is_ready = unit.agent.is_between_hooks()
                && !unit.agent.paused
                && self.running_on(&unit.name).next().is_none();
            let knows = |endpoint: &Endpoint| match &unit.agent.charm {
                Some(charm) => is_ready && charm.metadata.has_endpoint(&endpoint.name),
                None => !self.has_charm(unit.app()),
            };
            for (id, relation) in &self.relations {
                let is_new = !relation.dying
                    && !relation.in_scope.contains(&unit.name)
                    && !unit.agent.relations.contains_key(id);
                // Juju 4 shows a subordinate the relations that it stays out of.
                if is_new
                    && (self.concerns(relation, unit) || self.version >= Version::V4_0)
                    && relation.endpoint_of(unit.app()).is_some_and(knows)
                {
                    entries.push((*id, unit.name.clone()));
                }
            }
        }
        for (id, unit) in entries {
            self.enter_relation(id, &unit);
        }
    }

    /// As the agent does when it starts on a new charm: no `relation-created` tells of these.
    pub fn enter_new_peer_relations(&mut self, name: &str) {
        let is_new = |relation: &Relation| {
            relation.is_peer()
                && relation.endpoint_of(app_of(name)).is_some()
                && !relation.in_scope.contains(name)
        };
        let new = self.relations.iter().filter(|(_, it)| is_new(it));
        for id in Vec::from_iter(new.map(|(id, _)| *id)) {
            self.enter_relation(id, name);
            let unit = self.units.get_mut(name);
            if let Some(view) = unit.and_then(|it| it.agent.relations.get_mut(&id)) {
                view.created = true;
            }
        }
    }

    fn enter_relation(&mut self, id: RelationId, name: &str) -> Option<()> {
        let endpoint = self
            .relations
            .get(&id)?
            .endpoint_of(app_of(name))?
            .name
            .clone();
        let mut data = self.address_keys(name, &endpoint);
        let published = self.apps.get(app_of(name))?.published.get(&endpoint);
        data.extend(published.cloned().unwrap_or_default());
        let is_let_in = self.concerns(self.relations.get(&id)?, self.units.get(name)?);
        let relation = self.relations.get_mut(&id)?;
        if is_let_in {
            relation.in_scope.insert(name.to_owned());
            relation
                .bags
                .entry(name.to_owned())
                .or_default()
                .update(&data);
        }
        let agent = &mut self.units.get_mut(name)?.agent;
        if agent.charm.is_some() {
            let remote_app = relation.remote_of(app_of(name)).to_owned();
            let view = RelationView {
                endpoint,
                remote_app,
                peer: relation.is_peer(),
                ..RelationView::default()
            };
            agent.relations.insert(id, view);
        }
        Some(())
    }

    /// What Juju itself writes in a unit's bag.
    pub fn address_keys(&self, unit: &str, endpoint: &str) -> Bag {
        let Some(address) = self
            .host_of(unit)
            .ok()
            .and_then(|host| host.ingress_address(endpoint))
        else {
            return Bag::new();
        };
        let mut bag = Bag::from([
            ("ingress-address".into(), address.to_string()),
            (
                "egress-subnets".into(),
                ipnet::IpNet::from(address).to_string(),
            ),
        ]);
        if self.version < Version::V4_0 {
            bag.insert("private-address".into(), address.to_string());
        }
        bag
    }

    fn add_subordinates(&mut self) {
        let mut wanted = Vec::new();
        for relation in self
            .relations
            .values()
            .filter(|relation| relation.is_container_scoped() && !relation.dying)
        {
            let units = relation
                .in_scope
                .iter()
                .filter_map(|name| self.units.get(name));
            for unit in units.filter(|unit| unit.principal.is_none() && !unit.dying) {
                let app = relation.remote_of(unit.app());
                if self.apps.get(app).is_some_and(|app| app.is_subordinate()) {
                    wanted.push((app.to_owned(), unit.name.clone(), unit.machine));
                }
            }
        }
        for (app, principal, machine) in wanted {
            if !self
                .units_of(&app)
                .iter()
                .any(|unit| unit.container() == principal)
            {
                self.add_unit(&app, machine, Some(principal));
            }
        }
    }

    fn elect_leaders(&mut self) {
        for (name, app) in &mut self.apps {
            if app
                .leader
                .as_ref()
                .is_none_or(|leader| !self.units.contains_key(leader))
            {
                let candidates = self
                    .units
                    .values()
                    .filter(|unit| unit.app() == name && !unit.dying);
                app.leader = candidates
                    .min_by_key(|unit| unit.number)
                    .map(|unit| unit.name.clone());
            }
            for unit in self.units.values_mut().filter(|unit| unit.app() == name) {
                unit.agent.knows_it_leads &= app.leader.as_ref() == Some(&unit.name);
            }
        }
    }
}
