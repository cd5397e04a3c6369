//! Options that are proposed to the `plan` action.

use serde_json::Value;

use super::{MAX_OPTION_BYTES, text, yaml};
use crate::flavor::Flavor;
use crate::juju::Values;

/// Reads a YAML map, or `name=value` words as `juju config` takes them.
pub fn proposal(text: &str) -> Result<Values, String> {
    if text.len() > MAX_OPTION_BYTES {
        let size = text.len();
        return Err(format!(
            "it has {size} bytes; keep it within {MAX_OPTION_BYTES}"
        ));
    }
    let text = text::tidy(text);
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_ \"'".contains(c))
    };
    let pairs: Result<Vec<_>, String> =
        if text.split_once('=').is_some_and(|(name, _)| is_name(name)) {
            let words = shlex::split(&text).ok_or("a quote is not closed; close it")?;
            let pair = |(word, place): (String, usize)| match word.split_once('=') {
                Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
                None => Err(format!(
                    "word {place} is not NAME=VALUE; quote a value that has spaces"
                )),
            };
            words.into_iter().zip(1..).map(pair).collect()
        } else {
            let pair = |(name, value): &(yaml::Node, yaml::Node)| {
                Ok((name.text()?.to_owned(), value.to_text()))
            };
            yaml::parse(&text)?.entries()?.iter().map(pair).collect()
        };
    let mut values = Values::new();
    for (name, value) in pairs? {
        let name = name.to_lowercase().replace('_', "-");
        // The one family of names that has an underscore.
        let name = name.replace("nagios-", "nagios_");
        if values.insert(name.clone(), value.into()).is_some() {
            return Err(format!("{} is given twice; keep one", text::quote(&name)));
        }
    }
    Ok(values)
}

/// The names of all of a charm's options.
pub fn names(flavor: Flavor) -> Vec<String> {
    let text = match flavor {
        Flavor::Calico => include_str!("../../config.yaml"),
        Flavor::Canal => include_str!("../../canal/config.yaml"),
    };
    let declared: Value = serde_yaml::from_str(text).unwrap_or_default();
    declared["options"]
        .as_object()
        .into_iter()
        .flat_map(|options| options.keys().cloned())
        .collect()
}
