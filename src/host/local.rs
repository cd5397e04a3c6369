//! The real machine.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use super::worker::Worker;
use super::{
    Answer, Architecture, Command, Failure, Host, Interface, MAX_FILE, Ping, ReadOnly, Stat, ping,
};
use crate::deadline::{Deadline, PATIENCE};

/// How much of a file is read or written in one go.
const CHUNK: u64 = 256 << 10;
/// BIRD answers from memory.
const SOCKET_PATIENCE: Duration = Duration::from_secs(2);

/// The machine that this process runs on.
pub struct LocalHost {
    worker: Worker,
    ahead: RefCell<Option<(Command, Running)>>,
}

type Running = JoinHandle<Result<String, Failure>>;

impl LocalHost {
    pub fn new(deadline: &Deadline) -> Self {
        Self {
            worker: Worker::new(deadline.clone()),
            ahead: None.into(),
        }
    }

    fn on_disk<T: Send + 'static>(
        &self,
        path: &Path,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.worker.call(path, PATIENCE, call)
    }
}

/// A file that is read a chunk at a time, each under the deadline.
struct Chunks<'a> {
    host: &'a LocalHost,
    path: PathBuf,
    file: Arc<File>,
    chunk: Cursor<Vec<u8>>,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Only the last chunk is short.
        if self.chunk.position() == CHUNK {
            let file = self.file.clone();
            let next = self.host.on_disk(&self.path, move |_| chunk_of(&*file));
            self.chunk = Cursor::new(next?);
        }
        self.chunk.read(buffer)
    }
}

fn chunk_of(source: impl Read) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::new();
    source.take(CHUNK).read_to_end(&mut chunk).map(|_| chunk)
}

fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Where a file is written before it is renamed. With a fixed name, kills leave one stray at most.
fn draft_of(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.draft"))
}

fn folder_of(path: &Path) -> io::Result<&Path> {
    Ok(path.parent().ok_or(ErrorKind::InvalidInput)?)
}

impl Host for LocalHost {
    fn open(&self, path: &Path) -> io::Result<Option<Box<dyn Read + '_>>> {
        let opened = self.on_disk(path, |path| {
            let file = File::open(path)?;
            Ok((chunk_of(&file)?, file))
        });
        Ok(optional(opened)?.map(|(first, file)| {
            Box::new(Chunks {
                host: self,
                path: path.into(),
                file: file.into(),
                chunk: Cursor::new(first),
            }) as _
        }))
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let Some(metadata) = optional(self.on_disk(path, |path| fs::metadata(path)))? else {
            return Ok(None);
        };
        Ok(Some(Stat {
            size: metadata.len(),
            mode: metadata.permissions().mode() & 0o7777,
            modified: metadata.modified()?.try_into().map_err(io::Error::other)?,
        }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.on_disk(folder, |folder| {
            let entries = optional(fs::read_dir(folder))?.into_iter().flatten();
            let mut names = entries
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect::<io::Result<Vec<_>>>()?;
            names.sort();
            Ok(names)
        })
    }

    fn write(&self, path: &Path, contents: &mut dyn Read, mode: u32) -> io::Result<()> {
        let mut file = self.on_disk(path, |path| {
            fs::create_dir_all(folder_of(path)?)?;
            optional(fs::remove_file(draft_of(path)))?;
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o600);
            options.open(draft_of(path))
        })?;
        loop {
            let chunk = chunk_of(&mut *contents)?;
            if chunk.is_empty() {
                break;
            }
            file = self.on_disk(path, move |_| file.write_all(&chunk).map(|()| file))?;
        }
        self.on_disk(path, move |path| {
            file.set_permissions(Permissions::from_mode(mode))?;
            file.sync_all()?;
            drop(file);
            fs::rename(draft_of(path), path)?;
            File::open(folder_of(path)?)?.sync_all()
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.on_disk(path, |path| {
            optional(fs::remove_file(draft_of(path)))?;
            match optional(fs::symlink_metadata(path))? {
                Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
                Some(_) => fs::remove_file(path),
                None => Ok(()),
            }
        })
    }

    fn run(&self, command: &Command) -> Result<String, Failure> {
        // Any other command may change the answer.
        let ahead = self.ahead.take().filter(|(begun, _)| begun == command);
        let answer = ahead.and_then(|(_, running)| running.join().ok());
        answer.unwrap_or_else(|| command.run(&self.worker.deadline))
    }

    fn run_ahead(&self, query: &ReadOnly) {
        let (command, deadline) = (query.command().clone(), self.worker.deadline.clone());
        let running = thread::Builder::new().spawn(move || command.run(&deadline));
        self.ahead.replace(
            running
                .ok()
                .map(|running| (query.command().clone(), running)),
        );
    }

    fn ask(&self, socket: &Path, question: &str, is_last: fn(&str) -> bool) -> io::Result<String> {
        let question = question.to_owned();
        self.worker.call(socket, SOCKET_PATIENCE, move |socket| {
            let mut stream = UnixStream::connect(socket)?;
            stream.write_all(question.as_bytes())?;
            let mut answer = String::new();
            for line in BufReader::new(stream.take(MAX_FILE)).lines() {
                let line = line?;
                if is_last(&line) {
                    return Ok(answer);
                }
                answer.extend([&line, "\n"]);
            }
            Err(ErrorKind::UnexpectedEof.into())
        })
    }

    fn http_get(&self, address: SocketAddr, path: &str) -> io::Result<Vec<u8>> {
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        self.worker
            .call(address.to_string().as_ref(), PATIENCE, move |_| {
                let mut stream = TcpStream::connect_timeout(&address, ping::PATIENCE)?;
                stream.write_all(request.as_bytes())?;
                let mut answer = Vec::new();
                stream.take(MAX_FILE).read_to_end(&mut answer)?;
                Ok(answer)
            })
    }

    fn ping(&self, pod: Option<IpAddr>, pings: &[Ping]) -> io::Result<Vec<Answer>> {
        let pings = pings.to_vec();
        self.worker
            .call("ping".as_ref(), PATIENCE, move |_| ping::send(pod, &pings))
    }

    fn hostname(&self) -> io::Result<String> {
        Ok(fs::read_to_string("/proc/sys/kernel/hostname")?
            .trim()
            .into())
    }

    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let convert = |interface: if_addrs::Interface| {
            let prefix = match &interface.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            };
            let address = IpNet::new(interface.ip(), prefix).ok()?;
            Some(Interface {
                name: interface.name,
                address,
            })
        };
        let all = if_addrs::get_if_addrs()?.into_iter();
        Ok(all
            .filter(|interface| !interface.is_loopback() && !interface.is_link_local())
            .filter_map(convert)
            .collect())
    }

