//! Building the workspace's own programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command::Run;

/// The root of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo, in the root of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // Cargo sets these for the program it runs. Build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds an example as a static executable, which runs in any image, and returns its path.
pub fn build_static_example(package: &str, example: &str, profile: &str) -> Result<PathBuf> {
    let messages = cargo()
        .args(["rustc", "--package", package, "--example", example])
        .args(["--profile", profile])
        .args(["--message-format=json-render-diagnostics", "--"])
        .args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols"])
        .stderr(Stdio::inherit())
        .read()
        .ok()
        .with_context(|| format!("cannot build {example}"))?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo named no executable for {example}"))
}
