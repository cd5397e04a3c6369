//! `cargo xtask`: the project's commands.

mod demo;
mod kept;
mod verbs;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::Charm;
use xtask::command::Run;
use xtask::components::Components;
use xtask::workspace::cargo;

const SCENARIOS: &str = "lab-tests";

/// Packs the charm, and runs it in a lab: real etcd and Kubernetes, stand-ins for Juju and Calico.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Deploy the charm in a lab, and watch it finish a stuck upgrade
    Demo,
    /// Run every test, the lab's scenarios included
    Test {
        /// Run only the scenarios whose name contains this
        filter: Option<String>,
    },
    /// Write both charms' archives to dist/
    Pack,
    /// Keep a lab up, and drive it with Juju's verbs
    Lab(kept::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { filter } => test(filter.as_deref()),
        Task::Pack => pack(),
        Task::Lab(args) => kept::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn pack() -> Result<()> {
    for archive in xtask::pack::pack_all()? {
        println!("{}", archive.display());
    }
    Ok(())
}

fn test(filter: Option<&str>) -> Result<()> {
    println!("{}", Components::get()?);
    let mut scenarios = cargo();
    for charm in Charm::ALL {
        scenarios.env(charm.variable(), charm.archive()?);
    }
    if filter.is_none() {
        let quick_tests = ["test", "--workspace", "--exclude", SCENARIOS];
        cargo().args(quick_tests).show()?;
    }
    // Starting a lab keeps a core busy, and a scenario then mostly waits.
    scenarios.args(["test", "--package", SCENARIOS, "--", "--test-threads=2"]);
    scenarios.args(filter).show()
}
