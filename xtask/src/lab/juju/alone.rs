//! A Juju with bare machines and no cluster, for tests of Juju itself.

use std::sync::Arc;

use anyhow::Result;
use juju_standin::{DirectoryMachine, Interface, Machine, Model, Version};
use tempfile::TempDir;

use super::{Juju, MODEL};
use crate::lab::sandbox::Sandbox;
use crate::lab::{self, MachineSpec, network};
use crate::workspace;

pub struct JujuAlone {
    pub juju: Juju,
    pub machines: Vec<Arc<dyn Machine>>,
    /// For the caller's files.
    pub folder: TempDir,
    sandbox: Option<Arc<Sandbox>>,
}

impl JujuAlone {
    /// The machines are folders, so it needs no root.
    pub fn stand_in(version: Version, machines: usize) -> Result<Self> {
        let client = workspace::build_static_example("juju-standin", "jujuc", "dev")?;
        let (model, folder) = (Model::new(MODEL, version, &client), TempDir::new()?);
        let add = |number: usize| {
            let interface = Interface {
                name: "eth0".into(),
                mac_address: format!("02:00:00:00:00:{number:02x}"),
                addresses: vec![format!("10.99.0.{}/24", 10 + number).parse()?],
            };
            let machine: Arc<dyn Machine> = Arc::new(DirectoryMachine {
                root: folder.path().join(format!("machine-{number}")),
                interfaces: vec![interface],
            });
            model.add_machine(Arc::clone(&machine), super::UBUNTU_RELEASE)?;
            Ok(machine)
        };
        Ok(Self {
            machines: (0..machines).map(add).collect::<Result<_>>()?,
            juju: Juju::StandIn(model),
            folder,
            sandbox: None,
        })
    }

    /// The Juju that a lab would have: the real one, if `JUJU_BIN_DIR` is set.
    pub fn in_namespaces(machines: usize) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::create()?);
        network::start_router(&sandbox)?;
        lab::Machine::prepare(&sandbox)?;
        let juju = Juju::start(&sandbox, lab::JujuChoice::Any)?;
        let add = |number| {
            let spec = MachineSpec::worker();
            let machine = Arc::new(lab::Machine::create_bare(&sandbox, number, spec, None)?);
            juju.add_machine(Arc::clone(&machine))?;
            Ok(machine as Arc<dyn Machine>)
        };
        Ok(Self {
            machines: (0..machines).map(add).collect::<Result<_>>()?,
            juju,
            folder: TempDir::new()?,
            sandbox: Some(sandbox),
        })
    }
}

impl Drop for JujuAlone {
    fn drop(&mut self) {
        self.juju.shutdown();
        if let Some(sandbox) = &self.sandbox {
            sandbox.remove();
        }
    }
}
