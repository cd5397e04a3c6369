//! Runs the charm: single hooks and actions, and whatever is due until the cluster is at rest.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use calico_charm::charm::{departure, options, prove, watch};
use calico_charm::condition::{Reason, Seen};
use calico_charm::deadline::Deadline;
use calico_charm::dispatch::dispatch;
use calico_charm::juju::{Bag, Context, Event, Juju, RelationId, Values};
use calico_charm::metadata::Archive;
use calico_charm::paths::UnitFiles;
use calico_charm::world::Executor;
use jiff::SignedDuration;
use serde_json::Value;

use super::effect::{BETWEEN_HOOKS, Kill, Run, RunState};
use super::juju::{APPLICATION, Hook, unit_name};
use super::recording::record;
use super::{Model, State, Unit, log_capture};
use crate::promises;

/// Rounds of `settle`: far more than any scenario needs, so reaching it means a loop.
const MAX_STEPS: usize = 500;
const BETWEEN_TICKS: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct ActionResult {
    pub values: Bag,
    pub failure: Option<String>,
}

/// How one hook or action went.
#[derive(Debug)]
pub struct Outcome {
    pub unit: Unit,
    pub event: Event,
    pub remote_unit: Option<String>,
    /// Why Juju counts it as failed.
    pub error: Option<String>,
    /// Whether a fault was injected into it.
    pub disturbed: bool,
    /// How many requests it sent to etcd and the API server.
    pub requests: usize,
    /// How long it waited for answers.
    pub time: Duration,
    pub log: Vec<String>,
    pub result: ActionResult,
}

impl Model {
    /// Runs a hook out of turn.
    pub fn hook(&self, unit: Unit, name: &str) -> Outcome {
        self.run(unit, &Hook::named(name), None)
    }

    pub fn action(&self, unit: Unit, name: &str, params: Value) -> ActionResult {
        let params = self.state().juju.action_params(name, &params);
        self.run(unit, &Hook::named(name), Some(params)).result
    }

    /// Runs the next hook that Juju owes a unit. One that fails stays owed.
    pub fn next_hook(&self, unit: Unit) -> Option<Outcome> {
        let hook = self.begin_next_hook(unit)?;
        let outcome = self.run(unit, &hook, None);
        match outcome.error {
            Some(_) => self
                .edit()
                .juju
                .agents
                .get_mut(&unit)?
                .queue
                .push_front(hook),
            None => self.finish_hook(unit, &hook),
        }
        Some(outcome)
    }

    /// Takes the next hook that Juju owes a unit as done, without running the charm.
    pub fn skip_next_hook(&self, unit: Unit) -> Option<Hook> {
        self.begin_next_hook(unit)
            .inspect(|hook| self.finish_hook(unit, hook))
    }

    /// Runs `command` with the unit's hook tools, as `juju-exec` does.
    #[allow(dead_code, reason = "only the contract tests use it")]
    pub fn exec(&self, unit: Unit, command: &mut dyn FnMut(&dyn Juju)) {
        let run = self.prepare(unit, &Hook::named("exec"), None);
        command(&run);
        run.commit().unwrap();
    }

    /// The unit's host and its way to both servers, outside any hook.
    pub fn between_hooks(&self, unit: Unit) -> Run {
        self.prepare(unit, &Hook::named(BETWEEN_HOOKS), None)
    }

    fn begin_next_hook(&self, unit: Unit) -> Option<Hook> {
        let hook = self.edit().juju.agents.get_mut(&unit)?.queue.pop_front()?;
        if hook.name == "leader-elected" && self.state().juju.leader != Some(unit) {
            return self.begin_next_hook(unit);
        }
        self.edit().juju.begin(unit, &hook);
        Some(hook)
    }

    fn finish_hook(&self, unit: Unit, hook: &Hook) {
        self.edit().juju.finish(unit, hook);
        if hook.name == self.state().juju.last_hook() {
            self.edit().remove_agent(unit);
        }
    }

    /// Runs hooks, Kubernetes and the timer until none of them changes anything. Juju's
    /// `update-status` has no part in it.
    pub fn settle(&self) {
        for _ in 0..MAX_STEPS {
            let moved = self.run_owed_hooks() | self.edit().step_cluster();
            if !(moved
                || self.run_pending_work()
                || self.edit().step_cluster()
                || self.check_health()
                || self.felix_has_just_changed()
                || self.any_is_proving())
            {
                return;
            }
        }
        panic!("it does not settle\n{}", promises::trace(&self.state()));
    }

