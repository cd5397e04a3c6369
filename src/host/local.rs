//! The real machine.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Architecture, Command, Failure, Host, Interface, Stat};

/// The machine that this process runs on.
pub struct LocalHost;

impl LocalHost {
    /// The whole HTTP answer of a Prometheus endpoint, with its headers.
    pub fn scrape(address: SocketAddr) -> io::Result<Vec<u8>> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).map(|_| answer)
    }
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

impl Host for LocalHost {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        optional(fs::read(path))
    }

    fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        let Some(metadata) = optional(fs::metadata(path))? else {
            return Ok(None);
        };
        Ok(Some(Stat {
            size: metadata.len(),
            mode: metadata.permissions().mode() & 0o7777,
            modified: metadata.modified()?.try_into().map_err(io::Error::other)?,
        }))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let entries = optional(fs::read_dir(folder))?.into_iter().flatten();
        let mut names = entries
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        Ok(names)
    }

    fn write(&self, path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let draft = draft_of(path);
        optional(fs::remove_file(&draft))?;
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        file.write_all(contents)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()?;
        drop(file);
        fs::rename(&draft, path)?;
        File::open(folder)?.sync_all()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        optional(fs::remove_file(draft_of(path)))?;
        match optional(fs::symlink_metadata(path))? {
            Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
            Some(_) => fs::remove_file(path),
            None => Ok(()),
        }
    }

    fn run(&self, command: &Command) -> Result<String, Failure> {
        command.spawn()
    }

    fn ask(&self, socket: &Path, question: &str, is_last: fn(&str) -> bool) -> io::Result<String> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(question.as_bytes())?;
        let mut answer = String::new();
        for line in BufReader::new(stream).lines() {
            let line = line?;
            if is_last(&line) {
                return Ok(answer);
            }
            answer.extend([&line, "\n"]);
        }
        Err(ErrorKind::UnexpectedEof.into())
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
        std::thread::sleep(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_contents_and_mode_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/key");
        LocalHost.write(&path, b"old", 0o644).unwrap();
        fs::write(draft_of(&path), "left by a kill").unwrap();
        LocalHost.write(&path, b"new", 0o600).unwrap();
        assert_eq!(LocalHost.read(&path).unwrap().unwrap(), b"new");
        assert_eq!(LocalHost.stat(&path).unwrap().unwrap().mode, 0o600);
        assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 1);
    }

    #[test]
    fn removing_a_link_leaves_what_it_points_at() {
        let folder = tempfile::tempdir().unwrap();
        let (link, kept) = (folder.path().join("link"), folder.path().join("real/file"));
        LocalHost.write(&kept, b"", 0o644).unwrap();
        std::os::unix::fs::symlink("real", &link).unwrap();
        LocalHost.remove(&link).unwrap();
        LocalHost.remove(&link).unwrap();
        assert!(kept.exists() && !link.exists());
    }
}
