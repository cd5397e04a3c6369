//! Packs the charm and runs the lab.

pub mod command;
pub mod components;
pub mod lab;
pub mod pack;
pub mod workspace;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};

/// Names an archive to deploy in place of the checkout's.
pub const CHARM_VARIABLE: &str = "CALICO_CHARM";

/// The archive that `$CALICO_CHARM` names, or else the checkout's, packed once per process.
pub fn packed_charm() -> Result<&'static Path> {
    static ARCHIVE: OnceLock<Result<PathBuf>> = OnceLock::new();
    let given_or_packed = || match env::var_os(CHARM_VARIABLE) {
        Some(path) => fs::canonicalize(&path)
            .with_context(|| format!("{CHARM_VARIABLE} names {}", path.display())),
        None => pack::pack(),
    };
    let archive = ARCHIVE.get_or_init(given_or_packed).as_deref();
    archive.map_err(|error| anyhow!("{error:#}"))
}
