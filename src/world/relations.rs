//! What the relations say.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Effect, Fact, World, etcd_trouble};
use crate::datastore::{Access, Datastore, Validity};
use crate::health::{Condition, Reason, Seen, minute};
use crate::host::paths;
use crate::juju::leader_data::PEER_ENDPOINT;
use crate::juju::{Address, Bag, Owner, RelationId, UnitName};

const ETCD: &str = "etcd";
const CNI: &str = "cni";
const COS_AGENT: &str = "cos-agent";

/// One with another unit on this machine.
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
        let is_behind = bag
            .iter()
            .any(|(key, value)| self.ours.get(key) != Some(value));
        is_behind.then(|| Effect::Publish(self.id.clone(), bag.clone()))
    }
}

impl World {
    /// Oldest first.
    fn relations(&self, endpoint: &str) -> Seen<Vec<RelationId>> {
        let mut ids = self.juju().relation_ids(endpoint)?;
        ids.retain(|id| !self.context.is_breaking(id));
        ids.sort();
        Ok(ids)
    }

    fn local_relations(&self, endpoint: &str) -> Seen<Vec<LocalRelation>> {
        let mut relations = Vec::new();
        for id in self.relations(endpoint)? {
            let other = if self.context.juju_major < 4 {
                self.juju().relation_list(&id)?.into_iter().next()
            } else {
                // Juju 4 shows a subordinate the relations and units of every other machine too.
                match self.neighbour(&self.juju().relation_app(&id)?)? {
                    None => continue,
                    neighbour => neighbour,
                }
            };
            let bag_of = |unit| self.juju().relation_get(&id, Owner::Unit(unit));
            relations.push(LocalRelation {
                ours: bag_of(self.unit())?,
                theirs: other.as_ref().map(bag_of).transpose()?.unwrap_or_default(),
                id,
            });
        }
        Ok(relations)
    }

    /// Whether this hook is about another machine's principal, collector or nrpe, as on Juju 4.
    pub fn is_hook_about_a_stranger(&self) -> bool {
        let context = &self.context;
        let is_local =
            |id: &RelationId| [CNI, COS_AGENT, crate::nrpe::ENDPOINT].contains(&&*id.endpoint);
        let is_stranger = |unit: &UnitName| {
            self.neighbour(&unit.application)
                .is_ok_and(|neighbour| neighbour.as_ref() != Some(unit))
        };
        context.juju_major >= 4
            && context.relation.as_ref().is_some_and(is_local)
            && context.remote_unit.as_ref().is_some_and(is_stranger)
    }

    pub fn cni_relations(&self) -> Seen<&[LocalRelation]> {
        let relations = self.facts.cni.get(|| self.local_relations(CNI));
        relations.map(Vec::as_slice)
    }

    pub fn nrpe_relations(&self) -> Seen<Vec<LocalRelation>> {
        self.local_relations(crate::nrpe::ENDPOINT)
    }

    /// The relations with whatever collects this machine's metrics.
    pub fn collectors(&self) -> Seen<&[RelationId]> {
        self.facts
            .collectors
            .get(|| self.relations(COS_AGENT))
            .map(Vec::as_slice)
    }

    /// Empty on a worker, which is not told.
    pub fn service_ranges(&self) -> Vec<IpNet> {
        let relations = self.cni_relations().unwrap_or_default();
        let told = relations
            .iter()
            .filter_map(|relation| relation.theirs.get("service-cidr"));
        told.flat_map(|text| text.split(','))
            .filter_map(|range| range.trim().parse().ok())
            .collect()
    }

    pub(super) fn binding(&self) -> Seen<&[Address]> {
        let ask = || {
            let mut addresses = self.juju().network_get(CNI)?;
            // Juju 4 binds the tunnels too, once an agent has made them, and may list them first.
            addresses.retain(|at| !super::machine::is_overlay(&at.interface));
            Ok(addresses)
        };
        self.facts.binding.get(ask).map(Vec::as_slice)
    }

