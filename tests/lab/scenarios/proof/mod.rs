//! Faults under which Calico's parts go on saying that they are ready.
//!
//! No step fires a hook, starts the timer or makes a pod to have its fault seen. So each takes a
//! round or two of the timer, and CI has time for only one fault of each kind.

mod addresses;
mod causes;
pub mod drill;
pub mod new_pods;
pub mod paths;
mod soak;

use anyhow::Result;
use xtask::lab::{Charm, Config};

use crate::support::{deployed, steps};
use addresses::*;
use causes::*;
use new_pods::*;
use paths::*;

pub const VXLAN: (&str, &str) = ("vxlan", "Always");

#[test]
fn a_fault_of_each_kind_is_mended_or_named() -> Result<()> {
    let lab = deployed(Config::default(), &[VXLAN])?;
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
#[ignore = "a variant: run by cargo xtask test --all"]
fn what_keeps_a_new_pod_from_its_network_is_mended_or_named() -> Result<()> {
    let config = Config {
        etcd_quota_mib: 32,
        ..Config::default()
    };
    let lab = deployed(config, &[VXLAN])?;
    steps!(
        &lab,
        [
            a_stopped_runtime_is_named,
            every_node_gets_a_token_of_the_new_account,
            a_removed_plugin_is_installed_again,
            a_plugin_is_made_executable_again,
            a_full_etcd_is_named,
            keys_that_are_put_back_give_no_address_twice,
            a_deleted_node_gives_no_address_twice,
        ]
    );
    Ok(())
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn what_cuts_a_node_off_is_mended_or_named() -> Result<()> {
    let lab = deployed(Config::with_workers(2), &[("veth-mtu", "1500")])?;
    steps!(
        &lab,
        [
            a_shut_bgp_port_is_named_and_an_old_crash_is_not,
            pods_that_keep_a_larger_mtu_are_named,
            under_vxlan_a_shut_bgp_port_blocks_nobody,
            forwarding_is_turned_on_again,
            a_new_address_is_followed,
        ]
    );
    Ok(())
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn every_account_gives_the_right_cause() -> Result<()> {
    let lab = deployed(Config::with_workers(2), &[VXLAN])?;
    steps!(
        &lab,
        [
            the_holder_of_the_health_port_is_named,
            the_actions_agree_on_a_daemon_set_that_cannot_be_applied,
            with_a_full_disk_a_fault_is_seen_and_the_timer_then_rests,
            the_dead_node_that_ran_the_controller_is_named,
        ]
    );
    Ok(())
}

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn canals_faults_are_mended_or_named() -> Result<()> {
    let config = Config {
        charm: Charm::Canal,
        ..Config::with_workers(2)
    };
    let lab = deployed(config, &[])?;
    steps!(
        &lab,
        [
            an_empty_cni_file_is_written_again,
            a_plugin_of_the_principals_is_named,
            leaked_addresses_are_freed,
            a_shut_vxlan_port_is_named,
            the_route_to_one_node_is_put_back,
            forwarding_is_turned_on_again,
            a_new_address_is_followed,
        ]
    );
    Ok(())
}
