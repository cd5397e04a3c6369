//! What the options mean for a Node and for the BGPConfiguration.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::json;

use super::options::Options;
use super::peer::{Labels, NODES_PASSWORD, REFLECTOR_LABEL, password};
use crate::calico::field::*;
use crate::calico::{Resource, node};

/// Reflectors that serve the same clients share an ID. It only has to look like an address.
const LABELLED_CLUSTER_ID: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);

impl Options {
    /// `labels` are the Kubernetes node's. Calico takes a reflector out of the mesh. So while there
    /// is a mesh, one chosen by its unit is labelled too, and every node peers with it.
    pub fn write_node(&self, node: &mut Resource, unit: u32, labels: &Labels, mesh: bool) {
        let label = self.reflector_label.as_ref();
        let is_selected = label.is_some_and(|label| label.is_among(labels));
        let by_unit = self.reflector_ids.get(&unit).copied();
        node.manage([
            NODE_AS_NUMBER.is(self.as_number_of(unit, &node::addresses(node))),
            NODE_CLUSTER_ID.is(by_unit.or(is_selected.then_some(LABELLED_CLUSTER_ID))),
        ]);
        let serves_all = is_selected || (mesh && by_unit.is_some());
        node.set_label(REFLECTOR_LABEL, serves_all.then_some("true"));
    }

    /// `mesh` is what the mesh should be now, which lags the option while it is being left.
    pub fn write_global(&self, global: &mut Resource, mesh: bool, passwords: &BTreeSet<String>) {
        let ranges = |ranges: &BTreeSet<IpNet>| {
            let entries = ranges.iter().map(|cidr| json!({"cidr": cidr}));
            (!ranges.is_empty()).then(|| entries.collect())
        };
        let tagged = self
            .communities
            .iter()
            .map(|(cidr, all)| json!({"cidr": cidr, "communities": all}));
        global.manage([
            PREFIX_ADVERTISEMENTS.is((!self.communities.is_empty()).then(|| tagged.collect())),
            AS_NUMBER.is(Some(self.as_number)),
            MESH_ENABLED.is(Some(mesh)),
            MESH_PASSWORD.is(password(NODES_PASSWORD, passwords).filter(|_| mesh)),
            SERVICE_CLUSTER_IPS.is(ranges(&self.cluster_ips)),
            SERVICE_EXTERNAL_IPS.is(ranges(&self.external_ips)),
            SERVICE_LOAD_BALANCER_IPS.is(ranges(&self.load_balancer_ips)),
        ]);
    }
}
