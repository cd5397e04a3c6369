//! Commands that change nothing.

use super::Command;

/// The one kind of command that a handler or a check can run. Only `host` makes them. Two run what
/// their caller names, who must see that it only reads: `version_of` and `Runtime::probe`.
pub struct ReadOnly(pub(super) Command);

impl ReadOnly {
    /// Prints `NAME=VALUE`.
    pub fn unit_property(unit: &str, name: &str) -> Self {
        Self(Command::new(
            "systemctl",
            ["show", "--property", name, unit],
        ))
    }

    pub fn last_log_line(identifier: &str) -> Self {
        let args = ["--identifier", identifier, "--lines=1", "--output=cat"];
        Self(Command::new("journalctl", args))
    }

    /// Asks a Go program, which may print its version to stderr.
    pub fn version_of(program: &str) -> Self {
        Self(Command::new(program, ["-version"]).with_stderr())
    }

    pub fn command(&self) -> &Command {
        &self.0
    }
}
