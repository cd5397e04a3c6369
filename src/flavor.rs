//! Which of the two charms this binary is running as.

use serde::{Deserialize, Serialize};

/// The charm that an archive holds. Juju refuses a refresh that changes a charm's name, so one
/// binary ships under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Flavor {
    Calico,
    Canal,
}

/// What gives pods their addresses and carries their traffic. Calico enforces policy under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Networking {
    Calico,
    #[serde(rename = "canal")]
    Flannel,
}

impl Flavor {
    pub fn networking(self) -> Networking {
        match self {
            Self::Calico => Networking::Calico,
            Self::Canal => Networking::Flannel,
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Calico => Self::Canal,
            Self::Canal => Self::Calico,
        }
    }
}

impl Networking {
    pub fn is_calico(&self) -> bool {
        *self == Self::Calico
    }
}
