//! Completing an upgrade, which means lifting its lock on the datastore.
//!
//! An operator's lock is the same bit, so the charm lifts one only on a record, and drops the
//! record as soon as the lock is gone.

use std::path::Path;
use std::time::Duration;

use log::warn;
use serde_json::json;

use super::Plan;
use super::machine::UPGRADE_RESOURCE;
use crate::calico::readiness::{self, Readiness};
use crate::calico::resource::Kind;
use crate::datastore::records::Upgrade;
use crate::health::Seen;
use crate::host::{Command, paths};
use crate::world::{Effect, OLD_COMPLETION_NEEDED, World};

/// The tool tries for 30 s by itself.
const TOOL_DEADLINE: Duration = Duration::from_secs(45);

/// Keeps the record in step with the lock: takes over the old charms', and drops one that is over.
pub fn track(world: &World) -> Seen<Plan> {
    let (slot, has_old_record) = (world.upgrade_record()?, world.has_old_upgrade_record()?);
    let is_spent = slot.contents.is_some() && !world.upgrade_on_record()?;
    let plan = Plan::default();
    // With no flag at all there is no lock either: the first agent to start sets it true.
    if world.readiness()? != Readiness::Locked || is_spent {
        // Ours goes last, since it is what marks the old one as spent.
        let old = has_old_record.then_some(Effect::DropLeaderSetting(OLD_COMPLETION_NEEDED));
        let ours = slot.contents.as_ref().and(slot.delete());
        return Ok(plan.repair(old).repair(ours.map(Effect::Record)));
    }
    let adopted = Upgrade {
        since: world.host().now(),
        unlocking_at_version: None,
        migration: None,
    };
    let is_adopted = slot.contents.is_some() || !has_old_record;
    Ok(plan.repair(
        slot.put(&adopted)
            .filter(|_| !is_adopted)
            .map(Effect::Record),
    ))
}

pub fn complete(world: &World) -> Seen<Plan> {
    let stragglers = world.upgrade_stragglers()?;
    if !stragglers.is_empty() {
        warn!(
            "completing the upgrade without waiting longer for {}",
            stragglers.join(", ")
        );
    }
    Ok(Plan::default().repair(unlock(world)?))
}

/// Lifts the lock, whoever set it. The caller must have the right to.
pub fn unlock(world: &World) -> Seen<Vec<Effect>> {
    let mut information = world.calico_global(Kind::ClusterInformation)?;
    let slot = world.upgrade_record()?;
    let since = slot.contents.as_ref().map(|record| record.since);
    let since = since.or(world.has_old_upgrade_record()?.then(|| world.host().now()));
    // Marked first, so that a record which outlives a kill cannot lift a later lock.
    let marked = since.map(|since| Upgrade {
        since,
        unlocking_at_version: Some(information.version),
        migration: slot.contents.as_ref().and_then(|record| record.migration),
    });
    let mut effects = Vec::from_iter(
        marked
            .and_then(|record| slot.put(&record))
            .map(Effect::Record),
    );
    match run_tool(world) {
        Ok(tool) => effects.extend(tool),
        Err(failure) => warn!("going on without calico-upgrade: {failure}"),
    }
    // If the tool did its work, this finds the key changed and writes nothing. If it failed, the
    // outage still ends.
    information.set(readiness::FIELD, json!(true));
    effects.extend(Effect::save(information)?);
    Ok(effects)
}

fn run_tool(world: &World) -> Seen<Option<Effect>> {
    Ok(Tool::attached(world)?.map(|tool| {
        let complete = Effect::RunOnDatastore(tool.command(&["complete", "--no-prompts"]));
        Effect::Optional([tool.setup, vec![complete]].concat())
    }))
}

/// `calico-upgrade`, from its resource.
pub(super) struct Tool {
    /// What must be done before any of its commands.
    pub setup: Vec<Effect>,
    base: Command,
}

impl Tool {
    pub fn attached(world: &World) -> Seen<Option<Self>> {
        let Some((archive, _)) = world.resource(UPGRADE_RESOURCE)? else {
            return Ok(None);
        };
        let folder = Path::new(paths::CALICO_UPGRADE_DIR);
        let (program, endpoints) = (
            folder.join("calico-upgrade"),
            world.etcd_access()?.connection_string(),
        );
        let mut args = Vec::new();
        let mut setup = vec![Effect::Unpack {
            resource: UPGRADE_RESOURCE.into(),
            archive,
            to: program.clone(),
        }];
        let configs = [
            ("v1", "v1", "calicoApiConfig", "etcdv2"),
            ("v3", "projectcalico.org/v3", "CalicoAPIConfig", "etcdv3"),
        ];
        for (generation, api_version, kind, datastore) in configs {
            let config = json!({"apiVersion": api_version, "kind": kind, "spec": {
                "datastoreType": datastore,
                "etcdEndpoints": endpoints,
                "etcdCACertFile": paths::ETCD_CA,
                "etcdCertFile": paths::ETCD_CERT,
                "etcdKeyFile": paths::ETCD_KEY,
            }});
            let path = folder.join(format!("apiconfig{generation}.cfg"));
            setup.extend(world.ensure_file(&path, config.to_string(), 0o644)?);
            args.extend([
                format!("--apiconfig{generation}"),
                path.to_string_lossy().into(),
            ]);
        }
        let base = Command::new(&program.to_string_lossy(), args)
            .with_only_env(Vec::new())
            .within(TOOL_DEADLINE);
        Ok(Some(Self { setup, base }))
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.base.clone();
        command
            .args
            .splice(..0, words.iter().map(|&word| word.into()));
        command
    }
}

/// Does nothing but set its flag. That changes leader-data, which gives every follower a hook in
/// which to look at the lock for itself.
pub fn announce(world: &World) -> Seen<Plan> {
    Ok(Plan::for_inputs(&(
        world.calico_global(Kind::ClusterInformation)?.revision,
        world.upgrade_on_record()?,
    )))
}
