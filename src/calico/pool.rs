//! An IP pool, and what Calico allows in one.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;

use super::field;
use super::network::{AllowedUse, Encapsulation, Family, TunnelMode, overlap};
use super::resource::Resource;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pool {
    pub name: String,
    pub cidr: IpNet,
    pub encapsulation: Encapsulation,
    pub nat_outgoing: bool,
    /// `None` leaves an existing pool's as it is, and gives a new one Calico's default.
    pub block_size: Option<u8>,
    /// `None` leaves an existing pool's as it is, and has a new one select every node.
    pub node_selector: Option<String>,
    /// False leaves an existing pool's as it is.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disable_bgp_export: bool,
    /// Empty leaves an existing pool's as they are, and gives a new one to pods and tunnels.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub uses: BTreeSet<AllowedUse>,
}

impl Pool {
    pub fn of(resource: &Resource) -> Option<Self> {
        let mode = |field| resource.get(field).unwrap_or_default();
        Some(Self {
            name: resource.name.clone(),
            cidr: resource.get(field::CIDR)?,
            encapsulation: Encapsulation {
                ipip: mode(field::IPIP_MODE),
                vxlan: mode(field::VXLAN_MODE),
            },
            nat_outgoing: resource.get(field::NAT_OUTGOING).unwrap_or_default(),
            block_size: resource.get(field::BLOCK_SIZE).filter(|size| *size != 0),
            node_selector: resource.get(field::NODE_SELECTOR),
            disable_bgp_export: resource.get(field::DISABLE_BGP_EXPORT).unwrap_or_default(),
            uses: resource.get(field::ALLOWED_USES).unwrap_or_default(),
        })
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.addr())
    }

    pub fn is_for_pods(&self) -> bool {
        self.uses.is_empty() || self.uses.contains(&AllowedUse::Workload)
    }

    /// The kind of its tunnel, by the option's name.
    pub fn tunnel(&self) -> Option<&'static str> {
        let Encapsulation { ipip, vxlan } = self.encapsulation;
        let mut kinds = [("vxlan", vxlan), ("ipip", ipip)].into_iter();
        kinds.find_map(|(kind, mode)| (mode != TunnelMode::Never).then_some(kind))
    }

    /// The kind of its tunnel, if none of these pools would give nodes their addresses in that.
    pub fn unaddressed_tunnel(&self, pools: &[Self]) -> Option<&'static str> {
        let serves = |other: &Self| {
            (other.family(), other.tunnel()) == (self.family(), self.tunnel())
                && (other.uses.is_empty() || other.uses.contains(&AllowedUse::Tunnel))
        };
        self.tunnel().filter(|_| !pools.iter().any(serves))
    }

    pub fn is_for_load_balancers(&self) -> bool {
        self.uses.contains(&AllowedUse::LoadBalancer)
    }

    /// Whether other nodes learn the way to its pods by BGP.
    pub fn needs_bgp(&self) -> bool {
        self.encapsulation.needs_bgp() && !self.is_for_load_balancers()
    }

    /// By default a block has 64 addresses.
    pub fn effective_block_size(&self) -> u8 {
        self.block_size.unwrap_or(self.cidr.max_prefix_len() - 6)
    }

    /// `None` for an address outside the pool.
    pub fn block_of(&self, address: IpAddr) -> Option<IpNet> {
        let block = IpNet::new(address, self.effective_block_size()).ok()?;
        self.cidr.contains(&address).then(|| block.trunc())
    }

    /// Checks Calico's rules for one pool. Each error says its fix.
    pub fn check(&self) -> Result<(), String> {
        let (cidr, block) = (self.cidr, self.effective_block_size());
        let (whole, longest) = (cidr.trunc(), cidr.max_prefix_len());
        let shortest = longest - 12;
        let link_local = ["169.254.0.0/16", "fe80::/10"]
            .into_iter()
            .flat_map(str::parse::<IpNet>);
        let is_plain = self.uses.len() == 1
            && self.encapsulation == Encapsulation::default()
            && self
                .node_selector
                .as_deref()
                .is_none_or(|selector| selector == "all()")
            && !self.disable_bgp_export;
        if cidr != whole {
            Err(format!(
                "{cidr} has host bits set; if you mean {whole}, write that"
            ))
        } else if !(shortest..=longest).contains(&block) {
            Err(format!(
                "the block size is {block}; use {shortest} to {longest}"
            ))
        } else if cidr.prefix_len() > block {
            Err(format!(
                "{cidr} is smaller than one /{block} block; use /{block} or larger"
            ))
        } else if let Some(reserved) = link_local.into_iter().find(|range| overlap(range, &cidr)) {
            Err(format!(
                "{cidr} overlaps the link-local range {reserved}; choose another"
            ))
        } else if self.encapsulation.is_contradictory() {
            Err("ipip and vxlan cannot both be on; set one to Never".into())
        } else if self.family() == Family::V6 && self.encapsulation.ipip != TunnelMode::Never {
            Err("IP-in-IP does not exist for IPv6; set ipip to Never".into())
        } else if self.is_for_load_balancers() && !is_plain {
            Err("a pool for load balancers can have no other use, tunnel or selector, and must be exported; remove that".into())
        } else {
            Ok(())
        }
    }
}
