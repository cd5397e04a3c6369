//! The charm against Calico's and Flannel's own programs. `docs/conformance.md` says how to run these.

mod agent;
mod bgp;
mod calicoctl;
mod canal;
mod cases;
mod datastores;
mod day_two;
mod earlier_charms;
mod manual;
mod migration;
mod options;
mod overlays;
mod proof;
mod racks;
mod refusals;
mod reported;
mod stand_ins;
mod wireguard_kernel;

use anyhow::{Context, Result};
use calico_standin::{REAL_DIR_VARIABLE, RealDir};
use xtask::lab::{CALICO_RELEASE, Charm, Config, IMAGE_REGISTRY, Lab};

use crate::support::{CONTROL_PLANE, configure};

/// What Calico's three images and its resource are made of.
const CALICO: [&str; 8] = [
    "calico",
    "calico-ipam",
    "calico-node",
    "calicoctl",
    "check-status",
    "install",
    "kube-controllers",
    "node-root",
];

/// A real Felix would otherwise try to report to its makers.
const NO_USAGE_REPORTS: (&str, &str) = ("felix-settings", "{usageReportingEnabled: false}");

/// Fails unless all these are there, since the lab would put a stand-in in the place of any other.
fn require(names: &[&str]) -> Result<RealDir> {
    let unset = || format!("{REAL_DIR_VARIABLE} is not set");
    let real = RealDir::from_environment().with_context(unset)?;
    for name in names {
        real.require(name)?;
    }
    Ok(real)
}

/// An image loaded under this name takes the place of the stand-in's.
fn node_image_name() -> String {
    format!("{IMAGE_REGISTRY}/calico/node:{CALICO_RELEASE}")
}

/// As `support::deployed`, with no stand-in for any of Calico's or Flannel's programs.
pub fn deployed_for_real(config: Config, options: &[(&str, &str)]) -> Result<Lab> {
    let lab = Lab::start(config)?;
    deploy_for_real(&lab, options)?;
    Ok(lab)
}

fn deploy_for_real(lab: &Lab, options: &[(&str, &str)]) -> Result<()> {
    let real = require(&CALICO)?;
    let mut options = [options, &[NO_USAGE_REPORTS]].concat();
    match lab.charm() {
        Charm::Calico => {
            lab.load_image(&node_image_name(), &real.node_image()?)?;
            lab.deploy()?;
        }
        Charm::Canal => {
            real.require("flanneld")?;
            lab.load_calico_for_services(IMAGE_REGISTRY, CALICO_RELEASE)?;
            lab.load_host_image(&node_image_name(), &real.node_image()?)?;
            lab.deploy()?;
            lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
            options.push(("release", CALICO_RELEASE));
        }
    }
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    configure(lab, &options)
}
