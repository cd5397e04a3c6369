//! What Juju says: leadership, options, relations, units, resources and secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::host::is_overlay;
use super::{Effect, Until, World};
use crate::condition::{Reason, Seen};
use crate::host::{Interface, Stat, archive};
use crate::juju::leader_data::{LeaderData, PEER_ENDPOINT};
use crate::juju::{self, Address, Bag, Juju, Owner, RelationId, UnitName, Values};
use crate::metadata::IMAGE_RESOURCE;
use crate::paths;
use crate::secret::Secret;

pub const CNI: &str = "cni";
pub const COS_AGENT: &str = "cos-agent";
pub const NRPE: &str = "nrpe-external-master";

/// A relation with another unit on this machine.
pub struct LocalRelation {
    pub id: RelationId,
    /// What this unit has published.
    pub ours: Bag,
    /// Empty until the other has joined.
    pub theirs: Bag,
}

impl LocalRelation {
    /// `None` if all of it is published already.
    pub fn publish(&self, bag: &Bag) -> Option<Effect> {
        let is_published = |(key, value)| self.ours.get(key) == Some(value);
        (!bag.iter().all(is_published)).then(|| Effect::Publish(self.id.clone(), bag.clone()))
    }
}

impl World {
    pub fn is_leader(&self) -> Seen<bool> {
        let ask = || Ok(self.juju.is_leader()?);
        self.facts.is_leader.get(ask).copied()
    }

    pub fn leader_data(&self) -> Seen<&LeaderData> {
        let load = || Ok(LeaderData::load(&self.juju, &self.context)?);
        self.facts.leader_data.get(load)
    }

    /// Juju's options as they are now, good or bad.
    pub fn option_values(&self) -> Seen<&Values> {
        self.facts.option_values.get(|| Ok(self.juju.config_get()?))
    }

    pub fn action_params(&self) -> juju::Result<Values> {
        self.juju.action_get()
    }

    pub fn secret(&self, uri: &str) -> juju::Result<BTreeMap<String, Secret>> {
        self.juju.secret_get(uri)
    }

    /// Oldest first.
    pub(super) fn relations(&self, endpoint: &str) -> Seen<Vec<RelationId>> {
        let mut ids = self.juju.relation_ids(endpoint)?;
        ids.retain(|id| !self.context.is_breaking(id));
        ids.sort();
        Ok(ids)
    }

    pub fn bag(&self, relation: &RelationId, unit: &UnitName) -> Seen<Bag> {
        Ok(self.juju.relation_get(relation, Owner::Unit(unit))?)
    }

    pub fn local_relations(&self, endpoint: &str) -> Seen<Vec<LocalRelation>> {
        let mut relations = Vec::new();
        for id in self.relations(endpoint)? {
            let other = if self.context.juju_major < 4 {
                self.juju.relation_list(&id)?.into_iter().next()
            } else {
                // Juju 4 shows a subordinate the relations and units of every other machine too.
                match self.neighbour(&self.juju.relation_app(&id)?)? {
                    None => continue,
                    neighbour => neighbour,
                }
            };
            let ours = self.bag(&id, self.unit())?;
            let theirs = other.map_or(Ok(Bag::new()), |unit| self.bag(&id, &unit))?;
            relations.push(LocalRelation { id, ours, theirs });
        }
        Ok(relations)
    }

    pub fn cni_relations(&self) -> Seen<&Vec<LocalRelation>> {
        self.facts.cni.get(|| self.local_relations(CNI))
    }

    /// The relations with whatever collects this machine's metrics.
    pub fn collectors(&self) -> Seen<&Vec<RelationId>> {
        self.cached(Until::HookEnds, |world| world.relations(COS_AGENT))
    }

    /// The addresses of the `cni` binding.
    pub fn binding(&self) -> Seen<&Vec<Address>> {
        self.cached(Until::HookEnds, |world| {
            let mut addresses = world.juju.network_get(CNI)?;
            // Juju 4 binds the tunnels too, once an agent has made them, and may list them first.
            addresses.retain(|address| !is_overlay(&address.interface));
            Ok(follow_changes(addresses, &world.interfaces()?))
        })
    }

    /// The units of this application that the peer relation shows, and this one.
    pub fn known_units(&self) -> Seen<&BTreeSet<UnitName>> {
        self.cached(Until::HookEnds, |world| {
            let mut units = BTreeSet::from([world.unit().clone()]);
            if let Some(id) = world.relations(PEER_ENDPOINT)?.pop() {
                units.extend(world.juju.relation_list(&id)?);
            }
            Ok(units)
        })
    }

