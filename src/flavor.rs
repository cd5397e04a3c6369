//! Which of the two charms this binary is running as.

use serde::{Deserialize, Serialize};

use crate::calico::Release;

/// Juju refuses a refresh that changes a charm's name, so one binary ships under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Flavor {
    /// Calico routes the pods' traffic and enforces policy.
    Calico,
    /// Flannel carries the traffic, and Calico enforces policy.
    Canal,
}

impl Flavor {
    /// What a new cluster runs while `release` is unset.
    pub fn default_release(self) -> Release {
        match self {
            Self::Calico => Release::DEFAULT,
            Self::Canal => Release::v3(10, 1),
        }
    }

    /// Canal's agent is a service at every release: its principals allow no privileged pod.
    pub fn uses_daemon_set(self, release: Release) -> bool {
        self == Self::Calico && release.has_daemon_set()
    }

    pub fn is_calico(&self) -> bool {
        *self == Self::Calico
    }

    pub fn other(self) -> Self {
        match self {
            Self::Calico => Self::Canal,
            Self::Canal => Self::Calico,
        }
    }
}
