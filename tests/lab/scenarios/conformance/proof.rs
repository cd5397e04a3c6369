//! Faults that the real agent does not notice, and that only the charm's proof shows.

use anyhow::Result;
use xtask::lab::{Charm, Config};

use super::deployed_for_real;
use crate::proof::VXLAN;
use crate::proof::new_pods::{
    a_disabled_pool_is_named, a_spoiled_token_is_renewed, an_empty_cni_file_is_written_again,
};
use crate::proof::paths::{a_shut_vxlan_port_is_named, the_route_to_one_node_is_put_back};
use crate::support::steps;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn calicos_faults_are_mended_or_named() -> Result<()> {
    let lab = deployed_for_real(Config::default(), &[VXLAN])?;
    steps!(
        &lab,
        [
            an_empty_cni_file_is_written_again,
            a_spoiled_token_is_renewed,
            a_disabled_pool_is_named,
            a_shut_vxlan_port_is_named,
        ]
    );
    Ok(())
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn canals_faults_are_mended_or_named() -> Result<()> {
    let lab = deployed_for_real(Config::for_charm(Charm::Canal), &[])?;
    steps!(
        &lab,
        [
            an_empty_cni_file_is_written_again,
            a_shut_vxlan_port_is_named,
            the_route_to_one_node_is_put_back,
        ]
    );
    Ok(())
}
