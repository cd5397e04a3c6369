//! What Calico's datastore says of the cluster.

use ipnet::IpNet;

use crate::calico::ipam::{PoolUse, Usage};
use crate::calico::key;
use crate::calico::{GLOBAL, Pool, Readiness, Release, Resource, ResourceKind, field};
use crate::condition::Seen;
use crate::datastore::DatastoreType;
use crate::world::World;

/// The resource that holds the datastore's lock, and the release of the last agent to start.
pub fn information(world: &World) -> Seen<Resource> {
    world.calico_global(ResourceKind::ClusterInformation)
}

pub fn information_in(world: &World, datastore: DatastoreType) -> Seen<Resource> {
    let kind = ResourceKind::ClusterInformation;
    Ok(Resource::new(
        kind,
        GLOBAL,
        world.entry_in(datastore, &kind.key(GLOBAL))?.as_ref(),
    ))
}

pub fn readiness(world: &World) -> Seen<Readiness> {
    Ok(Readiness::of(&information(world)?))
}

/// `None` until a Calico 3 agent has started.
pub fn last_started_release(world: &World) -> Seen<Option<Release>> {
    let version = information(world)?.get(field::CALICO_VERSION);
    let release = version.and_then(|text| text.split('-').next()?.parse::<Release>().ok());
    Ok(release.filter(|release| release.major >= 3))
}

pub fn pool_resources(world: &World) -> Seen<Vec<Resource>> {
    world.calico_list(ResourceKind::IpPool, "")
}

pub fn pools(world: &World) -> Seen<Vec<Pool>> {
    Ok(pool_resources(world)?.iter().filter_map(Pool::of).collect())
}

/// How full each pool is. This reads all address blocks, whose number grows with the cluster.
pub fn pool_use(world: &World) -> Seen<Vec<PoolUse>> {
    let unused = |pool| PoolUse {
        pool,
        usage: Usage::default(),
    };
    let mut uses = Vec::from_iter(pools(world)?.into_iter().map(unused));
    world.scan(key::BLOCKS, |block| {
        for PoolUse { pool, usage } in &mut uses {
            usage.add(&pool.cidr, &block);
        }
    })?;
    Ok(uses)
}

pub fn usage_of(world: &World, range: &IpNet) -> Seen<Usage> {
    let mut usage = Usage::default();
    for prefix in [key::BLOCKS, key::AFFINITIES, key::VIRTUAL_AFFINITIES] {
        world.scan(prefix, |entry| usage.add(range, &entry))?;
    }
    Ok(usage)
}
