//! The flags of the state machine.

use crate::reactive::{self, FlagKind};

/// Stored flags keep their names from release to release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[rustfmt::skip]
pub enum Flag {
    /// This is the canal charm.
    #[strum(to_string = "canal")] Canal,
    #[strum(to_string = "leadership.is_leader")] IsLeader,
    /// The options are good, or earlier ones were.
    #[strum(to_string = "config.available")] ConfigAvailable,
    /// etcd has accepted the relation's credentials.
    #[strum(to_string = "etcd.available")] EtcdAvailable,
    /// The datastore in use answers, whichever it is.
    #[strum(to_string = "calico.datastore.available")] DatastoreAvailable,
    #[strum(to_string = "cni.kubeconfig.available")] KubeconfigAvailable,
    #[strum(to_string = "calico.datastore.ready")] DatastoreReady,
    #[strum(to_string = "calico.datastore.locked")] DatastoreLocked,
    #[strum(to_string = "calico.migration.pending")] MigrationPending,
    #[strum(to_string = "calico.upgrade.recorded")] UpgradeRecorded,
    /// No takeover from an earlier charm is waiting.
    #[strum(to_string = "calico.cluster.adopted")] Adopted,
    /// This node's agent is ready.
    #[strum(to_string = "calico.agent.ready")] AgentReady,
    /// Agents are up on enough nodes to complete an upgrade.
    #[strum(to_string = "calico.agents.up")] AgentsUp,
    /// An upgrade need not wait for the leader to deploy a controller, as one is there already.
    #[strum(to_string = "calico.npc.inherited")] NpcInherited,

    #[strum(to_string = "calico.timer.installed")] TimerInstalled,
    #[strum(to_string = "calico.cni.configured")] CniConfigured,
    #[strum(to_string = "calico.etcd-credentials.installed")] CredentialsInstalled,
    #[strum(to_string = "calico.bgp.peers.configured")] PeersConfigured,
    #[strum(to_string = "calico.node.configured")] NodeConfigured,
    #[strum(to_string = "calico.image.pulled")] ImagePulled,
    #[strum(to_string = "calico.agent.started")] AgentStarted,
    #[strum(to_string = "calico.cni.installed")] CniInstalled,
    #[strum(to_string = "calico.cni.intact")] CniIntact,
    #[strum(to_string = "calico.old-rules.cleared")] OldRulesCleared,
    #[strum(to_string = "calico.version-published")] VersionPublished,
    #[strum(to_string = "calico.monitoring.configured")] MonitoringConfigured,
    #[strum(to_string = "calico.binaries.installed")] CalicoctlInstalled,
    #[strum(to_string = "flannel.binaries.unpacked")] FlanneldUnpacked,
    #[strum(to_string = "flannel.service.started")] FlannelStarted,
    #[strum(to_string = "canal.cni.configured")] CanalCniConfigured,
    #[strum(to_string = "nrpe-external-master.initial-config")] NrpeConfigured,

    #[strum(to_string = "flannel.network.configured")] NetworkConfigured,
    #[strum(to_string = "calico.pool.configured")] PoolsConfigured,
    #[strum(to_string = "calico.felix.configured")] FelixConfigured,
    #[strum(to_string = "calico.bgp.passwords.deployed")] PasswordsDeployed,
    #[strum(to_string = "calico.bgp.globals.configured")] BgpConfigured,
    #[strum(to_string = "calico.settings.deployed")] SettingsDeployed,
    #[strum(to_string = "calico.agent.deployed")] AgentDeployed,
    #[strum(to_string = "calico.npc.deployed")] NpcDeployed,
    #[strum(to_string = "calico.datastore.announced")] DatastoreAnnounced,
    #[strum(to_string = "calico.rollout.announced")] RolloutAnnounced,
}

impl reactive::Flag for Flag {
    fn kind(self) -> FlagKind {
        use Flag::*;
        match self {
            Canal | IsLeader | ConfigAvailable | EtcdAvailable | DatastoreAvailable
            | KubeconfigAvailable | DatastoreReady | DatastoreLocked | MigrationPending
            | UpgradeRecorded | Adopted | AgentReady | AgentsUp | NpcInherited => {
                FlagKind::Observed
            }
            TimerInstalled | CniConfigured | CredentialsInstalled | PeersConfigured
            | NodeConfigured | ImagePulled | AgentStarted | CniInstalled | VersionPublished
            | MonitoringConfigured | CalicoctlInstalled | FlanneldUnpacked | FlannelStarted
            | CanalCniConfigured | NrpeConfigured | CniIntact | OldRulesCleared => FlagKind::Unit,
            NetworkConfigured | PoolsConfigured | FelixConfigured | PasswordsDeployed
            | BgpConfigured | SettingsDeployed | AgentDeployed | NpcDeployed
            | DatastoreAnnounced | RolloutAnnounced => FlagKind::Leader,
        }
    }
}
