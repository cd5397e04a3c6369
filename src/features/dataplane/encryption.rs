//! Whether this node encrypts what it should. One that cannot sends plain text, and stays ready.

use super::options::Options;
use super::support::has_wireguard;
use crate::calico::ResourceKind;
use crate::calico::field::{
    WIREGUARD_DEVICE, WIREGUARD_DEVICE_V6, WIREGUARD_ENABLED, WIREGUARD_ENABLED_V6,
};
use crate::calico::network::Family;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::felix;
use crate::words::{join, name_some};
use crate::world::World;

pub fn check_encryption(world: &World) -> Seen<String> {
    let (asked, mut devices) = (&world.options::<Options>()?.encrypted, Vec::new());
    for (family, switch, device, default_device, key) in [
        (
            Family::V4,
            WIREGUARD_ENABLED,
            WIREGUARD_DEVICE,
            "wireguard.cali",
            "wireguardPublicKey",
        ),
        (
            Family::V6,
            WIREGUARD_ENABLED_V6,
            WIREGUARD_DEVICE_V6,
            "wg-v6.cali",
            "wireguardPublicKeyV6",
        ),
    ] {
        let path = switch.path;
        match felix::setting_here(world, switch)? {
            // Felix passes over the switch for a family that it does not route.
            Some(true) if cluster::routed_families(world)?.contains(&family) => {}
            _ if !asked.contains(&family) => continue,
            Some(false) if felix::is_set_by_hand_here(world, path)? => {
                return Err(Reason::NotEncrypting.with(format!(
                    "this node's own FelixConfiguration turns {path} off"
                )));
            }
            _ => return Err(Reason::EncryptionPending.into()),
        }
        let device = felix::setting_here(world, device)?.unwrap_or(default_device.into());
        // Other nodes encrypt to this one only once they have its key.
        let node = world.calico(ResourceKind::Node, &cluster::calico_node_name(world)?)?;
        let lack = match (
            world.has_file(format!("/sys/class/net/{device}"))?,
            node.has_status(key),
        ) {
            (true, true) => {
                devices.push(device);
                continue;
            }
            (false, _) if !has_wireguard(world)? => return Err(Reason::NoWireGuard.into()),
            (false, _) => format!("there is no device {device}"),
            (true, false) => format!("{node} has no {key}"),
        };
        return Err(Reason::NotEncrypting.with(lack));
    }
    Ok(match devices.is_empty() {
        true => "WireGuard is off".into(),
        false => format!(
            "pods' traffic to other nodes goes by {}",
            join(devices, " and ")
        ),
    })
}

/// `None` if that cannot be told.
pub fn sends_plain_text(world: &World) -> Option<bool> {
    match check_encryption(world).map_err(|why| why.reason) {
        Ok(_) | Err(Reason::EncryptionPending) => Some(false),
        Err(Reason::NoWireGuard | Reason::NotEncrypting) => Some(true),
        Err(_) => None,
    }
}

/// For the application's status. What any node sends to such a node is plain text too.
pub fn check_other_units(world: &World) -> Seen<String> {
    let mut reports = cluster::reports(world)?;
    reports.retain(|report| report.sends_plain_text && report.unit != *world.unit());
    match name_some(reports.iter().map(|report| &report.unit)) {
        units if units.is_empty() => Ok("no other unit says that it fails to encrypt".into()),
        units => Err(Reason::UnitsNotEncrypting.with(units)),
    }
}
