//! A stand-in for the network between the machines, which share one link, and for their firewalls.

use std::io;
use std::net::{IpAddr, SocketAddr};

use calico_charm::host::{Answer, Ping};
use serde_json::{Value, json};

use super::calico::range_of;
use super::{State, Unit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Everything,
    Bgp,
    Tunnel,
    WireGuard,
    Pings,
    /// Packets that are as large as a pod may send.
    FullSize,
    /// Packets that have a pod's address, outside a tunnel.
    PodAddresses,
    /// What a pod sends to another machine.
    Forwarded,
    /// All that this machine sends to the pod range, which a VPN's routing rule takes.
    ToPodRange,
}

/// What holds an address.
enum Holder {
    Machine,
    Tunnel,
    WireGuard,
    Pod,
}

impl State {
    pub(super) fn is_dropped(&self, between: [Unit; 2], traffic: Traffic) -> bool {
        between
            .iter()
            .map(|unit| &self.machines[unit])
            .any(|machine| {
                !machine.up
                    || machine.drops.contains(&traffic)
                    || machine.drops.contains(&Traffic::Everything)
            })
    }

    fn holder_of(&self, address: IpAddr) -> Option<(Unit, Holder)> {
        let etcd = self.live();
        let by_machine = |(&unit, machine): (&Unit, &super::machine::Machine)| {
            machine
                .addresses
                .iter()
                .any(|own| own.addr() == address)
                .then_some((unit, Holder::Machine))
        };
        let in_pool = |&unit: &Unit| {
            let name = self.calico_name(unit);
            let node = etcd.resource("Node", &name).unwrap_or_default();
            let is_flannels = self
                .lease_of(unit)
                .is_some_and(|subnet| subnet.addr() == address);
            let is_its = |(_, block): &(String, Value)| {
                block["affinity"] == format!("host:{name}")
                    && range_of(&block["cidr"]).is_some_and(|at| at.contains(&address))
            };
            if is_flannels || node["spec"]["ipv4VXLANTunnelAddr"] == json!(address) {
                return Some((unit, Holder::Tunnel));
            }
            if node["spec"]["wireguard"]["interfaceIPv4Address"] == json!(address) {
                return Some((unit, Holder::WireGuard));
            }
            etcd.blocks_in(ipnet::IpNet::new(address, 0).ok()?.trunc())
                .iter()
                .any(is_its)
                .then_some((unit, Holder::Pod))
        };
        self.machines
            .iter()
            .find_map(by_machine)
            .or_else(|| self.machines.keys().find_map(in_pool))
    }

    pub(super) fn device_for(&self, from: Unit, to: IpAddr) -> &'static str {
        match self.holder_of(to) {
            None | Some((_, Holder::Machine)) => "eth0",
            _ if self.machines[&from].drops.contains(&Traffic::ToPodRange) => "vpn0",
            Some((_, Holder::Tunnel)) => "vxlan.calico",
            Some((_, Holder::WireGuard)) => "wireguard.cali",
            Some((_, Holder::Pod)) => "eth0",
        }
    }

    pub(super) fn answer(&self, from: Unit, is_from_pod: bool, ping: &Ping) -> Answer {
        let Some((to, holder)) = self.holder_of(ping.to) else {
            return Answer::Silence;
        };
        let is_dropped = |traffic| self.is_dropped([from, to], traffic);
        let own = &self.machines[&from];
        let is_lost = is_dropped(Traffic::Pings)
            || (ping.size > 1000 && is_dropped(Traffic::FullSize))
            || (is_from_pod && (!own.forwards || own.drops.contains(&Traffic::Forwarded)));
        match holder {
            _ if is_lost => Answer::Silence,
            Holder::Machine => Answer::Echo,
            _ if is_dropped(Traffic::ToPodRange) => Answer::Silence,
            Holder::Tunnel if is_dropped(Traffic::Tunnel) => Answer::Silence,
            Holder::WireGuard if is_dropped(Traffic::WireGuard) => Answer::Silence,
            Holder::Tunnel | Holder::WireGuard => Answer::Echo,
            Holder::Pod if is_dropped(Traffic::PodAddresses) => Answer::Silence,
            Holder::Pod if ping.ttl == 1 + u8::from(is_from_pod) => {
                let bound = self.machines[&to].addresses.iter().map(|own| own.addr());
                (self.machines[&to].source.into_iter().chain(bound))
                    .find(|own| own.is_ipv4() == ping.to.is_ipv4())
                    .map_or(Answer::Silence, Answer::Expired)
            }
            // Every pod denies all by its policy.
            Holder::Pod => Answer::Silence,
        }
    }

    /// Felix answers on this machine, and the kubelet on any other.
    pub(super) fn http_status(&self, from: Unit, address: SocketAddr) -> io::Result<u16> {
        if address.ip().is_loopback() {
            assert_eq!(address.port(), 9099, "the stand-in lacks this");
            let agent = self.agent_on(from).filter(|agent| agent.env.is_some());
            let agent = agent.ok_or(io::ErrorKind::ConnectionRefused)?;
            return Ok(if self.felix_is_ready(agent) { 200 } else { 503 });
        }
        match self.holder_of(address.ip()) {
            Some((to, _)) if !self.is_dropped([from, to], Traffic::Everything) => Ok(400),
            _ => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// The Lease that a node's kubelet renews for as long as it runs.
    pub(super) fn heartbeat_of(&self, node: &str) -> Option<Value> {
        let machine = self.machines.values().find(|at| at.node_name == node)?;
        Some(json!({"spec": {"renewTime": machine.up.then_some(self.now)}}))
    }
}
