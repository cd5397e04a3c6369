//! The lab's addresses, and the router that joins its subnets. It has no route out.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;

use super::sandbox::Sandbox;
use crate::command::Run;

/// How many subnets there are. Subnet N is `10.99.N.0/24`.
pub const SUBNETS: u8 = 4;
pub const SERVICE_CIDR: &str = "10.152.183.0/24";
/// Where machines reach the API server.
pub const API_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 99, 0, 1);
/// The `kubernetes` Service. With no kube-proxy to translate it, the router owns the address.
pub(super) const API_SERVICE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 152, 183, 1);
/// The one etcd server answers at all of these, so that each unit has an address of its own.
pub(super) fn etcd_addresses() -> impl Iterator<Item = Ipv4Addr> {
    (1..=9).map(|host| Ipv4Addr::new(10, 98, 0, host))
}

pub(super) fn start_router(sandbox: &Sandbox) -> Result<()> {
    let mut batch = String::from("link set lo up\n");
    for address in etcd_addresses().chain([API_SERVICE_ADDRESS]) {
        batch += &format!("address add {address}/32 dev lo\n");
    }
    for subnet in 0..SUBNETS {
        // Left to itself a bridge takes the MAC address of a port, and changes it as ports go.
        let (gateway, mac) = (gateway(subnet), mac_address(gateway(subnet)));
        batch += &format!(
            "link add subnet{subnet} up address {mac} type bridge\n\
             address add {gateway}/24 dev subnet{subnet}\n"
        );
    }
    ip(sandbox, &[], &batch)?;
    // A setting of the router's namespace, not of the host.
    let forward = "echo 1 >/proc/sys/net/ipv4/ip_forward";
    sandbox.command("sh").args(["-c", forward]).read()?;
    Ok(())
}

/// A machine's place on the network.
pub(super) struct Port {
    /// Of the machine's network namespace, and of the router's end of its link.
    pub name: String,
    pub address: Ipv4Net,
    subnet: u8,
}

impl Port {
    pub const INTERFACE: &str = "eth0";

    pub fn new(machine: usize, subnet: u8) -> Result<Self> {
        ensure!(subnet < SUBNETS, "the lab has only {SUBNETS} subnets");
        let host = u8::try_from(machine + 10)?;
        Ok(Self {
            name: format!("machine{machine}"),
            address: Ipv4Net::new(Ipv4Addr::new(10, 99, subnet, host), 24)?,
            subnet,
        })
    }

    pub fn mac_address(&self) -> String {
        mac_address(self.address.addr())
    }

    pub fn connect(&self, sandbox: &Sandbox) -> Result<()> {
        let (name, address, subnet) = (&self.name, self.address, self.subnet);
        let (interface, mac, gateway) = (Self::INTERFACE, self.mac_address(), gateway(subnet));
        let router = format!(
            "netns add {name}\n\
             link add {name} type veth peer name {interface} address {mac} netns {name}\n\
             link set {name} master subnet{subnet} up\n"
        );
        let machine = format!(
            "link set lo up\n\
             link set {interface} up\n\
             address add {address} dev {interface}\n\
             route add default via {gateway}\n"
        );
        ip(sandbox, &[], &router)?;
        ip(sandbox, &["-netns", name], &machine)
    }

    pub fn disconnect(&self, sandbox: &Sandbox) -> Result<()> {
        let name = &self.name;
        ip(
            sandbox,
            &[],
            &format!("link del {name}\nnetns del {name}\n"),
        )
    }
}

fn gateway(subnet: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 99, subnet, 1)
}

fn mac_address(address: Ipv4Addr) -> String {
    let octets = address.octets().map(|octet| format!("{octet:02x}"));
    format!("02:00:{}", octets.join(":"))
}

pub(super) fn ip(sandbox: &Sandbox, options: &[&str], batch: &str) -> Result<()> {
    let mut ip = sandbox.command("ip");
    ip.args(options).args(["-batch", "-"]);
    ip.feed(batch.as_bytes()).map(drop)
}
