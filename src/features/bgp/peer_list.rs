//! Reads a list of peers.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use super::filter;
use super::peer::Peer;
use crate::config::yaml::Node;
use crate::config::{MAX_ITEMS, selector, text};

const BGP_PORT: u16 = 179;

pub fn read(list: &Node) -> Result<Vec<Peer>, String> {
    if let Some(entry) = list.items().get(MAX_ITEMS) {
        return Err(entry.fault(format!("there are more than {MAX_ITEMS} peers; use fewer")));
    }
    let mut by_router = BTreeMap::new();
    for entry in list.items() {
        let peer = peer(entry)?;
        let earlier = by_router.insert(
            (peer.address, peer.port, peer.node_selector.clone()),
            peer.clone(),
        );
        if earlier.is_some_and(|earlier| earlier != peer) {
            let address = peer.address;
            return Err(entry.fault(format!("{address} is given twice, differently; keep one")));
        }
    }
    Ok(by_router.into_values().collect())
}

fn peer(entry: &Node) -> Result<Peer, String> {
    let [
        address,
        as_number,
        password_key,
        port,
        node_selector,
        keeps_next_hop,
        filters,
    ] = entry.record([
        "address",
        "as-number",
        "password-key",
        "port",
        "node-selector",
        "keep-original-next-hop",
        "filters",
    ])?;
    let missing = |key| entry.fault(format!("this peer has no {key}; add one"));
    let (address, in_address) = address.ok_or_else(|| missing("address"))?.read(endpoint)?;
    let port = port
        .map(|node| node.read(|text| text::number(text, 1..=u16::MAX)))
        .transpose()?;
    if port
        .zip(in_address)
        .is_some_and(|(one, other)| one != other)
    {
        return Err(entry.fault("this peer has two ports; keep one"));
    }
    let names = |list: &Node| {
        let names: Result<_, String> = text::items(&list.to_text())?
            .iter()
            .map(|word| filter::name(word))
            .collect();
        names.map_err(|cause| list.fault(cause))
    };
    Ok(Peer {
        address,
        port: port.or(in_address).filter(|port| *port != BGP_PORT),
        as_number: as_number
            .ok_or_else(|| missing("as-number"))?
            .read(text::as_number)?,
        password_key: password_key.map(|node| node.read(secret_key)).transpose()?,
        node_selector: node_selector
            .map(|node| node.read(selector::canonical))
            .transpose()?,
        keeps_next_hop: keeps_next_hop.map_or(Ok(false), |node| node.read(text::boolean))?,
        filters: filters.map_or(Ok(Vec::new()), names)?,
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
    Ok((address, port))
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
