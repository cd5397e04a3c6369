//! The leader's part: the network that every flanneld reads from etcd.

use ipnet::Ipv4Net;

use super::lease::{LEASES, Lease};
use super::network_config::{NETWORK_KEY, NetworkConfig};
use super::subnet::subnet_file;
use super::{carry_over, etcd};
use crate::cluster::Operation;
use crate::condition::Seen;
use crate::config::{PodNetwork, Problem};
use crate::datastore::Write;
use crate::world::{Effect, Plan, Scope, World};

/// Writes the network once. Under running nodes only the `change-cidr` action changes it.
pub fn configure_network(world: &World) -> Seen<Plan> {
    let range = world.options::<PodNetwork>()?.ipv4_range()?;
    let network = match etcd::network(world)? {
        Some(live) if live.range == range => live,
        Some(live) if leased_range(world)?.is_some() => {
            return Ok(Plan::default().hold(unconfirmed_change(live.range).into()));
        }
        Some(live) => live.moved_to(range),
        None => NetworkConfig::new(range),
    };
    // The network comes last, as a flanneld that waits for it takes a subnet at once.
    let mut plan = Plan::for_inputs(&range).repair(leases_to_carry(world, &network)?);
    if etcd::v3_network(world)?.as_ref() != Some(&network) {
        plan = plan.repair([write_network(world, &network)?]);
    }
    Ok(plan)
}

fn write_network(world: &World, network: &NetworkConfig) -> Seen<Effect> {
    let write = etcd::write(world, NETWORK_KEY, Some(network.encode()))?;
    Ok(Effect::Record(Scope::Cluster, write))
}

/// The running network on another range, and the write that moves it there.
pub fn move_network(world: &World, range: Ipv4Net) -> Seen<(NetworkConfig, Effect)> {
    let live = etcd::network(world)?;
    let moved = live.map_or(NetworkConfig::new(range), |live| live.moved_to(range));
    write_network(world, &moved).map(|write| (moved, write))
}

/// What keeps the v3 keyspace in step with the leases of an old Flannel.
pub(super) fn leases_to_carry(world: &World, network: &NetworkConfig) -> Seen<Vec<Effect>> {
    let Some(v2) = etcd::v2_leases(world)? else {
        return Ok(Vec::new());
    };
    // From the one listing, so that a lease which flanneld has taken since is not overwritten.
    let entries = world.entries(LEASES)?;
    let write = |(subnet, lease): (Ipv4Net, Option<Lease>)| {
        let key = Lease::key_of(subnet);
        let entry = entries.iter().find(|entry| entry.key == key);
        let write = Write {
            if_revision: entry.map_or(0, |entry| entry.revision),
            value: lease.map(|lease| lease.encode()),
            key,
        };
        Effect::Record(Scope::Cluster, write)
    };
    let changes = carry_over::changes(network, &v2, &etcd::leases(world)?);
    Ok(changes.into_iter().map(write).collect())
}

/// The range that nodes hold leases on. Until one does, it can change without harm.
fn leased_range(world: &World) -> Seen<Option<Ipv4Net>> {
    let is_leased = !etcd::leases(world)?.is_empty()
        || etcd::v2_leases(world)?.is_some_and(|leases| !leases.is_empty());
    let range = match etcd::network(world)? {
        Some(network) => Some(network.range),
        // Deleting the key does not take the nodes off their network.
        None => subnet_file(world)?.map(|file| file.network),
    };
    Ok(range.filter(|_| is_leased))
}

/// Whether some node still renews a lease that no flanneld has taken in the v3 keyspace.
pub fn has_old_flanneld(world: &World) -> Seen<bool> {
    let (v2, mut v3) = (etcd::v2_leases(world)?, etcd::leases(world)?);
    v3.retain(|lease| !lease.is_carried());
    let has_moved = |old: &Lease| v3.iter().any(|new| new.public_ip == old.public_ip);
    Ok(!v2.unwrap_or_default().iter().all(has_moved))
}

/// The range that the nodes are on, if Flannel runs and the options ask for another.
pub fn other_range(world: &World, network: &PodNetwork) -> Seen<Option<Ipv4Net>> {
    if world.networking().is_calico() {
        return Ok(None);
    }
    let asked = network.ipv4_range()?;
    Ok(leased_range(world)?.filter(|live| *live != asked))
}

pub fn validate(world: &World, network: &PodNetwork) -> Seen<Option<Problem>> {
    // A takeover refuses another range in its own words, and needs the options in force for that.
    let is_takeover = || Operation::Takeover.is_under_way(world) == Ok(true);
    let live = other_range(world, network)?.filter(|_| !is_takeover());
    Ok(live.map(unconfirmed_change))
}

fn unconfirmed_change(live: Ipv4Net) -> Problem {
    let cure = "set it back, or confirm with the change-cidr action on the leader";
    let text = format!("pods on {live} would lose their network; {cure}");
    Problem::new("cidr", text)
}
