//! How far the move from Calico 2 to 3 has come. `features::legacy` does the moving.
//!
//! `calico-upgrade start` pauses Calico 2, then copies etcd's v2 keyspace into its v3 keyspace key
//! by key. It can die anywhere, so a copy is trusted only once it is known to be whole.

use k8s_openapi::api::apps::v1::Deployment;

use super::agents::old_agent_service;
use super::calico::information;
use super::records::{Migration, upgrade_record};
use crate::calico::manifests::OLD_CONTROLLER;
use crate::calico::{Readiness, Resource, field};
use crate::condition::Seen;
use crate::kubernetes::Kind;
use crate::world::World;

/// A leader setting of the reactive charms, from before `start` until it has succeeded. They also
/// set it on clusters that never had Calico 2.
pub const OLD_MIGRATION_NEEDED: &str = "calico-v3-data-migration-needed";
/// A leader setting of the reactive charms, until they have unlocked the datastore.
pub const OLD_COMPLETION_NEEDED: &str = "calico-v3-completion-needed";
const V2_READY: &str = "/calico/v1/Ready";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Calico 2 is serving. Any copy is out of date.
    Needed,
    /// Calico 2 is paused. `start` is running, or has left a copy that is yet to be checked.
    Started,
    /// There is a copy or another sign of Calico 2, and Calico 2's own data cannot be read.
    SourceMissing,
    /// There is a whole copy, or there never was a Calico 2.
    Done,
}

/// What etcd's v2 keyspace says of Calico 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum V2 {
    /// etcd does not serve that keyspace.
    Hidden,
    Empty,
    Serving,
    /// Calico 2's networking is switched off, by `calico-upgrade start`. After a migration it stays so.
    Paused,
}

/// What etcd's v3 keyspace holds, going by its `ClusterInformation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum V3 {
    /// No version: neither a copy nor an agent has come so far.
    Unmarked,
    /// Locked under Calico 2's version, as `start` writes it early on.
    LockedCopy,
    /// Unlocked before any Calico 3 agent has started.
    UnlockedCopy,
    /// A Calico 3 agent has started on it.
    InUse,
}

impl V3 {
    fn of(information: &Resource) -> Self {
        let version = information.get(field::CALICO_VERSION).unwrap_or_default();
        match Readiness::of(information) {
            _ if version.is_empty() => Self::Unmarked,
            _ if !version.trim_start_matches('v').starts_with("2.") => Self::InUse,
            Readiness::Locked => Self::LockedCopy,
            Readiness::Ready | Readiness::Unset => Self::UnlockedCopy,
        }
    }
}

impl Phase {
    /// The two questions cost requests, so each is asked only where the keyspaces leave it open.
    fn of(
        v2: V2,
        v3: V3,
        copy_is_whole: impl FnOnce() -> Seen<bool>,
        has_signs_of_calico_2: impl FnOnce() -> Seen<bool>,
    ) -> Seen<Self> {
        Ok(match (v2, v3) {
            (_, V3::InUse) => Self::Done,
            (V2::Serving, _) => Self::Needed,
            (_, V3::UnlockedCopy) => Self::Done,
            (_, V3::LockedCopy) if copy_is_whole()? => Self::Done,
            (V2::Paused, _) => Self::Started,
            (_, V3::LockedCopy) => Self::SourceMissing,
            (_, V3::Unmarked) if has_signs_of_calico_2()? => Self::SourceMissing,
            (_, V3::Unmarked) => Self::Done,
        })
    }
}

pub fn phase(world: &World) -> Seen<Phase> {
    let v3 = v3(world)?;
    // A working cluster never asks etcd's v2 API.
    if v3 == V3::InUse {
        return Ok(Phase::Done);
    }
    let v2 = v2(world)?;
    Phase::of(v2, v3, || copy_is_whole(world, v2), || has_signs(world, v2))
}

pub fn v2(world: &World) -> Seen<V2> {
    let tree = world.v2(V2_READY)?;
    Ok(match tree.as_ref().map(|tree| tree.get(V2_READY)) {
        None => V2::Hidden,
        Some(None) => V2::Empty,
        Some(Some(ready)) if ready == "true" => V2::Serving,
        Some(Some(_)) => V2::Paused,
    })
}

