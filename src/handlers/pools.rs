//! IP pools: the new one first, the old one disabled, and that deleted only when it is empty.

use jiff::SignedDuration;

use super::{Plan, workloads};
use crate::calico::Release;
use crate::calico::pools::{self, Retiree};
use crate::calico::resource::Kind;
use crate::config::Problem;
use crate::health::{Reason, Seen};
use crate::host::{Command, paths};
use crate::world::{Effect, World};

/// A CNI plugin that read a pool just before it was disabled may still be taking an address.
const COOLING_OFF: SignedDuration = SignedDuration::from_secs(30);

pub fn configure(world: &World) -> Seen<Plan> {
    let network = &world.config()?.network;
    let wanted = network.managed_pools();
    let mut plan = Plan::for_inputs(&wanted);
    if !network.manage_pools {
        return Ok(plan);
    }
    let existing = world.calico_list(Kind::IpPool, "")?;
    let (in_the_way, existing) = pools::disposable(world.flavor(), &wanted, existing);
    if !in_the_way.is_empty() {
        return Ok(plan.repair(in_the_way.into_iter().map(Effect::Delete)));
    }
    let kept = match pools::kept(&wanted, &existing) {
        Ok(kept) => kept,
        Err(conflict) => {
            return Ok(plan.hold(Reason::InvalidConfig.with(Problem::new(
                network.option_of(conflict.wanted),
                conflict.cause,
            ))));
        }
    };
    for pool in kept {
        plan = plan.repair(Effect::save(pool)?);
    }
    for retiree in pools::retired(&wanted, &existing, world.host().now()) {
        let family = retiree.pool.family();
        plan = match Effect::save(retiree.resource.clone())? {
            // A node whose CNI file still asks for this family would fail every new pod.
            Some(_)
                if !network.families().contains(&family)
                    && !workloads::agents_are_current(world)? =>
            {
                plan.note([Reason::PoolRetiring.with(format!(
                    "the agents must first stop handing out {family} addresses"
                ))])
            }
            Some(disable) => plan.repair([disable]),
            None => drain(world, retiree, plan)?,
        };
    }
    Ok(plan)
}

fn drain(
    world: &World,
    Retiree {
        resource,
        pool,
        since,
    }: Retiree,
    plan: Plan,
) -> Seen<Plan> {
    let cidr = pool.cidr;
    let usage = world.usage_of(&cidr)?;
    let (reason, what) = if usage.pods > 0 {
        let pods = if usage.pods == 1 {
            "pod is"
        } else {
            "pods are"
        };
        (
            Reason::PoolInUse,
            format!("{} {pods} still on {cidr}; recreate them", usage.pods),
        )
    } else if usage.addresses() > 0 {
        (
            Reason::PoolRetiring,
            format!(
                "nodes still hold {} of the addresses of {cidr}",
                usage.others
            ),
        )
    } else if world.host().now().duration_since(since) < COOLING_OFF {
        (Reason::PoolRetiring, format!("{cidr} is empty"))
    } else if usage.keys == 0 {
        return Ok(plan.repair([Effect::Delete(resource)]));
    } else if world.has_file(paths::CALICOCTL)? {
        // Releasing blocks takes a protocol across keys, which is left to Calico's own code.
        let checks_version = world.rollout()?.active.release >= Release::v3(20, 0);
        let flag = checks_version.then_some("--allow-version-mismatch");
        let delete = Command::new(
            paths::CALICOCTL,
            flag.into_iter().chain(["delete", "ippool", &resource.name]),
        );
        return Ok(plan.repair([Effect::RunOnDatastore(
            delete.with_only_env(world.calicoctl_env()?),
        )]));
    } else {
        (
            Reason::PoolInUse,
            format!("{cidr} is empty and disabled; attach the calico resource to have it deleted"),
        )
    };
    Ok(plan.note([reason.with(what)]))
}
