//! What an operator does to a cluster and sees of it. Unit 0 is on the control plane.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use calico_charm::charm::verdict::Assessment;
use calico_charm::flavor::Flavor;
use calico_charm::juju::{State as Workload, Status};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::model::archives::{AMD64, archive, plugins, program};
use crate::model::effect::{BETWEEN_HOOKS, Effect, Record};
use crate::model::etcd::Server;
use crate::model::machine::{Machine, Role};
use crate::model::{Model, State, Unit, flannel, recording};
use crate::promises::{self, trace};

pub const FLAVORS: [Flavor; 2] = [Flavor::Calico, Flavor::Canal];
pub const JUJU_VERSIONS: [u32; 3] = [2, 3, 4];
pub const UNITS: [Unit; 3] = [0, 1, 2];
pub const AGENT: &str = "DaemonSet/calico-node";
pub const PULLER: &str = "DaemonSet/calico-image-pull";

pub fn fresh(juju: u32, leader: Unit, units: &[Unit]) -> Model {
    fresh_as(Flavor::Calico, juju, leader, units)
}

/// Machines and an etcd, with the charm's first hooks owed and none run.
pub fn fresh_as(flavor: Flavor, juju: u32, leader: Unit, units: &[Unit]) -> Model {
    let model = Model::new(State::new(flavor, juju));
    if flavor == Flavor::Canal {
        let flanneld = archive("flanneld", &program(AMD64, flannel::RELEASE));
        model.edit().juju.attach("flannel", &flanneld);
        model.edit().juju.attach("calico", &plugins());
    }
    model.edit().juju.leader = Some(leader);
    model.add_etcd(Server::new("etcd", "https://10.0.5.1:2379"));
    for &unit in units {
        model.add_unit(unit);
    }
    model.settle_kubernetes();
    model
}

pub fn deployed_on(juju: u32, leader: Unit) -> Model {
    deployed_as(Flavor::Calico, juju, leader)
}

/// A copy of the cluster that `build` makes, which runs once for each name however many tests ask.
pub fn shared(name: String, build: impl FnOnce() -> Model) -> Model {
    static CLUSTERS: Mutex<BTreeMap<String, Arc<OnceLock<State>>>> = Mutex::new(BTreeMap::new());
    let cluster = CLUSTERS
        .lock()
        .unwrap()
        .entry(name.clone())
        .or_default()
        .clone();
    let state = || recording::in_file(&name, build).state().clone();
    Model::new(cluster.get_or_init(state).clone())
}

/// These units, active under default options.
pub fn deployed_with(flavor: Flavor, juju: u32, leader: Unit, units: &[Unit]) -> Model {
    shared(
        format!("deployed {flavor} {units:?} on juju {juju} led by {leader}"),
        || {
            let model = fresh_as(flavor, juju, leader, units);
            model.settle();
            model.assert_active();
            model.edit().juju.log.clear();
            model
        },
    )
}

pub fn deployed_as(flavor: Flavor, juju: u32, leader: Unit) -> Model {
    deployed_with(flavor, juju, leader, &UNITS)
}

/// As `fresh`, with no etcd anywhere.
pub fn fresh_on_kubernetes(juju: u32, leader: Unit, units: &[Unit]) -> Model {
    let model = Model::new(State::new(Flavor::Calico, juju));
    model.edit().juju.leader = Some(leader);
    model
        .edit()
        .juju
        .configure(&json!({"datastore": "kubernetes"}));
    units.iter().for_each(|unit| model.add_unit(*unit));
    model.settle_kubernetes();
    model
}

/// As `deployed`, with no etcd anywhere.
pub fn deployed_on_kubernetes() -> Model {
    shared("deployed on kubernetes".into(), || {
        let model = fresh_on_kubernetes(3, 0, &UNITS);
        model.settle();
        model.assert_active();
        model
    })
}

/// On Juju 3, led from the control plane.
pub fn deployed() -> Model {
    deployed_on(3, 0)
}

