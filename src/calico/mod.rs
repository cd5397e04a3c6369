//! What several features know of Calico. Everything here is a pure function of its inputs.

pub mod capability;
pub mod cni;
pub mod crd;
pub mod field;
pub mod ipam;
pub mod key;
pub mod manifests;
pub mod network;
pub mod node;
mod pool;
mod readiness;
mod release;
mod resource;
mod save;
pub mod selector;
pub mod stage;
pub mod transfer;
mod validate;

pub use pool::Pool;
pub use readiness::Readiness;
pub use release::Release;
#[cfg(test)]
pub(crate) use resource::tests::{reread, stored};
pub use resource::{Fields, GLOBAL, NODE_PREFIX, Resource, ResourceKind, set_in};
pub use save::Save;
pub use validate::is_name;
