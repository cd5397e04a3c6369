//! A folder for each feature, with its options and what it observes, plans, checks and removes.
//!
//! A feature only reads. `charm` says when its handlers and checks run, and performs their effects.

pub mod agent;
pub mod bgp;
pub mod cni;
pub mod controller;
pub mod etcd;
pub mod felix;
pub mod flannel;
pub mod legacy;
pub mod lock;
pub mod monitoring;
pub mod node;
pub mod nrpe;
pub mod pools;
pub mod proof;
pub mod report;
pub mod rollout;
pub mod timer;
