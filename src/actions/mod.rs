//! Actions. They plan with the handlers' own code, and only the same effects change anything.

mod addresses;
mod backup;
mod bgp_sessions;
mod change_cidr;
mod common;
mod connectivity;
mod diagnose;
mod move_datastore;
mod plan;
mod refresh;
mod resources;
mod show_state;
mod support_bundle;
mod uninstall;
mod upgrade_complete;

use std::time::Duration;

pub use connectivity::probe;

use crate::features::uninstall::condition as removal;
use crate::flavor::Flavor;
use crate::juju;
use crate::world::Executor;
use common::{ActionFailure, Params, Results, require_leader};

struct Action {
    name: &'static str,
    run: fn(&mut Executor, &Params) -> Results,
    needs_leader: bool,
    /// `None` if both charms have it.
    only_of: Option<Flavor>,
    /// Whether it may run once a full removal has begun.
    outlasts_calico: bool,
    /// Its deadline, in place of a hook's.
    time: Duration,
}

const fn action(name: &'static str, run: fn(&mut Executor, &Params) -> Results) -> Action {
    Action {
        name,
        run,
        needs_leader: false,
        only_of: None,
        outlasts_calico: false,
        time: Duration::from_secs(60),
    }
}

/// For those that read every pod of the cluster, or wait for some.
const LONG: Duration = Duration::from_secs(240);

#[rustfmt::skip]
const ACTIONS: &[Action] = &[
    Action { needs_leader: true, ..action("upgrade-complete", upgrade_complete::run) },
    Action { needs_leader: true, ..action("resume-refresh", refresh::resume) },
    Action { needs_leader: true, only_of: Some(Flavor::Canal), ..action("change-cidr", change_cidr::run) },
    Action { needs_leader: true, only_of: Some(Flavor::Calico), ..action("move-datastore", move_datastore::run) },
    Action { needs_leader: true, time: LONG, ..action("restore", backup::restore) },
    Action { needs_leader: true, time: LONG, outlasts_calico: true, ..action("uninstall", uninstall::run) },
    Action { time: Duration::from_secs(120), outlasts_calico: true, ..action("support-bundle", support_bundle::run) },
    Action { time: LONG, ..action("create-backup", backup::create) },
    Action { time: LONG, ..action("check-connectivity", connectivity::run) },
    Action { time: LONG, ..action("ipam-report", addresses::run) },
    Action { only_of: Some(Flavor::Calico), ..action("bgp-sessions", bgp_sessions::run) },
    action("pre-refresh-check", refresh::check),
    action("list-images", refresh::list_images),
    action("list-versions", refresh::list_versions),
    Action { outlasts_calico: true, ..action("diagnose", diagnose::run) },
    Action { outlasts_calico: true, ..action("show-state", show_state::run) },
    action("plan", plan::run),
    action("list-resources", resources::list),
    // These two need the leader only if they find something to change.
    action("sync-resources", resources::sync),
    action("scrub-resources", resources::scrub),
];

pub fn run(name: &str, executor: &mut Executor) -> juju::Result<()> {
    let params = Params(executor.world().action_params()?);
    match attempt(name, executor, &params) {
        Ok(results) if results.is_empty() => Ok(()),
        Ok(results) => executor.set_action_results(&results),
        Err(ActionFailure(message)) => executor.fail_action(&message),
    }
}

fn attempt(name: &str, executor: &mut Executor, params: &Params) -> Results {
    let flavor = executor.world().flavor();
    let action = ACTIONS.iter().find(|action| action.name == name);
    let action = action.filter(|action| action.only_of.is_none_or(|only| only == flavor));
    let action = action.ok_or(format!("This charm has no action {name}"))?;
    executor.world().deadline.allow(action.time);
    if let Some(begun) = removal(executor.world()).filter(|_| !action.outlasts_calico) {
        return Err(begun.into());
    }
    if action.needs_leader {
        require_leader(executor.world())?;
    }
    (action.run)(executor, params)
}
