//! Migrating Calico 2's data with `calico-upgrade`, up to a copy that is known to be whole.
//!
//! From the moment `start` pauses Calico 2, new pods get no network. So all that can be checked is
//! checked before it, and recovery from a `start` that died waits for no other unit.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};

use super::Plan;
use super::machine::UPGRADE_RESOURCE;
use super::upgrade::Tool;
use crate::calico::migration::{self, Phase, Source, Target};
use crate::calico::resource::Kind;
use crate::config::Config;
use crate::datastore::Purge;
use crate::datastore::records::{Migration, Upgrade};
use crate::health::{Condition, Reason, Seen};
use crate::host::paths;
use crate::kubernetes;
use crate::world::{Effect, OLD_COMPLETION_NEEDED, OLD_CONTROLLER, OLD_MIGRATION_NEEDED, World};

const OLD_CLEANUP_NEEDED: &str = "calico-v3-npc-cleanup-needed";

/// `start` sleeps for 15 s, and then writes one key at a time.
const START_DEADLINE: Duration = Duration::from_secs(10 * 60);

/// `start` can outlive the hook that ran it. It is taken for dead when it has written nothing for
/// this long.
const SILENCE: SignedDuration = SignedDuration::from_secs(45);

/// Each attempt pauses the cluster, so after this many the next ones are spaced out.
const PROMPT_ATTEMPTS: u32 = 2;
const BETWEEN_ATTEMPTS: SignedDuration = SignedDuration::from_mins(30);

/// What is on record of the runs of `start`.
#[derive(Clone, Copy, Default)]
struct Attempts {
    count: u32,
    keys_seen: usize,
    /// When the last one began, or was first seen to have written `keys_seen`.
    last_sign: Option<Timestamp>,
}

impl Attempts {
    fn on_record(world: &World) -> Seen<Self> {
        Ok(match world.upgrade_record()?.contents {
            Some(Upgrade {
                since,
                migration: Some(Migration::Copying { attempts, keys }),
                ..
            }) => Self {
                count: attempts,
                keys_seen: keys,
                last_sign: Some(since),
            },
            _ => Self::default(),
        })
    }
}

pub fn migrate(world: &World) -> Seen<Plan> {
    match world.migration_phase()? {
        Phase::Settled => Ok(Plan::default()),
        Phase::Needed => prepare(world),
        Phase::Started => follow(world),
        Phase::SourceMissing => Err(refusal(match world.migration_source()? {
            Source::Hidden => "etcd does not serve its v2 API; switch that on",
            _ => "etcd's v2 keyspace does not hold it; restore that",
        })),
    }
}

/// Calico 2 is serving: clears away an earlier copy, and starts when nothing speaks against it.
fn prepare(world: &World) -> Seen<Plan> {
    if !keys_of_the_copy(world)?.is_empty() {
        // Void if an agent has started meanwhile, since that writes its version there.
        return Ok(Plan::default().repair([Effect::Purge(Purge {
            prefix: migration::EVERYTHING,
            if_key: Kind::ClusterInformation.key("default"),
            if_revision: world.calico_global(Kind::ClusterInformation)?.revision,
        })]));
    }
    let tool = tool(world)?;
    if let Some(difference) = difference(world)? {
        return Err(refusal(difference));
    }
    if !world.is_adopted()? {
        return Err(waiting("the cluster is not taken over yet"));
    }
    if !world.images_are_fetched()? {
        return Err(waiting("not every node has Calico 3's images yet"));
    }
    let attempts = Attempts::on_record(world)?;
    let next = attempts
        .last_sign
        .and_then(|at| at.checked_add(BETWEEN_ATTEMPTS).ok())
        .filter(|next| attempts.count >= PROMPT_ATTEMPTS && world.host().now() < *next);
    if let Some(next) = next {
        return Err(refusal(format!(
            "calico-upgrade start has failed {} times, see debug-log; Calico 2 is serving, and \
             the next try is at {next:.0}",
            attempts.count
        )));
    }

    let reports = ["--output-dir", paths::CALICO_UPGRADE_DIR];
    let dry_run = tool.command(&[&["dry-run"], &reports[..]].concat());
    let start = tool.command(&[&["start", "--no-prompts"], &reports[..]].concat());
    let begun = Migration::Copying {
        attempts: attempts.count.saturating_add(1),
        keys: 0,
    };
    Ok(Plan::default()
        .repair(tool.setup)
        .repair([Effect::Migrate(dry_run)])
        .repair(record(world, begun)?)
        .repair([
            Effect::ShowMaintenance("Migrating Calico's datastore, new pods get no network"),
            Effect::Migrate(start.within(START_DEADLINE)),
        ]))
}

