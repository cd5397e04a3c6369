//! Bootstraps a controller on a machine of its own, and adds machines to its model over SSH.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use juju_standin::{Machine as _, MachineId, Version};
use serde_json::json;

use super::Controller;
use crate::command::Run;
use crate::components::RealJuju;
use crate::lab::juju::{MODEL, UBUNTU_RELEASE};
use crate::lab::sandbox::Sandbox;
use crate::lab::{Machine, MachineSpec, lock};
use crate::small_charm::SmallCharm;

/// Lab numbers, beyond those of the cluster's machines.
const CONTROLLER_MACHINE: usize = 200;
const SPARE_MACHINE: usize = 201;

/// The client's files, in the lab's folder.
const CLIENT: &str = "juju-client";

/// They keep Juju from looking for anything outside the lab. `update-status` waits to be asked for.
const MODEL_SETTINGS: [&str; 7] = [
    "enable-os-refresh-update=false",
    "enable-os-upgrade=false",
    "disable-telemetry=true",
    "charmhub-url=http://127.0.0.1:1",
    "agent-metadata-url=file:///nonexistent",
    "update-status-hook-interval=60m",
    "automatically-retry-hooks=false",
];

impl Controller {
    pub(in crate::lab) fn bootstrap(
        sandbox: &Arc<Sandbox>,
        juju: &'static RealJuju,
    ) -> Result<Self> {
        set_up_client(sandbox, juju)?;
        // jujud sets kernel parameters, and a bootstrap that fails kills every jujud that it sees.
        let (spec, mongodb) = (MachineSpec::worker(), juju.mongodb.as_deref());
        let controller = Self {
            host: Machine::create_bare(sandbox, CONTROLLER_MACHINE, spec, mongodb)?,
            sandbox: Arc::clone(sandbox),
            juju,
            machines: Mutex::default(),
            spare_machine: Mutex::default(),
            published: Mutex::default(),
            holders: Mutex::default(),
            journal: Mutex::default(),
            status: Mutex::default(),
        };
        controller.prepare(&controller.host)?;

        let mut settings = Vec::from(MODEL_SETTINGS);
        let mut bootstrap = controller.command(&sandbox.path(CLIENT));
        let cloud = match juju.version {
            Version::V4_0 => "unmanaged",
            _ => "manual",
        };
        let cloud = format!("{cloud}/ubuntu@{}", controller.host.address());
        bootstrap.args(["bootstrap", &cloud, MODEL, "--keep-broken"]);
        bootstrap.args(["--metadata-source", "empty"]);
        if juju.version == Version::V2_9 {
            bootstrap.args(["--no-gui", "--no-default-model"]);
        } else {
            let options = json!({"options": {
                "is-juju": {"type": "boolean"},
                "controller-url": {"type": "string"},
                "identity-provider-url": {"type": "string"},
            }});
            let charm = SmallCharm::new(&json!({"name": "juju-controller"}), "")
                .with("config.yaml", options);
            charm.write(&sandbox.path(CLIENT).join("controller.charm"))?;
            bootstrap.args(["--controller-charm-path", "./controller.charm"]);
            settings.extend([
                "image-metadata-defaults-disabled=true",
                "container-image-metadata-defaults-disabled=true",
            ]);
        }
        let settings = Vec::from_iter(settings.into_iter().flat_map(|it| ["--config", it]));
        bootstrap.args(["--config", "bootstrap-timeout=240"]);
        let bootstrapped = bootstrap.args(&settings).read();
        bootstrapped.with_context(|| controller.host.journal_tail())?;

        let logging = format!("logging-config={}", super::journal::LOGGING_CONFIG);
        let add_model = ["add-model", MODEL, "--config", &logging];
        controller.run(&[&add_model, &*settings].concat())?;
        Ok(controller)
    }

    /// The client runs on the lab's router, which sees the host's files and has no route out.
    pub fn command(&self, cwd: &Path) -> Command {
        let files = self.sandbox.path(CLIENT);
        let mut client = self.sandbox.command("env");
        client.arg("--chdir").arg(cwd);
        client.arg(self.juju.folder.join("juju"));
        client.env("PATH", format!("{}/bin:/usr/bin", files.display()));
        client.env("JUJU_DATA", files.join("data"));
        client.env("TMPDIR", files.join("tmp"));
        client
    }

    pub fn add_machine(&self, machine: Arc<Machine>) -> Result<MachineId> {
        self.prepare(&machine)?;
        let mut machines = lock(&self.machines);
        self.run(&["add-machine", &format!("ssh:ubuntu@{}", machine.address())])?;
        machines.push(machine);
        Ok(machines.len() - 1)
    }

    /// For units that the stand-in would run on no machine.
    pub(super) fn spare_machine(&self) -> Result<MachineId> {
        let mut spare = lock(&self.spare_machine);
        if let Some(id) = *spare {
            return Ok(id);
        }
        let spec = MachineSpec::worker();
        let machine = Machine::create_bare(&self.sandbox, SPARE_MACHINE, spec, None)?;
        Ok(*spare.insert(self.add_machine(Arc::new(machine))?))
    }

    fn prepare(&self, machine: &Machine) -> Result<()> {
        let mut copy = Command::new("cp");
        copy.args(["-a", "--remove-destination"]);
        copy.arg(&self.juju.usr).arg(machine.root()).read()?;
        let key = fs::read_to_string(self.sandbox.path(CLIENT).join("key.pub"))?;
        let script = include_str!("ubuntu.sh");
        let mut bash = machine.command("bash");
        bash.args(["-c", script, "ubuntu.sh", UBUNTU_RELEASE, key.trim()]);
        bash.read().map(drop)
    }
}

fn set_up_client(sandbox: &Sandbox, juju: &RealJuju) -> Result<()> {
    let (files, tools) = (sandbox.path(CLIENT), juju.usr.join("bin"));
    // With a folder `tools` in its metadata source, the client asks no server for agents.
    for folder in ["bin", "data", "empty/tools", "tmp"] {
        fs::create_dir_all(files.join(folder))?;
    }
    // Without this file the client looks for the list of public clouds.
    fs::write(files.join("data/public-clouds.yaml"), "clouds: {}\n")?;
    let mut keygen = Command::new(tools.join("ssh-keygen"));
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]);
    keygen.arg(files.join("key")).read()?;
    // The first value of an option wins, so the user's own keys and known hosts are never used.
    for tool in ["ssh", "scp"] {
        let wrapper = format!(
            "#!/bin/sh\nexec '{}' -F /dev/null -i '{}' -o IdentitiesOnly=yes \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR \"$@\"\n",
            tools.join(tool).display(),
            files.join("key").display(),
        );
        let path = files.join("bin").join(tool);
        fs::write(&path, wrapper)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(())
}
