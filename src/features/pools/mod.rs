//! IP pools: the new one first, the old one disabled, and that deleted only when it is empty.

pub mod changes;
mod retirement;
mod validate;

pub use validate::{local_overlap, new_overlaps, overlap_anywhere, validate};

use crate::calico::ipam::PoolUse;
use crate::calico::{Pool, Resource, ResourceKind, field};
use crate::cluster::{self, Operation};
use crate::condition::{Reason, Seen};
use crate::config::{PodNetwork, Problem};
use crate::features::rollout;
use crate::words::name_some;
use crate::world::{Effect, Plan, World};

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
    if wanted.iter().any(Pool::is_for_load_balancers) {
        plan = plan.repair(enable_load_balancers(world)?);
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
            None => retirement::delete_once_empty(world, old, plan)?,
        };
    }
    Ok(plan)
}

/// v3.30.4's controller gives load balancers no address unless its settings say to, and those that
/// an earlier release made do not.
fn enable_load_balancers(world: &World) -> Seen<Option<Effect>> {
    let mut settings = world.calico_global(ResourceKind::KubeControllersConfiguration)?;
    if settings.exists() && !settings.has(field::ASSIGN_IPS) {
        settings.set(field::ASSIGN_IPS, Some("AllServices".into()));
    }
    Effect::save(settings)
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
