//! The flags, and how the engine reads and keeps them.

use crate::calico::readiness::Readiness;
use crate::health::{Condition, Seen};
use crate::reactive::{self, Digest, Kind, Machine, Performed};
use crate::world::{Effect, World};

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
    #[strum(to_string = "cni.kubeconfig.available")] KubeconfigAvailable,
    #[strum(to_string = "calico.datastore.ready")] DatastoreReady,
    #[strum(to_string = "calico.datastore.locked")] DatastoreLocked,
    #[strum(to_string = "calico.migration.pending")] MigrationPending,
    #[strum(to_string = "calico.upgrade.recorded")] UpgradeRecorded,
    /// No takeover from an earlier charm is waiting.
    #[strum(to_string = "calico.cluster.adopted")] Adopted,
    /// On this node.
    #[strum(to_string = "calico.agent.ready")] AgentReady,
    /// On enough nodes to complete an upgrade.
    #[strum(to_string = "calico.agents.up")] AgentsUp,
    /// No options are good enough to deploy a controller by, and an earlier charm's is running.
    #[strum(to_string = "calico.npc.inherited")] NpcInherited,

    #[strum(to_string = "calico.timer.installed")] TimerInstalled,
    #[strum(to_string = "calico.cni.configured")] CniConfigured,
    #[strum(to_string = "calico.etcd-credentials.installed")] CredentialsInstalled,
    #[strum(to_string = "calico.bgp.peers.configured")] PeersConfigured,
    #[strum(to_string = "calico.node.configured")] NodeConfigured,
    #[strum(to_string = "calico.image.pulled")] ImagePulled,
    #[strum(to_string = "calico.agent.started")] AgentStarted,
    #[strum(to_string = "calico.cni.installed")] CniInstalled,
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
    fn kind(self) -> Kind {
        use Flag::*;
        match self {
            Canal | IsLeader | ConfigAvailable | EtcdAvailable | KubeconfigAvailable
            | DatastoreReady | DatastoreLocked | MigrationPending | UpgradeRecorded | Adopted
            | AgentReady | AgentsUp | NpcInherited => Kind::Observed,
            TimerInstalled | CniConfigured | CredentialsInstalled | PeersConfigured
            | NodeConfigured | ImagePulled | AgentStarted | CniInstalled | VersionPublished
            | MonitoringConfigured | CalicoctlInstalled | FlanneldUnpacked | FlannelStarted
            | CanalCniConfigured | NrpeConfigured => Kind::Unit,
            NetworkConfigured | PoolsConfigured | FelixConfigured | PasswordsDeployed
            | BgpConfigured | SettingsDeployed | AgentDeployed | NpcDeployed
            | DatastoreAnnounced | RolloutAnnounced => Kind::Leader,
        }
    }
}

impl Machine for World {
    type Flag = Flag;
    type Effect = Effect;
    type Trouble = Condition;

    /// What cannot be known counts as whichever answer holds handlers back.
    fn observe(&self, flag: Flag) -> bool {
        match flag {
            Flag::Canal => !self.flavor().is_calico(),
            Flag::IsLeader => self.is_leader() == Ok(true),
            Flag::ConfigAvailable => self.config().is_ok(),
            Flag::EtcdAvailable => self.etcd_access().is_ok(),
            Flag::KubeconfigAvailable => self.kubernetes().is_ok(),
            Flag::DatastoreReady => self.readiness() == Ok(Readiness::Ready),
            Flag::DatastoreLocked => self.readiness() == Ok(Readiness::Locked),
            Flag::MigrationPending => self.migration_is_pending() != Ok(false),
            Flag::UpgradeRecorded => self.upgrade_on_record() == Ok(true),
            Flag::Adopted => self.is_adopted() == Ok(true),
            Flag::AgentReady => crate::health::agent_is_ready(self),
            Flag::AgentsUp => self.agents_are_up() == Ok(true),
            Flag::NpcInherited => {
                self.config().is_err()
                    && matches!(self.controller(), Ok(Some(it)) if it.has_available_replica())
            }
            _ => false,
        }
    }

    fn recorded(&self, flag: Flag) -> Option<Digest> {
        match reactive::Flag::kind(flag) {
            Kind::Observed => None,
            Kind::Unit => self.unit_flag(&flag.to_string()),
            Kind::Leader => Some(
                self.leader_data()
                    .ok()?
                    .get(&flag.to_string())?
                    .to_owned()
                    .into(),
            ),
        }
    }

    fn record(&mut self, flag: Flag, inputs: Option<Digest>) {
        match reactive::Flag::kind(flag) {
            Kind::Observed => {}
            Kind::Unit => self.set_unit_flag(&flag.to_string(), inputs),
            Kind::Leader => {
                self.set_leader_data(&flag.to_string(), inputs.as_ref().map(Digest::as_str))
            }
        }
    }

    fn perform(&mut self, effect: &Effect) -> Seen<Performed> {
        self.carry_out(effect)
    }

    /// Only this unit can write its bag, so one that lacks something is on a new relation.
    fn can_be_undone(effect: &Effect) -> bool {
        !matches!(effect, Effect::Publish(..))
    }

    fn may_redo(&self, effects: &[Effect]) -> Seen<()> {
        self.check_repair(effects)
    }

    fn will_redo(&mut self, effects: &[Effect]) {
        self.count_repair(effects);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handlers::TABLE;
    use crate::reactive::Flag as _;

    /// The fault that this charm exists to prevent: the leader waiting for something local.
    #[test]
    fn no_leaders_handler_depends_on_its_own_node() {
        for handler in TABLE
            .iter()
            .filter(|handler| handler.guard.all.contains(&Flag::IsLeader))
        {
            let local = |flag: &&Flag| flag.kind() == Kind::Unit || **flag == Flag::AgentReady;
            assert_eq!(
                handler
                    .guard
                    .all
                    .iter()
                    .chain(handler.guard.any)
                    .find(local),
                None,
                "{}",
                handler.name
            );
        }
    }

    #[test]
    fn only_the_leader_sets_or_waits_for_a_leader_flag() {
        for handler in TABLE
            .iter()
            .filter(|handler| !handler.guard.all.contains(&Flag::IsLeader))
        {
            let mut flags = handler
                .sets
                .iter()
                .chain(handler.guard.all)
                .chain(handler.guard.any);
            assert_eq!(
                flags.find(|flag| flag.kind() == Kind::Leader),
                None,
                "{}",
                handler.name
            );
        }
    }
}
