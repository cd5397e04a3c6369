//! Applications and their units.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Model;
use crate::agent::host;
use crate::charm::Charm;
use crate::state::{Application, State};
use crate::{Endpoint, MachineId, Version};

impl Model {
    /// Adds an application with no charm, such as a database or a principal. Its units join relations at
    /// once, and the caller writes their bags with [`Model::publish`].
    pub fn add_application(&self, app: &str, endpoints: &[Endpoint]) -> Result<()> {
        let endpoints = endpoints
            .iter()
            .cloned()
            .chain([Endpoint::juju_info()])
            .collect();
        self.change(|state| {
            insert(
                state,
                app,
                Application {
                    endpoints,
                    ..Application::default()
                },
            )
        })
    }

    /// Deploys a `.charm` with no units. A subordinate gets its units from [`Model::relate`].
    pub fn deploy(&self, app: &str, archive: &Path) -> Result<()> {
        let charm = Charm::load(archive, self.version())?;
        let endpoints = charm.metadata.endpoints();
        let application = Application {
            charm: Some(Arc::new(charm)),
            endpoints,
            ..Application::default()
        };
        self.change(|state| insert(state, app, application))
    }

    /// Returns the unit's name. Only a unit with no charm and no subordinates can do without a machine.
    pub fn add_unit(&self, app: &str, machine: Option<MachineId>) -> Result<String> {
        self.change(|state| {
            ensure!(
                !state.app(app)?.is_subordinate(),
                "cannot add unit to application {app:?}: application is a subordinate"
            );
            ensure!(
                !state.app(app)?.dying,
                "cannot add unit to application {app:?}: application is not alive"
            );
            check_placement(state, app, machine)?;
            let attached = state
                .relations
                .values()
                .filter(|r| r.is_container_scoped() && r.endpoint_of(app).is_some());
            for relation in attached {
                check_placement(state, relation.remote_of(app), machine)?;
            }
            let unit = state.add_unit(app, machine, None);
            if let Some(id) = machine {
                let root = state.host(id)?.machine.root();
                host::install_unit(&root, &unit, state.version)?;
                let metadata = root.join(host::charm_dir(&unit)).join("metadata.yaml");
                std::fs::write(metadata, format!("name: {app}\n"))?;
            }
            Ok(unit)
        })
    }

    /// Adds a unit that is only a name in the peer relation and in `status-get`. No hook tells of it.
    pub fn add_extra(&self, app: &str) -> Result<String> {
        self.change(|state| {
            let name = format!("{app}/{}", state.next_number(&format!("application-{app}")));
            state.app_mut(app)?.extras.push(name.clone());
            Ok(name)
        })
    }

    /// Removes a principal unit, and with it its subordinates.
    pub fn remove_unit(&self, unit: &str) -> Result<()> {
        self.change(|state| {
            let found = state.unit_mut(unit)?;
            ensure!(
                found.principal.is_none(),
                "unit {unit:?} is a subordinate, to remove use remove-relation"
            );
            found.dying = true;
            Ok(())
        })
    }

    /// `--force`, as for a machine that is lost: the unit and its subordinates vanish without running a hook.
    pub fn force_remove_unit(&self, unit: &str) -> Result<()> {
        self.change(|state| {
            ensure!(
                state.unit(unit)?.principal.is_none(),
                "unit {unit:?} is a subordinate, to remove use remove-relation"
            );
            for doomed in state
                .units
                .values_mut()
                .filter(|other| other.container() == unit)
            {
                (doomed.dying, doomed.agent.removed) = (true, true);
                doomed.agent.relations.clear();
                doomed.is_lost = true;
            }
            Ok(())
        })
    }

    /// Juju 4 may drop the units of a subordinate before they run a hook, and its stand-in always does.
    pub fn remove_application(&self, app: &str) -> Result<()> {
        self.change(|state| {
            state.app_mut(app)?.dying = true;
            if state.version < Version::V4_0 || !state.app(app)?.is_subordinate() {
                return Ok(());
            }
            for name in Vec::from_iter(state.units_of(app).iter().map(|it| it.name.clone())) {
                host::remove_unit(&state.host_of(&name)?.machine.root(), &name)?;
                let agent = &mut state.unit_mut(&name)?.agent;
                agent.removed = true;
                agent.relations.clear();
            }
            Ok(())
        })
    }

    pub fn applications(&self) -> Vec<String> {
        self.state().apps.keys().cloned().collect()
    }

    /// In the order of their numbers.
    pub fn units(&self, app: &str) -> Vec<String> {
        self.state()
            .units_of(app)
            .iter()
            .map(|unit| unit.name.clone())
            .collect()
    }

    /// The unit of `app` that sits beside `principal`.
    pub fn subordinate_of(&self, principal: &str, app: &str) -> Result<String> {
        let state = self.state();
        let unit = state
            .units_of(app)
            .into_iter()
            .find(|unit| unit.principal.as_deref() == Some(principal));
        Ok(unit
            .with_context(|| format!("{principal} has no subordinate of {app}"))?
            .name
            .clone())
    }

    pub fn machine_of(&self, unit: &str) -> Result<MachineId> {
        Ok(self.state().host_of(unit)?.id)
    }

    /// The unit's charm directory, as this process reaches it.
    pub fn charm_dir(&self, unit: &str) -> Result<PathBuf> {
        Ok(self
            .state()
            .host_of(unit)?
            .machine
            .root()
            .join(host::charm_dir(unit)))
    }
}

fn insert(state: &mut State, name: &str, app: Application) -> Result<()> {
    let is_word = |word: &str| {
        word.chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
            && word.chars().any(|c| c.is_ascii_lowercase())
    };
    ensure!(
        name.starts_with(char::is_alphabetic) && name.split('-').all(is_word),
        "invalid application name {name:?}"
    );
    ensure!(
        !state.apps.contains_key(name),
        "cannot add application {name:?}: application already exists"
    );
    state.add_peer_relations(name, &app.endpoints);
    state.apps.insert(name.to_owned(), app);
    Ok(())
}

/// Checks that a unit of `app` could run on `machine`.
pub(super) fn check_placement(state: &State, app: &str, machine: Option<MachineId>) -> Result<()> {
    let host = machine.map(|id| state.host(id)).transpose()?;
    let Some(charm) = &state.app(app)?.charm else {
        return Ok(());
    };
    let base = &host
        .with_context(|| format!("a unit of {app} needs a machine"))?
        .base;
    ensure!(
        state.app(app)?.base.as_ref().is_none_or(|own| own == base),
        "no compatible bases found for application {app:?}"
    );
    charm.check_base(base)
}
