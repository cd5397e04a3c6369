//! WireGuard and nftables: whether every node can have them, and whether this one has.
//!
//! Both are settings of Felix's, and go node by node as those do. Felix stays ready whether or not
//! either works, so each unit looks for itself, and the rollout waits for its word.

mod encryption;
mod options;
pub mod rules;
mod support;
mod switch;
mod wireguard;

use jiff::Timestamp;

pub use encryption::{check_encryption, check_other_units, sends_plain_text};
pub use options::Options;
pub use support::{check_nftables, objections, support};
pub use switch::clear_old_rules;
pub use wireguard::WireGuard;

use crate::calico::field::{NFTABLES_MODE, WIREGUARD_ENABLED, WIREGUARD_ENABLED_V6};
use crate::cluster::records::{Fetch, report_record};
use crate::condition::Seen;
use crate::features::felix::{self, Staging};
use crate::world::World;

/// Whether a node's turn at this change lasts until its unit has given its `outcome`.
pub fn awaits_outcome(staging: &Staging) -> bool {
    let paths = [
        WIREGUARD_ENABLED.path,
        WIREGUARD_ENABLED_V6.path,
        NFTABLES_MODE.path,
    ];
    paths.iter().any(|path| staging.concerns(path))
}

/// The time of this node's change of settings, and how the dataplane has taken it.
pub fn outcome(world: &World) -> Seen<Option<(Timestamp, Fetch)>> {
    let Some(changed) = felix::own_change(world)? else {
        return Ok(None);
    };
    // A node that has had its turn need not ping for the rest of the rollout.
    let done = Some((changed, Fetch::Done));
    let last = report_record(world, world.unit())?.contents;
    let has_reached_peers = last.is_some_and(|last| last.dataplane == done);
    let switch = clear_old_rules(world)?;
    let trouble = switch.held_by.or(check_encryption(world).err());
    let trouble =
        trouble.or_else(|| (!has_reached_peers).then(|| encryption::check_peers(world).err())?);
    let outcome = match trouble {
        None if switch.repairs.is_empty() => Fetch::Done,
        Some(why) if !felix::is_too_early(world, changed) => Fetch::Failed(why.summary()),
        _ => Fetch::Pending,
    };
    Ok(Some((changed, outcome)))
}
