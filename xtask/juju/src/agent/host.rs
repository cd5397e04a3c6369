//! What Juju keeps on a machine. Paths are relative to the machine's root.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::server::Server;
use crate::{Machine, MachineId, Version, tools, wire};

const TOOLS: &str = "var/lib/juju/tools";
const CLIENT: &str = "jujuc";

pub struct Host {
    pub id: MachineId,
    pub machine: Arc<dyn Machine>,
    pub base: String,
    /// The machine lock: hooks, actions and commands of all its units run one at a time.
    pub lock: Arc<Mutex<()>>,
    pub server: Option<Server>,
    pub address_changes: usize,
}

impl Host {
    pub fn ingress_address(&self, endpoint: &str) -> Option<IpAddr> {
        let interfaces = self.machine.interfaces(endpoint);
        interfaces
            .iter()
            .flat_map(|interface| &interface.addresses)
            .next()
            .map(|address| address.addr())
    }
}

pub fn unit_tag(unit: &str) -> String {
    format!("unit-{}", unit.replace('/', "-"))
}

pub fn agent_dir(unit: &str) -> PathBuf {
    Path::new("var/lib/juju/agents").join(unit_tag(unit))
}

pub fn charm_dir(unit: &str) -> PathBuf {
    agent_dir(unit).join("charm")
}

pub fn tools_dir(unit: &str) -> PathBuf {
    Path::new(TOOLS).join(unit_tag(unit))
}

pub fn socket_path() -> PathBuf {
    Path::new(TOOLS).join(wire::SOCKET_NAME)
}

/// Copies the client executable onto a machine, and links it as `juju-exec` or `juju-run`.
pub fn install_client(root: &Path, client: &Path, version: Version) -> io::Result<()> {
    let installed = Path::new(TOOLS).join(CLIENT);
    fs::create_dir_all(root.join(TOOLS))?;
    replace_file(&root.join(&installed), &fs::read(client)?, 0o755)?;
    let bin = root.join("usr/bin");
    fs::create_dir_all(&bin)?;
    // A machine that served another model may have the other version's name.
    Version::ALL
        .iter()
        .try_for_each(|any| remove(&bin.join(any.exec_program())))?;
    symlink(
        Path::new("../..").join(installed),
        bin.join(version.exec_program()),
    )
}

/// Gives a new unit an empty directory, and a link for each hook tool of this version.
pub fn install_unit(root: &Path, unit: &str, version: Version) -> io::Result<()> {
    remove_unit(root, unit)?;
    fs::create_dir_all(root.join(charm_dir(unit)))?;
    let dir = root.join(tools_dir(unit));
    fs::create_dir_all(&dir)?;
    tools::names(version).try_for_each(|tool| symlink(Path::new("..").join(CLIENT), dir.join(tool)))
}

pub fn remove_unit(root: &Path, unit: &str) -> io::Result<()> {
    remove(&root.join(agent_dir(unit)))?;
    remove(&root.join(tools_dir(unit)))
}

/// Removes whatever is at `path`, if anything is.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Unlinks and creates anew, as Juju does: safe for a running program, but not atomic.
pub fn replace_file(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    remove(path)?;
    let mut file = File::create(path)?;
    file.lock()?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    drop(file);
    // A child that any thread forked meanwhile holds the file open for writing until it execs, and
    // running the file fails with `ETXTBSY` until then. The child holds the lock as long.
    File::open(path)?.lock_shared()
}
