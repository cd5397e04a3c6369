//! What flanneld tells its machine. The file outlives the daemon, but not a reboot.

use ipnet::Ipv4Net;

pub const SUBNET_FILE: &str = "/run/flannel/subnet.env";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubnetFile {
    pub network: Ipv4Net,
    /// As flanneld writes it, with a host bit: `10.1.7.1/24`.
    pub gateway: Ipv4Net,
    pub mtu: u32,
}

impl SubnetFile {
    pub fn parse(text: &str) -> Option<Self> {
        let value = |name: &str| {
            let mut pairs = text.lines().filter_map(|line| line.trim().split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value)
        };
        Some(Self {
            network: value("FLANNEL_NETWORK")?.parse::<Ipv4Net>().ok()?.trunc(),
            gateway: value("FLANNEL_SUBNET")?.parse().ok()?,
            mtu: value("FLANNEL_MTU")?.parse().ok()?,
        })
    }

    /// `host-local` refuses a subnet with host bits.
    pub fn subnet(&self) -> Ipv4Net {
        self.gateway.trunc()
    }
}
