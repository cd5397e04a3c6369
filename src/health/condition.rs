use std::fmt;

use crate::juju::{self, State};

/// A fact, or why it cannot be known.
pub type Seen<T> = Result<T, Condition>;

/// Everything that a status can say. Among those of one state, causes come before their effects.
/// The names are stored, and shown in `diagnose` and in metrics, so they stay as they are.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumIter,
    strum::IntoStaticStr,
    serde::Serialize,
)]
pub enum Reason {
    DatastoreLocked,
    UpgradeUnderWay,
    OtherCharm,
    CannotMigrate,
    NoEtcdRelation,
    BadEtcdData,
    EtcdRefuses,
    ApiRefuses,
    InvalidConfig,
    /// Refused on other units' reports, which they may be about to change.
    ConfigAheadOfUnits,
    SecretUnreadable,
    TakeoverDiffers,
    HostUnfit,
    OtherCni,
    AddressesLost,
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
    RepairUndone,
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
    CloudProviderFault,
    AddressTaken,
    FlannelNotReady,
    AgentNotReady,
    ControllerUnavailable,
    DatastoreUnset,
    BgpDown,
    PodsGetNoNetwork,
    AgentsNotReady,
    NoRelease,

    RolloutPaused,
    Upgrading,
    Restarting,
    FetchingImages,

    CertificateEnding,
    PoolNearlyFull,
    DatastoreRestored,
    MeshStillOn,
    BgpChanging,
    PoolRetiring,
    PoolInUse,
    RangeOverlap,
    ConfigWarning,
    RegistryRetiring,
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
            Self::OtherCharm => (Blocked, false, "Another charm runs Calico here, so nothing was touched", "remove one of the two applications"),
            Self::CannotMigrate => (Blocked, true, "Cannot migrate Calico 2's data", ""),
            Self::NoEtcdRelation => (Blocked, false, "Missing relation to etcd", "relate this application's etcd endpoint to etcd:db"),
            Self::BadEtcdData => (Blocked, false, "Unusable data on the etcd relation", "check the etcd charm"),
            Self::EtcdRefuses => (Blocked, true, "etcd refuses this unit", "check etcd's status and certificates"),
            Self::ApiRefuses => (Blocked, true, "Kubernetes API refuses this unit", ""),
            Self::InvalidConfig => (Blocked, false, "Invalid config", ""),
            Self::ConfigAheadOfUnits => (Blocked, true, "Invalid config", ""),
            Self::SecretUnreadable => (Blocked, true, "Cannot read bgp-password-secret", ""),
            Self::TakeoverDiffers => (Blocked, false, "The options differ from the live network", "set them to match, and change them after the takeover"),
            Self::HostUnfit => (Blocked, false, "This machine cannot run the agent", ""),
            Self::OtherCni => (Blocked, false, "Another CNI plugin gives pods their network", "remove that plugin and its file, or set the control plane's default-cni"),
            Self::AddressesLost => (Blocked, false, "The datastore was restored, and lacks the addresses of pods", "recreate them; the ipam-report action lists all"),
            Self::RolloutHalted => (Blocked, false, "Rollout halted", ""),
            Self::ImageUnavailable => (Blocked, false, "Cannot prepare the new agent, so none was stopped", "mend that, or set the option back"),
            Self::NoRuntime => (Blocked, true, "No container runtime answers", "the agent needs containerd or Docker here"),
            Self::UnitsLagging => (Waiting, true, "Waiting for units that are still on the old charm", "look for a hook error on them"),
            Self::MigrationUnfinished => (Waiting, true, "Calico 2's data is yet to be migrated", ""),
            Self::NoRelease => (Waiting, true, "Waiting for the leader to choose a release", "see the leader's status"),
            Self::RolloutPaused => (Maintenance, false, "Rollout paused", "run the resume-refresh action on the leader"),
            Self::Upgrading => (Maintenance, true, "Upgrading to", ""),
            Self::Restarting => (Maintenance, true, "Restarting the agents", ""),
            Self::FetchingImages => (Maintenance, true, "Getting the images of", ""),
            Self::NoAddress => (Blocked, true, "No address for Calico on this machine", "give it one, or bind cni to another space"),
            Self::NoInterface => (Blocked, true, "No interface for Flannel on this machine", "set iface to one that every machine has, or clear it"),
            Self::NoFlanneld => (Blocked, false, "Cannot install flanneld", ""),
            Self::BadFlannelNetwork => (Blocked, false, "Flannel's network in etcd is unreadable", "mend or delete that key"),
            Self::PodsStranded => (Blocked, false, "Pods are stranded outside this node's subnet", "delete them, so that they get new addresses"),
            Self::FlannelNotReady => (Waiting, true, "Waiting for Flannel", "see journalctl -u flannel"),
            Self::InvalidObject => (Blocked, false, "Calico would reject", "mend it with calicoctl"),
            Self::BadBgpSecret => (Blocked, false, "Cannot use bgp-password-secret", ""),
            Self::HostFailure => (Blocked, true, "Failure on this machine", ""),
            Self::Unsettled => (Blocked, false, "A change does not take effect", "find what undoes it"),
            Self::RepairUndone => (Blocked, false, "A repair keeps being undone", "find what undoes it; the charm tries again in 10 minutes"),
            Self::BadResource => (Blocked, false, "Refused resource", "attach a good one, or an empty file"),

