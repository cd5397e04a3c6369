//! A Pod: its addresses, its containers' states, and why it is not ready.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Condition, Meta, condition};

/// Longer than a container lasts that fails its liveness probe.
const RECOVERED_AFTER: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    host_network: bool,
    service_account_name: String,
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub protocol: Option<String>,
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    reason: String,
    message: String,
    start_time: Option<Timestamp>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    /// Absent before Kubernetes 1.16.
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "imageID")]
    image_id: String,
    ready: bool,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
    running: Option<Running>,
    terminated: Option<Box<Terminated>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

/// What a pod's own status says against it.
#[derive(Debug, PartialEq, Eq)]
pub enum PodFault<'a> {
    Unscheduled(&'a str),
    NoImage {
        image: &'a str,
        message: &'a str,
    },
    Crashing {
        container: &'a str,
        /// Whether a new run has begun, so that the log of the failed one is the previous log.
        is_running_again: bool,
        exit_code: i32,
        reason: &'a str,
        /// The termination message, which few programs leave.
        message: &'a str,
    },
    Waiting {
        container: &'a str,
        reason: &'a str,
        message: &'a str,
    },
}

impl Pod {
    pub fn fault(&self, now: Timestamp) -> Option<PodFault<'_>> {
        let mut conditions = self.status.conditions.iter();
        if let Some(unmet) = conditions
            .find(|condition| condition.r#type == "PodScheduled" && condition.status == "False")
        {
            return Some(PodFault::Unscheduled(&unmet.message));
        }
        let mut unready = self.statuses().filter(|status| !status.ready);
        unready.find_map(|status| self.fault_of(status, now))
    }

    fn fault_of<'a>(&'a self, status: &'a ContainerStatus, now: Timestamp) -> Option<PodFault<'a>> {
        let (container, state) = (status.name.as_str(), &status.state);
        // These two reasons only say that something else comes first.
        let waiting = state.waiting.as_ref().filter(|waiting| {
            !["PodInitializing", "ContainerCreating"].contains(&waiting.reason.as_str())
        });
        // A crash is over once the next run has been ready, or has lasted.
        let started = state
            .running
            .as_ref()
            .and_then(|running| running.started_at);
        let has_recovered = started.is_some_and(|started| {
            self.unready_since() > Some(started) || now.duration_since(started) > RECOVERED_AFTER
        });
        let last_crash = status
            .last_state
            .terminated
            .as_ref()
            .filter(|_| !has_recovered);
        let is_looping = waiting.is_some_and(|waiting| waiting.reason == "CrashLoopBackOff");
        // The runtime and the kubelet say "Unknown" of a container that a reboot has ended.
        let ended = state.terminated.as_ref().or(last_crash);
        let ended = ended.filter(|ended| is_looping || !ended.reason.ends_with("Unknown"));
        match (waiting, ended) {
            (Some(Waiting { reason, message }), _) if reason.contains("Image") => {
                let image = self.image_of(container)?;
                Some(PodFault::NoImage { image, message })
            }
            (_, Some(ended)) if is_looping || (state.waiting.is_none() && ended.exit_code != 0) => {
                Some(PodFault::Crashing {
                    container,
                    is_running_again: state.terminated.is_none() && state.waiting.is_none(),
                    exit_code: ended.exit_code,
                    reason: &ended.reason,
                    message: &ended.message,
                })
            }
            (Some(Waiting { reason, message }), _) => Some(PodFault::Waiting {
                container,
                reason,
                message,
            }),
            (None, _) => None,
        }
    }

