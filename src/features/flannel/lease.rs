//! A node's claim to a subnet, which also tells the other nodes how to reach it.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Map, Value, json};

pub const LEASES: &str = "/coreos.com/network/subnets/";

/// Marks a copy of a v2 lease. flanneld ignores the field, and drops it when it takes the lease.
const CARRIED: &str = "CarriedFrom";

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub subnet: Ipv4Net,
    pub public_ip: Ipv4Addr,
    fields: Map<String, Value>,
}

impl Lease {
    pub fn key_of(subnet: Ipv4Net) -> String {
        format!("{LEASES}{}-{}", subnet.network(), subnet.prefix_len())
    }

    pub fn parse(key: &str, value: &[u8]) -> Option<Self> {
        let fields: Map<String, Value> = serde_json::from_slice(value).ok()?;
        Some(Self {
            subnet: key.strip_prefix(LEASES)?.replace('-', "/").parse().ok()?,
            public_ip: fields.get("PublicIP")?.as_str()?.parse().ok()?,
            fields,
        })
    }

    /// The name and MAC address of the device that peers send to. `None` unless it is VXLAN.
    pub fn tunnel(&self) -> Option<(String, &str)> {
        let data = self.fields.get("BackendData")?;
        let vni = data["VNI"].as_u64().filter(|vni| *vni > 0).unwrap_or(1);
        Some((format!("flannel.{vni}"), data["VtepMAC"].as_str()?))
    }

    pub fn is_carried(&self) -> bool {
        self.fields.contains_key(CARRIED)
    }

    pub fn carried(mut self) -> Self {
        self.fields.insert(CARRIED.into(), "v2".into());
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        json!(self.fields).to_string().into()
    }
}
