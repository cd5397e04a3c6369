use std::collections::BTreeSet;

use log::{debug, info, warn};

use super::{Digest, Flag, Handler, Kind, Machine, Performed};

/// More turns at acting than the longest chain of steps in any handler needs.
const MAX_TURNS: usize = 12;

/// Where a handler stood when the run ended.
pub enum Outcome<M: Machine> {
    /// Its guard asks for this.
    Guarded(String),
    /// Nothing is left to do; it may have notes.
    Done(Vec<M::Trouble>),
    /// It could not look, or may not act yet.
    Waiting(M::Trouble),
    /// An effect failed.
    Failed(M::Trouble),
    /// Its effects succeed and are still needed. The text names its flag and an effect.
    Unsettled(String),
    /// It would perform these, if any, and set its flag; it has these notes. Only a survey ends so.
    Due(Vec<M::Effect>, Vec<M::Trouble>),
}

pub struct Run<M: Machine> {
    /// By handler name, in table order.
    pub outcomes: Vec<(&'static str, Outcome<M>)>,
    /// The stored flags that were confirmed for today's inputs.
    confirmed: BTreeSet<M::Flag>,
}

impl<M: Machine> Run<M> {
    pub fn is_set(&self, machine: &M, flag: M::Flag) -> bool {
        match flag.kind() {
            Kind::Observed => machine.observe(flag),
            Kind::Unit | Kind::Leader => self.confirmed.contains(&flag),
        }
    }

    fn new(handlers: &[&Handler<M>]) -> Self {
        let untried = |handler: &&Handler<M>| (handler.name, Outcome::Guarded(String::new()));
        Self {
            outcomes: handlers.iter().map(untried).collect(),
            confirmed: BTreeSet::new(),
        }
    }
}

/// Says what each handler would do, and changes nothing. Work that is due counts as done for the
/// guards that follow, so that the answer reaches past the first step.
pub fn survey<M: Machine>(machine: &M, handlers: &[&Handler<M>]) -> Run<M> {
    let mut run = Run::new(handlers);
    let mut assumed = BTreeSet::new();
    for (index, handler) in handlers.iter().enumerate() {
        let is_set = |flag| assumed.contains(&flag) || run.is_set(machine, flag);
        let outcome = match handler.guard.unmet(is_set) {
            Some(unmet) => Outcome::Guarded(unmet),
            None => preview(machine, handler),
        };
        match outcome {
            Outcome::Done(_) => run.confirmed.extend(handler.sets),
            Outcome::Due(..) => assumed.extend(handler.sets),
            _ => {}
        }
        run.outcomes[index].1 = outcome;
    }
    run
}

fn preview<M: Machine>(machine: &M, handler: &Handler<M>) -> Outcome<M> {
    let plan = match (handler.plan)(machine) {
        Ok(plan) => plan,
        Err(trouble) => return Outcome::Waiting(trouble),
    };
    let redoes_work = plan.redoes_work();
    let mut effects = plan.repairs;
    if let Some(trouble) = plan.held_by.filter(|_| effects.is_empty()) {
        return Outcome::Waiting(trouble);
    }
    let is_recorded = is_recorded(machine, handler, &plan.inputs);
    if is_recorded
        && redoes_work
        && let Err(trouble) = machine.may_redo(&effects)
    {
        return Outcome::Waiting(trouble);
    }
    if !effects.is_empty() || !is_recorded {
        effects.extend(plan.once);
    }
    if effects.is_empty() && (is_recorded || handler.sets.is_none()) {
        Outcome::Done(plan.notes)
    } else {
        Outcome::Due(effects, plan.notes)
    }
}

fn is_recorded<M: Machine>(machine: &M, handler: &Handler<M>, inputs: &Digest) -> bool {
    handler
        .sets
        .is_some_and(|flag| machine.recorded(flag).as_ref() == Some(inputs))
}

/// Runs handlers until none is due.
pub fn converge<M: Machine>(machine: &mut M, handlers: &[&Handler<M>]) -> Run<M> {
    let mut engine = Engine {
        run: Run::new(handlers),
        machine,
        batches: 0,
    };
    let mut turns = vec![0; handlers.len()];
    // The count of batches at which each handler last planned: until it moves, so would the plan.
    let mut planned_at = vec![None; handlers.len()];
    loop {
        let mut any_was_due = false;
        for (index, handler) in handlers.iter().enumerate() {
            let stopped = matches!(
                engine.run.outcomes[index].1,
                Outcome::Failed(_) | Outcome::Unsettled(_)
            );
            if stopped || planned_at[index] == Some(engine.batches) {
                continue;
            }
            let before = engine.batches;
            let outcome = engine.settle(handler, &mut turns[index]);
            let guarded = matches!(outcome, Outcome::Guarded(_));
            any_was_due |= !guarded || engine.batches != before;
            planned_at[index] = (!guarded).then_some(engine.batches);
            engine.run.outcomes[index].1 = outcome;
        }
        if !any_was_due {
            return engine.run;
        }
    }
}

struct Engine<'a, M: Machine> {
    machine: &'a mut M,
    run: Run<M>,
    batches: usize,
}

