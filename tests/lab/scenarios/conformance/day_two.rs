//! nftables, a support bundle and a full removal, with what the real agent puts on a machine.

use std::fs;

use anyhow::Result;
use xtask::components::Components;
use xtask::lab::{Charm, Config, Lab, Machine};

use super::deploy_for_real;
use crate::day_two::{
    DATAPLANE, a_support_bundle_has_no_secret, nftables_is_refused_without_kube_proxy,
    wireguard_is_refused_on_a_kernel_without_it,
};
use crate::support::manual::Block;
use crate::support::traffic::{
    self, CLIENT, a_network_policy_stops_all_but_those_it_names,
    pods_reach_what_has_no_route_to_them,
};
use crate::support::{WORKER, configure, converge, juju, steps};
use crate::uninstall::{self, Inventory};

const VXLAN: (&str, &str) = ("vxlan", "Always");

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn traffic_and_policy_hold_through_nftables_and_back() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    deploy_for_real(lab, &[VXLAN])?;
    traffic::start_pods(lab)?;
    steps!(
        lab,
        [
            wireguard_is_refused_on_a_kernel_without_it,
            nftables_is_refused_without_kube_proxy,
            to_nftables,
            new_pods_talk,
            pods_reach_what_has_no_route_to_them,
            a_network_policy_stops_all_but_those_it_names,
            back_to_iptables,
            new_pods_talk,
            pods_reach_what_has_no_route_to_them,
            a_network_policy_stops_all_but_those_it_names,
        ]
    );
    Ok(())
}

fn start_kube_proxy(machine: &Machine) -> Result<()> {
    let program = Components::get()?
        .kubernetes
        .program("kubelet")?
        .with_file_name("kube-proxy");
    machine.write_file("/root/kube-proxy", fs::read(program)?)?;
    // The limits of conntrack are the host's.
    machine.exec(
        "chmod +x /root/kube-proxy
         systemd-run /root/kube-proxy --kubeconfig=/root/.kube/config --proxy-mode=nftables --conntrack-max-per-core=0",
    )?;
    Ok(())
}

fn to_nftables(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        start_kube_proxy(machine)?;
        lab.watch_for("kube-proxy has its rules", || {
            machine.exec("nft list table ip kube-proxy").map(Some)
        })?;
    }
    juju::update_status(lab)?;
    switch(lab, "nftables", true)
}

fn back_to_iptables(lab: &Lab) -> Result<()> {
    switch(lab, "Back to iptables", false)
}

/// All the while the client pings the server, and a pod that a policy isolates.
fn switch(lab: &Lab, heading: &'static str, to_nftables: bool) -> Result<()> {
    let (client, kubernetes) = (lab.pod(CLIENT), lab.kubernetes());
    let server = lab.pod(traffic::SERVER).wait_for_address()?;
    let isolated = lab.start_pod("isolated", WORKER)?.wait_for_address()?;
    kubernetes.kubectl(&["label", "pod", "isolated", "isolated=yes"])?;
    kubernetes.apply(&serde_json::json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "isolation"},
        "spec": {"podSelector": {"matchLabels": {"isolated": "yes"}}},
    }))?;
    lab.watch_for("the policy holds", || {
        client
            .exec(&format!("! ping -c 2 -W 1 {isolated}"))
            .map(Some)
    })?;
    for (name, address) in [("open", server), ("shut", isolated)] {
        client.exec(&format!(
            "(trap - INT; exec ping -q -i 0.1 {address}) >/tmp/{name} 2>&1 &"
        ))?;
    }

    Block(DATAPLANE, heading).run(lab)?;
    for machine in lab.machines() {
        lab.wait_until(
            &format!("{} has Felix's rules in one place", machine.hostname()),
            || {
                let in_nftables = machine.exec("nft list tables")?.contains("calico");
                let in_iptables = machine
                    .exec("iptables-nft-save; iptables-legacy-save")?
                    .contains("cali");
                Ok((in_nftables, in_iptables) == (to_nftables, !to_nftables))
            },
        )?;
    }
    converge(lab)?;

    client.exec("killall -INT ping; sleep 1")?;
    let counts = |name| -> Result<(u32, u32)> {
        let told = client.exec(&format!("grep transmitted /tmp/{name}"))?;
        let words = Vec::from_iter(told.split_whitespace());
        Ok((words[0].parse()?, words[3].parse()?))
    };
    let ((sent, answered), (refused, leaked)) = (counts("open")?, counts("shut")?);
    println!(
        "{answered} of {sent} pings were answered, and {leaked} of {refused} passed the policy"
    );
    assert!(sent > 50 && refused > 50 && sent - answered <= 5 && leaked == 0);
    kubernetes
        .kubectl(&["delete", "networkpolicy/isolation", "pod/isolated"])
        .map(drop)
}

/// Rules that were left behind would drop their traffic.
fn new_pods_talk(lab: &Lab) -> Result<()> {
    uninstall::pods_talk_again(lab)
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn a_bundle_has_no_secret_and_a_full_removal_leaves_nothing() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    lab.machines().try_for_each(|it| it.add_ipv6_address())?;
    let before = Inventory::take(lab)?;
    // Routes by BGP, and in IPv6 too.
    deploy_for_real(lab, &[("cidr", super::options::DUAL_STACK)])?;
    traffic::start_pods(lab)?;
    a_support_bundle_has_no_secret(lab)?;
    uninstall::leaves_nothing(lab, &before)?;

    deploy_for_real(lab, &[VXLAN, ("datastore", "kubernetes")])?;
    uninstall::pods_talk_again(lab)?;
    configure(
        lab,
        &[(
            "felix-settings",
            "{usageReportingEnabled: false, nftablesMode: Enabled}",
        )],
    )?;
    for machine in lab.machines() {
        lab.wait_until("Felix uses nftables", || {
            machine.exec("nft list table ip calico").map(|_| true)
        })?;
    }
    converge(lab)?;
    uninstall::leaves_nothing(lab, &before)
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn a_full_removal_of_canal_leaves_nothing() -> Result<()> {
    let lab = &Lab::start(Config::for_charm(Charm::Canal))?;
    let before = Inventory::take(lab)?;
    deploy_for_real(lab, &[])?;
    traffic::start_pods(lab)?;
    uninstall::leaves_nothing(lab, &before)?;
    deploy_for_real(lab, &[])?;
    uninstall::pods_talk_again(lab)
}
