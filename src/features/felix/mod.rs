//! Felix's cluster-wide settings.

mod options;
mod settings;

pub use options::Options;

use crate::calico::field::{self, METRICS_ENABLED, METRICS_HOST};
use crate::calico::network::TunnelMode;
use crate::calico::{Fields, Release, Resource, ResourceKind};
use crate::cluster::records::rollout_record;
use crate::condition::Seen;
use crate::config::PodNetwork;
use crate::world::{Effect, Plan, World};

/// Has Felix turn transmit checksum offload off whenever it creates the VXLAN device. Some
/// virtual NICs get the inner checksum wrong, which stalls TCP while ping works.
const CHECKSUM_FEATURE: &str = "ChecksumOffloadBroken";
/// Present while that override is ours. Its field also holds other people's.
const CHECKSUM_ANNOTATION: &str = "calico.charm/checksum-override";
pub const LOOPBACK: &str = "127.0.0.1";

pub fn configure(world: &World) -> Seen<Plan> {
    let has_vxlan = tunnels(world)?.1;
    let disable_offload = has_vxlan && world.options::<Options>()?.disable_vxlan_checksum;
    let (mut felix, fields) = as_planned(world, metrics_defaults(world)?)?;
    override_checksum(&mut felix, disable_offload);
    Ok(Plan::for_inputs(&(fields, disable_offload)).repair(Effect::save(felix)?))
}

/// The FelixConfiguration as the leader is about to leave it, and the fields that the charm sets in
/// it: `defaults`, and over them the options. What depends on Felix goes by this, so that it need
/// not change a second time.
pub fn as_planned(world: &World, defaults: Fields) -> Seen<(Resource, Fields)> {
    let mut fields = defaults;
    fields.extend(world.options::<Options>()?.settings.clone());
    // Before v3.23 Felix does not tell from the pools which tunnels it needs.
    let rollout = rollout_record(world)?.contents;
    let oldest = rollout.map(|rollout| rollout.finished.unwrap_or(rollout.active).release);
    if oldest.is_some_and(|release| release < Release::v3(23, 0)) {
        let (has_ipip, has_vxlan) = tunnels(world)?;
        fields.extend(has_ipip.then(|| field::IPIP_ENABLED.is(Some(true))));
        fields.extend(has_vxlan.then(|| field::VXLAN_ENABLED.is(Some(true))));
    }
    let mut felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    felix.manage(fields.clone());
    Ok((felix, fields))
}

/// Whether some pool uses IP-in-IP, and whether some uses VXLAN.
fn tunnels(world: &World) -> Seen<(bool, bool)> {
    let network = world.options::<PodNetwork>()?;
    let pools = || network.pools().map(|pool| pool.encapsulation);
    let has_ipip = pools().any(|tunnel| tunnel.ipip != TunnelMode::Never);
    Ok((
        has_ipip,
        pools().any(|tunnel| tunnel.vxlan != TunnelMode::Never),
    ))
}

/// Turns Felix's metrics on for a collector on the same machine, unless an operator has decided.
pub fn metrics_defaults(world: &World) -> Seen<Fields> {
    if world.collectors()?.is_empty() {
        return Ok(Fields::new());
    }
    let felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    let is_ours = |path: &str| felix.managed_fields().iter().any(|ours| ours == path);
    // Whoever turned the metrics on may be scraping them from another machine.
    if (felix.has(METRICS_ENABLED) && !is_ours(METRICS_ENABLED.path))
        || world
            .options::<Options>()?
            .settings
            .contains_key(METRICS_ENABLED.path)
    {
        return Ok(Fields::new());
    }
    let mut defaults = Fields::from([METRICS_ENABLED.is(Some(true))]);
    if !felix.has(METRICS_HOST) || is_ours(METRICS_HOST.path) {
        defaults.extend([METRICS_HOST.is(Some(LOOPBACK.into()))]);
    }
    Ok(defaults)
}

pub fn override_checksum(felix: &mut Resource, disable_offload: bool) {
    let was_ours = felix.annotation(CHECKSUM_ANNOTATION).is_some();
    let before = felix.get(field::FEATURE_OVERRIDES).unwrap_or_default();
    let ours = format!("{CHECKSUM_FEATURE}=true");
    let mut overrides = Vec::from_iter(before.split(',').filter(|item| !item.is_empty()));
    let is_checksums = |item: &&str| item.trim().starts_with(CHECKSUM_FEATURE);
    match (disable_offload, overrides.iter().any(is_checksums)) {
        (true, false) => overrides.push(&ours),
        (false, _) if was_ours => overrides.retain(|item| *item != ours),
        _ => return,
    }
    let after = (!overrides.is_empty()).then(|| overrides.join(","));
    felix.set(field::FEATURE_OVERRIDES, after);
    felix.set_annotation(CHECKSUM_ANNOTATION, disable_offload.then_some("true"));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::stored;

    fn on_then_off(overrides: &str) -> [String; 2] {
        let spec = serde_json::json!({"featureDetectOverride": overrides});
        let mut felix = stored(ResourceKind::FelixConfiguration, "default", spec);
        [true, false].map(|disable| {
            override_checksum(&mut felix, disable);
            felix.get(field::FEATURE_OVERRIDES).unwrap_or_default()
        })
    }

    #[test]
    fn the_checksum_override_comes_and_goes_beside_an_operators() {
        assert_eq!(
            on_then_off("SNATFullyRandom=true"),
            [
                "SNATFullyRandom=true,ChecksumOffloadBroken=true",
                "SNATFullyRandom=true"
            ]
        );
        assert_eq!(
            on_then_off("ChecksumOffloadBroken=true"),
            ["ChecksumOffloadBroken=true"; 2]
        );
    }
}