impl<M: Machine> Engine<'_, M> {
    /// Plans and acts for one handler until its plan is empty or it cannot go on.
    fn settle(&mut self, handler: &Handler<M>, turns: &mut usize) -> Outcome<M> {
        if let Some(flag) = handler.sets {
            self.run.confirmed.remove(&flag);
        }
        let mut just_done = Vec::new();
        loop {
            if let Some(unmet) = handler
                .guard
                .unmet(|flag| self.run.is_set(self.machine, flag))
            {
                return Outcome::Guarded(unmet);
            }
            let plan = match (handler.plan)(self.machine) {
                Ok(plan) => plan,
                Err(trouble) => return Outcome::Waiting(trouble),
            };
            let (finishing, redoes_work) = (plan.repairs.is_empty(), plan.redoes_work());
            if let Some(trouble) = plan.held_by.filter(|_| finishing) {
                self.record(handler, None);
                return Outcome::Waiting(trouble);
            }
            let is_recorded = is_recorded(self.machine, handler, &plan.inputs);
            if is_recorded && redoes_work {
                if let Err(trouble) = self.machine.may_redo(&plan.repairs) {
                    return Outcome::Waiting(trouble);
                }
                let repairs = Vec::from_iter(plan.repairs.iter().map(M::Effect::to_string));
                warn!(
                    "{}: repairing what has gone missing or changed: {}",
                    handler.name,
                    repairs.join(", ")
                );
                self.machine.will_redo(&plan.repairs);
            }
            let effects = match finishing {
                false => plan.repairs,
                true if is_recorded => Vec::new(),
                // The repairs have just done the same.
                true if plan.once == just_done => Vec::new(),
                true => plan.once,
            };
            if let Some(first) = effects.first() {
                // The flag clears first, so that a kill half way cannot leave it standing.
                self.record(handler, None);
                *turns += 1;
                if effects == just_done || *turns > MAX_TURNS {
                    let subject = handler
                        .sets
                        .map_or(handler.name.into(), |flag| flag.to_string());
                    return Outcome::Unsettled(format!("{subject} still needs to {first}"));
                }
                match self.perform(handler, &effects) {
                    Err(trouble) => return Outcome::Failed(trouble),
                    Ok(Performed::Stale) => {
                        just_done.clear();
                        continue;
                    }
                    Ok(Performed::Done) => just_done = effects,
                }
            }
            if finishing {
                self.record(handler, Some(plan.inputs));
                self.run.confirmed.extend(handler.sets);
                return Outcome::Done(plan.notes);
            }
        }
    }

    fn perform(
        &mut self,
        handler: &Handler<M>,
        effects: &[M::Effect],
    ) -> Result<Performed, M::Trouble> {
        self.batches += 1;
        for effect in effects {
            info!("{}: {effect}", handler.name);
            if self.machine.perform(effect)? == Performed::Stale {
                debug!("{}: what it read has changed; planning again", handler.name);
                return Ok(Performed::Stale);
            }
        }
        Ok(Performed::Done)
    }

    fn record(&mut self, handler: &Handler<M>, inputs: Option<Digest>) {
        let Some(flag) = handler.sets else { return };
        if self.machine.recorded(flag) != inputs {
            let verb = if inputs.is_some() { "set" } else { "cleared" };
            info!("{}: {verb} flag {flag}", handler.name);
            self.machine.record(flag, inputs);
        }
    }
}

#[cfg(test)]
mod tests;
