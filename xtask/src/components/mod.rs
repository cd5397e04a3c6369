//! Everything that a lab is made of: found on the host, downloaded once, or built.

mod debian;
mod host;
mod juju;
mod servers;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{env, fmt};

use anyhow::{Context, Result};

use crate::workspace;
pub use host::check_host;
pub use juju::{JUJU_DIR_VARIABLE, RealJuju};
pub use servers::Suite;
pub(crate) use servers::go_architecture;

/// Where the programs of a lab are.
pub struct Components {
    pub etcd: Suite,
    pub kubernetes: Suite,
    /// A tree that a machine lays over the host's `/usr`: containerd, runc, busybox, CNI plugins,
    /// BIRD and Prometheus.
    pub usr: PathBuf,
    /// The hook tools of the Juju stand-in.
    pub juju_client: PathBuf,
    pub real_juju: Option<&'static RealJuju>,
    pub calico: calico_standin::Programs,
}

impl Components {
    /// Checks the host, then fetches and builds what is missing, once per process.
    pub fn get() -> Result<&'static Self> {
        static COMPONENTS: OnceLock<Components> = OnceLock::new();
        static GATHERING: Mutex<()> = Mutex::new(());
        let _turn = GATHERING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(components) = COMPONENTS.get() {
            return Ok(components);
        }
        let components = Self::gather()?;
        Ok(COMPONENTS.get_or_init(|| components))
    }

    fn gather() -> Result<Self> {
        check_host()?;
        Ok(Self {
            etcd: servers::etcd()?,
            kubernetes: servers::kubernetes()?,
            usr: debian::usr()?,
            juju_client: workspace::build_static_example("juju-standin", "jujuc", "dev")?,
            real_juju: RealJuju::get()?,
            calico: calico_standin::Programs::new(workspace::build_static_example(
                "calico-standin",
                calico_standin::EXAMPLE,
                "dev",
            )?),
        })
    }
}

impl fmt::Display for Components {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "etcd:       {}", self.etcd.origin)?;
        writeln!(f, "Kubernetes: {}", self.kubernetes.origin)?;
        match self.real_juju {
            Some(juju) => writeln!(f, "Juju:       real {}", juju.release)?,
            None => writeln!(f, "Juju:       stand-in")?,
        }
        match self.calico.real_programs().join(", ").as_str() {
            "" => write!(f, "Calico:     stand-ins"),
            real => write!(f, "Calico:     real {real}; stand-ins for the rest"),
        }
    }
}

/// A folder of the user's cache, created if need be.
pub fn cache_dir(name: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME, so that the lab has a cache")?;
    let dir = cache.join("calico-charm").join(name);
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// The cached folder `name`, made by `fill` unless an earlier run got to the end of that.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    cached_in(&cache_dir("components")?, name, fill)
}

fn cached_in(cache: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let lock = File::open(cache)?;
    lock.lock()?;
    let dir = cache.join(name);
    let complete = dir.join(".complete");
    if !complete.exists() {
        eprintln!("Fetching {name} into {}", cache.display());
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir(&dir)?;
        fill(&dir).with_context(|| format!("cannot fetch {name}"))?;
        File::create(complete)?;
    }
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn only_a_finished_download_is_reused() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let interrupted = cached_in(cache.path(), "tool", |dir| {
            fs::write(dir.join("half"), "")?;
            bail!("connection lost")
        });
        assert!(interrupted.is_err());

        cached_in(cache.path(), "tool", |dir| {
            Ok(fs::write(dir.join("whole"), "")?)
        })?;
        let dir = cached_in(cache.path(), "tool", |_| bail!("fetched twice"))?;
        assert!(dir.join("whole").exists());
        assert!(!dir.join("half").exists());
        Ok(())
    }
}
