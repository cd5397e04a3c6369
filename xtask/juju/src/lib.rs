//! A stand-in for Juju's controller, unit agent and hook tools.
//!
//! The signatures of [`Model`] are fixed; their bodies are not written yet.
//! Units are named `app/0`, endpoints `app:endpoint`.
#![allow(unused_variables, dead_code, clippy::all)]

mod machine;
mod record;
mod version;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use machine::{DirectoryMachine, Interface, Machine};
pub use record::*;
use serde_json::{Map, Value};
pub use version::{Quirks, Version};

pub type MachineId = usize;
pub type RelationId = usize;

/// An endpoint of an application that has no charm.
pub struct Endpoint;
impl Endpoint {
    pub fn provides(name: &str, interface: &str) -> Self {
        todo!()
    }
    pub fn requires(name: &str, interface: &str) -> Self {
        todo!()
    }
    pub fn container_scoped(self) -> Self {
        todo!()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Refresh {
    /// `--force`.
    pub force: bool,
    /// `--force-units`.
    pub force_units: bool,
    /// These units go on running their old charm until `Model::release_refresh`.
    pub held_units: Vec<String>,
    /// `--config`.
    pub config: Vec<(String, String)>,
    /// `--resource`.
    pub resources: Vec<(String, PathBuf)>,
}

/// Runs hooks as they fall due, until dropped.
pub struct Background;

/// Cheap to clone; `Send + Sync`. Changes only make hooks due; `settle` runs them.
#[derive(Clone)]
pub struct Model;

impl Model {
    /// `client` is what `cargo build -p juju-standin --example jujuc` builds.
    pub fn new(name: &str, version: Version, client: &Path) -> Self {
        todo!()
    }
    pub fn version(&self) -> Version {
        todo!()
    }
    pub fn set_quirks(&self, quirks: Quirks) {
        todo!()
    }
    /// The `juju-*-proxy` and legacy `*-proxy` keys, and `automatically-retry-hooks`.
    pub fn set_model_config(&self, key: &str, value: &str) -> Result<()> {
        todo!()
    }
    /// Kills running hooks and closes the sockets. Call it before unmounting machines.
    pub fn shutdown(&self) {
        todo!()
    }

    /// `base` is the Ubuntu release, such as `22.04`. The machine must be up.
    pub fn add_machine(&self, machine: Arc<dyn Machine>, base: &str) -> Result<MachineId> {
        todo!()
    }
    /// Takes the machine lock, closes the socket, calls `restart`, listens again, makes `start` due.
    pub fn reboot(&self, machine: MachineId, restart: impl FnOnce() -> Result<()>) -> Result<()> {
        todo!()
    }

    /// An application with no charm (etcd, a principal): its bags are set by the caller.
    pub fn add_application(&self, app: &str, endpoints: &[Endpoint]) -> Result<()> {
        todo!()
    }
    /// Deploys a `.charm` with no units. A subordinate gets them through `relate`.
    pub fn deploy(&self, app: &str, archive: &Path) -> Result<()> {
        todo!()
    }
    /// Returns the unit's name. Only a unit with no charm and no subordinates can do without a machine.
    pub fn add_unit(&self, app: &str, machine: Option<MachineId>) -> Result<String> {
        todo!()
    }
    pub fn remove_unit(&self, unit: &str) -> Result<()> {
        todo!()
    }
    pub fn remove_application(&self, app: &str) -> Result<()> {
        todo!()
    }
    pub fn units(&self, app: &str) -> Vec<String> {
        todo!()
    }
    pub fn subordinate_of(&self, principal: &str, app: &str) -> Result<String> {
        todo!()
    }
    pub fn machine_of(&self, unit: &str) -> Result<MachineId> {
        todo!()
    }
    /// As this process reaches it.
    pub fn charm_dir(&self, unit: &str) -> Result<PathBuf> {
        todo!()
    }

    /// Each side is `app` or `app:endpoint`.
    pub fn relate(&self, one: &str, other: &str) -> Result<RelationId> {
        todo!()
    }
    pub fn remove_relation(&self, relation: RelationId) -> Result<()> {
        todo!()
    }
    /// The relations of `app:endpoint`, peer relations included.
    pub fn relations(&self, endpoint: &str) -> Vec<RelationId> {
        todo!()
    }
    /// `owner` is a unit or an application. Merges; an empty value deletes.
    pub fn set_relation_data(
        &self,
        relation: RelationId,
        owner: &str,
        data: &[(&str, &str)],
    ) -> Result<()> {
        todo!()
    }
    pub fn relation_data(&self, relation: RelationId, owner: &str) -> Result<Bag> {
        todo!()
    }

    /// The first unit of an application leads until this is called.
    pub fn set_leader(&self, unit: &str) -> Result<()> {
        todo!()
    }
    pub fn leader(&self, app: &str) -> Option<String> {
        todo!()
    }
    pub fn leader_settings(&self, app: &str) -> Result<Bag> {
        todo!()
    }
    pub fn set_leader_settings(&self, app: &str, settings: &[(&str, &str)]) -> Result<()> {
        todo!()
    }

    pub fn set_config(&self, app: &str, options: &[(&str, &str)]) -> Result<()> {
        todo!()
    }
    pub fn reset_config(&self, app: &str, options: &[&str]) -> Result<()> {
        todo!()
    }
    pub fn config(&self, app: &str) -> Result<Map<String, Value>> {
        todo!()
    }
    /// An empty file is the store's placeholder.
    pub fn attach_resource(&self, app: &str, name: &str, file: &Path) -> Result<()> {
        todo!()
    }
    pub fn refresh(&self, app: &str, archive: &Path, options: &Refresh) -> Result<()> {
        todo!()
    }
    pub fn release_refresh(&self, unit: &str) -> Result<()> {
        todo!()
    }

    /// Returns the URI.
    pub fn add_secret(&self, name: &str, content: &[(&str, &str)]) -> Result<String> {
        todo!()
    }
    pub fn grant_secret(&self, secret: &str, app: &str) -> Result<()> {
        todo!()
    }
    pub fn update_secret(&self, secret: &str, content: &[(&str, &str)]) -> Result<()> {
        todo!()
    }

    /// Runs due hooks, unit by unit in turn, until none is left. A failed hook is `Ok`: see `Run::failure`.
    pub fn settle(&self) -> Result<Vec<Run>> {
        todo!()
    }
    pub fn settle_unit(&self, unit: &str) -> Result<Vec<Run>> {
        todo!()
    }
    pub fn run_next_hook(&self, unit: &str) -> Result<Option<Run>> {
        todo!()
    }
    pub fn run_in_background(&self, update_status_interval: Duration) -> Background {
        todo!()
    }
    /// Makes `update-status` due on a unit, or on every unit of an application.
    pub fn update_status(&self, target: &str) -> Result<()> {
        todo!()
    }
    /// `unit` may be `app/leader`; `params` is a JSON object or null.
    pub fn run_action(&self, unit: &str, action: &str, params: Value) -> Result<ActionResult> {
        todo!()
    }
    pub fn exec(&self, unit: &str, script: &str) -> Result<Run> {
        todo!()
    }
    pub fn resolved(&self, unit: &str, retry: bool) -> Result<()> {
        todo!()
    }

    pub fn pause_agent(&self, unit: &str) -> Result<()> {
        todo!()
    }
    pub fn resume_agent(&self, unit: &str) -> Result<()> {
        todo!()
    }
    /// Returns whether anything was running.
    pub fn kill_hook(&self, unit: &str) -> bool {
        todo!()
    }
    /// Once, after the first hook-tool call that `when` accepts and before the charm hears the answer.
    pub fn after_tool_call(
        &self,
        when: impl FnMut(&ToolEvent) -> bool + Send + 'static,
        then: impl FnOnce(&Model) + Send + 'static,
    ) {
        todo!()
    }

    /// Of a unit or an application.
    pub fn status(&self, target: &str) -> Result<Status> {
        todo!()
    }
    pub fn status_history(&self, target: &str) -> Result<Vec<Status>> {
        todo!()
    }
    pub fn workload_version(&self, target: &str) -> Result<String> {
        todo!()
    }
    pub fn status_table(&self) -> String {
        todo!()
    }
    pub fn debug_log(&self, at_least: Level) -> Vec<LogLine> {
        todo!()
    }
    pub fn runs(&self) -> Vec<Run> {
        todo!()
    }
}
