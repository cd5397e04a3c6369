//! `actions.yaml`: a charm's actions, and the part of JSON Schema that charms use for their parameters.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Version;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Action {
    params: BTreeMap<String, Parameter>,
    required: Vec<String>,
    #[serde(rename = "additionalProperties")]
    additional_properties: Option<bool>,
    parallel: bool,
    #[serde(rename = "execution-group")]
    execution_group: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameter {
    #[serde(rename = "type")]
    kind: Option<Kind>,
    default: Option<Value>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    minimum: Option<f64>,
    maximum: Option<f64>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    String,
    Boolean,
    Integer,
    Number,
    Array,
    Object,
}

impl Action {
    pub fn takes_machine_lock(&self) -> bool {
        !self.parallel || !self.execution_group.is_empty()
    }

    /// Validates the given parameters and fills in the defaults.
    pub fn parameters(&self, given: Value, version: Version) -> Result<Map<String, Value>> {
        let mut params = match given {
            Value::Null => Map::new(),
            Value::Object(params) => params,
            other => bail!("(root) : must be of type object, given {other}"),
        };
        let allows_others = self.additional_properties.unwrap_or(true);
        // Juju 4 checks no parameter.
        for (name, value) in params.iter().filter(|_| version < Version::V4_0) {
            match self.params.get(name) {
                Some(parameter) => parameter.check(name, value)?,
                None => ensure!(
                    allows_others,
                    "(root) : additional property {name:?} is not allowed"
                ),
            }
        }
        for name in &self.required {
            ensure!(
                params.contains_key(name),
                "(root) : {name:?} property is missing and required"
            );
        }
        for (name, parameter) in &self.params {
            if let Some(default) = &parameter.default {
                params.entry(name).or_insert_with(|| default.clone());
            }
        }
        Ok(params)
    }
}

impl Parameter {
    fn check(&self, name: &str, value: &Value) -> Result<()> {
        if let Some(kind) = self.kind {
            let fits = match kind {
                Kind::String => value.is_string(),
                Kind::Boolean => value.is_boolean(),
                Kind::Integer => value.is_i64() || value.is_u64(),
                Kind::Number => value.is_number(),
                Kind::Array => value.is_array(),
                Kind::Object => value.is_object(),
            };
            ensure!(
                fits,
                "(root).{name} : must be of type {}, given {value}",
                format!("{kind:?}").to_lowercase()
            );
        }
        let listed = self
            .choices
            .as_ref()
            .is_none_or(|choices| choices.contains(value));
        ensure!(
            listed,
            "(root).{name} : must match one of the enum values, given {value}"
        );
        let range = self.minimum.unwrap_or(f64::MIN)..=self.maximum.unwrap_or(f64::MAX);
        ensure!(
            value.as_f64().is_none_or(|number| range.contains(&number)),
            "(root).{name} : out of range, given {value}"
        );
        Ok(())
    }
}

/// The rule for an action's name, and for each segment of a result's key.
pub fn is_valid_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !name.is_empty() && name.chars().all(allowed) && !name.starts_with('-') && !name.ends_with('-')
}

pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(is_valid_name(name), "bad action name {name}");
    ensure!(
        name != "juju" && !name.starts_with("juju-"),
        "cannot use action name {name}: it is reserved"
    );
    Ok(())
}
