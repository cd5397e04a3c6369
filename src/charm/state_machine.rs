//! The world as the engine sees it: observed flags and permitted work.

use super::repairs;

use crate::calico::Readiness;
use crate::cluster::{self, Obstacle, Operation, Work};
use crate::condition::{Condition, Seen};
use crate::features::{agent, lock};
use crate::flag::Flag;
use crate::flavor::Flavor;
use crate::reactive::{Actor, Digest, Performed, StateMachine};
use crate::words::join;
use crate::world::{Effect, Executor, World};

impl StateMachine for World {
    type Flag = Flag;
    type Work = Work;
    type Effect = Effect;
    type Condition = Condition;

    /// What cannot be known counts as whichever answer holds handlers back.
    fn observe(&self, flag: Flag) -> bool {
        match flag {
            Flag::Canal => self.flavor() == Flavor::Canal,
            Flag::IsLeader => self.is_leader() == Ok(true),
            Flag::ConfigAvailable => self.in_force().is_ok(),
            Flag::EtcdAvailable => matches!(self.etcd_if_involved(), Ok(Some(_))),
            Flag::DatastoreAvailable => cluster::readiness(self).is_ok(),
            Flag::KubeconfigAvailable => self.has_kubeconfig(),
            Flag::DatastoreReady => cluster::readiness(self) == Ok(Readiness::Ready),
            Flag::DatastoreLocked => cluster::readiness(self) == Ok(Readiness::Locked),
            Flag::MigrationPending => Operation::Migration.is_under_way(self) != Ok(false),
            Flag::UpgradeRecorded => Operation::Upgrade.is_under_way(self) == Ok(true),
            Flag::Adopted => Operation::Takeover.is_under_way(self) == Ok(false),
            Flag::AgentReady => agent::is_ready(self),
            Flag::AgentsUp => lock::agents_are_up(self) == Ok(true),
            Flag::NpcInherited => lock::can_do_with_present_controller(self) == Ok(true),
            _ => false,
        }
    }

    fn recorded(&self, flag: Flag) -> Option<Digest> {
        self.flag(flag)
    }

    /// In the names of the flags, which `show-state` lists beside it.
    fn forbids(&self, work: Work) -> Option<String> {
        Some(match work.obstacle(self)? {
            Obstacle::Operation(Operation::Takeover) => Flag::Adopted.to_string(),
            Obstacle::Operation(Operation::Migration) => format!("not {}", Flag::MigrationPending),
            Obstacle::Operation(Operation::Upgrade) => format!("not {}", Flag::UpgradeRecorded),
            Obstacle::Operation(Operation::Rollout) => "the end of the rollout".into(),
            Obstacle::Operation(Operation::Move) => "the end of the move".into(),
            Obstacle::Operation(Operation::Restore) => "the end of the restore".into(),
            Obstacle::TakeoverWithoutUpgrade => {
                join([Flag::Adopted, Flag::UpgradeRecorded], " or ")
            }
            Obstacle::Locked => format!("not {}", Flag::DatastoreLocked),
            Obstacle::NotLocked => Flag::DatastoreLocked.to_string(),
            Obstacle::NoUpgrade => Flag::UpgradeRecorded.to_string(),
        })
    }

    /// Only this unit can write its bag, so one that lacks something is on a new relation.
    fn can_be_undone(effect: &Effect) -> bool {
        !matches!(effect, Effect::Publish(..))
    }

    fn stands_alone(effect: &Effect) -> bool {
        effect.stands_alone()
    }

    fn is_out_of_time(&self) -> bool {
        self.deadline.has_passed()
    }

    fn may_redo(&self, effects: &[Effect]) -> Seen<()> {
        repairs::permit(self, effects)
    }
}

impl Actor<World> for Executor {
    fn machine(&self) -> &World {
        self.world()
    }

    fn record(&mut self, flag: Flag, inputs: Option<Digest>) {
        self.set_flag(flag, inputs);
    }

    fn perform(&mut self, effect: &Effect) -> Seen<Performed> {
        Executor::perform(self, effect)
    }

    fn will_redo(&mut self, effects: &[Effect]) {
        repairs::count(self, effects);
    }
}
