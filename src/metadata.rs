//! What a charm's `metadata.yaml` tells: this charm's own, or that of another on the same machine.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::flavor::Flavor;
use crate::juju::leader_data::PEER_ENDPOINT;

pub const FILE: &str = "metadata.yaml";
const PEER_INTERFACE: &str = "calico-peers";

/// The Juju resources that the charm reads.
pub const FLANNEL_RESOURCE: &str = "flannel";
pub const CALICO_RESOURCE: &str = "calico";
pub const UPGRADE_RESOURCE: &str = "calico-upgrade";
pub const IMAGE_RESOURCE: &str = "calico-node-image";
pub const RESOURCES: [&str; 4] = [
    FLANNEL_RESOURCE,
    CALICO_RESOURCE,
    UPGRADE_RESOURCE,
    IMAGE_RESOURCE,
];

/// Which of the project's archives a unit runs from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Archive {
    pub flavor: Flavor,
    /// Only from the archive for a takeover does Juju refresh back to Canonical's charms.
    pub is_for_takeover: bool,
}

/// The charm's name is left out: it can be published under any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    resources: BTreeMap<String, IgnoredAny>,
    peers: Value,
    series: Vec<IgnoredAny>,
}

impl Metadata {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_yaml::from_str(text).map_err(|error| error.to_string())
    }

    /// `None` for a charm that does not run Calico. Canonical's have the same resources as ours.
    pub fn flavor(&self) -> Option<Flavor> {
        let has = |resource| self.resources.contains_key(resource);
        has(CALICO_RESOURCE).then(|| match has(FLANNEL_RESOURCE) {
            true => Flavor::Canal,
            false => Flavor::Calico,
        })
    }

    /// Whether the charm is built from this project.
    pub fn is_ours(&self) -> bool {
        self.peers[PEER_ENDPOINT]["interface"] == PEER_INTERFACE
    }

    /// The archive for a takeover is the one that lists `series`, as Canonical's charms do.
    pub fn archive(&self) -> Option<Archive> {
        let is_for_takeover = !self.series.is_empty();
        self.flavor().map(|flavor| Archive {
            flavor,
            is_for_takeover,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charm_is_known_under_any_name() {
        for (text, name, flavor) in [
            (include_str!("../metadata.yaml"), "canal", Flavor::Calico),
            (include_str!("../canal/metadata.yaml"), "net", Flavor::Canal),
        ] {
            let renamed = text.replace(&format!("name: {flavor}\n"), &format!("name: {name}\n"));
            assert_ne!(renamed, text);
            let metadata = Metadata::parse(&renamed).unwrap();
            assert_eq!(metadata.flavor(), Some(flavor));
            assert!(metadata.is_ours() && !metadata.archive().unwrap().is_for_takeover);
        }
    }

    #[test]
    fn other_charms_are_told_from_ours() {
        let earlier = Metadata::parse("{series: [jammy], resources: {calico: {}}}").unwrap();
        assert_eq!(earlier.flavor(), Some(Flavor::Calico));
        assert!(!earlier.is_ours());
        let principal = Metadata::parse("{name: worker, peers: {peers: workers}}").unwrap();
        assert_eq!((principal.flavor(), principal.is_ours()), (None, false));
    }
}
