//! A Juju charm that operates Calico on Charmed Kubernetes. `docs/architecture.md` is the map.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod actions;
pub mod calico;
pub mod charm;
pub mod cli;
pub mod config;
pub mod datastore;
pub mod flannel;
pub mod flavor;
pub mod handlers;
pub mod health;
pub mod host;
pub mod juju;
pub mod kubernetes;
pub mod metadata;
pub mod monitoring;
pub mod nrpe;
pub mod reactive;
pub mod remote;
pub mod secret;
mod timer;
mod versioned;
pub mod watch;
pub mod world;
