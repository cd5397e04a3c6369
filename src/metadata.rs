//! What a charm's `metadata.yaml` tells: this charm's own, or that of another on the same machine.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::flavor::Flavor;
use crate::juju::leader_data::PEER_ENDPOINT;

pub const FILE: &str = "metadata.yaml";
const PEER_INTERFACE: &str = "calico-peers";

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
        has(crate::world::CALICO_RESOURCE).then(|| match has(crate::flannel::service::RESOURCE) {
            true => Flavor::Canal,
            false => Flavor::Calico,
        })
    }

    /// Whether the charm is built from this project.
    pub fn is_ours(&self) -> bool {
        self.peers[PEER_ENDPOINT]["interface"] == PEER_INTERFACE
    }

    /// Only from an archive that lists `series` does Juju refresh back to Canonical's charms.
    pub fn is_for_takeover(&self) -> bool {
        !self.series.is_empty()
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
            assert!(metadata.is_ours() && !metadata.is_for_takeover());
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
