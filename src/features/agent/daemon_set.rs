//! The DaemonSet that runs calico-node and installs the CNI plugin.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy};
use k8s_openapi::api::core::v1::{
    Container, EnvVar, HostPathVolumeSource, Lifecycle, LifecycleHandler, PodSpec,
    ResourceRequirements, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::description::{Description, PROGRAM, bird_probe};
use super::permissions::permissions;
use crate::calico::cni;
use crate::calico::manifests::pod::{self, env, env_from_config};
use crate::calico::manifests::{AGENT, Manifests, settings, text_map};
use crate::calico::stage::AgentForm;
use crate::datastore::DatastoreType;
use crate::features::typha;
use crate::kubernetes::Object;
use crate::paths::{CNI_BIN_DIR, CNI_CONFIG_DIR};
use crate::reactive::Digest;
use crate::words::texts;

/// A unit puts this label on its Kubernetes node once the agent's pod may start there.
pub const NODE_LABEL: &str = "calico.charm/agent";
pub const NODE_LABEL_VALUE: &str = "daemonset";
/// On an agent's pod: the digest of the etcd credentials that it was made for.
pub const CREDENTIALS_ANNOTATION: &str = "calico.charm/etcd";
/// On an agent's pod that uses the Kubernetes datastore.
pub const DATASTORE_ANNOTATION: &str = "calico.charm/datastore";
/// In the environment of the CNI installer: the template of its configuration.
pub const CNI_TEMPLATE: &str = "CNI_NETWORK_CONFIG";

/// A path of the node that a container mounts.
#[derive(Clone, Copy)]
struct HostPath {
    volume: &'static str,
    path: &'static str,
    /// What the kubelet checks or creates. `None` leaves it to the runtime.
    kind: Option<&'static str>,
}

const fn host(volume: &'static str, path: &'static str, kind: Option<&'static str>) -> HostPath {
    HostPath { volume, path, kind }
}

const FOLDER: Option<&str> = Some("DirectoryOrCreate");
const CNI_BIN: HostPath = host("cni-bin-dir", CNI_BIN_DIR, FOLDER);
const CNI_CONFIG: HostPath = host("cni-net-dir", CNI_CONFIG_DIR, None);
const CNI_LOG: HostPath = host("cni-log-dir", "/var/log/calico/cni", None);
const MODULES: HostPath = host("lib-modules", "/lib/modules", None);
const POLICY_SYNC: HostPath = host("policysync", "/var/run/nodeagent", FOLDER);
const RUN: HostPath = host("var-run-calico", "/var/run/calico", FOLDER);
const STATE: HostPath = host("var-lib-calico", "/var/lib/calico", FOLDER);
const XTABLES_LOCK: HostPath = host("xtables-lock", "/run/xtables.lock", Some("FileOrCreate"));
const BPF_FS: HostPath = host("bpffs", "/sys/fs/bpf", Some("Directory"));
const PROC: HostPath = host("nodeproc", "/proc", None);
const SYS_FS: HostPath = host("sys-fs", "/sys/fs/", FOLDER);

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

/// What only some clusters' agents have.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// The BPF filesystem, which LXD containers lack.
    pub bpf: bool,
    pub typha: bool,
}

/// The DaemonSet comes last, after all that it needs.
pub fn objects(manifests: &Manifests<'_>, extras: Extras) -> Vec<Object> {
    match manifests.agent_form {
        AgentForm::DaemonSet => {
            [permissions(manifests), vec![daemon_set(manifests, extras)]].concat()
        }
        AgentForm::Service => Vec::new(),
    }
}

fn daemon_set(manifests: &Manifests<'_>, extras: Extras) -> Object {
    let Extras { bpf, typha } = extras;
    let mut paths = vec![CNI_BIN, CNI_CONFIG, CNI_LOG, MODULES];
    paths.extend([POLICY_SYNC, RUN, STATE, XTABLES_LOCK]);
    let mut init_containers = vec![cni_installer(manifests)];
    if bpf {
        paths.extend([BPF_FS, PROC, SYS_FS]);
        init_containers.push(bpf_mounter(manifests));
    }
    let mut volumes = Vec::from_iter(paths.into_iter().map(HostPath::to_volume));
    volumes.extend(manifests.agents_etcd().map(|_| pod::etcd_volume(0o400)));
    volumes.extend(typha.then(typha::client_volume));
    let spec = PodSpec {
        init_containers: Some(init_containers),
        containers: vec![agent(manifests, extras)],
        node_selector: Some(text_map([(NODE_LABEL, NODE_LABEL_VALUE)])),
        priority_class_name: Some("system-node-critical".into()),
        // Routes outlive the agent only while BGP's graceful restart lasts.
        termination_grace_period_seconds: Some(0),
        tolerations: Some(pod::on_every_node()),
        volumes: Some(volumes),
        ..PodSpec::default()
    };
    let (consumed, mut notes) = match manifests.agents_etcd() {
        Some(etcd) => (
            Digest::of(&(settings::data(manifests), settings::credentials(etcd))),
            text_map([(CREDENTIALS_ANNOTATION, etcd.digest().as_str())]),
        ),
        // Whatever else these pods are told is in their template.
        None => (
            Digest::of(&()),
            text_map([(DATASTORE_ANNOTATION, "kubernetes")]),
        ),
    };
    notes.extend(typha.then(|| (typha::CLIENT_ANNOTATION.into(), "true".into())));
    let mut template = pod::template(manifests, AGENT, &consumed, spec);
    let annotations = &mut template.metadata.get_or_insert_default().annotations;
    annotations.get_or_insert_default().extend(notes);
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
    Container {
        env_from: Some(pod::api_endpoint()),
        security_context: Some(SecurityContext {
            privileged: Some(true),
            ..SecurityContext::default()
        }),
        ..pod::container(name, image)
    }
}

