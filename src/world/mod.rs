//! All that a hook can read, and the executor that makes all of its writes.
//!
//! Handlers and checks get a `&World`. Its ports are private to this module and it offers only
//! reads, so to change anything they return an `Effect`, which only the `Executor` performs. The
//! world itself keeps answers: see `cached` and `memoized`.

mod datastore;
mod effect;
mod etcd;
mod executor;
mod fact;
mod host;
mod juju;
mod kubernetes;
mod perform;
mod programs;
mod state;
pub mod systemd;

use std::any::{Any, type_name};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use jiff::Timestamp;

pub use datastore::{PLACEMENT, PLACEMENT_HINT, Placement, ROLLOUT};
pub use effect::{Effect, Impact, Scope};
pub use etcd::{ENDPOINTS_VARIABLE, installed_access};
pub use executor::Executor;
pub use host::is_overlay;
pub use juju::{CNI, COS_AGENT, LocalRelation, NRPE};
pub use state::{TIMER_HOOK, read_state};

use crate::condition::{Condition, Reason, Seen};
use crate::datastore::{Access, Datastore, Etcd};
use crate::deadline::Deadline;
use crate::flag::Flag;
use crate::flavor::{Flavor, Networking};
use crate::host::Host;
use crate::juju::leader_data::LeaderData;
use crate::juju::{Context, Recorder, UnitName, Values};
use crate::kubernetes::{ApiServer, Kubernetes};
use crate::metadata::Archive;
use crate::paths::UnitFiles;
use crate::reactive::{self, Digest, Flag as _, FlagKind, Store};
use crate::remote::Fault;
use crate::secret::Secret;
use fact::{AnyFacts, Fact};

pub type Plan = reactive::Plan<Effect, Condition>;

/// Every way out of the process but Juju's, and the deadline that they all keep.
pub struct Ports {
    pub host: Box<dyn Host>,
    pub connector: Box<dyn Connector>,
    pub deadline: Deadline,
}

pub trait Connector {
    fn etcd(&self, access: &Access) -> Result<Box<dyn Etcd>, Fault>;
    /// `name` tells two ways to the server apart, as one may hang while the other works.
    fn api_server(
        &self,
        name: &'static str,
        kubeconfig: &Secret,
    ) -> Result<Box<dyn ApiServer>, Fault>;
}

/// The options that the charm goes by: Juju's if they are good, and else the last that were.
pub struct InForce {
    pub config: Box<dyn Sections>,
    /// Whether `config` is what Juju's options say now.
    pub is_current: bool,
    /// Why Juju's options were refused, or what is doubtful in them.
    pub remarks: Vec<Condition>,
}

/// Parsed options. Each feature has a section, and finds it by its type.
pub trait Sections {
    fn sections(&self) -> Vec<&dyn Any>;
}

impl dyn Sections + '_ {
    pub fn get<T: 'static>(&self) -> Seen<&T> {
        let section = self
            .sections()
            .into_iter()
            .find_map(<dyn Any>::downcast_ref);
        let unknown = || format!("the charm does not read {}", type_name::<T>());
        section.ok_or_else(|| Reason::InvalidConfig.with(unknown()))
    }
}

/// Choosing the options takes every feature's checks, so the layer above them supplies it.
pub type ChooseOptions = fn(&World) -> Seen<InForce>;

/// For how long `World::cached` keeps an answer.
pub enum Until {
    HookEnds,
    KubernetesChanges,
    /// Or a program is replaced.
    CommandRuns,
}

#[derive(Default)]
struct Facts {
    is_dry_run: bool,
    is_leader: Fact<bool>,
    leader_data: Fact<LeaderData>,
    option_values: Fact<Values>,
    in_force: Fact<InForce>,
    is_choosing_options: Cell<bool>,
    cni: Fact<Vec<LocalRelation>>,
    placement: Fact<Placement>,
    etcd: Fact<etcd::Connection>,
    kubernetes: Fact<Rc<Kubernetes>>,
    /// Kubernetes as a datastore.
    objects: Fact<Datastore>,
    host: RefCell<host::Reads>,
    until_hook_ends: AnyFacts,
    until_kubernetes_changes: AnyFacts,
    until_command_runs: AnyFacts,
}

