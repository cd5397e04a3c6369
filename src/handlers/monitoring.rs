//! The `cos-agent` relation, and what serves the metrics that it names.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Plan;
use crate::health::Seen;
use crate::world::{Effect, World};

pub fn configure(_world: &World) -> Seen<Plan> {
    Ok(Plan::default())
}

/// Defaults, which the operator's own Felix settings override.
pub fn felix_fields(_world: &World) -> Seen<BTreeMap<String, Value>> {
    Ok(BTreeMap::new())
}

pub fn uninstall(_world: &World) -> Seen<Vec<Effect>> {
    Ok(Vec::new())
}
