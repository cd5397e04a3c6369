//! A folder for each feature, with its options and what it observes, plans, checks and removes.
//!
//! A feature only reads. `charm` says when its handlers and checks run, and performs their effects.

pub mod agent;
pub mod backup;
pub mod bgp;
pub mod cni;
pub mod controller;
pub mod dataplane;
pub mod datastore;
pub mod felix;
pub mod flannel;
pub mod legacy;
pub mod lock;
pub mod monitoring;
pub mod move_datastore;
pub mod node;
pub mod nrpe;
pub mod pod_settings;
pub mod pools;
pub mod proof;
pub mod registry;
pub mod report;
pub mod restore;
pub mod rollout;
pub mod timer;
pub mod typha;
pub mod uninstall;
