//! The custom resources that Calico's releases use.

use serde_json::Value;

use crate::calico::Release;
use crate::calico::resource::set_in;
use crate::kubernetes::Kind;

pub const GROUP: &str = "crd.projectcalico.org";
/// Kubernetes' own policies for the whole cluster. Felix watches them, and fails without their CRDs.
pub const POLICY_GROUP: &str = "policy.networking.k8s.io";

pub struct CustomKind {
    pub kind: Kind,
    /// Whether etcd has it among the resources, under its plural. It has address data elsewhere.
    pub is_resource: bool,
    /// The series of Calico 3 that use it, from the first to the last.
    series: (u16, u16),
    /// The fields of `spec` whose types the CRD declares, as `NAME:TYPE`. A value of the wrong type
    /// would keep Calico from reading any resource of the kind.
    pub(super) fields: &'static str,
}

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        name,
        api_version: "crd.projectcalico.org/v1",
        plural,
        namespaced: false,
    }
}

pub const BLOCK: Kind = kind("IPAMBlock", "ipamblocks");
pub const AFFINITY: Kind = kind("BlockAffinity", "blockaffinities");
pub const HANDLE: Kind = kind("IPAMHandle", "ipamhandles");
pub const IPAM_CONFIG: Kind = kind("IPAMConfig", "ipamconfigs");

const fn other(kind: Kind, fields: &'static str) -> CustomKind {
    CustomKind {
        kind,
        is_resource: false,
        series: (27, u16::MAX),
        fields,
    }
}

const fn resource(name: &'static str, plural: &'static str, fields: &'static str) -> CustomKind {
    CustomKind {
        is_resource: true,
        ..other(kind(name, plural), fields)
    }
}

const fn policy(name: &'static str, plural: &'static str, api_version: &'static str) -> CustomKind {
    other(
        Kind {
            api_version,
            ..kind(name, plural)
        },
        "ingress:[object] egress:[object] subject:object",
    )
}

const RULES: &str =
    "order:number tier:string selector:string types:[string] ingress:[object] egress:[object]";
const ALPHA_1: &str = "policy.networking.k8s.io/v1alpha1";
const ALPHA_2: &str = "policy.networking.k8s.io/v1alpha2";

#[rustfmt::skip]
pub const KINDS: &[CustomKind] = &[
    resource("ClusterInformation", "clusterinformations", "datastoreReady:boolean calicoVersion:string clusterGUID:string clusterType:string"),
    resource("IPPool", "ippools", "cidr:string blockSize:integer ipipMode:string vxlanMode:string natOutgoing:boolean disabled:boolean \
        disableBGPExport:boolean nodeSelector:string allowedUses:[string] assignmentMode:string"),
    resource("IPReservation", "ipreservations", "reservedCIDRs:[string]"),
    resource("FelixConfiguration", "felixconfigurations", "bpfEnabled:boolean routeSyncDisabled:boolean iptablesBackend:string \
        ipipEnabled:boolean vxlanEnabled:boolean vxlanPort:integer vxlanVNI:integer wireguardEnabled:boolean wireguardEnabledV6:boolean \
        wireguardListeningPort:integer featureDetectOverride:string logSeverityScreen:string prometheusMetricsEnabled:boolean \
        prometheusMetricsHost:string prometheusMetricsPort:integer"),
    resource("BGPConfiguration", "bgpconfigurations", "asNumber:integer nodeToNodeMeshEnabled:boolean nodeMeshPassword:object \
        nodeMeshMaxRestartTime:string listenPort:integer serviceClusterIPs:[object] serviceExternalIPs:[object] serviceLoadBalancerIPs:[object]"),
    resource("BGPFilter", "bgpfilters", "exportV4:[object] importV4:[object] exportV6:[object] importV6:[object]"),
    resource("BGPPeer", "bgppeers", "node:string nodeSelector:string peerIP:string peerSelector:string asNumber:integer password:object filters:[string]"),
    resource("KubeControllersConfiguration", "kubecontrollersconfigurations", "healthChecks:string controllers:object prometheusMetricsPort:integer"),
    resource("CalicoNodeStatus", "caliconodestatuses", "node:string classes:[string] updatePeriodSeconds:integer"),
    resource("Tier", "tiers", "order:number defaultAction:string").since(29),
    resource("GlobalNetworkSet", "globalnetworksets", "nets:[string]"),
    resource("NetworkSet", "networksets", "nets:[string]").namespaced(),
    resource("GlobalNetworkPolicy", "globalnetworkpolicies", RULES),
    resource("NetworkPolicy", "networkpolicies", RULES).namespaced(),
    resource("StagedGlobalNetworkPolicy", "stagedglobalnetworkpolicies", RULES).since(30),
    resource("StagedNetworkPolicy", "stagednetworkpolicies", RULES).namespaced().since(30),
    resource("StagedKubernetesNetworkPolicy", "stagedkubernetesnetworkpolicies", "podSelector:object ingress:[object] egress:[object]").namespaced().since(30),
    resource("HostEndpoint", "hostendpoints", "node:string interfaceName:string expectedIPs:[string] profiles:[string] ports:[object]"),
    other(IPAM_CONFIG, "strictAffinity:boolean autoAllocateBlocks:boolean maxBlocksPerHost:integer"),
    other(AFFINITY, "node:string cidr:string state:string deleted:string"),
    other(BLOCK, "cidr:string affinity:string unallocated:[integer] attributes:[object] deleted:boolean"),
    other(HANDLE, "handleID:string block:object deleted:boolean"),
    policy("AdminNetworkPolicy", "adminnetworkpolicies", ALPHA_1).since(29).until(31),
    policy("BaselineAdminNetworkPolicy", "baselineadminnetworkpolicies", ALPHA_1).since(30).until(31),
    policy("ClusterNetworkPolicy", "clusternetworkpolicies", ALPHA_2).since(32),
];

