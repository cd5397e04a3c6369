//! `calico-upgrade complete`. Like the real tool it checks no precondition, and prints everything,
//! errors too, on stdout.

use std::process::ExitCode;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use pico_args::Arguments;

use crate::etcd::{Etcd, config};
use crate::resources::CLUSTER_INFORMATION;

const WIDTH: usize = 79;
const ATTEMPTS: u32 = 30;

pub fn run(args: &[String]) -> ExitCode {
    let (message, code) = match complete(args) {
        Ok(()) => (
            "Successfully completed the upgrade process.".into(),
            ExitCode::SUCCESS,
        ),
        Err(error) => (format!("{error:#}"), ExitCode::FAILURE),
    };
    println!("{}", wrap(&message));
    code
}

fn complete(args: &[String]) -> Result<()> {
    let mut parser = Arguments::from_vec(args.iter().map(Into::into).collect());
    let subcommand = parser.subcommand()?.unwrap_or_default();
    if subcommand != "complete" {
        bail!("the calico-upgrade stand-in lacks `{subcommand}`");
    }
    let v3_file: Option<String> = parser.opt_value_from_str("--apiconfigv3")?;
    let v1_file: Option<String> = parser.opt_value_from_str("--apiconfigv1")?;
    let prompts = !parser.contains("--no-prompts");
    ensure!(
        parser.finish().is_empty(),
        "Invalid option: calico-upgrade {}",
        args.join(" ")
    );
    let etcd = open(v3_file.as_deref(), v1_file.as_deref())
        .context("Failed to complete the upgrade. Error accessing the Calico API")?;

    println!("You are about to complete the upgrade process to Calico v3 (stand-in).");
    if prompts {
        println!("Type \"yes\" to proceed (any other input cancels):");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(answer.trim().eq_ignore_ascii_case("yes"), "User cancelled.");
    }
    let mut outcome = set_ready(&etcd);
    for _ in 1..ATTEMPTS {
        if outcome.is_err() {
            thread::sleep(Duration::from_secs(1));
            outcome = set_ready(&etcd);
        }
    }
    outcome.context("Failed to complete the upgrade process")
}

/// The v1 configuration has to load, although completing never uses it.
fn open(v3_file: Option<&str>, v1_file: Option<&str>) -> Result<Etcd> {
    let v3 = config::V3.load(v3_file, "/etc/calico/apiconfigv3.cfg");
    let v3 = v3.context("error with apiconfigv3")?;
    let v1 = config::V1.load(v1_file, "/etc/calico/apiconfigv1.cfg");
    v1.context("error with apiconfigv1")?;
    Etcd::new(&v3).context("error with apiconfigv3")
}

fn set_ready(etcd: &Etcd) -> Result<()> {
    let stored = CLUSTER_INFORMATION.get(etcd, "default")?;
    let mut information = stored.unwrap_or_else(|| CLUSTER_INFORMATION.blank("default"));
    information.spec()["datastoreReady"] = true.into();
    information.save(etcd)
}

fn wrap(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_filled_to_the_width_and_no_further() {
        let wrapped = wrap(&"abcd ".repeat(17));
        assert_eq!(Vec::from_iter(wrapped.lines().map(str::len)), [79, 4]);
    }
}
