//! The BGP options.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use serde::Serialize;

use super::peer::{AsNumber, Peer};
use crate::calico::capability::{Capability, Need};
use crate::calico::network::overlap;
use crate::config::text::{self, quote};
use crate::config::yaml::{self, Node};
use crate::config::{MAX_ITEMS, NodeLabel, PodNetwork, Problem, Reader};
use crate::juju::UnitName;

const BGP_PORT: u16 = 179;

/// Lists are sorted, so that equal meanings are equal. The digest of this is stored, so a new field
/// needs `skip_serializing_if` for its default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Options {
    pub as_number: AsNumber,
    pub subnet_as_numbers: BTreeMap<IpNet, AsNumber>,
    pub unit_as_numbers: BTreeMap<u32, AsNumber>,
    pub mesh: bool,
    pub peers: Vec<Peer>,
    pub subnet_peers: BTreeMap<IpNet, Vec<Peer>>,
    pub unit_peers: BTreeMap<u32, Vec<Peer>>,
    pub reflector_ids: BTreeMap<u32, Ipv4Addr>,
    pub reflector_label: Option<NodeLabel>,
    pub cluster_ips: BTreeSet<IpNet>,
    pub external_ips: BTreeSet<IpNet>,
    pub load_balancer_ips: BTreeSet<IpNet>,
    /// The URI of a Juju secret.
    pub password_secret: Option<String>,
}

/// The entries whose subnet holds one of the addresses, the narrowest last.
fn for_subnets<'a, T>(by_subnet: &'a BTreeMap<IpNet, T>, addresses: &[IpNet]) -> Vec<&'a T> {
    let holds = |subnet: &IpNet| addresses.iter().any(|own| subnet.contains(&own.addr()));
    let mut found: Vec<_> = by_subnet
        .iter()
        .filter(|(subnet, _)| holds(subnet))
        .collect();
    // On a node with both families, IPv4 decides.
    found.sort_by_key(|(subnet, _)| (subnet.addr().is_ipv4(), subnet.prefix_len()));
    found.into_iter().map(|(_, entry)| entry).collect()
}

impl Options {
    pub fn read(reader: &Reader<'_>, network: &PodNetwork) -> Result<Self, Problem> {
        let as_number = |node: &Node| node.read(text::as_number);
        let reflector_id = |node: &Node| node.read(cluster_id);
        let options = Self {
            as_number: reader.read_or("global-as-number", "64512", text::as_number)?,
            subnet_as_numbers: by_subnet(reader, "subnet-as-numbers", as_number)?,
            unit_as_numbers: by_unit(reader, "unit-as-numbers", as_number)?,
            mesh: reader.switch("node-to-node-mesh", true)?,
            peers: reader.read("global-bgp-peers", |text| peers(&yaml::parse(text)?))?,
            subnet_peers: without_empty(by_subnet(reader, "subnet-bgp-peers", peers)?),
            unit_peers: without_empty(by_unit(reader, "unit-bgp-peers", peers)?),
            reflector_ids: by_unit(reader, "route-reflector-cluster-ids", reflector_id)?,
            reflector_label: reader.read("route-reflector-label", NodeLabel::read)?,
            cluster_ips: advertised(reader, "bgp-service-cluster-ips", network)?,
            external_ips: advertised(reader, "bgp-service-external-ips", network)?,
            load_balancer_ips: advertised(reader, "bgp-service-loadbalancer-ips", network)?,
            password_secret: reader.read("bgp-password-secret", text::secret_uri)?,
        };
        if let Some(Err(cause)) = options.reflector_label.as_ref().map(NodeLabel::check) {
            reader.object("route-reflector-label", cause);
        }
        let names_a_key = options.all_peers().any(|peer| peer.password_key.is_some());
        if names_a_key && options.password_secret.is_none() {
            let text = "it is empty, and a peer has a password-key; set it to the secret's URI";
            return Err(Problem::new("bgp-password-secret", text));
        }
        Ok(options)
    }

