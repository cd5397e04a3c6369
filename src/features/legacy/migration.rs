//! Migrating Calico 2's data with `calico-upgrade`, up to a copy that is known to be whole.
//!
//! From the moment `start` pauses Calico 2, new pods get no network. So all that can be checked is
//! checked before it, and recovery from a `start` that died waits for no other unit.

use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};

use super::copy;
use crate::calico::manifests::OLD_CONTROLLER;
use crate::calico::{GLOBAL, ResourceKind};
use crate::cluster::migration::{self, OLD_COMPLETION_NEEDED, OLD_MIGRATION_NEEDED, Phase, V2, V3};
use crate::cluster::records::{Migration, Upgrade, upgrade_record};
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::config::PodNetwork;
use crate::datastore::{Purge, Tree};
use crate::features::lock::CalicoUpgrade;
use crate::features::{bgp, rollout};
use crate::kubernetes::Kind;
use crate::metadata::UPGRADE_RESOURCE;
use crate::paths;
use crate::world::{Effect, Plan, World};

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

fn attempts(world: &World) -> Seen<Attempts> {
    let record = upgrade_record(world)?.contents;
    Ok(
        match record.map(|record| (record.since, record.migration)) {
            Some((since, Some(Migration::Copying { attempts, keys }))) => Attempts {
                count: attempts,
                keys_seen: keys,
                last_sign: Some(since),
            },
            _ => Attempts::default(),
        },
    )
}

pub fn migrate(world: &World) -> Seen<Plan> {
    match migration::phase(world)? {
        Phase::Done => Ok(Plan::default()),
        Phase::Needed => prepare(world),
        Phase::Started => follow(world),
        Phase::SourceMissing => Err(refusal(match migration::v2(world)? {
            V2::Hidden => "etcd does not serve its v2 API; switch that on",
            _ => "etcd's v2 keyspace does not hold it; restore that",
        })),
    }
}

/// Calico 2 is serving: clears away an earlier copy, and starts when nothing speaks against it.
fn prepare(world: &World) -> Seen<Plan> {
    if !keys_of_the_copy(world)?.is_empty() {
        // Void if an agent has started meanwhile, since that writes its version to this key.
        return Ok(Plan::of([Effect::Purge(Purge {
            prefix: copy::EVERYTHING,
            if_key: ResourceKind::ClusterInformation.key(GLOBAL),
            if_revision: cluster::information(world)?.revision,
        })]));
    }
    let tool = tool(world)?;
    if let Some(difference) = difference(world)? {
        return Err(refusal(difference));
    }
    if Operation::Takeover.is_under_way(world)? {
        return Err(waiting("the cluster is not taken over yet"));
    }
    if !rollout::images_are_fetched(world)? {
        return Err(waiting("not every node has Calico 3's images yet"));
    }
    let Attempts {
        count, last_sign, ..
    } = attempts(world)?;
    let next = last_sign.and_then(|then| then.checked_add(BETWEEN_ATTEMPTS).ok());
    if let Some(next) = next.filter(|next| count >= PROMPT_ATTEMPTS && world.now() < *next) {
        return Err(refusal(format!(
            "calico-upgrade start has failed {count} times, see debug-log; Calico 2 is serving, \
             and the next try is at {next:.0}"
        )));
    }
    let reports = paths::CALICO_UPGRADE_DIR;
    let dry_run = tool.command(&["dry-run", "--output-dir", reports]);
    let start = tool.command(&["start", "--no-prompts", "--output-dir", reports]);
    let (attempts, keys) = (count.saturating_add(1), 0);
    Ok(Plan::of(tool.setup)
        .repair([Effect::Migrate(dry_run)])
        .repair(record(world, Migration::Copying { attempts, keys })?)
        .repair([
            Effect::ShowMaintenance("Migrating Calico's datastore, new pods get no network"),
            Effect::Migrate(start.exempt_for(START_DEADLINE)),
        ]))
}

/// What the options would change in the network as soon as it is migrated.
fn difference(world: &World) -> Seen<Option<String>> {
    if !world.networking().is_calico() {
        return Ok(None);
    }
    let wanted = world.options::<PodNetwork>()?.managed_pools();
    let bgp = world.options::<bgp::Options>()?;
    let of_pools = copy::pool_difference(&v2_tree(world, copy::V2_POOLS)?, &wanted);
    let of_bgp = copy::bgp_difference(&v2_tree(world, copy::V2_BGP)?, bgp.as_number, bgp.mesh);
    Ok(of_pools.or(of_bgp))
}

