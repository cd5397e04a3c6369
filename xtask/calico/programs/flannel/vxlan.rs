//! The VXLAN device, and what leads over it to each other node.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde_json::Value;

use super::lease::Lease;
use super::network::Backend;
use crate::process::output;

const HEADER_BYTES: u32 = 50;

/// Where the outer packets leave.
pub struct Interface {
    name: String,
    pub address: Ipv4Addr,
    mtu: u32,
}

impl Interface {
    /// The first that has one of these names or addresses. With none, that of the default route.
    pub fn find(wanted: &[String], public_address: &str) -> Result<Self> {
        let wanted = match (wanted, public_address) {
            ([], "") => vec![text(&show("route show default")?[0]["dev"]).to_owned()],
            ([], address) => vec![address.into()],
            (given, _) => given.to_vec(),
        };
        let links = show("-4 address show")?;
        let found = wanted.iter().find_map(|wanted| {
            items(&links).find_map(|link| {
                let mut addresses = items(&link["addr_info"]).map(|at| text(&at["local"]));
                let address = addresses.find(|at| at == wanted || link["ifname"] == **wanted)?;
                Some(Self {
                    name: text(&link["ifname"]).into(),
                    address: address.parse().ok()?,
                    mtu: link["mtu"].as_u64()?.try_into().ok()?,
                })
            })
        });
        found.context(
            "Failed to find interface to use that matches the interfaces and/or regexes provided",
        )
    }
}

pub struct Device {
    name: String,
    pub mac: String,
    pub mtu: u32,
    peers: Vec<Lease>,
}

impl Device {
    /// Keeps a device that is there, and with it its MAC address and its MTU, unless it differs.
    pub fn ensure(interface: &Interface, backend: &Backend) -> Result<Self> {
        let Backend { vni, port, .. } = *backend;
        let (name, parent, local) = (format!("flannel.{vni}"), &interface.name, interface.address);
        let mtu = (backend.mtu.unwrap_or(interface.mtu)).saturating_sub(HEADER_BYTES);
        let details = || show(&format!("-details link show {name}"));
        let fits = details().ok().map(|links| {
            let found = &links[0]["linkinfo"]["info_data"];
            found["id"] == vni
                && found["link"] == **parent
                && found["local"] == local.to_string()
                && (port == 0 || found["port"] == port)
        });
        if fits == Some(false) {
            run(&format!("ip link del {name}"))?;
        }
        if fits != Some(true) {
            run(&format!(
                "ip link add {name} mtu {mtu} type vxlan id {vni} dev {parent} local {local} \
                 dstport {port} nolearning"
            ))?;
        }
        Ok(Self {
            mac: text(&details()?[0]["address"]).into(),
            name,
            mtu,
            peers: Vec::new(),
        })
    }

    /// Gives it the subnet's own address, in place of any other in the network.
    pub fn configure(&self, subnet: Ipv4Net, network: Ipv4Net) -> Result<()> {
        let (name, own) = (&self.name, subnet.network());
        for found in items(&show(&format!("-4 address show {name}"))?[0]["addr_info"]) {
            let address: Ipv4Addr = text(&found["local"]).parse()?;
            if address != own && network.contains(&address) {
                let length = &found["prefixlen"];
                run(&format!("ip address del {address}/{length} dev {name}"))?;
            }
        }
        run(&format!("ip address replace {own}/32 dev {name}"))?;
        run(&format!("ip link set {name} up")).map(drop)
    }

    /// Acts once on each lease that came, was written or went. Like Flannel it only logs a failure,
    /// and never looks whether the device or a route is still there.
    pub fn follow(&mut self, mut leases: Vec<Lease>, own: Ipv4Net) {
        leases.retain(|lease| lease.subnet != own);
        let is_gone = |peer: &&Lease| !leases.iter().any(|lease| lease.subnet == peer.subnet);
        let gone = self.peers.iter().filter(is_gone).map(|peer| ("del", peer));
        let written = leases.iter().filter(|lease| !self.peers.contains(lease));
        for (verb, peer) in gone.chain(written.map(|peer| ("replace", peer))) {
            if let Err(error) = self.change(verb, peer) {
                eprintln!("Cannot {verb} the way to {}: {error:#}", peer.subnet);
            }
        }
        self.peers = leases;
    }

    fn change(&self, verb: &str, peer: &Lease) -> Result<()> {
        let mac = peer.claim.vxlan_mac().context("not a vxlan subnet")?;
        let (name, subnet, host) = (&self.name, peer.subnet, peer.claim.address);
        let gateway = subnet.network();
        let outcomes = [
            format!("ip neighbour {verb} {gateway} lladdr {mac} dev {name} nud permanent"),
            format!("bridge fdb {verb} {mac} dev {name} dst {host} self permanent"),
            format!("ip route {verb} {subnet} via {gateway} dev {name} onlink"),
        ]
        .map(|command| run(&command).map(drop));
        outcomes.into_iter().collect()
    }
}

fn run(command: &str) -> Result<String> {
    let mut words = command.split_whitespace();
    output(&duct::cmd(words.next().unwrap_or_default(), words))
}

fn show(what: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(&format!("ip -json {what}"))?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
