//! Secrets that an operator adds.

use std::collections::BTreeSet;

use crate::Bag;

pub struct Secret {
    pub name: String,
    pub revisions: Vec<Bag>,
    pub granted_to: BTreeSet<String>,
}

/// A unit's use of a secret, from its first `secret-get`. Revisions count from 1.
pub struct SecretUse {
    /// What a plain `secret-get` returns.
    pub tracked: usize,
    /// The latest revision for which `secret-changed` has run.
    pub announced: usize,
    pub label: String,
}

/// The id in `secret:ID`, `secret://MODEL/ID` or a bare `ID`.
pub fn secret_id(uri: &str) -> Option<&str> {
    let id = match uri.strip_prefix("secret://") {
        Some(rest) => rest.split_once('/')?.1,
        None => uri.strip_prefix("secret:").unwrap_or(uri),
    };
    (id.len() == 20 && id.chars().all(|c| matches!(c, '0'..='9' | 'a'..='v'))).then_some(id)
}
