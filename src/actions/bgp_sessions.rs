//! `bgp-sessions`: what this node's BIRD says.

use super::common::{Params, Results, at_most, results};
use crate::config::text;
use crate::features::bgp;
use crate::words::texts;
use crate::world::Executor;

const MAX_LINES: usize = 500;

pub fn run(executor: &mut Executor, params: &Params) -> Results {
    let (world, peer) = (executor.world(), text::tidy(params.text("peer")));
    let peer = (!peer.is_empty()).then(|| text::address(&peer)).transpose();
    let peer = peer.map_err(|cause| format!("Invalid peer: {cause}"))?;
    let Some(mut sessions) = bgp::describe_sessions(world)? else {
        return Err("BIRD does not run on this node; the diagnose action says why".into());
    };
    sessions.retain(|(address, ..)| peer.is_none_or(|peer| peer == *address));
    let [received, advertised] = match peer {
        Some(peer) if sessions.is_empty() => {
            return Err(format!("This node has no session with {peer}").into());
        }
        Some(peer) => bgp::prefixes(world, peer)?,
        None => Default::default(),
    };
    let established = sessions.iter().filter(|(_, is_up, _)| *is_up).count();
    let lists = [
        (
            "result",
            vec![format!("{established} of {} established", sessions.len())],
        ),
        (
            "sessions",
            sessions.into_iter().map(|(.., line)| line).collect(),
        ),
        ("received", texts(received)),
        ("advertised", texts(advertised)),
    ];
    Ok(results(
        lists.map(|(key, lines)| (key, at_most(MAX_LINES, lines))),
    ))
}
