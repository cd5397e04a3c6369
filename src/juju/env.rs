//! What Juju tells a hook through its environment.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::RelationId;

use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UnitName {
    pub application: String,
    pub number: u32,
}

impl UnitName {
    /// The form used in the names of files and objects: `calico-0`.
    pub fn slug(&self) -> String {
        format!("{}-{}", self.application, self.number)
    }

    /// Reads Juju's name for the unit's agent: `unit-calico-0`.
    pub fn of_tag(tag: &str) -> Option<Self> {
        let (application, number) = tag.strip_prefix("unit-")?.rsplit_once('-')?;
        format!("{application}/{number}").parse().ok()
    }
}

impl FromStr for UnitName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (application, number) = text.split_once('/')?;
            let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            (application.starts_with(|c: char| c.is_ascii_lowercase())
                && application.chars().all(allowed))
            .then_some(Self {
                application: application.into(),
                number: number.parse().ok()?,
            })
        };
        parse().ok_or_else(|| format!("{text:?} is not a unit name, such as calico/0"))
    }
}

impl TryFrom<String> for UnitName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<UnitName> for String {
    fn from(unit: UnitName) -> Self {
        unit.to_string()
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.application, self.number)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Hook(String),
    Action(String),
}

impl Event {
    /// Reads a path that ends in `hooks/NAME` or `actions/NAME`. A bare name is a hook's.
    pub fn from_path(path: &str) -> Self {
        let mut parts = path.rsplit('/');
        let name = parts.next().unwrap_or(path).to_owned();
        if parts.next() == Some("actions") {
            Self::Action(name)
        } else {
            Self::Hook(name)
        }
    }

    pub fn hook(&self) -> Option<&str> {
        match self {
            Self::Hook(name) => Some(name),
            Self::Action(_) => None,
        }
    }
}

/// What Juju says about this run through the environment.
#[derive(Clone, Debug)]
pub struct Context {
    pub event: Event,

    pub unit: UnitName,
    pub principal: Option<UnitName>,
    pub model_name: String,
    pub model_uuid: String,
    pub juju_major: u32,
    pub relation: Option<RelationId>,
    /// In a relation hook that is about a unit rather than an application's bag.
    pub remote_unit: Option<UnitName>,
    /// The model's proxy, as the variables that programs read. A URL can hold a password.
    pub proxy: Vec<(String, Secret)>,
}

impl Context {
    pub fn new(event: Event, env: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let var = |name: &str| env(name).filter(|value| !value.is_empty());
        let required = |name: &str| {
            var(name).ok_or_else(|| format!("{name} is not set: hooks run only under Juju"))
        };
        let unit = required("JUJU_UNIT_NAME")?.parse()?;
        let unit_in = |name: &str| var(name).map(|unit| unit.parse()).transpose();
        let version = required("JUJU_VERSION")?;
        let proxy = |name: &str| {
            Some((
                name.into(),
                Secret::new(var(&format!("JUJU_CHARM_{name}")).or_else(|| var(name))?),
            ))
        };
        let major = version
            .split('.')
            .next()
            .and_then(|major| major.parse().ok());
        Ok(Self {
            event,

            unit,
            principal: unit_in("JUJU_PRINCIPAL_UNIT")?,
            model_name: var("JUJU_MODEL_NAME").unwrap_or_default(),
            model_uuid: var("JUJU_MODEL_UUID").unwrap_or_default(),
            juju_major: major.ok_or_else(|| format!("JUJU_VERSION {version:?} is no version"))?,
            relation: var("JUJU_RELATION_ID").map(|id| id.parse()).transpose()?,
            remote_unit: unit_in("JUJU_REMOTE_UNIT")?,
            proxy: ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]
                .into_iter()
                .filter_map(proxy)
                .collect(),
        })
    }

    /// Juju may still list a relation during its `broken` hook.
    pub fn is_breaking(&self, relation: &RelationId) -> bool {
        self.relation.as_ref() == Some(relation)
            && self
                .event
                .hook()
                .is_some_and(|hook| hook.ends_with("-relation-broken"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_named_by_the_end_of_a_path() {
        assert_eq!(
            Event::from_path("hooks/install"),
            Event::Hook("install".into())
        );
        assert_eq!(Event::from_path("./install"), Event::Hook("install".into()));
        assert_eq!(
            Event::from_path("/c/actions/show-state"),
            Event::Action("show-state".into())
        );
    }

    #[test]
    fn a_unit_name_is_safe_in_a_path_or_a_command() {
        assert_eq!(
            "my-calico/12".parse::<UnitName>().unwrap().slug(),
            "my-calico-12"
        );
        for bad in ["calico", "../x/1", "-u/1", "a b/1", "calico/x", "/1"] {
            assert!(bad.parse::<UnitName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn empty_variables_count_as_unset() {
        let env = |name: &str| match name {
            "JUJU_UNIT_NAME" => Some("calico/3".into()),
            "JUJU_VERSION" => Some("4.0-beta7".into()),
            _ => Some(String::new()),
        };

        let context = Context::new(Event::Hook("start".into()), env).unwrap();
        assert_eq!(
            (context.juju_major, context.relation, context.remote_unit),
            (4, None, None)
        );
    }
}
