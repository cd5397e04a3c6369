//! Runs hooks as they fall due, as real agents do: machines in parallel, with `update-status` and retries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::Model;
use super::settings::RETRY_HOOKS;
use crate::Level;
use crate::state::State;

const TICK: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// Runs a model's hooks until dropped. Dropping it waits for the hooks that are running.
#[must_use = "hooks run only while this is kept"]
pub struct Background {
    model: Model,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Model {
    /// Juju's own interval is five minutes.
    pub fn run_in_background(&self, update_status_interval: Duration) -> Background {
        let stop = Arc::new(AtomicBool::new(false));
        let (model, stopped) = (self.clone(), stop.clone());
        let thread = thread::spawn(move || model.dispatch_until(&stopped, update_status_interval));
        Background {
            model: self.clone(),
            stop,
            thread: Some(thread),
        }
    }

    fn dispatch_until(&self, stop: &AtomicBool, update_status_interval: Duration) {
        thread::scope(|scope| {
            let mut workers: BTreeMap<String, ScopedJoinHandle<()>> = BTreeMap::new();
            let mut last_update_status = Instant::now();
            while !stop.load(Ordering::Relaxed) {
                let mut state = self.state();
                if last_update_status.elapsed() >= update_status_interval {
                    last_update_status = Instant::now();
                    state
                        .units
                        .values_mut()
                        .for_each(|unit| unit.agent.update_status_due = true);
                }
                schedule_retries(&mut state);
                workers.retain(|_, worker| !worker.is_finished());
                for unit in state.units.keys() {
                    if !workers.contains_key(unit) && state.next_step(unit).is_some() {
                        let name = unit.clone();
                        workers.insert(unit.clone(), scope.spawn(move || self.work(&name, stop)));
                    }
                }
                drop(self.0.changed.wait_timeout(state, TICK));
            }
        });
    }

    fn work(&self, unit: &str, stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) && self.state().next_step(unit).is_some() {
            if let Err(error) = self.run_next_hook(unit) {
                // Trying again at once would fail again at once, so the agent stops until it is resumed.
                self.state().log(
                    unit,
                    Level::Error,
                    "uniter",
                    format!("the agent has stopped: {error:#}"),
                );
                let _ = self.pause_agent(unit);
            }
        }
    }
}

fn schedule_retries(state: &mut State) {
    if state
        .model_config
        .get(RETRY_HOOKS)
        .is_some_and(|enabled| enabled == "false")
    {
        return;
    }
    for failure in state
        .units
        .values_mut()
        .filter_map(|unit| unit.agent.failure.as_mut())
    {
        let delay = FIRST_RETRY
            .saturating_mul(2_u32.saturating_pow(failure.attempts - 1))
            .min(LONGEST_RETRY);
        failure.retry_due |= failure.at.elapsed() >= delay;
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.model
            .change(|_| self.stop.store(true, Ordering::Relaxed));
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
