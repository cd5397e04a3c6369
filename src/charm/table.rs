//! The state machine. The table below is all of it: every handler, its guard and its flag.
//!
//! No guard asks what the principal is, and no leader's guard waits for a follower's flag.
//! `cluster::Operation` says when each kind of work is permitted.

use super::options;
use super::read_ahead::read_ahead;
use crate::cluster::Work::*;
use crate::condition::Reason;
use crate::features::{
    agent, bgp, cni, controller, dataplane, datastore, felix, flannel, legacy, lock, monitoring,
    move_datastore, node, nrpe, pools, proof, registry, report, restore, rollout, timer, typha,
    uninstall,
};
use crate::flag::Flag::*;
use crate::reactive::{self, Need, Need::*};
use crate::world::World;

pub type Handler = reactive::Handler<World>;
pub type Run = reactive::Run<World>;

const LEADER: Need<World> = Set(IsLeader);
const DATASTORE: Need<World> = Set(DatastoreAvailable);
const CONFIG: Need<World> = Set(ConfigAvailable);
const KUBECONFIG: Need<World> = Set(KubeconfigAvailable);
const CANAL: Need<World> = Set(Canal);
const NOT_CANAL: Need<World> = Clear(Canal);

const CHOOSE_RELEASE: &str = "choose-release";
const FETCH_IMAGES: &str = "fetch-images";
const ROLL_AGENTS: &str = "roll-agents";
/// The handlers that only carry other handlers' changes to the agents.
pub const ROLLOUT_STEPS: [&str; 3] = [CHOOSE_RELEASE, FETCH_IMAGES, ROLL_AGENTS];

const DEPLOY_PROBE_NAMESPACE: &str = "deploy-probe-namespace";

/// The warning that stands for the failure of a handler which the cluster can do without.
pub fn warning_for(handler: &str) -> Option<Reason> {
    match handler {
        // The charm converges without its timer, only more slowly.
        _ if handler == INSTALL_TIMER.name => Some(Reason::NoTimer),
        DEPLOY_PROBE_NAMESPACE => Some(Reason::Unproved),
        _ => None,
    }
}

pub const INSTALL_TIMER: &Handler = &Handler {
    name: "install-timer",
    plan: timer::install,
    sets: Some(TimerInstalled),
    guard: &[],
};

#[rustfmt::skip]
const UNINSTALL: &[&Handler] = &[
    INSTALL_TIMER,
    &Handler { name: "clear-machine", plan: uninstall::clear_machine, sets: None, guard: &[] },
    &Handler { name: "remove-shared", plan: uninstall::remove_shared, sets: None, guard: &[LEADER] },
];

/// Beside another charm's Calico only the timer is installed, which tells when that has gone.
pub fn table_for(world: &World) -> &'static [&'static Handler] {
    if uninstall::phase(world).is_some() {
        return UNINSTALL;
    }
    read_ahead(world);
    match cni::other_owner(world) {
        Some(_) => &[INSTALL_TIMER],
        None => TABLE,
    }
}

