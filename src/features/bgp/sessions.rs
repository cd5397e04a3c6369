//! This node's BGP sessions and their prefixes, for a person to read.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::bird::{self, Session};
use crate::condition::Seen;
use crate::world::World;

/// Each session's peer and whether it is established, with a line on it. Those that are down come
/// first. `None` if no BIRD answers.
pub fn describe_sessions(world: &World) -> Seen<Option<Vec<(IpAddr, bool, String)>>> {
    let answer = bird::ask_bird(world, "protocols all")?;
    let mut sessions = bird::sessions(&answer);
    sessions.sort_by_key(|session| (session.established, session.in_mesh, session.peer));
    let row = |session: &Session| {
        (
            session.peer,
            session.established,
            describe(session, world.now()),
        )
    };
    Ok((!answer.is_empty()).then(|| sessions.iter().map(row).collect()))
}

fn describe(session: &Session, now: Timestamp) -> String {
    let detail = |name: &str| session.details.get(name).map_or("", String::as_str);
    let kind = if session.in_mesh { "mesh" } else { "peer" };
    let age = age(&session.since, now).unwrap_or_else(|| format!("since {}", session.since));
    let (state, error) = session.info.split_once(' ').unwrap_or((&session.info, ""));
    let count = |word: &str| {
        let mut counts = detail("Routes").split(", ");
        counts
            .find_map(|count| count.strip_suffix(word))
            .unwrap_or("0")
    };
    let rest = match session.established {
        true => format!(
            "{} prefixes received, {} advertised",
            count(" imported"),
            count(" exported")
        ),
        false if error.is_empty() => "no prefixes".into(),
        false => error.into(),
    };
    format!(
        "{} AS{} {kind}: {state} {age}; {rest}",
        session.peer,
        detail("Neighbor AS")
    )
}

/// Calico's BIRD gives the time of day in UTC, and after 20 hours only the date.
fn age(since: &str, now: Timestamp) -> Option<String> {
    let now = TimeZone::UTC.to_datetime(now);
    if let Some(date) = since.parse::<Date>().ok().filter(|_| !since.contains(':')) {
        return Some(format!(
            "for about {}d",
            now.date().since(date).ok()?.get_days().max(1)
        ));
    }
    let today = since
        .parse::<Time>()
        .map(|time| now.date().to_datetime(time));
    let then = since.parse::<DateTime>().or(today).ok()?;
    let seconds = now.duration_since(then).as_secs();
    // Up to a minute ahead is the rounding of two clocks, and more is yesterday.
    let seconds = if seconds < -60 {
        seconds + 86_400
    } else {
        seconds.max(0)
    };
    Some(format!("for {:#}", SignedDuration::from_secs(seconds)))
}

/// The prefixes that this node has taken from a peer, and those that it advertises to it.
pub fn prefixes(world: &World, peer: IpAddr) -> Seen<[BTreeSet<IpNet>; 2]> {
    let (socket, mut found) = (
        bird::SOCKETS[usize::from(peer.is_ipv6())],
        <[BTreeSet<_>; 2]>::default(),
    );
    let sessions = bird::sessions(&world.bird_shows(socket, "protocols")?.unwrap_or_default());
    for session in sessions
        .iter()
        .filter(|session| session.peer == peer && session.established)
    {
        for (which, prefixes) in ["protocol", "export"].into_iter().zip(&mut found) {
            let routes = world.bird_shows(socket, &format!("route {which} {}", session.name))?;
            let prefix = |line: &str| {
                line.trim_start_matches("1007-")
                    .split_whitespace()
                    .next()?
                    .parse::<IpNet>()
                    .ok()
            };
            prefixes.extend(routes.unwrap_or_default().lines().filter_map(prefix));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_told_with_its_age_and_prefixes() {
        let answer = [
            "1002-Node_10_0_0_1 BGP      master   up     23:59:00    Established",
            "1006-  Description:    Connection to BGP peer",
            "   Routes:         3 imported, 1 filtered, 2 exported, 3 preferred",
            "     Neighbor AS:      65000",
            " ",
            "1002-kernel1  Kernel   master   up     2027-01-01",
            "1006-  Routes:         9 imported, 9 exported, 9 preferred",
            "1002-Mesh_10_0_0_2 BGP      master   start  2026-12-30  Active        Socket: Connection refused",
            "1006-    Neighbor AS:      64512",
        ];
        let now = "2027-01-02T01:00:05Z".parse().unwrap();
        let sessions = bird::sessions(&answer.join("\n"));
        assert_eq!(
            Vec::from_iter(sessions.iter().map(|session| describe(session, now))),
            [
                "10.0.0.1 AS65000 peer: Established for 1h 1m 5s; 3 prefixes received, 2 advertised",
                "10.0.0.2 AS64512 mesh: Active for about 3d; Socket: Connection refused",
            ]
        );
    }
}
