//! What each release of Calico can do, from upstream's source. None of it has been taken out again.

use super::Release;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[rustfmt::skip]
pub enum Capability {
    #[strum(to_string = "VXLAN")] Vxlan,
    #[strum(to_string = "IPv6 without IPv4")] OnlyIpv6,
    #[strum(to_string = "VXLAN across subnets only")] VxlanCrossSubnet,
    #[strum(to_string = "advertising services' cluster and external IPs")] ServiceIps,
    #[strum(to_string = "running where `rp_filter` is 2")] LooseRpf,
    #[strum(to_string = "a port for a BGP peer")] PeerPort,
    #[strum(to_string = "BGP communities")] Communities,
    #[strum(to_string = "keeping the original next hop")] KeepNextHop,
    #[strum(to_string = "WireGuard with an MTU to match")] WireGuard,
    #[strum(to_string = "advertising load balancers' IPs")] LoadBalancerIps,
    #[strum(to_string = "turning VXLAN's checksum offload off")] ChecksumOverride,
    #[strum(to_string = "keeping a pool out of BGP")] DisableBgpExport,
    #[strum(to_string = "a pool's allowed uses")] AllowedUses,
    #[strum(to_string = "VXLAN over IPv6")] VxlanOverIpv6,
    #[strum(to_string = "telling from the pools which tunnels are needed")] TunnelsFromPools,
    #[strum(to_string = "WireGuard for IPv6")] WireGuardV6,
    #[strum(to_string = "following the kubelet's iptables backend")] KubeletsBackend,
    #[strum(to_string = "a BGP filter")] BgpFilter,
    #[strum(to_string = "a BGP filter by source or interface")] FilterBySource,
    #[strum(to_string = "a BGP filter by prefix length")] FilterByLength,
    #[strum(to_string = "the nftables dataplane")] Nftables,
    #[strum(to_string = "a pool for load balancers")] LoadBalancerPool,
    #[strum(to_string = "clearing its own rules after a change to or from nftables")] ClearsOtherDataplane,
    #[strum(to_string = "renaming stored policies")] PolicyMigration,
}

impl Capability {
    /// The first release that has it.
    pub fn since(self) -> Release {
        use Capability::*;
        let (minor, patch) = match self {
            Vxlan | OnlyIpv6 => (7, 0),
            VxlanCrossSubnet => (9, 0),
            ServiceIps => (10, 0),
            LooseRpf => (12, 0),
            PeerPort | Communities | KeepNextHop => (16, 0),
            WireGuard => (17, 0),
            LoadBalancerIps => (18, 0),
            ChecksumOverride => (19, 2),
            DisableBgpExport | AllowedUses => (21, 0),
            VxlanOverIpv6 | TunnelsFromPools => (23, 0),
            WireGuardV6 => (24, 0),
            KubeletsBackend => (25, 2),
            BgpFilter => (26, 0),
            FilterBySource => (27, 0),
            FilterByLength | Nftables => (29, 0),
            LoadBalancerPool => (30, 0),
            ClearsOtherDataplane => (31, 0),
            PolicyMigration => (32, 0),
        };
        Release::v3(minor, patch)
    }
}

/// Felix's settings, and as `NAME: VALUE` the choices that came later than their setting. Those
/// that every supported release has are left out.
#[rustfmt::skip]
const FELIX: &[(Release, &[&str])] = &[
    (Release::v3(7, 0), &["genericXDPEnabled", "vxlanPort", "vxlanVNI", "xdpEnabled"]),
    (Release::v3(8, 0), &["natOutgoingAddress"]),
    (Release::v3(8, 1), &["iptablesBackend"]),
    (Release::v3(9, 0), &[
        "deviceRouteProtocol", "deviceRouteSourceAddress", "prometheusMetricsHost", "removeExternalRoutes",
    ]),
    (Release::v3(13, 0), &[
        "bpfDataIfacePattern", "bpfEnabled", "bpfExternalServiceMode", "bpfKubeProxyIptablesCleanupEnabled",
        "bpfKubeProxyMinSyncPeriod", "bpfLogLevel", "xdpRefreshInterval",
    ]),
    (Release::v3(14, 0), &[
        "bpfDisableUnprivileged", "wireguardEnabled", "wireguardListeningPort", "wireguardRoutingRulePriority",
    ]),
    (Release::v3(16, 0), &["awsSrcDstCheck", "interfaceRefreshInterval"]),
    (Release::v3(17, 0), &[
        "allowIPIPPacketsFromWorkloads", "allowVXLANPacketsFromWorkloads", "mtuIfacePattern", "serviceLoopPrevention",
    ]),
    (Release::v3(20, 0), &["prometheusWireGuardMetricsEnabled", "wireguardHostEncryptionEnabled"]),
    (Release::v3(23, 0), &[
        "bpfEnforceRPF", "bpfMapSizeConntrack", "bpfMapSizeIPSets", "bpfMapSizeRoute", "floatingIPs", "wireguardKeepAlive",
    ]),
    (Release::v3(24, 0), &[
        "bpfPolicyDebugEnabled", "routeSyncDisabled", "wireguardEnabledV6", "wireguardListeningPortV6", "workloadSourceSpoofing",
    ]),
    (Release::v3(25, 0), &["bpfEnforceRPF: Loose", "iptablesBackend: Auto"]),
    (Release::v3(26, 0), &["iptablesFilterDenyAction"]),
    (Release::v3(27, 0), &["bpfConnectTimeLoadBalancing", "bpfHostNetworkedNATWithoutCTLB"]),
    (Release::v3(29, 0), &[
        "goGCThreshold", "goMaxProcs", "goMemoryLimitMB", "ipForwarding", "nftablesFilterAllowAction",
        "nftablesFilterDenyAction", "nftablesMangleAllowAction", "nftablesMode", "nftablesRefreshInterval",
    ]),
    (Release::v3(29, 1), &["wireguardThreadingEnabled"]),
    (Release::v3(31, 0), &["natOutgoingExclusions"]),
    (Release::v3(32, 0), &["nftablesMode: Auto"]),
];

/// Something that an option asks of Calico.
pub struct Need {
    pub option: &'static str,
    pub what: String,
    pub since: Release,
}

impl Need {
    pub fn of(option: &'static str, capability: Capability) -> Self {
        Self {
            option,
            what: capability.to_string(),
            since: capability.since(),
        }
    }

    /// `None` if every release has this setting with this value.
    pub fn of_felix(name: &str, value: &serde_json::Value) -> Option<Self> {
        let choice = format!("{name}: {}", value.as_str().unwrap_or_default());
        FELIX.iter().rev().find_map(|(since, entries)| {
            let what = entries
                .iter()
                .find(|entry| **entry == name || **entry == choice)?;
            Some(Self {
                option: "felix-settings",
                what: what.to_string(),
                since: *since,
            })
        })
    }
}

impl Release {
    pub fn has(self, capability: Capability) -> bool {
        self >= capability.since()
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_reference_has_the_table_as_it_is() {
        let settings =
            |(since, names): &(Release, &[&str])| (*since, format!("`{}`", names.join("`, `")));
        let mut rows =
            Vec::from_iter(Capability::iter().map(|each| (each.since(), each.to_string())));
        rows.extend(FELIX.iter().map(settings));
        rows.sort_by_key(|(since, _)| *since);
        let rows = String::from_iter(
            rows.iter()
                .map(|(since, what)| format!("| {since} | {what} |\n")),
        );
        assert!(
            include_str!("../../docs/options.md").contains(&format!("---|\n{rows}\n")),
            "the table should be:\n{rows}"
        );
    }
}
