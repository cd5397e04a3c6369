//! What the lab knows of each charm.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};

use crate::pack::{self, Charm};

impl Charm {
    pub const ALL: [Self; 2] = [Self::Calico, Self::Canal];

    /// The release of Calico that it runs unless told otherwise.
    pub const fn default_release(self) -> &'static str {
        match self {
            Self::Calico => "v3.29.3",
            Self::Canal => "v3.10.1",
        }
    }

    /// The environment variable that names an archive to deploy in place of the checkout's.
    pub fn variable(self) -> String {
        format!("{}_CHARM", self.name().to_uppercase())
    }

    /// The archive that [`Charm::variable`] names, or else the checkout's, packed once per process.
    pub fn archive(self) -> Result<&'static Path> {
        static GIVEN: [OnceLock<Result<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
        static PACKED: OnceLock<Result<[PathBuf; 2]>> = OnceLock::new();
        let (index, variable) = (self as usize, self.variable());
        let archive = match env::var_os(&variable) {
            Some(path) => {
                let names = || format!("{variable} names {}", path.display());
                let find = || fs::canonicalize(&path).with_context(names);
                GIVEN[index].get_or_init(find).as_deref()
            }
            None => (PACKED.get_or_init(pack::pack_all).as_ref()).map(|all| all[index].as_path()),
        };
        archive.map_err(|error| anyhow!("{error:#}"))
    }
}

impl FromStr for Charm {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|charm| charm.name() == name);
        found.with_context(|| format!("there is no charm called {name}"))
    }
}
