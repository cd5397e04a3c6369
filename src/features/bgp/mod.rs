//! BGP: the mesh, peers, route reflectors, passwords, and the state of the sessions.

mod advertised;
mod bird;
mod check;
mod filter;
mod filters;
mod global;
mod mesh;
mod options;
pub mod passwords;
mod peer;
mod peer_list;
mod peers;
mod resources;
mod sessions;

pub use bird::ask_bird;
pub use check::{Outage, PORT, check_sessions, has_sessions_outside_mesh, is_needed, outage};
pub use global::configure;
pub use mesh::mesh_is_on;
pub use options::Options;
pub use peer::{Labels, PASSWORD_SECRET, reflector_peer_name};
pub use peers::{configure_peers, has_marked_peers, peer_changes, peers_made_for, set_node_fields};
pub use sessions::{describe_sessions, prefixes};

use crate::condition::{Condition, Seen};
use crate::config::{PodNetwork, Problem};
use crate::world::{Sections, World};

/// The values that would do harm in this cluster.
pub fn objections(world: &World, options: &Options, network: &PodNetwork) -> Seen<Vec<Problem>> {
    let mut all = advertised::objections(world, options)?;
    all.extend(peers::contradictions(world, options)?);
    all.extend(mesh::objections(world, options, network)?);
    Ok(all)
}

/// What speaks against these options in this cluster.
pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    let options = proposed.get()?;
    if let Some(problem) = filters::taken_name(world, options)? {
        return Ok(Some(problem.into()));
    }
    let secret_problem = |cause| Problem::new("bgp-password-secret", cause).into();
    if let Some(cause) = passwords::agents_that_cannot_read(world, options, proposed.get()?)? {
        return Ok(Some(secret_problem(cause)));
    }
    Ok(match passwords::read(world, options) {
        Err(unreadable) => Some(unreadable),
        Ok(passwords) => passwords.err().map(secret_problem),
    })
}
