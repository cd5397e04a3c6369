//! Felix settings that are passed through. One bad value makes Felix ignore them all, so only
//! those that the charm can check are let through.

use std::ops::RangeInclusive;

use regex::Regex;
use serde_json::{Value, json};

use super::text::{self, fold, quote};
use super::yaml::{self, Node};
use crate::calico::Release;
use crate::calico::resource::Fields;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FelixSettings(pub Fields);

#[derive(Clone)]
enum Type {
    Switch,
    Number(RangeInclusive<i64>),
    Duration,
    OneOf(&'static [&'static str]),
    Address,
    Ranges,
    Pattern,
    /// Text that matches this.
    Text(&'static str),
}

const PORT: Type = Type::Number(1..=65535);
const COUNT: Type = Type::Number(1..=i32::MAX as i64);
const ENABLED: Type = Type::OneOf(&["Enabled", "Disabled"]);
const SEVERITY: Type = Type::OneOf(&["Debug", "Info", "Warning", "Error", "Fatal"]);
const ALLOW: Type = Type::OneOf(&["Accept", "Return"]);
const DENY: Type = Type::OneOf(&["Drop", "Reject"]);

/// By type: the minor release of Calico 3 from which the charm passes them, and their names.
#[rustfmt::skip]
const SETTINGS: &[(Type, u16, &[&str])] = &[
    (Type::Switch, 0, &[
        "disableConntrackInvalidCheck", "prometheusGoMetricsEnabled", "prometheusMetricsEnabled",
        "prometheusProcessMetricsEnabled", "usageReportingEnabled",
    ]),
    (Type::Switch, 22, &[
        "allowIPIPPacketsFromWorkloads", "allowVXLANPacketsFromWorkloads", "bpfDisableUnprivileged",
        "bpfEnabled", "bpfKubeProxyIptablesCleanupEnabled", "genericXDPEnabled",
        "prometheusWireGuardMetricsEnabled", "removeExternalRoutes", "wireguardEnabled",
        "wireguardHostEncryptionEnabled", "xdpEnabled",
    ]),
    (Type::Switch, 24, &["bpfPolicyDebugEnabled", "routeSyncDisabled", "wireguardEnabledV6"]),
    (Type::Switch, 30, &["wireguardThreadingEnabled"]),
    (PORT, 0, &["prometheusMetricsPort"]),
    (PORT, 22, &["healthPort", "vxlanPort", "wireguardListeningPort"]),
    (PORT, 24, &["wireguardListeningPortV6"]),
    (COUNT, 0, &["maxIpsetSize"]),
    (COUNT, 23, &["bpfMapSizeConntrack", "bpfMapSizeIPSets", "bpfMapSizeRoute"]),
    (Type::Number(1..=0xff_ffff), 22, &["vxlanVNI"]),
    (Type::Number(1..=32765), 22, &["wireguardRoutingRulePriority"]),
    (Type::Number(0..=255), 22, &["deviceRouteProtocol"]),
    (Type::Number(0xff..=0xffff_ffff), 0, &["iptablesMarkMask"]),
    (Type::Number(-1..=i32::MAX as i64), 29, &["goGCThreshold", "goMaxProcs", "goMemoryLimitMB"]),
    (Type::Duration, 0, &[
        "ipsetsRefreshInterval", "iptablesPostWriteCheckInterval", "iptablesRefreshInterval",
        "netlinkTimeout", "reportingInterval", "routeRefreshInterval",
    ]),
    (Type::Duration, 22, &["bpfKubeProxyMinSyncPeriod", "interfaceRefreshInterval", "xdpRefreshInterval"]),
    (Type::Duration, 23, &["wireguardKeepAlive"]),
    (Type::Duration, 29, &["nftablesRefreshInterval"]),
    (SEVERITY, 0, &["logSeverityFile", "logSeverityScreen", "logSeveritySys"]),
    (ALLOW, 0, &["iptablesFilterAllowAction", "iptablesMangleAllowAction"]),
    (ALLOW, 29, &["nftablesFilterAllowAction", "nftablesMangleAllowAction"]),
    (DENY, 26, &["iptablesFilterDenyAction"]),
    (DENY, 29, &["nftablesFilterDenyAction"]),
    (ENABLED, 23, &["floatingIPs"]),
    (ENABLED, 27, &["bpfHostNetworkedNATWithoutCTLB"]),
    (ENABLED, 29, &["ipForwarding", "nftablesMode"]),
    (Type::OneOf(&["Insert", "Append"]), 0, &["chainInsertMode"]),
    (Type::OneOf(&["Legacy", "NFT"]), 0, &["iptablesBackend"]),
    (Type::OneOf(&["DoNothing", "Enable", "Disable"]), 22, &["awsSrcDstCheck"]),
    (Type::OneOf(&["Tunnel", "DSR"]), 22, &["bpfExternalServiceMode"]),
    (Type::OneOf(&["Off", "Info", "Debug"]), 22, &["bpfLogLevel"]),
    (Type::OneOf(&["Drop", "Reject", "Disabled"]), 22, &["serviceLoopPrevention"]),
    (Type::OneOf(&["Disabled", "Strict", "Loose"]), 23, &["bpfEnforceRPF"]),
    (Type::OneOf(&["Disabled", "Any"]), 23, &["workloadSourceSpoofing"]),
    (Type::OneOf(&["TCP", "Enabled", "Disabled"]), 27, &["bpfConnectTimeLoadBalancing"]),
    (Type::OneOf(&["IPPoolsOnly", "IPPoolsAndHostIPs"]), 31, &["natOutgoingExclusions"]),
    (Type::Address, 22, &["deviceRouteSourceAddress", "natOutgoingAddress", "prometheusMetricsHost"]),
    (Type::Ranges, 22, &["externalNodesList"]),
    (Type::Pattern, 22, &["bpfDataIfacePattern", "mtuIfacePattern"]),
    (Type::Text("^[a-zA-Z0-9%: /_-]{1,27}$"), 0, &["logPrefix"]),
    (Type::Text("^[a-zA-Z0-9:._+-]{1,15}$"), 22, &["iptablesNATOutgoingInterfaceFilter"]),
];

