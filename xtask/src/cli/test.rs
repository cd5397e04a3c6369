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
/// A test with one of these in its name runs only when it is asked for by that.
const ON_REQUEST: [&str; 3] = ["overlays", "soak", "wireguard_kernel"];

/// Each charm's archive, with the environment variable that names it.
type Archives = Vec<(String, &'static Path)>;

/// The variants among the scenarios are `#[ignore]`d, as the conformance tests are.
pub fn run(filter: Option<&str>, with_variants: bool) -> Result<()> {
    check_host()?;
    let has_real_programs = RealDir::from_environment().is_some();
    let has_real_juju = RealJuju::get()?.is_some();

    if let Some(filter) = filter {
        let mut chosen = scenarios(&side_by_side(pack, get_components)?, filter);
        chosen.args([filter, "--include-ignored"]);
        if has_real_programs || has_real_juju {
            return chosen.show();
        }
        chosen.args(["--skip", CONFORMANCE]).show()?;
        say_that_conformance_was_not_run();
        return Ok(());
    }

    let build_optimised = || {
        let archives = pack()?;
        simulation().arg("--no-run").show()?;
        Ok(archives)
    };
    let archives = side_by_side(build_optimised, || {
        get_components()?;
        package_tests().show()
    })?;

    let mut in_the_lab = scenarios(&archives, "");
    if with_variants {
        in_the_lab.args(["--include-ignored", "--skip", CONFORMANCE]);
    }
    // Some of these need faults and releases that only the stand-ins can play.
    in_the_lab.env_remove(REAL_DIR_VARIABLE);
    side_by_side(sweeps_and_simulation, || in_the_lab.show())?;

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
    scenarios(&archives, "")
        .args(["--ignored", CONFORMANCE, "--skip", "earlier_charms"])
        .show()
}

/// Builds and labs each leave a core idle at times, which the other job then uses.
fn side_by_side<T: Send>(
    first: impl FnOnce() -> Result<T> + Send,
    second: impl FnOnce() -> Result<()>,
) -> Result<T> {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        second()?;
        first.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn get_components() -> Result<()> {
    println!("{}", Components::get()?);
    Ok(())
}

fn pack() -> Result<Archives> {
    let pack = |charm: Charm| Ok((charm.variable(), charm.archive()?));
    Charm::ALL.into_iter().map(pack).collect()
}

/// These run on a simulated clock, so they can give way to the labs, whose deadlines are real.
fn sweeps_and_simulation() -> Result<()> {
    let lowest_priority = ["--config", r#"target."cfg(unix)".runner = "nice -n 19""#];
    package_tests()
        .args(lowest_priority)
        .args(["--test", "scenarios", "--", "--ignored"])
        .show()?;
    simulation()
        .args(lowest_priority)
        .args(["--", "--nocapture", "--test-threads=1"])
        .show()
}

/// Optimised, from the libraries that packing builds.
fn simulation() -> Command {
    let mut tests = cargo();
    tests.args(["test", "--release", "--package", SIMULATION]);
    tests
}

/// Always the same packages, since another choice changes the dependencies' features and builds them again.
fn package_tests() -> Command {
    let mut tests = cargo();
    tests.args(["test", "--workspace", "--exclude", SCENARIOS]);
    tests.args(["--exclude", SIMULATION]);
    tests
}

fn scenarios(archives: &Archives, filter: &str) -> Command {
    // Starting a lab keeps a core busy, and a scenario then mostly waits.
    let mut tests = cargo();
    tests.args(["test", "--package", SCENARIOS, "--", "--test-threads=3"]);
    for name in ON_REQUEST.iter().filter(|name| !filter.contains(*name)) {
        tests.args(["--skip", name]);
    }
    tests.envs(archives.iter().cloned());
    tests
}

fn say_that_conformance_was_not_run() {
    println!("The conformance tests were not run: {REAL_DIR_VARIABLE} is not set");
}
