//! Values before and after a change, for a person to read.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Dotted.
    pub path: String,
    pub before: Value,
    pub after: Value,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |value: &Value| match value {
            Value::Null => "unset".into(),
            Value::String(text) if !text.is_empty() && !text.contains(char::is_whitespace) => {
                text.clone()
            }
            other => other.to_string(),
        };
        write!(
            f,
            "{}: {} -> {}",
            self.path,
            shown(&self.before),
            shown(&self.after)
        )
    }
}

/// Whether the fields count that only `before` has.
#[derive(Clone, Copy, PartialEq)]
pub enum Dropped {
    Count,
    /// They are others' additions, which stay.
    Stay,
}

pub fn between(before: &Value, after: &Value, dropped: Dropped) -> Vec<Difference> {
    let mut found = Vec::new();
    collect("", before, after, dropped, &mut found);
    found
}

fn collect(
    path: &str,
    before: &Value,
    after: &Value,
    dropped: Dropped,
    found: &mut Vec<Difference>,
) {
    if before == after || (after.is_null() && dropped == Dropped::Stay) {
        return;
    }
    let (Some(before), Some(after)) = (fields_of(before), fields_of(after)) else {
        let (path, before, after) = (path.into(), before.clone(), after.clone());
        return found.push(Difference {
            path,
            before,
            after,
        });
    };
    for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
        let [before, after] = [&before, &after].map(|fields| fields.get(name).unwrap_or_default());
        let path = if path.is_empty() {
            name
        } else {
            &format!("{path}.{name}")
        };
        collect(path, before, after, dropped, found);
    }
}

/// The parts of an object, of a list whose items have names, or of a text that holds an object.
fn fields_of(value: &Value) -> Option<Map<String, Value>> {
    let named = |item: &Value| {
        Some((
            item["name"].as_str().or(item["type"].as_str())?.into(),
            item.clone(),
        ))
    };
    match value {
        Value::Object(fields) => Some(fields.clone()),
        Value::Array(items) => items.iter().map(named).collect(),
        Value::String(text) => serde_json::from_str(text).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::words::texts;

    #[test]
    fn only_the_innermost_values_that_differ_are_given() {
        let with = |mtu: u32, more: Value| {
            let file = json!({"plugins": [{"type": "calico", "mtu": mtu}]}).to_string();
            json!({"env": [{"name": "FILE", "value": file}], "args": [mtu], "more": more})
        };
        let (before, after) = (with(0, json!("x")), with(1450, Value::Null));
        let changed = [
            "args: [0] -> [1450]",
            "env.FILE.value.plugins.calico.mtu: 0 -> 1450",
        ];
        assert_eq!(texts(between(&before, &after, Dropped::Stay)), changed);
        assert_eq!(
            texts(between(&before, &after, Dropped::Count))[2],
            "more: x -> unset"
        );
    }
}
