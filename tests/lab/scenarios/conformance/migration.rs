//! Calico's own code copies Calico 2's data.

use anyhow::Result;
use xtask::lab::{Charm, Config, Lab};

use super::require;
use crate::migration::{assert_migrated, refresh_from_calico_2};
use crate::support::CONTROL_PLANE;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn calico_goes_from_calico_2_to_calico_3() -> Result<()> {
    migrate(Charm::Calico)
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn canal_goes_from_calico_2_to_calico_3() -> Result<()> {
    require(&["flanneld"])?;
    migrate(Charm::Canal)
}

fn migrate(charm: Charm) -> Result<()> {
    require(&["calico", "calico-ipam", "calico-upgrade"])?;
    let lab = &Lab::start(Config::for_charm(charm))?;
    let before = refresh_from_calico_2(lab, CONTROL_PLANE)?;
    lab.attach(&lab.upgrade_resource()?)?;
    assert_migrated(lab, &before)
}
