//! The charm's own metrics, in Prometheus's text format. What cannot be seen is left out.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::calico::ipam::PoolUse;
use crate::calico::readiness::Readiness;
use crate::flavor::Flavor;
use crate::health::Reason;
use crate::watch::Look;

const CUTTING_PODS_OFF: [Reason; 4] = [
    Reason::PodsGetNoNetwork,
    Reason::OtherCni,
    Reason::BgpDown,
    Reason::PodsStranded,
];

type Labels = Vec<(&'static str, String)>;

pub fn of(Look { world, verdict, .. }: &Look) -> String {
    let rollout = world.rollout().ok();
    let release = rollout.as_ref().map(|it| it.active.release.to_string());
    let info = vec![
        ("charm", world.flavor().to_string()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("release", release.unwrap_or_default()),
    ];
    let conditions = BTreeSet::from_iter(verdict.ranked().into_iter().map(|at| {
        let state = verdict.state_of(at).to_string();
        let labels = vec![("reason", at.reason.name().into()), ("state", state)];
        (labels, verdict.since(at.reason).as_second())
    }));
    // Reading every address block is work for one unit. Canal has none.
    let counts_pools = world.flavor() == Flavor::Calico && world.is_leader() == Ok(true);
    let pools = counts_pools
        .then(|| world.pool_use().ok())
        .flatten()
        .unwrap_or_default();
    let pool = |at: &PoolUse| {
        vec![
            ("pool", at.pool.name.clone()),
            ("cidr", at.pool.cidr.to_string()),
        ]
    };
    let expiry = world.etcd_access().ok().and_then(|access| access.expiry());
    [
        gauge(
            "info",
            "The charm, and the Calico release that agents are started at.",
            [(info, 1)],
        ),
        flag(
            "healthy",
            "Whether this node was seen to give pods a working network.",
            Some(
                verdict.health.is_ok()
                    && !verdict
                        .conditions
                        .iter()
                        .any(|at| CUTTING_PODS_OFF.contains(&at.reason)),
            ),
        ),
        flag(
            "datastore_ready",
            "Whether Calico's datastore is marked ready. Absent while etcd cannot be read.",
            world.readiness().ok().map(|it| it == Readiness::Ready),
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
            rollout.map(|it| !it.is_at_rest()),
        ),
        gauge(
            "etcd_certificate_expiry_timestamp_seconds",
            "When the etcd client certificate or its CA expires, whichever is first.",
            expiry.map(|time| (Labels::new(), time.as_second())),
        ),
        gauge(
            "pool_addresses",
            "The size of a pool. From the leader only.",
            pools.iter().map(|at| (pool(at), at.size())),
        ),
        gauge(
            "pool_addresses_used",
            "The addresses allocated in a pool. From the leader only.",
            pools.iter().map(|at| (pool(at), at.usage.addresses())),
        ),
    ]
    .concat()
}

fn flag(name: &str, help: &str, value: Option<bool>) -> String {
    gauge(name, help, value.map(|it| (Labels::new(), u8::from(it))))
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
    let lines = String::from_iter(
        samples
            .into_iter()
            .map(|(labels, value)| match &labels[..] {
                [] => format!("{name} {value}\n"),
                _ => format!(
                    "{name}{{{}}} {value}\n",
                    Vec::from_iter(labels.iter().map(label)).join(",")
                ),
            }),
    );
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
