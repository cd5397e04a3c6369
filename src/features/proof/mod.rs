//! Evidence that a new pod on this node would get an address of its own and reach other nodes.
//!
//! The timer gathers it, outside hooks: `observe` looks and probes, and `trial` tries a throwaway
//! pod when one is due. Checks and repairs go by the file that it leaves.

mod addresses;
mod basis;
mod causes;
mod check;
mod evidence;
mod options;
mod paths;
mod peers;
mod pod;
mod repair;
mod suspects;
pub mod trial;

pub use addresses::check_addresses;
pub use check::{check_node, check_paths, check_pod, check_pools};
pub use evidence::Evidence;
pub use options::Options;
pub use pod::{deploy_namespace, policy_id, remove_pods};
pub use repair::{claim_restart, repair};

use crate::cluster;
use crate::condition::Seen;
use crate::world::World;

/// Brings the evidence up to date in all that takes no pod. `is_worth_trying` says that no check
/// has found a fault already, and the result whether a pod may be tried.
pub fn observe(world: &World, evidence: &mut Evidence, is_worth_trying: bool) -> Seen<bool> {
    let blocks = addresses::own_blocks(world)?;
    evidence.unallocated = addresses::unallocated(world, &blocks, &evidence.unallocated)?;
    if !is_worth_trying {
        return Ok(false);
    }
    evidence.suspects = suspects::suspects(world)?;
    let is_on = world.options::<Options>()?.is_on;
    evidence.paths = match is_on {
        true => paths::probe(world, &evidence.paths)?,
        false => Vec::new(),
    };
    // A pod that is given a running pod's address would take its route.
    let may_try = is_on && cluster::local_node(world)?.is_some() && evidence.unallocated.is_empty();
    if may_try {
        let surroundings = basis::surroundings(world, evidence, &blocks)?;
        evidence.rest_on(basis::inputs(world)?, surroundings, world.now());
    }
    evidence.at = world.now();
    Ok(may_try)
}
