//! WireGuard as Felix on this node is told to run it, for one family.

use crate::calico::field::{
    Field, WIREGUARD_DEVICE, WIREGUARD_DEVICE_V6, WIREGUARD_ENABLED, WIREGUARD_ENABLED_V6,
    WIREGUARD_PORT, WIREGUARD_PORT_V6,
};
use crate::calico::network::Family;
use crate::condition::Seen;
use crate::features::felix::setting_here;
use crate::world::World;

pub struct WireGuard {
    /// The setting that turns it on, and its value.
    pub switch: Field<bool>,
    pub is_on: Option<bool>,
    pub device: String,
    port: u16,
}

impl WireGuard {
    pub fn here(world: &World, family: Family) -> Seen<Self> {
        let (switch, device, port, defaults) = match family {
            Family::V4 => (
                WIREGUARD_ENABLED,
                WIREGUARD_DEVICE,
                WIREGUARD_PORT,
                ("wireguard.cali", 51820),
            ),
            Family::V6 => (
                WIREGUARD_ENABLED_V6,
                WIREGUARD_DEVICE_V6,
                WIREGUARD_PORT_V6,
                ("wg-v6.cali", 51821),
            ),
        };
        Ok(Self {
            switch,
            is_on: setting_here(world, switch)?,
            device: setting_here(world, device)?.unwrap_or(defaults.0.into()),
            port: setting_here(world, port)?.unwrap_or(defaults.1),
        })
    }

    /// What a firewall must let through, if it is on.
    pub fn passage(&self) -> Option<String> {
        (self.is_on == Some(true)).then(|| format!("UDP port {} (WireGuard)", self.port))
    }
}
