//! Scenarios in the lab. They need root: run them with `cargo xtask test`.
//!
//! A lab takes a while to start, so each test takes one through several steps.

mod admission;
mod air_gap;
mod bgp;
mod by_hand;
mod canal;
mod conditions;
mod conformance;
mod connectivity;
mod datastores;
mod day_two;
mod deployment;
mod earlier;
mod etcd;
mod faults;
mod frozen;
mod host_service;
mod lab_itself;
mod manual;
mod migration;
mod monitoring;
mod outages;
mod pod_range;
mod proof;
mod releases;
mod rollout;
mod stuck_upgrade;
mod support;
mod support_bundle;
mod takeover;
mod uninstall;
