//! Tries a throwaway pod, a step at a time. Any step can be the last.

use jiff::{SignedDuration, Timestamp};

use super::evidence::{Evidence, Outcome, Proof, Trial, is_confirmed};
use super::{paths, pod};
use crate::cluster::{self, PROBE_NAMESPACE, pods};
use crate::condition::{Condition, Reason, Seen};
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Change, Query};
use crate::words::join;
use crate::world::{Effect, World};

/// How often a node is proved on which nothing changes.
pub(super) const PERIOD: SignedDuration = SignedDuration::from_hours(1);
/// For how long a pod may go without an address and without an error.
const PATIENCE: SignedDuration = SignedDuration::from_secs(40);

/// What the timer is to do next.
pub enum Step {
    /// Make the pod. A failure goes to `refused`.
    Start(Effect),
    /// Take the pod away, and ask again.
    Remove(Effect),
    /// Ask again in a moment.
    Wait,
    /// Ask again in the next round.
    Rest,
}

/// Takes away the pods that are not being tried: those of a run that was killed, and all of them
/// unless `may_try`.
pub fn clear_up(world: &World, evidence: &mut Evidence, may_try: bool) -> Seen<Vec<Effect>> {
    evidence
        .trial
        .take_if(|trial| !may_try || trial.basis != evidence.basis);
    let current = evidence.trial.as_ref().map(|trial| &*trial.pod);
    let others = pod::names_here(world)?.filter(|name| Some(*name) != current);
    Ok(others.map(pod::removal).collect())
}

pub fn next_step(world: &World, evidence: &mut Evidence) -> Seen<Step> {
    match evidence.trial.clone() {
        Some(trial) => follow(world, evidence, trial),
        None => start_if_due(world, evidence),
    }
}

/// Notes why Kubernetes would not have the pod. The longer that lasts, the less often it is asked.
pub fn refused(world: &World, evidence: &mut Evidence, why: &str) {
    let name = evidence
        .trial
        .take()
        .map(|trial| trial.pod)
        .unwrap_or_default();
    // Without the name, which is new each time.
    let why = why
        .replace(&format!("{}: ", pod::id_of(&name)), "")
        .replace(&name, "proof");
    if evidence.current_proof().is_some() && evidence.failure().is_some() {
        return;
    }
    let last = evidence.proof.as_ref();
    let refusal = last.filter(|proof| matches!(proof.outcome, Outcome::Impossible(..)));
    let since = refusal.map_or(world.now(), |proof| proof.at);
    let wait = (world.age_of(since) / 2).clamp(SignedDuration::from_secs(1), PERIOD);
    conclude(
        evidence,
        since,
        Outcome::Impossible(why, later(world, wait)),
    );
}

fn later(world: &World, wait: SignedDuration) -> Timestamp {
    world.now().saturating_add(wait).unwrap_or(world.now())
}

fn conclude(evidence: &mut Evidence, at: Timestamp, outcome: Outcome) {
    let basis = evidence.basis.clone();
    evidence.proof = Some(Proof { basis, at, outcome });
}

fn start_if_due(world: &World, evidence: &mut Evidence) -> Seen<Step> {
    // A pod is to reach a node that this machine reaches, so it waits until that is known.
    if !paths::are_known(world, &evidence.paths) {
        return Ok(Step::Rest);
    }
    if let Some(pod) = real_pod_as_proof(world, evidence)?
        && let Some(started) = pod.start_time()
    {
        conclude(evidence, started, Outcome::Passed(got_address(pod), None));
    }
    let is_due = evidence
        .current_proof()
        .is_none_or(|proof| match proof.outcome {
            Outcome::Passed(..) => is_old(world, proof.at),
            Outcome::Failed(_) => true,
            Outcome::Impossible(_, again) => {
                !(SignedDuration::from_nanos(1)..=PERIOD).contains(&-world.age_of(again))
            }
        });
    if !is_due {
        return Ok(Step::Rest);
    }
    // A new name each time, or the teardown of the last pod could take this one's link.
    let name = format!("{}-{:x}", world.unit().slug(), world.now().as_millisecond());
    let image = cluster::rollout(world)?.active.images.node;
    let object = pod::throwaway(&name, cluster::kubernetes_node(world)?, &image);
    evidence.trial = Some(Trial {
        basis: evidence.basis.clone(),
        pod: name,
        started: world.now(),
        networked: None,
    });
    Ok(Step::Start(Effect::Temporary(Change::Apply(object))))
}

