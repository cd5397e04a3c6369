//! A unit, and its agent's record of what the charm has been told.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{SecretUse, app_of};
use crate::agent::hook::{ConfigStamp, Hook};
use crate::charm::Charm;
use crate::charm::options::Settings;
use crate::{Bag, MachineId, RelationId, Status};

pub struct Unit {
    pub name: String,
    pub number: usize,
    pub machine: Option<MachineId>,
    pub principal: Option<String>,
    pub dying: bool,
    /// Removed by force.
    pub is_lost: bool,
    /// As last set. A failed hook hides it without changing it.
    pub status: Status,
    pub workload_version: String,
    /// What `state-set` stores.
    pub charm_state: Bag,
    pub ports: BTreeSet<String>,
    pub agent: Agent,
}

impl Unit {
    pub fn app(&self) -> &str {
        app_of(&self.name)
    }

    /// The principal whose container-scoped relations this unit is inside.
    pub fn container(&self) -> &str {
        self.principal.as_deref().unwrap_or(&self.name)
    }

    pub fn shown_status(&self) -> &Status {
        self.agent
            .failure
            .as_ref()
            .map_or(&self.status, |failure| &failure.status)
    }

    /// The charm that is unpacked, which during a refresh is not the application's.
    pub fn charm(&self) -> Result<Arc<Charm>> {
        self.agent
            .charm
            .clone()
            .with_context(|| format!("unit {:?} has no charm deployed", self.name))
    }
}

#[derive(Default)]
pub struct Agent {
    pub charm: Option<Arc<Charm>>,
    pub revision: usize,
    /// Juju keeps settings per charm, so a unit that has not refreshed yet still reads the old ones.
    pub settings_before_refresh: Option<Settings>,
    pub refresh_held: bool,
    pub paused: bool,
    pub last_unpacking: Option<Range<Instant>>,

    pub installed: bool,
    pub started: bool,
    pub stopped: bool,
    pub removed: bool,
    pub has_set_status: bool,
    pub queued: Option<Hook>,
    pub failure: Option<Failure>,

    pub rebooted: bool,
    pub update_status_due: bool,
    pub series_upgrade: Option<SeriesUpgrade>,
    /// `leader-elected` has run, and the unit has led ever since.
    pub knows_it_leads: bool,
    pub leader_settings_seen: Option<u64>,
    pub config_seen: Option<ConfigStamp>,
    pub relations: BTreeMap<RelationId, RelationView>,
    pub secrets: BTreeMap<String, SecretUse>,
}

impl Agent {
    /// Installed, with no hook queued or failed.
    pub fn is_between_hooks(&self) -> bool {
        self.installed && self.queued.is_none() && self.failure.is_none()
    }
}

pub struct Failure {
    pub hook: Hook,
    pub status: Status,
    pub attempts: u32,
    pub at: Instant,
    pub retry_due: bool,
}

pub enum SeriesUpgrade {
    Preparing { base: String },
    Prepared,
    Completing,
}

/// A relation as far as the unit's hooks have been told of it.
#[derive(Default)]
pub struct RelationView {
    pub endpoint: String,
    pub remote_app: String,
    pub peer: bool,
    pub created: bool,
    /// Units that have joined, with the version of their bag at their last `changed`.
    pub members: BTreeMap<String, Option<u64>>,
    pub app_version: u64,
    /// A member's bag is read once, and not again until that member's next `joined` or `changed`.
    pub cache: BTreeMap<String, Bag>,
}
