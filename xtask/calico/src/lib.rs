//! Stand-ins for Calico's programs: what goes into each image and resource tarball.
//!
//! The programs are one multi-call executable, the example [`EXAMPLE`] of this package. Link it
//! statically, and hand its path to [`Programs::new`]:
//!
//! ```text
//! cargo rustc -p calico-standin --example calico-standin -- -C target-feature=+crt-static
//! ```
//!
//! Like the programs they stand in for, they expect this of the cluster:
//!
//! - **Pods on the host network can reach the `kubernetes` Service's cluster IP**, on port 443,
//!   and the API server's certificate names that address. Without kube-proxy, a DNAT rule on each
//!   machine does it, as does serving on that address. The installer, the agent and the controllers
//!   all call the API with their service accounts, so missing RBAC shows.
//! - Machines have `/sys/fs/bpf`, and `/sys/fs` and `/run` are shared mounts, or the kubelet cannot
//!   start upstream's DaemonSet.
//! - For the real `calico` plugin only, machines have a default route: its pods find their gateway
//!   by proxy ARP.
//! - Machines have `ip`, `bridge` and `nsenter`, and `loopback`, `portmap` and `bandwidth` in
//!   `/opt/cni/bin`.
//!
//! Images go on top of busybox, with its applets (`ip` among them) linked in `/bin`.
//!
//! The stand-ins leave out policy, NAT, IP-in-IP, WireGuard, BGPPeers, IP reservations, pod
//! annotations, the collection of leaked addresses, Typha, and the controllers for pods and load balancers.
//! The agent writes its Node only to change it, where Calico's saves it whenever a pool changes.
//! The one for `flanneld` builds a real VXLAN device, but writes no iptables rules.

mod real;
mod stamp;

use std::path::{Path, PathBuf};
use std::{fs, io};

pub use real::{REAL_DIR_VARIABLE, RealDir};
pub use stamp::Stamp;

/// The name of the example target that builds the executable.
pub const EXAMPLE: &str = "calico-standin";

/// Where the node image holds the real `calico-node`, if there is one. The stand-in stays in
/// charge and hands it only start-up and tunnel addresses. [`RealDir::node_image`] has no stand-in.
pub const REAL_NODE_PATH: &str = "/usr/libexec/calico-node";

const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const CONTROLLERS_UID: u64 = 999;
/// While this file holds a number, the next `calico-upgrade start` on that machine is killed when
/// it has written so many keys.
pub const START_DIES_AFTER: &str = "/run/calico-upgrade-dies-after";

/// While this file exists, an agent that is starting on that machine gets no further.
pub const AGENT_IS_HELD: &str = "/var/lib/calico/stand-in-is-held";

const UPGRADE_TOOL_VERSION: &str = "v1.0.5";
/// The first minor release of Flannel that uses etcd's v3 API.
const FLANNEL_ON_ETCD_V3: u32 = 18;

/// One member of an image layer or a tarball.
pub struct Entry {
    /// Relative to the root. Parent directories are not listed.
    pub path: String,
    pub mode: u32,
    pub uid: u64,
    pub content: Content,
}

pub enum Content {
    File(Vec<u8>),
    /// A symbolic link to this target.
    Link(String),
}

/// A container image, less its busybox base.
pub struct Image {
    /// The name without registry or tag, such as `calico/node`.
    pub repository: &'static str,
    pub entries: Vec<Entry>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Empty for root.
    pub user: String,
    /// As `NAME=value`.
    pub env: Vec<String>,
}

/// The stand-in executable, and the real programs that take precedence over it.
pub struct Programs {
    standin: PathBuf,
    real_dir: Option<RealDir>,
}

impl Programs {
    /// Uses the executable at `standin` for every program that is not in `$CALICO_BIN_DIR`.
    pub fn new(standin: impl Into<PathBuf>) -> Self {
        Self::with_real_dir(standin, RealDir::from_environment())
    }

    pub fn with_real_dir(standin: impl Into<PathBuf>, real_dir: Option<RealDir>) -> Self {
        let standin = standin.into();
        Self { standin, real_dir }
    }

    /// The stand-ins alone, whatever real programs there are.
    pub fn stand_ins(&self) -> Self {
        Self::with_real_dir(&self.standin, None)
    }

