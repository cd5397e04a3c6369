//! What a lab is to consist of.

use std::time::Duration;

use juju_standin::Version;

use crate::Charm;

/// The default is the calico charm, a control plane and a worker, and one etcd unit.
#[derive(Clone, Debug)]
pub struct Config {
    pub charm: Charm,
    /// The name to deploy it under, if not its own.
    pub application: Option<&'static str>,
    pub juju: JujuChoice,
    /// Numbered from 0, in this order.
    pub machines: Vec<MachineSpec>,
    /// How many the relation shows. One server answers for them all.
    pub etcd_units: usize,
    /// How long a silent kubelet's node stays Ready. Below 15 s, healthy nodes flap.
    pub node_grace: Duration,
    /// For [`super::Etcd::clients`]. It slows etcd down.
    pub logs_etcd_requests: bool,
    pub etcd_quota_mib: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            charm: Charm::Calico,
            application: None,
            juju: JujuChoice::Any,
            machines: vec![MachineSpec::control_plane(), MachineSpec::worker()],
            etcd_units: 1,
            node_grace: Duration::from_secs(50),
            logs_etcd_requests: false,
            etcd_quota_mib: 2048,
        }
    }
}

impl Config {
    pub fn for_charm(charm: Charm) -> Self {
        Self {
            charm,
            ..Self::default()
        }
    }

    /// Machine 0 is a control plane, and `count` workers follow.
    pub fn with_workers(count: usize) -> Self {
        let mut machines = vec![MachineSpec::control_plane()];
        machines.resize(1 + count, MachineSpec::worker());
        Self {
            machines,
            ..Self::default()
        }
    }
}

/// The real Juju is that of `JUJU_BIN_DIR`, if it is set.
#[derive(Clone, Copy, Debug)]
pub enum JujuChoice {
    /// The real one, or else the stand-in as 3.6.
    Any,
    /// The real one if it has this version, or else the stand-in.
    Version(Version),
    StandIn(Version),
}

/// Which principal a machine hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::ControlPlane, Self::Worker];

    pub fn application(self) -> &'static str {
        match self {
            Self::ControlPlane => "kubernetes-control-plane",
            Self::Worker => "kubernetes-worker",
        }
    }
}

#[derive(Clone, Debug)]
pub struct MachineSpec {
    pub(super) role: Role,
    pub(super) kubelet: bool,
    pub(super) subnet: u8,
    pub(super) node_name: Option<String>,
}

impl MachineSpec {
    pub fn control_plane() -> Self {
        Self {
            role: Role::ControlPlane,
            ..Self::worker()
        }
    }

    pub fn worker() -> Self {
        Self {
            role: Role::Worker,
            kubelet: true,
            subnet: 0,
            node_name: None,
        }
    }

    /// As control planes were until 2022.
    pub fn without_kubelet(mut self) -> Self {
        self.kubelet = false;
        self
    }

    /// Puts the machine in `10.99.SUBNET.0/24`.
    pub fn on_subnet(mut self, subnet: u8) -> Self {
        self.subnet = subnet;
        self
    }

    /// Registers the node under a name other than the host name, as on AWS.
    pub fn with_node_name(mut self, name: &str) -> Self {
        self.node_name = Some(name.to_owned());
        self
    }
}