impl Model {
    pub fn add_unit(&self, unit: Unit) {
        let role = match unit {
            0 => Role::ControlPlane,
            _ => Role::Worker,
        };
        self.add_unit_on(unit, role);
    }

    pub fn add_unit_on(&self, unit: Unit, role: Role) {
        let mut state = self.edit();
        state.machines.insert(unit, Machine::new(unit, role));
        state.juju.add_unit(unit, role);
        state.install_agents(unit);
    }

    pub fn add_etcd(&self, server: Server) {
        let mut state = self.edit();
        state
            .juju
            .relate_with_bag("etcd", &server.application, &server.bag());
        state.etcds.push(server);
    }

    pub fn configure(&self, options: Value) {
        self.edit().juju.configure(&options);
        self.settle();
    }

    pub fn attach_program(&self, resource: &str, name: &str) {
        let contents = archive(name, &program(AMD64, name));
        self.edit().juju.attach(resource, &contents);
        self.settle();
    }

    pub fn update_status(&self) {
        self.wait_minutes(0);
    }

    /// No hook is fired: all that happens is the timer's doing.
    pub fn idle(&self, minutes: i64) {
        self.settle_kubernetes();
        self.edit().now += SignedDuration::from_mins(minutes);
        self.settle();
    }

    pub fn set_link_mtu(&self, mtu: u32) {
        let mut state = self.edit();
        state
            .machines
            .values_mut()
            .for_each(|machine| machine.mtu = mtu);
    }

    /// As `set_link_mtu`, and lets the units report it.
    pub fn use_jumbo_frames(&self) {
        self.set_link_mtu(9000);
        self.update_status();
    }

    /// In the datastore that is in use.
    pub fn edit_calico<T>(&self, edit: impl FnOnce(&mut Server) -> T) -> T {
        let store = self.state().live_store();
        self.edit().edit_calico(store, edit)
    }

    pub fn lock_datastore(&self) {
        self.edit_calico(|calico| calico.set_datastore_ready(false));
    }

    pub fn is_locked(&self) -> bool {
        self.state().live().datastore_ready() == Some(false)
    }

    /// `calicoctl apply`, of the fields given.
    pub fn calicoctl(&self, kind: &str, name: &str, spec: Value) {
        self.edit_calico(|calico| calico.save(kind, name, &json!({"spec": spec})));
    }

    pub fn label_node(&self, unit: Unit, labels: Value) {
        let path = format!("Node/{}", self.state().machines[&unit].node_name);
        let changes = json!({"metadata": {"labels": labels}});
        self.edit().api.merge(&path, &changes);
    }

    /// Null for a resource that does not exist.
    pub fn spec(&self, kind: &str, name: &str) -> Value {
        let resource = self.state().live().resource(kind, name);
        resource.unwrap_or_default()["spec"].clone()
    }

    pub fn specs(&self, kind: &str) -> BTreeMap<String, Value> {
        let resources = self.state().live().resources(kind).into_iter();
        resources
            .map(|(name, at)| (name, at["spec"].clone()))
            .collect()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.specs(kind).into_keys().collect()
    }

    pub fn node_bgp(&self, unit: Unit) -> Value {
        let name = self.state().calico_name(unit);
        self.spec("Node", &name)["bgp"].clone()
    }

    /// Null for a Kubernetes object that does not exist.
    pub fn object(&self, path: &str) -> Value {
        Value::clone(&self.state().api.get(path).unwrap_or_default())
    }

    /// A key of the unit's bag on the `cni` relation.
    pub fn published(&self, unit: Unit, key: &str) -> Option<String> {
        let state = self.state();
        let relation = crate::model::juju::Controller::cni_relation(state.machines[&unit].role);
        state
            .juju
            .bag(relation, &format!("calico/{unit}"))
            .remove(key)
    }

