//! A stand-in for confd and BIRD: the BGP sessions that Calico's resources give a node.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde_json::Value;

use super::calico::range_of;
use super::network::Traffic;
use super::{State, Unit};

#[derive(Clone, Debug)]
pub struct Session {
    /// `Mesh`, `Global` or `Node`.
    pub origin: &'static str,
    pub peer: IpAddr,
    pub established: bool,
}

struct Topology {
    mesh: bool,
    nodes: BTreeMap<String, Value>,
    peers: BTreeMap<String, Value>,
}

fn addresses(node: &Value) -> impl Iterator<Item = IpAddr> {
    let fields = ["ipv4Address", "ipv6Address"].into_iter();
    fields.filter_map(|field| Some(range_of(&node["spec"]["bgp"][field])?.addr()))
}

fn selects(selector: &Value, node: &Value) -> bool {
    let labels = &node["metadata"]["labels"];
    let selector = selector.as_str().unwrap_or("all()");
    if let Some((label, value)) = selector.split_once(" == ") {
        labels[label] == value.trim_matches(['\'', '"'])
    } else if let Some(label) = selector.strip_prefix("has(") {
        !labels[label.trim_end_matches(')')].is_null()
    } else {
        assert_eq!(selector, "all()", "the stand-in lacks this selector");
        true
    }
}

impl Topology {
    fn peers_of(&self, name: &str) -> BTreeMap<IpAddr, &'static str> {
        let mut found = BTreeMap::new();
        let Some(own) = self.nodes.get(name) else {
            return found;
        };
        let others = || self.nodes.iter().filter(|(other, _)| *other != name);
        for spec in self.peers.values().map(|peer| &peer["spec"]) {
            let is_near = |name: &str, node: &Value| {
                (spec["node"].is_null() || spec["node"] == name)
                    && selects(&spec["nodeSelector"], node)
            };
            let is_global = spec["node"].is_null() && spec["nodeSelector"].is_null();
            let origin = if is_global { "Global" } else { "Node" };
            let router = spec["peerIP"].as_str().and_then(|text| {
                let with_port = text.parse::<SocketAddr>().map(|at| at.ip());
                with_port.or_else(|_| text.parse()).ok()
            });
            let is_far = |node: &Value| match router {
                Some(router) => addresses(node).any(|at| at == router),
                None => selects(&spec["peerSelector"], node),
            };
            found.extend(router.filter(|_| is_near(name, own)).map(|at| (at, origin)));
            // A peering between two of the cluster's nodes is made from both ends.
            for (other, node) in others() {
                let outward = router.is_none() && is_near(name, own) && is_far(node);
                if outward || (is_near(other, node) && is_far(own)) {
                    found.extend(addresses(node).map(|at| (at, origin)));
                }
            }
        }
        // Reflectors take no part in the mesh. For the others it displaces any other session.
        let meshes =
            |node: &Value| self.mesh && node["spec"]["bgp"]["routeReflectorClusterID"].is_null();
        for (_, node) in others().filter(|(_, node)| meshes(own) && meshes(node)) {
            found.extend(addresses(node).map(|at| (at, "Mesh")));
        }
        found.retain(|peer, _| addresses(own).all(|at| at != *peer));
        found
    }
}

impl State {
    fn runs_bird(&self, machine: Unit) -> bool {
        let host = &self.machines[&machine];
        host.up && !host.agent_crashes && self.agent_on(machine).is_some_and(|at| at.runs_bird())
    }

    pub fn bgp_sessions(&self, machine: Unit) -> Vec<Session> {
        let Some(store) = self.agent_on(machine).and_then(|pod| self.store_of(pod)) else {
            return Vec::new();
        };
        let etcd = self.calico(store);
        let global = etcd
            .resource("BGPConfiguration", "default")
            .unwrap_or_default();
        let topology = Topology {
            mesh: global["spec"]["nodeToNodeMeshEnabled"] != false,
            nodes: etcd.resources("Node"),
            peers: etcd.resources("BGPPeer"),
        };
        let session = |(peer, origin)| {
            let mut machines = self.machines.iter();
            let far = machines.find(|(_, at)| at.addresses.iter().any(|at| at.addr() == peer));
            Session {
                origin,
                peer,
                established: !self.silent_routers.contains(&peer)
                    && !self.machines[&machine].drops.contains(&Traffic::Bgp)
                    && far.is_none_or(|(far, _)| {
                        self.runs_bird(*far) && !self.is_dropped([machine, *far], Traffic::Bgp)
                    }),
            }
        };
        let peers = topology.peers_of(&self.calico_name(machine));
        peers.into_iter().map(session).collect()
    }

    /// The answer to `show protocols`, if anything listens on the socket.
    pub(super) fn show_protocols(&self, machine: Unit, ipv6: bool) -> Option<String> {
        let mut answer = String::from(
            "0001 BIRD v0.3.3+birdv1.6.8 ready.\n\
             2002-name     proto    table    state  since       info\n\
             1002-kernel1  Kernel   master   up     10:00:00\n",
        );
        let sessions = self.bgp_sessions(machine);
        for session in sessions.iter().filter(|at| at.peer.is_ipv6() == ipv6) {
            let address = session.peer.to_string().replace(['.', ':'], "_");
            let state = match session.established {
                true => "up     10:00:02    Established",
                false => "start  10:00:00    Active        Socket: Connection refused",
            };
            answer += &format!(" {}_{address} BGP master {state}\n", session.origin);
        }
        self.runs_bird(machine).then_some(answer + "0000 \n")
    }
}
