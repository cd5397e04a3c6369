//! The fields of Calico's resources that the charm reads or writes, each with its type.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Value, json};

use super::network::{AllowedUse, TunnelMode};

#[derive(Clone, Copy)]
pub struct Field<T> {
    /// Dotted, from `spec` down.
    pub path: &'static str,
    value: PhantomData<T>,
}

impl<T> Field<T> {
    pub const fn new(path: &'static str) -> Self {
        Self {
            path,
            value: PhantomData,
        }
    }
}

impl<T: Serialize> Field<T> {
    /// An entry for `Resource::manage`. `None` leaves the field out.
    pub fn is(&self, value: Option<T>) -> (String, Value) {
        (self.path.into(), json!(value))
    }
}

// ClusterInformation
pub const DATASTORE_READY: Field<bool> = Field::new("datastoreReady");
pub const CLUSTER_GUID: Field<String> = Field::new("clusterGUID");
pub const CLUSTER_TYPE: Field<String> = Field::new("clusterType");
pub const CALICO_VERSION: Field<String> = Field::new("calicoVersion");

// IPPool
pub const CIDR: Field<IpNet> = Field::new("cidr");
pub const BLOCK_SIZE: Field<u8> = Field::new("blockSize");
pub const IPIP_MODE: Field<TunnelMode> = Field::new("ipipMode");
pub const VXLAN_MODE: Field<TunnelMode> = Field::new("vxlanMode");
pub const NAT_OUTGOING: Field<bool> = Field::new("natOutgoing");
pub const DISABLED: Field<bool> = Field::new("disabled");
pub const DISABLE_BGP_EXPORT: Field<bool> = Field::new("disableBGPExport");
pub const ALLOWED_USES: Field<BTreeSet<AllowedUse>> = Field::new("allowedUses");
pub const ASSIGNMENT_MODE: Field<String> = Field::new("assignmentMode");
/// A BGPPeer has this field too.
pub const NODE_SELECTOR: Field<String> = Field::new("nodeSelector");

// Node. An address may have a prefix length or not.
pub const NODE_BGP: Field<Value> = Field::new("bgp");
pub const NODE_IPV4: Field<String> = Field::new("bgp.ipv4Address");
pub const NODE_IPV6: Field<String> = Field::new("bgp.ipv6Address");
pub const NODE_AS_NUMBER: Field<u32> = Field::new("bgp.asNumber");
pub const NODE_CLUSTER_ID: Field<Ipv4Addr> = Field::new("bgp.routeReflectorClusterID");
pub const NODE_IPIP_ADDRESS: Field<Ipv4Addr> = Field::new("bgp.ipv4IPIPTunnelAddr");
pub const NODE_WIREGUARD_ADDRESS: Field<IpAddr> = Field::new("wireguard.interfaceIPv4Address");
pub const NODE_WIREGUARD_ADDRESS_V6: Field<IpAddr> = Field::new("wireguard.interfaceIPv6Address");
pub const NODE_VXLAN_ADDRESS: Field<Ipv4Addr> = Field::new("ipv4VXLANTunnelAddr");
pub const NODE_VXLAN_ADDRESS_V6: Field<Ipv6Addr> = Field::new("ipv6VXLANTunnelAddr");
pub const ORCHESTRATOR_REFS: Field<Vec<Value>> = Field::new("orchRefs");

// BGPConfiguration
/// A BGPPeer has this field too.
pub const AS_NUMBER: Field<u32> = Field::new("asNumber");
pub const MESH_ENABLED: Field<bool> = Field::new("nodeToNodeMeshEnabled");
pub const MESH_PASSWORD: Field<Value> = Field::new("nodeMeshPassword");
pub const MESH_MAX_RESTART_TIME: Field<String> = Field::new("nodeMeshMaxRestartTime");
pub const SERVICE_CLUSTER_IPS: Field<Vec<Value>> = Field::new("serviceClusterIPs");
pub const SERVICE_EXTERNAL_IPS: Field<Vec<Value>> = Field::new("serviceExternalIPs");
pub const SERVICE_LOAD_BALANCER_IPS: Field<Vec<Value>> = Field::new("serviceLoadBalancerIPs");
pub const PREFIX_ADVERTISEMENTS: Field<Vec<Value>> = Field::new("prefixAdvertisements");

// BGPPeer
pub const PEER_NODE: Field<String> = Field::new("node");
/// An address, which may have a port.
pub const PEER_IP: Field<String> = Field::new("peerIP");
pub const PEER_SELECTOR: Field<String> = Field::new("peerSelector");
pub const PEER_PASSWORD: Field<Value> = Field::new("password");
pub const PEER_FILTERS: Field<Vec<String>> = Field::new("filters");
pub const KEEP_NEXT_HOP: Field<bool> = Field::new("keepOriginalNextHop");

// KubeControllersConfiguration
pub const ASSIGN_IPS: Field<String> = Field::new("controllers.loadBalancer.assignIPs");

// FelixConfiguration
pub const BPF_ENABLED: Field<bool> = Field::new("bpfEnabled");
pub const ROUTE_SYNC_DISABLED: Field<bool> = Field::new("routeSyncDisabled");
pub const BPF_CLEANS_UP_KUBE_PROXY: Field<bool> = Field::new("bpfKubeProxyIptablesCleanupEnabled");
pub const IPTABLES_BACKEND: Field<String> = Field::new("iptablesBackend");
pub const IPIP_ENABLED: Field<bool> = Field::new("ipipEnabled");
pub const VXLAN_ENABLED: Field<bool> = Field::new("vxlanEnabled");
pub const VXLAN_PORT: Field<u16> = Field::new("vxlanPort");
pub const IP_FORWARDING: Field<String> = Field::new("ipForwarding");
pub const WIREGUARD_PORT: Field<u16> = Field::new("wireguardListeningPort");
pub const WIREGUARD_PORT_V6: Field<u16> = Field::new("wireguardListeningPortV6");
pub const WIREGUARD_MTU_V6: Field<u32> = Field::new("wireguardMTUV6");
pub const WIREGUARD_ENABLED: Field<bool> = Field::new("wireguardEnabled");
pub const WIREGUARD_ENABLED_V6: Field<bool> = Field::new("wireguardEnabledV6");
pub const WIREGUARD_DEVICE: Field<String> = Field::new("wireguardInterfaceName");
pub const WIREGUARD_DEVICE_V6: Field<String> = Field::new("wireguardInterfaceNameV6");
pub const WIREGUARD_RULE_PRIORITY: Field<u32> = Field::new("wireguardRoutingRulePriority");
pub const NFTABLES_MODE: Field<String> = Field::new("nftablesMode");
pub const FEATURE_OVERRIDES: Field<String> = Field::new("featureDetectOverride");
pub const METRICS_ENABLED: Field<bool> = Field::new("prometheusMetricsEnabled");
pub const METRICS_HOST: Field<String> = Field::new("prometheusMetricsHost");
pub const METRICS_PORT: Field<u16> = Field::new("prometheusMetricsPort");
