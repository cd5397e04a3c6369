//! Felix's options.

use super::settings;
use crate::calico::field::{self, Field};
use crate::calico::{Fields, Release};
use crate::config::{Problem, Reader};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub settings: Fields,
    pub disable_vxlan_checksum: bool,
}

impl Options {
    pub fn read(reader: &Reader<'_>, release: Release) -> Result<Self, Problem> {
        Ok(Self {
            settings: reader.read("felix-settings", |text| settings::read(text, release))?,
            disable_vxlan_checksum: reader.switch("disable-vxlan-tx-checksumming", true)?,
        })
    }

    /// The bytes that WireGuard adds to each packet, if it is on.
    pub fn encryption_overhead(&self) -> u32 {
        let is_on = |field: Field<bool>| self.settings.get(field.path) == Some(&true.into());
        let ipv4 = is_on(field::WIREGUARD_ENABLED).then_some(60);
        let ipv6 = is_on(field::WIREGUARD_ENABLED_V6).then_some(80);
        ipv4.max(ipv6).unwrap_or(0)
    }
}
