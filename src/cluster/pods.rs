//! Why a pod cannot be made or is not ready, in the words of whatever knows.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use crate::condition::Seen;
use crate::kubernetes::views::{Event, Meta, Pod, PodFault};
use crate::kubernetes::{Kind, Object, ObjectId, Query};
use crate::world::World;

/// Kubernetes repeats a warning that still holds, and its controllers back off for less than this.
const REPEATED_WITHIN: SignedDuration = SignedDuration::from_mins(17);
const FAILING_PROBES: SignedDuration = SignedDuration::from_secs(45);

/// Why the API server would refuse a new pod of this DaemonSet.
pub fn admission(world: &World, daemon_set: &ObjectId) -> Seen<Option<String>> {
    let Some(live) = world.object(daemon_set)? else {
        return Ok(Some(format!("there is no {daemon_set}")));
    };
    let template = &live["spec"]["template"];
    let (id, name) = (
        Kind::of::<core::Pod>().named(&format!("{}-trial", daemon_set.name)),
        &daemon_set.name,
    );
    let owner = json!({
        "apiVersion": daemon_set.kind.api_version, "kind": daemon_set.kind.name,
        "name": name, "uid": live["metadata"]["uid"], "controller": true,
    });
    let metadata = &template["metadata"];
    let body = json!({
        "apiVersion": id.kind.api_version,
        "kind": id.kind.name,
        "metadata": {
            "name": id.name, "ownerReferences": [owner],
            "labels": metadata["labels"], "annotations": metadata["annotations"],
        },
        "spec": template["spec"],
    });
    world.refusal_of(&Object { id, body })
}

/// The newest first.
pub fn warnings_about(world: &World, object: &Meta) -> Seen<Vec<Event>> {
    let about = format!("involvedObject.uid={},type=Warning", object.uid);
    let all = Query::all(Kind::of::<core::Event>()).within(&object.namespace);
    let mut events: Vec<Event> = world.list(&all.with_fields(about))?;
    events.sort_by_key(|event| std::cmp::Reverse(event.last_seen()));
    Ok(events)
}

/// The warnings that may still hold, the newest first.
pub fn recent_warnings(world: &World, object: &Meta) -> Vec<Event> {
    let mut events = warnings_about(world, object).unwrap_or_default();
    events.retain(|event| {
        event
            .last_seen()
            .is_none_or(|seen| world.age_of(seen) < REPEATED_WITHIN)
    });
    events
}

/// Never empty: what the pod's status lacks is looked for in its log and its events.
pub fn explain(world: &World, pod: &Pod) -> String {
    let events = || {
        let mut events = recent_warnings(world, &pod.metadata);
        // Probes fail for a while before the pod turns unready. Anything earlier is another matter.
        let is_earlier = |seen: Timestamp| {
            pod.unready_since()
                .is_some_and(|since| since.duration_since(seen) > FAILING_PROBES)
        };
        events.retain(|event| !event.last_seen().is_some_and(is_earlier));
        events
    };
    let newest_event = || {
        events()
            .first()
            .map(|event| joined(&event.reason, &event.message))
    };
    let or_event = |message: &str| match message.trim() {
        "" => newest_event().unwrap_or_default(),
        message => message.into(),
    };
    let what = match pod.fault(world.now()) {
        Some(PodFault::Unscheduled(why)) => joined("is not scheduled", &or_event(why)),
        Some(PodFault::NoImage { image, message }) => {
            // While it backs off, the status may say only that.
            let is_cause = |event: &Event| event.message.starts_with("Failed to pull image");
            let cause = events()
                .into_iter()
                .find(is_cause)
                .map(|event| event.message);
            let cause = innermost(cause.as_deref().unwrap_or(message), image);
            joined(&format!("cannot pull {image}"), cause)
        }
        Some(PodFault::Crashing {
            container,
            is_running_again,
            exit_code,
            reason,
            message,
        }) => {
            let id = Kind::of::<core::Pod>().named(&pod.metadata.name);
            let log = || world.log_tail(&id, container, is_running_again);
            let last_words = last_error(message).or_else(|| last_error(&log()?));
            let ending = format!("{container} exited with {exit_code} {reason}");
            joined("is crash-looping", last_words.as_deref().unwrap_or(&ending))
        }
        Some(PodFault::Waiting {
            container,
            reason,
            message,
        }) => joined(&format!("has {container} in {reason}"), &or_event(message)),
        None if pod.is_being_deleted() => {
            let cause = events().into_iter().find(|it| it.reason == "FailedKillPod");
            joined("is stopping", &cause.unwrap_or_default().message)
        }
        None => joined("is not ready", &or_event("")),
    };
    format!("pod {} {what}", pod.path())
}

fn joined(what: &str, why: &str) -> String {
    match why.trim() {
        "" => what.into(),
        why => format!("{what}: {why}"),
    }
}

/// Each layer of the runtime quotes the image again before it gives the next one's error.
fn innermost<'a>(message: &'a str, image: &str) -> &'a str {
    message
        .rsplit(&format!("{image}\": "))
        .next()
        .unwrap_or(message)
}

