//! The BGP options.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::text::{self, quote};
use super::yaml::{self, Node};
use super::{MAX_ITEMS, Network, Options, Problem};
use crate::calico::bgp::{NodeLabel, Peer, Settings};
use crate::calico::network::overlap;
use crate::juju::UnitName;

const BGP_PORT: u16 = 179;

pub fn read(options: &Options<'_>, network: &Network) -> Result<Settings, Problem> {
    let as_number = |node: &Node| node.read(text::as_number);
    let settings = Settings {
        as_number: options.read_or("global-as-number", "64512", text::as_number)?,
        subnet_as_numbers: by_subnet(options, "subnet-as-numbers", as_number)?,
        unit_as_numbers: by_unit(options, "unit-as-numbers", as_number)?,
        mesh: options.switch("node-to-node-mesh", true)?,
        peers: options.read("global-bgp-peers", |text| peers(&yaml::parse(text)?))?,
        subnet_peers: without_empty(by_subnet(options, "subnet-bgp-peers", peers)?),
        unit_peers: without_empty(by_unit(options, "unit-bgp-peers", peers)?),
        reflector_ids: by_unit(options, "route-reflector-cluster-ids", |node| {
            node.read(cluster_id)
        })?,
        reflector_label: options.read("route-reflector-label", node_label)?,
        cluster_ips: advertised(options, "bgp-service-cluster-ips", network)?,
        external_ips: advertised(options, "bgp-service-external-ips", network)?,
        load_balancer_ips: advertised(options, "bgp-service-loadbalancer-ips", network)?,
        password_secret: options.read("bgp-password-secret", secret_uri)?,
    };
    if settings.password_secret.is_none()
        && settings.all_peers().any(|peer| peer.password_key.is_some())
    {
        let text = "it is empty, and a peer has a password-key; set it to the secret's URI";
        return Err(Problem::new("bgp-password-secret", text));
    }
    Ok(settings)
}

fn without_empty<K: Ord>(mut peers: BTreeMap<K, Vec<Peer>>) -> BTreeMap<K, Vec<Peer>> {
    peers.retain(|_, list| !list.is_empty());
    peers
}

/// Two spellings of one key are one key, so they must agree.
fn map<K: Ord + std::fmt::Display, V: PartialEq>(
    text: &str,
    read_key: impl Fn(&str) -> Result<K, String>,
    read_value: impl Fn(&Node) -> Result<V, String>,
) -> Result<BTreeMap<K, V>, String> {
    let mut map = BTreeMap::new();
    for (key_node, value) in yaml::parse(text)?.entries()? {
        let (key, value) = (key_node.read(&read_key)?, read_value(value)?);
        if map.get(&key).is_some_and(|earlier| *earlier != value) {
            return Err(key_node.fault(format!("{key} is given twice; keep one entry")));
        }
        map.insert(key, value);
    }
    Ok(map)
}

fn by_subnet<V: PartialEq>(
    options: &Options<'_>,
    name: &str,
    read_value: impl Fn(&Node) -> Result<V, String>,
) -> Result<BTreeMap<IpNet, V>, Problem> {
    let subnet = |text: &str| {
        let range = text::range(text)?;
        if range != range.trunc() {
            options.warn(
                name,
                format!(
                    "{range} has host bits set and was read as {}",
                    range.trunc()
                ),
            );
        }
        Ok(range.trunc())
    };
    options.read(name, |text| map(text, subnet, read_value))
}

fn by_unit<V: PartialEq>(
    options: &Options<'_>,
    name: &str,
    read_value: impl Fn(&Node) -> Result<V, String>,
) -> Result<BTreeMap<u32, V>, Problem> {
    let ours = options.application;
    // `juju status` marks the leader with a star.
    let unit = |text: &str| match text
        .trim_end_matches('*')
        .to_lowercase()
        .parse::<UnitName>()
    {
        Ok(unit) if unit.application == ours => Ok(unit.number),
        Ok(unit) => Err(format!(
            "{} is not a unit of {ours}; use the number of the {ours} unit under it",
            quote(&unit.to_string())
        )),
        Err(_) => text::number(text, 0..=u32::MAX)
            .map_err(|cause| format!("{cause}; write UNIT-NUMBER: VALUE")),
    };
    options.read(name, |text| map(text, unit, read_value))
}

fn peers(list: &Node) -> Result<Vec<Peer>, String> {
    if let Some(entry) = list.items().get(MAX_ITEMS) {
        return Err(entry.fault(format!("there are more than {MAX_ITEMS} peers; use fewer")));
    }
    let mut by_router = BTreeMap::new();
    for entry in list.items() {
        let peer = peer(entry)?;
        if by_router
            .insert((peer.address, peer.port), peer.clone())
            .is_some_and(|earlier| earlier != peer)
        {
            return Err(entry.fault(format!(
                "{} is given twice, differently; keep one",
                peer.address
            )));
        }
    }
    Ok(by_router.into_values().collect())
}

