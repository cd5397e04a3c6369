//! A Juju charm that operates Calico on Charmed Kubernetes. `docs/architecture.md` is the map.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod actions;
mod cache;
pub mod calico;
pub mod charm;
pub mod cli;
mod cluster;
pub mod condition;
pub mod config;
pub mod datastore;
pub mod deadline;
mod difference;
pub mod dispatch;
pub mod features;
mod flag;
pub mod flavor;
pub mod host;
mod image;
pub mod juju;
pub mod kubernetes;
pub mod metadata;
pub mod paths;
pub mod reactive;
pub mod remote;
pub mod secret;
mod versioned;
mod words;
pub mod world;
