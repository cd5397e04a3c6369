//! BIRD on the lab's router, as the router of a rack.

use anyhow::Result;

use super::{API_ADDRESS, Lab};
use crate::command::Run;

const BIRD: &str = "bird";

impl Lab {
    /// The router takes a session from each machine at its gateway's address, and announces nothing.
    /// `machines` gives the AS number of each.
    pub fn start_bgp(&self, router: u32, machines: &[u32]) -> Result<()> {
        let mut config = format!("router id {API_ADDRESS};\nprotocol device {{}}\n");
        for (machine, number) in self.machines().zip(machines) {
            let address = machine.address();
            config += &format!(
                "protocol bgp {{ local as {router}; neighbor {address} as {number}; \
                 passive; import all; export none; }}\n"
            );
        }
        self.start_bird(BIRD, &config)
    }

    /// What that router answers to a command such as `show route`.
    pub fn ask_bgp(&self, command: &str) -> Result<String> {
        self.ask_bird(BIRD, command)
    }

    /// One of any number of routers, with a configuration of the caller's.
    pub fn start_bird(&self, name: &str, config: &str) -> Result<()> {
        let (file, socket) = (format!("{name}.conf"), format!("{name}.ctl"));
        self.sandbox.write(&file, config)?;
        let bird = self.components.usr.join("sbin/bird");
        self.sandbox
            .spawn(name, &bird, &["-f", "-c", &file, "-s", &socket])
            .map(drop)
    }

    pub fn ask_bird(&self, name: &str, command: &str) -> Result<String> {
        let mut client = self.sandbox.command(self.components.usr.join("sbin/birdc"));
        client.args(["-s", &format!("{name}.ctl"), command]).read()
    }
}
