//! The agent as a systemd service, for releases before v3.27 and machines with no kubelet.
//!
//! It needs nothing of Juju, Python or the charm's folder, so it starts at boot whatever else does.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Release;
use super::network::Family;
use crate::datastore::Access;
use crate::flavor::Flavor;
use crate::host::runtime::Runtime;
use crate::host::systemd::command_line;
use crate::host::{Command, paths};
use crate::reactive::Digest;

pub const AGENT_UNIT: &str = "calico-node.service";
pub const FETCH_UNIT: &str = "calico-image-fetch.service";

/// Where the reactive charms put theirs. One of the same name under `/etc` takes its place.
pub const OLD_AGENT_UNIT_FILE: &str = "/lib/systemd/system/calico-node.service";

/// Each start leaves here the digests of what it started, which the unit file cannot tell: that
/// may have been written since.
pub const STAMPS: &str = "/run/calico-charm-agent";

pub fn stamp(digest: &Digest) -> String {
    format!("{STAMPS}/{digest}")
}

/// What is the same for the service of every node. A change of it is rolled out.
#[derive(Clone, Debug, Serialize)]
pub struct Spec {
    #[serde(skip_serializing_if = "Flavor::is_calico")]
    pub flavor: Flavor,
    pub release: Release,
    pub image: String,
    pub endpoints: String,
    pub credentials: Digest,
    pub routed: BTreeSet<Family>,
    pub mtu: Option<u32>,
    pub ignore_loose_rpf: bool,
    /// Only then does the agent need the API server, and so depend on it to start.
    pub advertises_services: bool,
}

pub fn credentials_digest(access: &Access) -> Digest {
    Digest::of(&(
        &access.endpoints,
        &access.ca,
        &access.certificate,
        access.key.expose(),
    ))
}

/// From v3.12 Felix no longer minds loose reverse-path filtering.
pub fn minds_loose_rpf(release: Release) -> bool {
    release < Release::v3(12, 0)
}

impl Spec {
    pub fn digest(&self) -> Digest {
        Digest::of(self)
    }

    fn uses_api(&self, kubernetes_node: Option<&str>) -> bool {
        self.advertises_services && kubernetes_node.is_some()
    }

    /// `IP` and `IP6` are left out, so that the agent keeps the addresses in its Node resource.
    fn env(&self, calico_node: &str, kubernetes_node: Option<&str>) -> Vec<(&'static str, String)> {
        let (backend, cluster_type) = match self.flavor {
            Flavor::Calico => ("bird", "k8s,bgp"),
            Flavor::Canal => ("none", "k8s,canal"),
        };
        let mut env = vec![
            ("DATASTORE_TYPE", "etcdv3"),
            ("ETCD_ENDPOINTS", &self.endpoints),
            ("ETCD_CA_CERT_FILE", paths::ETCD_CA),
            ("ETCD_CERT_FILE", paths::ETCD_CERT),
            ("ETCD_KEY_FILE", paths::ETCD_KEY),
            ("NODENAME", calico_node),
            ("CALICO_NETWORKING_BACKEND", backend),
            // Renewing the CNI plugin's token works only in a pod.
            ("CALICO_MANAGE_CNI", "false"),
            ("CLUSTER_TYPE", cluster_type),
            ("NO_DEFAULT_POOLS", "true"),
            ("FELIX_DEFAULTENDPOINTTOHOSTACTION", "ACCEPT"),
            ("FELIX_HEALTHENABLED", "true"),
            (
                "FELIX_IPV6SUPPORT",
                if self.routed.contains(&Family::V6) {
                    "true"
                } else {
                    "false"
                },
            ),
        ];
        env.extend(kubernetes_node.map(|name| ("CALICO_K8S_NODE_REF", name)));
        env.extend(
            self.uses_api(kubernetes_node)
                .then_some(("KUBECONFIG", paths::KUBECONFIG)),
        );
        env.extend(
            self.ignore_loose_rpf
                .then_some(("FELIX_IGNORELOOSERPF", "true")),
        );
        if !self.routed.contains(&Family::V4) {
            env.extend([("IP", "none"), ("CALICO_ROUTER_ID", "hash")]);
        }
        let tunnels = self.mtu.into_iter().flat_map(|mtu| {
            ["FELIX_IPINIPMTU", "FELIX_VXLANMTU"].map(|name| (name, mtu.to_string()))
        });
        env.into_iter()
            .map(|(name, value)| (name, value.to_owned()))
            .chain(tunnels)
            .collect()
    }

    pub fn unit(
        &self,
        runtime: &Runtime,
        calico_node: &str,
        kubernetes_node: Option<&str>,
    ) -> String {
        let folders = [
            "/lib/modules",
            "/opt/calicoctl",
            "/var/lib/calico",
            "/var/log/calico",
            "/var/run/calico",
        ];
        let stamps = [stamp(&self.digest()), stamp(&self.credentials)];
        let make = Command::new(
            "/bin/mkdir",
            ["-p"]
                .into_iter()
                .chain(folders)
                .chain(stamps.iter().map(String::as_str)),
        );
        let clear = |key: &str| -> String {
            runtime
                .remove_container()
                .iter()
                .map(|step| format!("{key}=-{}\n", command_line(step)))
                .collect()
        };
        // The folder, since the file in it is replaced by renaming.
        let folders = Vec::from_iter(
            folders
                .into_iter()
                .chain(self.uses_api(kubernetes_node).then_some("/root/.kube")),
        );
        let run = runtime.run(
            &self.image,
            &self.env(calico_node, kubernetes_node),
            &folders,
        );
        // `PartOf=` passes on the runtime's stop and restart, and `WantedBy=` its start.
        format!(
            "[Unit]\nDescription=Calico's agent for this node\n\
             Wants=network-online.target\nAfter=network-online.target {daemon}\nPartOf={daemon}\n\n\
             [Service]\n{before}ExecStartPre=/bin/rm -rf {STAMPS}\nExecStartPre={make}\nExecStart={run}\n{after}\
             Restart=always\nRestartSec=5\nTimeoutStopSec=5\n\n\
             [Install]\nWantedBy=multi-user.target {daemon}\n",
            daemon = runtime.service(),
            before = clear("ExecStartPre"),
            after = clear("ExecStop"),
            make = command_line(&make),
            run = command_line(&run),
        )
    }
}

/// Pulling is no work for a hook. The proxy is in a file of its own, as it can hold a password.
pub fn fetch_unit(fetch: &Command, proxy_file: &str) -> String {
    format!(
        "[Unit]\nDescription=Get the image of Calico's agent\n\n\
         [Service]\nEnvironmentFile={proxy_file}\nExecStart={}\nSyslogIdentifier={FETCH_LOG}\n\
         Restart=on-failure\nRestartSec=30\n",
        command_line(fetch)
    )
}

pub const FETCH_LOG: &str = "calico-image-fetch";

/// The image that a unit file runs, whoever wrote it.
pub fn image_in(unit: &str) -> Option<&str> {
    unit.split_whitespace()
        .rev()
        .filter(|word| !word.contains('='))
        .find(|word| Release::of_image(word).is_some())
}
