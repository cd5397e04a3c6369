//! Kubernetes' labels, as options name them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::text::quote;
use crate::calico::is_name;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeLabel {
    pub key: String,
    /// `None` for any value.
    pub value: Option<String>,
}

fn is_word(word: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    word.len() <= 63
        && word.starts_with(is_edge)
        && word.ends_with(is_edge)
        && word.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

/// Annotations and taints have keys of the same form.
pub fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_name(prefix) && is_word(name),
        None => is_word(key),
    }
}

pub fn is_value(value: &str) -> bool {
    value.is_empty() || is_word(value)
}

impl NodeLabel {
    /// `None` for empty text. It lets through some that `check` does not.
    pub fn read(text: &str) -> Result<Option<Self>, String> {
        let text = text.trim_matches(['{', '}', '[', ']', ' ']);
        if text.is_empty() {
            return Ok(None);
        }
        let bare = |part: &str| {
            part.trim_matches(|c: char| c.is_whitespace() || "=\"'".contains(c))
                .to_owned()
        };
        let (key, value) = match text.split_once(['=', ':']) {
            Some((key, value)) => (bare(key), Some(bare(value))),
            None => (bare(text), None),
        };
        let made_of = |part: &str, extra: &str| {
            part.chars()
                .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        if key.is_empty()
            || !made_of(&key, "-_./")
            || !made_of(value.as_deref().unwrap_or_default(), "-_.")
        {
            return Err(quote(text) + " is not one node label; write KEY or KEY=VALUE");
        }
        Ok(Some(Self { key, value }))
    }

    pub fn check(&self) -> Result<(), String> {
        match is_key(&self.key) && self.value.as_deref().is_none_or(is_value) {
            true => Ok(()),
            false => Err(quote(&self.to_string())
                + " is not a label that Kubernetes takes; write [PREFIX/]NAME[=VALUE]"),
        }
    }

    pub fn is_among(&self, labels: &BTreeMap<String, String>) -> bool {
        let found = labels.get(&self.key);
        found.is_some() && (self.value.is_none() || self.value.as_ref() == found)
    }
}

/// As a Kubernetes label selector.
impl fmt::Display for NodeLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)?;
        self.value
            .iter()
            .try_for_each(|value| write!(f, "={value}"))
    }
}
