//! Hooks, actions and statuses.

use anyhow::{Context, Result, bail};
use juju_standin::{Bag, Level, RunKind, Status};
use serde_json::{Map, Value};
use xtask::lab::{Lab, Workload};

pub const LEADER: &str = "calico/leader";
pub const CONTROLLER_DEPLOYED: &str = "calico.npc.deployed";

/// The hooks that mean the same outside a relation's context, and that leave a unit in place.
const REPEATABLE_HOOKS: [&str; 7] = [
    "install",
    "start",
    "config-changed",
    "upgrade-charm",
    "leader-elected",
    "leader-settings-changed",
    "update-status",
];

pub fn update_status(lab: &Lab) -> Result<()> {
    lab.juju().update_status(lab.application())?;
    lab.juju().settle().map(drop)
}

/// Runs each hook again on each unit, as `juju exec` lets an operator do.
pub fn repeat_hooks(lab: &Lab) -> Result<()> {
    for unit in lab.juju().units(lab.application()) {
        for hook in REPEATABLE_HOOKS {
            let run = lab.juju().exec(&unit, &format!("hooks/{hook}"))?;
            assert_eq!(run.exit_code, Some(0), "{hook} on {unit}: {}", run.stderr);
        }
    }
    update_status(lab)
}

pub fn timer_service(lab: &Lab, machine: usize) -> Result<String> {
    let unit = lab.unit(machine)?.replace('/', "-");
    Ok(format!("calico-charm-{unit}.service"))
}

pub fn assert_no_hook_failed(lab: &Lab) {
    for run in lab.juju().runs() {
        let failure = run.failure.filter(|_| run.kind != RunKind::Action);
        assert_eq!(
            failure, None,
            "{} on {}: {}",
            run.name, run.unit, run.stderr
        );
    }
}

/// Of every unit, then of the application.
pub fn statuses(lab: &Lab) -> Result<Vec<Status>> {
    let mut targets = lab.juju().units(lab.application());
    targets.push(lab.application().into());
    targets.iter().map(|at| lab.juju().status(at)).collect()
}

/// Checks the state of every unit and of the application, and that each message has these words.
#[track_caller]
pub fn assert_all(lab: &Lab, state: Workload, words: &[&str]) -> Result<()> {
    for status in statuses(lab)? {
        assert_eq!(status.state, state, "{status}");
        for word in words {
            assert!(status.message.contains(word), "no `{word}` in {status}");
        }
    }
    Ok(())
}

pub fn leader_message(lab: &Lab) -> Result<String> {
    let leader = lab.juju().leader(lab.application()).context("no leader")?;
    Ok(lab.juju().status(&leader)?.message)
}

/// The leader settings, or on Juju 4 the application's bag on the peer relation.
pub fn leader_data(lab: &Lab) -> Result<Bag> {
    let juju = lab.juju();
    if juju.version().has_leader_settings() {
        return juju.leader_settings(lab.application());
    }
    let peers = juju
        .relations(&format!("{}:peers", lab.application()))
        .pop();
    juju.relation_data(peers.context("no peer relation")?, lab.application())
}

/// What the unit on a machine tells its principal.
pub fn cni_data(lab: &Lab, machine: usize) -> Result<Bag> {
    let principal = lab.machine(machine).role().application();
    let relation = lab.juju().relation_between(lab.application(), principal)?;
    lab.juju().relation_data(relation, &lab.unit(machine)?)
}

/// The results of an action that must complete.
pub fn run(lab: &Lab, unit: &str, action: &str, params: Value) -> Result<Map<String, Value>> {
    let outcome = lab.juju().run_action(unit, action, params)?;
    match outcome.failure {
        Some(failure) => bail!("{action} failed on {unit}: {failure}"),
        None => Ok(outcome.results),
    }
}

/// The message of an action that must fail.
pub fn refusal(lab: &Lab, unit: &str, action: &str, params: Value) -> Result<String> {
    let outcome = lab.juju().run_action(unit, action, params)?;
    let completed = || format!("{action} completed on {unit}: {:?}", outcome.results);
    outcome.failure.clone().with_context(completed)
}

pub fn attach_calicoctl(lab: &Lab) -> Result<()> {
    lab.attach(&lab.calico_resource(lab.charm().default_release())?)?;
    lab.juju().settle().map(drop)
}

/// Searches all that the charm has given Juju, and its keys in etcd.
pub fn assert_never_shown(lab: &Lab, what: &str, secret: &str) -> Result<()> {
    assert!(secret.len() >= 8, "{what} is too short to search for");
    for line in lab.juju().debug_log(Level::Trace) {
        assert!(!line.message.contains(secret), "{what} is logged: {line}");
    }
    for run in lab.juju().runs() {
        let told = format!("{:?} {} {}", run.calls, run.stdout, run.stderr);
        assert!(!told.contains(secret), "{} gave {what} away", run.name);
    }
    for prefix in ["/calico", "/charm"] {
        for (key, value) in lab.etcd().list(prefix)? {
            assert!(!value.contains(secret), "{what} is in {key}");
        }
    }
    Ok(())
}
