//! Whether a move can begin, and what the action does: begin one, give it up, or undo it.

use std::collections::BTreeSet;

use log::warn;
use strum::IntoEnumIterator;

use super::copy::{self, Copy};
use super::{ended, in_phase, put};
use crate::calico::{Readiness, Release, field};
use crate::cluster::records::{
    self, DatastoreRecord, Move, MovePhase, Switch, Unlock, datastore_record,
};
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{ImageOptions, Problem};
use crate::datastore::{DatastoreType, Snapshot};
use crate::features::rollout;
use crate::words::name_some;
use crate::world::{Effect, Plan, Sections, World};

/// Refuses the Kubernetes datastore for a cluster that could not run on it.
pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    if *proposed.get::<DatastoreType>()? == DatastoreType::Etcd {
        return Ok(None);
    }
    let (oldest, first) = (
        cluster::oldest_release(world, proposed.get::<ImageOptions>()?)?,
        Release::FIRST_ON_KUBERNETES,
    );
    if oldest < first {
        let text = format!(
            "kubernetes needs Calico {first} or later, and this is {oldest}; use etcd until that has rolled out"
        );
        return Ok(Some(Problem::new("datastore", text).into()));
    }
    Ok(without_kubelet(world)?
        .map(|text| Reason::ConfigAheadOfUnits.with(Problem::new("datastore", text))))
}

fn without_kubelet(world: &World) -> Seen<Option<String>> {
    let mut reports = cluster::reports(world)?;
    reports.retain(|report| report.lacks_kubelet);
    if !reports.is_empty() {
        let units = world.all_units()?;
        reports.retain(|report| units.contains(&report.unit));
    }
    let units = name_some(reports.iter().map(|report| &report.unit));
    Ok((!units.is_empty()).then(|| {
        format!(
            "kubernetes needs a kubelet on every machine, and there is none under {units}; use etcd"
        )
    }))
}

/// Says that the option has changed, and the cluster has not.
pub fn remark(world: &World) -> Seen<Option<Condition>> {
    let (asked, record) = (
        *world.options::<DatastoreType>()?,
        records::datastore(world)?,
    );
    let goal = record
        .r#move
        .map_or(record.in_use, |under_way| under_way.to);
    Ok((asked != goal && !world.is_dry_run()).then(|| {
        Reason::MovePending.with(match record.failure {
            Some(why) => format!("the move to {asked} was undone, as {why}"),
            None => format!("it is on {goal}"),
        })
    }))
}

pub(super) fn copy_of(world: &World, source: &Snapshot, to: DatastoreType) -> Seen<Copy> {
    let release = cluster::rollout(world)?.active.release;
    Ok(match to {
        DatastoreType::Etcd => copy::to_etcd(source, cluster::networked_pods(world)?, release),
        DatastoreType::Kubernetes => {
            let nodes = BTreeSet::from_iter(cluster::nodes(world)?.iter().map(|node| node.name()));
            copy::to_kubernetes(source, &nodes, &cluster::namespaces(world)?, release)
        }
    })
}

/// What a move would be.
pub struct Preview {
    pub keys: Vec<String>,
    pub obstacles: Vec<String>,
}

pub fn preview(world: &World, to: DatastoreType) -> Seen<Preview> {
    let mut obstacles = Vec::new();
    for operation in Operation::iter().filter(|each| *each != Operation::Move) {
        let wait = format!("{operation} is under way; wait for its end");
        obstacles.extend(operation.is_under_way(world)?.then_some(wait));
    }
    if obstacles.is_empty() && !rollout::agents_are_current(world)? {
        obstacles.push("some agents are yet to be restarted; wait for that".into());
    }
    obstacles.extend(unfitness(world, to)?);
    obstacles.extend(unready_agents(world)?);
    obstacles.extend(occupant(world, to).unwrap_or_else(|why| Some(why.to_string())));
    let copy = copy_of(world, &*world.snapshot(to.other())?, to)?;
    obstacles.extend(copy.obstacles);
    Ok(Preview {
        keys: copy.values.into_keys().collect(),
        obstacles,
    })
}

