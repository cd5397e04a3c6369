//! What etcd holds: Calico's resources and the charm's records.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{World, etcd_trouble};
use crate::calico::bgp::Labels;
use crate::calico::ipam::{self, PoolUse, Usage};
use crate::calico::network::Family;
use crate::calico::pools::Pool;
use crate::calico::readiness::Readiness;
use crate::calico::resource::{Kind, Resource};
use crate::datastore::Entry;
use crate::datastore::records::{self, Report, Slot};
use crate::health::Seen;
use crate::host::paths;
use crate::juju::UnitName;

/// The name of each cluster-wide resource.
const GLOBAL: &str = "default";

/// A unit, as far as BGP is concerned.
pub struct Member {
    pub unit: UnitName,
    pub calico_node: String,
    pub addresses: Vec<IpNet>,
    /// Those that it has, or could be given, an address of.
    pub families: BTreeSet<Family>,
}

impl From<&Report> for Member {
    fn from(report: &Report) -> Self {
        Self {
            unit: report.unit.clone(),
            calico_node: report.calico_node.clone(),
            addresses: report.addresses.clone(),
            families: report.families.clone(),
        }
    }
}

impl World {
    /// One that does not exist comes back blank, ready to be filled in.
    pub fn calico(&self, kind: Kind, name: &str) -> Seen<Resource> {
        let entry = self
            .datastore()?
            .get(&kind.key(name))
            .map_err(etcd_trouble)?;
        Ok(Resource::new(kind, name, entry.as_ref()))
    }

    pub fn calico_global(&self, kind: Kind) -> Seen<Resource> {
        self.calico(kind, GLOBAL)
    }

    pub fn calico_list(&self, kind: Kind, name_prefix: &str) -> Seen<Vec<Resource>> {
        let entries = self
            .datastore()?
            .list(&kind.key(name_prefix))
            .map_err(etcd_trouble)?;
        Ok(entries
            .iter()
            .map(|entry| Resource::listed(kind, entry))
            .filter(Resource::exists)
            .collect())
    }

    /// For kinds that grow with the cluster: keeps only what `pick` makes of each.
    pub fn calico_scan<T>(&self, kind: Kind, pick: impl Fn(Resource) -> Option<T>) -> Seen<Vec<T>> {
        let mut picked = Vec::new();
        let visit = |entry| {
            picked.extend(
                Some(Resource::listed(kind, &entry))
                    .filter(Resource::exists)
                    .and_then(&pick),
            )
        };
        self.datastore()?
            .scan(&kind.key(""), visit)
            .map_err(etcd_trouble)?;
        Ok(picked)
    }

    pub fn pools(&self) -> Seen<Vec<Pool>> {
        Ok(self
            .calico_list(Kind::IpPool, "")?
            .iter()
            .filter_map(Pool::of)
            .collect())
    }

    /// The labels of each Calico node that speaks BGP.
    pub fn bgp_nodes(&self) -> Seen<BTreeMap<String, Labels>> {
        let pick = |node: Resource| node.has("bgp").then(|| (node.name.clone(), node.labels()));
        Ok(self.calico_scan(Kind::Node, pick)?.into_iter().collect())
    }

    /// The Calico nodes that an agent has run on. Canal's agents give theirs no BGP address.
    pub fn agent_nodes(&self) -> Seen<Vec<String>> {
        let counts = |node: &Resource| node.has("bgp") || !self.flavor().is_calico();
        self.calico_scan(Kind::Node, |node| counts(&node).then_some(node.name))
    }

    pub fn readiness(&self) -> Seen<Readiness> {
        Ok(Readiness::of(
            &self.calico_global(Kind::ClusterInformation)?,
        ))
    }

    /// Visits the keys under a prefix, and keeps none.
    pub fn scan(&self, prefix: &str, visit: impl FnMut(Entry)) -> Seen<()> {
        self.datastore()?.scan(prefix, visit).map_err(etcd_trouble)
    }

    /// One pass over all address blocks, whose number grows with the cluster.
    pub fn pool_use(&self) -> Seen<Vec<PoolUse>> {
        let unused = |pool| PoolUse {
            pool,
            usage: Usage::default(),
        };
        let mut pools = Vec::from_iter(self.pools()?.into_iter().map(unused));
        self.scan(ipam::BLOCKS, |block| {
            for at in &mut pools {
                at.usage.add(&at.pool.cidr, &block);
            }
        })?;
        Ok(pools)
    }

    pub fn usage_of(&self, range: &IpNet) -> Seen<Usage> {
        let mut usage = Usage::default();
        for prefix in [ipam::BLOCKS, ipam::AFFINITIES] {
            self.datastore()?
                .scan(prefix, |entry| usage.add(range, &entry))
                .map_err(etcd_trouble)?;
        }
        Ok(usage)
    }

    pub fn record_at<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        key: &str,
    ) -> Seen<Slot<T>> {
        Ok(Slot::new(
            key,
            self.datastore()?.get(key).map_err(etcd_trouble)?.as_ref(),
        ))
    }

    /// Of this application's units.
    pub fn reports(&self) -> Seen<Vec<Report>> {
        let prefix = format!("{}{}/", records::REPORTS, self.unit().application);
        let entries = self.datastore()?.list(&prefix).map_err(etcd_trouble)?;
        let read = |entry: &Entry| Slot::new(&entry.key, Some(entry)).contents;
        Ok(entries.iter().filter_map(read).collect())
    }

    /// The name that the agent goes by, or will. It need not be the Kubernetes node's.
    pub fn calico_node_name(&self) -> Seen<String> {
        match self.read_text(paths::CALICO_NODE_NAME)? {
            Some(name) if !name.trim().is_empty() => Ok(name.trim().into()),
            _ => self.hostname(),
        }
    }

    /// This unit: with its Node's addresses, or until there is a Node, its binding's.
    pub fn member(&self) -> Seen<Member> {
        let calico_node = self.calico_node_name()?;
        let mut addresses = crate::calico::node::addresses(&self.calico(Kind::Node, &calico_node)?);
        let bound = self.bound_addresses()?;
        let families = addresses
            .iter()
            .chain(&bound)
            .map(|at| Family::of(at.addr()))
            .collect();
        if addresses.is_empty() {
            addresses = bound;
        }
        Ok(Member {
            unit: self.unit().clone(),
            calico_node,
            addresses,
            families,
        })
    }

    /// This unit, and the others that have reported and that Juju still knows.
    pub fn members(&self) -> Seen<Vec<Member>> {
        let (known, reports) = (self.known_units()?, self.reports()?);
        let others = reports
            .iter()
            .filter(|at| at.unit != *self.unit() && known.contains(&at.unit));
        Ok(std::iter::once(self.member()?)
            .chain(others.map(Member::from))
            .collect())
    }
}
