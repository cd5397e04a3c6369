//! `network-get`, `unit-get` and the tools for ports.

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::{Map, Value, json};

use super::args::usage;
use super::{Call, relation};
use crate::{Interface, Version};

pub const FLAGS: &[&str] = &[
    "relation|r=",
    "bind-address",
    "ingress-address",
    "egress-subnets",
    "primary-address",
    "format=",
];

pub fn get(call: &mut Call) -> Result<Value> {
    if call.args.value("relation").is_some() {
        relation::chosen(call)?;
    }
    let binding = call.args.one("binding name")?;
    let metadata = &call.unit()?.charm()?.metadata;
    ensure!(
        metadata.has_endpoint(&binding) || metadata.extra_bindings.contains_key(&binding),
        "undefined endpoint {binding:?}"
    );
    let interfaces = call
        .state
        .host_of(&call.context.unit)?
        .machine
        .interfaces(&binding);
    ensure!(
        !interfaces.is_empty(),
        "no network config found for binding {binding:?}"
    );

    let addresses: Vec<_> = interfaces
        .iter()
        .flat_map(|interface| &interface.addresses)
        .map(IpNet::addr)
        .collect();
    let ingress: Vec<Value> = addresses
        .iter()
        .map(|address| address.to_string().into())
        .collect();
    let egress: Vec<Value> = addresses
        .iter()
        .take(1)
        .map(|address| IpNet::from(*address).to_string().into())
        .collect();

    let first = ingress.first().cloned().unwrap_or_else(|| "".into());
    let single_values = [
        ("bind-address", first.clone()),
        ("egress-subnets", egress.clone().into()),
        ("ingress-address", first.clone()),
        ("primary-address", first),
    ];
    let asked: Vec<_> = single_values
        .into_iter()
        .filter(|(flag, _)| call.args.is_set(flag))
        .collect();
    match &asked[..] {
        [] => {}
        [(_, value)] => return Ok(value.clone()),
        _ => return Ok(asked.into_iter().collect()),
    }

    let old_keys = call.args.value("format") != Some("json") && call.state.version < Version::V4_0;
    let bound = interfaces
        .iter()
        .map(|interface| describe(interface, old_keys))
        .collect();
    let sections: [(&str, Vec<Value>); 3] = [
        ("bind-addresses", bound),
        ("egress-subnets", egress),
        ("ingress-addresses", ingress),
    ];
    Ok(sections
        .into_iter()
        .filter(|(_, items)| !items.is_empty())
        .collect())
}

/// YAML output also has the spellings that older charms read; JSON does not.
fn describe(interface: &Interface, old_keys: bool) -> Value {
    let describe_address = |address: &IpNet| {
        let mut entry = json!({"hostname": "", "value": address.addr().to_string(), "cidr": address.trunc().to_string()});
        if old_keys {
            entry["address"] = entry["value"].clone();
        }
        entry
    };
    let addresses: Vec<_> = interface.addresses.iter().map(describe_address).collect();
    let mut entry = Map::new();
    entry.insert("mac-address".into(), interface.mac_address.as_str().into());
    entry.insert("interface-name".into(), interface.name.as_str().into());
    // Go prints a list that was never appended to as null.
    entry.insert(
        "addresses".into(),
        Some(addresses)
            .filter(|addresses| !addresses.is_empty())
            .into(),
    );
    if old_keys {
        entry.insert("macaddress".into(), interface.mac_address.as_str().into());
        entry.insert("interfacename".into(), interface.name.as_str().into());
    }
    entry.into()
}

pub fn unit_get(call: &mut Call) -> Result<Value> {
    let setting = call.args.one("setting")?;
    if !matches!(setting.as_str(), "private-address" | "public-address") {
        return Err(usage(format!("unknown setting {setting:?}")));
    }
    let address = call.state.host_of(&call.context.unit)?.ingress_address("");
    Ok(address
        .with_context(|| format!("{setting} not found"))?
        .to_string()
        .into())
}

pub fn open_port(call: &mut Call) -> Result<()> {
    call.context.pending.ports.insert(port_range(call)?, true);
    Ok(())
}

pub fn close_port(call: &mut Call) -> Result<()> {
    call.context.pending.ports.insert(port_range(call)?, false);
    Ok(())
}

pub fn opened_ports(call: &mut Call) -> Result<Value> {
    call.args.at_most::<0>()?;
    Ok(call.unit()?.ports.iter().cloned().collect())
}

/// `PORT[-PORT][/tcp|/udp]` or `icmp`, spelled as `opened-ports` lists it.
fn port_range(call: &Call) -> Result<String> {
    let given = call.args.one("port or range")?.to_lowercase();
    if given == "icmp" {
        return Ok(given);
    }
    let (range, protocol) = given.split_once('/').unwrap_or((&given, "tcp"));
    let is_port = |port: &str| port.parse::<u16>().is_ok_and(|port| port > 0);
    if !matches!(protocol, "tcp" | "udp") || !range.splitn(2, '-').all(is_port) {
        return Err(usage(format!("invalid port range {given:?}")));
    }
    Ok(format!("{range}/{protocol}"))
}
