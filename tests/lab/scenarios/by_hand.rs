//! The archive's program, run by a person: away from the checkout, with no Juju and no lab.

use std::fs::File;
use std::process::{Command, Output};

use anyhow::Result;
use tempfile::TempDir;
use zip::ZipArchive;

fn run(args: &[&str]) -> Result<Output> {
    let dir = TempDir::new()?;
    ZipArchive::new(File::open(xtask::Charm::Calico.archive()?)?)?.extract(&dir)?;
    let mut program = Command::new(dir.path().join("bin/calico-charm"));
    Ok(program.args(args).env_clear().current_dir(&dir).output()?)
}

#[test]
fn the_program_explains_itself() -> Result<()> {
    let version = run(&["--version"])?;
    assert!(version.status.success());
    let version = String::from_utf8(version.stdout)?;
    let numbers = version
        .trim()
        .trim_start_matches("calico-charm ")
        .split('.');
    let numbers: Vec<u32> = numbers.map(str::parse).collect::<Result<_, _>>()?;
    assert_eq!(numbers.len(), 3, "{version}");

    let help = run(&["--help"])?;
    assert!(help.status.success());
    assert!(String::from_utf8(help.stdout)?.contains("Juju"));

    let mistake = run(&["--no-such-option"])?;
    assert_eq!(mistake.status.code(), Some(2));
    assert!(String::from_utf8(mistake.stderr)?.contains("--no-such-option"));
    Ok(())
}