/// What the options would change in the network as soon as it is migrated.
fn difference(world: &World) -> Seen<Option<String>> {
    if !world.flavor().is_calico() {
        return Ok(None);
    }
    let Config { network, bgp, .. } = world.config()?;
    let live_pools = world.v2_tree(migration::V2_POOLS)?;
    let live_bgp = world.v2_tree(migration::V2_BGP)?;
    let of_pools = migration::pool_difference(&live_pools, &network.managed_pools());
    Ok(of_pools.or_else(|| migration::bgp_difference(&live_bgp, bgp.as_number, bgp.mesh)))
}

/// Calico 2 is paused: accepts a whole copy, and lets Calico 2 go on once a partial one is dead.
fn follow(world: &World) -> Seen<Plan> {
    let keys = keys_of_the_copy(world)?;
    let gap = match world.migration_target()? {
        Target::LockedCopy => world.uncopied(&keys)?.into_iter().next(),
        _ => Some(Kind::ClusterInformation.key("default")),
    };
    let Some(gap) = gap else {
        return Ok(Plan::default().repair(record(world, Migration::Copied)?));
    };
    let attempts = Attempts::on_record(world)?;
    match attempts.last_sign {
        Some(at) if attempts.keys_seen == keys.len() => {
            let tool = tool(world)?;
            if world.host().now().duration_since(at) < SILENCE {
                return Err(waiting(format!("the copy lacks {gap}")));
            }
            let abort = tool.command(&["abort", "--no-prompts"]);
            Ok(Plan::default()
                .repair(tool.setup)
                .repair([Effect::Migrate(abort)]))
        }
        _ => {
            let progress = Migration::Copying {
                attempts: attempts.count,
                keys: keys.len(),
            };
            Ok(Plan::default().repair(record(world, progress)?))
        }
    }
}

fn keys_of_the_copy(world: &World) -> Seen<Vec<String>> {
    let keys = world.v3_keys()?;
    match migration::is_only_a_copy(world.migration_target()?, &keys) {
        true => Ok(keys),
        false => Err(refusal(
            "etcd's v3 keyspace has other data under /calico/; if no Calico 3 uses it, delete it",
        )),
    }
}

fn tool(world: &World) -> Seen<Tool> {
    let resource = world.host().architecture().resource(UPGRADE_RESOURCE);
    Tool::attached(world)?.ok_or_else(|| refusal(format!("attach the {resource} resource")))
}

fn record(world: &World, migration: Migration) -> Seen<Option<Effect>> {
    let upgrade = Upgrade {
        since: world.host().now(),
        unlocking_at_version: None,
        migration: Some(migration),
    };
    Ok(world.upgrade_record()?.put(&upgrade).map(Effect::Record))
}

fn refusal(why: impl std::fmt::Display) -> Condition {
    Reason::CannotMigrate.with(why)
}

fn waiting(why: impl std::fmt::Display) -> Condition {
    Reason::MigrationUnfinished.with(why)
}

/// Once no migration is pending, removes what Calico 2 and its charms have left of theirs.
pub fn remove_old_controller(world: &World) -> Seen<Plan> {
    let settings = world.leader_data()?;
    let is_set = |name: &&str| settings.get(name).is_some();
    let mut plan = Plan::default();
    if is_set(&OLD_CLEANUP_NEEDED) || world.upgrade_on_record()? || world.has_calico_2()? {
        for kind in [
            kubernetes::Kind::of::<Deployment>(),
            kubernetes::Kind::of::<ClusterRoleBinding>(),
            kubernetes::Kind::of::<ClusterRole>(),
            kubernetes::Kind::of::<ServiceAccount>(),
        ] {
            let id = kind.named(OLD_CONTROLLER);
            plan = plan.repair(world.object(&id)?.map(|_| Effect::DeleteObject(id)));
        }
    }
    // In this order, since the first without the second would be a licence to unlock.
    let mut spent = match is_set(&OLD_MIGRATION_NEEDED) {
        true => vec![OLD_COMPLETION_NEEDED, OLD_MIGRATION_NEEDED],
        false => Vec::new(),
    };
    spent.push(OLD_CLEANUP_NEEDED);
    spent.retain(is_set);
    Ok(plan.repair(spent.into_iter().map(Effect::DropLeaderSetting)))
}