            Self::JujuFailure => (Waiting, true, "A Juju hook tool failed", "check the Juju controller"),
            Self::NoEtcdData => (Waiting, false, "Waiting for etcd's credentials", "see etcd's status"),
            Self::EtcdUnreachable => (Waiting, true, "Cannot reach etcd", "see etcd's status, and check the path to it"),
            Self::NoKubeconfig => (Waiting, true, "Waiting for the principal's kubeconfig", "see the principal's status"),
            Self::ApiUnreachable => (Waiting, true, "Cannot reach the Kubernetes API", "see the control plane's status"),
            Self::OutOfTime => (Waiting, true, "Slow answers, work goes on in the next hook", "check that server's load"),
            Self::NoKubernetesNode => (Waiting, true, "Waiting for this machine's Kubernetes node", "check the kubelet"),
            Self::NoBgpPasswords => (Waiting, true, "Waiting for the leader to install the BGP passwords", "see the leader's status"),
            Self::CloudProviderFault => (Waiting, true, "The cloud provider holds up Calico's controller", "mend the cloud controller, Calico needs no restart"),
            Self::AddressTaken => (Waiting, true, "A stale Calico node has this machine's address", "delete it with kubectl delete node, or else calicoctl delete node"),
            Self::BgpDown => (Waiting, true, "BGP sessions are down", "check the peer, its AS number and password, and TCP port 179"),
            Self::PodsGetNoNetwork => (Waiting, true, "Pods on this node get no network", "see /var/log/calico/cni, and run the diagnose action"),
            Self::AgentNotReady => (Waiting, true, "Waiting for calico-node on this node", "see its log, and run the diagnose action"),
            Self::ControllerUnavailable => (Waiting, true, "Waiting for calico-kube-controllers", "see kubectl -n kube-system describe deployment calico-kube-controllers"),
            Self::DatastoreUnset => (Waiting, true, "Waiting for Calico to initialise its datastore", "find why no agent starts"),
            Self::AgentsNotReady => (Waiting, true, "Waiting for calico-node across the cluster", "see those nodes' units"),

            Self::MeshStillOn => (Active, true, "The BGP mesh stays on", ""),
            Self::BgpChanging => (Active, true, "Changing the BGP layout", ""),
            Self::CertificateEnding => (Active, false, "A certificate is near its end", "have etcd's certificates reissued"),
            Self::PoolNearlyFull => (Active, false, "A pool is nearly full", "run the ipam-report action, and add a pool"),
            Self::DatastoreRestored => (Active, false, "The datastore was replaced or rewound", "run the ipam-report action"),
            Self::ResourceUnavailable => (Active, false, "Cannot fetch a resource", ""),
            Self::NoTimer => (Active, false, "The charm's timer does not run", "pending work waits for update-status"),
            Self::PoolRetiring => (Active, true, "Removing an old pool", ""),
            Self::PoolInUse => (Active, false, "An old pool remains", ""),
            Self::RangeOverlap => (Active, false, "The pod range is in use elsewhere", ""),
            Self::RegistryRetiring => (Active, false, "rocks.canonical.com retires in early 2027", "set image-registry to ghcr.io/canonical/cdk or your mirror"),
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

    pub fn cure(self) -> &'static str {
        self.profile().cure
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether other conditions cannot be looked for while it lasts.
    pub fn hides_others(self) -> bool {
        use Reason::*;
        matches!(
            self,
            EtcdRefuses | ApiRefuses | JujuFailure | EtcdUnreachable | ApiUnreachable | OutOfTime
        )
    }

    /// Whether it is the leader who sees it, wherever that sits.
    pub fn is_of_cluster(self) -> bool {
        use Reason::*;
        matches!(
            self,
            CannotMigrate
                | RolloutHalted
                | ImageUnavailable
                | BadBgpSecret
                | SecretUnreadable
                | AgentsNotReady
                | RolloutPaused
                | PoolNearlyFull
                | MeshStillOn
                | PoolInUse
        )
    }

    /// Whether only a hook can tell that it has passed.
    pub fn needs_juju(self) -> bool {
        matches!(
            self,
            Self::JujuFailure | Self::OutOfTime | Self::UnitsLagging | Self::SecretUnreadable
        )
    }

    pub fn with(self, detail: impl fmt::Display) -> Condition {
        Condition {
            reason: self,
            detail: Vec::from_iter(
                detail
                    .to_string()
                    .replace(char::is_control, " ")
                    .split_whitespace(),
            )
            .join(" "),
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

impl Condition {
    /// What is wrong, without the cure.
    pub fn account(&self) -> String {
        match (self.reason.headline(), self.detail.as_str()) {
            (headline, "") => headline.into(),
            (headline, detail) if headline.ends_with(" to") || headline.ends_with(" of") => {
                format!("{headline} {detail}")
            }
            (headline, detail) => format!("{headline}: {detail}"),
        }
    }
}

/// What may still pass by itself is told without its cure.
impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.account())?;
        match self.reason.cure() {
            cure if cure.is_empty() || self.reason.state() == State::Waiting => Ok(()),
            cure => write!(f, "; {cure}"),
        }
    }
}

pub fn minute(time: jiff::Timestamp) -> impl fmt::Display {
    time.strftime("%Y-%m-%d %H:%M UTC")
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
