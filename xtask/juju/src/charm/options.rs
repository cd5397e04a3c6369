//! `config.yaml`: a charm's options, their types and their defaults.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Version;
use crate::state::secret_id;

/// The values that an operator has set.
pub type Settings = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
pub struct Options {
    #[serde(default)]
    options: BTreeMap<String, Declaration>,
}

#[derive(Deserialize)]
struct Declaration {
    #[serde(default, rename = "type")]
    kind: Kind,
    #[serde(default)]
    default: Value,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    String,
    Int,
    Float,
    Boolean,
    Secret,
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Juju coerces a stored value before it gives up on it, so `"5"` survives becoming an `int`.
    fn coerce(self, value: &Value) -> Option<Value> {
        match (self, value) {
            (_, Value::String(text)) if self != Self::Float => self.parse(text),
            (Self::Int, Value::Number(number)) if number.is_i64() => Some(value.clone()),
            (Self::Float, Value::Number(_)) | (Self::Boolean, Value::Bool(_)) => {
                Some(value.clone())
            }
            _ => None,
        }
    }

    fn parse(self, text: &str) -> Option<Value> {
        match self {
            Self::String => Some(text.into()),
            Self::Int => text.parse::<i64>().ok().map(Value::from),
            Self::Float => text
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())
                .map(Value::from),
            Self::Boolean => match text {
                "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true.into()),
                "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false.into()),
                _ => None,
            },
            Self::Secret => (text.is_empty() || secret_id(text).is_some()).then(|| text.into()),
        }
    }
}

impl Options {
    pub(super) fn check(&self, version: Version) -> Result<()> {
        for (name, Declaration { kind, default }) in &self.options {
            ensure!(
                *kind != Kind::Secret || version.has_secrets(),
                "invalid config: option {name:?} has unknown type \"secret\""
            );
            ensure!(
                default.is_null() || kind.coerce(default).is_some(),
                "invalid config default: option {name:?} expected {}, got {default}",
                kind.name()
            );
        }
        Ok(())
    }

    pub fn check_declared(&self, name: &str) -> Result<()> {
        self.kind_of(name).map(drop)
    }

    /// Types values given as text on a command line.
    pub fn parse(&self, options: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Settings> {
        let parse_one = |name: &str, text: &str| {
            let kind = self.kind_of(name)?;
            let value = kind.parse(text).with_context(|| {
                format!("option {name:?} expected {}, got {text:?}", kind.name())
            })?;
            Ok((name.to_owned(), value))
        };
        options
            .iter()
            .map(|(name, text)| parse_one(name.as_ref(), text.as_ref()))
            .collect()
    }

    /// What is left of another charm's settings after a refresh to this one.
    pub fn carry_over(&self, settings: &Settings) -> Settings {
        let keep = |(name, value): (&String, &Value)| {
            Some((name.clone(), self.options.get(name)?.kind.coerce(value)?))
        };
        settings.iter().filter_map(keep).collect()
    }

    /// Every option; null where there is neither a setting nor a default.
    pub fn effective(&self, settings: &Settings) -> Map<String, Value> {
        let value_of = |(name, declared): (&String, &Declaration)| {
            let value = settings
                .get(name)
                .cloned()
                .or_else(|| declared.kind.coerce(&declared.default));
            (name.clone(), value.unwrap_or_default())
        };
        self.options.iter().map(value_of).collect()
    }

    fn kind_of(&self, name: &str) -> Result<Kind> {
        Ok(self
            .options
            .get(name)
            .with_context(|| format!("unknown option {name:?}"))?
            .kind)
    }
}
