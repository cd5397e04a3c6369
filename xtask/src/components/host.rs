//! What the lab needs of the host and cannot bring along.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::Run;

/// Programs, each with the Debian package that has it.
const PROGRAMS: [(&str, &str); 11] = [
    ("bash", "bash"),
    ("find", "findutils"),
    ("gzip", "gzip"),
    ("ip", "iproute2"),
    ("mount", "mount"),
    ("nsenter", "util-linux"),
    ("openssl", "openssl"),
    ("pivot_root", "util-linux"),
    ("sha256sum", "coreutils"),
    ("unshare", "util-linux"),
    ("/usr/lib/systemd/systemd", "systemd"),
];

/// Fails, in one line, on the first thing that the host lacks.
pub fn check_host() -> Result<()> {
    let process = fs::metadata("/proc/self").context("the lab needs Linux, with /proc")?;
    ensure!(
        process.uid() == 0,
        "the lab needs root, to make namespaces and cgroups"
    );
    for (program, package) in PROGRAMS {
        require(program, package)?;
    }
    ensure!(
        Path::new("/bin").is_symlink(),
        "the lab needs a host with a merged /usr, such as Debian 12 or Ubuntu 22.04"
    );
    let openssl = Command::new("openssl").arg("version").read()?;
    ensure!(
        !openssl.starts_with("OpenSSL 1."),
        "the lab needs OpenSSL 3 or later"
    );
    Command::new("unshare")
        .args(["--net", "--mount", "--pid", "--cgroup", "--fork", "true"])
        .read()
        .ok()
        .context("the lab needs to make namespaces; in a container, make it a privileged one")?;
    Ok(())
}

pub(super) fn require(program: &str, package: &str) -> Result<()> {
    ensure!(
        which::which(program).is_ok(),
        "the lab needs {program}: install the package {package}"
    );
    Ok(())
}
