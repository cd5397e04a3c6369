//! The end of a pool that is disabled: what holds it up, and its deletion with its blocks.

use ipnet::IpNet;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;

use super::changes::OldPool;
use crate::calico::ipam::{self, Usage};
use crate::calico::key;
use crate::calico::network::overlap;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::Write;
use crate::kubernetes::Kind;
use crate::words::join;
use crate::world::{Effect, Plan, World};

/// A CNI plugin that read a pool just before it was disabled may still be taking an address.
const COOLING_OFF: SignedDuration = SignedDuration::from_secs(30);

pub fn delete_once_empty(world: &World, old: OldPool, plan: Plan) -> Seen<Plan> {
    let cidr = old.pool.cidr;
    let usage = cluster::usage_of(world, &cidr)?;
    let note = match (usage.pods, usage.others) {
        (1.., _) => Reason::PoolInUse.with(pods_left(world, cidr, &usage)),
        (0, held @ 1..) if old.pool.is_for_load_balancers() => Reason::PoolInUse.with(format!(
            "load balancers still hold {held} of the addresses of {cidr}; recreate their services"
        )),
        (0, held @ 1..) => Reason::PoolRetiring.with(format!(
            "nodes still hold {held} of the addresses of {cidr}"
        )),
        _ if world.age_of(old.since) < COOLING_OFF => {
            Reason::PoolRetiring.with(format!("{cidr} is empty"))
        }
        _ if usage.keys == 0 => return Ok(plan.repair([Effect::Delete(old.resource)])),
        _ => return Ok(plan.repair([release_blocks(world, cidr)?])),
    };
    Ok(plan.note([note]))
}

fn pods_left(world: &World, cidr: IpNet, usage: &Usage) -> String {
    let is_gone = |path: &str| {
        let id = path
            .split_once('/')
            .map(|(namespace, name)| Kind::of::<Pod>().named(name).within(namespace));
        id.is_some_and(|id| matches!(world.object(&id), Ok(None)))
    };
    let named = usage.some_pods.iter().map(|path| match is_gone(path) {
        true => format!("{path} (gone)"),
        false => path.clone(),
    });
    let (count, named) = (usage.pods, join(named, ", "));
    let are = if count == 1 { "pod is" } else { "pods are" };
    match named {
        _ if count > usage.some_pods.len() => {
            let among = (!named.is_empty()).then(|| format!(", {named} among them"));
            format!(
                "{count} {are} still on {cidr}{}; recreate those that ipam-report lists",
                among.unwrap_or_default()
            )
        }
        _ => format!("{count} {are} still on {cidr}: {named}; recreate them"),
    }
}

/// In Calico's own order: the empty blocks, and once those have gone the nodes' claims to them. A
/// block that gets an address meanwhile has another revision, and stays.
fn release_blocks(world: &World, cidr: IpNet) -> Seen<Effect> {
    let mut deletions = Vec::new();
    for prefix in [key::BLOCKS, key::AFFINITIES, key::VIRTUAL_AFFINITIES] {
        let mut has_any = false;
        world.scan(prefix, |entry| {
            if key::range_in_key(&entry.key).is_some_and(|block| overlap(&cidr, &block)) {
                has_any = true;
                if prefix != key::BLOCKS
                    || ipam::allocations(&entry).is_some_and(|all| all.is_empty())
                {
                    deletions.push(Write {
                        key: entry.key,
                        value: None,
                        if_revision: entry.revision,
                    });
                }
            }
        })?;
        if has_any {
            break;
        }
    }
    Ok(Effect::WriteTo(world.datastore_type()?, deletions))
}
