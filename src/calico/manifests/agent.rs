//! The DaemonSet that runs calico-node and installs the CNI plugin.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    ConfigMapEnvSource, Container, EnvFromSource, EnvVar, EnvVarSource, HostPathVolumeSource,
    Lifecycle, LifecycleHandler, ObjectFieldSelector, PodSpec, ResourceRequirements,
    SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::pod::{self, env, env_from_config};
use super::{
    ADMISSION_LABEL, ADMITTED, AGENT, CREDENTIALS_ANNOTATION, Manifests, settings, text_map, texts,
};
use crate::calico::network::Family;
use crate::calico::{cni, service};
use crate::host::paths::{CNI_BIN_DIR, CNI_CONFIG_DIR};
use crate::kubernetes::Object;
use crate::reactive::Digest;

const PROGRAM: &str = "/bin/calico-node";

/// A path of the node that a container mounts.
#[derive(Clone, Copy)]
struct HostPath {
    volume: &'static str,
    path: &'static str,
    /// What the kubelet checks or creates. `None` leaves it to the runtime.
    kind: Option<&'static str>,
}

const fn folder(volume: &'static str, path: &'static str) -> HostPath {
    HostPath {
        volume,
        path,
        kind: Some("DirectoryOrCreate"),
    }
}

const CNI_BIN: HostPath = folder("cni-bin-dir", CNI_BIN_DIR);
const CNI_CONFIG: HostPath = HostPath {
    kind: None,
    ..folder("cni-net-dir", CNI_CONFIG_DIR)
};
const CNI_LOG: HostPath = HostPath {
    kind: None,
    ..folder("cni-log-dir", "/var/log/calico/cni")
};
const MODULES: HostPath = HostPath {
    kind: None,
    ..folder("lib-modules", "/lib/modules")
};
const POLICY_SYNC: HostPath = folder("policysync", "/var/run/nodeagent");
const RUN: HostPath = folder("var-run-calico", "/var/run/calico");
const STATE: HostPath = folder("var-lib-calico", "/var/lib/calico");
const XTABLES_LOCK: HostPath = HostPath {
    volume: "xtables-lock",
    path: "/run/xtables.lock",
    kind: Some("FileOrCreate"),
};

const BPF_FS: HostPath = HostPath {
    kind: Some("Directory"),
    ..folder("bpffs", "/sys/fs/bpf")
};
const PROC: HostPath = HostPath {
    kind: None,
    ..folder("nodeproc", "/proc")
};
const SYS_FS: HostPath = folder("sys-fs", "/sys/fs/");

impl HostPath {
    fn to_volume(self) -> Volume {
        let source = HostPathVolumeSource {
            path: self.path.into(),
            type_: self.kind.map(Into::into),
        };
        Volume {
            name: self.volume.into(),
            host_path: Some(source),
            ..Volume::default()
        }
    }

    fn at(self, path: &str) -> VolumeMount {
        pod::mount(self.volume, path)
    }

    fn in_place(self) -> VolumeMount {
        self.at(self.path.trim_end_matches('/'))
    }

    fn under_host(self) -> VolumeMount {
        self.at(&format!("/host{}", self.path))
    }
}

fn read_only(mount: VolumeMount) -> VolumeMount {
    VolumeMount {
        read_only: Some(true),
        ..mount
    }
}

pub fn daemon_set(manifests: &Manifests<'_>) -> Object {
    let mut paths = vec![
        CNI_BIN,
        CNI_CONFIG,
        CNI_LOG,
        MODULES,
        POLICY_SYNC,
        RUN,
        STATE,
        XTABLES_LOCK,
    ];
    let mut init_containers = vec![cni_installer(manifests)];
    if manifests.bpf {
        paths.extend([BPF_FS, PROC, SYS_FS]);
        init_containers.push(bpf_mounter(manifests));
    }
    let spec = PodSpec {
        init_containers: Some(init_containers),
        containers: vec![agent(manifests)],
        node_selector: Some(text_map([(ADMISSION_LABEL, ADMITTED)])),
        priority_class_name: Some("system-node-critical".into()),
        // Routes outlive the agent only while BGP's graceful restart lasts.
        termination_grace_period_seconds: Some(0),
        tolerations: Some(pod::on_every_node()),
        volumes: Some(
            paths
                .into_iter()
                .map(HostPath::to_volume)
                .chain([pod::etcd_volume(0o400)])
                .collect(),
        ),
        ..PodSpec::default()
    };
    let consumed = Digest::of(&(settings::data(manifests), settings::credentials(manifests)));
    let mut template = pod::template(manifests, AGENT, &consumed, spec);
    let annotations = template
        .metadata
        .get_or_insert_default()
        .annotations
        .get_or_insert_default();
    annotations.insert(
        CREDENTIALS_ANNOTATION.into(),
        service::credentials_digest(manifests.etcd).to_string(),
    );
    Object::new(DaemonSet {
        metadata: manifests.workload_metadata(AGENT),
        spec: Some(DaemonSetSpec {
            selector: pod::selector(AGENT),
            template,
            // The leader replaces the pods, each when it is safe to.
            update_strategy: Some(DaemonSetUpdateStrategy {
                type_: Some("OnDelete".into()),
                rolling_update: None,
            }),
            ..DaemonSetSpec::default()
        }),
        status: None,
    })
}

