//! Compares the addresses that are allocated with those that pods have.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use crate::calico::ipam::{Allocation, Holder};
use crate::kubernetes::views;

/// The little that is kept of each pod, since all of the cluster's are held at once.
#[derive(Deserialize)]
#[serde(from = "views::Pod")]
pub struct Pod {
    /// `namespace/name`
    name: String,
    pub node: String,
    pub addresses: BTreeSet<IpAddr>,
    pub is_on_pod_network: bool,
    is_being_deleted: bool,
}

impl From<views::Pod> for Pod {
    fn from(pod: views::Pod) -> Self {
        Self {
            name: pod.path(),
            node: pod.node().into(),
            addresses: pod.addresses().collect(),
            is_on_pod_network: pod.is_on_pod_network(),
            is_being_deleted: pod.is_being_deleted(),
        }
    }
}

/// Who has each address of these ranges. Early releases kept no record of that, so the pods come first.
pub fn holders_in(
    ranges: &[IpNet],
    allocations: &[Allocation],
    pods: &[Pod],
) -> BTreeSet<(IpAddr, String)> {
    let users = pods
        .iter()
        .flat_map(|pod| pod.addresses.iter().map(move |address| (address, pod)));
    let users = BTreeMap::from_iter(users);
    let line = |Allocation { address, holder }: &Allocation| match (users.get(address), holder) {
        (Some(pod), _) => (*address, format!("{} on {}", pod.name, pod.node)),
        (None, Holder::Pod(name)) => (*address, format!("{name}, which does not have it")),
        (None, Holder::Other(kind)) => (*address, kind.clone()),
        (None, Holder::Unknown) => (*address, "no pod".into()),
    };
    let is_inside = |taken: &&Allocation| ranges.iter().any(|range| range.contains(&taken.address));
    allocations.iter().filter(is_inside).map(line).collect()
}

/// Where allocations and pods disagree: a line for the operator, by address.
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
        let holders =
            BTreeMap::from_iter(allocations.iter().map(|each| (each.address, &each.holder)));
        let by_name = BTreeMap::from_iter(pods.iter().map(|pod| (&pod.name, &pod.addresses)));
        let in_use = BTreeSet::from_iter(pods.iter().flat_map(|pod| &pod.addresses));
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
        // A pod that is being deleted may have given its address back already.
        for pod in pods.iter().filter(|pod| !pod.is_being_deleted) {
            let user = format!("{} on {}", pod.name, pod.node);
            for &address in &pod.addresses {
                users.entry(address).or_default().push(user.clone());
                let line = match holders.get(&address) {
                    None if !is_unknown(pod, address) => user.clone(),
                    Some(Holder::Pod(other)) if *other != pod.name => {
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

    /// What a later comparison found as well.
    pub fn confirmed_by(&self, later: &Self) -> Self {
        Self {
            leaked: &self.leaked & &later.leaked,
            unallocated: &self.unallocated & &later.unallocated,
            duplicated: &self.duplicated & &later.duplicated,
        }
    }
}