fn is_old(world: &World, proof: Timestamp) -> bool {
    world.age_of(proof).abs() >= PERIOD
}

/// A pod that has got its network since the last try, with nothing changed, saves the next.
fn real_pod_as_proof<'a>(world: &'a World, evidence: &Evidence) -> Seen<Option<&'a Pod>> {
    let proof = evidence.current_proof();
    let since = match proof.map(|proof| (proof.at, &proof.outcome)) {
        Some((at, Outcome::Passed(..))) if is_old(world, at) => at,
        Some((_, Outcome::Impossible(..))) => evidence.basis_since,
        _ => return Ok(None),
    };
    let is_recent = |at| at > since && at <= world.now() && !is_old(world, at);
    let networked = cluster::pods_here(world)?.filter(|pod| !pod.lacks_sandbox());
    Ok(networked
        .max_by_key(|pod| pod.start_time())
        .filter(|pod| pod.start_time().is_some_and(is_recent))
        // Lost pings are no failure, since the pod's own policy may be what stops them.
        .filter(|pod| paths::from_pod(world, pod, &evidence.paths) == Ok(None)))
}

fn got_address(pod: &Pod) -> String {
    format!("pod {} got {}", pod.path(), join(pod.addresses(), " and "))
}

fn follow(world: &World, evidence: &mut Evidence, mut trial: Trial) -> Seen<Step> {
    let id = pod::id_of(&trial.pod);
    let by_name = Query::all(id.kind)
        .within(PROBE_NAMESPACE)
        .with_fields(format!("metadata.name={}", id.name));
    let Some(pod) = world.list::<Pod>(&by_name)?.pop() else {
        refused(world, evidence, "something deleted the pod");
        return Ok(Step::Rest);
    };
    let outcome = match pod.rejection() {
        Some(("DeadlineExceeded", _)) => {
            evidence.trial = None;
            return Ok(Step::Remove(pod::removal(&trial.pod)));
        }
        Some((reason, message)) => {
            let why = format!("the kubelet turned the pod away with {reason}: {message}");
            Some(Outcome::Impossible(why, later(world, PERIOD)))
        }
        None if pod.lacks_sandbox() => without_network(world, &pod, &trial)?.map(Outcome::Failed),
        None => {
            let since = *trial.networked.get_or_insert(world.now());
            match paths::from_pod(world, &pod, &evidence.paths)? {
                None => Some(Outcome::Passed(got_address(&pod), None)),
                // Felix and the other nodes need a moment to learn of a new pod.
                Some(_) if !is_confirmed(world, since) => None,
                Some(fault) if fault.reason == Reason::PathInDoubt => {
                    Some(Outcome::Passed(got_address(&pod), Some(fault.detail)))
                }
                Some(fault) => Some(Outcome::Failed(fault)),
            }
        }
    };
    let removal = pod::removal(&trial.pod);
    evidence.trial = Some(trial);
    let Some(outcome) = outcome else {
        return Ok(Step::Wait);
    };
    conclude(evidence, world.now(), outcome);
    if evidence.failure().is_some() {
        return Ok(Step::Rest);
    }
    evidence.trial = None;
    Ok(Step::Remove(removal))
}

/// `None` while it is too early to tell.
fn without_network(world: &World, pod: &Pod, trial: &Trial) -> Seen<Option<Condition>> {
    let warnings = pods::warnings_about(world, &pod.metadata)?;
    let is_overdue = world.age_of(trial.started).abs() >= PATIENCE;
    let cause = match (pods::sandbox_failure(&warnings), pod.start_time()) {
        (Some(cause), _) => cause.into(),
        _ if !is_overdue => return Ok(None),
        (None, None) => "the kubelet does not start a new pod".into(),
        (None, Some(_)) => format!(
            "a new pod has no address after {} s: the container runtime or the CNI plugin hangs",
            PATIENCE.as_secs()
        ),
    };
    Ok(Some(Reason::PodsGetNoNetwork.with(cause)))
}
