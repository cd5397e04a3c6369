//! A stand-in for Juju's controller and unit agents: what they hold, and which hooks they owe.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use calico_charm::flavor::Flavor;
use calico_charm::juju::{Bag, Status, Values};
use serde_json::Value;

use super::Unit;
use super::machine::Role;
use super::schema::{Declared, assign, defaults};

/// The application's name under either charm, as Juju allows any.
pub const APPLICATION: &str = "calico";
pub const PEERS: u64 = 0;
const FIRST_RELATIONS: [(&str, &str); 3] = [
    ("peers", APPLICATION),
    ("cni", "control-plane"),
    ("cni", "worker"),
];

pub fn unit_name(unit: Unit) -> String {
    format!("{APPLICATION}/{unit}")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub name: String,
    pub relation: Option<u64>,
    pub remote: Option<String>,
}

impl Hook {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            relation: None,
            remote: None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Relation {
    pub endpoint: &'static str,
    /// The application at the other end.
    pub application: String,
    /// By the name of a unit or an application.
    pub bags: BTreeMap<String, Bag>,
    /// The units of the other application, where every one of ours sees them all.
    pub(super) members: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Agent {
    pub principal: String,
    /// The secrets that it has read, and so hears of.
    pub secrets: BTreeSet<String>,
    pub queue: VecDeque<Hook>,
    /// The relations and members whose hooks have begun. A member's bag is as of its last hook.
    pub view: BTreeMap<u64, BTreeMap<String, Bag>>,
    pub status: Option<Status>,
    pub busy: bool,
    pub dying: bool,
}

#[derive(Clone)]
pub struct Controller {
    pub flavor: Flavor,
    pub is_for_takeover: bool,
    pub major: u32,
    pub leader: Option<Unit>,
    pub agents: BTreeMap<Unit, Agent>,
    pub relations: BTreeMap<u64, Relation>,
    pub leader_settings: Bag,
    pub config: Values,
    pub resources: BTreeMap<String, Arc<[u8]>>,
    pub secrets: BTreeMap<String, Bag>,
    /// Those of `secrets` that the application may not read.
    pub ungranted: BTreeSet<String>,
    pub status: Option<Status>,
    pub workload_version: Option<String>,
    pub log: Vec<String>,
}

/// An empty value deletes its key.
pub(super) fn merge_into(bag: &mut Bag, changes: &Bag) {
    bag.extend(changes.clone());
    bag.retain(|_, value| !value.is_empty());
}

impl Controller {
    pub(super) fn new(flavor: Flavor, major: u32) -> Self {
        let relation = |(endpoint, application): (_, &str)| Relation {
            endpoint,
            application: application.into(),
            ..Relation::default()
        };
        Self {
            flavor,
            is_for_takeover: false,
            major,
            leader: None,
            agents: BTreeMap::new(),
            relations: (PEERS..).zip(FIRST_RELATIONS.map(relation)).collect(),
            leader_settings: Bag::new(),
            config: defaults(&Declared::by(flavor).options),
            resources: BTreeMap::new(),
            secrets: BTreeMap::new(),
            ungranted: BTreeSet::new(),
            status: None,
            workload_version: None,
            log: Vec::new(),
        }
    }

    pub(super) fn action_params(&self, action: &str, given: &Value) -> Values {
        let actions = &Declared::by(self.flavor).actions;
        let schema = &actions.get(action).expect("no such action")["params"];
        let mut params = defaults(schema);
        assign(&mut params, schema, given);
        params
    }

    /// There is one `cni` relation for each principal application.
    pub fn cni_relation(role: Role) -> u64 {
        match role {
            Role::ControlPlane => 1,
            Role::Worker => 2,
        }
    }

    pub fn leader_data(&self) -> Bag {
        match self.major {
            4.. => self.bag(PEERS, APPLICATION),
            _ => self.leader_settings.clone(),
        }
    }

    pub fn bag(&self, relation: u64, owner: &str) -> Bag {
        let bag = self.relations[&relation].bags.get(owner);
        bag.cloned().unwrap_or_default()
    }

    fn bag_mut(&mut self, relation: u64, owner: &str) -> &mut Bag {
        let relation = self.relations.get_mut(&relation).unwrap();
        relation.bags.entry(owner.into()).or_default()
    }

    /// Changes coalesce: a hook that is owed already is not owed twice.
    pub fn queue(&mut self, unit: Unit, hook: Hook) {
        let agent = self.agents.get_mut(&unit).expect("no such unit");
        if !agent.dying && !agent.queue.contains(&hook) {
            agent.queue.push_back(hook);
        }
    }

    fn units(&self) -> Vec<Unit> {
        self.agents.keys().copied().collect()
    }

    pub fn queue_for_all(&mut self, name: &str) {
        for unit in self.units() {
            self.queue(unit, Hook::named(name));
        }
    }

    fn queue_about(&mut self, unit: Unit, relation: u64, kinds: &[&str], remote: Option<&str>) {
        for kind in kinds {
            let hook = Hook {
                name: format!("{}-relation-{kind}", self.relations[&relation].endpoint),
                relation: Some(relation),
                remote: remote.map(Into::into),
            };
            self.queue(unit, hook);
        }
    }

    pub fn add_unit(&mut self, unit: Unit, role: Role) {
        let others = self.units();
        let cni = Self::cni_relation(role);
        let principal = format!("{}/{unit}", self.relations[&cni].application);
        let agent = Agent {
            principal: principal.clone(),
            ..Agent::default()
        };
        self.agents.insert(unit, agent);
        let mut bag = Bag::from([("kubeconfig-hash".into(), "5d41402a".into())]);
        if role == Role::ControlPlane {
            bag.insert("service-cidr".into(), "10.152.183.0/24".into());
        }
        *self.bag_mut(cni, &principal) = bag;

        let mut members = BTreeMap::from([
            (PEERS, others.iter().copied().map(unit_name).collect()),
            (cni, BTreeSet::from([principal.clone()])),
        ]);
        // Juju 4 shows every unit both relations, with all their principals.
        if self.major >= 4 {
            self.relations
                .get_mut(&cni)
                .unwrap()
                .members
                .insert(principal.clone());
            members.extend(
                [Role::ControlPlane, Role::Worker].map(|it| (Self::cni_relation(it), [].into())),
            );
        }
        let global = self.relations.iter().filter(|at| !at.1.members.is_empty());
        members.extend(global.map(|(id, at)| (*id, at.members.clone())));

        self.queue(unit, Hook::named("install"));
        for &relation in members.keys() {
            self.queue_about(unit, relation, &["created"], None);
        }
        if self.leader == Some(unit) {
            self.queue(unit, Hook::named("leader-elected"));
        } else if self.major < 4 {
            self.queue(unit, Hook::named("leader-settings-changed"));
        }
        self.queue(unit, Hook::named("config-changed"));
        self.queue(unit, Hook::named("start"));
        for (relation, members) in members {
            for member in members {
                self.queue_about(unit, relation, &["joined", "changed"], Some(&member));
            }
        }
        for other in others {
            self.queue_about(other, PEERS, &["joined", "changed"], Some(&unit_name(unit)));
            if self.major >= 4 {
                self.queue_about(other, cni, &["joined", "changed"], Some(&principal));
            }
        }
    }

    /// Whether the unit is in the relation, and does not only see it.
    pub(super) fn is_in(&self, unit: Unit, relation: u64) -> bool {
        let relation = &self.relations[&relation];
        relation.endpoint != "cni"
            || self.agents[&unit].principal == format!("{}/{unit}", relation.application)
    }

    /// Makes every unit one that ran another charm until now, with no peer endpoint. No relation
    /// hook is replayed for it, and the new peer relation's `created` is skipped.
    pub fn refresh_from_another_charm(&mut self) {
        for unit in self.units() {
            let owed = std::mem::take(&mut self.agents.get_mut(&unit).unwrap().queue);
            self.queue(unit, Hook::named("upgrade-charm"));
            self.queue(unit, Hook::named("config-changed"));
            for hook in owed {
                match hook.relation {
                    Some(PEERS) if hook.remote.is_some() => self.queue(unit, hook),
                    _ => self.begin(unit, &hook),
                }
            }
        }
    }

    /// `juju remove-unit`. The unit leaves its relations before `stop`.
    pub fn remove_unit(&mut self, unit: Unit) {
        for (relation, members) in self.agents[&unit].view.clone() {
            for member in members.keys() {
                self.queue_about(unit, relation, &["departed"], Some(member));
            }
            if relation != PEERS || self.major >= 4 {
                self.queue_about(unit, relation, &["broken"], None);
            }
        }
        self.queue(unit, Hook::named("stop"));
        self.queue(unit, Hook::named(self.last_hook()));
        self.agents.get_mut(&unit).unwrap().dying = true;
    }

    /// Juju 4 may drop a unit before `remove`, and this stand-in always does.
    pub(super) fn last_hook(&self) -> &'static str {
        if self.major >= 4 { "stop" } else { "remove" }
    }

    /// Drops a unit, after its last hook or by force. Juju 4 tells no peer of a removal by force.
    pub fn forget_unit(&mut self, unit: Unit) {
        let Agent {
            principal, dying, ..
        } = self.agents.remove(&unit).expect("no such unit");
        let mut relations = self.relations.iter_mut();
        let shown_on = relations.find_map(|(id, it)| it.members.remove(&principal).then_some(*id));
        for other in self.units() {
            if let Some(cni) = shown_on {
                self.queue_about(other, cni, &["departed"], Some(&principal));
            }
            if dying || self.major < 4 {
                self.queue_about(other, PEERS, &["departed"], Some(&unit_name(unit)));
            }
        }
        if let Some(&successor) = self.units().first().filter(|_| self.leader == Some(unit)) {
            self.elect(successor);
        }
    }

    /// The deposed leader gets no hook.
    pub fn elect(&mut self, unit: Unit) {
        self.leader = Some(unit);
        self.queue(unit, Hook::named("leader-elected"));
    }

    /// Relates an application of one unit with an empty bag, and gives the relation's number.
    pub fn relate(&mut self, endpoint: &'static str, application: &str) -> u64 {
        self.relate_with_bag(endpoint, application, &Bag::new())
    }

    pub fn relate_with_bag(&mut self, endpoint: &'static str, application: &str, bag: &Bag) -> u64 {
        let id = self.relations.len() as u64;
        let member = format!("{application}/0");
        let relation = Relation {
            endpoint,
            application: application.into(),
            bags: BTreeMap::from([(member.clone(), bag.clone())]),
            members: BTreeSet::from([member.clone()]),
        };
        self.relations.insert(id, relation);
        for unit in self.units() {
            self.queue_about(unit, id, &["created"], None);
            self.queue_about(unit, id, &["joined", "changed"], Some(&member));
        }
        id
    }

    /// The relation with another application.
    pub fn relation_with(&self, application: &str) -> u64 {
        let member = format!("{application}/0");
        let mut relations = self.relations.iter();
        *relations
            .find(|at| at.1.members.contains(&member))
            .unwrap()
            .0
    }

    pub fn unrelate(&mut self, application: &str) {
        let id = self.relation_with(application);
        let members = std::mem::take(&mut self.relations.get_mut(&id).unwrap().members);
        for unit in self.units() {
            for member in &members {
                self.queue_about(unit, id, &["departed"], Some(member));
            }
            self.queue_about(unit, id, &["broken"], None);
        }
    }

    /// Commits a change to any bag, and tells the units that see it.
    pub fn set_bag(&mut self, relation: u64, owner: &str, changes: &Bag) {
        let bag = self.bag_mut(relation, owner);
        let before = bag.clone();
        merge_into(bag, changes);
        if *bag == before {
            return;
        }
        for unit in self.units() {
            let view = self.agents[&unit].view.get(&relation);
            // The leader hears of its own write to the peers' application bag.
            if (relation, owner) == (PEERS, APPLICATION) {
                self.queue_about(unit, relation, &["changed"], None);
            } else if view.is_some_and(|members| members.contains_key(owner)) {
                self.queue_about(unit, relation, &["changed"], Some(owner));
            }
        }
    }

    pub fn leader_set(&mut self, changes: &Bag) {
        let before = self.leader_settings.clone();
        merge_into(&mut self.leader_settings, changes);
        if self.leader_settings != before {
            self.tell_followers();
        }
    }

    fn tell_followers(&mut self) {
        for unit in self.units() {
            if self.major < 4 && self.leader != Some(unit) {
                self.queue(unit, Hook::named("leader-settings-changed"));
            }
        }
    }

    pub fn configure(&mut self, changes: &Value) {
        assign(
            &mut self.config,
            &Declared::by(self.flavor).options,
            changes,
        );
        // Juju 4 fires no hook for a reset.
        let values = changes.as_object().expect("a map of values");
        if self.major < 4 || values.is_empty() || !values.values().all(Value::is_null) {
            self.queue_for_all("config-changed");
        }
    }

    /// `juju add-secret`, or `juju update-secret` for one that exists.
    pub fn put_secret(&mut self, uri: &str, content: Bag) {
        if self.secrets.insert(uri.into(), content).is_none() {
            self.ungranted.insert(uri.into());
        }
        for unit in self.units() {
            if self.agents[&unit].secrets.contains(uri) {
                self.queue(unit, Hook::named("secret-changed"));
            }
        }
    }

    /// `juju grant-secret`, which fires no hook.
    pub fn grant_secret(&mut self, uri: &str) {
        self.ungranted.remove(uri);
    }

    pub fn attach(&mut self, resource: &str, contents: &[u8]) {
        self.resources.insert(resource.into(), contents.into());
        self.queue_for_all("upgrade-charm");
        self.queue_for_all("config-changed");
        self.tell_followers();
    }

    /// Brings the agent's view to what it is during this hook.
    pub(super) fn begin(&mut self, unit: Unit, hook: &Hook) {
        let Some(relation) = hook.relation else {
            return;
        };
        let bag = hook.remote.as_ref().map(|at| self.bag(relation, at));
        let view = &mut self.agents.get_mut(&unit).unwrap().view;
        let members = view.entry(relation).or_default();
        if let Some((remote, bag)) = hook.remote.clone().zip(bag) {
            match hook.name.ends_with("-departed") {
                true => members.remove(&remote),
                false => members.insert(remote, bag),
            };
        }
    }

    pub(super) fn finish(&mut self, unit: Unit, hook: &Hook) {
        if let Some(relation) = hook.relation.filter(|_| hook.name.ends_with("-broken")) {
            self.agents.get_mut(&unit).unwrap().view.remove(&relation);
        }
    }
}
