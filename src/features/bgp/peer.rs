//! A BGP peer: as the options name it, and as a BGPPeer resource.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;
use serde_json::{Value, json};

use crate::calico::Resource;
use crate::calico::field::{
    AS_NUMBER, KEEP_NEXT_HOP, NODE_SELECTOR, PEER_FILTERS, PEER_IP, PEER_NODE, PEER_PASSWORD,
    PEER_SELECTOR,
};
use crate::calico::network::Family;
use crate::calico::selector::Selector;
use crate::juju::UnitName;

/// Calico reads BGP passwords from a Kubernetes Secret, even with etcd as its datastore.
pub const PASSWORD_SECRET: &str = "calico-bgp-passwords";
/// The key for peers that name none.
pub const DEFAULT_PASSWORD: &str = "default";
/// The key for sessions between the cluster's own nodes.
pub const NODES_PASSWORD: &str = "nodes";

/// Set on a Calico node in the same write as its cluster ID, so that nobody peers with a
/// reflector that does not reflect yet.
pub const REFLECTOR_LABEL: &str = "calico.charm/route-reflector";

/// Marks a peer as one that the charm made for a unit.
const MARK: &str = "calico.charm/peer";

pub type AsNumber = u32;
pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Peer {
    pub address: IpAddr,
    pub port: Option<u16>,
    pub as_number: AsNumber,
    pub password_key: Option<String>,
    /// Over the labels of Kubernetes' nodes. Only those that match get this peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_next_hop: bool,
    /// Names in `bgp-filters`, in the order that they apply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<String>,
}

/// The reference to one key of the Secret, if the Secret has that key.
pub fn password(key: &str, available: &BTreeSet<String>) -> Option<Value> {
    let reference = json!({"secretKeyRef": {"name": PASSWORD_SECRET, "key": key}});
    available.contains(key).then_some(reference)
}

impl Peer {
    pub fn of(resource: &Resource) -> Option<Self> {
        let text = resource.get(PEER_IP)?;
        let with_port = text.parse::<SocketAddr>().ok();
        Some(Self {
            address: with_port.map(|both| both.ip()).or(text.parse().ok())?,
            port: with_port.map(|both| both.port()),
            as_number: resource.get(AS_NUMBER)?,
            password_key: None,
            node_selector: None,
            keeps_next_hop: false,
            filters: Vec::new(),
        })
    }

    pub fn is_for(&self, labels: &Labels) -> bool {
        let selector = self
            .node_selector
            .as_deref()
            .and_then(|text| text.parse::<Selector>().ok());
        selector.is_none_or(|selector| selector.matches(labels))
    }

    /// Whether both are for one router, each by a selector, and differ in more than that.
    pub fn contradicts(&self, other: &Self) -> bool {
        let unselective = |peer: &Self| Self {
            node_selector: None,
            ..peer.clone()
        };
        (self.address, self.port) == (other.address, other.port)
            && self.node_selector.is_some()
            && other.node_selector.is_some()
            && unselective(self) != unselective(other)
    }

    /// What tells one BGP session from another.
    pub fn session(&self) -> (IpAddr, Option<u16>, AsNumber) {
        (self.address, self.port, self.as_number)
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

    pub fn write_into(
        &self,
        resource: &mut Resource,
        application: &str,
        node: &str,
        passwords: &BTreeSet<String>,
    ) {
        if Self::of(resource).is_none_or(|stored| stored.session() != self.session()) {
            resource.set(PEER_IP, Some(self.endpoint()));
            resource.set(AS_NUMBER, Some(self.as_number));
        }
        resource.set(PEER_NODE, Some(node.into()));
        resource.set_annotation(MARK, Some("true"));
        let key = self.password_key.as_deref().unwrap_or(DEFAULT_PASSWORD);
        let filters = Vec::from_iter(
            self.filters
                .iter()
                .map(|name| filter_name(application, name)),
        );
        resource.manage([
            PEER_PASSWORD.is(password(key, passwords)),
            KEEP_NEXT_HOP.is(self.keeps_next_hop.then_some(true)),
            PEER_FILTERS.is(Some(filters).filter(|names| !names.is_empty())),
        ]);
    }
}

/// That of the BGPFilter for a name in `bgp-filters`.
pub fn filter_name(application: &str, name: &str) -> String {
    format!("{application}-{name}")
}

fn peer_name(unit: &UnitName, endpoint: &str, as_number: AsNumber) -> String {
    let endpoint = endpoint.replace(':', "-").replace(['[', ']'], "");
    format!("{}-{endpoint}-{as_number}", unit.slug())
}

pub fn is_marked(resource: &Resource) -> bool {
    resource.annotation(MARK).is_some()
}

/// Whether the peer has the name that this charm and the Python ones give one of this unit's.
pub fn is_peer_of(resource: &Resource, unit: &UnitName) -> bool {
    match (resource.get(PEER_IP), resource.get(AS_NUMBER)) {
        (Some(endpoint), Some(as_number)) => resource.name == peer_name(unit, &endpoint, as_number),
        _ => false,
    }
}

/// The unit that a peer is named after.
pub fn unit_of(resource: &Resource, application: &str) -> Option<UnitName> {
    let rest = resource.name.strip_prefix(application)?;
    let unit = UnitName {
        application: application.into(),
        number: rest.split('-').nth(1)?.parse().ok()?,
    };
    is_peer_of(resource, &unit).then_some(unit)
}

/// Whether the options may decide over this peer, for whichever unit.
pub fn is_charms_peer(resource: &Resource, application: &str) -> bool {
    resource.name == reflector_peer_name(application) || unit_of(resource, application).is_some()
}

/// The name of the one peer that joins every node to every labelled reflector.
pub fn reflector_peer_name(application: &str) -> String {
    format!("{application}-route-reflectors")
}

pub fn write_reflector_peer(resource: &mut Resource, passwords: &BTreeSet<String>) {
    resource.manage([
        NODE_SELECTOR.is(Some("all()".into())),
        PEER_SELECTOR.is(Some(format!("has({REFLECTOR_LABEL})"))),
        PEER_PASSWORD.is(password(NODES_PASSWORD, passwords)),
    ]);
}

pub fn is_labelled_reflector(labels: &Labels) -> bool {
    labels.contains_key(REFLECTOR_LABEL)
}

/// The nodes that a BGPPeer selects, at each end of its sessions.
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
        let far = text(PEER_SELECTOR)
            .map(|text| text.parse())
            .transpose()
            .ok()?;
        let near = text(NODE_SELECTOR).unwrap_or_default().parse().ok()?;
        let family = Peer::of(peer).map(|peer| Family::of(peer.address));
        (far.is_some() || peer.has(PEER_IP)).then_some(Self {
            node: text(PEER_NODE),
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
        let mut others = nodes.iter().filter(|(name, _)| *name != node);
        (near_here || far_here)
            && others.any(|(name, other)| {
                (near_here && far.matches(other)) || (far_here && is_near(name, other))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calico::{ResourceKind as Kind, stored};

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
