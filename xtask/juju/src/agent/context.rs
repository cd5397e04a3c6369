//! One running hook, action or command: what it has read, and what it will commit.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Map, Value};

use super::hook::{Hook, RelationHook};
use crate::state::{State, app_of, is_unit_name, merge};
use crate::{Bag, RelationId, RunKind, ToolCall};

const MAX_RELATION_BAG_BYTES: usize = 16 << 20;
const MAX_STATE_KEY_BYTES: usize = 256;
const MAX_STATE_VALUE_BYTES: usize = 64 << 10;
const MAX_STATE_BYTES: usize = 2 << 20;

pub enum Job {
    Hook(Hook),
    Action {
        name: String,
        params: Map<String, Value>,
    },
    /// A client's `juju exec` travels as an action; `juju-exec` on the machine does not.
    Exec {
        script: String,
        from_client: bool,
    },
}

impl Job {
    pub fn kind(&self) -> RunKind {
        match self {
            Self::Hook(_) => RunKind::Hook,
            Self::Action { .. } => RunKind::Action,
            Self::Exec { .. } => RunKind::Exec,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Hook(hook) => hook.name(),
            Self::Action { name, .. } | Self::Exec { script: name, .. } => name.clone(),
        }
    }

    pub fn relation_hook(&self) -> Option<&RelationHook> {
        match self {
            Self::Hook(Hook::Relation(hook)) => Some(hook),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct ActionOutput {
    pub results: Map<String, Value>,
    pub log: Vec<String>,
    pub failure: Option<String>,
}

/// Writes that reach the controller only when the process ends.
#[derive(Default)]
pub struct Pending {
    /// By relation, and by the unit or application that owns the bag.
    pub relation_data: BTreeMap<(RelationId, String), Bag>,
    pub charm_state: Option<Bag>,
    /// `true` opens.
    pub ports: BTreeMap<String, bool>,
}

pub struct Context {
    pub unit: String,
    pub job: Job,
    pub process_group: Option<Pid>,
    pub calls: Vec<ToolCall>,
    /// Once leadership has been denied, it stays denied for the rest of the run.
    pub is_follower: bool,
    pub config: Map<String, Value>,
    pub leader_settings: Option<Bag>,
    /// Bags of applications and of units that are not members, cached for this run alone.
    pub bags: BTreeMap<(RelationId, String), Bag>,
    pub pending: Pending,
    pub action: ActionOutput,
}

impl Context {
    pub fn new(state: &State, unit: &str, job: Job) -> Result<Self> {
        Ok(Self {
            unit: unit.to_owned(),
            job,
            process_group: None,
            calls: Vec::new(),
            is_follower: false,
            config: state.config_stamp(state.unit(unit)?)?.options,
            leader_settings: None,
            bags: BTreeMap::new(),
            pending: Pending::default(),
            action: ActionOutput::default(),
        })
    }

    /// Returns whether there was a process to kill.
    pub fn kill(&self) -> bool {
        self.process_group
            .is_some_and(|group| kill_process_group(group, Signal::KILL).is_ok())
    }
}

impl Pending {
    /// Applies every write, or none.
    pub fn commit(self, state: &mut State, name: &str) -> Result<()> {
        self.check(state, name)?;
        for ((id, owner), changes) in self.relation_data {
            let bag = state
                .relation_mut(id)?
                .bags
                .entry(owner.clone())
                .or_default();
            bag.update(&changes);
            let version = bag.version;
            if state.quirks.leader_misses_own_peer_write && !is_unit_name(&owner) {
                let view = state.unit_mut(name)?.agent.relations.get_mut(&id);
                view.into_iter()
                    .filter(|view| view.peer)
                    .for_each(|view| view.app_version = version);
            }
        }
        let unit = state.unit_mut(name)?;
        if let Some(charm_state) = self.charm_state {
            unit.charm_state = charm_state;
        }
        for (port, open) in self.ports {
            if open {
                unit.ports.insert(port);
            } else {
                unit.ports.remove(&port);
            }
        }
        Ok(())
    }

    fn check(&self, state: &State, unit: &str) -> Result<()> {
        for ((id, owner), changes) in &self.relation_data {
            ensure!(
                is_unit_name(owner) || state.is_leader(unit),
                "prerequisites failed: {unit:?} is not leader of {:?}",
                app_of(unit)
            );
            let current = state.relation(*id)?.bags.get(owner);
            let bytes = current.map_or(0, |bag| size(&merge(&bag.data, changes)));
            ensure!(
                bytes <= MAX_RELATION_BAG_BYTES,
                "max allowed size ({MAX_RELATION_BAG_BYTES}) exceeded"
            );
        }
        if let Some(charm_state) = &self.charm_state {
            for (key, value) in charm_state {
                ensure!(
                    key.len() <= MAX_STATE_KEY_BYTES,
                    "max allowed key length ({MAX_STATE_KEY_BYTES}) exceeded"
                );
                ensure!(
                    value.len() <= MAX_STATE_VALUE_BYTES,
                    "max allowed value length ({MAX_STATE_VALUE_BYTES}) exceeded"
                );
            }
            ensure!(
                size(charm_state) <= MAX_STATE_BYTES,
                "max allowed size ({MAX_STATE_BYTES}) exceeded"
            );
        }
        Ok(())
    }
}

fn size(bag: &Bag) -> usize {
    bag.iter().map(|(key, value)| key.len() + value.len()).sum()
}
