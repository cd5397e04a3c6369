//! Things that go wrong with real agents, on demand.

use anyhow::Result;

use super::{Model, lock};
use crate::ToolEvent;

pub(super) struct Trap {
    when: Box<dyn FnMut(&ToolEvent) -> bool + Send>,
    then: Box<dyn FnOnce(&Model) + Send>,
}

impl Model {
    /// Stops a unit's agent after the hook it is running: no hook, action or command starts. It keeps any leadership.
    pub fn pause_agent(&self, unit: &str) -> Result<()> {
        self.change(|state| state.unit_mut(unit).map(|unit| unit.agent.paused = true))
    }

    pub fn resume_agent(&self, unit: &str) -> Result<()> {
        self.change(|state| state.unit_mut(unit).map(|unit| unit.agent.paused = false))
    }

    /// Sends SIGKILL to the hook, action or command that the unit is running. Returns whether there was one.
    pub fn kill_hook(&self, unit: &str) -> bool {
        self.state()
            .running_on(unit)
            .filter(|context| context.kill())
            .count()
            > 0
    }

    /// Calls `then` once, after the first hook-tool call that `when` accepts and before the charm hears the answer.
    ///
    /// This is the place to move leadership or kill a hook at an exact step. The machine lock is held meanwhile,
    /// so `then` must not run anything on that machine through the model.
    pub fn after_tool_call(
        &self,
        when: impl FnMut(&ToolEvent) -> bool + Send + 'static,
        then: impl FnOnce(&Model) + Send + 'static,
    ) {
        lock(&self.0.traps).push(Trap {
            when: Box::new(when),
            then: Box::new(then),
        });
    }

    /// Forgets each [`Model::after_tool_call`] that has not fired, and returns how many there were.
    pub fn cancel_after_tool_call(&self) -> usize {
        lock(&self.0.traps).drain(..).count()
    }

    pub(crate) fn spring_traps(&self, event: &ToolEvent) {
        let sprung: Vec<Trap> = lock(&self.0.traps)
            .extract_if(.., |trap| (trap.when)(event))
            .collect();
        for trap in sprung {
            (trap.then)(self);
        }
    }
}
