//! Running programs, with errors that say what ran and what it printed.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

/// Ways to run a [`Command`] that treat a non-zero exit as an error.
pub trait Run {
    /// Returns standard output.
    fn read(&mut self) -> Result<String>;
    /// As [`Run::read`], with `input` on standard input.
    fn feed(&mut self, input: &[u8]) -> Result<String>;
    /// Lets the program print to this process's streams.
    fn show(&mut self) -> Result<()>;
}

impl Run for Command {
    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_run(self))?;
        stdout_of(self, output)
    }

    fn feed(&mut self, input: &[u8]) -> Result<String> {
        self.stdin(Stdio::piped());
        self.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| cannot_run(self))?;
        let mut stdin = child.stdin.take().context("no pipe to the child")?;
        let output = thread::scope(|scope| {
            // A program that stops reading says why through its exit status.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output()
        })?;
        stdout_of(self, output)
    }

    fn show(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_run(self))?;
        ensure!(status.success(), "`{}`: {status}", describe(self));
        Ok(())
    }
}

/// The SHA-256 of a file, in hex. Hashing in this unoptimised build would take far longer.
pub(crate) fn sha256(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").arg("-z").arg(file).read()?;
    Ok(line.chars().take_while(char::is_ascii_hexdigit).collect())
}

fn stdout_of(command: &Command, output: Output) -> Result<String> {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{}`: {}: {}",
        describe(command),
        output.status,
        format!("{stdout}{stderr}").trim()
    );
    Ok(stdout.into_owned())
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// The command line, less the `nsenter ... env ...` in front of nearly all of the lab's.
fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter();
    let words = words.chain(command.get_args()).map(OsStr::to_string_lossy);
    let words = words.skip_while(|word| {
        matches!(&**word, "nsenter" | "/usr/bin/env") || word.starts_with('-') || word.contains('=')
    });
    words.collect::<Vec<_>>().join(" ")
}
