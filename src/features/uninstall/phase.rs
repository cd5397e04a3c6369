//! How far a full removal has come.

use crate::condition::{Condition, Reason};
use crate::world::{Effect, World};

/// In leader-data, and in each unit's memos for when Juju 4 has taken that away with the relation.
const KEY: &str = "calico.uninstall";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    /// The workloads go, and each unit clears its machine.
    Machines,
    /// Only in a memo: this machine is clear, and others may not be.
    OtherMachines,
    /// The leader deletes the rest of what was shared.
    Cluster,
    Done,
}

/// `None` unless an operator has asked for it.
pub fn phase(world: &World) -> Option<Phase> {
    let told = world
        .leader_data()
        .ok()
        .and_then(|data| data.get(KEY)?.parse().ok());
    let known = world.memo::<String>(KEY).and_then(|text| text.parse().ok());
    told.max(known).inspect(|phase| remember(world, *phase))
}

pub(super) fn remember(world: &World, phase: Phase) {
    let _ = world.memoized(KEY, |_| Ok(phase.to_string()));
}

pub fn announce(phase: Phase) -> Effect {
    Effect::SetLeaderSetting(KEY, Some(phase.to_string()))
}

/// What stands in place of all checks. The handlers say what is left to do.
pub fn condition(world: &World) -> Option<Condition> {
    Some(match phase(world)? {
        Phase::Machines => Reason::Uninstalling.with("from this machine"),
        Phase::OtherMachines | Phase::Cluster => Reason::UninstalledHere.into(),
        Phase::Done => Reason::Uninstalled.into(),
    })
}
