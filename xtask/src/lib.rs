//! Packs the charm and runs the lab.

pub mod command;
pub mod components;
pub mod lab;
pub mod pack;
pub mod workspace;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};

/// The archive of the checkout's charm, packed once per process.
pub fn packed_charm() -> Result<&'static Path> {
    static ARCHIVE: OnceLock<Result<PathBuf>> = OnceLock::new();
    let archive = ARCHIVE.get_or_init(pack::pack).as_deref();
    archive.map_err(|error| anyhow!("{error:#}"))
}
