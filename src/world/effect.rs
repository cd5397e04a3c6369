//! Everything that the charm can do, as values.

use std::fmt;
use std::path::PathBuf;

use serde_json::Value;

use crate::calico::{NODE_PREFIX, Resource, ResourceKind, Save, field};
use crate::condition::{Reason, Seen};
use crate::datastore::{DatastoreType, Purge, Write};
use crate::host::Command;
use crate::juju::{Bag, RelationId};
use crate::kubernetes::{Change, Object, ObjectId};
use crate::words::{join, name_some};

#[derive(Clone, PartialEq)]
pub enum Effect {
    WriteFile {
        path: PathBuf,
        contents: Vec<u8>,
        mode: u32,
    },
    RemoveFile(PathBuf),
    /// Installs the program that `to` names from a Juju resource's archive.
    Unpack {
        resource: &'static str,
        archive: PathBuf,
        to: PathBuf,
    },
    CopyFile {
        from: PathBuf,
        to: PathBuf,
    },
    Run(Command),
    /// Puts a new token of this service account into a kubeconfig.
    RenewToken {
        account: ObjectId,
        kubeconfig: PathBuf,
    },

    Publish(RelationId, Bag),
    SetWorkloadVersion(String),
    /// Replaces the unit's status for the rest of a long hook.
    ShowMaintenance(&'static str),
    /// With no value, clears it.
    SetLeaderSetting(&'static str, Option<String>),

    Save(Save),
    Delete(Resource),
    /// Writes one of the charm's own keys, or of Flannel's.
    Record(Scope, Write),
    /// Writes any keys of either datastore, in any order, as a move or a restore does.
    WriteTo(DatastoreType, Vec<Write>),
    /// Deletes this node's own Flannel lease.
    ReleaseLease(Write),
    /// Runs one of Calico's programs, which writes to the datastore.
    RunOnDatastore(Command),
    /// Runs a step of `calico-upgrade` that a migration cannot do without.
    Migrate(Command),
    Purge(Purge),

    Apply(Object, Impact),
    /// With no value, takes the label off.
    LabelNode {
        node: String,
        label: &'static str,
        value: Option<&'static str>,
    },
    /// Sets the condition `NetworkUnavailable` of this machine's node to false.
    MarkNetworkAvailable(String),
    /// Takes that condition out of the node's status.
    DropNetworkCondition(String),
    /// Takes these annotations off this machine's node.
    UnannotateNode(String, Vec<String>),
    DeleteObject(ObjectId),
    /// Deletes many objects at once.
    DeleteAll(Vec<ObjectId>),
    /// Deletes the pod of this node's own agent, by name.
    RestartAgent(String),
    /// Marks an object that the charm did not make as its own.
    Adopt(Object),
    /// Takes over the fields that an earlier charm set, by this patch.
    AdoptFields(ObjectId, Value),
    /// Makes or deletes an object that lives only as long as this unit's action or proof.
    Temporary(Change),

    /// Stops at the first failure, which is only logged.
    Optional(Vec<Effect>),
}

/// Whose things an effect changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// What is one unit's or one node's own.
    Node,
    /// What the cluster shares. Only the leader may change that.
    Cluster,
}

/// How the `plan` action lists an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Impact {
    Create,
    Change,
    Delete,
    /// A change that replaces a workload's pods.
    Restart,
}

impl Effect {
    /// `None` when the edits change nothing.
    pub fn save(resource: Resource) -> Seen<Option<Self>> {
        let invalid = |cause| Reason::InvalidObject.with(cause);
        Ok(resource.save().map_err(invalid)?.map(Self::Save))
    }

    pub fn optional(self) -> Self {
        Self::Optional(vec![self])
    }

    pub fn scope(&self) -> Scope {
        use Effect::*;
        let scope_of = |resource: &Resource| match resource.kind {
            ResourceKind::Node => Scope::Node,
            ResourceKind::FelixConfiguration if resource.name.starts_with(NODE_PREFIX) => {
                Scope::Node
            }
            ResourceKind::BgpPeer if resource.has(field::PEER_NODE) => Scope::Node,
            _ => Scope::Cluster,
        };
        match self {
            Save(save) => scope_of(save.resource()),
            Delete(resource) => scope_of(resource),
            Record(scope, _) => *scope,
            SetLeaderSetting(..) | RunOnDatastore(_) | Migrate(_) | Purge(_) => Scope::Cluster,
            Apply(..) | Adopt(_) | AdoptFields(..) | DeleteObject(_) => Scope::Cluster,
            WriteTo(..) | DeleteAll(_) => Scope::Cluster,
            WriteFile { .. } | RemoveFile(_) | Unpack { .. } | CopyFile { .. } => Scope::Node,
            Run(_) | Publish(..) | SetWorkloadVersion(_) | ShowMaintenance(_) => Scope::Node,
            LabelNode { .. } | ReleaseLease(_) | RestartAgent(_) | Temporary(_) => Scope::Node,
            MarkNetworkAvailable(_) | DropNetworkCondition(_) | UnannotateNode(..) => Scope::Node,
            RenewToken { .. } => Scope::Node,
            // Each of its effects is judged as it is performed.
            Optional(_) => Scope::Node,
        }
    }

