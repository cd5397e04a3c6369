//! A stand-in for Juju's controller, unit agent and hook tools, behaving as Juju 2.9, 3.6 or 4.0.
//!
//! It unpacks any `.charm` onto a [`Machine`] and runs `dispatch` there, with real hook-tool executables on
//! `PATH`. The package `juju-contract` holds it to what a real controller does.
//!
//! A [`Model`] is driven with Juju's own verbs. They only make hooks due, and [`Model::settle`] runs them, so a
//! test decides which changes coalesce and which unit goes first. Units are named `app/0`, and endpoints
//! `app:endpoint`.
//!
//! ```no_run
//! # use std::{path::Path, sync::Arc};
//! # use juju_standin::*;
//! # fn demo(machine: Arc<dyn Machine>) -> anyhow::Result<()> {
//! let model = Model::new("lab", Version::V3_6, Path::new("target/debug/examples/jujuc"));
//! let machine = model.add_machine(machine, "22.04")?;
//! model.add_application("host", &[Endpoint::provides("logs", "log-dir").container_scoped()])?;
//! model.add_unit("host", Some(machine))?;
//! model.deploy("shipper", Path::new("shipper.charm"))?;
//! model.relate("shipper", "host")?;
//! model.settle()?;
//! assert_eq!(model.status("shipper/0")?.state, Workload::Active);
//! # Ok(()) }
//! ```
//!
//! Left out: storage, cross-model relations, secrets that charms own, `assumes`, and `juju-reboot`.

mod agent;
mod charm;
mod machine;
mod model;
mod record;
mod state;
mod tools;
mod version;
mod wire;

pub use charm::Endpoint;
pub use machine::{DirectoryMachine, Interface, Machine};
pub use model::{Background, Model, Refresh, action_params};
pub use record::{
    ActionResult, Bag, Level, LogLine, Run, RunKind, Status, ToolCall, ToolEvent, Workload,
};
pub use version::{Quirks, Version};

/// A machine's number in its model.
pub type MachineId = usize;

/// A relation's number in its model: the `3` of `etcd:3`.
pub type RelationId = usize;
