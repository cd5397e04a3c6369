//! `cargo xtask`: the project's commands.

mod bench;
mod demo;
mod kept;
mod test;
mod verbs;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Packs the charm, and runs it in a lab: real etcd and Kubernetes, and Juju and Calico or their stand-ins.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Deploy the charm in a lab, and watch it finish a stuck upgrade
    Demo,
    /// Run the tests of every package, and one scenario of each kind in the lab
    Test {
        /// Run only the scenarios whose name contains this, variants included
        filter: Option<String>,
        /// Run the variants of the scenarios too
        #[arg(long)]
        all: bool,
    },
    /// Measure what a settled hook costs
    Bench(bench::Args),
    /// Write both charms' archives to dist/
    Pack,
    /// Generate canal's YAML files from calico's and canal/patch.yaml
    CanalYaml,
    /// Keep a lab up, and drive it with Juju's verbs
    Lab(kept::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { filter, all } => test::run(filter.as_deref(), all),
        Task::Bench(args) => bench::run(&args),
        Task::Pack => pack(),
        Task::CanalYaml => canal_yaml(),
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

fn canal_yaml() -> Result<()> {
    for file in xtask::canal_yaml::write()? {
        println!("{}", file.display());
    }
    Ok(())
}
