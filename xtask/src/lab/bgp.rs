//! BIRD on the lab's router, as the router of a rack.

use anyhow::Result;

use super::{API_ADDRESS, Lab};
use crate::command::Run;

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
        self.sandbox.write("bird.conf", config)?;
        let (bird, args) = (
            self.components.usr.join("sbin/bird"),
            "-f -c bird.conf -s bird.ctl",
        );
        let args = Vec::from_iter(args.split(' '));
        self.sandbox.spawn("bird", &bird, &args).map(drop)
    }

    /// What BIRD answers to a command such as `show route`.
    pub fn ask_bgp(&self, command: &str) -> Result<String> {
        let mut client = self.sandbox.command(self.components.usr.join("sbin/birdc"));
        client.args(["-s", "bird.ctl", command]).read()
    }
}
