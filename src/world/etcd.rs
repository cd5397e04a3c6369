//! etcd: the credentials that it accepts, and what only it has of the two datastores.

use std::rc::Rc;

use super::World;
use crate::cache::Cache;
use crate::condition::{Condition, Reason, Seen};
use crate::datastore::{Access, Datastore, DatastoreType, Etcd, Tree, Validity};
use crate::juju::Juju;
use crate::paths;
use crate::remote::Fault;
use crate::words::minute;

pub(super) const ETCD: &str = "etcd";
pub const ENDPOINTS_VARIABLE: &str = "ETCD_ENDPOINTS";

pub(super) struct Connection {
    access: Access,
    pub client: Rc<dyn Etcd>,
    pub datastore: Datastore,
    trees: Cache<String, Option<Rc<Tree>>>,
}

impl Connection {
    fn new(access: Access, client: Rc<dyn Etcd>) -> Self {
        Self {
            access,
            datastore: Datastore::new(client.clone()),
            client,
            trees: Cache::default(),
        }
    }

    pub fn forget_reads(&self) {
        self.datastore.forget_reads();
        self.trees.known().clear();
    }
}

pub(super) fn etcd_condition(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) | Fault::Failed(cause) => Reason::EtcdUnreachable.with(cause),
        Fault::Refused(cause)
        | Fault::Rejected(cause)
        | Fault::TooLarge(cause)
        | Fault::NoSuchKind(cause) => Reason::EtcdRefuses.with(cause),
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
        Ok(&self.etcd()?.access)
    }

    /// The same, while agents use etcd.
    pub fn agents_etcd(&self) -> Seen<Option<&Access>> {
        let is_used = self.datastore_type()? == DatastoreType::Etcd;
        is_used.then(|| self.etcd_access()).transpose()
    }

    /// The same, and also during a move if etcd answers.
    pub fn etcd_if_involved(&self) -> Seen<Option<&Access>> {
        let is_moving = self.placement()?.is_moving();
        Ok(self
            .agents_etcd()?
            .or_else(|| is_moving.then(|| self.etcd_access().ok())?))
    }

    pub fn etcd_alarms(&self) -> Seen<Vec<String>> {
        match self.agents_etcd()? {
            Some(_) => self.etcd()?.client.alarms().map_err(etcd_condition),
            None => Ok(Vec::new()),
        }
    }

    /// What lies at or under a key of the v2 keyspace. `None` where etcd does not serve that.
    pub fn v2(&self, key: &str) -> Seen<Option<Rc<Tree>>> {
        if self.agents_etcd()?.is_none() {
            return Ok(Some(Rc::default()));
        }
        let Connection { client, trees, .. } = self.etcd()?;
        let read = || Ok(client.read_v2(key)?.map(Rc::new));
        trees.get(key.into(), read).map_err(etcd_condition)
    }

    pub(super) fn etcd(&self) -> Seen<&Connection> {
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

    pub(super) fn connect(&self, access: Access) -> Seen<Connection> {
        let Condition { reason, detail } = match self.connector.etcd(&access) {
            Ok(client) => return Ok(Connection::new(access, client.into())),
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
