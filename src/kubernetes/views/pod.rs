use std::net::IpAddr;

use serde::Deserialize;

use super::{Condition, Meta, condition};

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
    init_containers: Vec<Container>,
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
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
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

/// What a pod's own status says against it.
#[derive(Debug, PartialEq, Eq)]
pub enum Ailment<'a> {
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
    pub fn ailment(&self) -> Option<Ailment<'_>> {
        let mut conditions = self.status.conditions.iter();
        if let Some(unmet) =
            conditions.find(|at| at.r#type == "PodScheduled" && at.status == "False")
        {
            return Some(Ailment::Unscheduled(&unmet.message));
        }
        let mut unready = self.statuses().filter(|status| !status.ready);
        unready.find_map(|status| self.ailment_of(status))
    }

    fn ailment_of<'a>(&'a self, status: &'a ContainerStatus) -> Option<Ailment<'a>> {
        let (container, state) = (status.name.as_str(), &status.state);
        // These two only say that something else comes first.
        let waiting = state
            .waiting
            .as_ref()
            .filter(|it| !["PodInitializing", "ContainerCreating"].contains(&it.reason.as_str()));
        let ended = state
            .terminated
            .as_ref()
            .or(status.last_state.terminated.as_ref());
        let is_looping = waiting.is_some_and(|it| it.reason == "CrashLoopBackOff");
        match (waiting, ended) {
            (Some(Waiting { reason, message }), _) if reason.contains("Image") => {
                let mut containers = self
                    .spec
                    .init_containers
                    .iter()
                    .chain(&self.spec.containers);
                let image = &containers.find(|at| at.name == container)?.image;
                Some(Ailment::NoImage { image, message })
            }
            (_, Some(ended)) if is_looping || (state.waiting.is_none() && ended.exit_code != 0) => {
                Some(Ailment::Crashing {
                    container,
                    is_running_again: state.terminated.is_none() && state.waiting.is_none(),
                    exit_code: ended.exit_code,
                    reason: &ended.reason,
                    message: &ended.message,
                })
            }
            (Some(Waiting { reason, message }), _) => Some(Ailment::Waiting {
                container,
                reason,
                message,
            }),
            (None, _) => None,
        }
    }

    /// `namespace/name`
    pub fn path(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.status
            .pod_ips
            .iter()
            .filter_map(|at| at.ip.parse().ok())
    }

    /// Whether it has an address from the CNI plugin, or is waiting for one.
    pub fn needs_pod_network(&self) -> bool {
        !self.spec.host_network
            && self.metadata.deletion_timestamp.is_none()
            && !["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// One that loses its sandbox, as in a reboot, stays `Running` and can keep its old address.
    pub fn lacks_sandbox(&self) -> bool {
        self.addresses().next().is_none()
            || condition(&self.status.conditions, "PodReadyToStartContainers") == Some("False")
    }

    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn image_of(&self, container: &str) -> Option<&str> {
        self.spec
            .containers
            .iter()
            .find(|at| at.name == container)
            .map(|at| at.image.as_str())
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
    }

    fn status_with(&self, image: &str) -> Option<&ContainerStatus> {
        let container = self
            .spec
            .init_containers
            .iter()
            .chain(&self.spec.containers)
            .find(|at| at.image == image)?;
        self.statuses().find(|status| status.name == container.name)
    }

    pub fn has_pulled(&self, image: &str) -> bool {
        self.status_with(image)
            .is_some_and(|status| !status.image_id.is_empty())
    }

    /// The reason and the message, if the container with this image is waiting.
    pub fn waiting_with(&self, image: &str) -> Option<(&str, &str)> {
        let waiting = self.status_with(image)?.state.waiting.as_ref()?;
        Some((&waiting.reason, &waiting.message))
    }

    /// Why it will not get ready by waiting, once the kubelet has tried more than once.
    pub fn failure(&self) -> Option<String> {
        self.statuses().find_map(|status| {
            let waiting = status
                .state
                .waiting
                .as_ref()
                .filter(|it| it.reason.ends_with("BackOff"))?;
            Some(format!(
                "container {} of pod {} is in {}",
                status.name, self.metadata.name, waiting.reason
            ))
        })
    }

    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && condition(&self.status.conditions, "Ready") == Some("True")
    }
}
