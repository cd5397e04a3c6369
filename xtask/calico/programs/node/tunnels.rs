//! A node holds an address for each kind of tunnel that one of its enabled pools uses.

use anyhow::{Context, Result};

use crate::datastore::Datastore;
use crate::ipam::{self, Owner};
use crate::resources::node::Family;
use crate::resources::pool::Pool;
use crate::resources::{NODE, Resource};

struct Tunnel {
    handle_prefix: &'static str,
    attribute: &'static str,
    /// The JSON pointer of the object in the Node that holds the address, and the field there.
    section: &'static str,
    field: &'static str,
    family: Family,
    is_used_by: fn(&Pool) -> bool,
}

const TUNNELS: [Tunnel; 3] = [
    Tunnel {
        handle_prefix: "ipip",
        attribute: "ipipTunnelAddress",
        section: "/spec/bgp",
        field: "ipv4IPIPTunnelAddr",
        family: Family::V4,
        is_used_by: Pool::uses_ipip,
    },
    Tunnel {
        handle_prefix: "vxlan",
        attribute: "vxlanTunnelAddress",
        section: "/spec",
        field: "ipv4VXLANTunnelAddr",
        family: Family::V4,
        is_used_by: Pool::uses_vxlan,
    },
    Tunnel {
        handle_prefix: "vxlan-v6",
        attribute: "vxlanV6TunnelAddress",
        section: "/spec",
        field: "ipv6VXLANTunnelAddr",
        family: Family::V6,
        is_used_by: Pool::uses_vxlan,
    },
];

pub fn reconcile(store: &Datastore, name: &str) -> Result<()> {
    let node = NODE.require(store, name)?;
    let mut pools = Pool::list(store)?;
    pools.retain(|pool| pool.serves(&node, "Tunnel"));
    let blocks = ipam::blocks(store)?;
    for tunnel in &TUNNELS {
        let handle = format!("{}-tunnel-addr-{name}", tunnel.handle_prefix);
        let mut pools = pools.clone();
        pools.retain(|pool| pool.family() == tunnel.family && (tunnel.is_used_by)(pool));
        let recorded = node.text(&format!("{}/{}", tunnel.section, tunnel.field));
        let allocated = blocks.iter().flat_map(|block| block.allocated());
        let mut held = allocated.filter(|(_, owner)| owner.has_handle(&handle));
        let settled = match pools.is_empty() {
            true => recorded.is_empty() && held.next().is_none(),
            false => held.any(|(address, _)| {
                recorded.parse() == Ok(address) && pools.iter().any(|p| p.cidr.contains(&address))
            }),
        };
        if !settled {
            let context = || format!("Unable to set {}", tunnel.field);
            let replaced = tunnel.replace(store, name, &handle, &pools);
            replaced.with_context(context)?;
        }
    }
    Ok(())
}

impl Tunnel {
    fn replace(&self, store: &Datastore, name: &str, handle: &str, pools: &[Pool]) -> Result<()> {
        ipam::release_handle(store, handle)?;
        let owner = Owner::new(handle, &[("node", name), ("type", self.attribute)]);
        let address = match pools {
            [] => None,
            _ => Some(ipam::assign(store, name, pools, &owner)?.to_string()),
        };
        store.transact(|| {
            let mut node = NODE.require(store, name)?;
            self.record(&mut node, address.as_deref());
            Ok((vec![node.write()?], ()))
        })
    }

    fn record(&self, node: &mut Resource, address: Option<&str>) {
        let keys = self.section.split('/').skip(1);
        let section = keys.fold(&mut node.object, |value, key| &mut value[key]);
        section[self.field] = address.into();
        // Calico stores neither an empty address nor an empty BGP section.
        for pointer in ["/spec/bgp", "/spec"] {
            let section = node.object.pointer_mut(pointer);
            if let Some(fields) = section.and_then(|section| section.as_object_mut()) {
                fields.retain(|_, v| !v.is_null() && v.as_object().is_none_or(|o| !o.is_empty()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn removing_the_last_bgp_field_removes_the_section() {
        let (ipip, mut node) = (&TUNNELS[0], NODE.blank("n1"));
        ipip.record(&mut node, Some("10.1.0.0"));
        assert_eq!(node.text("/spec/bgp/ipv4IPIPTunnelAddr"), "10.1.0.0");
        ipip.record(&mut node, None);
        assert_eq!(*node.spec(), json!({}));
    }
}
