//! The CNI configuration, for the DaemonSet's installer to fill in or for the charm to write.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::Release;
use super::network::Family;
use crate::flavor::Flavor;
use crate::host::paths;

pub const CONF_FILE: &str = "10-calico.conflist";
pub const CANAL_CONF_FILE: &str = "10-canal.conflist";

pub fn conf_file(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::Calico => CONF_FILE,
        Flavor::Canal => CANAL_CONF_FILE,
    }
}

/// Pods' addresses are filed under the network's name, so a cluster keeps the one that it has.
pub const NETWORK: &str = "k8s-pod-network";
pub const REACTIVE_NETWORK: &str = "calico-k8s-network";
const CANAL_NETWORK: &str = "cdk-canal";

pub struct Network<'a> {
    pub name: &'a str,
    pub release: Release,
    pub assigned: &'a BTreeSet<Family>,
    pub mtu: Option<u32>,
}

/// Where the plugin finds etcd and Kubernetes.
pub struct Places<'a> {
    pub endpoints: &'a str,
    pub ca: &'a str,
    pub certificate: &'a str,
    pub key: &'a str,
    pub kubeconfig: &'a str,
}

impl<'a> Places<'a> {
    /// Where the charm puts things, for a file that it writes itself.
    pub fn on_host(endpoints: &'a str) -> Self {
        Self {
            endpoints,
            ca: paths::ETCD_CA,
            certificate: paths::ETCD_CERT,
            key: paths::ETCD_KEY,
            kubeconfig: paths::KUBECONFIG,
        }
    }
}

/// Calico's installer replaces these on each node.
pub const PLACEHOLDERS: Places<'static> = Places {
    endpoints: "__ETCD_ENDPOINTS__",
    ca: "__ETCD_CA_CERT_FILE__",
    certificate: "__ETCD_CERT_FILE__",
    key: "__ETCD_KEY_FILE__",
    kubeconfig: "__KUBECONFIG_FILEPATH__",
};

impl Network<'_> {
    pub fn conflist(&self, places: &Places<'_>) -> String {
        let assigns = |family| self.assigned.contains(&family).to_string();
        let ipam = json!({
            "type": "calico-ipam",
            "assign_ipv4": assigns(Family::V4),
            "assign_ipv6": assigns(Family::V6),
        });
        let mut plugins = plugins(ipam, self.mtu.unwrap_or(0), places);
        // Only the installer brings this plugin along, and from v3.30 Calico limits bandwidth itself.
        if self.release.has_daemon_set()
            && self.release < Release::v3(30, 0)
            && places.key == PLACEHOLDERS.key
        {
            plugins.push(json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}));
        }
        conflist(self.name, &plugins)
    }
}

/// Pods get their addresses from the node's Flannel subnet, and Calico only wires them up.
pub fn canal_conflist(subnet: Ipv4Net, mtu: u32, places: &Places<'_>) -> String {
    let ipam = json!({"type": "host-local", "subnet": subnet});
    conflist(CANAL_NETWORK, &plugins(ipam, mtu, places))
}

/// The subnet that such a file hands out.
pub fn subnet_in(conflist: &[u8]) -> Option<Ipv4Net> {
    let conflist: Value = serde_json::from_slice(conflist).ok()?;
    conflist["plugins"][0]["ipam"]["subnet"]
        .as_str()?
        .parse()
        .ok()
}

fn plugins(ipam: Value, mtu: u32, places: &Places<'_>) -> Vec<Value> {
    vec![
        json!({
            "type": "calico",
            "log_level": "info",
            "log_file_path": "/var/log/calico/cni/cni.log",
            "etcd_endpoints": places.endpoints,
            "etcd_ca_cert_file": places.ca,
            "etcd_cert_file": places.certificate,
            "etcd_key_file": places.key,
            "mtu": mtu,
            "ipam": ipam,
            "policy": {"type": "k8s"},
            "kubernetes": {"kubeconfig": places.kubeconfig},
        }),
        json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}}),
    ]
}

fn conflist(name: &str, plugins: &[Value]) -> String {
    let conflist = json!({"name": name, "cniVersion": "0.3.1", "plugins": plugins});
    format!("{conflist:#}")
}
