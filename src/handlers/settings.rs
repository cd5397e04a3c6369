//! The last good configuration, and Felix's settings.

use super::Plan;
use crate::calico::felix;
use crate::calico::network::Mode;
use crate::calico::resource::Kind;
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
    felix::write(&mut resource, &config.felix.0, disable_offload);
    Ok(Plan::for_inputs(&(&config.felix.0, disable_offload)).repair(Effect::save(resource)?))
}
