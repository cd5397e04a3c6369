//! The BGP options.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use serde::Serialize;

use super::filter::{self, Filter};
use super::peer::{AsNumber, Labels, Peer};
use super::peer_list;
use crate::calico::Pool;
use crate::calico::capability::{Capability, Need};
use crate::calico::network::overlap;
use crate::config::text::{self, quote};
use crate::config::yaml::{self, Node};
use crate::config::{NodeLabel, PodNetwork, Problem, Reader};
use crate::juju::UnitName;
use crate::words::join;

const NO_ADVERTISE: &str = "65535:65282";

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
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub filters: BTreeMap<String, Filter>,
    /// For the routes in each range.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub communities: BTreeMap<IpNet, BTreeSet<String>>,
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
        let peers = peer_list::read;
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
            filters: reader.read("bgp-filters", filter::read)?,
            communities: reader.read("bgp-communities", |text| {
                map(text, text::range_or_address, communities)
            })?,
        };
        if let Some(Err(cause)) = options.reflector_label.as_ref().map(NodeLabel::check) {
            reader.object("route-reflector-label", cause);
        }
        let names_a_key = options.all_peers().any(|peer| peer.password_key.is_some());
        if names_a_key && options.password_secret.is_none() {
            let text = "it is empty, and a peer has a password-key; set it to the secret's URI";
            return Err(Problem::new("bgp-password-secret", text));
        }
        options.check_filters(reader, network)?;
        for pool in network.pools().filter(|pool| pool.is_for_load_balancers()) {
            if !options
                .load_balancer_ips
                .iter()
                .any(|range| overlap(range, &pool.cidr))
            {
                let text = format!(
                    "the pool {} is not advertised; add {}",
                    pool.name, pool.cidr
                );
                reader.warn("bgp-service-loadbalancer-ips", text);
            }
        }
        Ok(options)
    }

    fn check_filters(&self, reader: &Reader<'_>, network: &PodNetwork) -> Result<(), Problem> {
        for (option, peer) in self.peers_by_option() {
            if let Some(name) = peer
                .filters
                .iter()
                .find(|name| !self.filters.contains_key(*name))
            {
                let text = format!(
                    "peer {} names the filter {name}; add that to bgp-filters",
                    peer.address
                );
                return Err(Problem::new(option, text));
            }
        }
        let advertised = [
            &self.cluster_ips,
            &self.external_ips,
            &self.load_balancer_ips,
        ];
        let pools = network.pools().map(|pool| pool.cidr);
        let own = Vec::from_iter(pools.chain(advertised.into_iter().flatten().copied()));
        for (name, filter) in &self.filters {
            if filter.export.iter().any(|rule| rule.accepts_beyond(&own)) {
                let text = format!(
                    "{name} exports the host's own routes too; accept only a pool or an advertised range"
                );
                reader.warn("bgp-filters", text);
            }
            if !self.all_peers().any(|peer| peer.filters.contains(name)) {
                reader.warn(
                    "bgp-filters",
                    format!("no peer names {name}, so it has no effect"),
                );
            }
            // Calico adds communities only to what no rule has decided on.
            let mut accepted = filter.export.iter().filter(|rule| rule.accepts);
            if accepted.any(|rule| {
                self.communities
                    .keys()
                    .any(|range| overlap(range, &rule.cidr))
            }) {
                let text = format!(
                    "what {name} accepts is exported without its communities; reject the rest instead, with match: not-in"
                );
                reader.warn("bgp-filters", text);
            }
        }
        Ok(())
    }

    pub fn advertises_services(&self) -> bool {
        self.cluster_ips.len() + self.external_ips.len() + self.load_balancer_ips.len() > 0
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        use Capability::*;
        let mut uses = vec![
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
            ("bgp-communities", Communities, !self.communities.is_empty()),
        ];
        uses.extend(
            self.filters
                .values()
                .map(|filter| ("bgp-filters", filter.capability(), true)),
        );
        for (option, peer) in self.peers_by_option() {
            let own = [
                (option, PeerPort, peer.port.is_some()),
                (option, KeepNextHop, peer.keeps_next_hop),
            ];
            let new = Vec::from_iter(own.into_iter().filter(|each| !uses.contains(each)));
            uses.extend(new);
        }
        let used = uses.into_iter().filter(|(.., is_used)| *is_used);
        used.map(|(option, capability, _)| Need::of(option, capability))
    }

    /// `None` where the global number applies.
    pub fn as_number_of(&self, unit: u32, addresses: &[IpNet]) -> Option<AsNumber> {
        let by_subnet = || for_subnets(&self.subnet_as_numbers, addresses).pop();
        self.unit_as_numbers.get(&unit).or_else(by_subnet).copied()
    }

    /// A router named at several levels gets one session, as the narrowest level says. Within
    /// a level, an entry with a selector wins over one without.
    pub fn peers_of(&self, unit: u32, addresses: &[IpNet], labels: &Labels) -> Vec<Peer> {
        let others = self
            .levels(unit, addresses)
            .flat_map(|(_, peers)| peers)
            .filter(|peer| peer.is_for(labels))
            .filter(|peer| addresses.iter().all(|own| own.addr() != peer.address));
        let by_router: BTreeMap<_, _> = others
            .map(|peer| ((peer.address, peer.port), peer))
            .collect();
        by_router.into_values().cloned().collect()
    }

    /// The lists of peers for a unit, each with its option, the narrowest last.
    pub fn levels(
        &self,
        unit: u32,
        addresses: &[IpNet],
    ) -> impl Iterator<Item = (&'static str, &Vec<Peer>)> {
        let by_subnet = for_subnets(&self.subnet_peers, addresses).into_iter();
        std::iter::once(("global-bgp-peers", &self.peers))
            .chain(by_subnet.map(|peers| ("subnet-bgp-peers", peers)))
            .chain(
                self.unit_peers
                    .get(&unit)
                    .map(|peers| ("unit-bgp-peers", peers)),
            )
    }

    pub fn has_selectors(&self) -> bool {
        self.all_peers().any(|peer| peer.node_selector.is_some())
    }

    /// Whether a node's labels decide if it learns any routes.
    pub fn relies_on_selectors(&self) -> bool {
        !self.mesh && self.reflector_label.is_none() && self.has_selectors()
    }

    pub fn unfiltered(&self) -> Self {
        Self {
            filters: BTreeMap::new(),
            ..self.clone()
        }
    }

    /// The ranges with routes of these pools that the reflectors would keep to themselves.
    pub fn unreflected(&self, pools: &[Pool]) -> Vec<IpNet> {
        let has_reflectors = self.reflector_label.is_some() || !self.reflector_ids.is_empty();
        let tagged = self.communities.iter().filter(|(range, all)| {
            has_reflectors
                && all.contains(NO_ADVERTISE)
                && pools.iter().any(|pool| overlap(range, &pool.cidr))
        });
        tagged.map(|(range, _)| *range).collect()
    }

    fn peers_by_option(&self) -> impl Iterator<Item = (&'static str, &Peer)> {
        let global = self.peers.iter().map(|peer| ("global-bgp-peers", peer));
        let by_subnet = self
            .subnet_peers
            .values()
            .flatten()
            .map(|peer| ("subnet-bgp-peers", peer));
        let by_unit = self
            .unit_peers
            .values()
            .flatten()
            .map(|peer| ("unit-bgp-peers", peer));
        global.chain(by_subnet).chain(by_unit)
    }

    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers_by_option().map(|(_, peer)| peer)
    }

    /// Whether all routes of this pool go to the peer, and whether it may send back a way to them.
    /// A peer that is a node has the same filters at its end, and no default route to give.
    pub fn exchanges(&self, peer: &Peer, is_node: bool, pool: &Pool) -> bool {
        let filters = || {
            peer.filters
                .iter()
                .filter_map(|name| self.filters.get(name))
        };
        let imports = || filters().flat_map(|it| &it.import);
        let exports = || filters().flat_map(|it| &it.export);
        let default_route = IpNet::new(pool.cidr.addr(), 0).map_or(pool.cidr, |all| all.trunc());
        let is_imported = |route| filter::passes(imports(), route, true);
        let blocks = filter::sample_blocks(imports().chain(exports()), pool);
        blocks.into_iter().all(|block| {
            let comes_back = match is_node {
                true => is_imported(block) && filter::passes(exports(), block, true),
                false => [block, pool.cidr, default_route]
                    .into_iter()
                    .any(is_imported),
            };
            filter::passes(exports(), block, false) && comes_back
        })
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

fn communities(list: &Node) -> Result<BTreeSet<String>, String> {
    let all = text::items(&list.to_text())?
        .into_iter()
        .map(|word| community(&word));
    match all
        .collect::<Result<BTreeSet<_>, _>>()
        .map_err(|cause| list.fault(cause))?
    {
        all if all.is_empty() => {
            Err(list.fault("this range has no community; add one, or remove it"))
        }
        all => Ok(all),
    }
}

/// A standard one has two halves of 16 bits, and a large one three parts of 32.
fn community(text: &str) -> Result<String, String> {
    let parts = match text::fold(text).as_str() {
        "noexport" => vec!["65535", "65281"],
        "noadvertise" => NO_ADVERTISE.split(':').collect(),
        _ => text.split(':').collect(),
    };
    let most = match parts.len() {
        2 => u16::MAX.into(),
        3 => u32::MAX,
        _ => {
            return Err(
                quote(text) + " is not a community; write one like 65000:100 or 4200000000:1:100"
            );
        }
    };
    let numbers: Result<Vec<u32>, String> = parts
        .iter()
        .map(|part| text::number(part, 0..=most))
        .collect();
    Ok(join(
        numbers.map_err(|cause| format!("in {}, {cause}", quote(text)))?,
        ":",
    ))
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
        if let Some(pool) = network
            .pools()
            .find(|pool| overlap(&pool.cidr, &range) && !pool.is_for_load_balancers())
        {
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
