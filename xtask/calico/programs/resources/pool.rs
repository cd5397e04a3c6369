//! IPPool resources.

use anyhow::{Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use serde_json::json;

use super::node::Family;
use super::{IP_POOL, Resource, selector};
use crate::datastore::Datastore;
use crate::ipam;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub cidr: IpNet,
    pub block_size: u8,
    ipip_mode: String,
    vxlan_mode: String,
    node_selector: String,
    allowed_uses: Vec<String>,
    #[serde(default)]
    pub disabled: bool,
}

impl Pool {
    pub fn list(store: &Datastore) -> Result<Vec<Self>> {
        let resources = IP_POOL.list(store)?.into_iter();
        Ok(resources.filter_map(|r| Self::parse(r).ok()).collect())
    }

    pub fn parse(mut resource: Resource) -> Result<Self> {
        apply_defaults(&mut resource);
        let pool: Self = serde_json::from_value(resource.spec().take())?;
        let widest = pool.cidr.max_prefix_len() - 12;
        let sizes = widest..=pool.cidr.max_prefix_len();
        ensure!(sizes.contains(&pool.block_size), "invalid block size");
        Ok(pool)
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.addr())
    }

    pub fn uses_ipip(&self) -> bool {
        matches!(self.ipip_mode.as_str(), "Always" | "CrossSubnet")
    }

    pub fn uses_vxlan(&self) -> bool {
        matches!(self.vxlan_mode.as_str(), "Always" | "CrossSubnet")
    }

    /// Whether `node` may take new addresses for `purpose`, which is `Workload` or `Tunnel`.
    pub fn serves(&self, node: &Resource, purpose: &str) -> bool {
        let labels = &node.object["metadata"]["labels"];
        !self.disabled
            && self.allowed_uses.iter().any(|allowed| allowed == purpose)
            && selector::matches(&self.node_selector, labels) == Some(true)
    }
}

/// Calico applies these when it reads a pool, as well as when it writes one.
pub fn apply_defaults(pool: &mut Resource) {
    let ipv6 = pool.text("/spec/cidr").contains(':');
    pool.fill("blockSize", if ipv6 { 122 } else { 26 });
    pool.fill("ipipMode", "Never");
    pool.fill("vxlanMode", "Never");
    pool.fill("nodeSelector", "all()");
    pool.fill("allowedUses", json!(["Workload", "Tunnel"]));
}

/// Disables a pool, gives up its blocks and deletes it, whether or not pods still use it.
pub fn delete(store: &Datastore, mut pool: Resource) -> Result<()> {
    if pool.spec()["disabled"] != true {
        pool.spec()["disabled"] = true.into();
        pool.save(store)?;
    }
    if let Ok(cidr) = pool.text("/spec/cidr").parse() {
        ipam::release_pool(store, cidr)?;
    }
    store.transact(|| Ok((vec![IP_POOL.require(store, pool.name())?.removal()], ())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::NODE;

    #[test]
    fn a_pool_serves_only_when_enabled_allowed_and_selecting() {
        for (field, value, serves) in [
            ("natOutgoing", json!(true), true),
            ("disabled", json!(true), false),
            ("allowedUses", json!(["Tunnel"]), false),
            ("nodeSelector", json!("has(rack)"), false),
        ] {
            let mut pool = IP_POOL.blank("p");
            *pool.spec() = json!({"cidr": "10.1.0.0/16", field: value});
            let pool = Pool::parse(pool).unwrap();
            assert_eq!(pool.serves(&NODE.blank("n"), "Workload"), serves, "{field}");
        }
    }
}
