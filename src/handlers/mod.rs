//! The state machine. The table below is all of it: every handler, its guard and its flag.
//!
//! No guard asks what the principal is, and no leader's guard waits for a follower's flag.

mod agent;
mod bgp;
pub mod departure;
mod flag;
pub mod flannel;
mod machine;
mod migration;
mod monitoring;
pub mod node;
mod nrpe;
mod pools;
pub mod removal;
mod report;
pub mod rollout;
mod settings;
mod takeover;
pub mod upgrade;
pub mod workloads;

pub use flag::Flag;
pub use machine::RESOURCES;

use crate::reactive::{self, Guard};
use crate::timer;
use crate::world::World;
use Flag::*;

pub type Handler = reactive::Handler<World>;
pub type Plan = reactive::Plan<World>;
pub type Run = reactive::Run<World>;

/// Beside another charm's Calico only the first handler runs, as its timer tells when that has gone.
pub fn table_for(world: &World) -> &'static [&'static Handler] {
    match crate::health::other_owner(world) {
        Some(_) => &TABLE[..1],
        None => TABLE,
    }
}

/// In the order they are tried: what ends an outage comes before what is merely due.
#[rustfmt::skip]
pub const TABLE: &[&Handler] = &[
    &Handler {
        name: timer::HANDLER, plan: timer::install, sets: Some(TimerInstalled),
        guard: Guard::when(&[]),
    },
    &Handler {
        name: "configure-cni", plan: machine::configure_cni, sets: Some(CniConfigured),
        guard: Guard::when(&[ConfigAvailable]),
    },
    &Handler {
        name: "install-etcd-credentials", plan: machine::install_credentials, sets: Some(CredentialsInstalled),
        guard: Guard::when(&[EtcdAvailable]),
    },
    &Handler {
        name: "migrate-data", plan: migration::migrate, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, MigrationPending]),
    },
    &Handler {
        name: "track-upgrade", plan: upgrade::track, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "remove-old-controller", plan: migration::remove_old_controller, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "adopt-cluster", plan: takeover::adopt, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, KubeconfigAvailable]),
    },
    &Handler {
        name: "record-config", plan: settings::record, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted]),
    },
    &Handler {
        name: "choose-release", plan: rollout::choose_release, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted]).unless(&[DatastoreLocked, MigrationPending]),
    },
    &Handler {
        name: "configure-flannel-network", plan: flannel::configure_network, sets: Some(NetworkConfigured),
        guard: Guard::when(&[Canal, IsLeader, EtcdAvailable, ConfigAvailable, Adopted]),
    },
    &Handler {
        name: "configure-pools", plan: pools::configure, sets: Some(PoolsConfigured),
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted]).unless(&[DatastoreLocked, MigrationPending]),
    },
    &Handler {
        name: "configure-felix", plan: settings::configure_felix, sets: Some(FelixConfigured),
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "deploy-bgp-passwords", plan: workloads::deploy_bgp_passwords, sets: Some(PasswordsDeployed),
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted, KubeconfigAvailable]).unless(&[Canal]),
    },
    &Handler {
        name: "configure-bgp", plan: bgp::configure, sets: Some(BgpConfigured),
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, Adopted]).unless(&[Canal, MigrationPending]),
    },
    &Handler {
        name: "deploy-settings", plan: workloads::deploy_settings, sets: Some(SettingsDeployed),
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable, KubeconfigAvailable]).and_any(&[Adopted, UpgradeRecorded]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "deploy-agent", plan: workloads::deploy_agent, sets: Some(AgentDeployed),
        guard: Guard::when(&[IsLeader, Adopted, SettingsDeployed]).and_any(&[PoolsConfigured, DatastoreLocked, DatastoreReady]),
    },
    &Handler {
        name: "deploy-policy-controller", plan: workloads::deploy_controller, sets: Some(NpcDeployed),
        guard: Guard::when(&[IsLeader, SettingsDeployed]),
    },
    &Handler {
        name: "upgrade-complete", plan: upgrade::complete, sets: None,
        guard: Guard::when(&[IsLeader, DatastoreLocked, UpgradeRecorded, AgentsUp]).and_any(&[NpcDeployed, NpcInherited]),
    },
    &Handler {
        name: "fetch-images", plan: rollout::fetch_images, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, ConfigAvailable]).and_any(&[Adopted, UpgradeRecorded]),
    },
    &Handler {
        name: "roll-agents", plan: rollout::roll, sets: None,
        guard: Guard::when(&[IsLeader, SettingsDeployed]).and_any(&[AgentDeployed, UpgradeRecorded]),
    },
    &Handler {
        name: "announce-rollout", plan: rollout::announce, sets: Some(RolloutAnnounced),
        guard: Guard::when(&[IsLeader, EtcdAvailable]),
    },
    &Handler {
        name: "announce-datastore", plan: upgrade::announce, sets: Some(DatastoreAnnounced),
        guard: Guard::when(&[IsLeader, EtcdAvailable]),
    },
    &Handler {
        name: "unpack-flanneld", plan: flannel::unpack, sets: Some(FlanneldUnpacked),
        guard: Guard::when(&[Canal]),
    },
    &Handler {
        name: "install-flanneld", plan: flannel::install, sets: None,
        guard: Guard::when(&[Canal, FlanneldUnpacked, EtcdAvailable, Adopted]),
    },
    &Handler {
        name: "run-flanneld", plan: flannel::run, sets: Some(FlannelStarted),
        guard: Guard::when(&[Canal, CredentialsInstalled, ConfigAvailable]),
    },
    // Peers come first: a node that becomes a reflector leaves the mesh at once.
    &Handler {
        name: "configure-peers", plan: node::configure_peers, sets: Some(PeersConfigured),
        guard: Guard::when(&[EtcdAvailable, ConfigAvailable, Adopted]).unless(&[Canal, MigrationPending]),
    },
    &Handler {
        name: "configure-node", plan: node::configure, sets: Some(NodeConfigured),
        guard: Guard::when(&[EtcdAvailable, ConfigAvailable, KubeconfigAvailable]).and_any(&[Adopted, UpgradeRecorded]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "fetch-image", plan: agent::fetch_image, sets: Some(ImagePulled),
        guard: Guard::when(&[EtcdAvailable, ConfigAvailable]).and_any(&[Adopted, UpgradeRecorded]),
    },
    &Handler {
        name: "run-agent", plan: agent::run, sets: Some(AgentStarted),
        guard: Guard::when(&[NodeConfigured, CredentialsInstalled]),
    },
    &Handler {
        name: "install-cni", plan: agent::install_cni, sets: Some(CniInstalled),
        guard: Guard::when(&[AgentStarted]),
    },
    &Handler {
        name: "write-cni-file", plan: flannel::write_cni_file, sets: Some(CanalCniConfigured),
        guard: Guard::when(&[Canal, CredentialsInstalled]),
    },
    &Handler {
        name: "report", plan: report::publish, sets: None,
        guard: Guard::when(&[EtcdAvailable]),
    },
    &Handler {
        name: "clear-departed", plan: removal::clear_departed, sets: None,
        guard: Guard::when(&[IsLeader, EtcdAvailable, Adopted]).unless(&[MigrationPending]),
    },
    &Handler {
        name: "publish-version", plan: machine::publish_version, sets: Some(VersionPublished),
        guard: Guard::when(&[AgentReady]),
    },
    &Handler {
        name: "configure-monitoring", plan: monitoring::configure, sets: Some(MonitoringConfigured),
        guard: Guard::when(&[]),
    },
    &Handler {
        name: "configure-nrpe", plan: nrpe::configure, sets: Some(NrpeConfigured),
        guard: Guard::when(&[Canal, ConfigAvailable]),
    },
    &Handler {
        name: "install-calicoctl", plan: machine::install_calicoctl, sets: Some(CalicoctlInstalled),
        guard: Guard::when(&[]),
    },
];
