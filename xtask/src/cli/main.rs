//! `cargo xtask`: the project's commands.

mod bench;
mod demo;
mod kept;
mod verbs;

use std::process::ExitCode;

use anyhow::Result;
use calico_standin::{REAL_DIR_VARIABLE, RealDir};
use clap::Parser;
use xtask::Charm;
use xtask::command::Run;
use xtask::components::{Components, RealJuju};
use xtask::workspace::cargo;

const SCENARIOS: &str = "lab-tests";
const SIMULATION: &str = "simulation";

/// Packs the charm, and runs it in a lab: real etcd and Kubernetes, and Juju and Calico or their stand-ins.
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
    /// Measure what a settled hook costs
    Bench(bench::Args),
    /// Write both charms' archives to dist/
    Pack,
    /// Keep a lab up, and drive it with Juju's verbs
    Lab(kept::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { filter } => test(filter.as_deref()),
        Task::Bench(args) => bench::run(&args),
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
        println!("{}", xtask::pack::for_takeover(&archive).display());
    }
    Ok(())
}

fn test(filter: Option<&str>) -> Result<()> {
    println!("{}", Components::get()?);
    let mut archives = Vec::new();
    for charm in Charm::ALL {
        archives.push((charm.variable(), charm.archive()?));
    }
    let has_real_programs = RealDir::from_environment().is_some();
    let quick_tests = || {
        let mut tests = cargo();
        tests.args(["test", "--workspace", "--exclude", SCENARIOS]);
        tests.args(["--exclude", SIMULATION]);
        tests
    };
    let scenarios = || {
        // Starting a lab keeps a core busy, and a scenario then mostly waits.
        let mut tests = cargo();
        tests.args(["test", "--package", SCENARIOS, "--", "--test-threads=3"]);
        tests.envs(archives.iter().cloned());
        tests
    };
    if let Some(filter) = filter {
        let has_real_juju = RealJuju::get()?.is_some();
        let conformance_too = (has_real_programs || has_real_juju).then_some("--include-ignored");
        return scenarios().arg(filter).args(conformance_too).show();
    }
    quick_tests().show()?;
    // Optimised, from the libraries that packing has just built.
    cargo()
        .args(["test", "--release", "--package", SIMULATION])
        .args(["--", "--nocapture", "--test-threads=1"])
        .show()?;
    // Some of these need faults and releases that only the stand-ins can play.
    scenarios().env_remove(REAL_DIR_VARIABLE).show()?;
    if RealJuju::get()?.is_some() {
        quick_tests()
            .args(["--", "--ignored", "the_real_juju"])
            .show()?;
    }
    if !has_real_programs {
        println!("The conformance tests were not run: {REAL_DIR_VARIABLE} is not set");
        return Ok(());
    }
    let conformance = ["--ignored", "conformance"];
    quick_tests().arg("--").args(conformance).show()?;
    // These need archives too, and are run by name.
    scenarios()
        .args(conformance)
        .args(["--skip", "earlier_charms"])
        .show()
}
