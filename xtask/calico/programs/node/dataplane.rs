//! Plain routes to other nodes' pods, in place of BGP and tunnels. They reach only the nodes that
//! share a link with this one.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use duct::cmd;
use ipnet::IpNet;

use super::has_networking;
use crate::etcd::Etcd;
use crate::ipam::{self, Block};
use crate::process::{self, output};
use crate::resources::node::{Family, address};
use crate::resources::{NODE, Resource};

/// The routing protocol number of BIRD, which marks the routes as ours.
const PROTOCOL: &str = "12";

type Table = BTreeMap<IpNet, IpAddr>;

pub struct Routes {
    installed: Table,
}

impl Routes {
    /// Turns forwarding on, as Felix does, and takes over the routes of an earlier agent.
    pub fn adopt() -> Result<Self> {
        let mut installed = Table::new();
        for (family, forwarding) in [
            (Family::V4, "/proc/sys/net/ipv4/ip_forward"),
            (Family::V6, "/proc/sys/net/ipv6/conf/all/forwarding"),
        ] {
            if let Err(error) = process::write(forwarding, "1") {
                eprintln!("{error:#}");
            }
            let flag = format!("-{}", family.number());
            let listing = output(&cmd!("ip", flag, "route", "show", "proto", PROTOCOL))?;
            installed.extend(listing.lines().filter_map(|line| {
                let mut words = line.split_whitespace();
                Some((family.parse(words.next()?)?, words.nth(1)?.parse().ok()?))
            }));
        }
        Ok(Self { installed })
    }

    pub fn update(&mut self, etcd: &Etcd, name: &str) -> Result<()> {
        if !has_networking() {
            return Ok(());
        }
        let wanted = routes(name, &NODE.list(etcd)?, &ipam::blocks(etcd)?);
        for (target, gateway) in &self.installed {
            if !wanted.contains_key(target) {
                change("del", target, gateway);
            }
        }
        for (target, gateway) in &wanted {
            if self.installed.get(target) != Some(gateway) {
                change("replace", target, gateway);
            }
        }
        self.installed = wanted;
        Ok(())
    }
}

/// The kernel refuses a gateway that is not on-link. That is worth one line, and no retry.
fn change(verb: &str, target: &IpNet, gateway: &IpAddr) {
    let family = Family::of(*gateway).number();
    let words = format!("-{family} route {verb} {target} via {gateway} proto {PROTOCOL}");
    if let Err(error) = output(&cmd("ip", words.split(' '))) {
        eprintln!("ip {words}: {error:#}");
    }
}

/// A route for each block of another node, and for each address that one has outside its blocks.
fn routes(own_name: &str, nodes: &[Resource], blocks: &[Block]) -> Table {
    let mut table = Table::new();
    let mut add = |target: IpNet, name: &str| {
        let node = nodes.iter().find(|n| n.name() == name && name != own_name);
        let gateway = node.and_then(|node| address(node, Family::of(target.addr())));
        table.extend(gateway.map(|gateway| (target, gateway)));
    };
    for block in blocks {
        if let Some(name) = block.node() {
            add(block.cidr, name);
        }
        for (address, owner) in block.allocated() {
            if let Some(name) = owner.secondary.get("node")
                && block.node() != Some(name)
            {
                add(address.into(), name);
            }
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipam::Owner;

    #[test]
    fn other_nodes_blocks_and_borrowed_addresses_are_routed() {
        let nodes = [("a", "10.0.0.1/24"), ("b", "10.0.0.2/24")].map(|(name, address)| {
            let mut node = NODE.blank(name);
            node.spec()["bgp"]["ipv4Address"] = address.into();
            node
        });
        let mut blocks = [("10.1.0.0/26", "a"), ("10.1.0.64/26", "b")]
            .map(|(cidr, name)| Block::new(cidr.parse().unwrap(), name));
        blocks[0].assign(Owner::new("pod", &[("node", "b")]));
        assert_eq!(
            format!("{:?}", routes("a", &nodes, &blocks)),
            "{10.1.0.0/32: 10.0.0.2, 10.1.0.64/26: 10.0.0.2}"
        );
    }
}
