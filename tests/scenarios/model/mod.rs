//! An in-process stand-in for all that surrounds the charm: Juju, etcd, Kubernetes, Calico's
//! programs and the machines. The real handlers run against it.
//!
//! Nothing here reads a clock, a random number or a file, so a scenario repeats exactly. Every
//! change that the charm makes passes through [`Run::perform`].

mod agents;
pub mod api;
pub mod archives;
mod bird;
pub mod calico;
pub mod cni;
pub mod dataplane;
pub mod datastore;
mod driver;
pub mod earlier;
pub mod effect;
pub mod etcd;
pub mod flannel;
mod hook_tools;
pub mod juju;
mod kubelet;
mod log_capture;
pub mod machine;
mod merge;
pub mod migration;
pub mod network;
mod programs;
pub mod recording;
pub mod schema;
pub mod services;
pub mod tenants;
mod workloads;

use std::cell::{Ref, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use calico_charm::flavor::Flavor;
use calico_charm::remote::Fault;
use jiff::Timestamp;

pub use driver::{ActionResult, Outcome};
use effect::{Record, Run, Trap};
pub use programs::Completion;

/// The number of a unit, and of the machine that it is on.
pub type Unit = u32;

/// Plain data, so that a copy is an independent cluster.
#[derive(Clone)]
pub struct State {
    pub now: Timestamp,
    pub juju: juju::Controller,
    /// The first is the one that was deployed with the cluster.
    pub etcds: Vec<etcd::Server>,
    pub api: api::Server,
    pub machines: BTreeMap<Unit, machine::Machine>,
    pub pods: workloads::Pods,
    /// BGP routers answer unless they are listed here.
    pub silent_routers: BTreeSet<IpAddr>,
    /// How long each answer takes: of `etcd`, `api`, `bird`, or a program by its name.
    pub delays: BTreeMap<&'static str, Duration>,
    pub completion: Completion,
    /// How the next runs of `calico-upgrade start` fail, in order.
    pub start_failures: VecDeque<migration::StartFailure>,
    /// All that the charm has done, oldest first.
    pub journal: Vec<Record>,
    /// Chooses which unit goes next. Without one, units take turns.
    pub seed: Option<u64>,
}

impl State {
    pub fn new(flavor: Flavor, juju_major: u32) -> Self {
        Self {
            now: Timestamp::constant(1_800_000_000, 0),
            juju: juju::Controller::new(flavor, juju_major),
            etcds: Vec::new(),
            api: api::Server::default(),
            machines: BTreeMap::new(),
            pods: workloads::Pods::default(),
            silent_routers: BTreeSet::new(),
            delays: BTreeMap::new(),
            completion: Completion::Works,
            start_failures: VecDeque::new(),
            journal: Vec::new(),
            seed: None,
        }
    }

    pub fn flavor(&self) -> Flavor {
        self.juju.flavor
    }

    pub fn machine(&mut self, unit: Unit) -> &mut machine::Machine {
        self.machines.get_mut(&unit).expect("no such machine")
    }
}

/// A handle on one cluster. Clones share it; [`Model::fork`] copies it.
#[derive(Clone)]
pub struct Model {
    state: Rc<RefCell<State>>,
    trap: Rc<RefCell<Option<Trap>>>,
}

impl Model {
    pub fn new(state: State) -> Self {
        Self {
            state: Rc::new(state.into()),
            trap: Rc::default(),
        }
    }

    pub fn fork(&self) -> Self {
        Self::new(self.state().clone())
    }

    /// Clears the journal and the log, which make a copy costly.
    #[allow(dead_code, reason = "only the simulation uses it")]
    pub fn forget_history(&self) {
        let mut state = self.edit();
        state.journal.clear();
        state.juju.log.clear();
    }

    pub fn state(&self) -> Ref<'_, State> {
        self.state.borrow()
    }

    pub fn edit(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }
}

/// The answer of a server that may be having an outage.
fn fail_during(outage: &Option<Fault>) -> Result<(), Fault> {
    outage.clone().map_or(Ok(()), Err)
}

fn lost_answer() -> Fault {
    Fault::Unreachable("connection reset by peer".into())
}

impl calico_charm::world::Connector for Run {
    fn etcd(
        &self,
        access: &calico_charm::datastore::Access,
    ) -> Result<Box<dyn calico_charm::datastore::Etcd>, Fault> {
        Ok(Box::new(etcd::Client {
            run: self.clone(),
            access: access.clone(),
        }))
    }

    fn api_server(
        &self,
        _: &'static str,
        kubeconfig: &calico_charm::secret::Secret,
    ) -> Result<Box<dyn calico_charm::kubernetes::ApiServer>, Fault> {
        self.model.state().api.authenticate(kubeconfig.expose())?;
        Ok(Box::new(self.clone()))
    }
}
