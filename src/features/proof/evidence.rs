//! What the timer has found. The file is in memory, so a reboot voids it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::condition::{Condition, Seen};
use crate::host::Ping;
use crate::reactive::Digest;
use crate::world::{Effect, World};

/// Several rounds of the timer, so that one which is slow raises no alarm.
const FRESH_FOR: SignedDuration = SignedDuration::from_mins(3);
/// A finding counts once it has lasted this long, which is less than a round of the timer. Pods,
/// routes and agents come and go in less.
const CONFIRMED_AFTER: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Evidence {
    /// When the timer last looked at everything.
    pub(super) at: Timestamp,
    /// The pods whose addresses are not allocated to them, each with since when.
    pub(super) unallocated: BTreeMap<String, Timestamp>,
    /// What should keep a pod from its network. The pod is the judge, where one can be tried.
    pub(super) suspects: Vec<Condition>,
    pub(super) paths: Vec<Path>,
    /// The digest of all that a proof depends on, and since when that has been the same.
    pub(super) basis: Digest,
    pub(super) basis_since: Timestamp,
    /// The part of the basis that only the timer looks at.
    surroundings: Digest,
    pub(super) proof: Option<Proof>,
    pub(super) trial: Option<Trial>,
}

/// How the last try went.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Proof {
    pub basis: Digest,
    pub at: Timestamp,
    pub outcome: Outcome,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Outcome {
    /// With what was seen, and any doubt about the pod's traffic.
    Passed(String, Option<String>),
    Failed(Condition),
    /// No pod could be had, for this reason. The next try is at this time.
    Impossible(String, Timestamp),
}

/// A throwaway pod that is being tried. One that fails stays, since the kubelet tries it again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    pub basis: Digest,
    pub pod: String,
    pub started: Timestamp,
    /// When it was first seen with an address.
    pub networked: Option<Timestamp>,
}

/// The way to one live node, in one family.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Path {
    pub node: String,
    pub address: IpAddr,
    /// The machine's further addresses, which its kernel may answer from.
    pub other_addresses: BTreeSet<IpAddr>,
    /// Otherwise the node has neither a tunnel nor a pod, and only its machine is probed.
    pub leads_to_pods: bool,
    /// The last small ping that was answered.
    pub answered: Option<Ping>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Fault {
    pub cause: String,
    pub since: Timestamp,
    /// Otherwise the node may be down, or only pings may be stopped.
    pub is_certain: bool,
    /// For a node that answers nothing: its kubelet's last heartbeat, as it was at `since`.
    pub heartbeat: Option<String>,
}

impl Path {
    pub fn lasting_fault(&self, world: &World) -> Option<&Fault> {
        self.fault
            .as_ref()
            .filter(|fault| is_confirmed(world, fault.since))
    }

    /// It has worked, and has not failed for long enough to count.
    pub fn is_open(&self, world: &World) -> bool {
        self.answered.is_some() && self.lasting_fault(world).is_none()
    }
}

impl Evidence {
    pub fn read(world: &World) -> Self {
        world.state(&world.files().evidence()).unwrap_or_default()
    }

    pub fn save(&self, world: &World) -> Seen<Option<Effect>> {
        world.ensure_state(&world.files().evidence(), self)
    }

    pub(super) fn is_fresh(&self, world: &World) -> bool {
        world.age_of(self.at).abs() < FRESH_FOR
    }

    pub(super) fn rest_on(&mut self, inputs: Digest, surroundings: Digest, now: Timestamp) {
        self.surroundings = surroundings;
        let basis = self.basis_with(inputs);
        if basis != self.basis {
            (self.basis, self.basis_since) = (basis, now);
        }
    }

    /// The basis, with these inputs and the surroundings as they were last seen.
    pub(super) fn basis_with(&self, inputs: Digest) -> Digest {
        Digest::of(&(inputs, &self.surroundings))
    }

    /// The last try, unless something that it depended on has changed.
    pub(super) fn current_proof(&self) -> Option<&Proof> {
        self.proof
            .as_ref()
            .filter(|proof| proof.basis == self.basis)
    }

    /// Why the last pod that was tried got no working network.
    pub(super) fn failure(&self) -> Option<&Condition> {
        match &self.proof.as_ref()?.outcome {
            Outcome::Failed(condition) => Some(condition),
            _ => None,
        }
    }
}

/// Whether something that was first seen at `since` has lasted long enough to count.
pub(super) fn is_confirmed(world: &World, since: Timestamp) -> bool {
    world.age_of(since).abs() >= CONFIRMED_AFTER
}