/// From v3.32 Calico leaves these defaults to the CRDs: the kinds, the field and its value.
#[rustfmt::skip]
pub(super) const DEFAULTS: &[(&[&str], &str, &str)] = &[
    (&["GlobalNetworkPolicy", "NetworkPolicy", "StagedGlobalNetworkPolicy", "StagedNetworkPolicy"], "tier", "default"),
    (&["StagedGlobalNetworkPolicy", "StagedNetworkPolicy", "StagedKubernetesNetworkPolicy"], "stagedAction", "Set"),
    (&["Tier"], "defaultAction", "Deny"),
    (&["IPPool"], "assignmentMode", "Automatic"),
    (&["KubeControllersConfiguration"], "healthChecks", "Enabled"),
];

/// Upstream's CRDs fill in these as well. Calico's programs take the same for granted.
#[rustfmt::skip]
const OTHER_DEFAULTS: &[(&[&str], &str, &str)] = &[
    (&["BGPConfiguration"], "logSeverityScreen", "Info"),
    (&["BGPConfiguration"], "serviceLoadBalancerAggregation", "Enabled"),
    (&["BGPConfiguration"], "nodeMeshPassword.secretKeyRef.name", ""),
    (&["BGPPeer"], "password.secretKeyRef.name", ""),
    (&["FelixConfiguration"], "nftablesMode", "Auto"),
    (&["KubeControllersConfiguration"], "controllers.loadBalancer.assignIPs", "AllServices"),
    (&["KubeControllersConfiguration"], "controllers.policyMigration.enabled", "Enabled"),
];

impl CustomKind {
    const fn namespaced(mut self) -> Self {
        self.kind.namespaced = true;
        self
    }

    const fn since(mut self, series: u16) -> Self {
        self.series.0 = series;
        self
    }

    const fn until(mut self, series: u16) -> Self {
        self.series.1 = series;
        self
    }

    pub fn of(kind: Kind) -> Option<&'static Self> {
        KINDS.iter().find(|known| known.kind == kind)
    }

    pub fn in_key(plural: &str) -> Option<&'static Self> {
        KINDS
            .iter()
            .find(|known| known.is_resource && known.kind.plural == plural)
    }

    pub fn group(&self) -> &'static str {
        self.kind.api_version.split('/').next().unwrap_or_default()
    }

    /// The name of its CRD.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.kind.plural, self.group())
    }

    pub fn is_used_by(&self, release: Release) -> bool {
        (self.series.0..=self.series.1).contains(&release.minor)
    }

    /// Whether this release or an earlier one uses it.
    pub fn is_known_to(&self, release: Release) -> bool {
        self.series.0 <= release.minor
    }

    /// Whether a cluster on the Kubernetes datastore has it, whatever its release.
    pub fn is_universal(&self) -> bool {
        self.is_used_by(Release::FIRST_ON_KUBERNETES)
    }

    /// Takes out of a `spec` what a CRD may have filled in.
    pub(super) fn drop_defaults(&self, spec: &mut Value) {
        for (kinds, path, default) in DEFAULTS.iter().chain(OTHER_DEFAULTS) {
            let path = Vec::from_iter(path.split('.'));
            let found = || path.iter().fold(&*spec, |value, name| &value[name]);
            if kinds.contains(&self.kind.name) && found() == default {
                set_in(spec, &path, Value::Null);
            }
        }
    }
}