fn privileged(name: &str, image: &str) -> Container {
    // Lets an operator point the agent straight at the API server where there is no kube-proxy.
    let api_endpoint = ConfigMapEnvSource {
        name: "kubernetes-services-endpoint".into(),
        optional: Some(true),
    };
    Container {
        env_from: Some(vec![EnvFromSource {
            config_map_ref: Some(api_endpoint),
            ..EnvFromSource::default()
        }]),
        security_context: Some(SecurityContext {
            privileged: Some(true),
            ..SecurityContext::default()
        }),
        ..pod::container(name, image)
    }
}

fn cni_installer(manifests: &Manifests<'_>) -> Container {
    Container {
        command: Some(texts(&["/opt/cni/bin/install"])),
        env: Some(vec![
            env("CNI_CONF_NAME", cni::CONF_FILE),
            env(
                "CNI_NETWORK_CONFIG",
                &super::settings::cni_template(manifests),
            ),
            env_from_config("ETCD_ENDPOINTS", "etcd_endpoints"),
            env("SLEEP", "false"),
        ]),
        volume_mounts: Some(vec![
            CNI_BIN.under_host(),
            CNI_CONFIG.under_host(),
            pod::etcd_mount(),
        ]),
        ..privileged("install-cni", &manifests.images.cni)
    }
}

fn bpf_mounter(manifests: &Manifests<'_>) -> Container {
    let shared = |path: HostPath| VolumeMount {
        mount_propagation: Some("Bidirectional".into()),
        ..path.in_place()
    };
    let name = if manifests.at_least(31, 0) {
        "ebpf-bootstrap"
    } else {
        "mount-bpffs"
    };
    Container {
        command: Some(texts(&["calico-node", "-init", "-best-effort"])),
        volume_mounts: Some(vec![
            shared(SYS_FS),
            shared(RUN),
            read_only(PROC.at("/nodeproc")),
        ]),
        ..privileged(name, &manifests.images.node)
    }
}

fn agent(manifests: &Manifests<'_>) -> Container {
    let mut mounts = vec![CNI_CONFIG.under_host(), pod::etcd_mount()];
    mounts.extend([POLICY_SYNC, RUN, STATE, XTABLES_LOCK].map(HostPath::in_place));
    mounts.extend([CNI_LOG, MODULES].map(HostPath::in_place).map(read_only));
    mounts.extend(manifests.bpf.then(|| BPF_FS.in_place()));
    // An IPv6-only node has all its sessions in the second BIRD.
    let bird = if manifests.routed.contains(&Family::V4) {
        "-bird"
    } else {
        "-bird6"
    };
    let shutdown = LifecycleHandler {
        exec: pod::exec(&[PROGRAM, "-shutdown"]),
        ..LifecycleHandler::default()
    };
    Container {
        env: Some(agent_env(manifests)),
        lifecycle: Some(Lifecycle {
            pre_stop: Some(shutdown),
            ..Lifecycle::default()
        }),
        liveness_probe: Some(pod::liveness(&[
            PROGRAM,
            "-felix-live",
            &format!("{bird}-live"),
        ])),
        readiness_probe: Some(pod::readiness(&[
            PROGRAM,
            "-felix-ready",
            &format!("{bird}-ready"),
        ])),
        resources: Some(ResourceRequirements {
            requests: Some(BTreeMap::from([("cpu".into(), Quantity("250m".into()))])),
            ..ResourceRequirements::default()
        }),
        volume_mounts: Some(mounts),
        ..privileged(AGENT, &manifests.images.node)
    }
}

/// `IP` and `IP6` are left out, so that the agent keeps the addresses in its Node resource.
fn agent_env(manifests: &Manifests<'_>) -> Vec<EnvVar> {
    let has = |family| manifests.routed.contains(&family);
    let node_name = ObjectFieldSelector {
        field_path: "spec.nodeName".into(),
        api_version: None,
    };
    let node_name = EnvVarSource {
        field_ref: Some(node_name),
        ..EnvVarSource::default()
    };
    let mut variables = pod::etcd_env();
    variables.extend([
        EnvVar {
            name: "CALICO_K8S_NODE_REF".into(),
            value: None,
            value_from: Some(node_name),
        },
        env_from_config("CALICO_NETWORKING_BACKEND", "calico_backend"),
        env("CALICO_DISABLE_FILE_LOGGING", "true"),
        env("CLUSTER_TYPE", "k8s,bgp"),
        env("NO_DEFAULT_POOLS", "true"),
        env("FELIX_DEFAULTENDPOINTTOHOSTACTION", "ACCEPT"),
        env("FELIX_HEALTHENABLED", "true"),
        env("FELIX_IPV6SUPPORT", &has(Family::V6).to_string()),
    ]);
    let tunnels = [
        "FELIX_IPINIPMTU",
        "FELIX_VXLANMTU",
        "FELIX_VXLANMTUV6",
        "FELIX_WIREGUARDMTU",
    ];
    // Not from the ConfigMap, or a container that restarts would take a change out of turn, and keep
    // it if the option is set back. The same goes for the CNI configuration.
    let mtu = manifests.pod_mtu.unwrap_or(0).to_string();
    variables.extend(tunnels.map(|name| env(name, &mtu)));
    if !has(Family::V4) {
        // A BGP router's ID is its IPv4 address, unless it is told otherwise.
        variables.extend([env("IP", "none"), env("CALICO_ROUTER_ID", "hash")]);
    }
    variables
}
