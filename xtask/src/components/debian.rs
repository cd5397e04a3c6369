//! The container runtime, BIRD and Prometheus, from the distribution's packages.
//!
//! They are unpacked, because installing them would start them on the host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::cached;
use crate::command::Run;

const PACKAGES: [&str; 6] = [
    // Version 1.6, which Calico's is a fork of.
    "bird",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "prometheus",
    "runc",
];

/// The `usr` tree of the packages.
pub(super) fn usr() -> Result<PathBuf> {
    let dir = cached("debian-packages", |dir| {
        ensure!(
            which::which("apt-get").is_ok(),
            "the lab needs apt-get, as on Debian or Ubuntu"
        );
        let downloads = dir.join("apt");
        download(&downloads)?;
        for entry in fs::read_dir(&downloads)? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                let mut unpack = Command::new("dpkg-deb");
                unpack.arg("--extract").arg(file).arg(dir).read()?;
            }
        }
        let unmerged_busybox = dir.join("bin/busybox");
        if unmerged_busybox.exists() {
            fs::rename(unmerged_busybox, dir.join("usr/bin/busybox"))?;
        }
        ensure!(
            dir.join("usr/bin/promtool").exists(),
            "no package has promtool"
        );
        Ok(fs::remove_dir_all(downloads)?)
    })?;
    Ok(dir.join("usr"))
}

/// Uses package lists of its own, since the host's may be absent or stale.
fn download(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir.join("lists/partial"))?;
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.current_dir(dir).arg("-qq");
        apt.arg(format!("-oDir::State::Lists={}/lists", dir.display()));
        apt.arg(format!("-oDir::Cache={}", dir.display()));
        apt
    };
    apt().arg("update").read()?;
    apt().arg("download").args(PACKAGES).read()?;
    // Newer distributions have split it from the prometheus package. Older ones do not know it.
    let _ = apt().args(["download", "promtool"]).read();
    Ok(())
}
