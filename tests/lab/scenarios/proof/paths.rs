//! Faults under which pods would not reach other nodes.

use anyhow::Result;
use xtask::lab::{Charm, Lab};

use super::drill::{Fault, agent_container, kill_agent, recovers, stay_active};
use crate::support::{CONTROL_PLANE, WORKER, calico, configure, flannel, juju};

/// Adds or deletes rules that keep the worker from sending to a port, and from answering on it.
fn port_rules(verb: &str, protocol: u8, port: u16) -> String {
    let rule = |end| format!("ip rule {verb} ipproto {protocol} {end} {port} prohibit");
    format!("{}; {}", rule("dport"), rule("sport"))
}

pub fn forwarding_is_turned_on_again(lab: &Lab) -> Result<()> {
    const SETTING: &str = "/proc/sys/net/ipv4/ip_forward";
    Fault::on_worker(lab, &format!("echo 0 >{SETTING}"))?.is_mended(&format!("grep 1 {SETTING}"))
}

pub fn a_shut_vxlan_port_is_named(lab: &Lab) -> Result<()> {
    let port = match lab.charm() {
        Charm::Calico => 4789,
        Charm::Canal => 8472,
    };
    Fault::on_worker(lab, &port_rules("add", 17, port))?
        .is_named(&["reach no other node", &format!("UDP port {port}")])?;
    lab.machine(WORKER).exec(&port_rules("del", 17, port))?;
    recovers(lab)
}

pub fn a_shut_bgp_port_is_named_and_an_old_crash_is_not(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    kill_agent(lab)?;
    lab.watch_for("the agent has recovered", || {
        let container = agent_container(lab)?;
        Ok((container["restartCount"] == 1 && container["ready"] == true).then_some(()))
    })?;
    recovers(lab)?;
    let status = Fault::on_worker(lab, &port_rules("add", 6, 179))?.is_named(&["TCP port 179"])?;
    assert!(!status.message.contains("crash"), "{status}");
    worker.exec(&port_rules("del", 6, 179))?;
    recovers(lab)
}

pub fn under_vxlan_a_shut_bgp_port_blocks_nobody(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    worker.exec(&port_rules("add", 6, 179))?;
    stay_active(lab, &Vec::from_iter(0..lab.machines().len()))?;
    recovers(lab)?;
    worker.exec(&port_rules("del", 6, 179)).map(drop)
}

pub fn pods_that_keep_a_larger_mtu_are_named(lab: &Lab) -> Result<()> {
    lab.start_pod("elder", WORKER)?.wait_for_address()?;
    configure(lab, &[("vxlan", "Always")])?;
    let unit = lab.unit(WORKER)?;
    Fault::now(lab).leads_to("the pod is named", || {
        let message = lab.juju().status(&unit)?.message;
        Ok(message.contains("default/elder (1500)").then_some(()))
    })?;
    lab.kubernetes().kubectl(&["delete", "pods", "--all"])?;
    lab.watch_for("no pod is named", || {
        let statuses = juju::statuses(lab)?;
        Ok(statuses
            .iter()
            .all(|it| it.message == "Ready")
            .then_some(()))
    })?;
    recovers(lab)
}

pub fn the_route_to_one_node_is_put_back(lab: &Lab) -> Result<()> {
    let subnet = flannel::subnet(lab.machine(CONTROL_PLANE))?;
    Fault::on_worker(lab, &format!("ip route del {subnet}"))?.is_mended(&format!(
        "ip route show {subnet} | grep {}",
        flannel::DEVICE
    ))
}

/// Neither Juju nor the kubelet is told.
pub fn a_new_address_is_followed(lab: &Lab) -> Result<()> {
    const NEW: &str = "10.99.0.77/24";
    let worker = lab.machine(WORKER);
    let change = format!(
        "ip address del {}/24 dev eth0; ip address add {NEW} dev eth0; ip route add default via 10.99.0.1",
        worker.address()
    );
    Fault::on_worker(lab, &change)?.leads_to("the other nodes are told the new address", || {
        let is_told = match lab.charm() {
            Charm::Calico => {
                calico::spec(lab, "Node", worker.hostname())?["bgp"]["ipv4Address"] == NEW
            }
            Charm::Canal => (flannel::leases(lab)?.values()).any(|it| format!("{it}/24") == NEW),
        };
        Ok(is_told.then_some(()))
    })?;
    recovers(lab)
}
