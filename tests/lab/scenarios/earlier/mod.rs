//! Stand-ins for the earlier charms named `calico` and `canal`.
//!
//! Each is an archive with that generation's endpoints, options and resources, whose hooks only
//! publish the `cni` data and a status. What the real hooks left on the machines, in Kubernetes and
//! in etcd is put there from outside.

mod archive;
pub mod calico2;
mod datastore;
pub mod flannel;
mod host;
mod objects;
pub mod ops;
pub mod reactive;

use anyhow::{Context, Result};
use juju_standin::Refresh;
use serde_json::{Map, Value};
use xtask::lab::{Charm, Lab, Workload};
use xtask::pack::empty_resource;

pub use archive::write as archive;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    /// Calico 2.6, in etcd's v2 keyspace.
    Calico2,
    /// The reactive charm of 2019, with Calico v3.10.1, on data that it migrated from Calico 2.
    Migrated,
    /// The reactive charm of 2022, with Calico v3.21.4. Or today's canal, still with v3.10.1.
    Reactive,
    /// The charm on the ops framework, with Calico v3.27.4 as a DaemonSet. Canal has none.
    Ops,
}

impl Generation {
    pub fn release(self, charm: Charm) -> &'static str {
        match self {
            Self::Calico2 => "v2.6.12",
            Self::Migrated => "v3.10.1",
            Self::Reactive if charm == Charm::Canal => "v3.10.1",
            Self::Reactive => "v3.21.4",
            Self::Ops => "v3.27.4",
        }
    }
}

/// Deploys the stand-in with these options, and returns when Calico runs and all units are active.
///
/// Of the options, those for the pool and `global-bgp-peers` have their effect.
pub fn deploy(
    lab: &Lab,
    generation: Generation,
    leader_machine: usize,
    options: &[(&str, &str)],
) -> Result<()> {
    lab.deploy_archive(&archive::write(lab, generation)?)?;
    lab.juju().set_leader(&lab.unit(leader_machine)?)?;
    lab.juju().set_config(lab.application(), options)?;
    lab.unit(1)?;
    lab.wait_until_all(Workload::Active)?;
    install(lab, generation)
}

/// Does what that charm's hooks do, on a deployment and on a refresh.
pub fn install(lab: &Lab, generation: Generation) -> Result<()> {
    let site = Site::read(lab, generation)?;
    host::install_credentials(&site)?;
    if site.is_canal() {
        flannel::install(&site)?;
    }
    match generation {
        Generation::Calico2 => calico2::install(&site),
        Generation::Migrated | Generation::Reactive => reactive::install(&site),
        Generation::Ops => ops::install(&site),
    }
}

/// Straight to the ordinary archive, with an empty file for each resource that the earlier charm lacks.
pub fn refresh(lab: &Lab, from: Generation, mut refresh: Refresh) -> Result<()> {
    let archive = lab.charm().archive()?;
    let had = archive::resources(lab.charm(), from);
    for name in [
        "calico-node-image",
        "calico-upgrade",
        "calico-upgrade-arm64",
    ] {
        if !had.contains(&name) {
            refresh
                .resources
                .push((name.into(), empty_resource(archive)));
        }
    }
    lab.juju().refresh(lab.application(), archive, &refresh)
}

/// What an earlier charm knew.
struct Site<'lab> {
    lab: &'lab Lab,
    generation: Generation,
    options: Map<String, Value>,
    etcd: juju_standin::Bag,
}

impl<'lab> Site<'lab> {
    fn read(lab: &'lab Lab, generation: Generation) -> Result<Self> {
        let juju = lab.juju();
        let relation = juju.relation_between(lab.application(), xtask::lab::ETCD_APPLICATION)?;
        let member = juju.units(xtask::lab::ETCD_APPLICATION).pop();
        Ok(Self {
            lab,
            generation,
            options: juju.config(lab.application())?,
            etcd: juju.relation_data(relation, &member.context("etcd has no unit")?)?,
        })
    }

    /// Null if this generation lacks it.
    fn option(&self, name: &str) -> &Value {
        self.options.get(name).unwrap_or(&Value::Null)
    }

    fn text(&self, option: &str) -> &str {
        self.option(option).as_str().unwrap_or_default()
    }

    fn is_canal(&self) -> bool {
        self.lab.charm() == Charm::Canal
    }

    fn release(&self) -> &'static str {
        self.generation.release(self.lab.charm())
    }

    fn cidr(&self) -> &str {
        let given = self.option("cidr").as_str();
        given.unwrap_or(archive::default_cidr(self.lab.charm()))
    }

    fn endpoints(&self) -> &str {
        &self.etcd["connection_string"]
    }
}
