//! Commands that change nothing.

use std::path::Path;

use super::Command;

/// The one kind of command that a handler or a check can run. Only `host` makes them. Where the caller
/// names the program, it must see that that only reads.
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

    /// Asks a Go program for its version or its usage, which it may print to stderr.
    pub fn about(program: &str, flag: &'static str) -> Self {
        Self(Command::new(program, [flag]).with_stderr())
    }

    pub fn iptables_rules(save_program: &'static str, table: &str) -> Self {
        Self(Command::new(save_program, ["-t", table]))
    }

    /// Of every table that exists.
    pub fn all_iptables_rules(save_program: &'static str) -> Self {
        Self(Command::new(save_program, [""; 0]))
    }

    /// Prints one chain of the filter table, with its policy.
    pub fn iptables_chain(program: &'static str, chain: &str) -> Self {
        Self(Command::new(
            program,
            ["--list-rules", chain, "--wait", "1"],
        ))
    }

    pub fn nftables_tables() -> Self {
        Self(Command::new("nft", ["list", "tables"]))
    }

    /// `family` is `-4` or `-6`.
    pub fn routing_rules(family: &'static str) -> Self {
        Self(Command::new("ip", [family, "rule", "show"]))
    }

    /// Those that `selector` picks, such as `table all`.
    pub fn routes(family: &'static str, selector: &[&str]) -> Self {
        Self(Command::new(
            "ip",
            [&[family, "route", "show"], selector].concat(),
        ))
    }

    /// Every interface, with its addresses and counters.
    pub fn interfaces() -> Self {
        Self(Command::new(
            "ip",
            ["-details", "-statistics", "address", "show"],
        ))
    }

    pub fn ipset_names() -> Self {
        Self(Command::new("ipset", ["list", "-name"]))
    }

    pub fn nftables_table(family: &'static str, name: &'static str) -> Self {
        Self(Command::new("nft", ["list", "table", family, name]))
    }

    /// The last lines of the units that match this pattern.
    pub fn journal(units: &str, lines: usize) -> Self {
        let args = [
            format!("--unit={units}"),
            format!("--lines={lines}"),
            "--output=short-iso".into(),
        ];
        Self(Command::new("journalctl", args))
    }

    /// The end of a file that may be too large to read.
    pub fn tail(path: &Path, bytes: usize) -> Self {
        Self(Command::new(
            "tail",
            [format!("--bytes={bytes}"), path.display().to_string()],
        ))
    }

    /// Prints the way that the kernel would choose, with `dev DEVICE` in it.
    pub fn route_to(address: std::net::IpAddr) -> Self {
        Self(Command::new("ip", ["route", "get", &address.to_string()]))
    }

    /// Prints a line for each socket, which ends in `users:(("NAME",pid=PID,fd=FD))`.
    pub fn tcp_listeners(port: u16) -> Self {
        let flags = ["--no-header", "--listening", "--tcp", "--processes"];
        let filter = format!("sport = :{port}");
        Self(Command::new("ss", flags.into_iter().chain([&*filter])))
    }

    pub fn command(&self) -> &Command {
        &self.0
    }
}
