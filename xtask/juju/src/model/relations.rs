//! Relations and their data.

use anyhow::{Context, Result, bail, ensure};

use super::applications::check_placement;
use super::{Model, bag};
use crate::state::{Relation, Side, State, app_of, is_unit_name};
use crate::{Bag, RelationId, Version};

impl Model {
    /// `juju integrate`. Each side is `app` or `app:endpoint`.
    pub fn relate(&self, one: &str, other: &str) -> Result<RelationId> {
        self.change(|state| {
            let relation = Relation::new(infer_sides(state, one, other)?);
            check_new(state, &relation)
                .with_context(|| format!("cannot add relation {:?}", relation.key()))?;
            Ok(state.add_relation(relation.sides))
        })
    }

    /// The relation between two sides, named as for [`Model::relate`].
    pub fn relation_between(&self, one: &str, other: &str) -> Result<RelationId> {
        let state = self.state();
        let sides = infer_sides(&state, one, other)?;
        let found = state
            .relations
            .iter()
            .find(|(_, relation)| joins(relation, &sides));
        Ok(*found
            .with_context(|| format!("relation \"{one} {other}\" not found"))?
            .0)
    }

    /// The relations of `app` or `app:endpoint`, peer relations included.
    pub fn relations(&self, endpoint: &str) -> Vec<RelationId> {
        let state = self.state();
        let found = state
            .relations
            .iter()
            .filter(|(_, relation)| relation.sides.iter().any(|side| is_named(side, endpoint)));
        found.map(|(id, _)| *id).collect()
    }

    /// The relation lasts until each unit has run `relation-broken`.
    pub fn remove_relation(&self, relation: RelationId) -> Result<()> {
        self.change(|state| removable(state, relation).map(|relation| relation.dying = true))
    }

    /// `--force`: the relation is gone before the units hear of it, so their last hooks cannot read it.
    pub fn force_remove_relation(&self, relation: RelationId) -> Result<()> {
        self.change(|state| {
            removable(state, relation)?;
            state.relations.remove(&relation);
            Ok(())
        })
    }

    /// Has every unit of an application with no charm publish this on an endpoint, also in relations
    /// that are made later. It merges, and an empty value deletes.
    pub fn publish(&self, app: &str, endpoint: &str, data: &[(&str, &str)]) -> Result<()> {
        self.change(|state| {
            let published = state.app_mut(app)?.published.entry(endpoint.into());
            published.or_default().extend(bag(data));
            anyhow::Ok(())
        })?;
        for relation in self.relations(&format!("{app}:{endpoint}")) {
            for unit in self.units(app) {
                self.set_relation_data(relation, &unit, data)?;
            }
        }
        Ok(())
    }

    /// Writes as `owner`, a unit or an application, would. It merges, and an empty value deletes.
    pub fn set_relation_data(
        &self,
        relation: RelationId,
        owner: &str,
        data: &[(&str, &str)],
    ) -> Result<()> {
        self.change(|state| {
            if is_unit_name(owner) {
                state.unit(owner)?;
            }
            let found = state.relation_mut(relation)?;
            ensure!(
                found.endpoint_of(app_of(owner)).is_some(),
                "{owner} is not in relation {:?}",
                found.key()
            );
            found
                .bags
                .entry(owner.to_owned())
                .or_default()
                .update(&bag(data));
            Ok(())
        })
    }

    /// The bag of a unit or an application; empty for a unit that has not entered the relation yet.
    pub fn relation_data(&self, relation: RelationId, owner: &str) -> Result<Bag> {
        let state = self.state();
        let found = state.relation(relation)?;
        ensure!(
            found.endpoint_of(app_of(owner)).is_some(),
            "{owner} is not in relation {:?}",
            found.key()
        );
        Ok(found
            .bags
            .get(owner)
            .map(|bag| bag.data.clone())
            .unwrap_or_default())
    }
}

fn removable(state: &mut State, id: RelationId) -> Result<&mut Relation> {
    let relation = state.relation_mut(id)?;
    ensure!(
        !relation.is_peer(),
        "cannot remove relation {:?}: it is a peer relation",
        relation.key()
    );
    Ok(relation)
}

fn is_named(side: &Side, name: &str) -> bool {
    name == side.app || name.split_once(':') == Some((&side.app, &side.endpoint.name))
}

fn joins(relation: &Relation, sides: &[Side]) -> bool {
    let has = |wanted: &Side| {
        relation
            .endpoint_of(&wanted.app)
            .is_some_and(|found| found.name == wanted.endpoint.name)
    };
    sides.iter().all(has)
}

fn sides_named(state: &State, name: &str) -> Result<Vec<Side>> {
    let app = name.split_once(':').map_or(name, |(app, _)| app);
    let sides = state.app(app)?.endpoints.iter().map(|endpoint| Side {
        app: app.to_owned(),
        endpoint: endpoint.clone(),
    });
    Ok(sides.filter(|side| is_named(side, name)).collect())
}

fn infer_sides(state: &State, one: &str, other: &str) -> Result<Vec<Side>> {
    let others = sides_named(state, other)?;
    let mut pairs = Vec::new();
    for one in sides_named(state, one)? {
        let matching = others
            .iter()
            .filter(|other| other.app != one.app && one.endpoint.can_relate_to(&other.endpoint));
        pairs.extend(matching.map(|other| vec![one.clone(), other.clone()]));
    }
    if pairs.len() > 1 {
        pairs.retain(|pair| {
            pair.iter()
                .all(|side| side.endpoint.interface != "juju-info")
        });
    }
    match &pairs[..] {
        [] => bail!("no relations found between {one} and {other}"),
        [pair] => Ok(pair.clone()),
        _ => bail!(
            "ambiguous relation: \"{one} {other}\" could refer to {} pairs of endpoints",
            pairs.len()
        ),
    }
}

fn check_new(state: &State, new: &Relation) -> Result<()> {
    if let Some(existing) = state
        .relations
        .values()
        .find(|relation| joins(relation, &new.sides))
    {
        bail!(if existing.dying {
            "relation is dying, but not yet removed"
        } else {
            "relation already exists"
        });
    }
    for side in &new.sides {
        ensure!(
            !state.app(&side.app)?.dying,
            "application {:?} is not alive",
            side.app
        );
        let in_use = state
            .relations
            .values()
            .filter(|relation| joins(relation, std::slice::from_ref(side)))
            .count();
        ensure!(
            side.endpoint.limit.is_none_or(|limit| in_use < limit),
            "establishing a new relation for {}:{} would exceed its maximum relation limit of {in_use}",
            side.app,
            side.endpoint.name
        );
    }
    if new.is_container_scoped() {
        let is_subordinate =
            |side: &&Side| state.app(&side.app).is_ok_and(|app| app.is_subordinate());
        ensure!(
            state.version < Version::V4_0 || new.sides.iter().filter(is_subordinate).count() < 2,
            "Juju 4.0.15 would give each of the two subordinates a unit of the other, without end"
        );
        let subordinate = new.sides.iter().find(is_subordinate);
        let subordinate = &subordinate
            .context("container scoped relation requires at least one subordinate application")?
            .app;
        for unit in state.units_of(new.remote_of(subordinate)) {
            check_placement(state, subordinate, unit.machine)?;
        }
    }
    Ok(())
}
