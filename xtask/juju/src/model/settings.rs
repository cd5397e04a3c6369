//! Options, model configuration, leadership and leader settings.

use anyhow::{Result, ensure};
use serde_json::{Map, Value};

use super::{Model, bag};
use crate::state::app_of;
use crate::{Bag, Version};

pub(super) const RETRY_HOOKS: &str = "automatically-retry-hooks";

impl Model {
    /// `juju config APP KEY=VALUE...`: each value is parsed as its option's type, and one error changes nothing.
    pub fn set_config(&self, app: &str, options: &[(&str, &str)]) -> Result<()> {
        self.change(|state| {
            let app = state.app_mut(app)?;
            app.settings.extend(app.charm()?.options.parse(options)?);
            Ok(())
        })
    }

    pub fn reset_config(&self, app: &str, options: &[&str]) -> Result<()> {
        self.change(|state| {
            let charm = state.app(app)?.charm()?;
            options
                .iter()
                .try_for_each(|name| charm.options.check_declared(name))?;
            // Juju 4 fires no hook for a reset.
            let mut unaware = state.units_of(app);
            unaware.retain(|it| {
                state.version >= Version::V4_0
                    && it.agent.config_seen.is_some()
                    && it.agent.config_seen == state.config_stamp(it).ok()
            });
            let unaware = Vec::from_iter(unaware.iter().map(|it| it.name.clone()));
            let settings = &mut state.app_mut(app)?.settings;
            settings.retain(|name, _| !options.contains(&name.as_str()));
            for unit in unaware {
                let stamp = state.config_stamp(state.unit(&unit)?)?;
                state.unit_mut(&unit)?.agent.config_seen = Some(stamp);
            }
            Ok(())
        })
    }

    /// Every option; null where there is neither a setting nor a default.
    pub fn config(&self, app: &str) -> Result<Map<String, Value>> {
        let state = self.state();
        let app = state.app(app)?;
        Ok(app.charm()?.options.effective(&app.settings))
    }

    /// Knows the `juju-*-proxy` keys, the legacy `*-proxy` keys, and `automatically-retry-hooks`.
    pub fn set_model_config(&self, key: &str, value: &str) -> Result<()> {
        let scheme = key
            .strip_prefix("juju-")
            .unwrap_or(key)
            .strip_suffix("-proxy");
        let is_proxy = matches!(scheme, Some("http" | "https" | "ftp" | "no"));
        ensure!(
            is_proxy || key == RETRY_HOOKS,
            "the stand-in has no model configuration key {key:?}"
        );
        ensure!(
            is_proxy || value.parse::<bool>().is_ok(),
            "{key}: expected bool, got {value:?}"
        );
        self.change(|state| state.model_config.insert(key.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Moves leadership at once, even in the middle of a hook. Until then the first unit leads.
    pub fn set_leader(&self, unit: &str) -> Result<()> {
        self.change(|state| {
            state.unit(unit)?;
            let leader = state
                .app(app_of(unit))?
                .leader
                .as_ref()
                .and_then(|leader| state.units.get(leader));
            ensure!(
                leader.is_none_or(|leader| leader.agent.series_upgrade.is_none()),
                "leadership is pinned by a series upgrade"
            );
            state.app_mut(app_of(unit))?.leader = Some(unit.to_owned());
            Ok(())
        })
    }

    pub fn leader(&self, app: &str) -> Option<String> {
        self.state().apps.get(app)?.leader.clone()
    }

    pub fn leader_settings(&self, app: &str) -> Result<Bag> {
        ensure!(
            self.version().has_leader_settings(),
            "Juju 4.0 has no leader settings"
        );
        Ok(self.state().app(app)?.leader_settings.data.clone())
    }

    /// Writes as the leader's `leader-set` would. It merges, and an empty value deletes.
    pub fn set_leader_settings(&self, app: &str, settings: &[(&str, &str)]) -> Result<()> {
        ensure!(
            self.version().has_leader_settings(),
            "Juju 4.0 has no leader settings"
        );
        self.change(|state| state.write_leader_settings(app, &bag(settings)))
    }
}