    fn architecture(&self) -> Architecture {
        if cfg!(target_arch = "aarch64") {
            Architecture::Arm64
        } else {
            Architecture::Amd64
        }
    }

    fn own_program(&self) -> io::Result<PathBuf> {
        std::env::current_exe()
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep(&self, time: Duration) {
        thread::sleep(time);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::time::Instant;

    use super::*;
    use crate::deadline::{Phase, Timeout};

    fn host() -> LocalHost {
        LocalHost::new(&Deadline::start())
    }

    #[test]
    fn a_write_replaces_contents_and_mode_and_leaves_nothing_else() {
        let (folder, host) = (tempfile::tempdir().unwrap(), host());
        let path = folder.path().join("new/key");
        host.write(&path, &mut &b"old"[..], 0o644).unwrap();
        fs::write(draft_of(&path), "left by a kill").unwrap();
        host.write(&path, &mut &b"new"[..], 0o600).unwrap();
        assert_eq!(host.read(&path).unwrap().unwrap(), b"new");
        assert_eq!(host.stat(&path).unwrap().unwrap().mode, 0o600);
        assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn a_file_of_several_chunks_is_whole_and_a_huge_one_is_refused() {
        let (folder, host) = (tempfile::tempdir().unwrap(), host());
        let path = folder.path().join("file");
        for size in [0, CHUNK - 1, CHUNK, 2 * CHUNK + 1] {
            let contents = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
            host.write(&path, &mut &contents[..], 0o600).unwrap();
            assert!(host.read(&path).unwrap() == Some(contents), "{size}");
        }
        let endless = host.read("/dev/zero".as_ref()).unwrap_err();
        assert_eq!(endless.to_string(), "it is over 16 MiB");
    }

    #[test]
    fn a_file_or_a_socket_that_hangs_ends_with_the_deadline() {
        let folder = tempfile::tempdir().unwrap();
        let (pipe, socket) = (folder.path().join("pipe"), folder.path().join("socket"));
        duct::cmd!("mkfifo", &pipe).run().unwrap();
        let _never_accepts = UnixListener::bind(&socket).unwrap();
        let hangs: [&dyn Fn(&LocalHost) -> io::Error; 2] =
            [&|host| host.read(&pipe).unwrap_err(), &|host| {
                host.ask(&socket, "?", |_| true).unwrap_err()
            }];
        for hang in hangs {
            let (deadline, began) = (Deadline::start(), Instant::now());
            deadline.allow(Duration::from_millis(2100));
            deadline.enter(Phase::Check);
            let host = LocalHost::new(&deadline);
            assert_eq!(Timeout::in_error(&hang(&host)), Some(Timeout::OutOfTime));
            assert!(began.elapsed() < Duration::from_secs(1));
            deadline.enter(Phase::Report);
            assert!(host.stat(&pipe).unwrap().is_some());
        }
    }

    #[test]
    fn a_query_that_ran_ahead_answers_once_and_not_after_another_command() {
        let (folder, host) = (tempfile::tempdir().unwrap(), host());
        let path = folder.path().join("state");
        let query = ReadOnly(Command::new("cat", [path.to_str().unwrap()]));
        let run_ahead_of_a_change = || {
            fs::write(&path, "old").unwrap();
            host.run_ahead(&query);
            while !host.ahead.borrow().as_ref().unwrap().1.is_finished() {
                thread::yield_now();
            }
            fs::write(&path, "new").unwrap();
        };
        run_ahead_of_a_change();
        assert_eq!(host.run(query.command()).unwrap(), "old");
        assert_eq!(host.run(query.command()).unwrap(), "new");
        run_ahead_of_a_change();
        host.run(&Command::new("true", [""; 0])).unwrap();
        assert_eq!(host.run(query.command()).unwrap(), "new");
    }

    #[test]
    fn removing_a_link_leaves_what_it_points_at() {
        let (folder, host) = (tempfile::tempdir().unwrap(), host());
        let (link, kept) = (folder.path().join("link"), folder.path().join("real/file"));
        host.write(&kept, &mut io::empty(), 0o644).unwrap();
        std::os::unix::fs::symlink("real", &link).unwrap();
        host.remove(&link).unwrap();
        host.remove(&link).unwrap();
        assert!(kept.exists() && !link.exists());
    }
}
