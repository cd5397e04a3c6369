//! Access to the datastore for all that needs it: etcd's credentials on the machine and in the
//! cluster, the CRDs, and `calicoctl`. And whether it is still the one that the unit knew.

mod calicoctl;
mod crds;
mod credentials;
mod history;

pub use calicoctl::{calicoctl_env, install_calicoctl};
pub use crds::{deploy_crds, require_crds};
pub use credentials::{
    check_certificates, deploy_settings, has_reached_datastore, install_credentials, remove_files,
};
pub use history::{check_history, save_checkpoint, save_restore};

use crate::cluster::records::rollout_record;
use crate::condition::Seen;
use crate::datastore::DatastoreType;
use crate::world::{Effect, PLACEMENT_HINT, Plan, World};

/// Tells the units to look in Kubernetes first, so that they need not ask etcd.
pub fn announce_placement(world: &World) -> Seen<Plan> {
    let in_use = world.datastore_type()?;
    let is_settled =
        in_use == DatastoreType::Kubernetes && rollout_record(world)?.contents.is_some();
    let is_announced = world.likely_datastore() == DatastoreType::Kubernetes;
    let change = match in_use {
        DatastoreType::Kubernetes => is_settled && !is_announced,
        DatastoreType::Etcd => is_announced,
    };
    let hint = is_settled.then(|| in_use.to_string());
    Ok(Plan::of(
        change.then_some(Effect::SetLeaderSetting(PLACEMENT_HINT, hint)),
    ))
}
