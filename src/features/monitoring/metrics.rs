//! The charm's own metrics, in Prometheus's text format. What cannot be seen is left out.

use std::collections::BTreeSet;
use std::fmt::Display;

use jiff::Timestamp;

use crate::calico::Readiness;
use crate::calico::ipam::PoolUse;
use crate::cluster;
use crate::condition::Reason;
use crate::juju::State;
use crate::words::join;
use crate::world::World;

type Labels = Vec<(&'static str, String)>;

/// `conditions` are the status's: each reason with its state, and since when it has held.
pub fn render(
    world: &World,
    has_proof_of_health: bool,
    conditions: &[(Reason, State, Timestamp)],
) -> String {
    let rollout = cluster::rollout(world).ok();
    let release = rollout
        .as_ref()
        .map(|rollout| rollout.active.release.to_string());
    let info = vec![
        ("charm", world.flavor().to_string()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("release", release.unwrap_or_default()),
    ];
    let mut reasons = conditions.iter().map(|(reason, ..)| reason);
    let is_cut_off = reasons.any(|reason| reason.cuts_pods_off());
    let conditions = BTreeSet::from_iter(conditions.iter().map(|(reason, state, since)| {
        let labels = [
            ("reason", reason.name().into()),
            ("state", state.to_string()),
        ];
        (labels.to_vec(), since.as_second())
    }));
    // Reading every address block is work for one unit. Flannel has none.
    let pools = match world.networking().is_calico() && world.is_leader() == Ok(true) {
        true => cluster::pool_use(world).unwrap_or_default(),
        false => Vec::new(),
    };
    let pool = |PoolUse { pool, .. }: &PoolUse| {
        vec![("pool", pool.name.clone()), ("cidr", pool.cidr.to_string())]
    };
    let validity = world.agents_etcd().ok().and_then(|etcd| etcd?.validity());
    let readiness = cluster::readiness(world).ok();
    [
        gauge(
            "info",
            "The charm, and the Calico release that agents are started at.",
            [(info, 1)],
        ),
        flag(
            "healthy",
            "Whether this node was seen to give pods a working network.",
            Some(has_proof_of_health && !is_cut_off),
        ),
        flag(
            "datastore_ready",
            "Whether Calico's datastore is marked ready. Absent while it cannot be read.",
            readiness.map(|readiness| readiness == Readiness::Ready),
        ),
        gauge(
            "condition",
            "A condition that holds now.",
            conditions.iter().map(|(labels, _)| (labels.clone(), 1)),
        ),
        gauge(
            "condition_start_timestamp_seconds",
            "When a condition began.",
            conditions,
        ),
        flag(
            "rollout_in_progress",
            "Whether agents are being replaced, or their images fetched.",
            rollout.map(|rollout| !rollout.is_at_rest()),
        ),
        gauge(
            "etcd_certificate_expiry_timestamp_seconds",
            "When the etcd client certificate or its CA expires, whichever is first.",
            validity.map(|validity| (Labels::new(), validity.until.as_second())),
        ),
        gauge(
            "pool_addresses",
            "The size of a pool. From the leader only.",
            pools.iter().map(|used| (pool(used), used.size())),
        ),
        gauge(
            "pool_addresses_used",
            "The addresses allocated in a pool. From the leader only.",
            pools
                .iter()
                .map(|used| (pool(used), used.usage.addresses())),
        ),
    ]
    .concat()
}

fn flag(name: &str, help: &str, value: Option<bool>) -> String {
    gauge(name, help, value.map(|on| (Labels::new(), u8::from(on))))
}

fn gauge<T: Display>(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, T)>,
) -> String {
    let name = format!("calico_charm_{name}");
    let label = |(label, value): &(&str, String)| {
        let escaped = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        format!("{label}=\"{escaped}\"")
    };
    let line = |(labels, value): (Labels, T)| match join(labels.iter().map(label), ",") {
        labels if labels.is_empty() => format!("{name} {value}\n"),
        labels => format!("{name}{{{labels}}} {value}\n"),
    };
    let lines = String::from_iter(samples.into_iter().map(line));
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line() {
        let text = gauge("x", "An x.", [(vec![("pool", "a\"} 1\nb\\".into())], 2)]);
        assert_eq!(
            text.lines().last(),
            Some(r#"calico_charm_x{pool="a\"} 1\nb\\"} 2"#)
        );
    }
}
