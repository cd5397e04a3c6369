//! Picks a unit's next step. There is no queue of events: the agent compares its record with the controller's,
//! so changes coalesce.

use anyhow::Result;

use super::hook::{ConfigStamp, Hook, RelationEvent, RelationHook};
use crate::state::{Application, RelationView, SeriesUpgrade, State, Unit};
use crate::{RelationId, Version};

pub enum Step {
    Unpack,
    Run(Hook),
}

impl State {
    pub fn next_step(&self, unit: &str) -> Option<Step> {
        let unit = self
            .units
            .get(unit)
            .filter(|unit| !unit.agent.paused && !unit.agent.removed)?;
        let app = self
            .apps
            .get(unit.app())
            .filter(|app| app.charm.is_some() && !self.shut_down)?;
        Scheduler {
            state: self,
            app,
            unit,
        }
        .next_step()
    }

    pub fn config_stamp(&self, unit: &Unit) -> Result<ConfigStamp> {
        let settings = unit
            .agent
            .settings_before_refresh
            .as_ref()
            .unwrap_or(&self.app(unit.app())?.settings);
        let options = unit.charm()?.options.effective(settings);
        Ok(ConfigStamp {
            options,
            address_changes: self.host_of(&unit.name)?.address_changes,
        })
    }
}

struct Scheduler<'a> {
    state: &'a State,
    app: &'a Application,
    unit: &'a Unit,
}

impl Scheduler<'_> {
    fn next_step(&self) -> Option<Step> {
        let agent = &self.unit.agent;
        if agent.charm.is_none() {
            return Some(Step::Unpack);
        }
        let refresh_due = agent.revision != self.app.revision && !agent.refresh_held;
        if let Some(failure) = &agent.failure {
            if refresh_due && self.app.force_units {
                return Some(Step::Unpack);
            }
            return failure.retry_due.then(|| Step::Run(failure.hook.clone()));
        }
        if let Some(hook) = &agent.queued {
            return Some(Step::Run(hook.clone()));
        }
        let hook = match &agent.series_upgrade {
            Some(SeriesUpgrade::Preparing { base }) => {
                Hook::PreSeriesUpgrade { base: base.clone() }
            }
            Some(SeriesUpgrade::Prepared) => return None,
            Some(SeriesUpgrade::Completing) => Hook::PostSeriesUpgrade,
            None if agent.rebooted => Hook::Start,
            None if self.unit.dying => self.teardown(),
            None => match self
                .relation_created()
                .or_else(|| self.leadership())
                .or_else(|| self.secret_changed())
            {
                Some(hook) => hook,
                None if refresh_due => return Some(Step::Unpack),
                None => self.routine()?,
            },
        };
        Some(Step::Run(hook))
    }

    fn teardown(&self) -> Hook {
        let agent = &self.unit.agent;
        self.relation_change()
            .unwrap_or(if agent.started && !agent.stopped {
                Hook::Stop
            } else {
                Hook::Remove
            })
    }

    fn routine(&self) -> Option<Hook> {
        let agent = &self.unit.agent;
        if agent.config_seen != self.state.config_stamp(self.unit).ok() {
            return Some(Hook::ConfigChanged);
        }
        self.relation_change()
            .or(agent.update_status_due.then_some(Hook::UpdateStatus))
    }

    fn leadership(&self) -> Option<Hook> {
        let agent = &self.unit.agent;
        if self.state.is_leader(&self.unit.name) {
            return (!agent.knows_it_leads).then_some(Hook::LeaderElected);
        }
        let is_news = agent.leader_settings_seen != Some(self.app.leader_settings.version);
        (is_news && self.state.version.has_leader_settings()).then_some(Hook::LeaderSettingsChanged)
    }

    fn secret_changed(&self) -> Option<Hook> {
        self.unit.agent.secrets.iter().find_map(|(id, used)| {
            let secret = self
                .state
                .secrets
                .get(id)
                .filter(|secret| secret.granted_to.contains(self.unit.app()))?;
            let revision = secret.revisions.len();
            let hook = Hook::SecretChanged {
                id: id.clone(),
                label: used.label.clone(),
                revision,
            };
            (revision > used.tracked.max(used.announced)).then_some(hook)
        })
    }

    fn relation_created(&self) -> Option<Hook> {
        let (id, view) = self
            .unit
            .agent
            .relations
            .iter()
            .find(|(_, view)| !view.created)?;
        Some(relation_hook(*id, view, RelationEvent::Created))
    }

    fn relation_change(&self) -> Option<Hook> {
        let mut views = self.unit.agent.relations.iter();
        views.find_map(|(id, view)| Some(relation_hook(*id, view, self.relation_event(*id, view)?)))
    }

    fn relation_event(&self, id: RelationId, view: &RelationView) -> Option<RelationEvent> {
        let relation = self.state.relations.get(&id);
        let version_of = |owner: &str| relation.map_or(0, |relation| relation.version_of(owner));
        let changed = |unit: &String| RelationEvent::Changed {
            unit: unit.clone(),
            version: version_of(unit),
        };
        if let Some((unit, _)) = view.members.iter().find(|(_, seen)| seen.is_none()) {
            return Some(changed(unit));
        }

        let live = relation.filter(|relation| !relation.dying && !self.unit.dying);
        let present = live
            .map(|relation| self.state.counterparts(relation, self.unit))
            .unwrap_or_default();
        if let Some(unit) = view
            .members
            .keys()
            .find(|member| !present.contains(&member.as_str()))
        {
            let departing = if self.unit.dying {
                &self.unit.name
            } else {
                unit
            };
            return Some(RelationEvent::Departed {
                unit: unit.clone(),
                departing: departing.clone(),
            });
        }
        if live.is_none() {
            return (!view.peer || self.state.version >= Version::V4_0)
                .then_some(RelationEvent::Broken);
        }

        let version = version_of(&view.remote_app);
        if version != view.app_version {
            return Some(RelationEvent::AppChanged { version });
        }
        if let Some(unit) = present
            .iter()
            .find(|unit| !view.members.contains_key(**unit))
        {
            return Some(RelationEvent::Joined {
                unit: (*unit).to_owned(),
            });
        }
        view.members
            .iter()
            .find(|(unit, seen)| **seen != Some(version_of(unit)))
            .map(|(unit, _)| changed(unit))
    }
}

fn relation_hook(id: RelationId, view: &RelationView, event: RelationEvent) -> Hook {
    Hook::Relation(RelationHook {
        id,
        endpoint: view.endpoint.clone(),
        remote_app: view.remote_app.clone(),
        event,
    })
}
