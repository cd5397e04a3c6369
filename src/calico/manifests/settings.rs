//! The ConfigMap and the Secrets.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;

use super::{Manifests, text_map};
use crate::calico::bgp::PASSWORD_SECRET;
use crate::calico::network::Family;
use crate::kubernetes::Object;
use crate::secret;

pub const CONFIG_MAP: &str = "calico-config";
pub const ETCD_SECRET: &str = "calico-etcd-secrets";
pub const ETCD_SECRET_MOUNT: &str = "/calico-secrets";
pub const CNI_CONF_FILE: &str = "10-calico.conflist";

/// Pods' addresses are filed under this name.
const CNI_NETWORK: &str = "k8s-pod-network";

pub fn data(manifests: &Manifests<'_>) -> BTreeMap<String, String> {
    text_map([
        ("etcd_endpoints", &manifests.etcd.connection_string()),
        ("etcd_ca", &format!("{ETCD_SECRET_MOUNT}/etcd-ca")),
        ("etcd_cert", &format!("{ETCD_SECRET_MOUNT}/etcd-cert")),
        ("etcd_key", &format!("{ETCD_SECRET_MOUNT}/etcd-key")),
        ("calico_backend", "bird"),
        ("typha_service_name", "none"),
        ("veth_mtu", &manifests.pod_mtu.unwrap_or(0).to_string()),
        ("cni_network_config", &cni_template(manifests)),
    ])
}

/// Calico's installer fills in the `__NAMES__` on each node.
fn cni_template(manifests: &Manifests<'_>) -> String {
    let assigns = |family| manifests.assigned.contains(&family).to_string();
    let mut plugins = vec![
        json!({
            "type": "calico",
            "log_level": "info",
            "log_file_path": "/var/log/calico/cni/cni.log",
            "etcd_endpoints": "__ETCD_ENDPOINTS__",
            "etcd_ca_cert_file": "__ETCD_CA_CERT_FILE__",
            "etcd_cert_file": "__ETCD_CERT_FILE__",
            "etcd_key_file": "__ETCD_KEY_FILE__",
            "mtu": manifests.pod_mtu.unwrap_or(0),
            "ipam": {
                "type": "calico-ipam",
                "assign_ipv4": assigns(Family::V4),
                "assign_ipv6": assigns(Family::V6),
            },
            "policy": {"type": "k8s"},
            "kubernetes": {"kubeconfig": "__KUBECONFIG_FILEPATH__"},
        }),
        json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}}),
    ];
    // From v3.30 Calico limits bandwidth itself.
    if !manifests.at_least(30, 0) {
        plugins.push(json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}));
    }
    format!(
        "{:#}",
        json!({"name": CNI_NETWORK, "cniVersion": "0.3.1", "plugins": plugins})
    )
}

pub fn config_map(manifests: &Manifests<'_>) -> Object {
    Object::new(ConfigMap {
        metadata: manifests.metadata(CONFIG_MAP),
        data: Some(data(manifests)),
        ..ConfigMap::default()
    })
}

pub fn credentials<'a>(manifests: &Manifests<'a>) -> [(&'static str, &'a str); 3] {
    let etcd = manifests.etcd;
    [
        ("etcd-ca", &etcd.ca),
        ("etcd-cert", &etcd.certificate),
        ("etcd-key", etcd.key.expose()),
    ]
}

pub fn secret(manifests: &Manifests<'_>) -> Object {
    opaque(manifests, ETCD_SECRET, credentials(manifests))
}

pub fn bgp_passwords(
    manifests: &Manifests<'_>,
    passwords: &BTreeMap<String, secret::Secret>,
) -> Object {
    opaque(
        manifests,
        PASSWORD_SECRET,
        passwords
            .iter()
            .map(|(key, at)| (key.as_str(), at.expose())),
    )
}

fn opaque<'a>(
    manifests: &Manifests<'_>,
    name: &str,
    data: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Object {
    let data = data
        .into_iter()
        .map(|(key, value)| (key.into(), ByteString(value.into())));
    Object::new(Secret {
        metadata: manifests.metadata(name),
        type_: Some("Opaque".into()),
        data: Some(data.collect()),
        ..Secret::default()
    })
}