pub fn v3(world: &World) -> Seen<V3> {
    Ok(V3::of(&information(world)?))
}

fn copy_is_whole(world: &World, v2: V2) -> Seen<bool> {
    Ok(match upgrade_record(world)?.contents {
        Some(record) if record.migration == Some(Migration::Copied) => true,
        // The copy can be compared with its source, so nobody's word is taken for it.
        _ if v2 == V2::Paused => false,
        // With nothing to compare, the word of an earlier charm that saw `start` succeed stands.
        Some(record) => record.migration.is_none(),
        None => has_old_upgrade_record(world)?,
    })
}

fn has_signs(world: &World, v2: V2) -> Seen<bool> {
    if old_agent_service(world)?.is_some_and(|agent| agent.is_calico_2()) {
        return Ok(true);
    }
    // The leader setting and the controller can outlive Calico 2, so they count only where its
    // data cannot be looked for. A fresh cluster has no API server to ask at first.
    let controller = Kind::of::<Deployment>().named(OLD_CONTROLLER);
    Ok(v2 == V2::Hidden
        && (world.leader_data()?.get(OLD_MIGRATION_NEEDED).is_some()
            || matches!(world.object(&controller), Ok(Some(_)))))
}

/// The cluster is on Calico 2 or between the two: no Calico 3 agent has started.
pub fn has_calico_2(world: &World) -> Seen<bool> {
    match v3(world)? {
        V3::LockedCopy | V3::UnlockedCopy => Ok(true),
        V3::Unmarked | V3::InUse => Ok(phase(world)? != Phase::Done),
    }
}

/// Whether a reactive charm saw `start` succeed, and did not get to unlock the datastore.
pub fn has_old_upgrade_record(world: &World) -> Seen<bool> {
    let settings = world.leader_data()?;
    let is_set = |name| settings.get(name).is_some();
    Ok(is_set(OLD_COMPLETION_NEEDED) && !is_set(OLD_MIGRATION_NEEDED))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::calico::{ResourceKind, stored};

    fn phase(v2: V2, spec: Value, has_signs: bool) -> Phase {
        let v3 = V3::of(&stored(ResourceKind::ClusterInformation, "default", spec));
        Phase::of(v2, v3, || Ok(false), || Ok(has_signs)).unwrap()
    }

    fn marked(version: &str, ready: bool) -> Value {
        json!({"calicoVersion": version, "datastoreReady": ready})
    }

    #[test]
    fn each_state_of_the_two_keyspaces_has_its_phase() {
        use {Phase::*, V2::*};
        let table = [
            (Empty, json!({}), Done),
            (Serving, json!({}), Needed),
            (Paused, json!({}), Started),
            (Serving, marked("v2.6.12", false), Needed),
            (Paused, marked("v2.6.12", false), Started),
            (Paused, marked("v3.10.1", false), Done),
            (Paused, marked("v2.6.12", true), Done),
            (Paused, marked("v3.10.1", true), Done),
            (Serving, marked("v3.10.1", true), Done),
            (Empty, marked("v3.10.1", false), Done),
            (Empty, marked("v2.6.12", false), SourceMissing),
            (Hidden, marked("v2.6.12", false), SourceMissing),
            // `complete` with nothing copied.
            (Serving, marked("", true), Needed),
            (Paused, marked("", true), Started),
        ];
        for (v2, spec, expected) in table {
            let found = phase(v2, spec.clone(), false);
            assert_eq!(found, expected, "{v2:?} {spec}");
        }
    }

    #[test]
    fn seeing_no_v2_data_is_no_proof_of_a_fresh_cluster() {
        for v2 in [V2::Hidden, V2::Empty] {
            assert_eq!(phase(v2, json!({}), true), Phase::SourceMissing);
            assert_eq!(phase(v2, json!({}), false), Phase::Done);
        }
    }

    #[test]
    fn a_whole_copy_ends_the_migration_unless_calico_2_serves_again() {
        let phase = |v2| Phase::of(v2, V3::LockedCopy, || Ok(true), || Ok(true)).unwrap();
        assert_eq!([V2::Paused, V2::Hidden].map(phase), [Phase::Done; 2]);
        assert_eq!(phase(V2::Serving), Phase::Needed);
    }
}
