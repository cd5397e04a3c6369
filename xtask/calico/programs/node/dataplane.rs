//! Routes to other nodes' pods. Those of a VXLAN pool go through a real tunnel. All others are plain
//! routes, in place of BGP and IP-in-IP, and reach only the nodes that share a link with this one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use duct::cmd;
use ipnet::IpNet;

use super::{MTU_FILE, has_networking};
use crate::datastore::Datastore;
use crate::ipam::{self, Block};
use crate::process::{self, output};
use crate::resources::node::{Family, address};
use crate::resources::pool::Pool;
use crate::resources::{NODE, Resource, cluster};

/// The routing protocol number of BIRD, which marks the routes as ours.
const PROTOCOL: &str = "12";
const DEVICE: &str = "vxlan.calico";

/// The next hop of each range.
type Table = BTreeMap<IpNet, IpAddr>;

pub struct Routes {
    installed: Table,
    /// The commands that set the tunnel up as it is.
    tunnel: Vec<String>,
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
        let tunnel = Vec::new();
        Ok(Self { installed, tunnel })
    }

    pub fn update(&mut self, store: &Datastore, name: &str) -> Result<()> {
        if !has_networking() {
            return Ok(());
        }
        let (nodes, pools) = (NODE.list(store)?, Pool::list(store)?);
        // Felix stands still under a lock. BIRD does not.
        if pools.iter().any(Pool::uses_vxlan) && !cluster::is_ready(&cluster::require(store)?) {
            return Ok(());
        }
        let tunnel = tunnel(name, &nodes);
        let is_new = tunnel != self.tunnel;
        if is_new {
            tunnel.iter().for_each(|command| run(command));
            self.tunnel = tunnel;
        }
        let tunnelled = Vec::from_iter(
            pools
                .iter()
                .filter(|pool| pool.uses_vxlan())
                .map(|pool| pool.cidr),
        );
        let wanted = routes(name, &nodes, &ipam::blocks(store)?, &tunnelled);
        let far_ends = BTreeSet::from_iter(nodes.iter().filter_map(vxlan_address));
        let change = |verb, target, gateway: &IpAddr| {
            let through = if far_ends.contains(gateway) {
                format!(" dev {DEVICE} onlink")
            } else {
                String::new()
            };
            let family = Family::of(*gateway).number();
            run(&format!(
                "ip -{family} route {verb} {target} via {gateway} proto {PROTOCOL}{through}"
            ));
        };
        for (target, gateway) in &self.installed {
            if !wanted.contains_key(target) {
                change("del", target, gateway);
            }
        }
        for (target, gateway) in &wanted {
            if is_new || self.installed.get(target) != Some(gateway) {
                change("replace", target, gateway);
            }
        }
        self.installed = wanted;
        Ok(())
    }
}

/// The kernel refuses a gateway that is not on-link. That is worth one line, and no retry.
fn run(command: &str) {
    let mut words = command.split(' ');
    if let Err(error) = output(&cmd(words.next().unwrap_or_default(), words)) {
        eprintln!("{command}: {error:#}");
    }
}

fn vxlan_address(node: &Resource) -> Option<IpAddr> {
    node.text("/spec/ipv4VXLANTunnelAddr").parse().ok()
}

fn mac_of(tunnel_address: IpAddr) -> String {
    let digest = sha1_smol::Sha1::from(tunnel_address.to_string()).digest();
    let octets = digest.bytes().map(|octet| format!("{octet:02x}"));
    format!("66:{}", octets[..5].join(":"))
}

/// The commands that give this node its tunnel addresses, and the way to every other node's.
fn tunnel(own_name: &str, nodes: &[Resource]) -> Vec<String> {
    let (own, others): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.name() == own_name);
    let mut commands = Vec::new();
    for node in own {
        // The kernel of a lab may lack IP-in-IP.
        let ipip = Some(node.text("/spec/bgp/ipv4IPIPTunnelAddr")).filter(|text| !text.is_empty());
        commands.extend(ipip.map(|address| format!("ip address replace {address}/32 dev lo")));
        let Some(address) = vxlan_address(node) else {
            continue;
        };
        let mtu = process::read(MTU_FILE).unwrap_or("1450".into());
        commands.extend([
            format!("ip link add {DEVICE} type vxlan id 4096 dstport 4789 nolearning"),
            format!(
                "ip link set {DEVICE} address {} mtu {mtu} up",
                mac_of(address)
            ),
            format!("ip -4 address flush dev {DEVICE}"),
            format!("ip address add {address}/32 dev {DEVICE}"),
        ]);
        for (far, host) in others
            .iter()
            .filter_map(|node| vxlan_address(node).zip(self::address(node, Family::V4)))
        {
            commands.extend([
                format!(
                    "ip neighbour replace {far} lladdr {} dev {DEVICE} nud permanent",
                    mac_of(far)
                ),
                format!(
                    "bridge fdb replace {} dev {DEVICE} dst {host} self permanent",
                    mac_of(far)
                ),
            ]);
        }
    }
    commands
}

/// A route for each block of another node, and for each address that one has outside its blocks.
fn routes(own_name: &str, nodes: &[Resource], blocks: &[Block], tunnelled: &[IpNet]) -> Table {
    let mut table = Table::new();
    let mut add = |target: IpNet, name: &str| {
        let is_tunnelled =
            target.addr().is_ipv4() && tunnelled.iter().any(|pool| pool.contains(&target));
        let node = nodes.iter().find(|n| n.name() == name && name != own_name);
        let gateway = node.and_then(|node| match is_tunnelled {
            true => vxlan_address(node),
            false => address(node, Family::of(target.addr())),
        });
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
            format!("{:?}", routes("a", &nodes, &blocks, &[])),
            "{10.1.0.0/32: 10.0.0.2, 10.1.0.64/26: 10.0.0.2}"
        );
    }
}
