//! Machines: adding them, rebooting them, and moving them to another release.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use super::{Model, lock};
use crate::agent::host::{self, Host};
use crate::agent::server::Server;
use crate::state::{Agent, SeriesUpgrade, State, app_of};
use crate::{Machine, MachineId, Version};

impl Model {
    /// Installs the agent on a machine that is up. `base` is its Ubuntu release, such as `22.04`.
    pub fn add_machine(&self, machine: Arc<dyn Machine>, base: &str) -> Result<MachineId> {
        self.change(|state| {
            let (id, root, client) = (state.hosts.len(), machine.root(), &self.0.client);
            host::install_client(&root, client, state.version).with_context(|| {
                format!(
                    "cannot install {} under {}",
                    client.display(),
                    root.display()
                )
            })?;
            let server = Some(self.listen(id, machine.as_ref())?);
            let base = base.to_owned();
            state.hosts.push(Host {
                id,
                machine,
                base,
                lock: Arc::default(),
                server,
                address_changes: 0,
            });
            Ok(id)
        })
    }

    /// Waits for the machine lock, stops the agent, calls `restart`, and starts the agent again.
    /// Units that had started are then due `start`. A paused agent stays paused.
    pub fn reboot(&self, machine: MachineId, restart: impl FnOnce() -> Result<()>) -> Result<()> {
        let machine_lock = self.state().host(machine)?.lock.clone();
        let _held = lock(&machine_lock);
        self.state().host_mut(machine)?.server = None;
        restart()?;
        self.change(|state| {
            let host = state.host_mut(machine)?;
            host.server = Some(self.listen(machine, host.machine.as_ref())?);
            agents_on(state, machine).for_each(|agent| agent.rebooted = agent.started);
            Ok(())
        })
    }

    /// Tells Juju that [`Machine::interfaces`] has changed: units get `config-changed` and new address keys.
    pub fn addresses_changed(&self, machine: MachineId) -> Result<()> {
        self.change(|state| {
            state.host_mut(machine)?.address_changes += 1;
            let mut updates = Vec::new();
            for (id, relation) in &state.relations {
                let is_local =
                    |unit: &&String| state.host_of(unit).is_ok_and(|host| host.id == machine);
                for unit in relation.in_scope.iter().filter(is_local) {
                    let keys = relation
                        .endpoint_of(app_of(unit))
                        .map(|endpoint| state.address_keys(unit, &endpoint.name));
                    updates.push((*id, unit.clone(), keys.unwrap_or_default()));
                }
            }
            for (id, unit, keys) in updates {
                state
                    .relation_mut(id)?
                    .bags
                    .entry(unit)
                    .or_default()
                    .update(&keys);
            }
            Ok(())
        })
    }

    /// Units get `pre-series-upgrade`, and then no hook until the upgrade is completed.
    pub fn prepare_series_upgrade(&self, machine: MachineId, base: &str) -> Result<()> {
        self.change(|state| {
            ensure!(
                state.version < Version::V4_0,
                "Juju 4.0 has no series upgrades"
            );
            base.clone_into(&mut state.host_mut(machine)?.base);
            for agent in agents_on(state, machine) {
                agent.series_upgrade = Some(SeriesUpgrade::Preparing {
                    base: base.to_owned(),
                });
            }
            Ok(())
        })
    }

    pub fn complete_series_upgrade(&self, machine: MachineId) -> Result<()> {
        self.change(|state| {
            let is_prepared =
                |agent: &mut Agent| matches!(agent.series_upgrade, Some(SeriesUpgrade::Prepared));
            ensure!(
                agents_on(state, machine).all(is_prepared),
                "machine {machine} is not prepared for an upgrade"
            );
            agents_on(state, machine)
                .for_each(|agent| agent.series_upgrade = Some(SeriesUpgrade::Completing));
            Ok(())
        })
    }

    pub(crate) fn machine_lock(&self, unit: &str) -> Result<Arc<Mutex<()>>> {
        Ok(self.state().host_of(unit)?.lock.clone())
    }

    fn listen(&self, id: MachineId, machine: &dyn Machine) -> Result<Server> {
        Server::start(self.downgrade(), id, &machine.root())
            .with_context(|| format!("cannot listen on machine {id}"))
    }
}

fn agents_on(state: &mut State, machine: MachineId) -> impl Iterator<Item = &mut Agent> {
    let units = state
        .units
        .values_mut()
        .filter(move |unit| unit.machine == Some(machine));
    units
        .map(|unit| &mut unit.agent)
        .filter(|agent| agent.charm.is_some())
}