/// The last line that reads as an error, or else the last line.
fn last_error(log: &str) -> Option<String> {
    let lines = || log.lines().rev().filter(|line| !line.trim().is_empty());
    // Indented lines are a Go program's stack trace.
    let is_error = |line: &&str| {
        let lower = line.to_lowercase();
        let says_so = ["error", "fatal", "panic:", "failed"]
            .iter()
            .any(|word| lower.contains(word));
        let is_frame = line.starts_with(char::is_whitespace)
            || line.contains("(0x")
            || line.ends_with("(...)");
        !is_frame && (says_so || klog_message(line).is_some_and(|_| line.starts_with(['E', 'F'])))
    };
    let line = lines().find(is_error).or(lines().next())?;
    Some(klog_message(line).unwrap_or(line).trim().into())
}

/// What follows a header such as `F0102 15:04:05.000000 1 main.go:42]`.
fn klog_message(line: &str) -> Option<&str> {
    let has_header = line.get(1..5)?.bytes().all(|byte| byte.is_ascii_digit())
        && line.starts_with(['I', 'W', 'E', 'F']);
    Some(line.split_once("] ").filter(|_| has_header)?.1)
}

/// The newest refusal of a sandbox among a pod's warnings, if the network was its cause.
pub fn network_failure(newest_first: &[Event]) -> Option<&str> {
    let is_network =
        |event: &&Event| event.reason == "NetworkNotReady" || event.message.contains("network");
    sandbox_refusal(newest_first)
        .filter(is_network)
        .map(cause_of)
}

/// The newest refusal of a sandbox among a pod's warnings, for any cause.
pub fn sandbox_failure(newest_first: &[Event]) -> Option<&str> {
    sandbox_refusal(newest_first).map(cause_of)
}

fn sandbox_refusal(newest_first: &[Event]) -> Option<&Event> {
    let is_refusal = |event: &&Event| {
        ["FailedCreatePodSandBox", "NetworkNotReady"].contains(&event.reason.as_str())
    };
    // The kubelet repeats a refusal for as long as it holds, so one that other warnings have outlasted is over.
    let latest = newest_first.first()?.last_seen();
    let is_current = |event: &&Event| {
        latest
            .zip(event.last_seen())
            .is_none_or(|(latest, own)| latest.duration_since(own).as_secs() < 60)
    };
    newest_first.iter().take_while(is_current).find(is_refusal)
}

fn cause_of(
    Event {
        reason, message, ..
    }: &Event,
) -> &str {
    // The sandbox's long id is new at each try, and says nothing.
    let after_id = message
        .split_once("for sandbox \"")
        .and_then(|(_, rest)| rest.split_once("\": "));
    let cause = after_id.map_or(message.as_str(), |(_, cause)| cause).trim();
    if cause.is_empty() { reason } else { cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_is_found_above_a_stack_trace() {
        let log = "I0102 10:00:00.1 1 main.go:3] starting\n\
            F0102 10:00:01.2 1 main.go:9] Unsupported LoadBalancer Provider: ovn2\n\
            goroutine 1 [running]:\nk8s.io/klog/v2.Fatalf(...)\n\t/src/errors.go:12 +0x1f\n";
        assert_eq!(
            last_error(log).unwrap(),
            "Unsupported LoadBalancer Provider: ovn2"
        );
        assert_eq!(last_error("one\r\ntwo\r\n\n").unwrap(), "two");
        assert_eq!(last_error(" \n"), None);
    }

    #[test]
    fn a_refusal_that_another_warning_has_outlasted_does_not_count() {
        let counts = |mount_failed_at: &str| {
            let events = json!([
                {"reason": "FailedMount", "lastTimestamp": format!("2026-01-02T03:{mount_failed_at}Z")},
                {"reason": "NetworkNotReady", "lastTimestamp": "2026-01-02T03:00:00Z"},
            ]);
            network_failure(&serde_json::from_value::<Vec<Event>>(events).unwrap()).is_some()
        };
        assert_eq!(["00:10", "02:00"].map(counts), [true, false]);
    }

    #[test]
    fn only_a_sandbox_that_failed_for_its_network_counts() {
        let cause = |reason: &str, message: &str| {
            let event =
                serde_json::from_value(json!({"reason": reason, "message": message})).unwrap();
            network_failure(&[event]).map(String::from)
        };
        let refused = r#"rpc error: failed to setup network for sandbox "0f3a": plugin type="calico" failed (add): full"#;
        assert_eq!(
            cause("FailedCreatePodSandBox", refused).unwrap(),
            r#"plugin type="calico" failed (add): full"#
        );
        assert_eq!(cause("NetworkNotReady", "").unwrap(), "NetworkNotReady");
        assert_eq!(cause("FailedCreatePodSandBox", "no runtime for kata"), None);
        assert_eq!(cause("FailedMount", "network volume"), None);
    }
}
