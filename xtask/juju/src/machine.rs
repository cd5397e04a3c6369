//! What the stand-in needs from a machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use ipnet::IpNet;

/// A machine that units can be placed on. Its methods must not call back into the model.
pub trait Machine: Send + Sync {
    /// The machine's `/`, as this process reaches it. Asked anew each time, so a reboot may move it.
    ///
    /// A unix socket bound under `var/lib/juju` here must be reachable from inside the machine.
    fn root(&self) -> PathBuf;

    /// A command that runs `program` on the machine, in `cwd`, with exactly `env` and nothing inherited.
    ///
    /// The caller appends the program's arguments, sets its standard streams, and makes it the leader of a
    /// process group, which it kills to kill a hook.
    fn command(&self, program: &Path, env: &BTreeMap<String, String>, cwd: &Path) -> Command;

    /// The interfaces that `network-get` reports for an endpoint. The first address is the ingress address.
    ///
    /// An empty `endpoint` asks for the machine's own, as `juju status` and `unit-get` show it.
    fn interfaces(&self, endpoint: &str) -> Vec<Interface>;

    /// The machine's `/`, as its own processes name it.
    fn root_inside(&self) -> PathBuf {
        PathBuf::from("/")
    }
}

/// A network interface of a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub mac_address: String,
    /// Each address with the length of its subnet, such as `10.0.0.5/24`.
    pub addresses: Vec<IpNet>,
}

/// A machine that is only a directory: its hooks run as plain processes of this host.
pub struct DirectoryMachine {
    pub root: PathBuf,
    pub interfaces: Vec<Interface>,
}

impl Machine for DirectoryMachine {
    fn root(&self) -> PathBuf {
        self.root.clone()
    }

    fn command(&self, program: &Path, env: &BTreeMap<String, String>, cwd: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(env).current_dir(cwd);
        command
    }

    fn interfaces(&self, _endpoint: &str) -> Vec<Interface> {
        self.interfaces.clone()
    }

    fn root_inside(&self) -> PathBuf {
        self.root.clone()
    }
}
