//! Reads the state of BGP sessions from BIRD's answer to `show protocols`, with or without `all`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::condition::Seen;
use crate::world::World;

/// For IPv4, and for IPv6.
pub const SOCKETS: [&str; 2] = ["/var/run/calico/bird.ctl", "/var/run/calico/bird6.ctl"];

/// A BIRD that does not run says nothing.
pub fn ask_bird(world: &World, what: &str) -> Seen<String> {
    let mut answers = String::new();
    for socket in SOCKETS {
        answers.extend(world.bird_shows(socket, what)?);
    }
    Ok(answers)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    /// BIRD's name for it.
    pub name: String,
    pub peer: IpAddr,
    pub in_mesh: bool,
    pub established: bool,
    /// BIRD's words for the state, with the last error if there is one.
    pub info: String,
    /// When the state last changed: a time of day, a date, or both.
    pub since: String,
    /// Only from `all`: the lines of the form `NAME: VALUE`.
    pub details: BTreeMap<String, String>,
}

pub fn sessions(answer: &str) -> Vec<Session> {
    let (mut all, mut is_in_session) = (Vec::<Session>::new(), false);
    for line in answer.lines() {
        // A line begins with its code, or with a space for the code before. Details are indented.
        let text = line.strip_prefix(' ').or(line.get(5..)).unwrap_or_default();
        if !text.starts_with(' ') {
            let found = session(text);
            is_in_session = found.is_some();
            all.extend(found);
        } else if let Some((name, value)) = text.split_once(':').filter(|_| is_in_session)
            && let Some(last) = all.last_mut()
        {
            last.details.insert(name.trim().into(), value.trim().into());
        }
    }
    all
}

fn session(line: &str) -> Option<Session> {
    let columns = Vec::from_iter(line.split_whitespace());
    let [name, "BGP", _table, _state, rest @ ..] = columns.as_slice() else {
        return None;
    };
    // The time takes one column or two, by BIRD's settings.
    let is_time = |word: &&&str| word.starts_with(|c: char| c.is_ascii_digit());
    let (since, info) = rest.split_at(rest.iter().take_while(is_time).count());
    let (origin, address) = name.split_once('_')?;
    let address = address.split("_port_").next()?;
    let peer = [".", ":"]
        .into_iter()
        .find_map(|joint| address.replace('_', joint).parse().ok())?;
    Some(Session {
        name: name.to_string(),
        since: since.join(" "),
        details: BTreeMap::new(),
        peer,
        in_mesh: origin == "Mesh",
        established: info.first() == Some(&"Established"),
        info: info.join(" "),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_are_read_by_peer() {
        let answer = "0001 BIRD 2.0.12 ready.\n\
            2002-Name Proto Table State Since Info\n\
            1002-Mesh_10_0_0_6 BGP master up 2026-01-02 10:00:02 Established\n \
            kernel1 Kernel master up 10:00:00\n \
            Node_fd00__1_port_180 BGP --- start 10:00:00.120 Active Socket: Connection refused\n\
            0000\n";
        let found = sessions(answer);
        let summary: Vec<_> = found
            .iter()
            .map(|session| {
                (
                    session.peer.to_string(),
                    session.in_mesh,
                    session.established,
                )
            })
            .collect();
        assert_eq!(
            summary,
            [
                ("10.0.0.6".into(), true, true),
                ("fd00::1".into(), false, false)
            ]
        );
        assert_eq!(found[1].info, "Active Socket: Connection refused");
    }
}