fn cni_installer(manifests: &Manifests<'_>) -> Container {
    let mut variables = vec![
        env("CNI_CONF_NAME", cni::conf_file(manifests.networking)),
        // Not through the ConfigMap, or a container that restarts would take a change out of turn.
        env(CNI_TEMPLATE, &settings::cni_template(manifests)),
    ];
    let mut mounts = vec![CNI_BIN.under_host(), CNI_CONFIG.under_host()];
    if manifests.agents_etcd().is_some() {
        variables.push(env_from_config("ETCD_ENDPOINTS", "etcd_endpoints"));
        mounts.push(pod::etcd_mount());
    }
    if manifests.has_kubernetes_names {
        variables.push(pod::env_of_node_name("KUBERNETES_NODE_NAME"));
    }
    variables.push(env("SLEEP", "false"));
    Container {
        command: Some(texts(["/opt/cni/bin/install"])),
        env: Some(variables),
        volume_mounts: Some(mounts),
        ..privileged("install-cni", &manifests.images.cni)
    }
}

fn bpf_mounter(manifests: &Manifests<'_>) -> Container {
    let shared = |path: HostPath| VolumeMount {
        mount_propagation: Some("Bidirectional".into()),
        ..path.in_place()
    };
    let name = match manifests.at_least(31, 0) {
        true => "ebpf-bootstrap",
        false => "mount-bpffs",
    };
    Container {
        command: Some(texts(["calico-node", "-init", "-best-effort"])),
        volume_mounts: Some(vec![
            shared(SYS_FS),
            shared(RUN),
            read_only(PROC.at("/nodeproc")),
        ]),
        ..privileged(name, &manifests.images.node)
    }
}

fn agent(manifests: &Manifests<'_>, Extras { bpf, typha }: Extras) -> Container {
    let mut mounts = vec![CNI_CONFIG.under_host()];
    mounts.extend(manifests.agents_etcd().map(|_| pod::etcd_mount()));
    mounts.extend(typha.then(typha::client_mount));
    mounts.extend([POLICY_SYNC, RUN, STATE, XTABLES_LOCK].map(HostPath::in_place));
    mounts.extend([CNI_LOG, MODULES].map(HostPath::in_place).map(read_only));
    mounts.extend(bpf.then(|| BPF_FS.in_place()));
    let [live, ready] = ["live", "ready"].map(|question| bird_probe(&manifests.routed, question));
    let shutdown = LifecycleHandler {
        exec: pod::exec(&[PROGRAM, "-shutdown"]),
        ..LifecycleHandler::default()
    };
    Container {
        env: Some(agent_env(manifests, typha)),
        lifecycle: Some(Lifecycle {
            pre_stop: Some(shutdown),
            ..Lifecycle::default()
        }),
        liveness_probe: Some(pod::liveness(&[PROGRAM, "-felix-live", &live])),
        readiness_probe: Some(pod::readiness(&[PROGRAM, "-felix-ready", &ready])),
        resources: Some(ResourceRequirements {
            requests: Some(BTreeMap::from([("cpu".into(), Quantity("250m".into()))])),
            ..ResourceRequirements::default()
        }),
        volume_mounts: Some(mounts),
        ..privileged(AGENT, &manifests.images.node)
    }
}

fn agent_env(manifests: &Manifests<'_>, typha: bool) -> Vec<EnvVar> {
    let mut variables = pod::datastore_env(manifests.datastore);
    variables.push(match manifests.datastore {
        DatastoreType::Etcd => pod::env_of_node_name("CALICO_K8S_NODE_REF"),
        DatastoreType::Kubernetes => env("WAIT_FOR_DATASTORE", "true"),
    });
    variables.extend(
        manifests
            .has_kubernetes_names
            .then(|| pod::env_of_node_name("NODENAME")),
    );
    variables.extend(typha.then(typha::client_env).unwrap_or_default());
    variables.extend([
        env_from_config("CALICO_NETWORKING_BACKEND", "calico_backend"),
        env("CALICO_DISABLE_FILE_LOGGING", "true"),
    ]);
    let description = Description {
        form: AgentForm::DaemonSet,
        networking: manifests.networking,
        routed: &manifests.routed,
        mtu: manifests.pod_mtu,
    };
    let shared = description.env(Vec::new());
    variables.extend(shared.iter().map(|(name, value)| env(name, value)));
    variables
}