    /// Whether it leaves something in etcd or Kubernetes.
    pub fn is_on_a_server(&self) -> bool {
        use Effect::*;
        matches!(self, Save(_) | Delete(_) | Record(..) | LabelNode { .. })
    }

    /// Whether it needs none of the effects before it. A workload needs its account and settings.
    pub fn stands_alone(&self) -> bool {
        match self {
            Self::Apply(object, _) => !object.is_workload(),
            Self::DeleteObject(id) => id.kind.name == "Pod",
            Self::LabelNode { .. } => true,
            _ => false,
        }
    }

    /// `None` for the charm's own bookkeeping.
    pub fn impact(&self) -> Option<Impact> {
        use Effect::*;
        match self {
            Record(..) | SetLeaderSetting(..) | ShowMaintenance(_) => None,
            Apply(_, impact) => Some(*impact),
            Save(save) if !save.resource().exists() => Some(Impact::Create),
            Delete(_) | DeleteObject(_) | RemoveFile(_) | Purge(_) | RunOnDatastore(_) => {
                Some(Impact::Delete)
            }
            _ => Some(Impact::Change),
        }
    }
}

/// Goes to the log, so it never shows a file's or a Secret's contents.
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Effect::*;
        match self {
            WriteFile { path, .. } | CopyFile { to: path, .. } => {
                write!(f, "write {}", path.display())
            }
            RenewToken { kubeconfig, .. } => {
                write!(f, "renew the token in {}", kubeconfig.display())
            }
            RemoveFile(path) => write!(f, "remove {}", path.display()),
            Unpack { resource, to, .. } => {
                write!(f, "install {} from resource {resource}", to.display())
            }
            Run(command) | RunOnDatastore(command) | Migrate(command) => write!(f, "run {command}"),
            Purge(purge) => write!(f, "delete all keys under {}", purge.prefix),
            ShowMaintenance(message) => write!(f, "show the status {message:?}"),
            Publish(relation, bag) => {
                f.write_str("publish")?;
                bag.iter().try_for_each(|(key, value)| match value.len() {
                    ..=200 => write!(f, " {key}={value}"),
                    length => write!(f, " {key} ({length} bytes)"),
                })?;
                write!(f, " on {relation}")
            }
            SetWorkloadVersion(version) => write!(f, "set the workload version to {version}"),
            SetLeaderSetting(key, None) => write!(f, "clear the leader setting {key}"),
            SetLeaderSetting(key, Some(value)) => write!(f, "set the leader setting {key}={value}"),
            WriteTo(datastore, writes) => {
                let keys = name_some(writes.iter().map(|write| &write.key));
                match writes.iter().all(|write| write.value.is_none()) {
                    true => write!(f, "delete from {datastore} {keys}"),
                    false => write!(f, "write to {datastore} {keys}"),
                }
            }
            DeleteAll(ids) => write!(f, "delete {}", name_some(ids)),
            Save(save) => save.fmt(f),
            Delete(resource) => write!(f, "delete {resource}"),
            Record(_, write) if write.value.is_some() => write!(f, "write {}", write.key),
            Record(_, write) | ReleaseLease(write) => write!(f, "delete {}", write.key),
            Apply(object, Impact::Restart) => {
                write!(f, "change {} and restart its pods", object.id)
            }
            Apply(object, impact) => write!(f, "{impact} {}", object.id),
            LabelNode { node, label, value } => match value {
                Some(value) => write!(f, "label node {node} {label}={value}"),
                None => write!(f, "take label {label} off node {node}"),
            },
            MarkNetworkAvailable(node) => write!(f, "clear NetworkUnavailable on node {node}"),
            DropNetworkCondition(node) => {
                write!(f, "take the condition NetworkUnavailable off node {node}")
            }
            UnannotateNode(node, names) => write!(
                f,
                "take the annotations {} off node {node}",
                name_some(names)
            ),
            Adopt(object) => write!(f, "adopt {}", object.id),
            AdoptFields(id, _) => write!(f, "take over the fields of {id}"),
            DeleteObject(id) => write!(f, "delete {id}"),
            Temporary(change) => write!(f, "change {}", change.id()),
            // Without the pod's name, so that it counts as the same repair each time.
            RestartAgent(_) => write!(f, "restart this node's agent"),
            Optional(effects) => write!(f, "try to {}", join(effects, ", then ")),
        }
    }
}
