//! Canal with no stand-in: flanneld carries the traffic, and Felix, as a service, polices it.

use anyhow::{Context, Result};
use ipnet::{IpNet, Ipv4Net};
use serde_json::json;
use xtask::lab::{CALICO_RELEASE, Charm, Config, Lab, MachineSpec};

use super::{NO_USAGE_REPORTS, calicoctl, cases, deployed_for_real};
use crate::support::flannel::{self, CONFIG_KEY, DEVICE};
use crate::support::silence::assert_silent;
use crate::support::traffic::{
    self, a_network_policy_stops_all_but_those_it_names, pods_reach_what_has_no_route_to_them,
};
use crate::support::{CONTROL_PLANE, WORKER, converge, juju, steps};

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn pods_talk_until_a_policy_stops_them() -> Result<()> {
    let config = Config {
        machines: vec![
            MachineSpec::control_plane(),
            MachineSpec::worker().on_subnet(1),
        ],
        ..Config::for_charm(Charm::Canal)
    };
    let lab = deployed_for_real(config, &[])?;
    steps!(
        &lab,
        [
            pods_get_addresses_of_their_subnets_and_talk_over_vxlan,
            pods_reach_what_has_no_route_to_them,
            a_network_policy_stops_all_but_those_it_names,
            the_charm_has_nothing_to_mend_in_what_they_wrote,
            a_deleted_lease_and_a_deleted_device_come_back,
            flanneld_and_calicoctl_take_every_accepted_case,
        ]
    );
    Ok(())
}

fn pods_get_addresses_of_their_subnets_and_talk_over_vxlan(lab: &Lab) -> Result<()> {
    let subnets = flannel::subnets(lab)?;
    assert!(flannel::are_held(lab, &subnets)?);
    for (address, subnet) in traffic::start_pods(lab)?.iter().zip(subnets) {
        let subnet = IpNet::from(subnet);
        assert!(subnet.contains(address), "{address} is not in {subnet}");
    }
    traffic::assert_carried_by(lab, DEVICE)
}

fn the_charm_has_nothing_to_mend_in_what_they_wrote(lab: &Lab) -> Result<()> {
    assert_silent(lab, || juju::repeat_hooks(lab))
}

fn a_deleted_lease_and_a_deleted_device_come_back(lab: &Lab) -> Result<()> {
    let subnets = flannel::subnets(lab)?;
    lab.etcd().delete(&flannel::lease_key(subnets[WORKER]))?;
    lab.watch_for("flanneld has its lease again", || {
        Ok(flannel::are_held(lab, &subnets)?.then_some(()))
    })?;
    traffic::wait_until_open(lab, true)?;

    lab.machine(WORKER).exec(&format!("ip link del {DEVICE}"))?;
    traffic::wait_until_open(lab, false)?;
    juju::update_status(lab)?;
    converge(lab)?;
    assert!(flannel::are_held(lab, &subnets)?);
    traffic::assert_carried_by(lab, DEVICE)
}

fn flanneld_and_calicoctl_take_every_accepted_case(lab: &Lab) -> Result<()> {
    lab.kubernetes().kubectl(&["delete", "pods", "--all"])?;
    let cases = cases::accepted(Charm::Canal)?;
    for case in &cases {
        let mut options = case["options"].clone();
        if !case["interface"].is_null() {
            // The only one that the lab's machines have.
            options["iface"] = "eth0".into();
        }
        options["release"] = CALICO_RELEASE.into();
        options[NO_USAGE_REPORTS.0] = NO_USAGE_REPORTS.1.into();
        let take = || {
            cases::set_only(lab, &options)?;
            move_to(lab, case["network"].as_str().context("no network")?)?;
            calicoctl::round_trip(lab)
        };
        take().with_context(|| format!("case {}", case["id"]))?;
    }
    println!("{} cases", cases.len());
    Ok(())
}

fn move_to(lab: &Lab, cidr: &str) -> Result<()> {
    if lab.etcd().get_json(CONFIG_KEY)?["Network"] != cidr {
        let leader = lab.unit(CONTROL_PLANE)?;
        juju::run(lab, &leader, "change-cidr", json!({"cidr": cidr}))?;
    }
    let range: Ipv4Net = cidr.parse()?;
    lab.wait_until(&format!("every flanneld has a lease in {range}"), || {
        let subnets = flannel::subnets(lab)?;
        Ok(subnets.iter().all(|it| range.contains(it)) && flannel::are_held(lab, &subnets)?)
    })?;
    converge(lab)
}
