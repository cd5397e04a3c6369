//! This machine: its files, programs, addresses and clock.

pub mod archive;
mod command;
mod cri;
pub mod fetch;
mod local;
mod ping;
mod read_only;
pub mod routes;
pub mod runtime;
pub mod systemd;
mod worker;

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

pub use command::{Command, Failure};
pub use local::LocalHost;
pub use ping::{Answer, Ping};
pub use read_only::ReadOnly;

/// The largest file that is read whole. Programs and resources are streamed.
const MAX_FILE: u64 = 16 << 20;

pub trait Host {
    /// `None` when there is no such file.
    fn open(&self, path: &Path) -> io::Result<Option<Box<dyn Read + '_>>>;
    /// `None` when there is no such file.
    fn stat(&self, path: &Path) -> io::Result<Option<Stat>>;
    /// The names in a folder, sorted. Empty when there is no such folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Replaces the file in one step, and makes its folder if need be.
    fn write(&self, path: &Path, contents: &mut dyn Read, mode: u32) -> io::Result<()>;
    /// Removes a file, or a folder with all that it holds. Already gone is success.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Gives what the program printed, if it exited with 0.
    fn run(&self, command: &Command) -> Result<String, Failure>;
    /// Sends `question` to a Unix socket, and reads lines up to the one that `is_last` picks.
    fn ask(&self, socket: &Path, question: &str, is_last: fn(&str) -> bool) -> io::Result<String>;
    /// The whole answer to an HTTP request, with its headers.
    fn http_get(&self, address: SocketAddr, path: &str) -> io::Result<Vec<u8>>;
    /// Sends pings of one family all at once, from this machine or from its pod with this address.
    fn ping(&self, pod: Option<IpAddr>, pings: &[Ping]) -> io::Result<Vec<Answer>>;
    fn hostname(&self) -> io::Result<String>;
    fn interfaces(&self) -> io::Result<Vec<Interface>>;
    fn architecture(&self) -> Architecture;
    /// Where the running charm binary is.
    fn own_program(&self) -> io::Result<PathBuf>;
    fn now(&self) -> Timestamp;
    fn sleep(&self, time: Duration);

    /// Says that `run` is about to be asked for this, so that it can go on beside other work.
    fn run_ahead(&self, _: &ReadOnly) {}

    /// `None` when there is no such file.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.open(path)? else {
            return Ok(None);
        };
        let mut contents = Vec::new();
        match file.take(MAX_FILE + 1).read_to_end(&mut contents)? as u64 {
            ..=MAX_FILE => Ok(Some(contents)),
            _ => Err(io::Error::other(format!(
                "it is over {} MiB",
                MAX_FILE >> 20
            ))),
        }
    }
}

/// Enough to notice that a file was replaced, without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Stat {
    pub size: u64,
    pub mode: u32,
    pub modified: Timestamp,
}

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    /// With its host bits: `10.0.0.5/24`.
    pub address: IpNet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// The name of this architecture's variant of a resource.
    pub fn resource(self, base: &str) -> String {
        match self {
            Self::Amd64 => base.into(),
            Self::Arm64 => format!("{base}-{self}"),
        }
    }
}
