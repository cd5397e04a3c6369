//! All that a hook can see, read when first asked for and then remembered.
//!
//! Handlers get a `&World` and so can only look. Effects need a `&mut World`, and drop what they
//! make stale.

pub mod admission;
mod calico;
mod cluster;
mod effect;
mod flannel;
mod history;
mod machine;
mod migration;
mod neighbours;
mod notes;
mod perform;
mod registry;
mod relations;
mod repairs;
mod rollout;
mod service;
mod settings;
mod upgrade;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use log::warn;

pub use calico::Member;
pub use effect::{Effect, Impact};
pub use migration::{OLD_CONTROLLER, OLD_MIGRATION_NEEDED};
pub use relations::LocalRelation;
pub use service::{AgentService, CALICO_RESOURCE, CNI_PLUGINS};
pub use settings::Settings;
pub use upgrade::OLD_COMPLETION_NEEDED;

use crate::datastore::{Access, Datastore, Etcd};
use crate::flavor::Flavor;
use crate::health::{Condition, Reason, Seen};
use crate::host::Host;
use crate::host::paths::UnitFiles;
use crate::juju::leader_data::LeaderData;
use crate::juju::{Address, Context, Juju, Recorder, RelationId, UnitName, Values};
use crate::kubernetes::views::{Node, Pod};
use crate::kubernetes::{ApiServer, Kubernetes};
use crate::reactive::{Digest, Store};
use crate::remote::Fault;
use crate::secret::Secret;

/// Every way out of the process.
pub struct Ports {
    pub juju: Box<dyn Juju>,
    pub host: Box<dyn Host>,
    pub connector: Box<dyn Connector>,
}

pub trait Connector {
    fn etcd(&self, access: &Access) -> Result<Box<dyn Etcd>, Fault>;
    fn api_server(&self, kubeconfig: &Secret) -> Result<Box<dyn ApiServer>, Fault>;
}

/// Looked at once. A failure is remembered too, so that nothing is waited for twice.
struct Fact<T>(OnceCell<Seen<T>>);

impl<T> Default for Fact<T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

impl<T> Fact<T> {
    fn known(value: T) -> Self {
        Self(Ok(value).into())
    }

    fn get(&self, look: impl FnOnce() -> Seen<T>) -> Seen<&T> {
        self.0.get_or_init(look).as_ref().map_err(Condition::from)
    }

    fn get_mut(&mut self) -> Option<&mut T> {
        self.0.get_mut()?.as_mut().ok()
    }
}

#[derive(Default)]
struct Facts {
    is_imagined: bool,
    is_leader: Fact<bool>,
    leader_data: Fact<LeaderData>,
    options: Fact<Values>,
    settings: Fact<Settings>,
    bgp_passwords: Fact<BTreeMap<String, Secret>>,
    cni: Fact<Vec<LocalRelation>>,
    collectors: Fact<Vec<RelationId>>,
    known_units: Fact<BTreeSet<UnitName>>,
    units: Fact<BTreeSet<UnitName>>,
    binding: Fact<Vec<Address>>,
    etcd: Fact<(Access, Datastore)>,
    kubernetes: Fact<Kubernetes>,
    kubernetes_minor: Fact<u16>,
    service_probe: Fact<()>,
    history: Fact<history::History>,
    cluster: ClusterFacts,
}

/// Worked out from lists, which any change in Kubernetes may alter.
#[derive(Default)]
struct ClusterFacts {
    node: Fact<Node>,
    own_agent: Fact<Option<Pod>>,
    agents: Fact<Vec<Pod>>,
    nodes: Fact<Vec<Node>>,
}

pub struct World {
    pub context: Context,
    recorder: Recorder,
    host: Box<dyn Host>,
    connector: Box<dyn Connector>,
    facts: Facts,
    store: RefCell<Store>,
    /// The store as it is on disk, or the bytes there that are no store.
    saved_store: Result<Store, Vec<u8>>,
}

impl World {
    pub fn new(context: Context, ports: Ports) -> Self {
        let files = UnitFiles::of(&context.unit);
        let path = files.store();
        let rebuilding = |cause: &dyn std::fmt::Display| {
            warn!("rebuilding the flag store {}: {cause}", path.display())
        };
        let saved_store = match ports.host.read(&path) {
            Ok(Some(bytes)) => Store::decode(&bytes)
                .inspect_err(|error| rebuilding(error))
                .map_err(|_| bytes),
            Ok(None) => Ok(Store::default()),
            Err(error) => {
                rebuilding(&error);
                Ok(Store::default())
            }
        };
        let store = RefCell::new(saved_store.clone().unwrap_or_default());
        let last: Option<notes::LastHook> =
            notes::read_note(ports.host.as_ref(), &files.last_hook());
        Self {
            context,
            recorder: Recorder::new(ports.juju, last.map(|it| it.answers).unwrap_or_default()),
            host: ports.host,
            connector: ports.connector,
            facts: Facts::default(),
            store,
            saved_store,
        }
    }

