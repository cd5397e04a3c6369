//! The Juju releases that the stand-in can behave as, and how they differ.

use std::fmt;
use std::str::FromStr;

use anyhow::bail;

/// A line of Juju releases. Parsed from and shown as `2.9`, `3.6` or `4.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V2_9,
    V3_6,
    V4_0,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V2_9, Self::V3_6, Self::V4_0];

    /// What hooks find in `JUJU_VERSION`.
    pub fn release(self) -> &'static str {
        match self {
            Self::V2_9 => "2.9.52",
            Self::V3_6 => "3.6.28",
            Self::V4_0 => "4.0.15",
        }
    }

    pub fn has_leader_settings(self) -> bool {
        self < Self::V4_0
    }

    pub fn has_secrets(self) -> bool {
        self > Self::V2_9
    }

    /// The program in `/usr/bin` that runs a command in a unit's context.
    pub fn exec_program(self) -> &'static str {
        if self == Self::V2_9 {
            "juju-run"
        } else {
            "juju-exec"
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V2_9 => "2.9",
            Self::V3_6 => "3.6",
            Self::V4_0 => "4.0",
        })
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        match Self::ALL
            .into_iter()
            .find(|version| version.to_string() == text)
        {
            Some(version) => Ok(version),
            None => bail!("the lab knows Juju 2.9, 3.6 or 4.0, not {text:?}"),
        }
    }
}

/// Behaviour that varies within a line of releases, or is not known for all of them. All off by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quirks {
    /// The leader gets no `relation-changed` for its own write to a peer relation's application bag.
    pub leader_misses_own_peer_write: bool,
    /// A refresh that drops a peer endpoint keeps its relation, so adding it again gives two ids.
    pub dropped_peer_relation_lingers: bool,
    /// `JUJU_REMOTE_APP` is empty in `relation-broken`.
    pub broken_has_no_remote_app: bool,
    /// A hook that is killed runs again, instead of putting its unit in error.
    pub killed_hook_is_requeued: bool,
}