    /// The charm then only waits for a while, which is not yet the end.
    fn felix_has_just_changed(&self) -> bool {
        let state = self.state();
        let resources = state.live().resources("FelixConfiguration");
        resources.values().any(|at| {
            let changed = at["metadata"]["annotations"]["calico.charm/changed"].as_str();
            let changed = changed.map(|time| time.parse().unwrap());
            changed.is_some_and(|time| state.now.duration_since(time).as_secs() < 60)
        })
    }

    /// A finding takes a while to be confirmed, which is not yet the end either.
    fn any_is_proving(&self) -> bool {
        self.free_units().iter().any(|unit| {
            let status = self.state().juju.agents[unit].status.clone();
            status.is_some_and(|status| status.message.starts_with(Reason::Proving.headline()))
        })
    }

    /// Lets Kubernetes come to rest while no hook runs.
    pub fn settle_kubernetes(&self) {
        while self.edit().step_cluster() {}
    }

    /// Lets time pass, up to an `update-status` on every unit and all that follows from it.
    pub fn wait_minutes(&self, minutes: i64) {
        self.settle_kubernetes();
        self.edit().now += SignedDuration::from_mins(minutes);
        self.free_units()
            .into_iter()
            .for_each(|unit| self.gather_evidence(unit));
        self.edit().juju.queue_for_all("update-status");
        self.settle();
    }

    /// The part of the timer's round that enters no hook.
    pub fn gather_evidence(&self, unit: Unit) {
        if self.has_timer(unit)
            && let Some(mut executor) = self.open(unit)
        {
            prove::gather_evidence(&mut executor);
        }
    }

    fn has_timer(&self, unit: Unit) -> bool {
        let timer = format!("calico-charm-calico-{unit}.timer");
        self.state().machines[&unit]
            .active_services
            .contains(&timer)
    }

    pub fn alarm_is_set(&self, unit: Unit) -> bool {
        let alarm = UnitFiles::of(&unit_name(unit).parse().unwrap()).alarm();
        self.state().machines[&unit].file(alarm).is_some()
    }

    pub fn free_units(&self) -> Vec<Unit> {
        let state = self.state();
        let agents = state.juju.agents.iter();
        let free = agents.filter(|(unit, agent)| !agent.busy && state.machines[unit].up);
        free.map(|(unit, _)| *unit).collect()
    }

    /// Gives each unit a turn: of one hook, or with a seed, of none to three.
    fn run_owed_hooks(&self) -> bool {
        let mut any_owed = false;
        for unit in self.free_units() {
            any_owed |= !self.state().juju.agents[&unit].queue.is_empty();
            let hooks = self.edit().roll().map_or(1, |roll| roll % 4);
            for _ in 0..hooks {
                self.next_hook(unit);
            }
        }
        any_owed
    }

    /// The world as the timer opens it. `None` before the unit's first hook.
    pub fn open(&self, unit: Unit) -> Option<Executor> {
        let run = self.between_hooks(unit);
        Executor::between_hooks(run.ports(), &run.context.unit, options::choose)
    }

    /// The timer's first step. Says whether the unit has stopped running the charm.
    pub fn clear_up(&self, unit: Unit) -> Seen<bool> {
        self.open(unit)
            .map_or(Ok(false), |mut executor| departure::clear_up(&mut executor))
    }

    /// One round of the timer on every unit that has it. Says whether any entered the charm.
    pub fn check_health(&self) -> bool {
        let units = self.free_units().into_iter();
        units.filter_map(|unit| self.check_health_of(unit)).count() > 0
    }

    /// One round of a unit's timer. Gives the hook that the timer ran, if it ran one.
    pub fn check_health_of(&self, unit: Unit) -> Option<Outcome> {
        self.has_timer(unit).then_some(())?;
        assert_eq!(self.clear_up(unit), Ok(false), "the unit has not gone");
        let mut outcome = None;
        let enter = || {
            let error = &outcome.insert(self.hook(unit, "tick")).error;
            error.clone().map_or(Ok(()), Err)
        };
        // As on a machine, the next round follows one that failed.
        let _ = watch::check_health(|| self.open(unit), enter);
        outcome
    }

