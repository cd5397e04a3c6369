//! What the charm knows of Calico. Everything here is a pure function of its inputs.

pub mod bgp;
pub mod bird;
pub mod cni;
pub mod felix;
pub mod ipam;
pub mod manifests;
pub mod migration;
pub mod network;
pub mod node;
pub mod pools;
pub mod readiness;
mod release;
pub mod resource;
pub mod rollout;
pub mod selector;
pub mod service;
pub mod steps;
mod validate;

pub use release::Release;
pub use validate::is_name;
