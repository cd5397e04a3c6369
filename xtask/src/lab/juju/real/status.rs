//! What `juju status` shows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use juju_standin::{MachineId, Status};
use serde_json::Value;

use super::Controller;
use crate::command::Run;
use crate::lab::lock;
use crate::lab::poll::poll;

/// One question to the controller serves this long, as each costs a tenth of a second of CPU.
const FRESH: Duration = Duration::from_millis(500);

pub(super) struct Unit {
    pub name: String,
    pub machine: Option<MachineId>,
    /// Its own name, unless it is a subordinate.
    principal: String,
    pub shown: Value,
}

pub(super) fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(super) fn application_of(name: &str) -> &str {
    name.split(['/', ':']).next().unwrap_or(name)
}

impl Controller {
    pub(super) fn model(&self) -> Result<Arc<Value>> {
        let mut last = lock(&self.status);
        if let Some((_, model)) = last.as_ref().filter(|(time, _)| time.elapsed() < FRESH) {
            return Ok(Arc::clone(model));
        }
        let model = Arc::new(self.query(&["status"])?);
        *last = Some((Instant::now(), Arc::clone(&model)));
        Ok(model)
    }

    pub(super) fn all_units(&self) -> Result<Vec<Unit>> {
        let (model, mut units) = (self.model()?, Vec::new());
        for (_, application) in entries(&model["applications"]) {
            for principal in entries(&application["units"]) {
                let beside = entries(&principal.1["subordinates"]);
                units.extend(beside.chain([principal]).map(|(name, shown)| Unit {
                    name: name.clone(),
                    machine: text(&principal.1["machine"]).parse().ok(),
                    principal: principal.0.clone(),
                    shown: shown.clone(),
                }));
            }
        }
        units.sort_by_key(|unit| (unit.name.len(), unit.name.clone()));
        Ok(units)
    }

    pub(super) fn units_of(&self, app: &str) -> impl Iterator<Item = Unit> {
        let units = self.all_units().into_iter().flatten();
        units.filter(move |unit| application_of(&unit.name) == app)
    }

    /// `name` may be `app/leader`.
    pub(super) fn unit(&self, name: &str) -> Result<Unit> {
        let is_named = |unit: &Unit| {
            unit.name == name || (name.ends_with("/leader") && unit.shown["leader"] == true)
        };
        let found = self.units_of(application_of(name)).find(is_named);
        found.with_context(|| format!("unit {name:?} not found"))
    }

    pub fn applications(&self) -> Vec<String> {
        let model = self.model().unwrap_or_default();
        Vec::from_iter(entries(&model["applications"]).map(|(name, _)| name.clone()))
    }

    pub fn units(&self, app: &str) -> Vec<String> {
        self.units_of(app).map(|unit| unit.name).collect()
    }

    pub fn leader(&self, app: &str) -> Option<String> {
        Some(self.unit(&format!("{app}/leader")).ok()?.name)
    }

    /// It waits, since the principal's agent makes the unit some time after the relation.
    pub fn subordinate_of(&self, principal: &str, app: &str) -> Result<String> {
        poll(&format!("{principal} has a subordinate of {app}"), || {
            let found = self.units_of(app).find(|it| it.principal == principal);
            Ok(found.map(|unit| unit.name))
        })
    }

    pub fn machine_of(&self, unit: &str) -> Result<MachineId> {
        let machine = self.unit(unit)?.machine;
        machine.with_context(|| format!("{unit} has no machine"))
    }

    pub fn status(&self, target: &str) -> Result<Status> {
        let shown = match target.contains('/') {
            true => self.unit(target)?.shown["workload-status"].take(),
            false => self.model()?["applications"][target]["application-status"].clone(),
        };
        let state = text(&shown["current"]).parse();
        let since = jiff::civil::DateTime::strptime("%d %b %Y %H:%M:%SZ", text(&shown["since"]));
        Ok(Status {
            state: state.with_context(|| format!("{target:?} has the status {shown}"))?,
            message: text(&shown["message"]),
            since: jiff::tz::Offset::UTC.to_timestamp(since?)?,
        })
    }

    pub fn workload_version(&self, target: &str) -> Result<String> {
        Ok(match target.contains('/') {
            true => text(&self.query(&["show-unit", target])?[target]["workload-version"]),
            false => text(&self.model()?["applications"][target]["version"]),
        })
    }

    pub fn status_table(&self) -> String {
        let table = self.command(&self.sandbox.path("")).arg("status").read();
        table.unwrap_or_else(|error| format!("{error:#}"))
    }
}
