//! Two pods on two nodes, and what gets from one to the other.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::lab::{API_ADDRESS, Lab, Machine};

use crate::support::{CONTROL_PLANE, WORKER};

pub const CLIENT: &str = "client";
pub const SERVER: &str = "server";
const PAGE: &str = "served";

/// Returns the addresses of the client and the server.
pub fn start_pods(lab: &Lab) -> Result<[IpAddr; 2]> {
    let client = lab.start_pod(CLIENT, CONTROL_PLANE)?;
    let server = lab.start_pod(SERVER, WORKER)?;
    let addresses = [client.wait_for_address()?, server.wait_for_address()?];
    let serve = format!("echo {PAGE} >/tmp/index.html; httpd -h /tmp");
    lab.watch_for("the server runs", || server.exec(&serve).map(Some))?;
    Ok(addresses)
}

/// Whether the client gets the server's page, by TCP. It is an error if it could not try.
fn gets_through_to(lab: &Lab, address: IpAddr) -> Result<bool> {
    let server = SocketAddr::new(address, 80);
    let fetch = format!("timeout 3 wget -qO- http://{server}/ || true");
    Ok(lab.pod(CLIENT).exec(&fetch)?.trim() == PAGE)
}

/// Waits until the client gets through to each of the server's addresses, or to none.
pub fn wait_until_open(lab: &Lab, open: bool) -> Result<()> {
    let pod = lab.kubernetes().get(&["pod", SERVER])?;
    let addresses = pod["status"]["podIPs"].as_array().into_iter().flatten();
    let addresses = Vec::from_iter(addresses.filter_map(|it| it["ip"].as_str()));
    ensure!(!addresses.is_empty(), "the server has no address");
    for address in addresses {
        lab.watch_for(&format!("reaching {address} is {open}"), || {
            Ok((gets_through_to(lab, address.parse()?)? == open).then_some(()))
        })?;
    }
    Ok(())
}

/// Checks that the client's packets arrive through this device of the server's machine.
pub fn assert_carried_by(lab: &Lab, device: &str) -> Result<()> {
    let received = |machine: &Machine| -> Result<u64> {
        let counter = format!("/sys/class/net/{device}/statistics/rx_packets");
        Ok(machine.read_file(&counter)?.trim().parse()?)
    };
    wait_until_open(lab, true)?;
    let before = received(lab.machine(WORKER))?;
    wait_until_open(lab, true)?;
    assert!(received(lab.machine(WORKER))? > before, "{device} is idle");
    Ok(())
}

/// The lab's router can answer only if the pod's address was replaced by its machine's.
pub fn pods_reach_what_has_no_route_to_them(lab: &Lab) -> Result<()> {
    let ping = format!("ping -c 1 -W 2 {API_ADDRESS}");
    lab.watch_for("the router answers", || {
        lab.pod(CLIENT).exec(&ping).map(|_| Some(()))
    })
}

/// It takes the policy controller to copy the policy and the label, and Felix to enforce them.
pub fn a_network_policy_stops_all_but_those_it_names(lab: &Lab) -> Result<()> {
    let kubernetes = lab.kubernetes();
    wait_until_open(lab, true)?;
    kubernetes.apply(&json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "friends-only"},
        "spec": {
            "podSelector": {},
            "ingress": [{"from": [{"podSelector": {"matchLabels": {"friend": "yes"}}}]}],
        },
    }))?;
    wait_until_open(lab, false)?;
    kubernetes.kubectl(&["label", "pod", CLIENT, "friend=yes"])?;
    wait_until_open(lab, true)?;
    kubernetes.kubectl(&["label", "pod", CLIENT, "friend-"])?;
    wait_until_open(lab, false)?;
    kubernetes.kubectl(&["delete", "networkpolicy", "friends-only"])?;
    wait_until_open(lab, true)
}
