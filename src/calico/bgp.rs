//! BGP: who peers with whom, and the resources that say so.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Value, json};

use super::network::Family;
use super::resource::{Resource, fields};
use super::selector::Selector;
use crate::juju::UnitName;

/// Calico reads BGP passwords from a Kubernetes Secret, even with etcd as its datastore.
pub const PASSWORD_SECRET: &str = "calico-bgp-passwords";
/// The key for peers that name none.
pub const DEFAULT_PASSWORD: &str = "default";
/// The key for sessions between the cluster's own nodes.
pub const NODES_PASSWORD: &str = "nodes";

/// Set on a Calico node in the same write as its cluster ID, so that nobody peers with a
/// reflector that does not reflect yet.
const REFLECTOR_LABEL: &str = "calico.charm/route-reflector";
/// Reflectors that serve the same clients share an ID. It only has to look like an address.
const LABELLED_CLUSTER_ID: Ipv4Addr = Ipv4Addr::new(224, 0, 0, 1);

pub type AsNumber = u32;
pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Peer {
    pub address: IpAddr,
    pub port: Option<u16>,
    pub as_number: AsNumber,
    pub password_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeLabel {
    pub key: String,
    /// `None` for any value.
    pub value: Option<String>,
}

/// As a Kubernetes label selector.
impl std::fmt::Display for NodeLabel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.key)?;
        self.value
            .iter()
            .try_for_each(|value| write!(f, "={value}"))
    }
}

/// The BGP options. Lists are sorted, so that equal meanings are equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Settings {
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
    let holds = |subnet: &IpNet| addresses.iter().any(|at| subnet.contains(&at.addr()));
    let mut found: Vec<_> = by_subnet
        .iter()
        .filter(|(subnet, _)| holds(subnet))
        .collect();
    // On a node with both families, IPv4 decides.
    found.sort_by_key(|(subnet, _)| (subnet.addr().is_ipv4(), subnet.prefix_len()));
    found.into_iter().map(|(_, entry)| entry).collect()
}

impl Settings {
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
            .filter(|peer| addresses.iter().all(|at| at.addr() != peer.address));
        let by_router: BTreeMap<_, _> = others
            .map(|peer| ((peer.address, peer.port), peer))
            .collect();
        by_router.into_values().cloned().collect()
    }

    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().chain(
            self.subnet_peers
                .values()
                .chain(self.unit_peers.values())
                .flatten(),
        )
    }

    /// Calico takes a reflector out of the mesh. So while there is a mesh, one chosen by its unit
    /// is marked too, and every node peers with it in the mesh's stead.
    pub fn write_node(
        &self,
        node: &mut Resource,
        unit: u32,
        kubernetes_labels: &Labels,
        mesh: bool,
    ) {
        let labelled = self.reflector_label.as_ref().is_some_and(|label| {
            let found = kubernetes_labels.get(&label.key);
            found.is_some() && (label.value.is_none() || label.value.as_ref() == found)
        });
        let by_label = labelled.then_some(LABELLED_CLUSTER_ID);
        node.manage(fields([
            (
                "bgp.asNumber",
                json!(self.as_number_of(unit, &super::node::addresses(node))),
            ),
            (
                "bgp.routeReflectorClusterID",
                json!(self.reflector_ids.get(&unit).copied().or(by_label)),
            ),
        ]));
        let marked = labelled || (mesh && self.reflector_ids.contains_key(&unit));
        node.set_label(REFLECTOR_LABEL, marked.then_some("true"));
    }

    /// `mesh` is what the mesh should be now, which lags the option while it is being left.
    pub fn write_global(&self, global: &mut Resource, mesh: bool, passwords: &BTreeSet<String>) {
        let ranges = |ranges: &BTreeSet<IpNet>| match ranges.is_empty() {
            true => Value::Null,
            false => ranges.iter().map(|cidr| json!({"cidr": cidr})).collect(),
        };
        global.manage(fields([
            ("asNumber", json!(self.as_number)),
            ("nodeToNodeMeshEnabled", json!(mesh)),
            (
                "nodeMeshPassword",
                if mesh {
                    password(NODES_PASSWORD, passwords)
                } else {
                    Value::Null
                },
            ),
            ("serviceClusterIPs", ranges(&self.cluster_ips)),
            ("serviceExternalIPs", ranges(&self.external_ips)),
            ("serviceLoadBalancerIPs", ranges(&self.load_balancer_ips)),
        ]));
    }
}

pub fn mesh_is_on(global: &Resource) -> bool {
    global.get("nodeToNodeMeshEnabled").unwrap_or(true)
}

fn password(key: &str, available: &BTreeSet<String>) -> Value {
    match available.contains(key) {
        true => json!({"secretKeyRef": {"name": PASSWORD_SECRET, "key": key}}),
        false => Value::Null,
    }
}

impl Peer {
    pub fn of(resource: &Resource) -> Option<Self> {
        let with_port = resource.get::<SocketAddr>("peerIP");
        Some(Self {
            address: with_port
                .map(|at| at.ip())
                .or_else(|| resource.get("peerIP"))?,
            port: with_port.map(|at| at.port()),
            as_number: resource.get("asNumber")?,
            password_key: None,
        })
    }

    pub fn is_same_session(&self, other: &Self) -> bool {
        (self.address, self.port, self.as_number) == (other.address, other.port, other.as_number)
    }

