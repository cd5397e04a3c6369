//! Juju's own programs, and what a controller needs beside them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use juju_standin::Version;

use super::{debian, servers};
use crate::command::Run;

pub const JUJU_DIR_VARIABLE: &str = "JUJU_BIN_DIR";

const PROGRAMS: [&str; 3] = ["juju", "jujuc", "jujud"];
/// Juju 3.6 does not start on 4.2, and conda-forge has no 4.4, which its snap holds.
const MONGODB: &str = "5.0.3";

pub struct RealJuju {
    /// It holds `juju`, `jujuc` and `jujud`.
    pub folder: PathBuf,
    /// Such as `3.6.28`.
    pub release: String,
    pub version: Version,
    /// A tree to lay over a machine's `/usr`: SSH, sudo and D-Bus.
    pub usr: PathBuf,
    /// It holds `bin/mongod`. Juju 4 needs none.
    pub mongodb: Option<PathBuf>,
}

impl RealJuju {
    /// `None` unless [`JUJU_DIR_VARIABLE`] is set. It fetches what is missing, once per process.
    pub fn get() -> Result<Option<&'static Self>> {
        static FOUND: OnceLock<Result<RealJuju>> = OnceLock::new();
        let Some(folder) = env::var_os(JUJU_DIR_VARIABLE).filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        let names = || format!("{JUJU_DIR_VARIABLE} names {}", folder.display());
        let found =
            FOUND.get_or_init(|| Self::in_folder(folder.clone().into()).with_context(names));
        found
            .as_ref()
            .map(Some)
            .map_err(|error| anyhow!("{error:#}"))
    }

    fn in_folder(folder: PathBuf) -> Result<Self> {
        let folder = fs::canonicalize(folder)?;
        for program in PROGRAMS {
            ensure!(folder.join(program).is_file(), "it has no {program}");
        }
        // No part of Juju runs with a route out.
        let mut jujud = Command::new("unshare");
        jujud.arg("--net").arg(folder.join("jujud")).arg("version");
        let release: String = jujud.read()?.split('-').take(1).collect();
        let line = release.rsplit_once('.').map_or(&*release, |(line, _)| line);
        let version = line.parse()?;
        let mongodb = || servers::from_conda_forge("mongodb", MONGODB, &["mongodb"]);
        Ok(Self {
            usr: debian::usr_for_juju()?,
            mongodb: (version < Version::V4_0).then(mongodb).transpose()?,
            folder,
            release,
            version,
        })
    }
}
