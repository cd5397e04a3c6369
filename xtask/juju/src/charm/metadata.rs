//! `metadata.yaml`: a charm's name, endpoints and resources.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Provider,
    Requirer,
    Peer,
}

/// One end of a possible relation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) name: String,
    pub(crate) interface: String,
    pub(crate) role: Role,
    pub(crate) container: bool,
    pub(crate) limit: Option<usize>,
}

impl Endpoint {
    pub fn provides(name: &str, interface: &str) -> Self {
        Self::new(name, interface, Role::Provider)
    }

    pub fn requires(name: &str, interface: &str) -> Self {
        Self::new(name, interface, Role::Requirer)
    }

    /// `scope: container`: a unit sees only the units that share its principal.
    #[must_use]
    pub fn container_scoped(self) -> Self {
        Self {
            container: true,
            ..self
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds it to a charm's `metadata.yaml`.
    pub fn declare_in(&self, metadata: &mut Value) {
        let section = match self.role {
            Role::Provider => "provides",
            Role::Requirer => "requires",
            Role::Peer => "peers",
        };
        let scope = if self.container {
            "container"
        } else {
            "global"
        };
        metadata[section][&self.name] = json!({"interface": self.interface, "scope": scope});
    }

    /// The endpoint that every application has without declaring it.
    pub(crate) fn juju_info() -> Self {
        Self::provides("juju-info", "juju-info")
    }

    pub(crate) fn can_relate_to(&self, other: &Self) -> bool {
        let roles = (self.role, other.role);
        self.interface == other.interface
            && matches!(
                roles,
                (Role::Provider, Role::Requirer) | (Role::Requirer, Role::Provider)
            )
    }

    fn new(name: &str, interface: &str, role: Role) -> Self {
        Self {
            name: name.into(),
            interface: interface.into(),
            role,
            container: false,
            limit: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Metadata {
    pub name: String,
    pub subordinate: bool,
    pub resources: BTreeMap<String, Resource>,
    pub extra_bindings: BTreeMap<String, IgnoredAny>,
    provides: BTreeMap<String, Declaration>,
    requires: BTreeMap<String, Declaration>,
    peers: BTreeMap<String, Declaration>,
    pub series: Option<IgnoredAny>,
    min_juju_version: Option<IgnoredAny>,
    assumes: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub filename: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Declaration {
    Interface(String),
    Full {
        interface: String,
        scope: Option<Scope>,
        limit: Option<usize>,
    },
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Scope {
    Global,
    Container,
}

impl Metadata {
    /// The declared endpoints, and `juju-info`.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        let sections = [
            (Role::Provider, &self.provides),
            (Role::Requirer, &self.requires),
            (Role::Peer, &self.peers),
        ];
        let declared = sections.into_iter().flat_map(|(role, section)| {
            section
                .iter()
                .map(move |(name, declaration)| match declaration {
                    Declaration::Interface(interface) => Endpoint::new(name, interface, role),
                    Declaration::Full {
                        interface,
                        scope,
                        limit,
                    } => Endpoint {
                        container: *scope == Some(Scope::Container),
                        limit: limit.filter(|limit| *limit > 0),
                        ..Endpoint::new(name, interface, role)
                    },
                })
        });
        declared.chain([Endpoint::juju_info()]).collect()
    }

    pub fn has_endpoint(&self, name: &str) -> bool {
        self.endpoints()
            .iter()
            .any(|endpoint| endpoint.name == name)
    }

    pub(super) fn check(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            !name.is_empty(),
            "metadata: name: expected string, got nothing"
        );
        ensure!(
            self.assumes.is_none() || (self.series.is_none() && self.min_juju_version.is_none()),
            "ambiguous metadata: keys \"series\" and \"min-juju-version\" cannot be used with \"assumes\""
        );
        let attaches = |endpoint: &Endpoint| endpoint.role == Role::Requirer && endpoint.container;
        ensure!(
            !self.subordinate || self.endpoints().iter().any(attaches),
            "subordinate charm {name:?} lacks \"requires\" relation with container scope"
        );
        let mut seen = BTreeSet::new();
        for endpoint in self
            .provides
            .keys()
            .chain(self.requires.keys())
            .chain(self.peers.keys())
        {
            ensure!(
                seen.insert(endpoint),
                "charm {name:?} using a duplicated relation name: {endpoint:?}"
            );
        }
        for (resource, Resource { filename }) in &self.resources {
            ensure!(
                !filename.contains('/'),
                "resource {resource:?}: filename cannot contain \"/\""
            );
        }
        Ok(())
    }
}