    /// From here on the world is as the leader would see it with these options. For surveys only.
    pub fn imagine(&mut self, options: Values) {
        self.facts = Facts {
            is_imagined: true,
            options: Fact::known(options),
            is_leader: Fact::known(true),
            ..Facts::default()
        };
    }

    /// An imagined world waits for nobody: other units will have done their part.
    pub fn is_imagined(&self) -> bool {
        self.facts.is_imagined
    }

    pub fn flavor(&self) -> Flavor {
        self.context.flavor
    }

    pub fn uses_daemon_set(&self, release: crate::calico::Release) -> bool {
        self.flavor().uses_daemon_set(release)
    }

    pub fn unit(&self) -> &UnitName {
        &self.context.unit
    }

    pub fn juju(&self) -> &dyn Juju {
        &self.recorder
    }

    pub fn host(&self) -> &dyn Host {
        self.host.as_ref()
    }

    pub fn files(&self) -> UnitFiles {
        UnitFiles::of(self.unit())
    }

    pub fn is_leader(&self) -> Seen<bool> {
        self.facts
            .is_leader
            .get(|| Ok(self.juju().is_leader()?))
            .copied()
    }

    /// Asks again, as leadership can be lost in the middle of a hook.
    pub fn is_still_leader(&mut self) -> Seen<bool> {
        if self.is_leader()? {
            self.facts.is_leader = Fact::default();
        }
        self.is_leader()
    }

    pub fn leader_data(&self) -> Seen<&LeaderData> {
        self.facts
            .leader_data
            .get(|| Ok(LeaderData::load(self.juju(), &self.context)?))
    }

    /// Takes effect for other units at `save_leader_data`.
    pub fn set_leader_data(&mut self, key: &str, value: Option<&str>) {
        if self.leader_data().is_ok()
            && let Some(data) = self.facts.leader_data.get_mut()
        {
            data.set(key, value);
        }
    }

    /// A deposed leader drops its changes: its successor finds the same facts in the cluster.
    pub fn save_leader_data(&mut self) -> Seen<()> {
        if !self
            .facts
            .leader_data
            .get_mut()
            .is_some_and(|data| data.has_changes())
        {
            return Ok(());
        }
        match (self.is_still_leader()?, self.facts.leader_data.get_mut()) {
            (true, Some(data)) => data.save(&self.recorder, &self.context)?,
            _ => self.facts.leader_data = Fact::default(),
        }
        Ok(())
    }

    pub fn unit_flag(&self, name: &str) -> Option<Digest> {
        self.store.borrow().flags.get(name).cloned()
    }

    pub fn set_unit_flag(&mut self, name: &str, inputs: Option<Digest>) {
        let flags = &mut self.store.get_mut().flags;
        if let Some(inputs) = inputs {
            flags.insert(name.into(), inputs);
            return;
        }
        // A set flag can wait for the end of the hook. A cleared one must not outlive a kill.
        flags.remove(name);
        if let Err(failure) = self.save_store() {
            warn!("{failure}");
        }
    }

    /// An answer that was costly to get. It is kept with the flags.
    pub fn memo<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.store.borrow().memo(name)
    }

    pub fn set_memo(&self, name: &str, value: &impl serde::Serialize) {
        self.store.borrow_mut().set_memo(name, value);
    }

    pub fn save_store(&mut self) -> Seen<()> {
        let store = self.store.borrow().clone();
        match &self.saved_store {
            Ok(saved) if *saved == store => return Ok(()),
            Ok(_) => {}
            Err(unread) => self.write_file(&self.files().unread_store(), unread, 0o600)?,
        }
        self.write_file(&self.files().store(), &store.encode(), 0o600)?;
        self.saved_store = Ok(store);
        Ok(())
    }
}

fn etcd_trouble(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) => Reason::EtcdUnreachable.with(cause),
        Fault::Refused(cause) | Fault::Rejected(cause) => Reason::EtcdRefuses.with(cause),
        Fault::OutOfTime => Reason::OutOfTime.with("etcd"),
    }
}

fn api_trouble(fault: Fault) -> Condition {
    match fault {
        Fault::Unreachable(cause) => Reason::ApiUnreachable.with(cause),
        Fault::Refused(cause) => {
            Reason::ApiRefuses.with(format!("{cause}; check {}", crate::host::paths::KUBECONFIG))
        }
        Fault::Rejected(cause) => Reason::ApiRefuses.with(cause),
        Fault::OutOfTime => Reason::OutOfTime.with("the Kubernetes API"),
    }
}