    pub fn unready_since(&self) -> Option<Timestamp> {
        let mut conditions = self.status.conditions.iter();
        conditions
            .find(|each| each.r#type == "Ready" && each.status == "False")?
            .last_transition_time
    }

    /// `namespace/name`
    pub fn path(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let status = &self.status;
        let listed = status.pod_ips.iter().map(|address| &address.ip);
        let only = status.pod_ips.is_empty().then_some(&status.pod_ip);
        listed.chain(only).filter_map(|text| text.parse().ok())
    }

    /// Whether it has an address from the CNI plugin, or is waiting for one. A pod that has ended
    /// still shows the address that it gave back.
    pub fn is_on_pod_network(&self) -> bool {
        !self.spec.host_network && !["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn needs_pod_network(&self) -> bool {
        self.is_on_pod_network() && !self.is_being_deleted()
    }

    /// The state of the first container. Init containers, which a webhook may add, do not count.
    fn state(&self) -> Option<&ContainerState> {
        Some(&self.status.container_statuses.first()?.state)
    }

    pub fn is_running(&self) -> bool {
        self.state().is_some_and(|state| state.running.is_some())
    }

    /// Since when its first container has run.
    pub fn running_since(&self) -> Option<Timestamp> {
        self.state()?.running.as_ref()?.started_at
    }

    /// When the kubelet took it on, by the node's clock. Its network is set up after that.
    pub fn start_time(&self) -> Option<Timestamp> {
        self.status.start_time
    }

    /// The kubelet's reason and message, if it has turned the pod away or ended it.
    pub fn rejection(&self) -> Option<(&str, &str)> {
        let PodStatus {
            phase,
            reason,
            message,
            ..
        } = &self.status;
        (phase == "Failed").then_some((reason, message))
    }

    /// The name that Calico gives the host's end of its link.
    pub fn host_interface(&self) -> String {
        let Meta {
            namespace, name, ..
        } = &self.metadata;
        let digest = sha1_smol::Sha1::from(format!("{namespace}.{name}")).digest();
        format!("cali{:.11}", digest.to_string())
    }

    pub fn has_ended(&self) -> bool {
        self.termination_message().is_some() || self.status.phase == "Failed"
    }

    /// The container's last words, once it has ended. They may be empty.
    pub fn termination_message(&self) -> Option<&str> {
        Some(&self.state()?.terminated.as_ref()?.message)
    }

    /// Why the pod does not run, if its status tells. A missing network does not show there.
    pub fn status_message(&self) -> Option<&str> {
        let waiting = self
            .state()
            .and_then(|state| Some(&*state.waiting.as_ref()?.message));
        let messages = [
            self.termination_message(),
            waiting,
            Some(&self.status.message),
        ];
        messages.into_iter().flatten().find(|text| !text.is_empty())
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec
            .init_containers
            .iter()
            .chain(&self.spec.containers)
    }

    /// A pod that loses its sandbox, as in a reboot, stays `Running` and can keep its old address.
    pub fn lacks_sandbox(&self) -> bool {
        self.addresses().next().is_none()
            || condition(&self.status.conditions, "PodReadyToStartContainers") == Some("False")
    }

    pub fn service_account(&self) -> &str {
        &self.spec.service_account_name
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.spec
            .containers
            .iter()
            .flat_map(|container| &container.ports)
    }

    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn image_of(&self, container: &str) -> Option<&str> {
        let spec = self.containers().find(|spec| spec.name == container)?;
        Some(&spec.image)
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
    }

    fn status_with(&self, image: &str) -> Option<&ContainerStatus> {
        let container = self.containers().find(|spec| spec.image == image)?;
        self.statuses().find(|status| status.name == container.name)
    }

    pub fn has_pulled(&self, image: &str) -> bool {
        self.status_with(image)
            .is_some_and(|status| !status.image_id.is_empty())
    }

    /// The reason and the message, if this container is waiting.
    pub fn waiting(&self, container: &str) -> Option<(&str, &str)> {
        let status = self.statuses().find(|status| status.name == container)?;
        let waiting = status.state.waiting.as_ref()?;
        Some((&waiting.reason, &waiting.message))
    }

    /// Why it will not get ready by waiting, once the kubelet has tried more than once.
    pub fn failure(&self) -> Option<String> {
        self.statuses().find_map(|status| {
            let (container, pod) = (&status.name, &self.metadata.name);
            let reason = &status.state.waiting.as_ref()?.reason;
            let failure = format!("container {container} of pod {pod} is in {reason}");
            reason.ends_with("BackOff").then_some(failure)
        })
    }

    pub fn is_ready(&self) -> bool {
        !self.is_being_deleted() && condition(&self.status.conditions, "Ready") == Some("True")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_init_container_is_not_taken_for_the_pods_own() {
        let pod = |init: &str, own: &str| -> Pod {
            let init = format!(r#""initContainerStatuses": [{{"state": {init}}}]"#);
            let own = format!(r#""containerStatuses": [{{"state": {own}}}]"#);
            serde_json::from_str(&format!(r#"{{"status": {{{init}, {own}}}}}"#)).unwrap()
        };
        let (ended, waiting) = (r#"{"terminated": {}}"#, r#"{"waiting": {}}"#);
        assert!(!pod(ended, waiting).has_ended());
        assert!(!pod(r#"{"running": {}}"#, waiting).is_running());
        let done = pod(ended, r#"{"terminated": {"message": "found"}}"#);
        assert_eq!(done.termination_message(), Some("found"));
    }
}
