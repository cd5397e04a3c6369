//! `juju refresh` and `juju attach-resource`: the two things that bring `upgrade-charm`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::Model;
use crate::charm::Charm;
use crate::state::{Relation, State};
use crate::{Endpoint, Version};

/// The options of [`Model::refresh`].
#[derive(Clone, Debug, Default)]
pub struct Refresh {
    /// `--force`: skip the check of bases and, before 4.0, of relation limits.
    pub force: bool,
    /// `--force-units`: units in error get the new files too, and never run `upgrade-charm`.
    pub force_units: bool,
    /// These units go on running their old charm until [`Model::release_refresh`].
    pub held_units: Vec<String>,
    /// `--config`.
    pub config: Vec<(String, String)>,
    /// `--resource`.
    pub resources: Vec<(String, PathBuf)>,
}

impl Model {
    /// `juju refresh APP --path ARCHIVE`. A refusal changes nothing.
    pub fn refresh(&self, app: &str, archive: &Path, options: &Refresh) -> Result<()> {
        let charm = Charm::load(archive, self.version())?;
        let config = charm.options.parse(&options.config)?;
        let uploads = options
            .resources
            .iter()
            .map(|(name, file)| Ok((name.clone(), charm.read_resource(name, file)?)));
        let uploads: Vec<_> = uploads.collect::<Result<_>>()?;
        self.change(|state| {
            check_additions(state, app, &charm, options)?;
            check_refresh(state, app, &charm, options.force)?;
            options
                .held_units
                .iter()
                .try_for_each(|unit| state.unit(unit).map(drop))?;
            let endpoints = charm.metadata.endpoints();
            update_peer_relations(state, app, &endpoints)?;

            let old_settings = state.app(app)?.settings.clone();
            for unit in state.units.values_mut().filter(|unit| unit.app() == app) {
                unit.agent
                    .settings_before_refresh
                    .get_or_insert_with(|| old_settings.clone());
                unit.agent.refresh_held = options.held_units.contains(&unit.name);
            }
            let app = state.app_mut(app)?;
            app.settings = charm.options.carry_over(&old_settings);
            app.settings.extend(config);
            app.resources
                .retain(|name, _| charm.metadata.resources.contains_key(name));
            app.resources.extend(uploads);
            app.endpoints = endpoints;
            app.force_units = options.force_units;
            app.charm = Some(Arc::new(charm));
            app.revision += 1;
            Ok(())
        })
    }

    /// Lets a unit of [`Refresh::held_units`] take the new charm.
    pub fn release_refresh(&self, unit: &str) -> Result<()> {
        self.change(|state| {
            state
                .unit_mut(unit)
                .map(|unit| unit.agent.refresh_held = false)
        })
    }

    /// An empty file is the placeholder that a charm from the store comes with.
    pub fn attach_resource(&self, app: &str, name: &str, file: &Path) -> Result<()> {
        let charm = self.state().app(app)?.charm()?;
        let content = charm.read_resource(name, file)?;
        self.change(|state| {
            let app = state.app_mut(app)?;
            app.resources.insert(name.to_owned(), content);
            app.revision += 1;
            Ok(())
        })
    }
}

fn check_additions(state: &State, app: &str, new: &Charm, options: &Refresh) -> Result<()> {
    let (old, is_4) = (state.app(app)?.charm()?, state.version >= Version::V4_0);
    let resources = new.metadata.resources.keys();
    for name in resources.filter(|name| !old.metadata.resources.contains_key(*name)) {
        ensure!(
            options.resources.iter().any(|(given, _)| given == name),
            "new resource {name:?} was missing, please provide it via --resource"
        );
        ensure!(!is_4, "resource {name:?}: resource not found");
    }
    for endpoint in new.metadata.endpoints() {
        let name = endpoint.name;
        ensure!(
            !is_4 || old.metadata.has_endpoint(&name),
            "one or more of the provided endpoints {name:?} do not exist"
        );
    }
    ensure!(
        is_4 || old.has_old_format() || !new.has_old_format(),
        "cannot downgrade from v2 charm format to v1"
    );
    Ok(())
}

fn check_refresh(state: &State, app: &str, new: &Charm, force: bool) -> Result<()> {
    let old = state.app(app)?.charm()?;
    ensure!(
        old.metadata.name == new.metadata.name,
        "cannot refresh {:?} to {:?}",
        old.metadata.name,
        new.metadata.name
    );
    ensure!(
        old.metadata.subordinate == new.metadata.subordinate,
        "cannot change an application's subordinacy"
    );
    if !force {
        for unit in state.units_of(app) {
            new.check_base(&state.host_of(&unit.name)?.base)?;
        }
    }
    let endpoints = new.metadata.endpoints();
    let in_use: Vec<_> = state
        .relations
        .values()
        .filter_map(|relation| Some((relation, relation.endpoint_of(app)?)))
        .collect();
    for (relation, used) in &in_use {
        let offered = endpoints.iter().find(|endpoint| endpoint.name == used.name);
        check_endpoint(state.version, relation, used, offered)?;
        let count = in_use
            .iter()
            .filter(|(_, other)| other.name == used.name)
            .count();
        ensure!(
            offered
                .and_then(|endpoint| endpoint.limit)
                .is_none_or(|limit| count <= limit)
                || (force && state.version < Version::V4_0),
            "new charm version imposes a relation limit for {app}:{} below the {count} already established",
            used.name
        );
    }
    Ok(())
}

fn check_endpoint(
    version: Version,
    relation: &Relation,
    used: &Endpoint,
    offered: Option<&Endpoint>,
) -> Result<()> {
    let name = &used.name;
    let changed = match offered {
        None => None,
        Some(new) if new.role != used.role => Some("role"),
        Some(new) if new.interface != used.interface => Some("interface"),
        Some(new) if new.container && !relation.is_container_scoped() => Some("scope"),
        Some(_) => return Ok(()),
    };
    match (version, changed) {
        (Version::V4_0, Some(what)) => bail!("cannot change {what} of relation {name:?}"),
        (Version::V4_0, None) if relation.is_peer() => {
            bail!("charm has no corresponding peer relation {name:?}")
        }
        (Version::V4_0, None) => bail!("charm has no corresponding relation {name:?}"),
        (_, None) if relation.is_peer() => Ok(()),
        _ => bail!("would break relation {:?}", relation.key()),
    }
}

/// The controller adds and drops peer relations at once, before any unit has the new charm.
fn update_peer_relations(state: &mut State, app: &str, new: &[Endpoint]) -> Result<()> {
    let has = |endpoints: &[Endpoint], wanted: &Endpoint| {
        endpoints
            .iter()
            .any(|endpoint| endpoint.name == wanted.name)
    };
    if !state.quirks.dropped_peer_relation_lingers {
        state
            .relations
            .retain(|_, relation| relation.endpoint_of(app).is_none_or(|used| has(new, used)));
    }
    let old = state.app(app)?.endpoints.clone();
    state.add_peer_relations(app, new.iter().filter(|endpoint| !has(&old, endpoint)));
    Ok(())
}
