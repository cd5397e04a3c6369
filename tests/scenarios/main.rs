//! The charm's real handlers against an in-process stand-in for Juju, etcd, Kubernetes and the
//! machines (`model/`). Whatever else a scenario asserts, `promises` checks every effect and every
//! hook in it.

mod both_charms;
mod model;
mod operator;
mod promises;
mod sweep;

mod actions;
mod bgp;
mod canal;
mod canal_takeover;
mod conditions;
mod departure;
mod deployment;
mod etcd_relation;
mod felix;
mod inspection;
mod mesh;
mod migration;
mod monitoring;
mod nrpe;
mod option_cases;
mod pinned;
mod placement;
mod plan;
mod pools;
mod registry;
mod released;
mod removal;
mod repair;
mod resources;
mod rollout;
mod service;
mod status;
mod steps;
mod takeover;
mod upgrade;
