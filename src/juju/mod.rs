//! The boundary with Juju: the hook's environment, the hook tools, leader-data and the log.

mod answers;
mod env;
pub mod leader_data;
pub mod log;
mod tools;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::IpNet;
use serde_json::Value;

pub use answers::{Answers, Recorder};
pub use env::{Context, Event, UnitName};
pub use tools::{HookTools, Runner};

use crate::secret::Secret;

/// The keys and values of a relation's bag, or of the leader's settings.
pub type Bag = BTreeMap<String, String>;
/// Charm options or action parameters, as Juju types them.
pub type Values = BTreeMap<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{tool}: {cause}")]
pub struct Error {
    pub tool: &'static str,
    pub cause: String,
}

pub type Result<T> = std::result::Result<T, Error>;

/// One function per hook tool, under Juju's name for it.
pub trait Juju {
    fn is_leader(&self) -> Result<bool>;
    fn leader_get(&self) -> Result<Bag>;
    /// An empty value deletes its key.
    fn leader_set(&self, changes: &Bag) -> Result<()>;
    fn config_get(&self) -> Result<Values>;
    fn relation_ids(&self, endpoint: &str) -> Result<Vec<RelationId>>;
    /// Empty for a relation that is gone.
    fn relation_list(&self, relation: &RelationId) -> Result<Vec<UnitName>>;
    /// `relation-list --app`: the application across the relation. Empty for one that is gone.
    fn relation_app(&self, relation: &RelationId) -> Result<String>;
    /// Empty for a relation that is gone.
    fn relation_get(&self, relation: &RelationId, owner: Owner<'_>) -> Result<Bag>;
    /// An empty value deletes its key.
    fn relation_set(&self, relation: &RelationId, owner: Owner<'_>, changes: &Bag) -> Result<()>;
    /// The endpoints that the controller has a relation on, whether or not a hook has told of it.
    fn goal_state(&self) -> Result<BTreeSet<String>>;
    /// `status-get --application`: every unit of this application, on whatever charm. Only the leader
    /// may ask. `goal-state` lists none for a subordinate.
    fn application_units(&self) -> Result<Vec<UnitName>>;
    fn network_get(&self, endpoint: &str) -> Result<Vec<Address>>;
    /// `None` when nothing is attached.
    fn resource_get(&self, name: &str) -> Result<Option<PathBuf>>;
    /// The latest revision's contents. An error before Juju 3.
    fn secret_get(&self, uri: &str) -> Result<BTreeMap<String, Secret>>;
    fn status_set(&self, subject: Subject, status: &Status) -> Result<()>;
    fn application_version_set(&self, version: &str) -> Result<()>;
    fn action_get(&self) -> Result<Values>;
    fn action_set(&self, results: &Bag) -> Result<()>;
    fn action_fail(&self, message: &str) -> Result<()>;
}

/// Whose bag.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    Unit(&'a UnitName),
    Application(&'a str),
}

/// Sorts by age: Juju numbers relations as they are made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelationId {
    pub number: u64,
    pub endpoint: String,
}

impl FromStr for RelationId {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let parse = || {
            let (endpoint, number) = text.split_once(':')?;
            Some(Self {
                number: number.parse().ok()?,
                endpoint: endpoint.into(),
            })
        };
        parse().ok_or_else(|| format!("{text:?} is not a relation id"))
    }
}

impl fmt::Display for RelationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.endpoint, self.number)
    }
}

/// An address that an endpoint is bound to.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// Juju does not know the subnet on every cloud.
    pub subnet: Option<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Unit,
    Application,
}

/// From the most urgent to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Blocked,
    Waiting,
    Maintenance,
    Active,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    pub message: String,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.state, self.message)
    }
}