/// Calico 2 is paused: accepts a whole copy, and lets Calico 2 go on once a partial one is dead.
fn follow(world: &World) -> Seen<Plan> {
    let copied = keys_of_the_copy(world)?;
    let Some(gap) = first_gap(world, &copied)? else {
        return Ok(Plan::of(record(world, Migration::Copied)?));
    };
    let so_far = attempts(world)?;
    let Some(last_sign) = so_far
        .last_sign
        .filter(|_| so_far.keys_seen == copied.len())
    else {
        let (attempts, keys) = (so_far.count, copied.len());
        let progress = Migration::Copying { attempts, keys };
        return Ok(Plan::of(record(world, progress)?));
    };
    let tool = tool(world)?;
    if world.age_of(last_sign) < SILENCE {
        return Err(waiting(format!("the copy lacks {gap}")));
    }
    let abort = tool.command(&["abort", "--no-prompts"]);
    Ok(Plan::of(tool.setup).repair([Effect::Migrate(abort)]))
}

/// The first thing that the copy lacks. `None` if it is whole.
fn first_gap(world: &World, copied: &[String]) -> Seen<Option<String>> {
    if migration::v3(world)? != V3::LockedCopy {
        return Ok(Some(ResourceKind::ClusterInformation.key(GLOBAL)));
    }
    let mut v2 = v2_tree(world, copy::V2_POOLS)?;
    v2.extend(v2_tree(world, copy::V2_ADDRESSES)?);
    let keys = copy::uncopied(&v2, copied, &cluster::pools(world)?);
    let endpoints = match world.networking().is_calico() {
        true => 0,
        false => copy::uncopied_endpoints(&v2_tree(world, copy::V2_HOSTS)?, copied),
    };
    let endpoints = (endpoints > 0).then(|| format!("{endpoints} of the pods' endpoints"));
    Ok(keys.first().map(ToString::to_string).or(endpoints))
}

fn v2_tree(world: &World, key: &str) -> Seen<Tree> {
    let hidden = Reason::EtcdUnreachable.with("its v2 API has stopped answering");
    Ok(Rc::unwrap_or_clone(world.v2(key)?.ok_or(hidden)?))
}

fn keys_of_the_copy(world: &World) -> Seen<Vec<String>> {
    let mut keys = Vec::new();
    world.scan(copy::EVERYTHING, |entry| keys.push(entry.key))?;
    match copy::is_only_a_copy(migration::v3(world)?, &keys) {
        true => Ok(keys),
        false => Err(refusal(
            "etcd's v3 keyspace has other data under /calico/; if no Calico 3 uses it, delete it",
        )),
    }
}

fn tool(world: &World) -> Seen<CalicoUpgrade> {
    let resource = world.resource_name(UPGRADE_RESOURCE);
    CalicoUpgrade::attached(world)?.ok_or(refusal(format!("attach the {resource} resource")))
}

fn record(world: &World, migration: Migration) -> Seen<Option<Effect>> {
    Ok(upgrade_record(world)?.put(&Upgrade {
        since: world.now(),
        unlocking_at_version: None,
        migration: Some(migration),
    }))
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
    if is_set(&OLD_CLEANUP_NEEDED)
        || Operation::Upgrade.is_under_way(world)?
        || migration::has_calico_2(world)?
    {
        for kind in [
            Kind::of::<Deployment>(),
            Kind::of::<ClusterRoleBinding>(),
            Kind::of::<ClusterRole>(),
            Kind::of::<ServiceAccount>(),
        ] {
            let id = kind.named(OLD_CONTROLLER);
            plan = plan.repair(world.object(&id)?.map(|_| Effect::DeleteObject(id)));
        }
    }
    // In this order, since the first setting without the second would read as an upgrade on record.
    let mut spent = match is_set(&OLD_MIGRATION_NEEDED) {
        true => vec![OLD_COMPLETION_NEEDED, OLD_MIGRATION_NEEDED],
        false => Vec::new(),
    };
    spent.push(OLD_CLEANUP_NEEDED);
    spent.retain(is_set);
    Ok(plan.repair(
        spent
            .into_iter()
            .map(|key| Effect::SetLeaderSetting(key, None)),
    ))
}
