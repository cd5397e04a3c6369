//! Relations and their data, as `juju show-unit` gives them.

use anyhow::{Context, Result};
use juju_standin::{Bag, RelationId};
use serde_json::Value;

use super::Controller;
use super::status::{application_of, entries, text};

/// A relation as one unit sees it.
struct Seen {
    id: RelationId,
    /// `app:endpoint`
    own_side: String,
    shown: Value,
}

impl Seen {
    /// `name` is `app` or `app:endpoint`.
    fn is_of(&self, name: &str) -> bool {
        self.own_side == name || application_of(&self.own_side) == name
    }
}

impl Controller {
    pub fn relate(&self, one: &str, other: &str) -> Result<()> {
        self.run(&["relate", one, other]).map(drop)
    }

    fn sides(&self) -> Result<Vec<Seen>> {
        let units = self.all_units()?;
        let names = units.iter().map(|unit| unit.name.as_str());
        let shown = self.query(&Vec::from_iter(["show-unit"].into_iter().chain(names)))?;
        let mut sides = Vec::new();
        for (unit, details) in entries(&shown) {
            for relation in details["relation-info"].as_array().into_iter().flatten() {
                sides.push(Seen {
                    id: serde_json::from_value(relation["relation-id"].clone())?,
                    own_side: format!("{}:{}", application_of(unit), text(&relation["endpoint"])),
                    shown: relation.clone(),
                });
            }
        }
        Ok(sides)
    }

    pub fn relations(&self, endpoint: &str) -> Vec<RelationId> {
        let sides = self.sides().into_iter().flatten();
        let mut ids = Vec::from_iter(sides.filter(|it| it.is_of(endpoint)).map(|it| it.id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    pub fn relation_between(&self, one: &str, other: &str) -> Result<RelationId> {
        let others = self.relations(other);
        let found = self
            .relations(one)
            .into_iter()
            .find(|id| others.contains(id));
        found.with_context(|| format!("relation \"{one} {other}\" not found"))
    }

    pub fn remove_relation(&self, relation: RelationId) -> Result<()> {
        self.run(&["remove-relation", &relation.to_string()])
            .map(drop)
    }

    /// A unit's bag is shown by the units across from it, and so is an application's.
    pub fn relation_data(&self, relation: RelationId, owner: &str) -> Result<Bag> {
        let mut sides = self.sides()?;
        sides.retain(|side| side.id == relation);
        let is_peer = sides.iter().all(|side| side.is_of(application_of(owner)));
        let bag = sides.iter().find_map(|side| match owner.contains('/') {
            true => side.shown["related-units"].get(owner)?.get("data"),
            false if is_peer || !side.is_of(owner) => side.shown.get("application-data"),
            false => None,
        });
        let bag = bag.into_iter().flat_map(entries);
        Ok(bag.map(|(key, value)| (key.clone(), text(value))).collect())
    }
}
