//! Applications with their units, options, resources and secrets.

use std::path::Path;

use anyhow::Result;
use juju_standin::{Endpoint, MachineId, Refresh, Version};
use serde_json::{Map, Value, json};

use super::Controller;
use super::status::entries;
use crate::lab::juju::UBUNTU_RELEASE;
use crate::lab::lock;
use crate::lab::poll::poll;
use crate::small_charm::SmallCharm;

/// Publishes on each endpoint what the option of the same name holds.
const NEIGHBOUR: &str = r#"for endpoint in ENDPOINTS; do
    for id in $(relation-ids "$endpoint"); do
        config-get "$endpoint" | relation-set -r "$id" --file -
    done
done
status-set active"#;

pub(super) fn assignments(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Vec<String> {
    let pairs = pairs.iter();
    pairs
        .map(|(key, value)| format!("{}={}", key.as_ref(), value.as_ref()))
        .collect()
}

impl Controller {
    fn run_with(&self, command: &[&str], more: Vec<String>) -> Result<String> {
        let more = more.iter().map(String::as_str);
        self.run(&Vec::from_iter(command.iter().copied().chain(more)))
    }

    pub fn add_application(&self, app: &str, endpoints: &[Endpoint]) -> Result<()> {
        let (mut metadata, mut options) = (json!({"name": app}), Map::new());
        for endpoint in endpoints {
            endpoint.declare_in(&mut metadata);
            let option = json!({"type": "string", "default": "{}"});
            options.insert(endpoint.name().into(), option);
        }
        let names = Vec::from_iter(endpoints.iter().map(Endpoint::name)).join(" ");
        let archive = self.sandbox.path(format!("{app}.charm"));
        SmallCharm::new(&metadata, &NEIGHBOUR.replace("ENDPOINTS", &names))
            .with("config.yaml", json!({"options": options}))
            .write(&archive)?;
        // Only a bundle can deploy a principal with no unit.
        let mut application = json!({"charm": archive, "num_units": 0});
        let (field, base) = self.base();
        application[field] = base.into();
        let bundle = json!({"applications": {app: application}});
        self.sandbox.write("bundle.yaml", bundle.to_string())?;
        self.run(&["deploy", "./bundle.yaml"]).map(drop)
    }

    pub fn publish(&self, app: &str, endpoint: &str, data: &[(&str, &str)]) -> Result<()> {
        let mut published = lock(&self.published);
        let bag = published.entry((app.into(), endpoint.into())).or_default();
        bag.extend(data.iter().map(|&(key, value)| (key.into(), value.into())));
        self.set_config(app, &[(endpoint, &json!(bag).to_string())])
    }

    fn base(&self) -> (&'static str, String) {
        match self.version() {
            Version::V2_9 => ("series", "jammy".into()),
            _ => ("base", format!("ubuntu@{UBUNTU_RELEASE}")),
        }
    }

    pub fn deploy(&self, app: &str, archive: &Path) -> Result<()> {
        let (flag, base) = self.base();
        let (archive, base) = (archive.to_string_lossy(), format!("--{flag}={base}"));
        self.run(&["deploy", &archive, app, &base]).map(drop)
    }

    pub fn add_unit(&self, app: &str, machine: Option<MachineId>) -> Result<String> {
        let machine = machine.map_or_else(|| self.spare_machine(), Ok)?;
        let before = self.units(app);
        self.run(&["add-unit", app, "--to", &machine.to_string()])?;
        poll(&format!("{app} has a new unit on its machine"), || {
            let added = self.units_of(app).find(|it| !before.contains(&it.name));
            Ok(added.filter(|it| it.machine.is_some()).map(|it| it.name))
        })
    }

    pub fn remove_unit(&self, unit: &str) -> Result<()> {
        self.run_unprompted(&["remove-unit", unit])
    }

    /// With its machine, as Juju 4 otherwise waits for the subordinates for ever. With its agent
    /// running, the unit would get to its hooks before the controller gives up on it.
    pub fn force_remove_unit(&self, unit: &str) -> Result<()> {
        self.pause_agent(unit)?;
        let machine = self.machine_of(unit)?.to_string();
        self.run_unprompted(&["remove-machine", &machine, "--force", "--no-wait"])?;
        poll(&format!("{unit} is gone"), || {
            Ok(self.unit(unit).is_err().then_some(()))
        })
    }

    pub fn remove_application(&self, app: &str) -> Result<()> {
        self.run_unprompted(&["remove-application", app])
    }

    pub fn refresh(&self, app: &str, archive: &Path, options: &Refresh) -> Result<()> {
        for unit in &options.held_units {
            self.pause_agent(unit)?;
        }
        let resources = options.resources.iter();
        let resources =
            resources.map(|(name, file)| format!("--resource={name}={}", file.display()));
        let config = assignments(&options.config).into_iter();
        let mut flags = Vec::from_iter(resources.chain(config.map(|it| format!("--config={it}"))));
        flags.extend(options.force.then(|| "--force".into()));
        flags.extend(options.force_units.then(|| "--force-units".into()));
        let command = ["refresh", app, "--path", &archive.to_string_lossy()];
        self.run_with(&command, flags).map(drop)
    }

    pub fn release_refresh(&self, unit: &str) -> Result<()> {
        self.resume_agent(unit)
    }

    pub fn attach_resource(&self, app: &str, name: &str, file: &Path) -> Result<()> {
        let resource = format!("{name}={}", file.display());
        self.run(&["attach-resource", app, &resource]).map(drop)
    }

    pub fn config(&self, app: &str) -> Result<Map<String, Value>> {
        let shown = self.query(&["config", app])?;
        let values =
            entries(&shown["settings"]).map(|(name, it)| (name.clone(), it["value"].clone()));
        Ok(values.collect())
    }

    pub fn set_config(&self, app: &str, options: &[(&str, &str)]) -> Result<()> {
        if !options.is_empty() {
            self.run_with(&["config", app], assignments(options))?;
        }
        Ok(())
    }

    pub fn reset_config(&self, app: &str, options: &[&str]) -> Result<()> {
        if !options.is_empty() {
            self.run(&["config", app, "--reset", &options.join(",")])?;
        }
        Ok(())
    }

    pub fn add_secret(&self, name: &str, content: &[(&str, &str)]) -> Result<String> {
        let uri = self.run_with(&["add-secret", name], assignments(content))?;
        Ok(uri.trim().into())
    }

    pub fn grant_secret(&self, secret: &str, app: &str) -> Result<()> {
        self.run(&["grant-secret", secret, app]).map(drop)
    }

    pub fn revoke_secret(&self, secret: &str, app: &str) -> Result<()> {
        self.run(&["revoke-secret", secret, app]).map(drop)
    }

    pub fn update_secret(&self, secret: &str, content: &[(&str, &str)]) -> Result<()> {
        self.run_with(&["update-secret", secret], assignments(content))
            .map(drop)
    }
}
