//! How a hook's start, success or failure changes the agent's record.

use std::time::Instant;

use anyhow::Result;

use super::hook::{ConfigStamp, Hook, RelationEvent, RelationHook};
use crate::state::{Agent, Failure, SeriesUpgrade, State};
use crate::{Level, Status, Workload};

/// A hook that has begun, with what was true at that moment: a change made while it runs brings another.
pub struct Attempt {
    pub hook: Hook,
    earlier_failures: u32,
    config: ConfigStamp,
    leader_settings: u64,
}

impl State {
    /// Takes the unit out of error, if it was in it.
    pub fn begin_hook(&mut self, name: &str, hook: Hook) -> Result<Attempt> {
        let unit = self.unit(name)?;
        let config = self.config_stamp(unit)?;
        let leader_settings = self.app(unit.app())?.leader_settings.version;

        let unit = self.unit_mut(name)?;
        let earlier_failures = unit
            .agent
            .failure
            .take()
            .map_or(0, |failure| failure.attempts);
        if let Hook::Relation(RelationHook { id, event, .. }) = &hook
            && let (Some(view), Some(remote)) =
                (unit.agent.relations.get_mut(id), event.remote_unit())
        {
            view.cache.remove(remote);
        }
        let status = match hook {
            Hook::Install => Status::now(Workload::Maintenance, "installing charm software"),
            Hook::Stop => Status::now(Workload::Maintenance, "stopping charm software"),
            _ => unit.status.clone(),
        };
        self.set_status(name, status);
        Ok(Attempt {
            hook,
            earlier_failures,
            config,
            leader_settings,
        })
    }

    pub fn fail_hook(&mut self, name: &str, attempt: Attempt, reason: &str) -> Result<()> {
        let hook_name = attempt.hook.name();
        self.log(
            name,
            Level::Error,
            "uniter",
            format!("hook {hook_name:?} failed: {reason}"),
        );
        let status = Status::now(Workload::Error, format!("hook failed: {hook_name:?}"));
        self.note_status(name, status.clone());
        let attempts = attempt.earlier_failures + 1;
        self.unit_mut(name)?.agent.failure = Some(Failure {
            hook: attempt.hook,
            status,
            attempts,
            at: Instant::now(),
            retry_due: false,
        });
        Ok(())
    }

    /// Records a hook as done, whether it ran or was skipped.
    pub fn complete_hook(&mut self, name: &str, attempt: Attempt) -> Result<()> {
        let is_last = attempt.hook == Hook::last(self.version);
        let agent = &mut self.unit_mut(name)?.agent;
        agent.removed |= is_last;
        agent.queued = None;
        match attempt.hook {
            Hook::Install => agent.installed = true,
            Hook::UpgradeCharm => agent.queued = Some(Hook::ConfigChanged),
            Hook::ConfigChanged => {
                agent.config_seen = Some(attempt.config);
                agent.queued = (!agent.started).then_some(Hook::Start);
            }
            Hook::Start => {
                (agent.started, agent.rebooted) = (true, false);
                if !agent.has_set_status {
                    self.set_status(name, Status::now(Workload::Unknown, ""));
                }
            }
            Hook::Stop => agent.stopped = true,
            Hook::Remove => agent.removed = true,
            Hook::UpdateStatus => agent.update_status_due = false,
            Hook::LeaderElected => {
                agent.knows_it_leads = true;
                agent.leader_settings_seen = agent
                    .leader_settings_seen
                    .max(Some(attempt.leader_settings));
            }
            Hook::LeaderSettingsChanged => {
                agent.leader_settings_seen = Some(attempt.leader_settings)
            }
            Hook::PreSeriesUpgrade { .. } => agent.series_upgrade = Some(SeriesUpgrade::Prepared),
            Hook::PostSeriesUpgrade => agent.series_upgrade = None,
            Hook::SecretChanged { id, revision, .. } => {
                agent
                    .secrets
                    .entry(id)
                    .and_modify(|used| used.announced = revision);
            }
            Hook::Relation(hook) => complete_relation_hook(agent, hook),
        }
        Ok(())
    }
}

fn complete_relation_hook(agent: &mut Agent, hook: RelationHook) {
    let Some(view) = agent.relations.get_mut(&hook.id) else {
        return;
    };
    match hook.event {
        RelationEvent::Created => view.created = true,
        RelationEvent::Joined { unit } => {
            view.members.insert(unit, None);
        }
        RelationEvent::Changed { unit, version } => {
            view.members.insert(unit, Some(version));
        }
        RelationEvent::AppChanged { version } => view.app_version = view.app_version.max(version),
        RelationEvent::Departed { unit, .. } => {
            view.members.remove(&unit);
        }
        RelationEvent::Broken => {
            agent.relations.remove(&hook.id);
        }
    }
}
