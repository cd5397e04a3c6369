//! The differences that are meant. `docs/conformance.md` has them too.

use calico_charm::calico::Release;

/// Fields that only the charm (`+`) or only upstream (`-`) has, under the reason for it.
pub struct Intended {
    pub reason: &'static str,
    pub applies: fn(Release, bool) -> bool,
    /// Each matches a part of a line of [`differences`], and `*` in it matches any text.
    pub fields: &'static [&'static str],
}

const ALWAYS: fn(Release, bool) -> bool = |_, _| true;

pub const ON_BOTH: &[Intended] = &[
    Intended {
        reason: "The charm marks what it owns, and what each pod was started with",
        applies: ALWAYS,
        fields: &[
            "+ *.metadata.labels.juju.io/",
            "+ *.metadata.labels.cdk-restart-on-ca-change = true",
            "+ *.metadata.annotations.calico.charm/",
        ],
    },
    Intended {
        reason: "Upstream leaves etcd's address and credentials to be filled in",
        applies: ALWAYS,
        fields: &[
            "ConfigMap/calico-config.data.etcd_",
            "+ Secret/calico-etcd-secrets.data.etcd-",
        ],
    },
    Intended {
        reason: "The charm supplies addresses and pools",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.nodeSelector.calico.charm/agent = daemonset",
            "+ DaemonSet/*.env[NO_DEFAULT_POOLS].value = true",
            "- DaemonSet/*.env[IP].value = autodetect",
            "- DaemonSet/*.env[CALICO_IPV*POOL_",
        ],
    },
    Intended {
        reason: "The leader replaces the pods",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.updateStrategy.type = OnDelete",
            "- DaemonSet/*.updateStrategy.",
        ],
    },
    Intended {
        reason: "LXD containers lack the BPF filesystem",
        applies: |_, bpf| !bpf,
        fields: &[
            "- DaemonSet/*.initContainers[*bpf*].",
            "- DaemonSet/*[bpffs].",
            "- DaemonSet/*.volumes[nodeproc].",
            "- DaemonSet/*.volumes[sys-fs].",
        ],
    },
    Intended {
        reason: "The init container may be pointed at the API server as the others may",
        applies: |_, bpf| bpf,
        fields: &["+ DaemonSet/*.initContainers[*bpf*].envFrom"],
    },
    Intended {
        reason: "IPv6, whose plain case is the plugin's default",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.env[FELIX_VXLANMTUV6].",
            "+ ConfigMap/*.ipam.assign_ipv4 = true",
            "+ ConfigMap/*.ipam.assign_ipv6 = false",
        ],
    },
    Intended {
        reason: "The charm writes the MTU into the CNI configuration itself",
        applies: ALWAYS,
        fields: &["- DaemonSet/*.initContainers[install-cni].env[CNI_MTU]."],
    },
    Intended {
        reason: "A container that restarts must not take a new MTU or CNI configuration out of turn",
        applies: ALWAYS,
        fields: &[
            "+ DaemonSet/*.env[FELIX_*MTU].value = 0",
            "- DaemonSet/*.env[FELIX_*MTU].valueFrom.configMapKeyRef.",
            "+ DaemonSet/*.env[CNI_NETWORK_CONFIG].value = ",
            "- DaemonSet/*.env[CNI_NETWORK_CONFIG].valueFrom.configMapKeyRef.",
        ],
    },
    Intended {
        reason: "One second is too little on a busy node",
        applies: ALWAYS,
        fields: &["+ Deployment/*.readinessProbe.timeoutSeconds = 10"],
    },
    Intended {
        reason: "Kubernetes ignores a pod template's name, and nothing selects the budget",
        applies: ALWAYS,
        fields: &[
            "- Deployment/*.template.metadata.name",
            "- PodDisruptionBudget/*.metadata.labels.k8s-app",
        ],
    },
    Intended {
        reason: "Upstream has these folders made from v3.27.4 and v3.28.1",
        applies: |release, _| release < Release::v3(27, 4) || release == Release::v3(28, 0),
        fields: &["+ DaemonSet/*.hostPath.type = DirectoryOrCreate"],
    },
    Intended {
        reason: "Upstream starts the load balancer controller without its rights until v3.30.3",
        applies: |release, _| (Release::v3(30, 0)..Release::v3(30, 3)).contains(&release),
        fields: &["+ ClusterRole/calico-kube-controllers may * /services"],
    },
    Intended {
        reason: "Upstream has both changes in that release alone",
        applies: |release, _| release == Release::v3(31, 7),
        fields: &[
            "ConfigMap/*.cniVersion = ",
            "- DaemonSet/*[sys-kernel-security].",
        ],
    },
];

pub const ON_ETCD: &[Intended] = &[];
pub const ON_KUBERNETES: &[Intended] = &[];