/// In the order they are tried: what ends an outage comes before what is merely due.
#[rustfmt::skip]
pub const TABLE: &[&Handler] = &[
    INSTALL_TIMER,
    &Handler {
        name: "configure-cni", plan: cni::publish, sets: Some(CniConfigured),
        guard: &[CONFIG],
    },
    &Handler {
        name: "deploy-crds", plan: datastore::deploy_crds, sets: None,
        guard: &[LEADER, KUBECONFIG],
    },
    &Handler {
        name: "move-datastore", plan: move_datastore::carry_on, sets: None,
        guard: &[LEADER, DATASTORE],
    },
    &Handler {
        name: "restore", plan: restore::carry_on, sets: None,
        guard: &[LEADER, DATASTORE],
    },
    &Handler {
        name: "announce-placement", plan: datastore::announce_placement, sets: None,
        guard: &[LEADER, DATASTORE],
    },
    &Handler {
        name: "install-etcd-credentials", plan: datastore::install_credentials, sets: Some(CredentialsInstalled),
        guard: &[DATASTORE],
    },
    &Handler {
        name: "migrate-data", plan: legacy::migrate, sets: None,
        guard: &[LEADER, DATASTORE, Set(MigrationPending)],
    },
    &Handler {
        name: "track-upgrade", plan: lock::track_upgrade, sets: None,
        guard: &[LEADER, DATASTORE, Permit(TrackUpgrade)],
    },
    &Handler {
        name: "remove-old-controller", plan: legacy::remove_old_controller, sets: None,
        guard: &[LEADER, DATASTORE, Permit(TrackUpgrade)],
    },
    &Handler {
        name: "adopt-cluster", plan: legacy::adopt, sets: None,
        guard: &[LEADER, DATASTORE, CONFIG, KUBECONFIG],
    },
    &Handler {
        name: "record-config", plan: options::record, sets: None,
        guard: &[LEADER, DATASTORE, CONFIG, Permit(Configure)],
    },
    &Handler {
        name: CHOOSE_RELEASE, plan: rollout::choose_release, sets: None,
        guard: &[LEADER, DATASTORE, CONFIG, Permit(ChangeNetwork)],
    },
    &Handler {
        name: "configure-flannel-network", plan: flannel::configure_network, sets: Some(NetworkConfigured),
        guard: &[CANAL, LEADER, DATASTORE, CONFIG, Permit(Configure)],
    },
    // Felix comes first: it goes by whether the pools' tunnels are yet to change.
    &Handler {
        name: "configure-felix", plan: felix::configure, sets: Some(FelixConfigured),
        guard: &[LEADER, DATASTORE, CONFIG, Permit(WriteResources)],
    },
    &Handler {
        name: "configure-pools", plan: pools::configure, sets: Some(PoolsConfigured),
        guard: &[LEADER, DATASTORE, CONFIG, Permit(ChangeNetwork)],
    },
    &Handler {
        name: "deploy-registry-login", plan: registry::deploy, sets: None,
        guard: &[LEADER, DATASTORE, CONFIG, KUBECONFIG],
    },
    &Handler {
        name: "deploy-bgp-passwords", plan: bgp::passwords::deploy, sets: Some(PasswordsDeployed),
        guard: &[LEADER, DATASTORE, CONFIG, Permit(Configure), KUBECONFIG, NOT_CANAL],
    },
    &Handler {
        name: "configure-bgp", plan: bgp::configure, sets: Some(BgpConfigured),
        guard: &[LEADER, DATASTORE, CONFIG, NOT_CANAL, Permit(WriteResources)],
    },
    &Handler {
        name: "deploy-settings", plan: datastore::deploy_settings, sets: Some(SettingsDeployed),
        guard: &[LEADER, DATASTORE, CONFIG, KUBECONFIG, Permit(StartAgents)],
    },
    &Handler {
        name: "deploy-agent", plan: agent::deploy, sets: Some(AgentDeployed),
        guard: &[LEADER, Permit(Configure), Set(SettingsDeployed), AnyOf(&[PoolsConfigured, DatastoreLocked, DatastoreReady])],
    },
    &Handler {
        name: "deploy-policy-controller", plan: controller::deploy, sets: Some(NpcDeployed),
        guard: &[LEADER, Set(SettingsDeployed)],
    },
    &Handler {
        name: "upgrade-complete", plan: lock::complete_upgrade, sets: None,
        guard: &[LEADER, Permit(Unlock), Set(AgentsUp), AnyOf(&[NpcDeployed, NpcInherited])],
    },
    &Handler {
        name: "deploy-typha", plan: typha::deploy, sets: None,
        guard: &[LEADER, Set(AgentDeployed)],
    },
    &Handler {
        name: FETCH_IMAGES, plan: rollout::fetch_images, sets: None,
        guard: &[LEADER, DATASTORE, CONFIG, Permit(FetchImages)],
    },
    &Handler {
        name: ROLL_AGENTS, plan: rollout::roll, sets: None,
        guard: &[LEADER, Set(SettingsDeployed), AnyOf(&[AgentDeployed, UpgradeRecorded]), Permit(RollAgents)],
    },
    &Handler {
        name: "deploy-disruption-budget", plan: controller::deploy_disruption_budget, sets: None,
        guard: &[LEADER, Set(NpcDeployed)],
    },
    &Handler {
        name: DEPLOY_PROBE_NAMESPACE, plan: proof::deploy_namespace, sets: None,
        guard: &[LEADER, Set(NpcDeployed), Permit(Configure)],
    },
    &Handler {
        name: "announce-rollout", plan: rollout::announce, sets: Some(RolloutAnnounced),
        guard: &[LEADER, DATASTORE],
    },
    &Handler {
        name: "announce-datastore", plan: lock::announce, sets: Some(DatastoreAnnounced),
        guard: &[LEADER, DATASTORE],
    },
    &Handler {
        name: "unpack-flanneld", plan: flannel::unpack, sets: Some(FlanneldUnpacked),
        guard: &[CANAL],
    },
    &Handler {
        name: "install-flanneld", plan: flannel::install, sets: None,
        guard: &[CANAL, Set(FlanneldUnpacked), DATASTORE, Permit(Configure)],
    },
    &Handler {
        name: "run-flanneld", plan: flannel::run, sets: Some(FlannelStarted),
        guard: &[CANAL, Set(CredentialsInstalled), CONFIG],
    },
    // Peers come first: a node that becomes a reflector leaves the mesh at once.
    &Handler {
        name: "configure-peers", plan: bgp::configure_peers, sets: Some(PeersConfigured),
        guard: &[DATASTORE, CONFIG, NOT_CANAL, Permit(WriteResources)],
    },
    &Handler {
        name: "configure-node", plan: node::configure, sets: Some(NodeConfigured),
        guard: &[DATASTORE, CONFIG, KUBECONFIG, Permit(StartAgents)],
    },
    &Handler {
        name: "fetch-image", plan: agent::fetch_image, sets: Some(ImagePulled),
        guard: &[DATASTORE, CONFIG, Permit(FetchImages)],
    },
    &Handler {
        name: "run-agent", plan: agent::run, sets: Some(AgentStarted),
        guard: &[Set(NodeConfigured), Set(CredentialsInstalled)],
    },
    &Handler {
        name: "mark-network-available", plan: agent::mark_network_available, sets: None,
        guard: &[NOT_CANAL, Set(AgentStarted), Set(AgentReady)],
    },
    &Handler {
        name: "install-cni", plan: agent::install_cni, sets: Some(CniInstalled),
        guard: &[Set(AgentStarted)],
    },
    &Handler {
        name: "write-cni-file", plan: flannel::write_cni_file, sets: Some(CanalCniConfigured),
        guard: &[CANAL, Set(CredentialsInstalled)],
    },
    &Handler {
        name: "clear-old-rules", plan: dataplane::clear_old_rules, sets: Some(OldRulesCleared),
        guard: &[Set(AgentStarted)],
    },
    &Handler {
        name: "claim-restart", plan: proof::claim_restart, sets: None,
        guard: &[NOT_CANAL, Set(AgentStarted)],
    },
    &Handler {
        name: "repair-cni", plan: proof::repair, sets: Some(CniIntact),
        guard: &[Set(AgentStarted), Set(AgentReady)],
    },
    &Handler {
        name: "free-leaked-addresses", plan: flannel::free_leaked, sets: None,
        guard: &[CANAL, Set(CanalCniConfigured), KUBECONFIG],
    },
    &Handler {
        name: "report", plan: report::publish, sets: None,
        guard: &[DATASTORE],
    },
    &Handler {
        name: "clear-departed", plan: report::clear_departed, sets: None,
        guard: &[LEADER, DATASTORE, Permit(WriteResources)],
    },
    &Handler {
        name: "publish-version", plan: report::publish_version, sets: Some(VersionPublished),
        guard: &[Set(AgentReady)],
    },
    &Handler {
        name: "configure-monitoring", plan: monitoring::configure, sets: Some(MonitoringConfigured),
        guard: &[],
    },
    &Handler {
        name: "configure-nrpe", plan: nrpe::configure, sets: Some(NrpeConfigured),
        guard: &[CANAL, CONFIG],
    },
    &Handler {
        name: "install-calicoctl", plan: datastore::install_calicoctl, sets: Some(CalicoctlInstalled),
        guard: &[],
    },
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flag::Flag;
    use crate::reactive::{Flag as _, FlagKind};

    fn awaited(handler: &Handler) -> Vec<Flag> {
        let flags = |need: &Need<World>| match *need {
            Set(flag) => vec![flag],
            AnyOf(flags) => flags.to_vec(),
            Clear(_) | Permit(_) => Vec::new(),
        };
        handler.guard.iter().flat_map(flags).collect()
    }

    fn is_leaders(handler: &Handler) -> bool {
        let mut needs = handler.guard.iter();
        needs.any(|need| matches!(need, Set(IsLeader)))
    }

    /// The fault that this charm exists to prevent: the leader waiting for something local.
    #[test]
    fn no_leaders_handler_depends_on_its_own_node() {
        for handler in TABLE.iter().filter(|handler| is_leaders(handler)) {
            let is_local = |flag: &Flag| flag.kind() == FlagKind::Unit || *flag == AgentReady;
            let local = awaited(handler).into_iter().find(is_local);
            assert_eq!(local, None, "{}", handler.name);
        }
    }

    #[test]
    fn only_the_leader_sets_or_waits_for_a_leader_flag() {
        for handler in TABLE.iter().filter(|handler| !is_leaders(handler)) {
            let mut flags = awaited(handler).into_iter().chain(handler.sets);
            let leaders = flags.find(|flag| flag.kind() == FlagKind::Leader);
            assert_eq!(leaders, None, "{}", handler.name);
        }
    }
}
