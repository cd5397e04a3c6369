//! Felix's settings. Each of them restarts Felix, so a change goes node by node: see `staging`.

mod backend;
mod options;
mod settings;
mod staging;
mod validate;

pub use backend::{iptables_since_boot, pin_backend};
pub use options::Options;
pub use staging::{
    Staging, is_set_by_hand_here, is_too_early, own_change, own_resource, setting_here,
};
pub use validate::{idle_checksum_option, objections};

use crate::calico::capability::Capability;
use crate::calico::field::{self, Field, METRICS_ENABLED, METRICS_HOST};
use crate::calico::network::TunnelMode;
use crate::calico::{Fields, Pool, Resource, ResourceKind};
use crate::cluster::records::rollout_record;
use crate::cluster::{self, Work};
use crate::condition::Seen;
use crate::config::PodNetwork;
use crate::flag::Flag;
use crate::reactive::Digest;
use crate::world::{Effect, Plan, World};

/// Has Felix turn transmit checksum offload off whenever it creates the VXLAN device. Some
/// virtual NICs get the inner checksum wrong, which stalls TCP while ping works.
const CHECKSUM_FEATURE: &str = "ChecksumOffloadBroken";
/// Present while that override is ours. Its field also holds other people's.
const CHECKSUM_ANNOTATION: &str = "calico.charm/checksum-override";
pub const LOOPBACK: &str = "127.0.0.1";

/// What the options ask of the global FelixConfiguration.
struct Wanted {
    resource: Resource,
    fields: Fields,
    disable_offload: bool,
}

impl Wanted {
    fn read(world: &World) -> Seen<Self> {
        let disable_offload =
            tunnels(world)?.1 && world.options::<Options>()?.disable_vxlan_checksum;
        let (mut resource, fields) = as_planned(world, metrics_defaults(world)?)?;
        override_checksum(&mut resource, disable_offload);
        Ok(Self {
            resource,
            fields,
            disable_offload,
        })
    }

    fn digest(&self) -> Digest {
        Digest::of(&(&self.fields, self.disable_offload))
    }

    /// Whether every node has had these settings, and no rollout has begun since.
    fn has_rolled_out(&self, world: &World) -> Seen<bool> {
        let rollout = rollout_record(world)?.contents;
        Ok(world.flag(Flag::FelixConfigured) == Some(self.digest())
            && rollout.is_none_or(|rollout| rollout.progress.is_none()))
    }

    /// `None` where the settings go to all nodes at once: before any agent has proved itself, and
    /// to put back what has rolled out already.
    fn staging(&self, world: &World) -> Seen<Option<Staging>> {
        let rollout = rollout_record(world)?.contents;
        let has_agents = rollout.is_some_and(|rollout| rollout.finished.is_some());
        if !has_agents || world.is_dry_run() || self.has_rolled_out(world)? {
            return Ok(None);
        }
        Ok(Some(Staging::read(world, self.resource.clone())?).filter(Staging::is_needed))
    }
}

/// Whether the options turn this setting on, however far that has rolled out.
pub fn is_asked_for(world: &World, switch: Field<bool>) -> Seen<bool> {
    Ok(world.options::<Options>()?.is_on(switch))
}

/// The change that is on its way to the nodes, if there is one.
pub fn staging(world: &World) -> Seen<Option<Staging>> {
    match Work::WriteResources.obstacle(world) {
        Some(_) => Ok(None),
        None => Wanted::read(world)?.staging(world),
    }
}

/// The digest of the settings that the options ask for. Empty if they ask for none.
pub fn target(world: &World) -> Seen<Digest> {
    let wanted = Wanted::read(world)?;
    Ok(match wanted.fields.is_empty() && !wanted.disable_offload {
        true => Digest::default(),
        false => wanted.digest(),
    })
}

/// Writes what needs no rollout. The rest is left to `Staging`.
pub fn configure(world: &World) -> Seen<Plan> {
    let wanted = Wanted::read(world)?;
    if wanted.staging(world)?.is_none() {
        let mut plan = Plan::for_inputs(&(&wanted.fields, wanted.disable_offload));
        plan.repairs = match wanted.has_rolled_out(world)? {
            true => Vec::from_iter(Effect::save(wanted.resource)?),
            false => Staging::read(world, wanted.resource)?.finish()?,
        };
        return Ok(plan);
    }
    let mut felix = world.calico_global(ResourceKind::FelixConfiguration)?;
    let present = |path: String| (felix.value_at(&path).clone(), path);
    let managed = felix.managed_fields().into_iter().map(present);
    let mut fields = Fields::from_iter(managed.map(|(value, path)| (path, value)));
    for path in staging::TUNNELS {
        fields.insert(path.into(), wanted.fields.get(path).cloned().into());
    }
    felix.manage(fields);
    // A change of tunnel restarts every Felix as it is, and TCP may stall without the override.
    if vxlan_is_changing(world)? {
        override_checksum(&mut felix, wanted.disable_offload);
    }
    let mut plan = Plan::for_inputs("node by node");
    plan.is_update = true;
    Ok(plan.repair(Effect::save(felix)?))
}

fn vxlan_is_changing(world: &World) -> Seen<bool> {
    let mut enabled = cluster::pool_resources(world)?;
    enabled.retain(|pool| pool.get(field::DISABLED) != Some(true));
    let mut pools = enabled.iter().filter_map(Pool::of);
    let has_vxlan = pools.any(|pool| pool.encapsulation.vxlan != TunnelMode::Never);
    Ok(world.options::<PodNetwork>()?.manage_pools && has_vxlan != tunnels(world)?.1)
}

/// The FelixConfiguration as the leader is about to leave it, and the fields that the charm sets in
/// it: `defaults`, and over them the options. What depends on Felix goes by this, so that it need
/// not change a second time.
pub fn as_planned(world: &World, defaults: Fields) -> Seen<(Resource, Fields)> {
    let mut fields = defaults;
    fields.extend(world.options::<Options>()?.settings.clone());
    let rollout = rollout_record(world)?.contents;
    let oldest = rollout.map(|rollout| rollout.finished.unwrap_or(rollout.active).release);
    if oldest.is_some_and(|release| !release.has(Capability::TunnelsFromPools)) {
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
