//! etcd and Kubernetes: from `PATH`, else from conda-forge, else from their makers.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::cached;
use super::host::require;
use crate::command::{Run, sha256};

/// Programs that are released together. They come from one place, so that their versions match.
pub struct Suite {
    programs: BTreeMap<&'static str, PathBuf>,
    /// Where they came from, for people.
    pub origin: String,
}

struct Release {
    name: &'static str,
    version: &'static str,
    programs: &'static [&'static str],
    conda_packages: &'static [&'static str],
    /// Puts the maker's own build of the programs in a folder.
    download: fn(&Release, &Path) -> Result<()>,
}

/// Charmed etcd is 3.4.
const ETCD: Release = Release {
    name: "etcd",
    version: "3.4.16",
    programs: &["etcd", "etcdctl"],
    conda_packages: &["etcd"],
    download: download_etcd,
};

const KUBERNETES: Release = Release {
    name: "kubernetes",
    version: "1.34.3",
    programs: &[
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "kubectl",
        "kubelet",
    ],
    conda_packages: &["kubernetes-server", "kubernetes-node", "kubernetes-client"],
    download: download_kubernetes,
};

pub(super) fn etcd() -> Result<Suite> {
    let suite = ETCD.find()?;
    let etcd = suite.program("etcd")?;
    let version = Command::new(etcd).arg("--version").read()?;
    ensure!(
        version.contains("Version: 3.4.") || version.contains("Version: 3.5."),
        "the lab needs etcd 3.4 or 3.5, for the v2 API: take {} off PATH",
        etcd.display()
    );
    Ok(suite)
}

pub(super) fn kubernetes() -> Result<Suite> {
    KUBERNETES.find()
}

impl Suite {
    pub fn program(&self, name: &str) -> Result<&Path> {
        let path = self.programs.get(name).map(PathBuf::as_path);
        path.with_context(|| format!("{name} is not one of the lab's programs"))
    }
}

impl Release {
    fn find(&self) -> Result<Suite> {
        let Self { name, version, .. } = self;
        if let Ok(suite) = self.suite("from PATH".into(), |program| Ok(which::which(program)?)) {
            return Ok(suite);
        }
        let (source, bin) = match conda() {
            Ok(_) => {
                let prefix = from_conda_forge(name, version, self.conda_packages)?;
                ("conda-forge", prefix.join("bin"))
            }
            Err(_) => {
                let download = |dir: &Path| (self.download)(self, dir);
                (
                    "its makers",
                    cached(&format!("{name}-{version}"), download)?,
                )
            }
        };
        self.suite(format!("{version} from {source}"), |program| {
            let path = bin.join(program);
            ensure!(path.is_file(), "{} is missing", path.display());
            Ok(path)
        })
    }

    fn suite(&self, origin: String, locate: impl Fn(&str) -> Result<PathBuf>) -> Result<Suite> {
        let located = self.programs.iter().map(|name| Ok((*name, locate(name)?)));
        let programs = located.collect::<Result<_>>()?;
        Ok(Suite { programs, origin })
    }
}

fn conda() -> Result<PathBuf> {
    let found = which::which("micromamba").or_else(|_| which::which("conda"));
    found.ok().context("it takes micromamba or conda")
}

/// Returns the folder that holds their `bin` and `lib`.
pub(super) fn from_conda_forge(name: &str, version: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = cached(&format!("{name}-{version}-conda"), |dir| {
        Command::new(conda()?)
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(dir.join("env"))
            .args(packages.iter().map(|name| format!("{name}={version}")))
            .read()
            .map(drop)
    })?;
    Ok(dir.join("env"))
}

fn download_etcd(Release { version, .. }: &Release, dir: &Path) -> Result<()> {
    let base = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
    let name = format!("etcd-v{version}-linux-{}.tar.gz", go_architecture()?);
    let sums = curl(&format!("{base}/SHA256SUMS"))?.read()?;
    let sum = sums.lines().find(|line| line.ends_with(&name));
    let sum = sum.with_context(|| format!("no checksum is published for {name}"))?;
    let archive = dir.join(&name);
    download(&format!("{base}/{name}"), sum, &archive)?;
    Command::new("tar")
        .args(["--extract", "--strip-components=1", "--file", &name])
        .current_dir(dir)
        .read()?;
    Ok(fs::remove_file(archive)?)
}

fn download_kubernetes(release: &Release, dir: &Path) -> Result<()> {
    let (version, architecture) = (release.version, go_architecture()?);
    for program in release.programs {
        let url =
            format!("https://dl.k8s.io/release/v{version}/bin/linux/{architecture}/{program}");
        let file = dir.join(program);
        download(&url, &curl(&format!("{url}.sha256"))?.read()?, &file)?;
        fs::set_permissions(file, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// `checksum_line` begins with the file's SHA-256.
fn download(url: &str, checksum_line: &str, file: &Path) -> Result<()> {
    curl(url)?.arg("--output").arg(file).read()?;
    ensure!(
        checksum_line.starts_with(&sha256(file)?),
        "{url} does not match its published checksum"
    );
    Ok(())
}

fn curl(url: &str) -> Result<Command> {
    require("curl", "curl")?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location"]);
    curl.args(["--retry", "3", url]);
    Ok(curl)
}

/// This host's architecture, as Go and container images name it.
pub(crate) fn go_architecture() -> Result<&'static str> {
    match ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("the lab needs amd64 or arm64, not {other}"),
    }
}
