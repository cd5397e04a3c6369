//! A cluster on VXLAN with no stand-in for any of Calico: Felix, the plugin and the controller.

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde_json::Value;
use xtask::lab::{APPLICATION, Config, Lab, Workload};

use super::{CALICO, NO_USAGE_REPORTS, node_image_name, require};
use crate::support::juju::{self, LEADER};
use crate::support::silence::{assert_silent, finish_proofs};
use crate::support::traffic::{
    self, CLIENT, SERVER, a_network_policy_stops_all_but_those_it_names,
    pods_reach_what_has_no_route_to_them,
};
use crate::support::workloads::{self, AGENT, CONTROLLER};
use crate::support::{CONTROL_PLANE, WORKER, calico, configure, converge, steps};

const FIRST: &str = "10.42.0.0/16";
const DUAL_STACK: &str = "10.43.0.0/16,fd00:43::/112";

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn pods_talk_until_a_policy_stops_them() -> Result<()> {
    let real = require(&CALICO)?;
    let lab = Lab::start(Config::default())?;
    lab.load_image(&node_image_name(), &real.node_image()?)?;
    lab.machines().try_for_each(|it| it.add_ipv6_address())?;
    let start = lab.kubernetes().audit_mark()?;
    lab.deploy()?;
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    let options = [
        ("cidr", FIRST),
        ("vxlan", "Always"),
        ("veth-mtu", "1400"),
        NO_USAGE_REPORTS,
    ];
    configure(&lab, &options)?;
    juju::attach_calicoctl(&lab)?;
    steps!(
        &lab,
        [
            pods_get_addresses_of_the_pool_and_talk_over_vxlan,
            pods_reach_what_has_no_route_to_them,
            a_network_policy_stops_all_but_those_it_names,
            the_charm_has_nothing_to_mend_in_what_calico_wrote,
            the_actions_find_nothing_wrong,
            calicoctls_lock_stops_new_pods_until_upgrade_complete,
            a_stuck_upgrade_completes_with_agents_that_start_locked,
            the_range_moves_to_dual_stack_and_the_old_pool_goes,
        ]
    );

    let mut requests = start.events()?;
    requests.retain(|it| it.user.username.contains(":kube-system:calico-"));
    for account in ["node", "cni-plugin", "kube-controllers"] {
        let asked = requests
            .iter()
            .any(|it| it.user.username.ends_with(account));
        assert!(asked, "calico-{account} made no request");
    }
    requests.retain(|it| it.response.code == 403);
    assert!(requests.is_empty(), "refused: {requests:#?}");
    Ok(())
}

fn pods_get_addresses_of_the_pool_and_talk_over_vxlan(lab: &Lab) -> Result<()> {
    for address in traffic::start_pods(lab)? {
        assert!(FIRST.parse::<IpNet>()?.contains(&address), "{address}");
    }
    traffic::assert_carried_by(lab, "vxlan.calico")?;
    let mtu = |device| format!("cat /sys/class/net/{device}/mtu");
    assert_eq!(lab.pod(CLIENT).exec(&mtu("eth0"))?.trim(), "1350");
    let tunnel = lab.machine(WORKER).exec(&mtu("vxlan.calico"))?;
    assert_eq!(tunnel.trim(), "1350");
    Ok(())
}

fn the_charm_has_nothing_to_mend_in_what_calico_wrote(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        let node = calico::spec(lab, "Node", machine.hostname())?;
        let address = format!("{}/24", machine.address());
        assert_eq!(node["bgp"]["ipv4Address"], address);
    }
    assert_silent(lab, || juju::repeat_hooks(lab))
}

fn the_actions_find_nothing_wrong(lab: &Lab) -> Result<()> {
    finish_proofs(lab)?;
    let report = juju::run(lab, LEADER, "ipam-report", Value::Null)?;
    assert_eq!(report["result"], "Allocations and pods agree");
    // Two pods and two tunnels.
    let pools = report["pools"].to_string();
    assert!(pools.contains("4 of 65536"), "{pools}");
    let paths = juju::run(lab, LEADER, "check-connectivity", Value::Null)?;
    let passed = paths["passed"].to_string();
    assert_eq!(passed.matches("MTU 1350").count(), 4, "{passed}");
    Ok(())
}

fn calicoctls_lock_stops_new_pods_until_upgrade_complete(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    worker.exec("calicoctl datastore migrate lock")?;
    juju::update_status(lab)?;
    juju::assert_all(lab, Workload::Blocked, &["upgrade-complete"])?;
    let pod = lab.start_pod("latecomer", WORKER)?;
    let error = pod.wait_for_network_error()?;
    assert!(error.contains("not ready to process requests"), "{error}");
    traffic::wait_until_open(lab, true)?;

    juju::run(lab, LEADER, "upgrade-complete", Value::Null)?;
    pod.wait_for_address()?;
    juju::update_status(lab)?;
    converge(lab)
}

fn a_stuck_upgrade_completes_with_agents_that_start_locked(lab: &Lab) -> Result<()> {
    lab.machine(WORKER)
        .exec("calicoctl datastore migrate lock")?;
    workloads::delete(lab, CONTROLLER)?;
    workloads::delete(lab, AGENT)?;
    let record = [("calico-v3-completion-needed", "True")];
    lab.juju().set_leader_settings(APPLICATION, &record)?;
    juju::update_status(lab)?;
    // The charm would wait longer than this for agents that did not get ready.
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    converge(lab)?;
    traffic::wait_until_open(lab, true)
}

fn the_range_moves_to_dual_stack_and_the_old_pool_goes(lab: &Lab) -> Result<()> {
    configure(lab, &[("cidr", DUAL_STACK)])?;
    traffic::assert_carried_by(lab, "vxlan.calico")?;
    let message = juju::leader_message(lab)?;
    ensure!(message.contains("3 pods are still on"), "{message}");

    lab.kubernetes().kubectl(&["delete", "pods", "--all"])?;
    traffic::start_pods(lab)?;
    let server = lab.kubernetes().get(&["pod", SERVER])?;
    assert_eq!(server["status"]["podIPs"].as_array().map(Vec::len), Some(2));
    traffic::assert_carried_by(lab, "vxlan-v6.calico")?;
    lab.wait_until("the old pool is deleted", || {
        lab.juju().update_status(&lab.unit(CONTROL_PLANE)?)?;
        Ok(calico::pool(lab, FIRST)?.is_none())
    })?;
    traffic::wait_until_open(lab, true)
}
