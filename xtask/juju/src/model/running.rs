//! Running things: due hooks, actions and commands.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{Model, lock};
use crate::agent::context::Job;
use crate::{ActionResult, Run};

/// More hooks than this on one unit in one `settle` means that hooks are bringing each other about.
const MAX_HOOKS_PER_UNIT: usize = 200;

impl Model {
    /// Runs due hooks, a hook for each unit in turn, until none is left, and returns them in order.
    ///
    /// A hook that fails is no error here: it leaves its unit in error, and has a [`Run::failure`].
    pub fn settle(&self) -> Result<Vec<Run>> {
        self.settle_where(|_| true)
    }

    /// Like [`Model::settle`], while every other unit stands still.
    pub fn settle_unit(&self, unit: &str) -> Result<Vec<Run>> {
        self.state().unit(unit)?;
        self.settle_where(|name| name == unit)
    }

    /// Runs the unit's next hook, if one is due.
    pub fn run_next_hook(&self, unit: &str) -> Result<Option<Run>> {
        let machine_lock = self.machine_lock(unit)?;
        let _held = lock(&machine_lock);
        self.advance(unit)
    }

    /// Whether no hook is due and nothing is running.
    pub fn is_idle(&self) -> bool {
        let state = self.state();
        state.contexts.is_empty()
            && state
                .units
                .keys()
                .all(|unit| state.next_step(unit).is_none())
    }

    /// Makes `update-status` due on a unit, or on every unit of an application.
    pub fn update_status(&self, target: &str) -> Result<()> {
        self.change(|state| {
            ensure!(
                state.units.contains_key(target) || state.apps.contains_key(target),
                "{target:?} not found"
            );
            let units = state
                .units
                .values_mut()
                .filter(|unit| unit.name == target || unit.app() == target);
            units.for_each(|unit| unit.agent.update_status_due = true);
            Ok(())
        })
    }

    /// `juju resolved`: makes the failed hook due again or, without `retry`, skips it for good.
    pub fn resolved(&self, unit: &str, retry: bool) -> Result<()> {
        let hook = self.change(|state| {
            let failure = state.unit_mut(unit)?.agent.failure.as_mut();
            let failure =
                failure.with_context(|| format!("unit {unit:?} is not in an error state"))?;
            failure.retry_due = retry;
            anyhow::Ok(failure.hook.clone())
        })?;
        if retry {
            Ok(())
        } else {
            self.skip_hook(unit, hook)
        }
    }

    /// Runs an action now, ahead of any due hook. `unit` may be `app/leader`; `params` is an object or null.
    ///
    /// An action that Juju would not accept is an error; one that ran and failed has [`ActionResult::failure`].
    pub fn run_action(&self, unit: &str, action: &str, params: Value) -> Result<ActionResult> {
        let unit = self.resolve_unit(unit)?;
        let charm = self.state().unit(&unit)?.charm()?;
        let declared = charm
            .actions
            .get(action)
            .with_context(|| format!("action {action:?} not defined on unit {unit:?}"))?;
        let params = declared
            .parameters(params, self.version())
            .context("validation failed")?;
        let machine_lock = self.machine_lock(&unit)?;
        let _held = declared.takes_machine_lock().then(|| lock(&machine_lock));
        let (run, output) = self.run_job(
            &unit,
            Job::Action {
                name: action.to_owned(),
                params,
            },
        )?;

        let mut results = output.results;
        results.insert("return-code".into(), run.exit_code.unwrap_or(-1).into());
        for (key, text) in [("stdout", &run.stdout), ("stderr", &run.stderr)] {
            if !text.is_empty() {
                results.insert(key.into(), text.as_str().into());
            }
        }
        Ok(ActionResult {
            failure: run.failure.clone().or(output.failure),
            results,
            log: output.log,
            run,
        })
    }

    /// `juju exec`: runs a bash script in the charm directory, with the hook tools. `unit` may be `app/leader`.
    pub fn exec(&self, unit: &str, script: &str) -> Result<Run> {
        let unit = self.resolve_unit(unit)?;
        let machine_lock = self.machine_lock(&unit)?;
        let _held = lock(&machine_lock);
        Ok(self
            .run_job(
                &unit,
                Job::Exec {
                    script: script.to_owned(),
                    from_client: true,
                },
            )?
            .0)
    }

    fn resolve_unit(&self, unit: &str) -> Result<String> {
        match unit.strip_suffix("/leader") {
            Some(app) => self
                .leader(app)
                .with_context(|| format!("could not determine leader for {app:?}")),
            None => Ok(unit.to_owned()),
        }
    }

    fn settle_where(&self, takes_part: impl Fn(&str) -> bool) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for _ in 0..MAX_HOOKS_PER_UNIT {
            let due: Vec<String> = {
                let state = self.state();
                state
                    .units
                    .keys()
                    .filter(|unit| takes_part(unit) && state.next_step(unit).is_some())
                    .cloned()
                    .collect()
            };
            if due.is_empty() {
                return Ok(runs);
            }
            for unit in due {
                // The background, if it runs, may have finished removing the unit.
                let Ok(machine_lock) = self.machine_lock(&unit) else {
                    continue;
                };
                let _held = lock(&machine_lock);
                runs.extend(self.advance(&unit)?);
            }
        }
        let last: Vec<_> = runs
            .iter()
            .rev()
            .take(6)
            .rev()
            .map(|run| format!("{} {}", run.unit, run.name))
            .collect();
        bail!(
            "the model has not settled after {} hooks; the last were: {}",
            runs.len(),
            last.join(", ")
        )
    }
}
