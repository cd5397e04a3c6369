//! Commands that change nothing.

use super::Command;

/// A command that only reads. Only `host` can make one, so a handler can run no other.
pub struct Query(pub(super) Command);

impl Query {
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
