//! Everything that the controller and the agents know. Nothing here starts a process.

mod lifecycle;
mod relation;
mod secret;
mod unit;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use jiff::Timestamp;

use crate::agent::context::Context;
use crate::agent::host::Host;
use crate::charm::options::Settings;
use crate::charm::{Charm, Endpoint};
use crate::{Bag, Level, LogLine, MachineId, Quirks, RelationId, Run, Status, Version};
pub use relation::{Relation, Side, VersionedBag, merge};
pub use secret::{Secret, SecretUse, secret_id};
pub use unit::{Agent, Failure, RelationView, SeriesUpgrade, Unit};

pub struct State {
    pub name: String,
    pub uuid: String,
    pub version: Version,
    pub quirks: Quirks,
    pub model_config: Bag,
    pub shut_down: bool,
    pub hosts: Vec<Host>,
    pub apps: BTreeMap<String, Application>,
    pub units: BTreeMap<String, Unit>,
    pub relations: BTreeMap<RelationId, Relation>,
    /// By the id in their URI.
    pub secrets: BTreeMap<String, Secret>,
    /// What is running now, by `JUJU_CONTEXT_ID`.
    pub contexts: BTreeMap<String, Context>,
    /// Of units and applications, the removed ones included.
    pub status_history: BTreeMap<String, Vec<Status>>,
    pub log: Vec<LogLine>,
    pub runs: Vec<Run>,
    /// Juju never reuses a number, even for an application that is deployed again.
    sequences: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Application {
    /// `None` for an application whose side of each relation the caller plays.
    pub charm: Option<Arc<Charm>>,
    pub endpoints: Vec<Endpoint>,
    /// The one Ubuntu release that it was deployed for, if any.
    pub base: Option<String>,
    /// Goes up with each refresh and each attached resource.
    pub revision: usize,
    pub force_units: bool,
    pub settings: Settings,
    pub resources: BTreeMap<String, Vec<u8>>,
    pub leader: Option<String>,
    pub leader_settings: VersionedBag,
    pub status: Option<Status>,
    pub workload_version: String,
    /// By endpoint: what each unit of an application with no charm puts in its bags.
    pub published: BTreeMap<String, Bag>,
    /// Units that have joined the peer relation and have a status, and are otherwise not played.
    pub extras: Vec<String>,
    pub dying: bool,
}

impl Application {
    pub fn is_subordinate(&self) -> bool {
        self.charm
            .as_ref()
            .is_some_and(|charm| charm.metadata.subordinate)
    }

    pub fn charm(&self) -> Result<Arc<Charm>> {
        self.charm
            .clone()
            .context("the application has no charm in this stand-in")
    }
}

/// The application of a unit. An application's name is returned as it is.
pub fn app_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(app, _)| app)
}

pub fn is_unit_name(name: &str) -> bool {
    name.contains('/')
}

impl State {
    pub fn new(name: &str, version: Version) -> Self {
        Self {
            name: name.to_owned(),
            uuid: uuid::Uuid::new_v4().to_string(),
            version,
            quirks: Quirks::default(),
            model_config: Bag::new(),
            shut_down: false,
            hosts: Vec::new(),
            apps: BTreeMap::new(),
            units: BTreeMap::new(),
            relations: BTreeMap::new(),
            secrets: BTreeMap::new(),
            contexts: BTreeMap::new(),
            status_history: BTreeMap::new(),
            log: Vec::new(),
            runs: Vec::new(),
            sequences: BTreeMap::new(),
        }
    }

    pub fn next_number(&mut self, sequence: &str) -> usize {
        let next = self.sequences.entry(sequence.to_owned()).or_default();
        *next += 1;
        *next - 1
    }

    pub fn app(&self, name: &str) -> Result<&Application> {
        self.apps
            .get(name)
            .with_context(|| format!("application {name:?} not found"))
    }

    pub fn app_mut(&mut self, name: &str) -> Result<&mut Application> {
        self.apps
            .get_mut(name)
            .with_context(|| format!("application {name:?} not found"))
    }

    pub fn unit(&self, name: &str) -> Result<&Unit> {
        self.units
            .get(name)
            .with_context(|| format!("unit {name:?} not found"))
    }

    pub fn unit_mut(&mut self, name: &str) -> Result<&mut Unit> {
        self.units
            .get_mut(name)
            .with_context(|| format!("unit {name:?} not found"))
    }

    pub fn relation(&self, id: RelationId) -> Result<&Relation> {
        self.relations
            .get(&id)
            .with_context(|| format!("relation {id} not found"))
    }

    pub fn relation_mut(&mut self, id: RelationId) -> Result<&mut Relation> {
        self.relations
            .get_mut(&id)
            .with_context(|| format!("relation {id} not found"))
    }

    pub fn host(&self, id: MachineId) -> Result<&Host> {
        self.hosts
            .get(id)
            .with_context(|| format!("machine {id} not found"))
    }

    pub fn host_mut(&mut self, id: MachineId) -> Result<&mut Host> {
        self.hosts
            .get_mut(id)
            .with_context(|| format!("machine {id} not found"))
    }

    pub fn host_of(&self, unit: &str) -> Result<&Host> {
        self.host(
            self.unit(unit)?
                .machine
                .with_context(|| format!("unit {unit:?} has no machine"))?,
        )
    }

    /// In the order of their numbers.
    pub fn units_of(&self, app: &str) -> Vec<&Unit> {
        let mut units: Vec<_> = self
            .units
            .values()
            .filter(|unit| unit.app() == app)
            .collect();
        units.sort_by_key(|unit| unit.number);
        units
    }

    pub fn is_leader(&self, unit: &str) -> bool {
        self.apps
            .get(app_of(unit))
            .is_some_and(|app| app.leader.as_deref() == Some(unit))
    }

    /// Only followers get a hook for it, and the writer does not even once it is deposed.
    pub fn write_leader_settings(&mut self, app: &str, changes: &Bag) -> Result<()> {
        let app = self.app_mut(app)?;
        app.leader_settings.update(changes);
        let version = app.leader_settings.version;
        if let Some(leader) = app.leader.clone() {
            self.unit_mut(&leader)?.agent.leader_settings_seen = Some(version);
        }
        Ok(())
    }

    pub fn running_on(&self, unit: &str) -> impl Iterator<Item = &Context> {
        self.contexts
            .values()
            .filter(move |context| context.unit == unit)
    }

    /// Sets the status of a unit or an application.
    pub fn set_status(&mut self, target: &str, status: Status) {
        if let Some(unit) = self.units.get_mut(target) {
            unit.status = status.clone();
        } else if let Some(app) = self.apps.get_mut(target) {
            app.status = Some(status.clone());
        }
        self.note_status(target, status);
    }

    /// Adds to the history, which like Juju's leaves out a status that repeats the one before.
    pub fn note_status(&mut self, target: &str, status: Status) {
        let history = self.status_history.entry(target.to_owned()).or_default();
        if history
            .last()
            .is_none_or(|last| (last.state, &last.message) != (status.state, &status.message))
        {
            history.push(status);
        }
    }

    pub fn log(&mut self, unit: &str, level: Level, source: &str, message: impl Into<String>) {
        let (unit, source, message) = (unit.to_owned(), source.to_owned(), message.into());
        self.log.push(LogLine {
            time: Timestamp::now(),
            unit,
            level,
            source,
            message,
        });
    }
}
