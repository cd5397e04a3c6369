//! What a running program can learn about itself and its host.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use calico_standin::Stamp;

pub static STAMP: LazyLock<Stamp> = LazyLock::new(|| {
    let stamp = Stamp::of_this_program().ok().flatten();
    stamp.unwrap_or_else(|| Stamp::new("v0.0.0"))
});

/// Whether this program stands in for `major.minor` or a later release.
pub fn is_at_least(major: u32, minor: u32) -> bool {
    let numbers = STAMP.version.trim_start_matches('v').split('.');
    numbers
        .map_while(|n| n.parse::<u32>().ok())
        .ge([major, minor])
}

/// An environment variable. As in Go, an unset one is empty.
pub fn var(name: &str) -> String {
    var_or(name, "")
}

pub fn var_or(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.into())
}

pub fn hostname() -> Result<String> {
    Ok(read("/proc/sys/kernel/hostname")?.trim().to_lowercase())
}

pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("open {path}"))
}

pub fn write(path: &str, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("write {path}"))
}

/// Runs a command for its stdout, and makes its stderr the error.
pub fn output(command: &duct::Expression) -> Result<String> {
    let run = command.stdout_capture().stderr_capture().unchecked().run();
    let run = run.with_context(|| format!("running {command:?}"))?;
    let complaint = String::from_utf8_lossy(&run.stderr);
    ensure!(run.status.success(), "{}", complaint.trim());
    Ok(String::from_utf8_lossy(&run.stdout).into())
}

/// The first process of a container ignores the signals that it has no handler for.
pub fn exit_on_sigterm() -> Result<()> {
    let always = Arc::new(AtomicBool::new(true));
    signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGTERM, 0, always)?;
    Ok(())
}
