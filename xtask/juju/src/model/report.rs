//! What an operator can see: statuses, the log, and the record of what ran.

use anyhow::{Result, ensure};

use super::Model;
use crate::state::{State, Unit, app_of, is_unit_name};
use crate::{Level, LogLine, Run, Status, Workload};

impl Model {
    /// Of a unit or an application. An application whose leader has set none shows its units' worst.
    pub fn status(&self, target: &str) -> Result<Status> {
        self.state().status_of(target)
    }

    /// Of a unit or an application, oldest first, without repeats. It outlives the unit.
    pub fn status_history(&self, target: &str) -> Result<Vec<Status>> {
        let state = self.state();
        let history = state.status_history.get(target);
        ensure!(
            history.is_some() || state.apps.contains_key(target),
            "{target:?} not found"
        );
        Ok(history.cloned().unwrap_or_default())
    }

    /// Of a unit, or of an application, where it is the one that any unit set last.
    pub fn workload_version(&self, target: &str) -> Result<String> {
        let state = self.state();
        let version = if is_unit_name(target) {
            &state.unit(target)?.workload_version
        } else {
            &state.app(target)?.workload_version
        };
        Ok(version.clone())
    }

    pub fn debug_log(&self, at_least: Level) -> Vec<LogLine> {
        self.state()
            .log
            .iter()
            .filter(|line| line.level >= at_least)
            .cloned()
            .collect()
    }

    /// Every hook, action and command that has ended, in the order of their ends.
    pub fn runs(&self) -> Vec<Run> {
        self.state().runs.clone()
    }

    /// Tables in the style of `juju status`.
    pub fn status_table(&self) -> String {
        let state = self.state();
        let model = [
            state.name.clone(),
            "stand-in (not real Juju)".into(),
            state.version.to_string(),
        ];
        let apps = state
            .apps
            .keys()
            .filter_map(|app| app_row(&state, app).ok());
        let principals = state
            .apps
            .keys()
            .flat_map(|app| state.units_of(app))
            .filter(|unit| unit.principal.is_none());
        let units = principals.flat_map(|principal| {
            let subordinates = state
                .units
                .values()
                .filter(|unit| unit.principal.as_ref() == Some(&principal.name));
            [principal].into_iter().chain(subordinates)
        });
        [
            table(["Model", "Controller", "Version"], [model]),
            table(
                [
                    "App", "Version", "Status", "Scale", "Charm", "Rev", "Message",
                ],
                apps,
            ),
            table(
                ["Unit", "Workload", "Agent", "Machine", "Address", "Message"],
                units.map(|unit| unit_row(&state, unit)),
            ),
        ]
        .join("\n")
    }
}

impl State {
    pub fn status_of(&self, target: &str) -> Result<Status> {
        if is_unit_name(target) {
            return Ok(self.unit(target)?.shown_status().clone());
        }
        let worst = self
            .units_of(target)
            .into_iter()
            .rev()
            .map(Unit::shown_status)
            .max_by_key(|status| status.state);
        let status = self.app(app_of(target))?.status.as_ref().or(worst);
        Ok(status
            .cloned()
            .unwrap_or_else(|| Status::now(Workload::Unknown, "")))
    }
}

fn app_row(state: &State, name: &str) -> Result<[String; 7]> {
    let (app, status) = (state.app(name)?, state.status_of(name)?);
    let (charm, revision) = match &app.charm {
        Some(charm) => (charm.metadata.name.clone(), app.revision.to_string()),
        None => ("(stand-in)".to_owned(), String::new()),
    };
    let scale = state.units_of(name).len().to_string();
    Ok([
        name.to_owned(),
        app.workload_version.clone(),
        status.state.to_string(),
        scale,
        charm,
        revision,
        status.message,
    ])
}

fn unit_row(state: &State, unit: &Unit) -> [String; 6] {
    let indent = if unit.principal.is_some() { "  " } else { "" };
    let star = if state.is_leader(&unit.name) { "*" } else { "" };
    let agent = if unit.agent.paused {
        "lost"
    } else if state.running_on(&unit.name).next().is_some() || state.next_step(&unit.name).is_some()
    {
        "executing"
    } else {
        "idle"
    };
    let machine = unit.machine.filter(|_| unit.principal.is_none());
    let address = state
        .host_of(&unit.name)
        .ok()
        .and_then(|host| host.ingress_address(""));
    let status = unit.shown_status();
    [
        format!("{indent}{}{star}", unit.name),
        status.state.to_string(),
        agent.to_owned(),
        machine.map(|id| id.to_string()).unwrap_or_default(),
        address
            .map(|address| address.to_string())
            .unwrap_or_default(),
        status.message.clone(),
    ]
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
