//! This machine: its files, addresses, programs and clock.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Effect, Until, World};
use crate::cache::Cache;
use crate::condition::{Condition, Reason, Seen};
use crate::deadline::Timeout;
use crate::host::{Answer, Architecture, Command, Failure, Interface, Ping, ReadOnly, Stat};
use crate::reactive::Digest;

/// Devices that hold pods' or services' addresses, which are not the machine's own.
const OVERLAY_DEVICES: [&str; 9] = [
    "cali",
    "tunl",
    "vxlan.calico",
    "vxlan-v6.calico",
    "wireguard.cali",
    "wg-v6.cali",
    "flannel",
    "cni",
    "kube-ipvs",
];

pub fn is_overlay(device: &str) -> bool {
    OVERLAY_DEVICES
        .iter()
        .any(|prefix| device.starts_with(prefix))
}

pub(super) fn file_failure(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Condition {
    move |error| match Timeout::in_error(&error) {
        Some(Timeout::OutOfTime) => Reason::OutOfTime.with(path.display()),
        _ => Reason::HostFailure.with(format!("cannot {verb} {}: {error}", path.display())),
    }
}

fn failure(what: &str) -> impl FnOnce(io::Error) -> Condition {
    move |error| Reason::HostFailure.with(format!("cannot {what}: {error}"))
}

/// What has been read of the machine since the last effect. Many checks ask about the same few
/// files, and each read is a switch to another thread and back.
#[derive(Default)]
pub(super) struct Reads {
    contents: Cache<PathBuf, Option<Vec<u8>>>,
    stats: Cache<PathBuf, Option<Stat>>,
    interfaces: Cache<(), Vec<Interface>>,
}

impl World {
    pub fn now(&self) -> Timestamp {
        self.host.now()
    }

    /// Negative if the clock has gone back.
    pub fn age_of(&self, then: Timestamp) -> SignedDuration {
        self.now().duration_since(then)
    }

    /// Only for an action or the timer. No hook waits.
    pub fn sleep(&self, time: Duration) {
        self.host.sleep(time);
        self.forget_passing_reads();
    }

    pub fn architecture(&self) -> Architecture {
        self.host.architecture()
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> Seen<Option<Vec<u8>>> {
        let path = path.as_ref();
        let read = || self.host.read(path).map_err(file_failure("read", path));
        self.facts.host.borrow().contents.get(path.into(), read)
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> Seen<Option<String>> {
        let bytes = self.read_file(path)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn stat(&self, path: impl AsRef<Path>) -> Seen<Option<Stat>> {
        let path = path.as_ref();
        let read = || self.host.stat(path).map_err(file_failure("look at", path));
        self.facts.host.borrow().stats.get(path.into(), read)
    }

    pub fn has_file(&self, path: impl AsRef<Path>) -> Seen<bool> {
        Ok(self.stat(path)?.is_some())
    }

    /// The first of these that exists.
    pub fn first_file<'a>(&self, paths: &[&'a str]) -> Seen<Option<&'a str>> {
        let existing = |&path| {
            self.has_file(path)
                .map(|has| has.then_some(path))
                .transpose()
        };
        paths.iter().find_map(existing).transpose()
    }

    pub fn list_files(&self, folder: impl AsRef<Path>) -> Seen<Vec<String>> {
        let folder = folder.as_ref();
        self.host.list(folder).map_err(file_failure("list", folder))
    }

    /// Something that is costly to find out about a file, kept until the file is replaced.
    pub fn about_file<T>(&self, memo: &str, file: &Stat, read: impl FnOnce() -> Seen<T>) -> Seen<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let file = Digest::of(file);
        let refresh = |last: Option<(Digest, T)>| match last {
            Some(last) if last.0 == file => Ok(last),
            _ => Ok((file, read()?)),
        };
        Ok(self.memoized(memo, refresh)?.1)
    }

    /// The write that would make a file so. `None` if it is so already.
    pub fn ensure_file(
        &self,
        path: impl AsRef<Path>,
        contents: impl Into<Vec<u8>>,
        mode: u32,
    ) -> Seen<Option<Effect>> {
        let (path, contents) = (path.as_ref(), contents.into());
        let alike = self
            .stat(path)?
            .is_some_and(|stat| (stat.mode, stat.size) == (mode, contents.len() as u64));
        let in_place = alike && self.read_file(path)?.as_ref() == Some(&contents);
        Ok((!in_place).then(|| Effect::WriteFile {
            path: path.into(),
            contents,
            mode,
        }))
    }

    /// What would remove those of these files that are there.
    pub fn removals(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
    ) -> Seen<Vec<Effect>> {
        let removal = |path: PathBuf| Ok(self.has_file(&path)?.then_some(Effect::RemoveFile(path)));
        let removals = paths.into_iter().map(Into::into).map(removal);
        removals.filter_map(Result::transpose).collect()
    }

    pub fn hostname(&self) -> Seen<String> {
        let name = self
            .host
            .hostname()
            .map_err(failure("read the host name"))?;
        Ok(name.to_lowercase())
    }

    /// The machine's own addresses.
    pub fn interfaces(&self) -> Seen<Vec<Interface>> {
        let mut interfaces = self.all_interfaces()?;
        interfaces.retain(|interface| !is_overlay(&interface.name));
        Ok(interfaces)
    }

    /// With those of the tunnels.
    pub fn all_interfaces(&self) -> Seen<Vec<Interface>> {
        let read = || {
            self.host
                .interfaces()
                .map_err(failure("list network interfaces"))
        };
        self.facts.host.borrow().interfaces.get((), read)
    }

    /// Gives what the program printed, or how it failed. The outer error is a want of time.
    /// The answer is kept until the charm runs a command.
    pub fn query(&self, query: &ReadOnly) -> Seen<Result<String, Failure>> {
        let (printed, command) = (
            self.cached(Until::CommandRuns, |_| Ok(Cache::default()))?,
            query.command(),
        );
        printed.get(command.to_string(), || self.run(command))
    }

    pub(super) fn run(&self, command: &Command) -> Seen<Result<String, Failure>> {
        match self.host.run(command) {
            Err(failure) if failure.timeout == Some(Timeout::OutOfTime) => {
                Err(Reason::OutOfTime.with(failure.program))
            }
            ending => Ok(ending),
        }
    }

    /// BIRD's answer to `show WHAT` on this control socket. `None` if none listens there.
    pub fn bird_shows(&self, socket: &str, what: &str) -> Seen<Option<String>> {
        // An answer ends with the code for success, or with one of BIRD's error codes.
        let is_last = |line: &str| line.starts_with("0000") || line.starts_with(['8', '9']);
        let answer = self
            .host
            .ask(Path::new(socket), &format!("show {what}\n"), is_last);
        match answer.as_ref().err().and_then(Timeout::in_error) {
            Some(Timeout::OutOfTime) => Err(Reason::OutOfTime.with("BIRD")),
            Some(silence) => {
                Err(Reason::BgpDown.with(format!("BIRD hangs: {silence} at {socket}")))
            }
            None => Ok(answer.ok()),
        }
    }

    pub fn http_get(&self, address: SocketAddr, path: &str) -> io::Result<Vec<u8>> {
        self.host.http_get(address, path)
    }

    /// Sends pings of one family all at once, from this machine or from its pod with this address.
    pub fn ping(&self, pod: Option<IpAddr>, pings: &[Ping]) -> Seen<Vec<Answer>> {
        self.host
            .ping(pod, pings)
            .map_err(file_failure("send", "pings".as_ref()))
    }

    /// The binary in the charm's folder, also when it is the timer's copy that runs.
    pub fn charm_program(&self) -> Seen<PathBuf> {
        let running = self.host.own_program();
        let running = running.map_err(failure("find the charm's binary"))?;
        let is_copy = running == self.files().program();
        self.memoized("program", |last| {
            Ok(last.filter(|_| is_copy).unwrap_or(running))
        })
    }
}
