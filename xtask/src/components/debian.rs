//! The container runtime, a registry, iptables, BIRD, Prometheus and SSH, from the distribution's packages.
//!
//! They are unpacked, because installing them would start them on the host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::cached;
use crate::command::Run;

const PACKAGES: [&str; 13] = [
    // Version 1.6, which Calico's is a fork of.
    "bird",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "docker-registry",
    "iptables",
    "libip4tc2",
    "libip6tc2",
    "libnetfilter-conntrack3",
    "libnfnetlink0",
    "libnftnl11",
    "prometheus",
    "runc",
];

/// What Juju needs of a machine that it provisions, and of its client's.
const JUJU_PACKAGES: [&str; 10] = [
    "dbus",
    "dbus-daemon",
    "dbus-system-bus-common",
    "libdbus-1-3",
    "libfido2-1",
    "libwrap0",
    "openssh-client",
    "openssh-server",
    "openssh-sftp-server",
    "sudo",
];

/// The `usr` tree of the packages that every machine has.
pub(super) fn usr() -> Result<PathBuf> {
    let dir = cached("debian-packages-with-registry", |dir| {
        // Newer distributions have split it from the prometheus package. Older ones do not know it.
        unpack(dir, &PACKAGES, Some("promtool"))?;
        merge_into_usr(dir, "bin")?;
        ensure!(
            dir.join("usr/bin/promtool").exists(),
            "no package has promtool"
        );
        Ok(())
    })?;
    Ok(dir.join("usr"))
}

/// The `usr` tree of SSH, sudo and D-Bus.
pub(super) fn usr_for_juju() -> Result<PathBuf> {
    let dir = cached("debian-packages-for-juju", |dir| {
        unpack(dir, &JUJU_PACKAGES, None)?;
        merge_into_usr(dir, "bin")?;
        merge_into_usr(dir, "lib")
    })?;
    Ok(dir.join("usr"))
}

/// On a machine this folder is a link into `/usr`.
fn merge_into_usr(dir: &Path, name: &str) -> Result<()> {
    if dir.join(name).exists() {
        let mut copy = Command::new("cp");
        copy.arg("-a")
            .arg(dir.join(name))
            .arg(dir.join("usr"))
            .read()?;
    }
    Ok(())
}

fn unpack(dir: &Path, packages: &[&str], optional: Option<&str>) -> Result<()> {
    ensure!(
        which::which("apt-get").is_ok(),
        "the lab needs apt-get, as on Debian or Ubuntu"
    );
    let downloads = dir.join("apt");
    download(&downloads, packages, optional)?;
    for entry in fs::read_dir(&downloads)? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "deb") {
            let mut unpack = Command::new("dpkg-deb");
            unpack.arg("--extract").arg(file).arg(dir).read()?;
        }
    }
    Ok(fs::remove_dir_all(downloads)?)
}

/// Uses package lists of its own, since the host's may be absent or stale.
fn download(dir: &Path, packages: &[&str], optional: Option<&str>) -> Result<()> {
    fs::create_dir_all(dir.join("lists/partial"))?;
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.current_dir(dir).arg("-qq");
        apt.arg(format!("-oDir::State::Lists={}/lists", dir.display()));
        apt.arg(format!("-oDir::Cache={}", dir.display()));
        apt
    };
    apt().arg("update").read()?;
    apt().arg("download").args(packages).read()?;
    if let Some(package) = optional {
        let _ = apt().args(["download", package]).read();
    }
    Ok(())
}
