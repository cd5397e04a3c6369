//! Felix settings that are passed through. One bad value makes Felix ignore them all, so only
//! those that the charm can check are let through.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use regex::Regex;
use serde_json::{Value, json};

use crate::calico::Fields;
use crate::config::text::{self, fold, quote};
use crate::config::yaml::{self, Node};

#[derive(Clone)]
enum Type {
    Switch,
    Number(RangeInclusive<i64>),
    MarkMask,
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

/// By type. `calico::capability` says which release has which.
#[rustfmt::skip]
const SETTINGS: &[(Type, &[&str])] = &[
    (Type::Switch, &[
        "allowIPIPPacketsFromWorkloads", "allowVXLANPacketsFromWorkloads", "bpfDisableUnprivileged",
        "bpfEnabled", "bpfKubeProxyIptablesCleanupEnabled", "bpfPolicyDebugEnabled",
        "disableConntrackInvalidCheck", "genericXDPEnabled", "prometheusGoMetricsEnabled",
        "prometheusMetricsEnabled", "prometheusProcessMetricsEnabled", "prometheusWireGuardMetricsEnabled",
        "removeExternalRoutes", "routeSyncDisabled", "usageReportingEnabled", "wireguardEnabled",
        "wireguardEnabledV6", "wireguardHostEncryptionEnabled", "wireguardThreadingEnabled", "xdpEnabled",
    ]),
    (PORT, &["prometheusMetricsPort", "vxlanPort", "wireguardListeningPort", "wireguardListeningPortV6"]),
    (COUNT, &["bpfMapSizeConntrack", "bpfMapSizeIPSets", "bpfMapSizeRoute", "maxIpsetSize"]),
    (Type::Number(1..=0xff_ffff), &["vxlanVNI"]),
    (Type::Number(1..=32765), &["wireguardRoutingRulePriority"]),
    (Type::Number(0..=255), &["deviceRouteProtocol"]),
    (Type::MarkMask, &["iptablesMarkMask"]),
    (Type::Number(-1..=i32::MAX as i64), &["goGCThreshold", "goMaxProcs", "goMemoryLimitMB"]),
    (Type::Duration, &[
        "bpfKubeProxyMinSyncPeriod", "interfaceRefreshInterval", "ipsetsRefreshInterval",
        "iptablesPostWriteCheckInterval", "iptablesRefreshInterval", "netlinkTimeout",
        "nftablesRefreshInterval", "reportingInterval", "routeRefreshInterval", "wireguardKeepAlive",
        "xdpRefreshInterval",
    ]),
    (SEVERITY, &["logSeverityFile", "logSeverityScreen", "logSeveritySys"]),
    (ALLOW, &[
        "iptablesFilterAllowAction", "iptablesMangleAllowAction", "nftablesFilterAllowAction",
        "nftablesMangleAllowAction",
    ]),
    (DENY, &["iptablesFilterDenyAction", "nftablesFilterDenyAction"]),
    (ENABLED, &["bpfHostNetworkedNATWithoutCTLB", "floatingIPs", "ipForwarding"]),
    (Type::OneOf(&["Insert", "Append"]), &["chainInsertMode"]),
    (Type::OneOf(&["Legacy", "NFT", "Auto"]), &["iptablesBackend"]),
    (Type::OneOf(&["DoNothing", "Enable", "Disable"]), &["awsSrcDstCheck"]),
    (Type::OneOf(&["Tunnel", "DSR"]), &["bpfExternalServiceMode"]),
    (Type::OneOf(&["Off", "Info", "Debug"]), &["bpfLogLevel"]),
    (Type::OneOf(&["Drop", "Reject", "Disabled"]), &["serviceLoopPrevention"]),
    (Type::OneOf(&["Disabled", "Strict", "Loose"]), &["bpfEnforceRPF"]),
    (Type::OneOf(&["Disabled", "Any"]), &["workloadSourceSpoofing"]),
    (Type::OneOf(&["TCP", "Enabled", "Disabled"]), &["bpfConnectTimeLoadBalancing"]),
    (Type::OneOf(&["IPPoolsOnly", "IPPoolsAndHostIPs"]), &["natOutgoingExclusions"]),
    (Type::Address, &["deviceRouteSourceAddress", "natOutgoingAddress", "prometheusMetricsHost"]),
    (Type::Ranges, &["externalNodesList"]),
    (Type::Pattern, &["bpfDataIfacePattern", "mtuIfacePattern"]),
    (Type::Text("^[a-zA-Z0-9%: /_-]{1,27}$"), &["logPrefix"]),
    (Type::Text("^[a-zA-Z0-9:._+-]{1,15}$"), &["iptablesNATOutgoingInterfaceFilter"]),
    (Type::OneOf(&["Enabled", "Disabled", "Auto"]), &["nftablesMode"]),
];

/// Settings that the charm decides, each with what to do instead. They are in the agent's
/// environment, which would win, or follow from other options, or the agent's probes assume them.
#[rustfmt::skip]
const RESERVED: &[(&str, &[&str])] = &[
    ("use the option veth-mtu", &["ipipMTU", "vxlanMTU", "vxlanMTUV6", "wireguardMTU"]),
    ("use the options ipip and vxlan", &["ipipEnabled", "vxlanEnabled"]),
    ("use the option disable-vxlan-tx-checksumming", &["featureDetectOverride"]),
    ("use the option cidr", &["ipv6Support"]),
    ("remove it", &["defaultEndpointToHostAction", "healthEnabled", "healthHost", "healthPort"]),
];

/// A refusal names every entry that is wrong, since these are often pasted by the block.
pub fn read(text: &str) -> Result<Fields, String> {
    const MAX_FAULTS: usize = 20;
    let (mut fields, mut faults) = (Fields::new(), Vec::new());
    for (key, value) in yaml::parse(text)?.entries()? {
        let mut add = || {
            let (name, kind) = key.read(look_up)?;
            match fields.insert(name.into(), read_value(value, kind)?) {
                Some(_) => Err(key.fault(format!("{name} is given twice; keep one"))),
                None => Ok(()),
            }
        };
        faults.extend(add().err());
        if faults.len() == MAX_FAULTS {
            break;
        }
    }
    faults
        .is_empty()
        .then_some(fields)
        .ok_or_else(|| faults.join(". Also "))
}

/// Takes a setting's name from the resource, the config file or the environment alike.
fn look_up(typed: &str) -> Result<(&'static str, &'static Type), String> {
    let folded = fold(typed);
    let is_meant = |name: &&&str| fold(name) == folded.strip_prefix("felix").unwrap_or(&folded);
    for (fix, names) in RESERVED {
        if let Some(name) = names.iter().find(is_meant) {
            return Err(format!("the charm decides {name} itself; {fix}"));
        }
    }
    let mut settings = SETTINGS.iter();
    let found = settings.find_map(|(kind, names)| Some((*names.iter().find(is_meant)?, kind)));
    found.ok_or_else(|| {
        quote(typed) + " is not a setting that the charm can check; mend it or use calicoctl"
    })
}

fn read_value(node: &Node, kind: &Type) -> Result<Value, String> {
    match kind {
        Type::Switch => node.read(text::boolean).map(Value::from),
        Type::Number(range) => node
            .read(|text| text::number(text, range.clone()))
            .map(Value::from),
        Type::MarkMask => node.read(mark_mask).map(Value::from),
        Type::Duration => node.read(duration).map(Value::from),
        Type::OneOf(choices) => node
            .read(|text| text::choice(text, choices))
            .map(Value::from),
        Type::Address => node.read(|text| match text::address(text)? {
            address if address.is_ipv4() => Ok(json!(address)),
            address => Err(format!("{address} is IPv6; give an IPv4 address")),
        }),
        Type::Ranges => ipv4_ranges(&node.to_text()).map_err(|cause| node.fault(cause)),
        Type::Pattern => node.read(pattern).map(Value::from),
        Type::Text(pattern) => {
            node.read(
                |text| match Regex::new(pattern).is_ok_and(|regex| regex.is_match(text)) {
                    true => Ok(text.into()),
                    false => Err(format!(
                        "{} is not allowed; make it match {pattern}",
                        quote(text)
                    )),
                },
            )
        }
    }
}

/// Felix exits when it runs out of marks, and its reference asks for eight.
fn mark_mask(text: &str) -> Result<u32, String> {
    match text::number(text, 0..=u32::MAX)? {
        mask if mask.count_ones() >= 8 => Ok(mask),
        mask => Err(format!(
            "{mask:#x} has too few bits; set at least 8, as in 0xffff0000"
        )),
    }
}

fn ipv4_ranges(text: &str) -> Result<Value, String> {
    let read = |item: &String| match text::range_or_address(item)? {
        range if range.addr().is_ipv4() => Ok(range),
        range => Err(format!("{range} is IPv6; give only IPv4 ranges")),
    };
    let ranges: Result<BTreeSet<_>, String> = text::items(text)?.iter().map(read).collect();
    Ok(json!(ranges?))
}

/// Go refuses some expressions that Rust takes, such as `a**`, so only a part of the syntax that
/// both have is let through.
fn pattern(text: &str) -> Result<String, String> {
    const COMMON_SYNTAX: &str = r"(?x-u) ^(
        \( (\?:)? | [|^$] | \) [*+?]?
        | ( [\w.:-] | \\[.dw-] | \[ \^? ([\w.](-[\w.])?)+ -? \] ) ( [*+?] | \{[1-9]?\d(,([1-9]?\d)?)?\} )?
    )+$";
    let is_common =
        text.len() <= 512 && Regex::new(COMMON_SYNTAX).is_ok_and(|regex| regex.is_match(text));
    if is_common && Regex::new(text).is_ok() {
        return Ok(text.into());
    }
    Err(quote(text) + " is not a plain regular expression; write one like ^(en|eth).*")
}

