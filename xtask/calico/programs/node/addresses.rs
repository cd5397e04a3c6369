//! Which addresses a node registers.

use anyhow::{Context, Result, ensure};
use duct::cmd;
use ipnet::IpNet;

use crate::process::{output, var};
use crate::resources::Resource;
use crate::resources::node::{Family, address};

/// Interfaces that first-found detection passes over.
const VIRTUAL_PREFIXES: [&str; 13] = [
    "br-",
    "cali",
    "cbr",
    "cni",
    "docker",
    "dummy",
    "flannel",
    "kube-ipvs",
    "lo",
    "lxcbr",
    "tunl",
    "veth",
    "virbr",
];

/// Applies `IP` and `IP6` to the node, and says whether that changed it.
pub fn configure(node: &mut Resource) -> Result<bool> {
    let mut changed = false;
    for (family, variable) in [(Family::V4, "IP"), (Family::V6, "IP6")] {
        let field = family.address_field();
        let stored = node.text(&format!("/spec/bgp/{field}"));
        let method = var(&format!("{variable}_AUTODETECTION_METHOD"));
        let local = host_addresses(family)?;
        if let Some(chosen) = choose(family, &var(variable), &method, stored, &local)?
            && chosen.to_string() != stored
        {
            node.spec()["bgp"][field] = chosen.to_string().into();
            changed = true;
        }
    }
    ensure!(
        Family::BOTH.iter().any(|&f| address(node, f).is_some()),
        "No IPv4 or IPv6 addresses configured or detected, required for Calico networking"
    );
    Ok(changed)
}

pub fn check_conflicts(node: &Resource, nodes: &[Resource]) -> Result<()> {
    for other in nodes.iter().filter(|other| other.name() != node.name()) {
        for family in Family::BOTH {
            if let Some(ours) = address(node, family) {
                ensure!(
                    address(other, family) != Some(ours),
                    "Calico node '{}' is already using the IPv{} address {ours}.",
                    other.name(),
                    family.number()
                );
            }
        }
    }
    Ok(())
}

/// The address to register, or nothing to keep what is stored.
fn choose(
    family: Family,
    setting: &str,
    method: &str,
    stored: &str,
    local: &[IpNet],
) -> Result<Option<IpNet>> {
    let number = family.number();
    // Only IPv4 is detected unasked.
    if setting == "autodetect" || setting.is_empty() && stored.is_empty() && family == Family::V4 {
        let found = detect(method, local)?;
        ensure!(
            found.is_some() || !stored.is_empty(),
            "Couldn't autodetect an IPv{number} address."
        );
        return Ok(found);
    }
    if setting.is_empty() || setting == "none" {
        ensure!(
            stored.is_empty() || family.parse(stored).is_some(),
            "Failed to parse CIDR '{stored}'"
        );
        return Ok(None);
    }
    let given = family.parse(setting).with_context(|| {
        format!("Environment does not contain a valid IPv{number} address: {setting}")
    })?;
    // A bare IPv4 address takes its prefix length from the interface that has it.
    let is_completed = |net: &&IpNet| family == Family::V4 && net.addr().to_string() == setting;
    Ok(Some(*local.iter().find(is_completed).unwrap_or(&given)))
}

fn detect(method: &str, local: &[IpNet]) -> Result<Option<IpNet>> {
    if method.is_empty() || method == "first-found" {
        // Calico walks the interfaces from last to first.
        return Ok(local.last().copied());
    }
    let ranges = method
        .strip_prefix("cidr=")
        .with_context(|| format!("the calico-node stand-in lacks the detection method {method}"))?;
    let ranges = ranges.split(',').map(|range| range.trim().parse());
    let ranges: Vec<IpNet> = ranges.collect::<Result<_, _>>()?;
    let is_inside = |net: &&IpNet| ranges.iter().any(|range| range.contains(&net.addr()));
    Ok(local.iter().rfind(is_inside).copied())
}

fn host_addresses(family: Family) -> Result<Vec<IpNet>> {
    let listing = output(&cmd!("ip", "-o", "addr", "show"))?;
    let global = listing.lines().filter(|line| line.contains("scope global"));
    let addresses = global.filter_map(|line| {
        let mut words = line.split_whitespace();
        let (interface, net) = (words.nth(1)?, words.nth(1)?);
        let is_virtual = VIRTUAL_PREFIXES.iter().any(|p| interface.starts_with(p));
        family.parse(net).filter(|_| !is_virtual)
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::NODE;

    #[test]
    fn a_stored_address_is_kept_unless_the_environment_says_otherwise() {
        let local = ["10.0.0.5/24", "10.9.0.5/24"].map(|net| net.parse().unwrap());
        for (setting, method, stored, expected) in [
            ("", "", "10.0.0.5/24", None),
            ("none", "", "", None),
            ("", "", "", Some(local[1])),
            ("autodetect", "", "10.0.0.5/24", Some(local[1])),
            ("autodetect", "cidr=10.0.0.0/16", "", Some(local[0])),
            ("10.0.0.5", "", "", Some(local[0])),
        ] {
            let chosen = choose(Family::V4, setting, method, stored, &local).unwrap();
            assert_eq!(chosen, expected, "IP={setting} with {stored:?} stored");
        }
    }

    #[test]
    fn finding_no_address_is_an_error_only_when_one_was_sought() {
        assert!(choose(Family::V4, "", "", "", &[]).is_err());
        assert!(choose(Family::V6, "autodetect", "", "", &[]).is_err());
        assert_eq!(choose(Family::V6, "", "", "", &[]).unwrap(), None);
    }

    #[test]
    fn only_another_node_can_conflict() {
        let [a, b] = ["a", "b"].map(|name| {
            let mut node = NODE.blank(name);
            node.spec()["bgp"]["ipv4Address"] = "10.0.0.5/24".into();
            node
        });
        assert!(check_conflicts(&a, std::slice::from_ref(&a)).is_ok());
        assert!(check_conflicts(&a, &[b]).is_err());
    }
}
