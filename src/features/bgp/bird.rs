//! Reads the state of BGP sessions from BIRD's answer to `show protocols`.

use std::net::IpAddr;

pub const SOCKETS: [&str; 2] = ["/var/run/calico/bird.ctl", "/var/run/calico/bird6.ctl"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub peer: IpAddr,
    pub in_mesh: bool,
    pub established: bool,
    /// BIRD's words for the state, with the last error if there is one.
    pub info: String,
}

pub fn sessions(answer: &str) -> Vec<Session> {
    answer.lines().filter_map(session).collect()
}

fn session(line: &str) -> Option<Session> {
    let columns: Vec<&str> = line
        .trim_start_matches("1002-")
        .split_whitespace()
        .collect();
    let [name, "BGP", _table, _state, rest @ ..] = columns.as_slice() else {
        return None;
    };
    // The time takes one column or two, by BIRD's settings.
    let info: Vec<&str> = rest
        .iter()
        .copied()
        .skip_while(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        .collect();
    let (origin, address) = name.split_once('_')?;
    let address = address.split("_port_").next()?;
    let peer = [".", ":"]
        .into_iter()
        .find_map(|joint| address.replace('_', joint).parse().ok())?;
    Some(Session {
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