pub struct World {
    pub context: Context,
    pub archive: Archive,
    pub deadline: Deadline,
    /// This is the timer. What it finds to be wrong or due, a hook reads again.
    pub is_between_hooks: bool,
    /// Nothing that is remembered was read earlier.
    pub reading_since: Timestamp,
    juju: Recorder,
    host: Box<dyn Host>,
    connector: Box<dyn Connector>,
    choose_options: ChooseOptions,
    facts: Facts,
    store: RefCell<Store>,
}

impl World {
    pub fn unit(&self) -> &UnitName {
        &self.context.unit
    }

    pub fn application(&self) -> &str {
        &self.unit().application
    }

    pub fn flavor(&self) -> Flavor {
        self.archive.flavor
    }

    pub fn networking(&self) -> Networking {
        self.flavor().networking()
    }

    pub fn files(&self) -> UnitFiles {
        UnitFiles::of(self.unit())
    }

    /// Whether this is the `plan` action, which takes it that other units have done their part.
    pub fn is_dry_run(&self) -> bool {
        self.facts.is_dry_run
    }

    /// The first call after a change of options checks them against the cluster, which can take
    /// a list of every node.
    pub fn in_force(&self) -> Seen<&InForce> {
        if self.facts.is_choosing_options.replace(true) {
            let cause =
                "a feature's validate asked for the options in force, not the proposed ones";
            return Err(Reason::InvalidConfig.with(cause));
        }
        let in_force = self.facts.in_force.get(|| (self.choose_options)(self));
        self.facts.is_choosing_options.set(false);
        in_force
    }

    /// One section of the options in force.
    pub fn options<T: 'static>(&self) -> Seen<&T> {
        self.in_force()?.config.get()
    }

    /// The digest that a stored flag was last set for.
    pub fn flag(&self, flag: Flag) -> Option<Digest> {
        let name = flag.to_string();
        match flag.kind() {
            FlagKind::Observed => None,
            FlagKind::Unit => self.store.borrow().flags.get(&name).cloned(),
            FlagKind::Leader => Some(self.leader_data().ok()?.get(&name)?.to_owned().into()),
        }
    }

    /// Calls `read` once, and keeps its answer. Each closure in the source has its own.
    pub fn cached<T: 'static, F>(&self, until: Until, read: F) -> Seen<&T>
    where
        F: FnOnce(&Self) -> Seen<T> + Copy + 'static,
    {
        // A closure that captured a value would get the answer for the first such value.
        const { assert!(size_of::<F>() == 0) };
        let cache = match until {
            Until::HookEnds => &self.facts.until_hook_ends,
            Until::KubernetesChanges => &self.facts.until_kubernetes_changes,
            Until::CommandRuns => &self.facts.until_command_runs,
        };
        cache.fact::<F, T>().get(|| read(self))
    }

    /// Drops the reads that any effect, or any wait, may have outdated.
    fn forget_passing_reads(&self) {
        self.facts.host.take();
        if let Some(kubernetes) = self.facts.kubernetes.if_known() {
            kubernetes.forget_reads_ahead();
        }
    }

    /// What an earlier hook kept under this name in the flag store.
    pub fn memo<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.store.borrow().memo(name)
    }

    /// Keeps a costly answer from hook to hook. `read` is given the last one, and may return it.
    pub fn memoized<T>(&self, name: &str, read: impl FnOnce(Option<T>) -> Seen<T>) -> Seen<T>
    where
        T: Serialize + DeserializeOwned,
    {
        read(self.memo(name)).inspect(|answer| self.store.borrow_mut().set_memo(name, answer))
    }
}
