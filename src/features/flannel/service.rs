//! flanneld as a systemd service, which needs nothing of Juju or the charm's folder.

use serde::{Deserialize, Serialize};

use crate::calico::Release;
use crate::host::Command;
use crate::host::systemd::command_line;
use crate::paths;
use crate::reactive::Digest;
use crate::world::systemd::SystemdUnit;

pub const UNIT: SystemdUnit = SystemdUnit::named("flannel.service");
pub const PROGRAM: &str = "/usr/local/bin/flanneld";
pub const DEVICE: &str = "flannel.1";

/// The earlier charm's unit, and its second copy of etcd's key.
pub const OLD_FILES: [&str; 2] = [OLD_UNIT_FILE, OLD_CREDENTIALS];
pub const OLD_UNIT_FILE: &str = "/lib/systemd/system/flannel.service";
pub const OLD_CREDENTIALS: &str = "/etc/ssl/flannel";

/// Each start leaves here the digest of what it started.
pub const STAMPS: &str = "/run/calico-charm-flannel";

/// What a flanneld says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(String);

impl Version {
    pub fn parse(printed: &str) -> Self {
        let last = printed.split_whitespace().last().unwrap_or("unknown");
        Self(last.trim_start_matches('v').into())
    }

    /// Whether it reads etcd's v2 keyspace. One that gives no number is taken for a recent build.
    pub fn uses_v2(&self) -> bool {
        let number = self.0.split(['-', '+']).next().unwrap_or_default();
        number
            .parse::<Release>()
            .is_ok_and(|version| (version.major, version.minor) < (0, 18))
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// A change in any of this takes a restart. Its digest is stored, so the fields keep their names
/// and order.
#[derive(Clone, Debug, Serialize)]
pub struct Spec {
    /// flanneld's version, and the size of its file.
    pub program: (Version, u64),
    pub interface: String,
    pub endpoints: String,
    pub credentials: Digest,
}

impl Spec {
    pub fn stamp(&self) -> String {
        format!("{STAMPS}/{}", Digest::of(self))
    }

    pub fn unit(&self) -> String {
        let run = Command::new(
            PROGRAM,
            [
                format!("-iface={}", self.interface),
                format!("-etcd-endpoints={}", self.endpoints),
                format!("-etcd-cafile={}", paths::ETCD_CA),
                format!("-etcd-certfile={}", paths::ETCD_CERT),
                format!("-etcd-keyfile={}", paths::ETCD_KEY),
                "-ip-masq".into(),
            ],
        );
        // With `notify` it is active only once it holds a lease and has written its file.
        // flanneld exits with 0 when its lease is deleted, so `on-failure` would leave it down.
        format!(
            "[Unit]\nDescription=Flannel's overlay network for this node\n\
             Wants=network-online.target\nAfter=network-online.target\nStartLimitInterval=0\n\n\
             [Service]\nType=notify\nTimeoutStartSec=60\n\
             ExecStartPre=/bin/rm -rf {STAMPS}\nExecStartPre=/bin/mkdir -p {stamp}\n\
             ExecStart={run}\nRestart=always\nRestartSec=2\nTimeoutStopSec=3\nLimitNOFILE=65536\n\n\
             [Install]\nWantedBy=multi-user.target\n",
            stamp = self.stamp(),
            run = command_line(&run),
        )
    }
}

/// The interface that a unit file names, whoever wrote it.
pub fn interface_in(unit: &str) -> Option<&str> {
    unit.split_whitespace()
        .find_map(|word| word.strip_prefix("-iface="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_tells_the_keyspace() {
        let uses_v2 = |printed| Version::parse(printed).uses_v2();
        assert!(uses_v2("v0.10.0\n") && uses_v2("0.17.0") && uses_v2("v0.11.0-2-g5f3a-dirty\n"));
        assert!(!uses_v2("v0.18.0\n") && !uses_v2("v0.22.1+ck1") && !uses_v2("dev\n"));
    }
}
