//! The CNI configuration, for the DaemonSet's installer to fill in or for the charm to write.

use std::collections::BTreeSet;

use serde_json::json;

use super::Release;
use super::network::Family;

pub const CONF_FILE: &str = "10-calico.conflist";

/// Pods' addresses are filed under the network's name, so a cluster keeps the one that it has.
pub const NETWORK: &str = "k8s-pod-network";
pub const REACTIVE_NETWORK: &str = "calico-k8s-network";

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
        let mut plugins = vec![
            json!({
                "type": "calico",
                "log_level": "info",
                "log_file_path": "/var/log/calico/cni/cni.log",
                "etcd_endpoints": places.endpoints,
                "etcd_ca_cert_file": places.ca,
                "etcd_cert_file": places.certificate,
                "etcd_key_file": places.key,
                "mtu": self.mtu.unwrap_or(0),
                "ipam": {
                    "type": "calico-ipam",
                    "assign_ipv4": assigns(Family::V4),
                    "assign_ipv6": assigns(Family::V6),
                },
                "policy": {"type": "k8s"},
                "kubernetes": {"kubeconfig": places.kubeconfig},
            }),
            json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}}),
        ];
        // Only the installer brings this plugin along, and from v3.30 Calico limits bandwidth itself.
        if self.release.has_daemon_set()
            && self.release < Release::v3(30, 0)
            && places.key == PLACEHOLDERS.key
        {
            plugins.push(json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}));
        }
        format!(
            "{:#}",
            json!({"name": self.name, "cniVersion": "0.3.1", "plugins": plugins})
        )
    }
}
