//! The options `wireguard` and `nftables`.

use std::collections::BTreeSet;

use crate::calico::Fields;
use crate::calico::capability::{Capability, Need};
use crate::calico::field::{
    NFTABLES_MODE, WIREGUARD_ENABLED, WIREGUARD_ENABLED_V6, WIREGUARD_MTU_V6,
};
use crate::calico::network::Family;
use crate::config::{PodNetwork, Problem, Reader};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The families that are to be encrypted: all of the pods', or none.
    pub encrypted: BTreeSet<Family>,
    pub nftables: bool,
}

impl Options {
    pub fn read(reader: &Reader<'_>, network: &PodNetwork) -> Result<Self, Problem> {
        let encrypts = reader.switch("wireguard", false)?;
        Ok(Self {
            encrypted: BTreeSet::from_iter(network.families().into_iter().filter(|_| encrypts)),
            nftables: reader.switch("nftables", false)?,
        })
    }

    /// An option that is off adds nothing, and so leaves its settings to `felix-settings`.
    pub fn add_to(&self, settings: &mut Fields) -> Result<(), Problem> {
        let encryption = self.encrypted.iter().map(|family| match family {
            Family::V4 => ("wireguard", WIREGUARD_ENABLED.is(Some(true))),
            Family::V6 => ("wireguard", WIREGUARD_ENABLED_V6.is(Some(true))),
        });
        let nftables = self
            .nftables
            .then(|| ("nftables", NFTABLES_MODE.is(Some("Enabled".into()))));
        for (option, (name, value)) in encryption.chain(nftables) {
            if settings
                .insert(name.clone(), value.clone())
                .is_some_and(|other| other != value)
            {
                return Err(Problem::new(
                    option,
                    format!("felix-settings has another {name}; remove that"),
                ));
            }
        }
        Ok(())
    }

    /// The agent's variables set every other tunnel's. One more would restart the agents of clusters
    /// that have no WireGuard.
    pub fn add_mtu_to(&self, settings: &mut Fields, network: &PodNetwork) {
        let mtu = network
            .pod_mtu
            .filter(|_| self.encrypted.contains(&Family::V6));
        settings.extend(mtu.map(|mtu| WIREGUARD_MTU_V6.is(Some(mtu))));
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        let encryption = self.encrypted.iter().map(|family| match family {
            Family::V4 => Need::of("wireguard", Capability::WireGuard),
            Family::V6 => Need::of("wireguard", Capability::WireGuardV6),
        });
        encryption.chain(
            self.nftables
                .then(|| Need::of("nftables", Capability::Nftables)),
        )
    }
}
