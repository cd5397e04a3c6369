//! `calico-upgrade`: `dry-run`, `start`, `abort` and `complete`. Like the real tool it prints
//! everything, errors too, on stdout, and the last two check no precondition.
//!
//! It lacks `--ignore-v3-data`, and writes no reports.

mod convert;

use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use calico_standin::START_DIES_AFTER;
use pico_args::Arguments;
use signal_hook::consts::SIGKILL;

use crate::datastore::Datastore;
use crate::etcd::{Etcd, config};
use crate::resources::CLUSTER_INFORMATION;

const WIDTH: usize = 79;
const ATTEMPTS: u32 = 30;
/// For Calico 2's plugins to finish what they began before the pause.
const SETTLING: Duration = Duration::from_secs(15);

const EVERYTHING: &str = "/calico/";
const READY: &str = "/calico/v1/Ready";
const VERSION: &str = "/calico/v1/config/CalicoVersion";

struct Tool {
    v2: Etcd,
    v3: Datastore,
    prompts: bool,
}

pub fn run(args: &[String]) -> ExitCode {
    match dispatch(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[String]) -> Result<()> {
    let mut parser = Arguments::from_vec(args.iter().map(Into::into).collect());
    let subcommand = parser.subcommand()?.unwrap_or_default();
    let act = match subcommand.as_str() {
        "dry-run" => Tool::validate,
        "start" => Tool::start,
        "abort" => Tool::abort,
        "complete" => Tool::complete,
        _ => bail!("the calico-upgrade stand-in lacks `{subcommand}`"),
    };
    let v3_file: Option<String> = parser.opt_value_from_str("--apiconfigv3")?;
    let v1_file: Option<String> = parser.opt_value_from_str("--apiconfigv1")?;
    let prompts = subcommand != "dry-run" && !parser.contains("--no-prompts");
    let reports: Option<String> = match subcommand.as_str() {
        "dry-run" | "start" => parser.opt_value_from_str("--output-dir")?,
        _ => None,
    };
    ensure!(
        parser.finish().is_empty(),
        "Invalid option: calico-upgrade {}",
        args.join(" ")
    );
    let tool = Tool::open(v3_file.as_deref(), v1_file.as_deref(), prompts).with_context(|| {
        format!("Failed to {subcommand} the upgrade. Error accessing the Calico API")
    })?;
    reports.map(fs::create_dir_all).transpose()?;
    act(&tool)
}

impl Tool {
    /// Both configurations have to load, whichever is used.
    fn open(v3_file: Option<&str>, v1_file: Option<&str>, prompts: bool) -> Result<Self> {
        let v3 = config::V3.load(v3_file, "/etc/calico/apiconfigv3.cfg");
        let v3 = v3
            .and_then(|config| Etcd::new(&config))
            .map(Datastore::Etcd);
        let v2 = config::V1.load(v1_file, "/etc/calico/apiconfigv1.cfg");
        let v2 = v2.and_then(|config| Etcd::new(&config));
        Ok(Self {
            v3: v3.context("error with apiconfigv3")?,
            v2: v2.context("error with apiconfigv1")?,
            prompts,
        })
    }

    fn validate(&self) -> Result<()> {
        say("Checking Calico version is suitable for migration (stand-in)");
        self.check()
            .context("Failed to validate v1 to v3 conversion")?;
        say("Successfully validated v1 to v3 conversion.");
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let data = self.v2.read_v2(EVERYTHING)?;
        let version = data
            .get(VERSION)
            .context("unable to determine the Calico API version: no version information found")?;
        ensure!(
            can_migrate(version),
            "unable to migrate data from version '{version}'"
        );
        convert::convert(&data)?;
        ensure!(
            self.v3.list(EVERYTHING)?.is_empty(),
            "The v3 datastore is not clean."
        );
        Ok(())
    }

    fn start(&self) -> Result<()> {
        const FAILED: &str = "Failed to migrate Calico v1 data to v3 format";
        self.validate()?;
        self.confirm("start the migration")?;
        self.pause().context(FAILED)?;
        thread::sleep(SETTLING);
        if let Err(error) = self.copy() {
            // Its failure would only add a note to this one.
            let _ = self.resume();
            return Err(error.context(FAILED));
        }
        say("Successfully migrated Calico v1 data to v3 format.");
        Ok(())
    }

    fn pause(&self) -> Result<()> {
        let flag = self.v2.read_v2(READY)?;
        ensure!(
            flag.get(READY).context("resource does not exist")? == "true",
            "Calico networking already paused do not continue."
        );
        self.v2.set_v2_flag(READY, false, Some(true))
    }

    /// Key by key, with no transaction.
    fn copy(&self) -> Result<()> {
        let limit = fs::read_to_string(START_DIES_AFTER).ok();
        let limit: Option<usize> = limit.map(|text| text.trim().parse()).transpose()?;
        let changes = convert::convert(&self.v2.read_v2(EVERYTHING)?)?;
        for (written, change) in changes.into_iter().enumerate() {
            if limit == Some(written) {
                fs::remove_file(START_DIES_AFTER)?;
                signal_hook::low_level::raise(SIGKILL)?;
            }
            ensure!(
                self.v3.commit(vec![change])?,
                "error storing converted data"
            );
        }
        Ok(())
    }

    fn resume(&self) -> Result<()> {
        persevere(|| self.v2.set_v2_flag(READY, true, None))
    }

    fn abort(&self) -> Result<()> {
        self.confirm("abort the upgrade process")?;
        self.resume().context("Failed to abort the upgrade")?;
        say("Successfully aborted the upgrade process.");
        Ok(())
    }

    fn complete(&self) -> Result<()> {
        self.confirm("complete the upgrade process")?;
        persevere(|| set_ready(&self.v3)).context("Failed to complete the upgrade process")?;
        say("Successfully completed the upgrade process.");
        Ok(())
    }

    fn confirm(&self, what: &str) -> Result<()> {
        say(&format!("You are about to {what} to Calico v3 (stand-in)."));
        if self.prompts {
            say("Type \"yes\" to proceed (any other input cancels):");
            let mut answer = String::new();
            io::stdin().read_line(&mut answer)?;
            ensure!(answer.trim().eq_ignore_ascii_case("yes"), "User cancelled.");
        }
        Ok(())
    }
}

fn can_migrate(version: &str) -> bool {
    let numbers = version.trim_start_matches('v').split(['.', '-']).take(3);
    let numbers = Result::<Vec<u32>, _>::from_iter(numbers.map(str::parse));
    numbers.is_ok_and(|numbers| (vec![2, 6, 5]..vec![3]).contains(&numbers))
}

fn persevere(attempt: impl Fn() -> Result<()>) -> Result<()> {
    for _ in 1..ATTEMPTS {
        if attempt().is_ok() {
            return Ok(());
        }
        thread::sleep(Duration::from_secs(1));
    }
    attempt()
}

fn say(text: &str) {
    println!("{}", wrap(text));
}

fn set_ready(etcd: &Datastore) -> Result<()> {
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
    fn only_the_last_releases_of_calico_2_can_be_migrated() {
        let versions = ["v2.6.4", "v2.6.5", "v2.6.12-1-gab", "v3.0.0", "master"];
        assert_eq!(versions.map(can_migrate), [false, true, true, false, false]);
    }

    #[test]
    fn lines_are_filled_to_the_width_and_no_further() {
        let wrapped = wrap(&"abcd ".repeat(17));
        assert_eq!(Vec::from_iter(wrapped.lines().map(str::len)), [79, 4]);
    }
}