    pub fn advertises_services(&self) -> bool {
        self.cluster_ips.len() + self.external_ips.len() + self.load_balancer_ips.len() > 0
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        use Capability::*;
        fn has_port<'a>(lists: impl IntoIterator<Item = &'a Vec<Peer>>) -> bool {
            lists.into_iter().flatten().any(|peer| peer.port.is_some())
        }
        let uses = [
            (
                "bgp-service-cluster-ips",
                ServiceIps,
                !self.cluster_ips.is_empty(),
            ),
            (
                "bgp-service-external-ips",
                ServiceIps,
                !self.external_ips.is_empty(),
            ),
            (
                "bgp-service-loadbalancer-ips",
                LoadBalancerIps,
                !self.load_balancer_ips.is_empty(),
            ),
            ("global-bgp-peers", PeerPort, has_port([&self.peers])),
            (
                "subnet-bgp-peers",
                PeerPort,
                has_port(self.subnet_peers.values()),
            ),
            (
                "unit-bgp-peers",
                PeerPort,
                has_port(self.unit_peers.values()),
            ),
        ];
        let used = uses.into_iter().filter(|(.., is_used)| *is_used);
        used.map(|(option, capability, _)| Need::of(option, capability))
    }

    /// `None` where the global number applies.
    pub fn as_number_of(&self, unit: u32, addresses: &[IpNet]) -> Option<AsNumber> {
        let by_subnet = || for_subnets(&self.subnet_as_numbers, addresses).pop();
        self.unit_as_numbers.get(&unit).or_else(by_subnet).copied()
    }

    /// A router named at several levels gets one session, as the narrowest level says.
    pub fn peers_of(&self, unit: u32, addresses: &[IpNet]) -> Vec<Peer> {
        let levels = std::iter::once(&self.peers)
            .chain(for_subnets(&self.subnet_peers, addresses))
            .chain(self.unit_peers.get(&unit));
        let others = levels
            .flatten()
            .filter(|peer| addresses.iter().all(|own| own.addr() != peer.address));
        let by_router: BTreeMap<_, _> = others
            .map(|peer| ((peer.address, peer.port), peer))
            .collect();
        by_router.into_values().cloned().collect()
    }

    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        let narrower = self.subnet_peers.values().chain(self.unit_peers.values());
        self.peers.iter().chain(narrower.flatten())
    }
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
    reader: &Reader<'_>,
    name: &str,
    read_value: impl Fn(&Node) -> Result<V, String>,
) -> Result<BTreeMap<IpNet, V>, Problem> {
    let subnet = |text: &str| {
        let range = text::range(text)?;
        let subnet = range.trunc();
        if range != subnet {
            let text = format!("{range} has host bits set and was read as {subnet}");
            reader.warn(name, text);
        }
        Ok(subnet)
    };
    reader.read(name, |text| map(text, subnet, read_value))
}

fn by_unit<V: PartialEq>(
    reader: &Reader<'_>,
    name: &str,
    read_value: impl Fn(&Node) -> Result<V, String>,
) -> Result<BTreeMap<u32, V>, Problem> {
    let ours = reader.application;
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
    reader.read(name, |text| map(text, unit, read_value))
}

fn peers(list: &Node) -> Result<Vec<Peer>, String> {
    if let Some(entry) = list.items().get(MAX_ITEMS) {
        return Err(entry.fault(format!("there are more than {MAX_ITEMS} peers; use fewer")));
    }
    let mut by_router = BTreeMap::new();
    for entry in list.items() {
        let peer = peer(entry)?;
        let earlier = by_router.insert((peer.address, peer.port), peer.clone());
        if earlier.is_some_and(|earlier| earlier != peer) {
            let address = peer.address;
            return Err(entry.fault(format!("{address} is given twice, differently; keep one")));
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
            let address = text::address(host)?;
            (address, Some(text::number(port, 1..=u16::MAX)?))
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

fn advertised(
    reader: &Reader<'_>,
    name: &str,
    network: &PodNetwork,
) -> Result<BTreeSet<IpNet>, Problem> {
    let read_item = |item: &String| {
        let range = text::range_or_address(item)?;
        if let Some(pool) = network.pools().find(|pool| overlap(&pool.cidr, &range)) {
            reader.warn(
                name,
                format!("{range} overlaps the pod range {}", pool.cidr),
            );
        }
        Ok(range)
    };
    reader.read(name, |text| {
        text::items(text)?.iter().map(read_item).collect()
    })
}
