//! What the evidence says, and the faults that need no pod to be seen.

use jiff::SignedDuration;

use super::evidence::{Evidence, Outcome};
use super::options::Options;
use super::{basis, paths, trial};
use crate::calico::{Pool, field};
use crate::cluster;
use crate::condition::{Condition, Reason, Seen};
use crate::config::PodNetwork;
use crate::features::{cni, timer};
use crate::words::{join, minute};
use crate::world::World;

/// For how long after the next proof is due the last one stands.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// Each family that pods are to get has a pool to get it from.
pub fn check_pools(world: &World) -> Seen<String> {
    let resources = cluster::pool_resources(world)?;
    let pools = resources
        .iter()
        .filter_map(|pool| Some((Pool::of(pool)?, pool.get(field::DISABLED) == Some(true))));
    let pools = Vec::from_iter(pools.filter(|(pool, _)| pool.is_for_pods()));
    let families = world.options::<PodNetwork>()?.families();
    for &family in &families {
        let of_family = || pools.iter().filter(|(pool, _)| pool.family() == family);
        if of_family().all(|(_, is_disabled)| *is_disabled) {
            let names = join(
                of_family().map(|(pool, _)| format!("{} ({})", pool.name, pool.cidr)),
                ", ",
            );
            return Err(Reason::NoPool.with(match names.is_empty() {
                true => format!("there is none for {family}"),
                false => format!("each for {family} is disabled: {names}"),
            }));
        }
    }
    Ok(format!(
        "a pool is enabled for {}",
        join(families, " and for ")
    ))
}

pub fn check_node(world: &World) -> Seen<String> {
    let Some(node) = cluster::local_node(world)? else {
        return Ok("this machine has no kubelet".into());
    };
    match node.complaint() {
        Some(complaint) => Err(Reason::NodeNotReady.with(format!("{}: {complaint}", node.name()))),
        None => Ok(format!("the kubelet of {} has no complaint", node.name())),
    }
}

/// Whether a new pod gets a network. Where none can be tried, the warning says what was checked.
pub fn check_pod(world: &World) -> Seen<String> {
    let evidence = Evidence::read(world);
    let is_fresh = evidence.is_fresh(world);
    let refused = cni::refused_pod(world)?.map(|pod| format!("{}: {}", pod.path, pod.cause));
    let suspect = evidence.suspects.first().filter(|_| is_fresh).cloned();
    let cause = suspect.clone().or(refused
        .as_ref()
        .map(|why| Reason::PodsGetNoNetwork.with(why)));
    let unproved = |why: &str| Err(cause.clone().unwrap_or_else(|| unproved(why)));

    if !world.options::<Options>()?.is_on {
        return unproved("prove-network is off");
    } else if cluster::local_node(world)?.is_none() {
        return unproved("this machine has no kubelet");
    } else if !is_fresh && !timer::is_started(world)? {
        return unproved("the charm's timer does not run");
    }
    let basis = evidence.basis_with(basis::inputs(world)?);
    match evidence
        .proof
        .filter(|_| is_fresh)
        .map(|proof| (proof.outcome, proof.at, proof.basis == basis))
    {
        // A failure stands until a pod has passed, whatever has changed since.
        Some((Outcome::Failed(failure), ..)) => Err(suspect.unwrap_or(failure)),
        Some((Outcome::Impossible(why, _), _, true)) => unproved(&why),
        Some((Outcome::Passed(seen, doubt), at, true))
            if world.age_of(at).abs() < trial::PERIOD + MARGIN =>
        {
            match (refused, doubt) {
                (Some(refused), _) => Err(Reason::PodRefused.with(refused)),
                (None, Some(doubt)) => Err(Reason::PathInDoubt.with(doubt)),
                (None, None) => Ok(format!("{seen} at {}", minute(at))),
            }
        }
        _ => Err(cause.unwrap_or(Reason::Proving.into())),
    }
}

fn unproved(why: &str) -> Condition {
    Reason::Unproved.with(format!(
        "the datastore, the agent, the controller and the CNI files are in order, but {why}"
    ))
}

pub fn check_paths(world: &World) -> Seen<String> {
    let evidence = Evidence::read(world);
    if !world.options::<Options>()?.is_on {
        Ok("not probed, as prove-network is off".into())
    } else if evidence.is_fresh(world) && paths::are_known(world, &evidence.paths) {
        paths::judge(world, &evidence.paths)
    } else if timer::is_started(world)? {
        Err(Reason::Proving.into())
    } else {
        Ok("not probed, as the charm's timer does not run".into())
    }
}
