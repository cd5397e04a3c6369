//! containerd and the kubelet of a machine.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::Machine;
use crate::lab::config::Role;
use crate::lab::image::BUSYBOX_IMAGE;
use crate::lab::kubernetes::Kubernetes;

/// Both the label and the taint of a control plane's node.
pub(super) const CONTROL_PLANE_KEY: &str = "node-role.kubernetes.io/control-plane";

impl Machine {
    pub(super) fn start_containerd(&self) -> Result<()> {
        // The last three do without what a host that is itself a container may lack.
        let config = format!(
            r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
"#
        );
        self.write_file("/etc/containerd/config.toml", config)?;
        self.start_service("containerd", "notify", "/usr/bin/containerd")
    }

    pub(super) fn start_kubelet(&self, kubernetes: &Kubernetes) -> Result<()> {
        let taints = match self.role() {
            Role::ControlPlane => json!([{"key": CONTROL_PLANE_KEY, "effect": "NoSchedule"}]),
            Role::Worker => json!([]),
        };
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": "/root/cdk/ca.crt"}},
            "authorization": {"mode": "AlwaysAllow"},
            "registerWithTaints": taints,
            "nodeStatusUpdateFrequency": "2s",
            "nodeLeaseDurationSeconds": 12,
            // From here on: a machine has only a share of a host that it must not change.
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": false,
            "failSwapOn": false,
            "oomScoreAdj": 0,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "makeIPTablesUtilChains": false,
        });
        let kubeconfig = kubernetes.node_kubeconfig(self.node_name())?;
        self.write_file("/root/cdk/kubeconfig", kubeconfig)?;
        self.write_file("/root/cdk/ca.crt", fs::read(self.sandbox.path("ca.crt"))?)?;
        self.write_file("/root/cdk/kubelet/config.yaml", config.to_string())?;
        let command = format!(
            "/usr/local/bin/kubelet --config=/root/cdk/kubelet/config.yaml \
             --kubeconfig=/root/cdk/kubeconfig --node-ip={} --hostname-override={} \
             --node-labels=juju-application={}",
            self.address(),
            self.node_name(),
            self.role().application(),
        );
        self.start_service("kubelet", "simple", &command)
    }

    fn start_service(&self, name: &str, kind: &str, command: &str) -> Result<()> {
        // On cgroup v2, Delegate= is what makes systemd keep every controller enabled for pods.
        // GOGC trades memory for CPU, which a lab is short of.
        let unit = format!(
            "[Service]\nType={kind}\nExecStart={command}\nRestart=always\nRestartSec=1\n\
             KillMode=process\nDelegate=yes\nEnvironment=GOGC=400\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        self.write_file(&format!("/etc/systemd/system/{name}.service"), unit)?;
        self.exec(&format!("systemctl enable --now {name}"))?;
        Ok(())
    }
}
