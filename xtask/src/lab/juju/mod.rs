//! The lab's Juju: a real controller or the stand-in, behind the verbs that both have.

mod alone;
mod real;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use juju_standin::{
    ActionResult, Background, Bag, Endpoint, Level, LogLine, MachineId, Model, Refresh, RelationId,
    Run, Status, Version,
};
use serde_json::{Map, Value};

use super::sandbox::Sandbox;
use super::{JujuChoice, Machine};
use crate::components::Components;
pub use alone::JujuAlone;
use real::Controller;

const MODEL: &str = "lab";
const UBUNTU_RELEASE: &str = "22.04";
/// Juju's default.
const UPDATE_STATUS_INTERVAL: Duration = Duration::from_secs(300);

/// Under the stand-in a change only makes hooks due, and [`Juju::settle`] runs them. A real
/// controller runs them at once, and `settle` waits for their end.
pub enum Juju {
    StandIn(Model),
    Real(Box<Controller>),
}

/// Each is documented at [`Model`].
macro_rules! verbs {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl Juju {$(
            #[doc = concat!("As [`Model::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> $result {
                match self {
                    Self::StandIn(model) => model.$name($($argument),*),
                    Self::Real(controller) => controller.$name($($argument),*),
                }
            }
        )*}
    };
}

verbs! {
    fn version() -> Version;
    fn client(args: &[String], cwd: &Path) -> Result<String>;

    fn add_application(app: &str, endpoints: &[Endpoint]) -> Result<()>;
    fn publish(app: &str, endpoint: &str, data: &[(&str, &str)]) -> Result<()>;
    fn deploy(app: &str, archive: &Path) -> Result<()>;
    fn add_unit(app: &str, machine: Option<MachineId>) -> Result<String>;
    fn remove_unit(unit: &str) -> Result<()>;
    fn force_remove_unit(unit: &str) -> Result<()>;
    fn remove_application(app: &str) -> Result<()>;
    fn refresh(app: &str, archive: &Path, options: &Refresh) -> Result<()>;
    fn release_refresh(unit: &str) -> Result<()>;
    fn attach_resource(app: &str, name: &str, file: &Path) -> Result<()>;

    fn relation_between(one: &str, other: &str) -> Result<RelationId>;
    fn relations(endpoint: &str) -> Vec<RelationId>;
    fn remove_relation(relation: RelationId) -> Result<()>;
    fn relation_data(relation: RelationId, owner: &str) -> Result<Bag>;

    fn config(app: &str) -> Result<Map<String, Value>>;
    fn set_config(app: &str, options: &[(&str, &str)]) -> Result<()>;
    fn reset_config(app: &str, options: &[&str]) -> Result<()>;
    fn leader(app: &str) -> Option<String>;
    fn set_leader(unit: &str) -> Result<()>;
    fn leader_settings(app: &str) -> Result<Bag>;
    fn set_leader_settings(app: &str, settings: &[(&str, &str)]) -> Result<()>;
    fn add_secret(name: &str, content: &[(&str, &str)]) -> Result<String>;
    fn grant_secret(secret: &str, app: &str) -> Result<()>;
    fn revoke_secret(secret: &str, app: &str) -> Result<()>;
    fn update_secret(secret: &str, content: &[(&str, &str)]) -> Result<()>;

    fn settle() -> Result<Vec<Run>>;
    fn update_status(target: &str) -> Result<()>;
    fn run_action(unit: &str, action: &str, params: Value) -> Result<ActionResult>;
    fn exec(unit: &str, script: &str) -> Result<Run>;
    fn pause_agent(unit: &str) -> Result<()>;
    fn resume_agent(unit: &str) -> Result<()>;
    fn kill_hook(unit: &str) -> bool;

    fn applications() -> Vec<String>;
    fn units(app: &str) -> Vec<String>;
    fn subordinate_of(principal: &str, app: &str) -> Result<String>;
    fn machine_of(unit: &str) -> Result<MachineId>;
    fn status(target: &str) -> Result<Status>;
    fn status_table() -> String;
    fn workload_version(target: &str) -> Result<String>;
    fn debug_log(at_least: Level) -> Vec<LogLine>;
    fn runs() -> Vec<Run>;
}

impl Juju {
    pub(super) fn start(sandbox: &Arc<Sandbox>, choice: JujuChoice) -> Result<Self> {
        let components = Components::get()?;
        let real = components.real_juju;
        let (real, version) = match choice {
            JujuChoice::Any => (real, Version::V3_6),
            JujuChoice::Version(version) => (real.filter(|it| it.version == version), version),
            JujuChoice::StandIn(version) => (None, version),
        };
        Ok(match real {
            Some(real) => Self::Real(Controller::bootstrap(sandbox, real)?.into()),
            None => Self::StandIn(Model::new(MODEL, version, &components.juju_client)),
        })
    }

    /// For what no real Juju can be made to do, such as running one hook and no more.
    pub fn stand_in(&self) -> Result<&Model> {
        match self {
            Self::StandIn(model) => Ok(model),
            Self::Real(_) => bail!("only the stand-in for Juju can do this"),
        }
    }

    /// The real client, to be given arguments and a terminal. `None` under the stand-in.
    pub fn real_client(&self, cwd: &Path) -> Option<std::process::Command> {
        match self {
            Self::StandIn(_) => None,
            Self::Real(controller) => Some(controller.command(cwd)),
        }
    }

    /// `juju integrate`. Each side is `app` or `app:endpoint`.
    pub fn relate(&self, one: &str, other: &str) -> Result<()> {
        match self {
            Self::StandIn(model) => model.relate(one, other).map(drop),
            Self::Real(controller) => controller.relate(one, other),
        }
    }

    /// From here on hooks run as they fall due, `update-status` too, while the result is kept.
    pub fn run_unattended(&self) -> Result<Option<Background>> {
        match self {
            Self::StandIn(model) => Ok(Some(model.run_in_background(UPDATE_STATUS_INTERVAL))),
            Self::Real(controller) => controller.run_unattended().map(|()| None),
        }
    }

    /// No hook runs on the lab's machines until something is run or settled.
    pub(super) fn hold_hooks(&self) -> Result<()> {
        match self {
            Self::StandIn(_) => Ok(()),
            Self::Real(controller) => controller.hold_hooks(),
        }
    }

    pub(super) fn add_machine(&self, machine: Arc<Machine>) -> Result<MachineId> {
        match self {
            Self::StandIn(model) => model.add_machine(machine, UBUNTU_RELEASE),
            Self::Real(controller) => controller.add_machine(machine),
        }
    }

    pub(super) fn reboot(
        &self,
        machine: MachineId,
        restart: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::StandIn(model) => model.reboot(machine, restart),
            Self::Real(controller) => controller.reboot(machine, restart),
        }
    }

    /// A real controller goes with the lab's namespaces.
    pub fn shutdown(&self) {
        if let Self::StandIn(model) = self {
            model.shutdown();
        }
    }
}
