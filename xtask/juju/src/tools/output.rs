//! The formats in which tools print.

use anyhow::Result;
use serde_json::Value;

use super::args::usage;
use crate::Bag;

#[derive(Clone, Copy)]
pub enum Format {
    Smart,
    Json,
    Yaml,
}

impl Format {
    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "smart" => Ok(Self::Smart),
            "json" => Ok(Self::Json),
            "yaml" => Ok(Self::Yaml),
            _ => Err(usage(format!(
                "invalid value {name:?} for option --format: unknown format {name:?}"
            ))),
        }
    }

    pub fn print(self, value: &Value) -> Result<String> {
        let text = match (self, value) {
            (Self::Json, _) => escape_like_go(&value.to_string()),
            (_, Value::Null) => String::new(),
            (Self::Smart, Value::Bool(true)) => "True".to_owned(),
            (Self::Smart, Value::Bool(false)) => "False".to_owned(),
            (Self::Smart, Value::String(text)) => text.clone(),
            (Self::Smart, Value::Array(items)) => items
                .iter()
                .filter_map(Value::as_str)
                .collect::<Vec<_>>()
                .join("\n"),
            _ => return Ok(serde_yaml::to_string(value)?),
        };
        Ok(if text.is_empty() { text } else { text + "\n" })
    }
}

fn escape_like_go(json: &str) -> String {
    let escaped = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    escaped.into_iter().fold(json.to_owned(), |json, c| {
        json.replace(c, &format!("\\u{:04x}", u32::from(c)))
    })
}

/// The whole bag for no key or `-`; else the key's value, or null.
pub fn select(bag: &Bag, key: Option<&str>) -> Value {
    match key {
        None | Some("-") => bag.clone().into_iter().collect(),
        Some(key) => bag.get(key).cloned().into(),
    }
}
