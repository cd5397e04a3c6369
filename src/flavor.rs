//! Which of the two charms this binary is running as.

use serde::{Deserialize, Serialize};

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
    /// From the charm's `metadata.yaml`. An application can be deployed under any name.
    pub fn of_metadata(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Metadata {
            name: Flavor,
        }
        serde_yaml::from_str::<Metadata>(text)
            .map(|metadata| metadata.name)
            .map_err(|error| error.to_string())
    }
}
