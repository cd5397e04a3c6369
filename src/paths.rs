//! Where things are on a unit's machine. Calico's files keep the places that operators know.

use std::path::PathBuf;

use crate::juju::UnitName;

pub const KUBECONFIG: &str = "/root/.kube/config";

pub const ETCD_CA: &str = "/opt/calicoctl/etcd-ca";
pub const ETCD_CERT: &str = "/opt/calicoctl/etcd-cert";
pub const ETCD_KEY: &str = "/opt/calicoctl/etcd-key";

pub const CALICOCTL: &str = "/opt/calicoctl/calicoctl";
pub const CALICOCTL_ENV: &str = "/opt/calicoctl/calicoctl.env";
pub const CALICOCTL_WRAPPER: &str = "/usr/local/bin/calicoctl";

pub const CALICO_UPGRADE_DIR: &str = "/opt/calico-upgrade";

/// Where the reactive charms put the agent's unit. Ours, under `/etc`, takes its place.
pub const OLD_AGENT_UNIT_FILE: &str = "/lib/systemd/system/calico-node.service";
/// Written by calico-node, which from then on goes by the name in it.
pub const CALICO_NODE_NAME: &str = "/var/lib/calico/nodename";

/// Written by Felix. The CNI plugin gives pods this MTU unless its file names another.
pub const CALICO_MTU: &str = "/var/lib/calico/mtu";

pub const CNI_CONFIG_DIR: &str = "/etc/cni/net.d";
pub const CNI_BIN_DIR: &str = "/opt/cni/bin";

/// Juju has a folder here for the machine's agent, and one for each unit's.
pub const JUJU_AGENTS: &str = "/var/lib/juju/agents";
/// In the charm's folder.
pub const CHARM_PROGRAM: &str = "bin/calico-charm";

pub fn charm_folder(unit: &UnitName) -> PathBuf {
    format!("{JUJU_AGENTS}/unit-{}/charm", unit.slug()).into()
}

/// They outlive the unit.
pub fn backups(application: &str) -> PathBuf {
    PathBuf::from("/var/backups/calico-charm").join(application)
}

/// A unit's own files. They are outside the charm's folder, which a refresh rewrites in place.
pub struct UnitFiles(PathBuf);

impl UnitFiles {
    pub fn of(unit: &UnitName) -> Self {
        Self(PathBuf::from("/var/lib/calico-charm").join(unit.slug()))
    }

    pub fn folder(&self) -> PathBuf {
        self.0.clone()
    }

    /// For what the timer needs in order to follow the unit's health while the disk is full.
    pub fn in_memory(&self) -> PathBuf {
        let slug = self.0.file_name().unwrap_or_default().display();
        format!("/run/calico-charm-{slug}").into()
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("flags.json")
    }

    /// Where a store that could not be read is kept for whoever wants to know why.
    pub fn unread_store(&self) -> PathBuf {
        self.0.join("flags.json.unread")
    }

    pub fn alarm(&self) -> PathBuf {
        self.in_memory().join("alarm.json")
    }

    /// The one in memory is current. The one on disk carries the times over a reboot.
    pub fn conditions(&self) -> [PathBuf; 2] {
        [self.in_memory(), self.folder()].map(|folder| folder.join("conditions.json"))
    }

    pub fn last_hook(&self) -> PathBuf {
        self.0.join("last-hook.json")
    }

    pub fn etcd_checkpoint(&self) -> PathBuf {
        self.0.join("datastore.json")
    }

    pub fn last_entry(&self) -> PathBuf {
        self.in_memory().join("last-entry.json")
    }

    pub fn entry_wanted(&self) -> PathBuf {
        self.in_memory().with_added_extension("wanted")
    }

    pub fn evidence(&self) -> PathBuf {
        self.in_memory().join("evidence.json")
    }

    pub fn proxy(&self) -> PathBuf {
        self.0.join("proxy.env")
    }

    /// A folder for the registry's login, while an image is being fetched.
    pub fn login(&self) -> PathBuf {
        self.0.join("registry")
    }

    pub fn program(&self) -> PathBuf {
        self.0.join("calico-charm")
    }
}
