//! `cargo xtask test`.

use std::panic::resume_unwind;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::Result;
use calico_standin::{REAL_DIR_VARIABLE, RealDir};
use xtask::Charm;
use xtask::command::Run;
use xtask::components::{Components, RealJuju, check_host};
use xtask::workspace::cargo;

const SCENARIOS: &str = "lab-tests";
const SIMULATION: &str = "simulation";
/// In the name of each test that needs real programs, or archives of earlier charms.
const CONFORMANCE: &str = "conformance";

/// Each charm's archive, with the environment variable that names it.
type Archives = Vec<(String, &'static Path)>;

/// The variants among the scenarios are `#[ignore]`d, as the conformance tests are.
pub fn run(filter: Option<&str>, with_variants: bool) -> Result<()> {
    check_host()?;
    let archives = pack_during(|| {
        println!("{}", Components::get()?);
        match filter {
            Some(_) => Ok(()),
            None => package_tests().arg("--no-run").show(),
        }
    })?;
    let has_real_programs = RealDir::from_environment().is_some();
    let has_real_juju = RealJuju::get()?.is_some();

    if let Some(filter) = filter {
        let mut chosen = scenarios(&archives);
        chosen.args([filter, "--include-ignored"]);
        if has_real_programs || has_real_juju {
            return chosen.show();
        }
        chosen.args(["--skip", CONFORMANCE]).show()?;
        say_that_conformance_was_not_run();
        return Ok(());
    }

    package_tests().show()?;
    // The exhaustive sweeps, which plain `cargo test` leaves out.
    package_tests()
        .args(["--test", "scenarios", "--", "--ignored"])
        .show()?;
    // Optimised, from the libraries that packing has just built.
    cargo()
        .args(["test", "--release", "--package", SIMULATION])
        .args(["--", "--nocapture", "--test-threads=1"])
        .show()?;
    let mut in_the_lab = scenarios(&archives);
    if with_variants {
        in_the_lab.args(["--include-ignored", "--skip", CONFORMANCE]);
    }
    // Some of these need faults and releases that only the stand-ins can play.
    in_the_lab.env_remove(REAL_DIR_VARIABLE).show()?;

    if has_real_juju {
        package_tests()
            .args(["--", "--ignored", "the_real_juju"])
            .show()?;
    }
    if !has_real_programs {
        say_that_conformance_was_not_run();
        return Ok(());
    }
    package_tests()
        .args(["--", "--ignored", CONFORMANCE])
        .show()?;
    // Those of `earlier_charms` need archives too, and are run by name.
    scenarios(&archives)
        .args(["--ignored", CONFORMANCE, "--skip", "earlier_charms"])
        .show()
}

/// Much of the release build waits for one crate at a time, which leaves a core for other work.
fn pack_during(work: impl FnOnce() -> Result<()>) -> Result<Archives> {
    let pack = |charm: Charm| Ok((charm.variable(), charm.archive()?));
    thread::scope(|scope| {
        let packing = scope.spawn(|| Charm::ALL.into_iter().map(pack).collect());
        work()?;
        packing.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// Always the same packages, since another choice changes the dependencies' features and builds them again.
fn package_tests() -> Command {
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--exclude", SCENARIOS]);
    tests.args(["--exclude", SIMULATION]);
    tests
}

fn scenarios(archives: &Archives) -> Command {
    // Starting a lab keeps a core busy, and a scenario then mostly waits.
    let mut tests = cargo();
    tests.args(["test", "--package", SCENARIOS, "--", "--test-threads=3"]);
    tests.envs(archives.iter().cloned());
    tests
}

fn say_that_conformance_was_not_run() {
    println!("The conformance tests were not run: {REAL_DIR_VARIABLE} is not set");
}
