//! Choosing a subnet, and holding on to it.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::network::Network;
use super::registry::{LEASE_TIME, Registry, uses_v2};

/// A new subnet is drawn from this many of the lowest that are free.
const CANDIDATES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub subnet: Ipv4Net,
    pub claim: Claim,
    /// etcd's revisions of the key.
    pub created: i64,
    pub written: i64,
    pub etcd_lease: i64,
}

/// The value of a lease's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    #[serde(rename = "PublicIP")]
    pub address: Ipv4Addr,
    #[serde(rename = "PublicIPv6", skip_serializing_if = "Option::is_none")]
    ipv6_address: Option<Value>,
    #[serde(rename = "BackendType", default)]
    backend: String,
    #[serde(rename = "BackendData", default)]
    data: Value,
}

impl Claim {
    pub fn new(address: Ipv4Addr, vni: u32, mac: &str) -> Self {
        Self {
            address,
            ipv6_address: (!uses_v2()).then_some(Value::Null),
            backend: "vxlan".into(),
            data: match uses_v2() {
                true => json!({"VtepMAC": mac}),
                false => json!({"VNI": vni, "VtepMAC": mac}),
            },
        }
    }

    pub fn vxlan_mac(&self) -> Option<&str> {
        (self.data["VtepMAC"].as_str()).filter(|_| self.backend == "vxlan")
    }
}

/// This node's lease.
pub struct Held {
    pub subnet: Ipv4Net,
    claim: Claim,
    last_seen: Option<Lease>,
    expiry: Instant,
}

impl Held {
    pub fn acquire(
        registry: &Registry,
        network: &Network,
        claim: Claim,
        previous: Option<Ipv4Net>,
    ) -> Result<Self> {
        let leases = registry.leases()?;
        let own = own_leases(&leases, claim.address, previous.filter(|_| uses_v2()));
        let mut kept = None;
        for subnet in own {
            if network.allows(subnet) {
                kept = Some(subnet);
                break;
            }
            println!("Found lease ({subnet}) but not compatible with current config, deleting");
            registry.release(subnet)?;
        }
        let subnet = kept.map_or_else(|| choose(network, &leases, previous), Ok)?;
        registry.hold(subnet, &claim, kept.is_none())?;
        println!("Holding lease ({subnet}) for {}", claim.address);
        Ok(Self {
            subnet,
            claim,
            last_seen: None,
            expiry: Instant::now() + LEASE_TIME,
        })
    }

    /// Renews it when that is due. Returns false if it has been deleted since the last look.
    pub fn follow(&mut self, registry: &Registry, leases: &[Lease], margin: Duration) -> bool {
        let Some(lease) = leases.iter().find(|lease| lease.subnet == self.subnet) else {
            return false;
        };
        // In v2 every write makes a new key, so there it tells nothing.
        let last_seen = self.last_seen.as_ref();
        if !uses_v2() && last_seen.is_some_and(|seen| seen.created != lease.created) {
            return false;
        }
        if let Err(error) = self.renew(registry, lease, margin) {
            eprintln!("Error renewing lease: {error:#}");
        }
        true
    }

    /// The expiry is that of the key, whoever wrote it last.
    fn renew(&mut self, registry: &Registry, lease: &Lease, margin: Duration) -> Result<()> {
        if self.last_seen.as_ref() != Some(lease) {
            self.expiry = Instant::now() + registry.time_left(lease)?;
            self.last_seen = Some(lease.clone());
        }
        if Instant::now() + margin >= self.expiry {
            registry.hold(self.subnet, &self.claim, false)?;
            println!("Lease renewed");
        }
        Ok(())
    }
}

/// The lease of this address, and then that of `seized`, even if another node has it by now.
fn own_leases(leases: &[Lease], address: Ipv4Addr, seized: Option<Ipv4Net>) -> Vec<Ipv4Net> {
    let by_address = leases.iter().find(|lease| lease.claim.address == address);
    let by_subnet = leases.iter().find(|lease| Some(lease.subnet) == seized);
    let found = by_address.into_iter().chain(by_subnet);
    let mut subnets = Vec::from_iter(found.map(|lease| lease.subnet));
    subnets.dedup();
    subnets
}

fn choose(network: &Network, leases: &[Lease], previous: Option<Ipv4Net>) -> Result<Ipv4Net> {
    let taken = || leases.iter().map(|lease| lease.subnet);
    let is_reusable = |subnet: &Ipv4Net| network.allows(*subnet) && !taken().any(|t| t == *subnet);
    if let Some(previous) = previous.filter(is_reusable) {
        return Ok(previous);
    }
    let is_free = |subnet: &Ipv4Net| !taken().any(|t| t.contains(subnet) || subnet.contains(&t));
    let free = Vec::from_iter(network.subnets().filter(is_free).take(CANDIDATES));
    let draw = usize::from(Uuid::new_v4().as_fields().1);
    let index = draw.checked_rem(free.len()).context("out of subnets")?;
    Ok(free[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(subnet: &str, host: u8) -> Lease {
        Lease {
            subnet: subnet.parse().unwrap(),
            claim: Claim::new(Ipv4Addr::new(10, 0, 0, host), 1, ""),
            created: 1,
            written: 1,
            etcd_lease: 0,
        }
    }

    #[test]
    fn the_previous_subnet_is_taken_again_only_if_it_is_free_and_fits() {
        let network = Network::parse(r#"{"Network":"10.1.0.0/22"}"#).unwrap();
        let mut leases = vec![lease("10.1.1.0/24", 1)];
        let chosen = |leases: &[Lease], previous: &str| {
            choose(&network, leases, previous.parse().ok()).map(|subnet| subnet.to_string())
        };
        for previous in ["10.1.2.0/24", "10.1.3.0/24"] {
            assert_eq!(chosen(&leases, previous).unwrap(), previous);
        }
        leases.push(lease("10.1.2.128/25", 2));
        for previous in ["", "10.1.0.0/24", "10.1.1.0/24", "10.2.1.0/24"] {
            assert_eq!(chosen(&leases, previous).unwrap(), "10.1.3.0/24");
        }
        leases.push(lease("10.1.3.0/24", 3));
        assert!(chosen(&leases, "").is_err());
    }

    #[test]
    fn the_lease_of_this_address_comes_before_one_that_is_seized() {
        let leases = [lease("10.1.1.0/24", 1), lease("10.1.2.0/24", 2)];
        let [other, own] = leases.each_ref().map(|lease| lease.subnet);
        let address = Ipv4Addr::new(10, 0, 0, 2);
        assert_eq!(own_leases(&leases, address, None), [own]);
        assert_eq!(own_leases(&leases, address, Some(other)), [own, other]);
    }
}
