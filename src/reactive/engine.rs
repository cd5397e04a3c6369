//! The dispatch loop, and the survey that says what it would do.

use std::collections::BTreeSet;
use std::mem;

use log::{debug, info, warn};
use serde::{Deserialize, Serialize};

use super::{Actor, Digest, Flag, FlagKind, Handler, Performed, PlanOf, StateMachine};
use crate::words::{join, texts};

/// How often one handler may act in a run. The longest chain of steps in any needs fewer.
const MAX_PASSES: usize = 12;
/// What a handler waits for when time has run out.
const NEXT_RUN: &str = "the next run";

/// Where a handler stood when the run ended.
pub enum Outcome<M: StateMachine> {
    /// The handler's guard waits for this.
    Guarded(String),
    /// Nothing is left to do; it may have notes.
    Done(Vec<M::Condition>),
    /// The handler could not read what it needs, or may not act yet.
    Waiting(M::Condition),
    /// An effect failed.
    Failed(M::Condition),
    /// Its effects succeed and are still needed. The text names its flag and an effect.
    Unsettled(String),
    /// It would perform these, if any, and set its flag; it has these notes. Only a survey ends so.
    Due(Vec<M::Effect>, Vec<M::Condition>),
}

pub struct Run<M: StateMachine> {
    /// By handler name, in table order.
    pub outcomes: Vec<(&'static str, Outcome<M>)>,
    /// The stored flags that were confirmed for today's inputs.
    confirmed: BTreeSet<M::Flag>,
    /// Set if time ran out.
    pub bookmark: Option<Bookmark>,
}

/// Where a run stopped. Starting from the top, the next could spend all its time on the same reads.
#[derive(Serialize, Deserialize)]
pub struct Bookmark {
    next_handler: String,
    confirmed: Vec<String>,
}

impl<M: StateMachine> Run<M> {
    pub fn is_set(&self, machine: &M, flag: M::Flag) -> bool {
        match flag.kind() {
            FlagKind::Observed => machine.observe(flag),
            FlagKind::Unit | FlagKind::Leader => self.confirmed.contains(&flag),
        }
    }

    /// The handlers that a survey found with work to do, be it work that has failed.
    pub fn due(&self) -> Vec<&'static str> {
        let due = self
            .outcomes
            .iter()
            .filter(|(_, outcome)| matches!(outcome, Outcome::Due(..) | Outcome::Failed(_)));
        due.map(|(name, _)| *name).collect()
    }

    fn new(handlers: &[&Handler<M>]) -> Self {
        let untried = |handler: &&Handler<M>| (handler.name, Outcome::Guarded(NEXT_RUN.into()));
        Self {
            outcomes: handlers.iter().map(untried).collect(),
            confirmed: BTreeSet::new(),
            bookmark: None,
        }
    }
}

/// Says what each handler would do, and changes nothing. Work that is due counts as done for the
/// guards that follow, so that the answer reaches past the first step.
pub fn survey<M: StateMachine>(machine: &M, handlers: &[&Handler<M>]) -> Run<M> {
    survey_after(machine, handlers, |_| None)
}

