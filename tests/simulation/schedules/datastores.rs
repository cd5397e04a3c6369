//! A move and a restore, interrupted after each of their effects in turn, while pods come and go.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::batch::{self, Tally};
use crate::in_use::InUse;
use crate::inhabited::{STORES, inhabited};
use crate::model::datastore::Store;
use crate::model::effect::{BETWEEN_HOOKS, Interruption, Record};
use crate::model::{Model, State, Unit};
use crate::operator::nth;
use crate::promises::is_write;
use crate::trial::{Next, Trial};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Move,
    /// No agent works on Kubernetes, so the move has to return to etcd.
    FailedMove,
    /// Pods have started since the backup, and then all of Calico's data was lost.
    Restore,
}

/// What happens right after an effect: to the hook, and whether another unit is elected.
const FAULTS: [(Interruption, bool); 4] = [
    (Interruption::Kill, false),
    (Interruption::Kill, true),
    (Interruption::None, true),
    (Interruption::FalseFailure, false),
];

struct Story {
    operation: Operation,
    from: Store,
    backup: String,
    contents: BTreeMap<String, Value>,
}

/// The cluster just before the action, or before a hook that writes.
struct Point {
    state: State,
    hook: Option<Next>,
    effects: Vec<Record>,
}

impl Story {
    fn begin(operation: Operation, from: Store, units: &[Unit]) -> (Self, Trial) {
        let model = inhabited(from, units);
        let (contents, backup) = (model.contents(), model.back_up());
        if operation == Operation::Restore {
            let file = model.state().machines[&0].file(&backup).unwrap().clone();
            units
                .iter()
                .for_each(|unit| model.edit().machine(*unit).restore(&backup, file.clone()));
            model.start_tenants("young");
            model.edit().lose_calico();
            if from == Store::Kubernetes {
                model.hook(0, "update-status");
            }
        } else {
            model.edit().pods.fails_on_kubernetes = operation == Operation::FailedMove;
            model.configure(json!({"datastore": from.other().name()}));
        }
        let story = Self {
            operation,
            from,
            backup,
            contents,
        };
        (story, Trial::new(model, InUse::without_budget()))
    }

    fn run_action(&self, trial: &Trial) {
        let (name, params) = match self.operation {
            Operation::Restore => ("restore", json!({"path": self.backup})),
            _ => ("move-datastore", json!({})),
        };
        let leader = trial.model.state().juju.leader.unwrap();
        trial.note_change(format!("{leader}* {name}"));
        trial.model.action(leader, name, params);
    }

    /// An action that is cut short before this has changed nothing, and is run again.
    fn is_on_record(&self, model: &Model) -> bool {
        let state = model.state();
        let record = |path| state.record(path).unwrap_or_default();
        match self.operation {
            Operation::Restore => {
                state.record("backup/0000").is_some()
                    || !record("datastore")["restore"]["unlock"].is_null()
                    || state.contents() == self.contents
            }
            _ => !record("datastore")["move"].is_null(),
        }
    }

    /// Before each hook one pod ends and another starts, wherever the plugin lets them.
    fn settle(&self, trial: &Trial, mut take: impl FnMut(Next)) {
        let (model, units) = (&trial.model, trial.model.live_units());
        trial.settle_by(|| {
            let Some(next) = trial.prepare_undisturbed_step() else {
                return false;
            };
            let unit = units[trial.notes().hooks % units.len()];
            let (name, mut state) = (format!("passing-{unit}"), model.edit());
            // Until the lock, Calico would give out the addresses that it has lost track of.
            if self.operation != Operation::Restore || state.stray_tenant().is_none() {
                let runs = state.tenants().iter().any(|(each, _)| *each == name);
                if !runs || state.delete_tenant(unit, &name).is_ok() {
                    state.start_tenant(unit, &name).ok();
                }
            }
            state.assert_no_address_is_shared();
            drop(state);
            take(next);
            true
        });
    }

    fn assert_has_ended(&self, trial: &Trial) {
        let end = match self.operation {
            Operation::Move => self.from.other(),
            _ => self.from,
        };
        trial.model.assert_whole(end, &self.contents);
        let state = trial.model.state();
        let record = state.record("datastore").unwrap();
        assert_eq!([&record["move"], &record["restore"]], [&Value::Null; 2]);
        assert_eq!(state.record("backup/0000"), None);
    }

    fn points(&self, trial: &Trial) -> Vec<Point> {
        let mut points = Vec::new();
        let mut keep = |hook, run: &dyn Fn()| {
            trial.model.forget_history();
            let state = trial.model.state().clone();
            run();
            let mut effects = trial.model.state().journal.clone();
            effects.retain(|record| record.event != BETWEEN_HOOKS);
            points.extend(effects.iter().any(is_write).then_some(Point {
                state,
                hook,
                effects,
            }));
        };
        keep(None, &|| self.run_action(trial));
        self.settle(trial, |next| keep(Some(next), &|| trial.take(next)));
        self.assert_has_ended(trial);
        points
    }

    fn interrupt(
        &self,
        point: &Point,
        effect: usize,
        (fate, elects): (Interruption, bool),
        tally: &Tally,
    ) {
        let Self {
            operation, from, ..
        } = self;
        let name = format!(
            "{operation:?} from {from:?}: {fate:?}, election {elects}, after {:?}",
            point.effects[effect]
        );
        let trial = Trial::new(Model::new(point.state.clone()), InUse::without_budget());
        tally.check(&name, &trial, || {
            let trap = trial.model.after_effect(nth(effect), move |model, _| {
                if elects {
                    model.edit().juju.elect(1);
                }
                fate
            });
            point
                .hook
                .map_or_else(|| self.run_action(&trial), |next| trial.take(next));
            drop(trap);
            if point.hook.is_none() && !self.is_on_record(&trial.model) {
                self.run_action(&trial);
            }
            trial.note_change("the fault is over");
            self.settle(&trial, |next| trial.take(next));
            self.assert_has_ended(&trial);
        });
    }
}

pub fn run_all(operation: Operation, units: &[Unit]) {
    for from in STORES {
        if operation == Operation::FailedMove && from == Store::Kubernetes {
            continue;
        }
        let (story, trial) = Story::begin(operation, from, units);
        let points = story.points(&trial);
        let what = format!("{operation:?} from {from:?} with {} units", units.len());
        batch::run(&what, &points, |point, tally| {
            for effect in 0..point.effects.len() {
                for fault in FAULTS {
                    story.interrupt(point, effect, fault, tally);
                }
            }
        });
    }
}