    /// The names of the real programs in use, for the lab to show.
    pub fn real_programs(&self) -> Vec<&'static str> {
        let names = [
            "calico",
            "calico-ipam",
            "calico-node",
            "calico-upgrade",
            "calicoctl",
            "check-status",
            "flanneld",
            "install",
            "kube-controllers",
        ];
        let found = |name: &&str| self.real(name).is_some();
        names.into_iter().filter(found).collect()
    }

    /// The node, cni and kube-controllers images of a release such as `v3.29.3`.
    pub fn images(&self, version: &str) -> io::Result<[Image; 3]> {
        Ok([
            self.node_image(version)?,
            self.cni_image(version)?,
            self.controllers_image(version)?,
        ])
    }

    pub fn node_image(&self, version: &str) -> io::Result<Image> {
        self.agent_image(&Stamp::new(version))
    }

    /// A node image whose agent registers its node and stays live, but never becomes ready.
    pub fn never_ready_node_image(&self, version: &str) -> io::Result<Image> {
        self.agent_image(&Stamp {
            never_ready: true,
            ..Stamp::new(version)
        })
    }

    pub fn cni_image(&self, version: &str) -> io::Result<Image> {
        let paths = [
            "opt/cni/bin/install",
            "opt/cni/bin/calico",
            "opt/cni/bin/calico-ipam",
        ];
        Ok(Image {
            cmd: vec!["/opt/cni/bin/install".into()],
            env: vec![format!("PATH=/opt/cni/bin:{SEARCH_PATH}")],
            ..Image::new("calico/cni", self.programs(&paths, version)?)
        })
    }

    pub fn controllers_image(&self, version: &str) -> io::Result<Image> {
        let paths = ["usr/bin/kube-controllers", "usr/bin/check-status"];
        let mut entries = self.programs(&paths, version)?;
        entries.push(Entry {
            path: "status/status.json".into(),
            mode: 0o644,
            uid: CONTROLLERS_UID,
            content: Content::File(Vec::new()),
        });
        Ok(Image {
            entrypoint: vec!["/usr/bin/kube-controllers".into()],
            user: CONTROLLERS_UID.to_string(),
            ..Image::new("calico/kube-controllers", entries)
        })
    }

    /// The members of the `calico` resource, a gzipped tar.
    pub fn calico_resource(&self, version: &str) -> io::Result<Vec<Entry>> {
        self.programs(&["calicoctl", "calico", "calico-ipam"], version)
    }

    /// The members of the `calico-upgrade` resource, a gzipped tar.
    pub fn upgrade_resource(&self) -> io::Result<Vec<Entry>> {
        self.programs(&["calico-upgrade"], UPGRADE_TOOL_VERSION)
    }

    /// The members of the `flannel` resource, a gzipped tar. A real `flanneld` speaks etcd's v3
    /// API, so it never plays a release that used v2.
    pub fn flannel_resource(&self, version: &str) -> io::Result<Vec<Entry>> {
        let minor = version.split('.').nth(1).and_then(|it| it.parse().ok());
        if minor < Some(FLANNEL_ON_ETCD_V3) {
            let standin = self.stamped(&Stamp::new(version))?;
            return Ok(vec![Entry::executable("flanneld", standin)]);
        }
        self.programs(&["flanneld"], version)
    }

    fn agent_image(&self, stamp: &Stamp) -> io::Result<Image> {
        let mut entries = vec![
            Entry::executable("bin/calico-node", self.stamped(stamp)?),
            Entry {
                path: "bin/start_runit".into(),
                mode: 0o777,
                uid: 0,
                content: Content::Link("calico-node".into()),
            },
        ];
        if let Some(real) = self.real("calico-node") {
            let path = REAL_NODE_PATH.trim_start_matches('/');
            entries.push(Entry::executable(path, read(&real)?));
        }
        Ok(Image {
            cmd: vec!["start_runit".into()],
            ..Image::new("calico/node", entries)
        })
    }

    fn programs(&self, paths: &[&str], version: &str) -> io::Result<Vec<Entry>> {
        let program = |path: &&str| {
            let name = path.rsplit_once('/').map_or(*path, |(_, name)| name);
            let bytes = match self.real(name) {
                Some(real) => read(&real)?,
                None => self.stamped(&Stamp::new(version))?,
            };
            Ok(Entry::executable(path, bytes))
        };
        paths.iter().map(program).collect()
    }

    fn real(&self, name: &str) -> Option<PathBuf> {
        self.real_dir.as_ref()?.require(name).ok()
    }

    fn stamped(&self, stamp: &Stamp) -> io::Result<Vec<u8>> {
        let mut executable = read(&self.standin)?;
        stamp.append_to(&mut executable);
        Ok(executable)
    }
}

impl Entry {
    fn executable(path: &str, bytes: Vec<u8>) -> Self {
        Self {
            path: path.into(),
            mode: 0o755,
            uid: 0,
            content: Content::File(bytes),
        }
    }
}

impl Image {
    fn new(repository: &'static str, entries: Vec<Entry>) -> Self {
        Self {
            repository,
            entries,
            entrypoint: Vec::new(),
            cmd: Vec::new(),
            user: String::new(),
            env: vec![format!("PATH={SEARCH_PATH}")],
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|e| io::Error::new(e.kind(), format!("{}: {e}", path.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_program_replaces_only_its_own_stand_in() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("standin"), "stand-in").unwrap();
        fs::write(dir.path().join("calicoctl"), "real").unwrap();
        let real = RealDir::new(dir.path());
        let programs = Programs::with_real_dir(dir.path().join("standin"), Some(real));
        assert_eq!(programs.real_programs(), ["calicoctl"]);

        for entry in programs.calico_resource("v3.27.4").unwrap() {
            let Content::File(bytes) = entry.content else {
                panic!("{} is not a file", entry.path);
            };
            match entry.path.as_str() {
                "calicoctl" => assert_eq!(bytes, b"real"),
                _ => assert!(bytes.starts_with(b"stand-in") && bytes.ends_with(b"v3.27.4")),
            }
        }
    }
}
