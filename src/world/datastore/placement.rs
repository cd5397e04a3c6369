//! Which datastore is in use. The option decides that only for a cluster that has never run.
//!
//! A datastore that has the charm's data is in use, unless it says that the other is. A move has
//! its target say so from the start, and ends by having the source say so. So one that names
//! itself is believed without asking the other, which may be gone.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::calico::manifests::{AGENT, CONTROLLER, OLD_CONTROLLER, pod};
use crate::calico::{GLOBAL, ResourceKind};
use crate::condition::{Reason, Seen};
use crate::config::{self, Reader};
use crate::datastore::DatastoreType::{self, Etcd, Kubernetes};
use crate::flavor::Flavor;
use crate::kubernetes::{Kind, Object};
use crate::world::World;
use crate::{paths, versioned};

/// The key of the record that a move leaves in both datastores.
pub const PLACEMENT: &str = "/charm/calico/datastore";
/// The key of the record that every cluster has once it has begun to run.
pub const ROLLOUT: &str = "/charm/calico/rollout";
/// In leader-data while the datastore is Kubernetes. It only says where to look first.
pub const PLACEMENT_HINT: &str = "calico.datastore";

/// What every unit needs of that record.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Placement {
    pub in_use: DatastoreType,
    /// How often the datastore has changed. Where the two records differ, the higher is right.
    pub serial: u32,
    /// A move has given some Calico node its Kubernetes node's name.
    #[serde(default)]
    has_renamed: bool,
    r#move: Option<IgnoredAny>,
    /// The datastore whose record this is.
    #[serde(skip)]
    pub found_in: DatastoreType,
}

impl Placement {
    fn at(in_use: DatastoreType) -> Self {
        Self {
            in_use,
            serial: 0,
            has_renamed: false,
            r#move: None,
            found_in: in_use,
        }
    }

    pub fn is_moving(&self) -> bool {
        self.r#move.is_some()
    }

    /// Whether each Calico node has the name of its Kubernetes node, and not its host's.
    pub fn has_kubernetes_names(&self) -> bool {
        self.in_use == Kubernetes || self.has_renamed
    }

    pub fn involves(&self, datastore: DatastoreType) -> bool {
        self.in_use == datastore || self.is_moving()
    }
}

impl World {
    pub fn placement(&self) -> Seen<Placement> {
        self.facts.placement.get(|| self.find_placement()).copied()
    }

    /// It takes no request to a datastore, and is right but for the moments after a move.
    pub fn likely_datastore(&self) -> DatastoreType {
        let has_hint = || {
            self.leader_data()
                .is_ok_and(|data| data.get(PLACEMENT_HINT).is_some())
        };
        match self.flavor() == Flavor::Calico && has_hint() {
            true => Kubernetes,
            false => Etcd,
        }
    }

    fn find_placement(&self) -> Seen<Placement> {
        if self.flavor() == Flavor::Canal {
            return Ok(Placement::at(Etcd));
        }
        let first = self.likely_datastore();
        let [own, other] = [first, first.other()].map(|r#type| move || self.placement_in(r#type));
        match own() {
            Ok(Some(own)) if own.in_use == first => return Ok(own),
            Ok(Some(own)) => {
                return Ok(other()?
                    .filter(|other| other.serial >= own.serial)
                    .unwrap_or(own));
            }
            Err(why) if why.reason != Reason::NoEtcdRelation => return Err(why),
            Ok(None) | Err(_) => {}
        }
        // A new cluster on etcd gets on without the API server.
        let asked = config::datastore(&Reader::new(self.option_values()?, "", self.flavor()));
        let is_likely_etcd = first == Etcd && asked != Ok(Kubernetes);
        match other() {
            Ok(Some(other)) => Ok(other),
            Err(why) if is_likely_etcd && why.reason != Reason::OutOfTime => {
                Ok(Placement::at(Etcd))
            }
            Err(why) if why.reason != Reason::NoEtcdRelation => Err(why),
            Ok(None) | Err(_) => {
                let running = self.datastore_of_workloads(asked == Ok(Kubernetes))?;
                Ok(Placement::at(running.unwrap_or(asked.unwrap_or(first))))
            }
        }
    }

    /// What one datastore says. `None` if it has no cluster's data.
    fn placement_in(&self, r#type: DatastoreType) -> Seen<Option<Placement>> {
        let record = self.entry_in(r#type, PLACEMENT)?;
        match record.map(|entry| versioned::decode(&entry.value, 1)) {
            Some(Ok(placement)) => {
                return Ok(Some(Placement {
                    found_in: r#type,
                    ..placement
                }));
            }
            Some(Err(error)) if error.is_later() => {
                return Err(Reason::LaterRecord.with(format!("{PLACEMENT}: {error}")));
            }
            Some(Err(_)) | None => {}
        }
        let information = ResourceKind::ClusterInformation.key(GLOBAL);
        let has_data = self.entry_in(r#type, ROLLOUT)?.is_some()
            || (r#type == Etcd && self.entry_in(Etcd, &information)?.is_some());
        Ok(has_data.then(|| Placement::at(r#type)))
    }

    /// What runs, for a cluster that has no records: it has lost them, or is an earlier charm's.
    fn datastore_of_workloads(&self, is_kubernetes_asked: bool) -> Seen<Option<DatastoreType>> {
        let agents = Kind::of::<DaemonSet>().named(AGENT);
        if let Some(live) = self.object(&agents)? {
            return match pod::datastore_in(&live["spec"]["template"]["spec"]) {
                Kubernetes if Object::was_applied_by_us(&live) => Ok(Some(Kubernetes)),
                Kubernetes => Err(Reason::NotOurs.with(agents)),
                Etcd => Ok(Some(Etcd)),
            };
        }
        if !is_kubernetes_asked {
            return Ok(None);
        }
        // The agents may be services, which use only etcd.
        for name in [CONTROLLER, OLD_CONTROLLER] {
            if let Some(live) = self.object(&Kind::of::<Deployment>().named(name))? {
                return Ok(Some(pod::datastore_in(&live["spec"]["template"]["spec"])));
            }
        }
        Ok(self.has_file(paths::OLD_AGENT_UNIT_FILE)?.then_some(Etcd))
    }
}
