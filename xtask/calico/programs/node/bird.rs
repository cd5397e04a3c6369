//! What shows of BIRD from outside: the node-to-node mesh, on its control socket. A session counts as
//! established when the other node's agent accepts a connection. BGPPeers are not modelled.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::datastore::Datastore;
use crate::resources::node::{Family, address};
use crate::resources::{BGP_CONFIGURATION, NODE, Resource};

const BGP_PORT: u16 = 179;
const SOCKET_DIR: &str = "/var/run/calico";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Mesh {
    peers: Arc<Mutex<Vec<IpAddr>>>,
}

#[derive(Debug, PartialEq)]
pub struct Session {
    pub peer: String,
    pub established: bool,
}

impl Mesh {
    pub fn update(&self, store: &Datastore, name: &str) -> Result<()> {
        let config = BGP_CONFIGURATION.get(store, "default")?;
        let off = config.is_some_and(|c| c.object["spec"]["nodeToNodeMeshEnabled"] == false);
        let nodes = if off { Vec::new() } else { NODE.list(store)? };
        *self.peers() = mesh_peers(name, &nodes);
        Ok(())
    }

    pub fn serve(&self) -> Result<()> {
        let bgp = TcpListener::bind(("::", BGP_PORT))
            .or_else(|_| TcpListener::bind(("0.0.0.0", BGP_PORT)))
            .context("listening on the BGP port")?;
        thread::spawn(move || bgp.incoming().for_each(drop));
        fs::create_dir_all(SOCKET_DIR)?;
        for family in Family::BOTH {
            let path = socket_path(family);
            if fs::exists(&path)? {
                fs::remove_file(&path)?;
            }
            let (listener, mesh) = (UnixListener::bind(path)?, self.clone());
            thread::spawn(move || {
                for client in listener.incoming() {
                    if let Err(error) = client.and_then(|client| mesh.answer(client, family)) {
                        eprintln!("BIRD control socket: {error}");
                    }
                }
            });
        }
        Ok(())
    }

    fn answer(&self, mut client: UnixStream, family: Family) -> io::Result<()> {
        client.set_read_timeout(Some(TIMEOUT))?;
        client.write_all(b"0001 BIRD stand-in ready.\n")?;
        let mut command = String::new();
        BufReader::new(&client).read_line(&mut command)?;
        let reply = match command.trim() {
            // The real one adds details for the second.
            "show protocols" | "show protocols all" => self.protocols(family),
            "show status" => "1000-BIRD stand-in\n0013 Daemon is up and running\n".into(),
            _ => "9001 the BIRD stand-in lacks that command\n".into(),
        };
        client.write_all(reply.as_bytes())
    }

    fn protocols(&self, family: Family) -> String {
        let mut peers = self.peers().clone();
        peers.retain(|&peer| Family::of(peer) == family);
        let rows = peers.into_iter().map(|peer| {
            let connection = TcpStream::connect_timeout(&(peer, BGP_PORT).into(), TIMEOUT / 10);
            row(peer, connection.is_ok())
        });
        format!(
            "2002-name     proto    table    state  since       info\n\
             1002-kernel1  Kernel   master   up     00:00:00\n{}0000 \n",
            rows.collect::<String>()
        )
    }

    fn peers(&self) -> MutexGuard<'_, Vec<IpAddr>> {
        self.peers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Asks the running agent for its sessions.
pub fn sessions(family: Family) -> Result<Vec<Session>> {
    let mut socket = UnixStream::connect(socket_path(family))
        .with_context(|| format!("unable to connect to BIRDv{} socket", family.number()))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(b"show protocols\n")?;
    let reply = io::read_to_string(socket)?;
    Ok(reply.lines().filter_map(|r| parse_row(r, family)).collect())
}

fn socket_path(family: Family) -> String {
    match family {
        Family::V4 => format!("{SOCKET_DIR}/bird.ctl"),
        Family::V6 => format!("{SOCKET_DIR}/bird6.ctl"),
    }
}

fn row(peer: IpAddr, established: bool) -> String {
    let name = peer.to_string().replace(['.', ':'], "_");
    let (state, info) = match established {
        true => ("up", "Established"),
        false => ("start", "Active        Socket: Connection refused"),
    };
    format!(" Mesh_{name} BGP      master   {state:6} 00:00:00    {info}\n")
}

fn parse_row(row: &str, family: Family) -> Option<Session> {
    let mut columns = row.strip_prefix(" Mesh_")?.split_whitespace();
    let separator = if family == Family::V4 { "." } else { ":" };
    Some(Session {
        peer: columns.next()?.replace('_', separator),
        established: columns.nth(4)? == "Established",
    })
}

/// Every Node with an address is a peer, whether or not an agent runs there. Route reflectors stay
/// out of the mesh.
fn mesh_peers(own_name: &str, nodes: &[Resource]) -> Vec<IpAddr> {
    let in_mesh = |node: &&Resource| node.text("/spec/bgp/routeReflectorClusterID").is_empty();
    let members = nodes.iter().filter(in_mesh);
    let (own, others): (Vec<_>, Vec<_>) = members.partition(|node| node.name() == own_name);
    let is_spoken = |family: &Family| own.iter().any(|node| address(node, *family).is_some());
    let families = Family::BOTH.into_iter().filter(is_spoken);
    let peers = families.flat_map(|f| others.iter().filter_map(move |node| address(node, f)));
    peers.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_mesh_has_no_reflectors_and_no_family_that_the_node_lacks() {
        let nodes = [
            ("a", json!({"ipv4Address": "10.0.0.1/24"})),
            (
                "b",
                json!({"ipv4Address": "10.0.0.2/24", "ipv6Address": "fd00::2/64"}),
            ),
            (
                "r",
                json!({"ipv4Address": "10.0.0.3/24", "routeReflectorClusterID": "1.0.0.1"}),
            ),
        ];
        let nodes = nodes.map(|(name, bgp)| {
            let mut node = NODE.blank(name);
            node.spec()["bgp"] = bgp;
            node
        });
        assert_eq!(mesh_peers("a", &nodes), [IpAddr::from([10, 0, 0, 2])]);
        assert!(mesh_peers("r", &nodes).is_empty());
    }

    #[test]
    fn a_row_is_read_back() {
        for (peer, established) in [("10.0.0.2", true), ("fd00::2", false)] {
            let (address, peer) = (peer.parse().unwrap(), peer.to_owned());
            let session = parse_row(&row(address, established), Family::of(address));
            assert_eq!(session, Some(Session { peer, established }));
        }
    }
}
