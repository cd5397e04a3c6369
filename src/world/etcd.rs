//! etcd: the credentials that it accepts, its keys, and Calico's resources among them.

use std::rc::Rc;

use super::World;
use crate::calico::{GLOBAL, Resource, ResourceKind};
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::{Access, Datastore, Entry, Epoch, Range, Tree, Validity};
use crate::juju::Juju;
use crate::paths;
use crate::remote::Fault;
use crate::words::minute;

const ETCD: &str = "etcd";
pub const ENDPOINTS_VARIABLE: &str = "ETCD_ENDPOINTS";

pub(super) fn etcd_condition(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) | Fault::Failed(cause) => Reason::EtcdUnreachable.with(cause),
        Fault::Refused(cause) | Fault::Rejected(cause) | Fault::TooLarge(cause) => {
            Reason::EtcdRefuses.with(cause)
        }
        Fault::OutOfTime => Reason::OutOfTime.with("etcd"),
    }
}

/// The credentials on disk, for when there is no relation to ask.
pub fn installed_access(read_file: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Access> {
    let read = |path| String::from_utf8(read_file(path)?).ok();
    let env = read(paths::CALICOCTL_ENV)?;
    let start = format!("{ENDPOINTS_VARIABLE}=");
    let (_, endpoints) = env.lines().find_map(|line| line.split_once(&start))?;
    let (ca, certificate) = (read(paths::ETCD_CA)?, read(paths::ETCD_CERT)?);
    let key = read(paths::ETCD_KEY)?;
    Access::new(endpoints.trim_matches('\''), &ca, &certificate, &key).ok()
}

impl World {
    /// Credentials that etcd has accepted in this hook.
    pub fn etcd_access(&self) -> Seen<&Access> {
        Ok(&self.etcd()?.0)
    }

    pub fn etcd_epoch(&self) -> Seen<Epoch> {
        self.datastore()?.epoch().map_err(etcd_condition)
    }

    pub fn etcd_alarms(&self) -> Seen<Vec<String>> {
        self.datastore()?.alarms().map_err(etcd_condition)
    }

    /// The entries of each range, in one request. They are not kept.
    pub fn ranges(&self, ranges: &[Range]) -> Seen<Vec<Vec<Entry>>> {
        self.datastore()?.ranges(ranges).map_err(etcd_condition)
    }

    /// Saves the requests that `entry` and `entries` would make for these.
    pub fn read_ahead(&self, keys: &[String], prefixes: &[String]) -> Seen<()> {
        self.datastore()?
            .read_ahead(keys, prefixes)
            .map_err(etcd_condition)
    }

    pub fn entry(&self, key: &str) -> Seen<Option<Entry>> {
        self.datastore()?.get(key).map_err(etcd_condition)
    }

    pub fn entries(&self, prefix: &str) -> Seen<Rc<[Entry]>> {
        self.datastore()?.list(prefix).map_err(etcd_condition)
    }

    /// Visits the keys under a prefix, and keeps none.
    pub fn scan(&self, prefix: &str, visit: impl FnMut(Entry)) -> Seen<()> {
        self.datastore()?
            .scan(prefix, visit)
            .map_err(etcd_condition)
    }

    /// What lies at or under a key of the v2 keyspace. `None` where etcd does not serve that.
    pub fn v2(&self, key: &str) -> Seen<Option<Rc<Tree>>> {
        self.datastore()?.read_v2(key).map_err(etcd_condition)
    }

    /// A resource that does not exist comes back blank, ready to be filled in.
    pub fn calico(&self, kind: ResourceKind, name: &str) -> Seen<Resource> {
        let entry = self.entry(&kind.key(name))?;
        Ok(Resource::new(kind, name, entry.as_ref()))
    }

    pub fn calico_global(&self, kind: ResourceKind) -> Seen<Resource> {
        self.calico(kind, GLOBAL)
    }

    pub fn calico_list(&self, kind: ResourceKind, name_prefix: &str) -> Seen<Vec<Resource>> {
        let entries = self.entries(&kind.key(name_prefix))?;
        let resources = entries.iter().map(|entry| Resource::listed(kind, entry));
        Ok(resources.filter(Resource::exists).collect())
    }

    /// Lists a kind that grows with the cluster, and keeps only what `pick` makes of each.
    pub fn calico_scan<T>(
        &self,
        kind: ResourceKind,
        pick: impl Fn(Resource) -> Option<T>,
    ) -> Seen<Vec<T>> {
        let mut picked = Vec::new();
        self.scan(&kind.key(""), |entry| {
            let resource = Some(Resource::listed(kind, &entry));
            picked.extend(resource.filter(Resource::exists).and_then(&pick));
        })?;
        Ok(picked)
    }

    pub(super) fn datastore(&self) -> Seen<&Datastore> {
        Ok(&self.etcd()?.1)
    }

    fn etcd(&self) -> Seen<&(Access, Datastore)> {
        self.facts.etcd.get(|| {
            // During a restore there are two. The older is the one in use, on every unit alike.
            let Some(relation) = self.relations(ETCD)?.into_iter().next() else {
                return Err(self.without_etcd_relation()?);
            };
            let mut first_refusal = None;
            // An etcd unit that is down can still show credentials that the others have replaced.
            for unit in self.juju.relation_list(&relation)? {
                let attempt = match Access::from_bag(&self.bag(&relation, &unit)?) {
                    None => continue,
                    Some(Ok(access)) => self.connect(access),
                    Some(Err(cause)) => Err(Reason::BadEtcdData.with(format!("{unit}: {cause}"))),
                };
                match attempt.as_ref().map_err(|refusal| refusal.reason) {
                    Err(Reason::BadEtcdData | Reason::EtcdRefuses) => {
                        first_refusal.get_or_insert(attempt)
                    }
                    _ => return attempt,
                };
            }
            let no_data = || Reason::NoEtcdData.with(format!("none on relation {relation} yet"));
            first_refusal.unwrap_or_else(|| Err(no_data()))
        })
    }

    /// A new unit runs its first hooks before it is told of its relations.
    fn without_etcd_relation(&self) -> Seen<Condition> {
        let relation = self.context.relation.as_ref();
        let is_coming = !self.has_file(paths::ETCD_KEY)?
            && !relation.is_some_and(|id| self.context.is_breaking(id))
            && self.juju.goal_state().is_ok_and(|goal| goal.contains(ETCD));
        Ok(match is_coming {
            true => Reason::NoEtcdData.with("this unit has not joined the relation yet"),
            false => Reason::NoEtcdRelation.into(),
        })
    }

    pub(super) fn connect(&self, access: Access) -> Seen<(Access, Datastore)> {
        let Condition { reason, detail } = match self.connector.etcd(&access) {
            Ok(etcd) => return Ok((access, Datastore::new(etcd))),
            Err(fault) => etcd_condition(fault),
        };
        Err(match access.validity() {
            // On an expired certificate etcd may only hang up, which looks like an outage.
            Some(Validity { subject, until, .. }) if until < self.now() => {
                Reason::EtcdRefuses.with(format!("{subject} expired at {}", minute(until)))
            }
            _ => reason.with(format!("{detail} at {}", access.connection_string())),
        })
    }
}