    pub fn status(&self, unit: Unit) -> Status {
        let status = self.state().juju.agents[&unit].status.clone();
        status.expect("the unit has set no status")
    }

    /// The status that a hook would set if it repaired nothing.
    pub fn assessed(&self, unit: Unit) -> Status {
        Assessment::of(self.open(unit).unwrap().world())
            .unit
            .status()
    }

    pub fn live_units(&self) -> Vec<Unit> {
        let state = self.state();
        let units = state.juju.agents.keys().copied();
        units.filter(|unit| state.machines[unit].up).collect()
    }

    #[track_caller]
    pub fn assert_status(&self, unit: Unit, expected: Workload, words: &[&str]) {
        assert!(!words.contains(&""), "an empty word matches any message");
        let Status { state, message } = self.status(unit);
        let says = |word: &&str| message.to_lowercase().contains(&word.to_lowercase());
        assert!(
            state == expected && words.iter().all(says),
            "unit {unit} should be {expected} and say {words:?}\n{}",
            trace(&self.state())
        );
    }

    #[track_caller]
    pub fn assert_all(&self, expected: Workload, words: &[&str]) {
        assert_ne!(self.live_units(), [0; 0]);
        for unit in self.live_units() {
            self.assert_status(unit, expected, words);
        }
    }

    /// Tries the options on a copy, where they must change nothing and block every unit.
    #[track_caller]
    pub fn assert_options_refused(&self, options: Value, words: &[&str]) {
        let model = self.fork();
        assert_eq!(
            model.writes_of(|| model.configure(options.clone())),
            [],
            "{options}"
        );
        model.assert_all(Workload::Blocked, words);
    }

    #[track_caller]
    pub fn assert_active(&self) {
        self.assert_all(Workload::Active, &[]);
        promises::check_etcd_holds_no_secret(&self.state());
    }

    /// All effects of the charm's hooks during `act`.
    pub fn records_of(&self, act: impl FnOnce()) -> Vec<Record> {
        let start = self.state().journal.len();
        act();
        let mut records = self.state().journal[start..].to_vec();
        records.retain(|at| at.event != BETWEEN_HOOKS);
        records
    }

    /// The charm's writes during `act`, with those of the timer between hooks.
    pub fn writes_of(&self, act: impl FnOnce()) -> Vec<Effect> {
        let start = self.state().journal.len();
        act();
        let state = self.state();
        let records = state.journal[start..].iter();
        let writes = records.filter(|record| promises::is_write(record));
        writes.map(|record| record.effect.clone()).collect()
    }

    /// The owner of each pod that was made during `act`, but for those that only pull images.
    pub fn restarts_of(&self, act: impl FnOnce()) -> Vec<String> {
        let start = self.state().pods.made.len();
        act();
        let mut owners = self.state().pods.made[start..].to_vec();
        owners.retain(|owner| owner != PULLER);
        owners.sort();
        owners
    }

    /// Of a pod, of the agent's container, or of flanneld.
    #[track_caller]
    pub fn assert_no_restart(&self, act: impl FnOnce()) {
        let mut writes = Vec::new();
        let restarts = self.restarts_of(|| writes = self.writes_of(act));
        assert_eq!(restarts, [""; 0], "{}", trace(&self.state()));
        writes.retain(|effect| matches!(effect, Effect::Command(line) if line.ends_with(" flannel.service") && !line.contains("enable")));
        assert_eq!(writes, [], "{}", trace(&self.state()));
    }

    /// One more hook on each unit does nothing but set the status.
    #[track_caller]
    pub fn assert_settled(&self) {
        let mut records = self.records_of(|| self.update_status());
        records.retain(promises::is_more_than_status);
        assert!(records.is_empty(), "{records:#?}\n{}", trace(&self.state()));
    }
}

/// Picks the effect with this index, counting from now.
pub fn nth(index: usize) -> impl FnMut(&Record) -> bool {
    let mut seen = 0..;
    move |_| seen.next() == Some(index)
}
