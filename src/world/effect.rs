//! Everything that the charm can do, as values.

use std::fmt;
use std::path::PathBuf;

use crate::calico::resource::{Kind, Resource, Save};
use crate::datastore::{Purge, Write, records};
use crate::health::{Reason, Seen};
use crate::host::Command;
use crate::juju::{Bag, RelationId};
use crate::kubernetes::{Change, Object, ObjectId};

#[derive(Clone, PartialEq)]
pub enum Effect {
    WriteFile {
        path: PathBuf,
        contents: Vec<u8>,
        mode: u32,
    },
    RemoveFile(PathBuf),
    /// Installs the program that `to` names from a resource's archive.
    Unpack {
        resource: String,
        archive: PathBuf,
        to: PathBuf,
    },
    CopyFile {
        from: PathBuf,
        to: PathBuf,
    },
    Run(Command),

    Publish(RelationId, Bag),
    SetWorkloadVersion(String),
    /// Replaces the unit's status for the rest of a long hook.
    ShowMaintenance(&'static str),
    DropLeaderSetting(&'static str),

    Save(Save),
    Delete(Resource),
    /// Writes one of the charm's own keys, or of Flannel's.
    Record(Write),
    /// Deletes this node's own Flannel lease.
    ReleaseLease(Write),
    /// Runs one of Calico's programs, which writes to etcd.
    RunOnDatastore(Command),
    /// Runs a step of `calico-upgrade` that the migration cannot do without.
    Migrate(Command),
    Purge(Purge),

    Apply(Object, Impact),
    LabelNode {
        node: String,
        label: &'static str,
        value: Option<&'static str>,
    },
    DeleteObject(ObjectId),
    /// Deletes the pod of this node's own agent, by name.
    RestartAgent(String),
    /// Takes over the fields that an earlier charm set.
    HandOver(ObjectId, serde_json::Value),

    /// Stops at the first failure, which is only logged.
    Optional(Vec<Effect>),
}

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
        Ok(resource
            .save()
            .map_err(|cause| Reason::InvalidObject.with(cause))?
            .map(Self::Save))
    }

    pub fn systemctl<const N: usize>(args: [&str; N]) -> Self {
        Self::Run(Command::new("systemctl", args))
    }

    /// For after a stop, which systemd counts as a failure if the unit's program dies of it. Unlike
    /// a name, a pattern may match no unit.
    pub fn forget_failure_of(unit: &str) -> Self {
        Self::systemctl(["reset-failed", &format!("{unit}*")])
    }

    /// Whether it writes what the cluster shares, which only the leader may do.
    pub fn is_shared(&self) -> bool {
        let of_one_node = |resource: &Resource| {
            resource.kind == Kind::Node || (resource.kind == Kind::BgpPeer && resource.has("node"))
        };
        match self {
            Self::Save(save) => !of_one_node(save.resource()),
            Self::Delete(resource) => !of_one_node(resource),
            Self::Record(write) => !write.key.starts_with(records::REPORTS),
            Self::DropLeaderSetting(_)
            | Self::RunOnDatastore(_)
            | Self::Migrate(_)
            | Self::Purge(_)
            | Self::Apply(..)
            | Self::HandOver(..)
            | Self::DeleteObject(_) => true,
            Self::WriteFile { .. }
            | Self::RemoveFile(_)
            | Self::Unpack { .. }
            | Self::CopyFile { .. }
            | Self::Run(_)
            | Self::Publish(..)
            | Self::SetWorkloadVersion(_)
            | Self::ShowMaintenance(_)
            | Self::LabelNode { .. }
            | Self::ReleaseLease(_)
            | Self::RestartAgent(_)
            | Self::Optional(_) => false,
        }
    }

    /// `None` for the charm's own bookkeeping.
    pub fn impact(&self) -> Option<Impact> {
        match self {
            Self::Record(_) | Self::DropLeaderSetting(_) | Self::ShowMaintenance(_) => None,
            Self::Apply(_, impact) => Some(*impact),
            Self::Save(save) if !save.resource().exists() => Some(Impact::Create),
            Self::Delete(_)
            | Self::DeleteObject(_)
            | Self::RemoveFile(_)
            | Self::Purge(_)
            | Self::RunOnDatastore(_) => Some(Impact::Delete),
            _ => Some(Impact::Change),
        }
    }

    pub(super) fn label_change(node: &str, label: &str, value: Option<&str>) -> Change {
        let id = crate::kubernetes::Kind::of::<k8s_openapi::api::core::v1::Node>().named(node);
        Change::Patch(
            id,
            serde_json::json!({"metadata": {"labels": {label: value}}}),
        )
    }
}

/// Goes to the log, so it never shows a file's or a Secret's contents.
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WriteFile { path, .. } | Self::CopyFile { to: path, .. } => {
                write!(f, "write {}", path.display())
            }
            Self::RemoveFile(path) => write!(f, "remove {}", path.display()),
            Self::Unpack { resource, to, .. } => {
                write!(f, "install {} from resource {resource}", to.display())
            }
            Self::Run(command) | Self::RunOnDatastore(command) | Self::Migrate(command) => {
                write!(f, "run {command}")
            }
            Self::Purge(purge) => write!(f, "delete all keys under {}", purge.prefix),
            Self::ShowMaintenance(message) => write!(f, "show the status {message:?}"),
            Self::Publish(relation, bag) => {
                f.write_str("publish")?;
                bag.iter().try_for_each(|(key, value)| match value.len() {
                    ..=200 => write!(f, " {key}={value}"),
                    length => write!(f, " {key} ({length} bytes)"),
                })?;
                write!(f, " on {relation}")
            }
            Self::SetWorkloadVersion(version) => write!(f, "set the workload version to {version}"),
            Self::DropLeaderSetting(key) => write!(f, "clear the leader setting {key}"),
            Self::Save(save) => save.fmt(f),
            Self::Delete(resource) => write!(f, "delete {resource}"),
            Self::Record(Write {
                key,
                value: Some(_),
                ..
            }) => write!(f, "write {key}"),
            Self::Record(Write {
                key, value: None, ..
            })
            | Self::ReleaseLease(Write { key, .. }) => write!(f, "delete {key}"),
            Self::Apply(object, Impact::Restart) => {
                write!(f, "change {} and restart its pods", object.id)
            }
            Self::Apply(object, impact) => write!(f, "{impact} {}", object.id),
            Self::LabelNode {
                node,
                label,
                value: Some(value),
            } => write!(f, "label node {node} {label}={value}"),
            Self::LabelNode {
                node,
                label,
                value: None,
            } => write!(f, "take label {label} off node {node}"),
            Self::HandOver(id, _) => write!(f, "take over the fields of {id}"),
            Self::DeleteObject(id) => write!(f, "delete {id}"),
            // Without the name, so that it counts as the same repair each time.
            Self::RestartAgent(_) => write!(f, "restart this node's agent"),
            Self::Optional(effects) => {
                write!(
                    f,
                    "try to {}",
                    Vec::from_iter(effects.iter().map(Self::to_string)).join(", then ")
                )
            }
        }
    }
}