    /// On the leader, the units that the controller knows, which include new ones and those still
    /// on an earlier charm. A follower may not ask, and gets `known_units`.
    pub fn all_units(&self) -> Seen<&BTreeSet<UnitName>> {
        if self.is_dry_run() || !self.is_leader()? {
            return self.known_units();
        }
        self.cached(Until::HookEnds, |world| {
            Ok(world.juju.application_units()?.into_iter().collect())
        })
    }

    /// The units on this machine, by their agents' folders. This one too, while Juju keeps it.
    pub fn units_here(&self) -> Seen<Vec<UnitName>> {
        let tags = self.list_files(paths::JUJU_AGENTS)?.into_iter();
        Ok(tags.filter_map(|tag| UnitName::of_tag(&tag)).collect())
    }

    /// The unit of `application` that shares this one's machine. The principal comes first.
    pub fn neighbour(&self, application: &str) -> Seen<Option<UnitName>> {
        let belongs = |unit: &UnitName| unit.application == application;
        match self.context.principal.clone().filter(belongs) {
            None => Ok(self.units_here()?.into_iter().find(belongs)),
            principal => Ok(principal),
        }
    }

    /// The name of this architecture's variant of a Juju resource.
    pub fn resource_name(&self, base: &str) -> String {
        self.host.architecture().resource(base)
    }

    /// The file of this architecture's variant of a Juju resource. `None` for none, or a placeholder.
    pub fn juju_resource(&self, base: &str) -> Seen<Option<(PathBuf, Stat)>> {
        self.fetch_resource(base, &self.resource_name(base))
    }

    /// The agent's image as a Juju resource, which has no variants. Its path is remembered only
    /// while it is needed. Otherwise a later hook would write the flag store just to forget it.
    pub fn image_resource(&self, is_needed: bool) -> Seen<Option<(PathBuf, Stat)>> {
        if !is_needed {
            self.store
                .borrow_mut()
                .forget(&resource_memo(IMAGE_RESOURCE));
            return Ok(None);
        }
        self.fetch_resource(IMAGE_RESOURCE, IMAGE_RESOURCE)
    }

    /// Juju checks the whole file against the controller's on each `resource-get`, so its answer
    /// is kept until `Executor::forget_resources`.
    fn fetch_resource(&self, base: &str, name: &str) -> Seen<Option<(PathBuf, Stat)>> {
        let path: Option<PathBuf> = self.memoized(&resource_memo(base), |last| match last {
            Some(None) => Ok(None),
            Some(Some(path)) if self.has_file(&path)? => Ok(Some(path)),
            _ => (self.juju.resource_get(name))
                .map_err(|error| Reason::ResourceUnavailable.with(error)),
        })?;
        let Some(path) = path else { return Ok(None) };
        let Some(stat) = self.stat(&path)? else {
            return Ok(None);
        };
        let is_placeholder = stat.size <= archive::MAX_PLACEHOLDER
            && archive::is_placeholder(&self.read_file(&path)?.unwrap_or_default());
        Ok((!is_placeholder).then_some((path, stat)))
    }
}

/// Juju learns of a machine's new address only when its agent restarts. So where an interface has
/// none left of its bound addresses of a family, those that it has now take their place.
fn follow_changes(bound: Vec<Address>, on_machine: &[Interface]) -> Vec<Address> {
    let mut followed = Vec::new();
    for address in bound.iter().cloned() {
        let is_alike = |own: &&Interface| {
            own.name == address.interface && own.address.addr().is_ipv4() == address.ip.is_ipv4()
        };
        let is_bound = |own: &Interface| bound.iter().any(|each| each.ip == own.address.addr());
        let is_held = on_machine
            .iter()
            .any(|own| own.address.addr() == address.ip);
        let mut alike = on_machine.iter().filter(is_alike);
        match alike.clone().next() {
            _ if is_held => followed.push(address),
            Some(_) if alike.any(is_bound) => {}
            Some(new) => followed.push(Address {
                ip: new.address.addr(),
                subnet: Some(new.address.trunc()),
                ..address
            }),
            None => followed.push(address),
        }
    }
    followed
}

pub(super) fn resource_memo(base: &str) -> String {
    format!("resource.{base}")
}
