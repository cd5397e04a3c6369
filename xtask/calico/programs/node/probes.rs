//! The liveness and readiness flags of `calico-node`.

use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ureq::Agent;

use super::bird::{self, Session};
use super::{NODENAME_FILE, felix};
use crate::resources::node::Family;

pub const FLAGS: [&str; 6] = [
    "felix-live",
    "felix-ready",
    "bird-live",
    "bird-ready",
    "bird6-live",
    "bird6-ready",
];

/// For this long after start-up every peer must be established; later one is enough.
const STRICT_PERIOD: Duration = Duration::from_secs(30);

pub fn run(flags: &[&str]) -> ExitCode {
    match flags.iter().try_for_each(|flag| check(flag)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("calico/node is not ready: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn check(flag: &str) -> Result<()> {
    let family = match flag.starts_with("bird6") {
        true => Family::V6,
        false => Family::V4,
    };
    match flag {
        "felix-live" => ask_felix("liveness").context("Felix is not live"),
        "felix-ready" => ask_felix("readiness").context("felix is not ready"),
        "bird-live" | "bird6-live" => bird::sessions(family)
            .map(drop)
            .context("bird/confd is not live"),
        _ => ask_bird(family).context("BIRD is not ready"),
    }
}

fn ask_felix(probe: &str) -> Result<()> {
    let config = Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(5)))
        .proxy(None);
    let url = format!("http://{}/{probe}", felix::health_address());
    let status = Agent::from(config.build()).get(url).call()?.status();
    let code = status.as_u16();
    ensure!(status.is_success(), "{probe} probe reporting {code}");
    Ok(())
}

fn ask_bird(family: Family) -> Result<()> {
    let file = fs::metadata(NODENAME_FILE).context("Failed to stat() nodename file")?;
    let age = file.modified()?.elapsed().unwrap_or_default();
    judge(&bird::sessions(family)?, age)
}

fn judge(sessions: &[Session], age: Duration) -> Result<()> {
    let down = sessions.iter().filter(|session| !session.established);
    let down: Vec<_> = down.map(|session| session.peer.as_str()).collect();
    let ready = down.is_empty() || age >= STRICT_PERIOD && down.len() < sessions.len();
    ensure!(ready, "BGP not established with {}", down.join(","));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_young_agent_needs_every_peer_and_an_older_one_needs_one() {
        for (states, seconds, ready) in [
            (&[][..], 0, true),
            (&[true, true], 0, true),
            (&[true, false], 29, false),
            (&[true, false], 30, true),
            (&[false, false], 999, false),
        ] {
            let sessions = states.iter().map(|&established| Session {
                peer: "10.0.0.2".into(),
                established,
            });
            let verdict = judge(&Vec::from_iter(sessions), Duration::from_secs(seconds));
            assert_eq!(verdict.is_ok(), ready, "{states:?} after {seconds} s");
        }
    }
}