/// As `survey`. Work that is still due after `last_failure` of its handler is taken to fail again.
pub fn survey_after<M: StateMachine>(
    machine: &M,
    handlers: &[&Handler<M>],
    last_failure: impl Fn(&str) -> Option<M::Condition>,
) -> Run<M> {
    let mut run = Run::new(handlers);
    let mut assumed = BTreeSet::new();
    for (index, handler) in handlers.iter().enumerate() {
        let is_set = |flag| assumed.contains(&flag) || run.is_set(machine, flag);
        let outcome = match handler.unmet(machine, is_set) {
            Some(unmet) => Outcome::Guarded(unmet),
            None => match preview(machine, handler) {
                due @ Outcome::Due(..) => last_failure(handler.name).map_or(due, Outcome::Failed),
                outcome => outcome,
            },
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

fn preview<M: StateMachine>(machine: &M, handler: &Handler<M>) -> Outcome<M> {
    let plan = match (handler.plan)(machine) {
        Ok(plan) => plan,
        Err(condition) => return Outcome::Waiting(condition),
    };
    let redoes_work = redoes_work::<M>(&plan);
    let mut effects = plan.repairs;
    if let Some(condition) = plan.held_by.filter(|_| effects.is_empty()) {
        return Outcome::Waiting(condition);
    }
    let is_recorded = is_recorded(machine, handler, &plan.inputs);
    if is_recorded
        && redoes_work
        && let Err(condition) = machine.may_redo(&effects)
    {
        return Outcome::Waiting(condition);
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

fn is_recorded<M: StateMachine>(machine: &M, handler: &Handler<M>, inputs: &Digest) -> bool {
    handler
        .sets
        .is_some_and(|flag| machine.recorded(flag).as_ref() == Some(inputs))
}

/// Whether the repairs put back work that somebody has undone, if it was done for these inputs.
fn redoes_work<M: StateMachine>(plan: &PlanOf<M>) -> bool {
    !plan.is_update && plan.repairs.iter().any(M::can_be_undone)
}

/// Runs handlers until none is due.
pub fn converge<M: StateMachine>(actor: &mut impl Actor<M>, handlers: &[&Handler<M>]) -> Run<M> {
    resume(actor, handlers, None)
}

/// As `converge`. The first round skips the handlers before the bookmark, and keeps their flags.
pub fn resume<M: StateMachine>(
    actor: &mut impl Actor<M>,
    handlers: &[&Handler<M>],
    bookmark: Option<Bookmark>,
) -> Run<M> {
    let mut run = Run::new(handlers);
    let mut skipped = 0;
    if let Some(bookmark) = bookmark {
        let is_next = |handler: &&Handler<M>| handler.name == bookmark.next_handler;
        skipped = handlers.iter().position(is_next).unwrap_or_default();
        let flags = handlers.iter().take(skipped).filter_map(|each| each.sets);
        let kept = flags.filter(|flag| bookmark.confirmed.contains(&flag.to_string()));
        run.confirmed.extend(kept);
    }
    let mut engine = Engine {
        run,
        actor,
        batches: 0,
    };
    let mut passes = vec![0; handlers.len()];
    // How many batches of effects had run when each handler last planned. Until another runs, its
    // plan would be the same.
    let mut planned_at = vec![None; handlers.len()];
    let mut is_first = true;
    loop {
        let mut any_was_due = skipped > 0;
        for (index, handler) in handlers.iter().enumerate().skip(mem::take(&mut skipped)) {
            let stopped = matches!(
                engine.run.outcomes[index].1,
                Outcome::Failed(_) | Outcome::Unsettled(_)
            );
            if stopped || planned_at[index] == Some(engine.batches) {
                continue;
            }
            let before = engine.batches;
            let outcome = engine.settle(handler, &mut passes[index]);
            let guarded = matches!(outcome, Outcome::Guarded(_));
            any_was_due |= !guarded || engine.batches != before;
            planned_at[index] = (!guarded).then_some(engine.batches);
            engine.run.outcomes[index].1 = outcome;
            if engine.actor.machine().is_out_of_time() {
                // A handler that has had a whole run lets the others go first.
                let next = handlers.get(index + usize::from(is_first));
                engine.run.bookmark = Some(Bookmark {
                    next_handler: next.map_or("", |next| next.name).into(),
                    confirmed: texts(&engine.run.confirmed),
                });
                return engine.run;
            }
            is_first = false;
        }
        if !any_was_due {
            return engine.run;
        }
    }
}

struct Engine<'a, M: StateMachine> {
    actor: &'a mut dyn Actor<M>,
    run: Run<M>,
    batches: usize,
}

impl<M: StateMachine> Engine<'_, M> {
    /// Plans and acts for one handler until its plan is empty or it cannot go on.
    fn settle(&mut self, handler: &Handler<M>, passes: &mut usize) -> Outcome<M> {
        if let Some(flag) = handler.sets {
            self.run.confirmed.remove(&flag);
        }
        let mut just_done = Vec::new();
        loop {
            let machine = self.actor.machine();
            if let Some(unmet) = handler.unmet(machine, |flag| self.run.is_set(machine, flag)) {
                return Outcome::Guarded(unmet);
            }
            let plan = match (handler.plan)(machine) {
                Ok(_) if machine.is_out_of_time() => {
                    return Outcome::Guarded(NEXT_RUN.into());
                }
                Ok(plan) => plan,
                Err(condition) => return Outcome::Waiting(condition),
            };
            let (finishing, redoes_work) = (plan.repairs.is_empty(), redoes_work::<M>(&plan));
            if let Some(condition) = plan.held_by.filter(|_| finishing) {
                self.record(handler, None);
                return Outcome::Waiting(condition);
            }
            let is_recorded = is_recorded(machine, handler, &plan.inputs);
            if is_recorded && redoes_work {
                if let Err(condition) = machine.may_redo(&plan.repairs) {
                    return Outcome::Waiting(condition);
                }
                let (name, repairs) = (handler.name, join(&plan.repairs, ", "));
                warn!("{name}: repairing what has gone missing or changed: {repairs}");
                self.actor.will_redo(&plan.repairs);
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
                *passes += 1;
                if effects == just_done || *passes > MAX_PASSES {
                    let subject = handler
                        .sets
                        .map_or(handler.name.into(), |flag| flag.to_string());
                    return Outcome::Unsettled(format!("{subject} still needs to {first}"));
                }
                match self.perform(handler, &effects) {
                    Err(condition) => return Outcome::Failed(condition),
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
    ) -> Result<Performed, M::Condition> {
        self.batches += 1;
        let mut failure = None;
        for effect in effects {
            let is_out_of_time = self.actor.machine().is_out_of_time();
            if failure.is_some() && (is_out_of_time || !M::stands_alone(effect)) {
                break;
            }
            info!("{}: {effect}", handler.name);
            match self.actor.perform(effect) {
                Ok(Performed::Done) => {}
                Ok(Performed::Stale) => {
                    debug!("{}: what it read has changed; planning again", handler.name);
                    return failure.map_or(Ok(Performed::Stale), Err);
                }
                Err(condition) => failure = failure.or(Some(condition)),
            }
        }
        failure.map_or(Ok(Performed::Done), Err)
    }

    fn record(&mut self, handler: &Handler<M>, inputs: Option<Digest>) {
        let Some(flag) = handler.sets else { return };
        if self.actor.machine().recorded(flag) != inputs {
            let verb = if inputs.is_some() { "set" } else { "cleared" };
            info!("{}: {verb} flag {flag}", handler.name);
            self.actor.record(flag, inputs);
        }
    }
}

#[cfg(test)]
mod tests;
