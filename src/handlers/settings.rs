//! The last good configuration, and Felix's settings.

use super::{Plan, monitoring};
use crate::calico::network::Mode;
use crate::calico::resource::Kind;
use crate::calico::{Release, felix};
use crate::datastore::records::{self, LastGood};
use crate::health::Seen;
use crate::world::{Effect, World};

/// Only a change of meaning is recorded, not a change of spelling.
pub fn record(world: &World) -> Seen<Plan> {
    let settings = world.settings()?;
    if !settings.is_current || world.last_good()?.as_ref() == Some(&settings.config) {
        return Ok(Plan::default());
    }
    let write = world.record_at(records::LAST_GOOD)?.put(&LastGood {
        options: world.options()?.clone(),
    });
    Ok(Plan::default().repair(write.map(Effect::Record)))
}

pub fn configure_felix(world: &World) -> Seen<Plan> {
    let config = world.config()?;
    let has_vxlan = config
        .network
        .pools()
        .any(|pool| pool.encapsulation.vxlan != Mode::Never);
    let disable_offload = has_vxlan && config.disable_vxlan_checksum;
    let mut resource = world.calico_global(Kind::FelixConfiguration)?;
    let mut fields = monitoring::felix_fields(world)?;
    fields.extend(config.felix.0.clone());
    // Before v3.23 Felix does not tell from the pools which tunnels it needs.
    if world
        .rollout_record()?
        .contents
        .is_some_and(|it| it.finished.unwrap_or(it.active).release < Release::v3(23, 0))
    {
        let has_ipip = config
            .network
            .pools()
            .any(|pool| pool.encapsulation.ipip != Mode::Never);
        let needed = [("ipipEnabled", has_ipip), ("vxlanEnabled", has_vxlan)]
            .into_iter()
            .filter(|(_, is_needed)| *is_needed);
        fields.extend(needed.map(|(name, _)| (name.into(), true.into())));
    }
    felix::write(&mut resource, &fields, disable_offload);
    Ok(Plan::for_inputs(&(&fields, disable_offload)).repair(Effect::save(resource)?))
}