    fn endpoint(&self) -> String {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).to_string(),
            None => self.address.to_string(),
        }
    }

    pub fn name(&self, unit: &UnitName) -> String {
        peer_name(unit, &self.endpoint(), self.as_number)
    }

    pub fn write_into(&self, resource: &mut Resource, node: &str, passwords: &BTreeSet<String>) {
        if Self::of(resource).is_none_or(|stored| !stored.is_same_session(self)) {
            resource.set("peerIP", json!(self.endpoint()));
            resource.set("asNumber", json!(self.as_number));
        }
        resource.set("node", json!(node));
        let key = self.password_key.as_deref().unwrap_or(DEFAULT_PASSWORD);
        resource.manage(fields([("password", password(key, passwords))]));
    }
}

fn peer_name(unit: &UnitName, endpoint: &str, as_number: AsNumber) -> String {
    format!(
        "{}-{}-{as_number}",
        unit.slug(),
        endpoint.replace(':', "-").replace(['[', ']'], "")
    )
}

/// Whether this charm or a Python one made the peer for this unit. Only then is its name the one
/// that its own address and AS number give.
pub fn is_peer_of(resource: &Resource, unit: &UnitName) -> bool {
    match (resource.get::<String>("peerIP"), resource.get("asNumber")) {
        (Some(endpoint), Some(as_number)) => resource.name == peer_name(unit, &endpoint, as_number),
        _ => false,
    }
}

/// Whether the options decide over this peer, for whichever unit.
pub fn is_charms_peer(resource: &Resource, application: &str) -> bool {
    let number = || {
        resource
            .name
            .strip_prefix(application)?
            .split('-')
            .nth(1)?
            .parse()
            .ok()
    };
    let unit = number().map(|number| UnitName {
        application: application.into(),
        number,
    });
    resource.name == reflector_peer_name(application)
        || unit.is_some_and(|unit| is_peer_of(resource, &unit))
}

/// The name of the one peer that joins every node to every labelled reflector.
pub fn reflector_peer_name(application: &str) -> String {
    format!("{application}-route-reflectors")
}

pub fn write_reflector_peer(resource: &mut Resource, passwords: &BTreeSet<String>) {
    resource.manage(fields([
        ("nodeSelector", json!("all()")),
        ("peerSelector", json!(format!("has({REFLECTOR_LABEL})"))),
        ("password", password(NODES_PASSWORD, passwords)),
    ]));
}

pub fn is_labelled_reflector(labels: &Labels) -> bool {
    labels.contains_key(REFLECTOR_LABEL)
}

/// Whom a BGPPeer joins.
pub struct Peering {
    node: Option<String>,
    near: Selector,
    far: Option<Selector>,
    /// `None` between nodes, which peer in each family that they have.
    family: Option<Family>,
}

impl Peering {
    /// `None` for one that Calico would pass over.
    pub fn of(peer: &Resource) -> Option<Self> {
        let text = |field| peer.get::<String>(field).filter(|text| !text.is_empty());
        let far = text("peerSelector")
            .map(|text| text.parse())
            .transpose()
            .ok()?;
        let near = text("nodeSelector").unwrap_or_default().parse().ok()?;
        let family = Peer::of(peer).map(|peer| Family::of(peer.address));
        (far.is_some() || peer.has("peerIP")).then_some(Self {
            node: text("node"),
            near,
            far,
            family,
        })
    }

    pub fn carries(&self, family: Family) -> bool {
        self.family.is_none_or(|only| only == family)
    }

    /// Whether it gives `node` a session, in a cluster of these nodes.
    pub fn serves(&self, node: &str, nodes: &BTreeMap<String, Labels>) -> bool {
        let no_labels = Labels::new();
        let labels = nodes.get(node).unwrap_or(&no_labels);
        let is_near = |name: &str, labels: &Labels| {
            self.node.as_deref().is_none_or(|only| only == name) && self.near.matches(labels)
        };
        let Some(far) = &self.far else {
            return is_near(node, labels);
        };
        // A peering by selector is made from both ends.
        let (near_here, far_here) = (is_near(node, labels), far.matches(labels));
        (near_here || far_here)
            && nodes
                .iter()
                .filter(|(name, _)| *name != node)
                .any(|(name, other)| {
                    (near_here && far.matches(other)) || (far_here && is_near(name, other))
                })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::resource::Kind;
    use crate::calico::resource::tests::stored;

    #[test]
    fn a_peer_is_ours_only_by_the_whole_of_its_name() {
        let unit: UnitName = "calico/1".parse().unwrap();
        let ours = |name, address| {
            is_peer_of(
                &stored(
                    Kind::BgpPeer,
                    name,
                    json!({"peerIP": address, "asNumber": 65000}),
                ),
                &unit,
            )
        };
        assert!(ours("calico-1-10.0.0.1-65000", "10.0.0.1"));
        assert!(ours("calico-1-fd00-0--1-65000", "fd00:0::1"));
        assert!(!ours("calico-1-by-hand", "10.0.0.1"));
        assert!(!ours("calico-10-10.0.0.1-65000", "10.0.0.1"));
    }

    #[test]
    fn a_peering_with_reflectors_serves_nobody_until_there_is_one() {
        let mut peer = Resource::new(Kind::BgpPeer, "p", None);
        write_reflector_peer(&mut peer, &BTreeSet::new());
        let peering = Peering::of(&peer).unwrap();
        let mut nodes = BTreeMap::from([("a".into(), Labels::new()), ("b".into(), Labels::new())]);
        assert!(!peering.serves("a", &nodes));
        nodes.insert(
            "b".into(),
            Labels::from([(REFLECTOR_LABEL.into(), "true".into())]),
        );
        assert!(peering.serves("a", &nodes) && peering.serves("b", &nodes));
    }
}
