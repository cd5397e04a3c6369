//! What a cluster is, and where it starts from: all that decides the state it should end in.

use calico_charm::flavor::Flavor;
use fastrand::Rng;
use serde_json::json;

use crate::change::Change;
use crate::model::archives::plugins;
use crate::model::earlier::Earlier;
use crate::model::machine::Role;
use crate::model::{Model, Unit};
use crate::operator::{FLAVORS, JUJU_VERSIONS, fresh_as};
use crate::trial::Trial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Fresh,
    /// Deployed by this charm, and at rest.
    Running,
    Calico2,
    Stuck,
    Reactive,
    Ops,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// A control plane with no kubelet.
    Bare,
    ControlPlane,
    Worker,
}

pub const PLACES: [Place; 3] = [Place::Bare, Place::ControlPlane, Place::Worker];

#[derive(Clone, Debug)]
pub struct Shape {
    pub flavor: Flavor,
    pub juju: u32,
    pub start: Start,
    /// Whether `release` holds an earlier charm's cluster at the first Calico 3 that it runs.
    pub is_held: bool,
    /// By unit. The last has a kubelet, and the pod.
    pub places: Vec<Place>,
    pub leader: Unit,
    pub change: Option<Change>,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Shape {
    /// Small clusters come most often: they show most faults, and cost the least.
    pub fn draw(rng: &mut Rng) -> Self {
        use Start::*;
        let flavor = pick(rng, &FLAVORS);
        let start = match pick(rng, &[Fresh, Running, Calico2, Stuck, Reactive, Ops]) {
            Ops if flavor == Flavor::Canal => Reactive,
            start => start,
        };
        let units = match rng.u8(..8) {
            0 => rng.u32(4..=7),
            _ => pick(rng, &[1, 2, 2, 2, 3, 3]),
        };
        // The ops charm is younger than kubelets on control planes.
        let possible = |unit| &PLACES[usize::from(start == Ops || unit == units - 1)..];
        Self {
            flavor,
            juju: pick(rng, &JUJU_VERSIONS),
            start,
            is_held: rng.bool(),
            places: (0..units).map(|unit| pick(rng, possible(unit))).collect(),
            leader: rng.u32(..units),
            change: Some(Change::draw(rng, flavor)).filter(|_| start == Running || rng.bool()),
        }
    }

    pub fn build(&self) -> Model {
        let model = fresh_as(self.flavor, self.juju, self.leader, &[]);
        for (unit, place) in (0..).zip(&self.places) {
            let role = match place {
                Place::Bare | Place::ControlPlane => Role::ControlPlane,
                Place::Worker => Role::Worker,
            };
            model.add_unit_on(unit, role);
            if *place == Place::Bare {
                model.edit().machine(unit).uninstall_kubelet();
            }
        }
        model.settle_kubernetes();
        model
    }

    /// Brings the machines that `build` gives to the state that `start` names.
    pub fn reach_start(&self, trial: &Trial) {
        let model = &trial.model;
        let (earlier, release) = match self.start {
            Start::Fresh => return,
            Start::Running => {
                trial.settle();
                let last = self.places.len() as Unit - 1;
                model.edit().network_a_pod(last).unwrap();
                return;
            }
            Start::Calico2 => (Earlier::Calico2, "v3.10.1"),
            Start::Stuck => (Earlier::Stuck, "v3.10.1"),
            Start::Reactive => (Earlier::Reactive, "v3.21.4"),
            Start::Ops => (Earlier::Ops, "v3.27.4"),
        };
        if self.is_held && self.flavor == Flavor::Calico {
            model.edit().juju.configure(&json!({"release": release}));
        }
        model.clone().left_by(earlier);
        // A new machine has no CNI plugins from the earlier charm.
        if self.change == Some(Change::NewUnit) && self.start != Start::Calico2 {
            model.edit().juju.attach("calico", &plugins());
        }
    }
}
