//! A Juju under test. It has a subordinate with this charm's endpoints, related to etcd and to two
//! principals of one unit each.

use calico_charm::juju::{Juju, RelationId, UnitName};

pub const APPLICATION: &str = "calico";
/// Numbers of the subordinate's units. The first is beside the control plane.
pub const LEADER: u32 = 0;
pub const FOLLOWER: u32 = 1;

pub fn unit(number: u32) -> UnitName {
    format!("{APPLICATION}/{number}").parse().unwrap()
}

/// Hooks in the order that they ran, each with its unit.
pub struct Hooks(pub Vec<(u32, String)>);

impl Hooks {
    /// As `install`, or `cni-joined worker/0`.
    pub fn describe(hook: &str, remote_unit: &str) -> String {
        let text = format!("{} {remote_unit}", hook.replace("-relation", ""));
        text.trim_end().into()
    }

    pub fn of(&self, unit: u32) -> Vec<&str> {
        let own = self.0.iter().filter(|(on, _)| *on == unit);
        own.map(|(_, hook)| hook.as_str()).collect()
    }
}

pub trait Subject {
    fn major(&self) -> u32;
    /// Waits until no hook is due, and gives those that have run since the last call.
    fn settle(&self) -> Hooks;
    /// Lets `ask` use the hook tools of a unit. What it has written is committed on return.
    fn in_context(&self, unit: u32, ask: &mut dyn FnMut(&dyn Juju));
    fn principal_of(&self, unit: u32) -> UnitName;

    /// `None` unsets it.
    fn set_option(&self, name: &str, value: Option<&str>);
    fn attach_empty(&self, resource: &str);
    /// Gives the URI of a secret with the one key `password`.
    fn add_secret(&self, password: &str) -> String;
    fn grant_secret(&self, uri: &str);
    fn update_secret(&self, uri: &str, password: &str);

    /// Gives the number of the subordinate that comes with it.
    fn add_worker(&self) -> u32;
    /// The worker beside this unit.
    fn remove_worker(&self, unit: u32, by_force: bool);
    fn remove_application(&self);
    /// The folder of a unit's agent, on the machine of the unit `on`.
    fn has_agent_folder(&self, on: u32, unit: &UnitName) -> bool;
}

impl dyn Subject + '_ {
    pub fn ask<T>(&self, unit: u32, mut ask: impl FnMut(&dyn Juju) -> T) -> T {
        let mut answer = None;
        self.in_context(unit, &mut |tools| answer = Some(ask(tools)));
        answer.unwrap()
    }

    /// What a follower runs for a refresh or a new resource.
    pub fn upgrade_hooks(&self) -> &[&str] {
        let all = &["upgrade-charm", "config-changed", "leader-settings-changed"];
        &all[..if self.major() < 4 { 3 } else { 2 }]
    }

    pub fn peer_relation(&self) -> RelationId {
        let ids = self.ask(LEADER, |tools| tools.relation_ids("peers"));
        ids.unwrap().pop().unwrap()
    }
}