fn peer(entry: &Node) -> Result<Peer, String> {
    let [address, as_number, password_key] =
        entry.record(["address", "as-number", "password-key"])?;
    let missing = |key| entry.fault(format!("this peer has no {key}; add one"));
    let (address, port) = address.ok_or_else(|| missing("address"))?.read(endpoint)?;
    Ok(Peer {
        address,
        port,
        as_number: as_number
            .ok_or_else(|| missing("as-number"))?
            .read(text::as_number)?,
        password_key: password_key.map(|node| node.read(secret_key)).transpose()?,
    })
}

fn endpoint(text: &str) -> Result<(IpAddr, Option<u16>), String> {
    let (address, port) = match text.rsplit_once(':') {
        _ if text.contains('/') => match text::range(text)? {
            range if range.prefix_len() == range.max_prefix_len() => (range.addr(), None),
            range => {
                return Err(format!(
                    "{range} is a range; give the router's address alone"
                ));
            }
        },
        Some((host, port))
            if !text.contains('@') && (host.ends_with(']') || !host.contains(':')) =>
        {
            (
                text::address(host)?,
                Some(text::number(port, 1..=u16::MAX)?),
            )
        }
        _ => (text::address(text)?, None),
    };
    if address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST {
        return Err(format!(
            "{address} is no router's address; give the router's own"
        ));
    }
    Ok((address, port.filter(|port| *port != BGP_PORT)))
}

/// The text is not quoted in errors, in case somebody has put a password where its name belongs.
fn secret_key(text: &str) -> Result<String, String> {
    let key = text.to_lowercase();
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric());
    let valid = (3..=253).contains(&key.len())
        && key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.split('-').all(is_word);
    valid
        .then_some(key)
        .ok_or_else(|| "this is not a key's name; name a key of the Juju secret".into())
}

fn secret_uri(text: &str) -> Result<Option<String>, String> {
    let lower = text.to_lowercase();
    let rest = lower.strip_prefix("secret:").unwrap_or(&lower);
    let id = rest.rsplit('/').next().unwrap_or(rest);
    match id.len() {
        _ if text.is_empty() => Ok(None),
        20 if id.chars().all(|c| matches!(c, '0'..='9' | 'a'..='v')) => {
            Ok(Some(format!("secret:{id}")))
        }
        _ => Err("it is not a secret's URI; use the one that juju add-secret prints".into()),
    }
}

/// Routers also take a cluster ID as one number.
fn cluster_id(text: &str) -> Result<Ipv4Addr, String> {
    match text::number(text, 0..=u32::MAX)
        .map(Ipv4Addr::from)
        .map(IpAddr::from)
        .or_else(|_| text::address(text))?
    {
        IpAddr::V4(id) => Ok(id),
        IpAddr::V6(id) => Err(format!(
            "{id} is not a cluster ID; write one like 224.0.0.1"
        )),
    }
}

fn node_label(text: &str) -> Result<Option<NodeLabel>, String> {
    let text = text.trim_matches(['{', '}', '[', ']', ' ']);
    if text.is_empty() {
        return Ok(None);
    }
    let bare = |part: &str| {
        part.trim_matches(|c: char| c.is_whitespace() || "=\"'".contains(c))
            .to_owned()
    };
    let (key, value) = match text.split_once(['=', ':']) {
        Some((key, value)) => (bare(key), Some(bare(value))),
        None => (bare(text), None),
    };
    let made_of = |part: &str, extra: &str| {
        part.chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
    };
    if key.is_empty()
        || !made_of(&key, "-_./")
        || !made_of(value.as_deref().unwrap_or_default(), "-_.")
    {
        return Err(format!(
            "{} is not one node label; write KEY or KEY=VALUE",
            quote(text)
        ));
    }
    Ok(Some(NodeLabel { key, value }))
}

fn advertised(
    options: &Options<'_>,
    name: &str,
    network: &Network,
) -> Result<BTreeSet<IpNet>, Problem> {
    let read_item = |item: &String| {
        let range = text::range_or_address(item)?;
        if let Some(pool) = network.pools().find(|pool| overlap(&pool.cidr, &range)) {
            options.warn(
                name,
                format!("{range} overlaps the pod range {}", pool.cidr),
            );
        }
        Ok(range)
    };
    options.read(name, |text| {
        text::items(text)?.iter().map(read_item).collect()
    })
}