/// Set in the agent's environment, which would win, or derived from the options.
const THE_CHARMS: &[(&str, &[&str])] = &[
    (
        "use the option veth-mtu",
        &["ipipMTU", "vxlanMTU", "vxlanMTUV6", "wireguardMTU"],
    ),
    (
        "use the options ipip and vxlan",
        &["ipipEnabled", "vxlanEnabled"],
    ),
    ("use the option cidr", &["ipv6Support"]),
    (
        "remove it",
        &["defaultEndpointToHostAction", "healthEnabled"],
    ),
];

pub fn read(text: &str, release: Option<Release>) -> Result<FelixSettings, String> {
    let release = release.unwrap_or(Release::DEFAULT);
    let mut fields = Fields::new();
    for (key, value) in yaml::parse(text)?.entries()? {
        let (name, kind) = key.read(|name| look_up(name, release))?;
        let value = read_value(value, kind)?;
        if fields
            .insert(name.into(), value.clone())
            .is_some_and(|earlier| earlier != value)
        {
            return Err(key.fault(format!("{name} is given twice; keep one")));
        }
    }
    Ok(FelixSettings(fields))
}

/// Takes a setting's name from the resource, the config file or the environment alike.
fn look_up(typed: &str, release: Release) -> Result<(&'static str, &'static Type), String> {
    let folded = fold(typed);
    let is_meant = |name: &&&str| fold(name) == folded.strip_prefix("felix").unwrap_or(&folded);
    if let Some((fix, _)) = THE_CHARMS
        .iter()
        .find(|(_, names)| names.iter().any(|name| is_meant(&name)))
    {
        return Err(format!("the charm sets {typed} itself; {fix}"));
    }
    let found = SETTINGS
        .iter()
        .find_map(|(kind, since, names)| Some((*names.iter().find(is_meant)?, kind, since)));
    match found {
        Some((name, kind, since)) if release.minor >= *since => Ok((name, kind)),
        Some((name, _, since)) => Err(format!(
            "{name} needs Calico v3.{since}; set release or remove it"
        )),
        None => Err(format!(
            "{} is not a setting that the charm can check; mend it or use calicoctl",
            quote(typed)
        )),
    }
}

