//! The CNI configuration, for the DaemonSet's installer to fill in or for the charm to write.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Release;
use super::network::Family;
use crate::datastore::DatastoreType;
use crate::flavor::Networking;
use crate::paths;

pub fn conf_file(networking: Networking) -> &'static str {
    match networking {
        Networking::Calico => "10-calico.conflist",
        Networking::Flannel => "10-canal.conflist",
    }
}

pub fn conf_path(networking: Networking) -> PathBuf {
    Path::new(paths::CNI_CONFIG_DIR).join(conf_file(networking))
}

/// Which generation of charm first deployed a cluster. It is stored as the name that those charms
/// gave the CNI network. Pods' addresses are filed under that name, so a cluster keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Origin {
    #[serde(rename = "k8s-pod-network")]
    #[strum(to_string = "k8s-pod-network")]
    OpsOrLater,
    #[serde(rename = "calico-k8s-network")]
    #[strum(to_string = "calico-k8s-network")]
    Reactive,
}

/// The CNI configuration for pods that get their addresses from Calico.
pub struct Conflist<'a> {
    pub origin: Origin,
    pub release: Release,
    pub assigned: &'a BTreeSet<Family>,
    pub mtu: Option<u32>,
    pub datastore: DatastoreType,
    /// Whether it gives the Kubernetes node's name. Otherwise the plugin goes by the agent's.
    pub names_node: bool,
}

/// Calico's installer replaces this with the name of the Kubernetes node.
pub const NODE_PLACEHOLDER: &str = "__KUBERNETES_NODE_NAME__";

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

/// Where the installer puts etcd's credentials.
pub const TLS_DIR: &str = "/etc/cni/net.d/calico-tls";

/// What the installer puts in place of the placeholders.
pub const fn installed(endpoints: &str) -> Places<'_> {
    Places {
        endpoints,
        ca: "/etc/cni/net.d/calico-tls/etcd-ca",
        certificate: "/etc/cni/net.d/calico-tls/etcd-cert",
        key: "/etc/cni/net.d/calico-tls/etcd-key",
        kubeconfig: KUBECONFIG,
    }
}

pub const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";

impl Places<'_> {
    fn all(&self) -> [&str; 5] {
        [
            self.endpoints,
            self.ca,
            self.certificate,
            self.key,
            self.kubeconfig,
        ]
    }

    /// Does to a template what the installer does.
    pub fn fill_in(&self, template: &str) -> String {
        let pairs = PLACEHOLDERS.all().into_iter().zip(self.all());
        pairs.fold(template.into(), |text, (placeholder, place)| {
            text.replace(placeholder, place)
        })
    }
}

/// What a CNI configuration asks of the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub plugins: Vec<String>,
    pub files: Vec<PathBuf>,
    pub mtu: Option<u32>,
}

impl Needs {
    pub fn of(conflist: &[u8]) -> Result<Self, String> {
        let conflist: Value =
            serde_json::from_slice(conflist).map_err(|error| error.to_string())?;
        let plugins = conflist["plugins"]
            .as_array()
            .filter(|list| !list.is_empty());
        let plugins = plugins.ok_or("it lists no plugin")?;
        let texts = |pointers: &'static [&str]| {
            let values = plugins
                .iter()
                .flat_map(|plugin| pointers.iter().filter_map(|at| plugin.pointer(at)));
            values
                .filter_map(Value::as_str)
                .filter(|text| !text.is_empty())
        };
        let files = &[
            "/etcd_ca_cert_file",
            "/etcd_cert_file",
            "/etcd_key_file",
            "/kubernetes/kubeconfig",
        ];
        let mtu = |plugin: &Value| plugin["mtu"].as_u64()?.try_into().ok();
        Ok(Self {
            plugins: texts(&["/type", "/ipam/type"]).map(Into::into).collect(),
            files: texts(files).map(Into::into).collect(),
            mtu: plugins.iter().find_map(mtu).filter(|mtu| *mtu != 0),
        })
    }
}

/// `ours`, with the plugins of other types that `present` has. If those are its only difference it
/// stays as it is. Otherwise one that does not exist is taken for part of the damage.
pub fn keeping_chained(ours: String, present: String, exists: impl Fn(&str) -> bool) -> String {
    let [mut wanted, mut found] =
        [&ours, &present].map(|text| serde_json::from_str::<Value>(text).unwrap_or_default());
    fn plugins_of(list: &mut Value) -> Option<&mut Vec<Value>> {
        list.get_mut("plugins")?.as_array_mut()
    }
    let (Some(own), Some(all)) = (plugins_of(&mut wanted), plugins_of(&mut found)) else {
        return ours;
    };
    let is_chained = |plugin: &mut Value| own.iter().all(|own| own["type"] != plugin["type"]);
    let mut chained = Vec::from_iter(all.extract_if(.., is_chained));
    if found == wanted {
        return present;
    }
    chained.retain(|plugin| plugin["type"].as_str().is_some_and(&exists));
    match plugins_of(&mut wanted) {
        Some(own) if !chained.is_empty() => own.extend(chained),
        _ => return ours,
    }
    format!("{wanted:#}")
}

impl Conflist<'_> {
    pub fn render(&self, places: &Places<'_>) -> String {
        let assigns = |family| self.assigned.contains(&family).to_string();
        let ipam = json!({
            "type": "calico-ipam",
            "assign_ipv4": assigns(Family::V4),
            "assign_ipv6": assigns(Family::V6),
        });
        let mut plugins = plugins(ipam, self.mtu.unwrap_or(0), places);
        if let Some(Value::Object(calico)) = plugins.first_mut() {
            if self.datastore == DatastoreType::Kubernetes {
                calico.retain(|name, _| !name.starts_with("etcd_"));
                calico.insert("datastore_type".into(), "kubernetes".into());
            }
            calico.extend(
                self.names_node
                    .then(|| ("nodename".into(), NODE_PLACEHOLDER.into())),
            );
        }
        // Only the installer brings this plugin along, and from v3.30 Calico limits bandwidth itself.
        if self.release.has_daemon_set()
            && self.release < Release::v3(30, 0)
            && places.key == PLACEHOLDERS.key
        {
            plugins.push(json!({"type": "bandwidth", "capabilities": {"bandwidth": true}}));
        }
        conflist(&self.origin.to_string(), &plugins)
    }
}

pub fn plugins(ipam: Value, mtu: u32, places: &Places<'_>) -> Vec<Value> {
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

pub fn conflist(name: &str, plugins: &[Value]) -> String {
    let conflist = json!({"name": name, "cniVersion": "0.3.1", "plugins": plugins});
    format!("{conflist:#}")
}
