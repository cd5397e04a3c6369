//! What the relations say.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Effect, Fact, World, etcd_trouble};
use crate::datastore::{Access, Datastore, Validity};
use crate::health::{Condition, Reason, Seen, minute};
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
        let read = |id: RelationId| {
            let bag_of = |unit| self.juju().relation_get(&id, Owner::Unit(unit));
            let others = self.juju().relation_list(&id)?;
            let theirs = others.first().map(bag_of).transpose()?.unwrap_or_default();
            Ok(LocalRelation {
                ours: bag_of(self.unit())?,
                theirs,
                id,
            })
        };
        self.relations(endpoint)?.into_iter().map(read).collect()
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
        self.facts
            .binding
            .get(|| Ok(self.juju().network_get(CNI)?))
            .map(Vec::as_slice)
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
            let relation = self
                .relations(ETCD)?
                .into_iter()
                .next()
                .ok_or(Reason::NoEtcdRelation)?;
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
