//! Compares the addresses that are allocated with those that pods have.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use serde::Deserialize;

use crate::calico::ipam::{Allocation, Holder};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    namespace: String,
    name: String,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    first: Option<IpAddr>,
    /// Absent before Kubernetes 1.16.
    #[serde(rename = "podIPs")]
    all: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    ip: IpAddr,
}

impl Pod {
    /// One that has ended still shows the address that it gave back.
    pub fn needs_an_address(&self) -> bool {
        !self.spec.host_network && !["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        let all = self.status.all.iter().map(|at| at.ip);
        all.chain(self.status.first).collect()
    }

    fn name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }
}

/// Each is a line for the operator, by address.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    pub leaked: BTreeSet<(IpAddr, String)>,
    pub unallocated: BTreeSet<(IpAddr, String)>,
    pub duplicated: BTreeSet<(IpAddr, String)>,
}

impl Findings {
    /// `pods` are those that need an address. `is_unknown` picks the pods' addresses whose
    /// allocations could not be looked at.
    pub fn of(
        allocations: &[Allocation],
        pods: &[Pod],
        is_unknown: impl Fn(&Pod, IpAddr) -> bool,
    ) -> Self {
        let mut findings = Self::default();
        let holders = BTreeMap::from_iter(allocations.iter().map(|at| (at.address, &at.holder)));
        let by_name = BTreeMap::from_iter(pods.iter().map(|pod| (pod.name(), pod.addresses())));
        let in_use = BTreeSet::from_iter(by_name.values().flatten());
        for Allocation { address, holder } in allocations {
            let leak = match holder {
                Holder::Pod(name) => match by_name.get(name) {
                    None => format!("for {name}, which is gone or has ended"),
                    Some(own) if own.is_empty() || own.contains(address) => continue,
                    Some(_) => format!("for {name}, which has another address"),
                },
                Holder::Unknown if !in_use.contains(address) => "for no pod".into(),
                _ => continue,
            };
            findings.leaked.insert((*address, leak));
        }

        let mut users = BTreeMap::<IpAddr, Vec<String>>::new();
        // One that is being deleted may have given its address back already.
        for pod in pods
            .iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        {
            let user = format!("{} on {}", pod.name(), pod.node());
            for address in pod.addresses() {
                users.entry(address).or_default().push(user.clone());
                let line = match holders.get(&address) {
                    None if !is_unknown(pod, address) => user.clone(),
                    Some(Holder::Pod(other)) if *other != pod.name() => {
                        format!("{user}; it is allocated to {other}")
                    }
                    _ => continue,
                };
                findings.unallocated.insert((address, line));
            }
        }
        for (address, mut users) in users {
            users.sort();
            if let Some(Holder::Other(kind)) = holders.get(&address) {
                users.push(format!("Calico's {kind}"));
            }
            if users.len() > 1 {
                findings.duplicated.insert((address, users.join(", ")));
            }
        }
        findings
    }

    /// What a later look found as well.
    pub fn confirmed_by(&self, later: &Self) -> Self {
        Self {
            leaked: &self.leaked & &later.leaked,
            unallocated: &self.unallocated & &later.unallocated,
            duplicated: &self.duplicated & &later.duplicated,
        }
    }
}
