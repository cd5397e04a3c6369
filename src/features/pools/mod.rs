//! IP pools: the new one first, the old one disabled, and that deleted only when it is empty.

pub mod changes;
mod validate;

use jiff::SignedDuration;

pub use validate::{local_overlap, new_overlaps, overlap_anywhere, validate};

use crate::calico::Resource;
use crate::calico::ipam::PoolUse;
use crate::cluster::{self, Operation};
use crate::condition::{Reason, Seen};
use crate::config::{PodNetwork, Problem};
use crate::features::{datastore, rollout};
use crate::host::{Command, ReadOnly};
use crate::paths::CALICOCTL;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};
use changes::OldPool;

/// A CNI plugin that read a pool just before it was disabled may still be taking an address.
const COOLING_OFF: SignedDuration = SignedDuration::from_secs(30);
const NEARLY_FULL: f64 = 0.9;

/// The pools that there are. During a takeover, those of the earlier charm read as ours.
pub fn existing(world: &World, network: &PodNetwork) -> Seen<Vec<Resource>> {
    let (mut pools, wanted) = (cluster::pool_resources(world)?, network.managed_pools());
    if network.manage_pools && !pools.is_empty() && Operation::Takeover.is_under_way(world)? {
        for pool in &mut pools {
            changes::inherit(world.networking(), &wanted, pool);
        }
    }
    Ok(pools)
}

/// Stores the marks that `existing` gives the earlier charm's pools.
pub fn adopt(world: &World) -> Seen<Vec<Effect>> {
    let saves = existing(world, world.options()?)?.into_iter();
    saves
        .filter_map(|pool| Effect::save(pool).transpose())
        .collect()
}

pub fn configure(world: &World) -> Seen<Plan> {
    let network = world.options::<PodNetwork>()?;
    let wanted = network.managed_pools();
    let mut plan = Plan::for_inputs(&wanted);
    if !network.manage_pools {
        return Ok(plan);
    }
    let existing = existing(world, network)?;
    let (in_the_way, existing) = changes::disposable(world.networking(), &wanted, existing);
    if !in_the_way.is_empty() {
        return Ok(plan.repair(in_the_way.into_iter().map(Effect::Delete)));
    }
    let kept = match changes::kept(&wanted, &existing) {
        Ok(kept) => kept,
        Err(conflict) => {
            let option = network.option_of(conflict.wanted);
            return Ok(plan.hold(Problem::new(option, conflict.cause).into()));
        }
    };
    for mut pool in kept {
        // A key that holds no resource is not listed, and is in the way of a new pool all the same.
        pool.revision = world.calico(pool.kind, &pool.name)?.revision;
        plan = plan.repair(Effect::save(pool)?);
    }
    for old in changes::old_pools(&wanted, &existing, world.now()) {
        let family = old.pool.family();
        let is_last_of_family = !network.families().contains(&family);
        plan = match Effect::save(old.resource.clone())? {
            // A node whose CNI file still asks for this family would fail every new pod.
            Some(_) if is_last_of_family && !rollout::agents_are_current(world)? => {
                let why = format!("the agents must first stop handing out {family} addresses");
                plan.note([Reason::PoolRetiring.with(why)])
            }
            Some(disable) => plan.repair([disable]),
            None => delete_once_empty(world, old, plan)?,
        };
    }
    Ok(plan)
}

fn delete_once_empty(world: &World, old: OldPool, plan: Plan) -> Seen<Plan> {
    let cidr = old.pool.cidr;
    let usage = cluster::usage_of(world, &cidr)?;
    let (pods, others) = (usage.pods, usage.others);
    let note = if pods > 0 {
        let are = if pods == 1 { "pod is" } else { "pods are" };
        let names = match usage.some_pods.join(", ") {
            names if names.is_empty() => names,
            names if pods > usage.some_pods.len() => format!(", {names} among them"),
            names => format!(" ({names})"),
        };
        Reason::PoolInUse.with(format!(
            "{pods} {are} still on {cidr}{names}; recreate them"
        ))
    } else if others > 0 {
        let why = format!("nodes still hold {others} of the addresses of {cidr}");
        Reason::PoolRetiring.with(why)
    } else if world.age_of(old.since) < COOLING_OFF {
        Reason::PoolRetiring.with(format!("{cidr} is empty"))
    } else if usage.keys == 0 {
        return Ok(plan.repair([Effect::Delete(old.resource)]));
    } else if world.has_file(CALICOCTL)? {
        // Releasing blocks takes a protocol across keys, which is left to Calico's own code.
        // calicoctl from v3.20 needs this flag unless it is of the cluster's very release. Earlier
        // ones refuse it.
        const FLAG: &str = "--allow-version-mismatch";
        let usage = world.query(&ReadOnly::about(CALICOCTL, "--help"))?;
        let usage = usage.map_err(|failure| Reason::HostFailure.with(failure))?;
        let flag = usage.contains(FLAG).then_some(FLAG);
        let args = flag.into_iter().chain(["delete", "ippool", &old.pool.name]);
        let delete = Command::new(CALICOCTL, args).with_only_env(datastore::calicoctl_env(world)?);
        return Ok(plan.repair([Effect::RunOnDatastore(delete)]));
    } else {
        let cure = "attach the calico resource to have it deleted";
        Reason::PoolInUse.with(format!("{cidr} is empty and disabled; {cure}"))
    };
    Ok(plan.note([note]))
}

/// How full the pools are. It takes reading every block, so it is left to the leader.
pub fn check(world: &World) -> Seen<String> {
    if !world.is_leader()? {
        return Ok("the leader checks them".into());
    }
    let (mut pools, mut disabled) = (cluster::pool_use(world)?, cluster::pool_resources(world)?);
    disabled.retain(changes::is_disabled);
    pools.retain(|used| disabled.iter().all(|pool| pool.name != used.pool.name));
    let describe = |used: &PoolUse| {
        let (cidr, count, size) = (used.pool.cidr, used.usage.addresses(), used.size());
        format!("{cidr} has {count} of {size} addresses in use")
    };
    let full = pools.iter().filter(|used| used.share() >= NEARLY_FULL);
    match name_some(full.map(describe)) {
        full if !full.is_empty() => Err(Reason::PoolNearlyFull.with(full)),
        _ if pools.is_empty() => Ok("there is no pool in use".into()),
        _ => Ok(name_some(pools.iter().map(describe))),
    }
}