/// Written as Go writes it, since Calico rewrites the resource and the two must still be equal.
fn duration(text: &str) -> Result<String, String> {
    const DAY: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);
    let text = if text == "0" { "0s" } else { text };
    let parsed = text.to_lowercase().parse::<jiff::SignedDuration>().ok();
    let Some(span) = parsed
        .filter(|span| !span.is_negative() && *span <= DAY && span.subsec_nanos() % 1_000_000 == 0)
    else {
        return Err(quote(text) + " is not a time from 0s to 24h; write one like 90s or 500ms");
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
            json!(read(typed).unwrap()),
            json!({
                "logSeverityScreen": "Warning", "bpfEnabled": true, "iptablesMarkMask": 0xffff_0000_u32,
                "routeRefreshInterval": "1m30s", "netlinkTimeout": "500ms", "reportingInterval": "0s",
                "externalNodesList": ["10.0.0.0/8"],
            })
        );
    }

    #[test]
    fn the_reference_lists_the_settings_as_they_are() {
        let row = |(kind, names): &(Type, &[&str])| {
            let values = match kind {
                Type::Switch => "true or false".into(),
                Type::Number(range) => format!("{} to {}", range.start(), range.end()),
                Type::MarkMask => "32 bits, at least 8 of them set".into(),
                Type::Duration => "a time".into(),
                Type::OneOf(choices) => choices.join(", "),
                Type::Address => "an IPv4 address".into(),
                Type::Ranges => "IPv4 ranges".into(),
                Type::Pattern => "a regular expression".into(),
                Type::Text(pattern) => format!("text that matches `{pattern}`"),
            };
            format!("| `{}` | {values} |\n", names.join("`, `"))
        };
        let rows: String = SETTINGS.iter().map(row).collect();
        let reference = include_str!("../../../docs/options.md");
        assert!(
            reference.contains(&format!("---|\n{rows}\n")),
            "the table should be:\n{rows}"
        );
        for name in RESERVED.iter().flat_map(|(_, names)| *names) {
            assert!(reference.contains(&format!("`{name}`")), "{name}");
        }
    }

    #[test]
    fn what_felix_would_choke_on_or_ignore_is_refused() {
        let cases = [
            ("logSeverityScreen: Loud", "use one of Debug"),
            ("vxlanPort: 70000", "use 1 to 65535"),
            ("routeRefreshInterval: 90", "like 90s"),
            ("mtuIfacePattern: '(eth'", "regular expression"),
            ("mtuIfacePattern: 'eth**'", "regular expression"),
            ("mtuIfacePattern: '(?x)eth'", "regular expression"),
            ("externalNodesList: [fd00::/64]", "only IPv4"),
            ("iptablesMarkMask: 0x1000000", "at least 8"),
            ("healthPort: 9100", "the charm decides"),
            ("vxlanMTU: 1400", "veth-mtu"),
            ("logSeverity: Info", "not a setting"),
        ];
        for (typed, fix) in cases {
            let error = read(typed).unwrap_err();
            assert!(error.contains(fix), "{typed}: {error}");
        }
    }
}