    /// Runs the `tick` hook on each unit that has work pending. Says whether any was done or failed.
    fn run_pending_work(&self) -> bool {
        self.edit().now += BETWEEN_TICKS;
        let start = self.state().journal.len();
        let mut failed = false;
        for unit in self.free_units() {
            if self.alarm_is_set(unit) {
                self.gather_evidence(unit);
                failed |= self.hook(unit, "tick").error.is_some();
            }
        }
        failed || self.state().journal[start..].iter().any(promises::is_write)
    }

    fn run(&self, unit: Unit, hook: &Hook, params: Option<Values>) -> Outcome {
        let run = self.prepare(unit, hook, params);
        let (juju, ports) = (Box::new(run.clone()), run.ports());
        let set_busy = |busy| self.edit().juju.agents.get_mut(&unit).unwrap().busy = busy;
        set_busy(true);
        let archive = Archive {
            flavor: self.state().juju.flavor,
            is_for_takeover: self.state().juju.is_for_takeover,
        };
        let charm = AssertUnwindSafe(|| dispatch(run.context.clone(), archive, juju, ports));
        let (ending, log) = log_capture::during(|| catch_unwind(charm));
        set_busy(false);
        let error = match ending {
            Ok(Ok(())) => run.commit().err(),
            Ok(Err(error)) => Some(error.to_string()),
            Err(payload) if payload.is::<Kill>() => Some("killed".into()),
            Err(payload) => resume_unwind(payload),
        };
        record(|| format!("end {}", error.as_deref().unwrap_or("ok")));
        let lines = log
            .iter()
            .map(|line| format!("{unit} {}: {line}", hook.name));
        self.edit().juju.log.extend(lines);
        let outcome = Outcome {
            unit,
            event: run.context.event.clone(),
            remote_unit: hook.remote.clone(),
            error,
            disturbed: run.disturbed.get(),
            requests: run.requests.get(),
            time: *run.waited.lock().unwrap(),
            log,
            result: run.result.take(),
        };
        promises::check_outcome(&self.state(), &outcome);
        outcome
    }

    fn prepare(&self, unit: Unit, hook: &Hook, params: Option<Values>) -> Run {
        let juju = &self.state().juju;
        record(|| {
            let star = if juju.leader == Some(unit) { "*" } else { "" };
            let remote = hook.remote.as_deref().unwrap_or_default();
            format!("hook {unit}{star} {} {remote}", hook.name)
                .trim_end()
                .into()
        });
        let context = Context {
            event: match params {
                Some(_) => Event::Action(hook.name.clone()),
                None => Event::Hook(hook.name.clone()),
            },
            unit: unit_name(unit).parse().unwrap(),
            principal: juju
                .agents
                .get(&unit)
                .map(|it| it.principal.parse().unwrap()),
            model_name: "k8s".into(),
            model_uuid: "6d1f6c1e-3a5b-4c7d-8e9f-0a1b2c3d4e5f".into(),
            juju_major: juju.major,
            relation: hook.relation.map(|number| RelationId {
                number,
                endpoint: juju.relations[&number].endpoint.into(),
            }),
            remote_unit: hook.remote.as_ref().map(|it| it.parse().unwrap()),
            proxy: Vec::new(),
        };
        let [waited, stalled] = [(); 2].map(|()| Arc::new(Mutex::new(Duration::ZERO)));
        let led = juju.leader == Some(unit);
        Run(Rc::new(RunState {
            model: self.clone(),
            unit,
            event: hook.name.clone(),
            context,
            config: juju.config.clone(),
            params,
            buffered: Default::default(),
            result: Default::default(),
            deposed: (!led).into(),
            disturbed: false.into(),
            late_reasons: Default::default(),
            sent_as_leader: Default::default(),
            requests: 0.into(),
            waited: waited.clone(),
            stalled: stalled.clone(),
            deadline: Deadline::by_clock(move || {
                *waited.lock().unwrap() + *stalled.lock().unwrap()
            }),
        }))
    }
}

impl Run {
    /// The controller checks leadership once more, and takes all of the writes or none.
    fn commit(&self) -> Result<(), String> {
        let buffered = self.buffered.take();
        if buffered.keys().any(|(_, owner)| owner == APPLICATION) && !self.leads() {
            return Err("cannot commit: not the leader".into());
        }
        for ((relation, owner), changes) in buffered {
            self.model.edit().juju.set_bag(relation, &owner, &changes);
        }
        Ok(())
    }
}

impl State {
    /// The next number of Knuth's linear congruential generator.
    fn roll(&mut self) -> Option<u64> {
        let seed = self.seed.as_mut()?;
        *seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        Some(*seed >> 33)
    }
}
