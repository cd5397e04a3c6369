use std::fmt;

use crate::juju::{self, State};

/// A fact, or why it cannot be known.
pub type Seen<T> = Result<T, Condition>;

/// Everything that a status can say. Among those of one state, causes come before their effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter, serde::Serialize)]
pub enum Reason {
    DatastoreLocked,
    UpgradeUnderWay,
    CannotMigrate,
    NoEtcdRelation,
    BadEtcdData,
    EtcdRefuses,
    ApiRefuses,
    InvalidConfig,
    /// Refused on other units' reports, which they may be about to change.
    ConfigAheadOfUnits,
    TakeoverDiffers,
    RolloutHalted,
    ImageUnavailable,
    NoRuntime,
    NoAddress,
    NoInterface,
    NoFlanneld,
    BadFlannelNetwork,
    PodsStranded,
    InvalidObject,
    BadBgpSecret,
    HostFailure,
    Unsettled,
    BadResource,

    JujuFailure,
    NoEtcdData,
    EtcdUnreachable,
    NoKubeconfig,
    ApiUnreachable,
    OutOfTime,
    NoKubernetesNode,
    NoBgpPasswords,
    UnitsLagging,
    MigrationUnfinished,
    FlannelNotReady,
    AgentNotReady,
    ControllerUnavailable,
    DatastoreUnset,
    AgentsNotReady,
    NoRelease,

    RolloutPaused,
    Upgrading,
    Restarting,
    FetchingImages,

    MeshStillOn,
    BgpChanging,
    PoolRetiring,
    PoolInUse,
    RangeOverlap,
    ConfigWarning,
    ResourceUnavailable,
    NoTimer,
}

struct Profile {
    state: State,
    /// Whether it can pass by itself, so that the timer should look again. Waiting for a person,
    /// or for a hook that Juju will run anyway, is not pending.
    pending: bool,
    headline: &'static str,
    /// Empty where the details give it, or nothing needs doing.
    cure: &'static str,
}

