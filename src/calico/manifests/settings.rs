//! The ConfigMap and the Secret that the agents and the policy controller read.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::{Manifests, text_map};

use crate::calico::cni;
use crate::datastore::{Access, DatastoreType};
use crate::kubernetes::Object;

pub const CONFIG_MAP: &str = "calico-config";
/// An operator makes it to point the agents straight at the API server, where there is no kube-proxy.
pub const API_ENDPOINT_MAP: &str = "kubernetes-services-endpoint";
pub const ETCD_SECRET: &str = "calico-etcd-secrets";
pub const ETCD_SECRET_MOUNT: &str = "/calico-secrets";

pub fn objects(manifests: &Manifests<'_>) -> Vec<Object> {
    let config_map = Object::new(ConfigMap {
        metadata: manifests.metadata(CONFIG_MAP),
        data: Some(data(manifests)),
        ..ConfigMap::default()
    });
    let secret = manifests
        .etcd
        .map(|etcd| secret(manifests, ETCD_SECRET, credentials(etcd)));
    secret.into_iter().chain([config_map]).collect()
}

pub fn data(manifests: &Manifests<'_>) -> BTreeMap<String, String> {
    let mut data = text_map([
        ("calico_backend", "bird"),
        ("veth_mtu", &manifests.pod_mtu.unwrap_or(0).to_string()),
        ("cni_network_config", &cni_template(manifests)),
    ]);
    if manifests.datastore == DatastoreType::Etcd {
        data.insert("typha_service_name".into(), "none".into());
    }
    // Those are for the DaemonSet, which canal never has.
    data.retain(|_, _| manifests.networking.is_calico());
    if let Some(etcd) = manifests.etcd {
        data.extend(text_map([
            ("etcd_endpoints", &etcd.connection_string()),
            ("etcd_ca", &format!("{ETCD_SECRET_MOUNT}/etcd-ca")),
            ("etcd_cert", &format!("{ETCD_SECRET_MOUNT}/etcd-cert")),
            ("etcd_key", &format!("{ETCD_SECRET_MOUNT}/etcd-key")),
        ]));
    }
    data
}

pub fn cni_template(manifests: &Manifests<'_>) -> String {
    let conflist = cni::Conflist {
        origin: manifests.origin,
        release: manifests.release,
        assigned: &manifests.assigned,
        mtu: manifests.pod_mtu,
        datastore: manifests.datastore,
        names_node: manifests.has_kubernetes_names,
    };
    conflist.render(&cni::PLACEHOLDERS)
}

pub fn credentials(etcd: &Access) -> [(&'static str, &str); 3] {
    [
        ("etcd-ca", &etcd.ca),
        ("etcd-cert", &etcd.certificate),
        ("etcd-key", etcd.key.expose()),
    ]
}

pub fn secret<'a>(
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
