//! Address families, encapsulation, and what they cost in packet size.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
pub enum Family {
    #[strum(to_string = "IPv4")]
    V4,
    #[strum(to_string = "IPv6")]
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    /// The smallest packet that every link of this family must carry.
    pub fn min_mtu(self) -> u32 {
        match self {
            Self::V4 => 576,
            Self::V6 => 1280,
        }
    }
}

pub fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// What a pool's addresses may be given to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AllowedUse {
    Workload,
    Tunnel,
    LoadBalancer,
}

/// When traffic between nodes goes through a tunnel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum TunnelMode {
    #[default]
    #[serde(alias = "")]
    Never,
    CrossSubnet,
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Encapsulation {
    pub ipip: TunnelMode,
    pub vxlan: TunnelMode,
}

impl Encapsulation {
    /// IP-in-IP does not exist for IPv6.
    pub fn for_family(self, family: Family) -> Self {
        match family {
            Family::V4 => self,
            Family::V6 => Self {
                ipip: TunnelMode::Never,
                ..self
            },
        }
    }

    pub fn is_contradictory(self) -> bool {
        self.ipip != TunnelMode::Never && self.vxlan != TunnelMode::Never
    }

    /// Felix programs the routes of a VXLAN pool itself. All others are learnt by BGP.
    pub fn needs_bgp(self) -> bool {
        self.vxlan == TunnelMode::Never
    }

    /// The bytes that the tunnel adds to each packet.
    pub fn overhead(self, family: Family) -> u32 {
        // Outer UDP and VXLAN headers, and the inner Ethernet header.
        const VXLAN: u32 = 8 + 8 + 14;
        let outer_ip = match family {
            Family::V4 => 20,
            Family::V6 => 40,
        };
        match self.for_family(family) {
            Self {
                ipip: TunnelMode::Never,
                vxlan: TunnelMode::Never,
            } => 0,
            Self {
                vxlan: TunnelMode::Never,
                ..
            } => outer_ip,
            Self { .. } => outer_ip + VXLAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overheads_are_those_that_felix_assumes() {
        let ipip = Encapsulation {
            ipip: TunnelMode::CrossSubnet,
            vxlan: TunnelMode::Never,
        };
        let vxlan = Encapsulation {
            ipip: TunnelMode::Never,
            vxlan: TunnelMode::Always,
        };
        assert_eq!(
            [Family::V4, Family::V6].map(|family| ipip.overhead(family)),
            [20, 0]
        );
        assert_eq!(
            [Family::V4, Family::V6].map(|family| vxlan.overhead(family)),
            [50, 70]
        );
    }
}