impl Reason {
    #[rustfmt::skip]
    fn profile(self) -> Profile {
        use State::{Active, Blocked, Maintenance, Waiting};
        const LOCKED: &str = "Calico datastore is locked, new pods get no network";
        let (state, pending, headline, cure) = match self {
            Self::DatastoreLocked => (Blocked, false, LOCKED, "unless it was locked on purpose, run the upgrade-complete action on the leader"),
            Self::UpgradeUnderWay => (Blocked, true, LOCKED, ""),
            Self::CannotMigrate => (Blocked, true, "Cannot migrate Calico 2's data", ""),
            Self::NoEtcdRelation => (Blocked, false, "Missing relation to etcd", "relate this application's etcd endpoint to etcd:db"),
            Self::BadEtcdData => (Blocked, false, "Unusable data on the etcd relation", "check the etcd charm"),
            Self::EtcdRefuses => (Blocked, true, "etcd refuses this unit", "check etcd's status and certificates"),
            Self::ApiRefuses => (Blocked, true, "Kubernetes API refuses this unit", ""),
            Self::InvalidConfig => (Blocked, false, "Invalid config", ""),
            Self::ConfigAheadOfUnits => (Blocked, true, "Invalid config", ""),
            Self::TakeoverDiffers => (Blocked, false, "The options differ from the live network", "set them to match, and change them after the takeover"),
            Self::RolloutHalted => (Blocked, true, "Rollout halted", ""),
            Self::ImageUnavailable => (Blocked, true, "Cannot prepare the new agent, so none was stopped", "mend that, or set the option back"),
            Self::NoRuntime => (Blocked, true, "No container runtime answers", "the agent needs containerd or Docker here"),
            Self::UnitsLagging => (Waiting, true, "Waiting for units that are still on the old charm", ""),
            Self::MigrationUnfinished => (Waiting, true, "Calico 2's data is yet to be migrated", ""),
            Self::NoRelease => (Waiting, true, "Waiting for the leader to choose a release", ""),
            Self::RolloutPaused => (Maintenance, false, "Rollout paused", "run the resume-refresh action on the leader"),
            Self::Upgrading => (Maintenance, true, "Upgrading to", ""),
            Self::Restarting => (Maintenance, true, "Restarting the agents", ""),
            Self::FetchingImages => (Maintenance, true, "Getting the images of", ""),
            Self::NoAddress => (Blocked, true, "No address for Calico on this machine", "give it one, or bind cni to another space"),
            Self::NoInterface => (Blocked, true, "No interface for Flannel on this machine", "set iface to one that every machine has, or clear it"),
            Self::NoFlanneld => (Blocked, false, "Cannot install flanneld", ""),
            Self::BadFlannelNetwork => (Blocked, false, "Flannel's network in etcd is unreadable", "mend or delete that key"),
            Self::PodsStranded => (Blocked, false, "Pods are stranded outside this node's subnet", "delete them, so that they get new addresses"),
            Self::FlannelNotReady => (Waiting, true, "Waiting for Flannel", ""),
            Self::InvalidObject => (Blocked, false, "Calico would reject", "mend it with calicoctl"),
            Self::BadBgpSecret => (Blocked, false, "Cannot use bgp-password-secret", ""),
            Self::HostFailure => (Blocked, true, "Failure on this machine", ""),
            Self::Unsettled => (Blocked, false, "A change does not take effect", "find what undoes it"),
            Self::BadResource => (Blocked, false, "Refused resource", "attach a good one, or an empty file"),

            Self::JujuFailure => (Waiting, true, "A Juju hook tool failed", ""),
            Self::NoEtcdData => (Waiting, false, "Waiting for etcd's credentials", ""),
            Self::EtcdUnreachable => (Waiting, true, "Cannot reach etcd", ""),
            Self::NoKubeconfig => (Waiting, true, "Waiting for the principal's kubeconfig", ""),
            Self::ApiUnreachable => (Waiting, true, "Cannot reach the Kubernetes API", ""),
            Self::OutOfTime => (Waiting, true, "Slow answers, work goes on in the next hook", ""),
            Self::NoKubernetesNode => (Waiting, true, "Waiting for this machine's Kubernetes node", ""),
            Self::NoBgpPasswords => (Waiting, true, "Waiting for the leader to install the BGP passwords", ""),
            Self::AgentNotReady => (Waiting, true, "Waiting for calico-node on this node", ""),
            Self::ControllerUnavailable => (Waiting, true, "Waiting for calico-kube-controllers", ""),
            Self::DatastoreUnset => (Waiting, true, "Waiting for Calico to initialise its datastore", ""),
            Self::AgentsNotReady => (Waiting, true, "Waiting for calico-node across the cluster", ""),

            Self::MeshStillOn => (Active, true, "The BGP mesh stays on", ""),
            Self::BgpChanging => (Active, true, "Changing the BGP layout", ""),
            Self::ResourceUnavailable => (Active, false, "Cannot fetch a resource", ""),
            Self::NoTimer => (Active, false, "The charm's timer does not run", "pending work waits for update-status"),
            Self::PoolRetiring => (Active, true, "Removing an old pool", ""),
            Self::PoolInUse => (Active, false, "An old pool remains", ""),
            Self::RangeOverlap => (Active, false, "The pod range is in use elsewhere", ""),
            Self::ConfigWarning => (Active, false, "Check config", ""),
        };
        Profile { state, pending, headline, cure }
    }

    pub fn state(self) -> State {
        self.profile().state
    }

    pub fn is_pending(self) -> bool {
        self.profile().pending
    }

    pub fn headline(self) -> &'static str {
        self.profile().headline
    }

    pub fn with(self, detail: impl fmt::Display) -> Condition {
        Condition {
            reason: self,
            detail: Vec::from_iter(detail.to_string().split_whitespace()).join(" "),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub reason: Reason,
    /// On one line.
    pub detail: String,
}

impl From<Reason> for Condition {
    fn from(reason: Reason) -> Self {
        reason.with("")
    }
}

impl From<&Condition> for Condition {
    fn from(condition: &Condition) -> Self {
        condition.clone()
    }
}

impl From<crate::config::Problem> for Condition {
    fn from(problem: crate::config::Problem) -> Self {
        Reason::InvalidConfig.with(problem)
    }
}

impl From<juju::Error> for Condition {
    fn from(error: juju::Error) -> Self {
        Reason::JujuFailure.with(error)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { headline, cure, .. } = self.reason.profile();
        f.write_str(headline)?;
        let runs_on = headline.ends_with(" to") || headline.ends_with(" of");
        let parts = [
            (if runs_on { " " } else { ": " }, self.detail.as_str()),
            ("; ", cure),
        ];
        let mut present = parts.into_iter().filter(|(_, text)| !text.is_empty());
        present.try_for_each(|(joint, text)| write!(f, "{joint}{text}"))
    }
}

/// A list that fits in a status, however large the cluster.
pub fn name_some(names: &[String]) -> String {
    match names.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}