fn read_value(node: &Node, kind: &Type) -> Result<Value, String> {
    match kind {
        Type::Switch => node.read(text::boolean).map(Value::from),
        Type::Number(range) => node
            .read(|text| text::number(text, range.clone()))
            .map(Value::from),
        Type::Duration => node.read(duration).map(Value::from),
        Type::OneOf(choices) => node.read(|text| {
            let choice = choices.iter().find(|choice| fold(choice) == fold(text));
            choice.map(|choice| json!(choice)).ok_or(format!(
                "{} is not one of {}",
                quote(text),
                choices.join(", ")
            ))
        }),
        Type::Address => node.read(|text| match text::address(text)? {
            address if address.is_ipv4() => Ok(json!(address)),
            address => Err(format!("{address} is not an IPv4 address")),
        }),
        Type::Ranges => {
            let range = |item| {
                text::range(item)
                    .map(|range| json!(range.trunc()))
                    .map_err(|cause| node.fault(cause))
            };
            text::items(&node.to_text()).map(range).collect()
        }
        Type::Pattern => node.read(|text| match Regex::new(text) {
            Ok(_) => Ok(text.into()),
            Err(_) => Err(format!("{} is not a regular expression", quote(text))),
        }),
        Type::Text(pattern) => {
            node.read(
                |text| match Regex::new(pattern).is_ok_and(|it| it.is_match(text)) {
                    true => Ok(text.into()),
                    false => Err(format!("{} does not match {pattern}", quote(text))),
                },
            )
        }
    }
}

/// Written as Go writes it, since Calico rewrites the resource and the two must still be equal.
fn duration(text: &str) -> Result<String, String> {
    const DAY: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);
    let text = if text == "0" { "0s" } else { text };
    let parsed = text.to_lowercase().parse::<jiff::SignedDuration>().ok();
    let Some(span) = parsed
        .filter(|span| !span.is_negative() && *span <= DAY && span.subsec_nanos() % 1_000_000 == 0)
    else {
        return Err(format!(
            "{} is not a time from 0s to 24h; write one like 90s or 500ms",
            quote(text)
        ));
    };
    let (hours, minutes) = (span.as_hours(), span.as_mins() % 60);
    let seconds = (span.as_millis() % 60_000) as f64 / 1000.0;
    Ok(match span.as_millis() {
        1..1000 => format!("{}ms", span.as_millis()),
        ..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_come_out_as_calico_stores_them() {
        let typed = "{FELIX_LOGSEVERITYSCREEN: warning, BPFEnabled: 'Yes', iptables-mark-mask: 0xffff0000,
            routeRefreshInterval: 90s, netlinkTimeout: 0.5s, reportingInterval: 0, externalNodesList: [10.0.0.0/8]}";
        assert_eq!(
            json!(read(typed, None).unwrap().0),
            json!({
                "logSeverityScreen": "Warning", "bpfEnabled": true, "iptablesMarkMask": 0xffff_0000_u32,
                "routeRefreshInterval": "1m30s", "netlinkTimeout": "500ms", "reportingInterval": "0s",
                "externalNodesList": ["10.0.0.0/8"],
            })
        );
    }

    #[test]
    fn what_felix_would_choke_on_or_ignore_is_refused() {
        let cases = [
            ("logSeverityScreen: Loud", "not one of Debug"),
            ("vxlanPort: 70000", "use 1 to 65535"),
            ("routeRefreshInterval: 90", "like 90s"),
            ("mtuIfacePattern: '(eth'", "regular expression"),
            ("vxlanMTU: 1400", "veth-mtu"),
            ("natOutgoingExclusions: IPPoolsOnly", "needs Calico v3.31"),
            ("logSeverity: Info", "not a setting"),
        ];
        for (typed, fix) in cases {
            let error = read(typed, None).unwrap_err();
            assert!(error.contains(fix), "{typed}: {error}");
        }
    }
}