/// What keeps a move from locking, and may have come about since it began.
pub(super) fn unfitness(world: &World, to: DatastoreType) -> Seen<Option<String>> {
    Ok(match cluster::readiness(world)? {
        Readiness::Locked => {
            Some("the datastore is locked; run upgrade-complete, if that is not on purpose".into())
        }
        Readiness::Unset => Some("no agent has started; wait for that".into()),
        Readiness::Ready if to == DatastoreType::Kubernetes => without_kubelet(world)?,
        Readiness::Ready => None,
    })
}

/// A ready agent shows that its node has the images. One that is down gets them when it is back.
pub(super) fn unready_agents(world: &World) -> Seen<Option<String>> {
    let nodes = name_some(cluster::machines(world, |machine| {
        (!machine.is_down && !machine.has_ready_agent()).then(|| machine.name.to_owned())
    })?);
    Ok((!nodes.is_empty()).then(|| format!("calico-node is not ready on {nodes}")))
}

/// A move replaces all that its target holds, so that must be nothing, or this cluster's.
pub(super) fn occupant(world: &World, to: DatastoreType) -> Seen<Option<String>> {
    let theirs = match cluster::information_in(world, to) {
        Err(why) if why.reason == Reason::MissingCrd => return Ok(None),
        theirs => theirs?,
    };
    let is_ours =
        theirs.get(field::CLUSTER_GUID) == cluster::information(world)?.get(field::CLUSTER_GUID);
    let was_left_by_us = Readiness::of(&theirs) == Readiness::Locked
        && datastore_record(world, to)?.contents.is_some();
    let is_free = !theirs.exists() || is_ours || was_left_by_us;
    Ok((!is_free).then(|| format!("{to} holds the data of another Calico; delete that first")))
}

/// The write that sets the cluster on its way to `to`, whatever move is under way.
pub fn begin(world: &World, to: DatastoreType) -> Seen<Option<Effect>> {
    let record = DatastoreRecord {
        failure: None,
        ..records::datastore(world)?
    };
    let next = match record.r#move.as_ref() {
        Some(under_way)
            if under_way.to == to || matches!(under_way.phase, MovePhase::Unlocking(_)) =>
        {
            return Ok(None);
        }
        Some(_) => turned_round(world, &record)?,
        None if record.in_use == to => return Ok(None),
        None => {
            let phase = MovePhase::Copying {
                copied: 0,
                total: 0,
            };
            let r#move = Some(Move {
                to,
                phase,
                since: world.now(),
                is_return: false,
            });
            DatastoreRecord { r#move, ..record }
        }
    };
    put(world, &next)
}

/// The record that undoes the move under way.
fn turned_round(world: &World, record: &DatastoreRecord) -> Seen<DatastoreRecord> {
    let Some(under_way) = &record.r#move else {
        return Ok(record.clone());
    };
    let at_version = cluster::information(world)?.version;
    let has_lock =
        cluster::readiness(world)? == Readiness::Locked && under_way.owns_lock(at_version);
    let back = |phase, is_return| {
        let (to, since) = (under_way.to.other(), world.now());
        let r#move = Some(Move {
            to,
            phase,
            since,
            is_return,
        });
        DatastoreRecord {
            r#move,
            ..record.clone()
        }
    };
    Ok(match under_way.phase {
        MovePhase::Switched(_) if has_lock => back(MovePhase::Locked { blocks: None }, true),
        MovePhase::Switched(_) => back(MovePhase::Proving, true),
        // The move that it was undoing goes on. That one's source has been written over.
        _ if under_way.is_return => {
            let switch = Switch {
                unlock: has_lock.then_some(Unlock { at_version }),
                source_revision: i64::MAX,
                target_revision: 0,
                first_tried: None,
                has_worked: false,
            };
            back(MovePhase::Switched(switch), false)
        }
        MovePhase::Locked { .. } => unlocking(world, record)?,
        _ => ended(record),
    })
}

pub(super) fn unlocking(world: &World, record: &DatastoreRecord) -> Seen<DatastoreRecord> {
    let at_version = cluster::information(world)?.version;
    Ok(in_phase(
        world,
        record,
        MovePhase::Unlocking(Unlock { at_version }),
    ))
}

/// The write by which the charm undoes a move unasked.
pub(super) fn give_up(world: &World, record: &DatastoreRecord, why: String) -> Seen<Plan> {
    warn!("undoing the move: {why}");
    let (turned, failure) = (turned_round(world, record)?, Some(why));
    Ok(Plan::of(put(
        world,
        &DatastoreRecord { failure, ..turned },
    )?))
}
