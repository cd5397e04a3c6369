//! The hooks that Juju runs.

use serde_json::{Map, Value};

use crate::RelationId;

#[derive(Clone, PartialEq)]
pub enum Hook {
    Install,
    Start,
    Stop,
    Remove,
    UpgradeCharm,
    ConfigChanged,
    UpdateStatus,
    LeaderElected,
    LeaderSettingsChanged,
    PreSeriesUpgrade {
        base: String,
    },
    PostSeriesUpgrade,
    SecretChanged {
        id: String,
        label: String,
        revision: usize,
    },
    Relation(RelationHook),
}

#[derive(Clone, PartialEq)]
pub struct RelationHook {
    pub id: RelationId,
    pub endpoint: String,
    pub remote_app: String,
    pub event: RelationEvent,
}

#[derive(Clone, PartialEq)]
pub enum RelationEvent {
    Created,
    Joined { unit: String },
    Changed { unit: String, version: u64 },
    AppChanged { version: u64 },
    Departed { unit: String, departing: String },
    Broken,
}

/// Everything whose change brings `config-changed`.
#[derive(Clone, PartialEq)]
pub struct ConfigStamp {
    pub options: Map<String, Value>,
    pub address_changes: usize,
}

impl Hook {
    /// Juju 4 may drop a unit before `remove`, and its stand-in always does.
    pub fn last(version: crate::Version) -> Self {
        match version {
            crate::Version::V4_0 => Self::Stop,
            _ => Self::Remove,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Install => "install",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Remove => "remove",
            Self::UpgradeCharm => "upgrade-charm",
            Self::ConfigChanged => "config-changed",
            Self::UpdateStatus => "update-status",
            Self::LeaderElected => "leader-elected",
            Self::LeaderSettingsChanged => "leader-settings-changed",
            Self::PreSeriesUpgrade { .. } => "pre-series-upgrade",
            Self::PostSeriesUpgrade => "post-series-upgrade",
            Self::SecretChanged { .. } => "secret-changed",
            Self::Relation(hook) => {
                return format!("{}-relation-{}", hook.endpoint, hook.event.name());
            }
        }
        .to_owned()
    }
}

impl RelationEvent {
    fn name(&self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Joined { .. } => "joined",
            Self::Changed { .. } | Self::AppChanged { .. } => "changed",
            Self::Departed { .. } => "departed",
            Self::Broken => "broken",
        }
    }

    pub fn remote_unit(&self) -> Option<&str> {
        match self {
            Self::Joined { unit } | Self::Changed { unit, .. } | Self::Departed { unit, .. } => {
                Some(unit)
            }
            Self::Created | Self::AppChanged { .. } | Self::Broken => None,
        }
    }
}
