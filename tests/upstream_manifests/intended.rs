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
        reason: "Upstream has both changes in that release alone",
        applies: |release, _| release == Release::v3(31, 7),
        fields: &[
            "ConfigMap/*.cniVersion = ",
            "- DaemonSet/*[sys-kernel-security].",
        ],
    },
];

pub const ON_ETCD: &[Intended] = &[
    Intended {
        reason: "Upstream leaves etcd's address and credentials to be filled in",
        applies: ALWAYS,
        fields: &[
            "ConfigMap/calico-config.data.etcd_",
            "+ Secret/calico-etcd-secrets.data.etcd-",
        ],
    },
    Intended {
        reason: "Upstream starts the load balancer controller without its rights until v3.30.3",
        applies: |release, _| (Release::v3(30, 0)..Release::v3(30, 3)).contains(&release),
        fields: &["+ ClusterRole/calico-kube-controllers may * /services"],
    },
];

pub const ON_KUBERNETES: &[Intended] = &[
    Intended {
        reason: "Typha has mutual TLS",
        applies: ALWAYS,
        fields: &[
            "+ *[typha-certs].",
            "+ *.env[*TYPHA*FILE].value = /typha-certs/",
            "+ *.env[*TYPHA*CN].value = typha-",
        ],
    },
    Intended {
        reason: "A container that restarts must not turn to Typha out of turn",
        applies: ALWAYS,
        fields: &[
            "DaemonSet/*.env[FELIX_TYPHAK8SSERVICENAME].value",
            "- ConfigMap/*.typha_service_name",
        ],
    },
    Intended {
        reason: "Typha leaves a node that is down",
        applies: ALWAYS,
        fields: &["- Deployment/calico-typha.*.tolerations has .effect = NoExecute"],
    },
    Intended {
        reason: "Typha's budget tells an autoscaler as much, and nothing selects its Service",
        applies: ALWAYS,
        fields: &[
            "- Deployment/calico-typha.*/safe-to-evict",
            "- Service/calico-typha.metadata.labels.k8s-app",
        ],
    },
    Intended {
        reason: "The controller runs on the host's network, as on etcd, so it needs no address",
        applies: ALWAYS,
        fields: &["+ Deployment/calico-kube-controllers.*.hostNetwork = true"],
    },
    Intended {
        reason: "No cluster of the charm's has had host-local addresses",
        applies: ALWAYS,
        fields: &[
            "- DaemonSet/*.initContainers[upgrade-ipam].",
            "- DaemonSet/*.volumes[host-local-net-dir].",
        ],
    },
    Intended {
        reason: "The CRDs are the charm's own, and leave to the API server what it works out",
        applies: ALWAYS,
        fields: &[
            "- CustomResourceDefinition/*.metadata.annotations.",
            "- CustomResourceDefinition/*.spec.names.listKind",
            "- CustomResourceDefinition/*.spec.names.singular",
            "- CustomResourceDefinition/*.spec.preserveUnknownFields = false",
        ],
    },
    Intended {
        reason: "The API server writes a CRD's status",
        applies: ALWAYS,
        fields: &["- CustomResourceDefinition/*.status.acceptedNames."],
    },
    Intended {
        reason: "The CRDs of Kubernetes' own policies stand in for that project's",
        applies: |release, _| release >= Release::v3(29, 0),
        fields: &[
            "+ CustomResourceDefinition/*.k8s.io.*.api-approved.kubernetes.io = unapproved",
            "- CustomResourceDefinition/*.k8s.io.spec.names.shortNames",
            "- CustomResourceDefinition/*.k8s.io.*.additionalPrinterColumns",
        ],
    },
    Intended {
        reason: "The agent and the controller read more, so that few rights depend on the release",
        applies: ALWAYS,
        fields: &[
            "+ ClusterRole/calico-node may get crd.",
            "+ ClusterRole/calico-node may list ",
            "+ ClusterRole/calico-node may watch ",
            "+ ClusterRole/calico-kube-controllers may get ",
            "+ ClusterRole/calico-kube-controllers may watch ",
        ],
    },
    Intended {
        reason: "Upstream's controller lists these in later releases",
        applies: |release, _| release < Release::v3(31, 0) || release == Release::v3(32, 0),
        fields: &["+ ClusterRole/calico-kube-controllers may list "],
    },
    Intended {
        reason: "Upstream's controller writes these from v3.30",
        applies: |release, _| release < Release::v3(30, 0),
        fields: &["+ ClusterRole/calico-kube-controllers may * crd.projectcalico.org/ipamconfigs"],
    },
    Intended {
        reason: "Upstream's controller writes tiers from v3.29.0",
        applies: |release, _| release < Release::v3(29, 0),
        fields: &["+ ClusterRole/calico-kube-controllers may * crd.projectcalico.org/tiers"],
    },
    Intended {
        reason: "Upstream's agent creates tiers from v3.29.1",
        applies: |release, _| release < Release::v3(29, 1),
        fields: &["+ ClusterRole/calico-node may create crd.projectcalico.org/tiers"],
    },
    Intended {
        reason: "The plugin changes nothing but addresses",
        applies: ALWAYS,
        fields: &[
            "- ClusterRole/calico-cni-plugin may * crd.projectcalico.org/ipamconfigs ",
            "- ClusterRole/calico-cni-plugin may create crd.",
            "- ClusterRole/calico-cni-plugin may update crd.",
            "- ClusterRole/calico-cni-plugin may delete crd.",
        ],
    },
    Intended {
        reason: "The charm does not use the CRDs of the group projectcalico.org, or migrate to them",
        applies: |release, _| release >= Release::v3(32, 0),
        fields: &[
            "- ClusterRole/* projectcalico.org/",
            "- ClusterRole/* crd.projectcalico.org/ipamconfigurations",
            "- ClusterRole/calico-kube-controllers may * migration.projectcalico.org/",
            "- ClusterRole/calico-kube-controllers may * apiregistration.k8s.io/apiservices",
            "- ClusterRole/calico-kube-controllers may delete apiextensions.k8s.io/",
            "- ClusterRole/calico-kube-controllers may * crd.projectcalico.org/ALL ",
        ],
    },
];
