//! A real Juju controller in the lab, driven through its client and its agents' own programs.

mod agents;
mod applications;
mod bootstrap;
mod journal;
mod relations;
mod status;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use juju_standin::{Bag, MachineId, Version};
use serde_json::Value;

use crate::command::Run;
use crate::components::RealJuju;
use crate::lab::sandbox::Sandbox;
use crate::lab::{Machine, lock};
use journal::Journal;

pub struct Controller {
    sandbox: Arc<Sandbox>,
    juju: &'static RealJuju,
    /// The controller's own machine, which is not in the model.
    host: Machine,
    machines: Mutex<Vec<Arc<Machine>>>,
    spare_machine: Mutex<Option<MachineId>>,
    /// By application and endpoint.
    published: Mutex<BTreeMap<(String, String), Bag>>,
    /// Each holds the lock of one machine, until its standard input closes.
    holders: Mutex<Vec<Child>>,
    journal: Mutex<Journal>,
    /// The last `juju status`, and when it was asked for.
    status: Mutex<Option<(Instant, Arc<Value>)>>,
}

impl Controller {
    pub fn version(&self) -> Version {
        self.juju.version
    }

    pub fn client(&self, args: &[String], cwd: &Path) -> Result<String> {
        let printed = self.command(cwd).args(args).read();
        self.note_change();
        printed
    }

    /// A command that changes the model.
    fn run(&self, args: &[&str]) -> Result<String> {
        let args = Vec::from_iter(args.iter().map(ToString::to_string));
        self.client(&args, &self.sandbox.path(""))
    }

    /// A command that only reads.
    fn query(&self, args: &[&str]) -> Result<Value> {
        let mut command = self.command(&self.sandbox.path(""));
        let printed = command.args(args).arg("--format=json").read()?;
        serde_json::from_str(&printed).with_context(|| format!("juju {args:?} printed no JSON"))
    }

    fn note_change(&self) {
        *lock(&self.status) = None;
        lock(&self.journal).last_activity = Some(Instant::now());
    }

    /// What Juju 3 asks a terminal to confirm.
    fn run_unprompted(&self, args: &[&str]) -> Result<()> {
        let flag = (self.version() > Version::V2_9).then_some("--no-prompt");
        self.run(&[args, flag.as_slice()].concat()).map(drop)
    }
}