    /// Every unit of this application that Juju has told this one of, itself included.
    pub fn known_units(&self) -> Seen<&BTreeSet<UnitName>> {
        self.facts.known_units.get(|| {
            let mut units = BTreeSet::from([self.unit().clone()]);
            if let Some(id) = self.relations(PEER_ENDPOINT)?.pop() {
                units.extend(self.juju().relation_list(&id)?);
            }
            Ok(units)
        })
    }

    /// The same, but the leader can ask the controller. That also knows of new units, and of those
    /// that are still on an earlier charm.
    pub fn all_units(&self) -> Seen<&BTreeSet<UnitName>> {
        if self.is_imagined() || !self.is_leader()? {
            return self.known_units();
        }
        let ask = || Ok(self.juju().application_units()?.into_iter().collect());
        self.facts.units.get(ask)
    }

    /// Credentials that etcd has accepted in this hook.
    pub fn etcd_access(&self) -> Seen<&Access> {
        Ok(&self.etcd()?.0)
    }

    pub(super) fn datastore(&self) -> Seen<&Datastore> {
        Ok(&self.etcd()?.1)
    }

    /// A departing unit's relations are gone before its last hooks run.
    pub fn fall_back_on_installed_credentials(&mut self) {
        if let Some(Ok(etcd)) = Access::installed(self.host()).map(|access| self.connect(access)) {
            self.facts.etcd = Fact::known(etcd);
        }
    }

    fn etcd(&self) -> Seen<&(Access, Datastore)> {
        self.facts.etcd.get(|| {
            // During a restore there are two. The older is the one in use, on every unit alike.
            let Some(relation) = self.relations(ETCD)?.into_iter().next() else {
                return Err(self.without_etcd_relation()?);
            };
            let mut refusal: Option<Condition> = None;
            // An etcd unit that is down can still show credentials that the others have replaced.
            for unit in self.juju().relation_list(&relation)? {
                let attempt = match Access::from_bag(
                    &self.juju().relation_get(&relation, Owner::Unit(&unit))?,
                ) {
                    None => continue,
                    Some(Ok(access)) => self.connect(access),
                    Some(Err(cause)) => Err(Reason::BadEtcdData.with(format!("{unit}: {cause}"))),
                };
                match attempt {
                    Err(trouble)
                        if matches!(trouble.reason, Reason::BadEtcdData | Reason::EtcdRefuses) =>
                    {
                        refusal.get_or_insert(trouble);
                    }
                    answer => return answer,
                }
            }
            Err(refusal.unwrap_or_else(|| {
                Reason::NoEtcdData.with(format!("none on relation {relation} yet"))
            }))
        })
    }

    /// A new unit runs its first hooks before it is told of its relations.
    fn without_etcd_relation(&self) -> Seen<Condition> {
        let is_coming = !self.has_file(paths::ETCD_KEY)?
            && !self
                .context
                .relation
                .as_ref()
                .is_some_and(|id| self.context.is_breaking(id))
            && self
                .juju()
                .goal_state()
                .is_ok_and(|goal| goal.contains(ETCD));
        Ok(match is_coming {
            true => Reason::NoEtcdData.with("this unit has not joined the relation yet"),
            false => Reason::NoEtcdRelation.into(),
        })
    }

    fn connect(&self, access: Access) -> Seen<(Access, Datastore)> {
        match self.connector.etcd(&access).map_err(etcd_trouble) {
            Ok(etcd) => Ok((access, Datastore::new(etcd))),
            Err(trouble) => Err(match access.validity() {
                // etcd may only hang up, which looks like an outage.
                Some(Validity { subject, until, .. }) if until < self.host().now() => {
                    Reason::EtcdRefuses.with(format!("{subject} expired at {}", minute(until)))
                }
                _ => trouble.reason.with(format!(
                    "{} at {}",
                    trouble.detail,
                    access.connection_string()
                )),
            }),
        }
    }
}
