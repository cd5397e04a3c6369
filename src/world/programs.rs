//! Programs on disk and in resources. They are large, so they are only ever streamed.

use std::io::{ErrorKind, Read};
use std::path::Path;

use super::host::file_failure;
use super::{Executor, World};
use crate::condition::{Reason, Seen};
use crate::host::archive::{self, Checksum, Program, Refusal};

const MODE: u32 = 0o755;

impl World {
    /// `None` when there is no such file.
    pub fn checksum(&self, path: &Path) -> Seen<Option<Checksum>> {
        let file = self.host.open(path);
        let checksum = file.and_then(|file| file.map(archive::checksum).transpose());
        checksum.map_err(file_failure("read", path))
    }

    /// The inner error says what is wrong with the archive.
    pub fn program_in(&self, archive: &Path, name: &str) -> Seen<Result<Program, Refusal>> {
        match archive::find(self.open(archive)?, name, self.architecture()) {
            Err(Refusal::Unread(error)) => Err(file_failure("read", archive)(error)),
            found => Ok(found),
        }
    }

    /// For a file that may be large.
    pub fn open(&self, path: &Path) -> Seen<Box<dyn Read + '_>> {
        let file = self.host.open(path);
        let file = file.and_then(|file| Ok(file.ok_or(ErrorKind::NotFound)?));
        file.map_err(file_failure("read", path))
    }

    fn is_installed(&self, path: &Path, checksum: Option<Checksum>) -> Seen<bool> {
        let has_mode = self.stat(path)?.is_some_and(|stat| stat.mode == MODE);
        Ok(has_mode && self.checksum(path)? == checksum)
    }
}

impl Executor {
    pub(super) fn unpack(&mut self, resource: &str, from: &Path, to: &Path) -> Seen<()> {
        let (world, name) = (&self.world, to.file_name().unwrap_or_default());
        let resource = world.resource_name(resource);
        let program = world.program_in(from, &name.to_string_lossy())?;
        let program =
            program.map_err(|why| Reason::BadResource.with(format!("{resource}: {why}")))?;
        if world.is_installed(to, Some(program.checksum))? {
            return Ok(());
        }
        let write = |contents: &mut dyn Read| world.host.write(to, contents, MODE);
        archive::extract(world.open(from)?, program, write).map_err(file_failure("write", to))
    }

    pub(super) fn copy_program(&mut self, from: &Path, to: &Path) -> Seen<()> {
        let world = &self.world;
        if world.is_installed(to, world.checksum(from)?)? {
            return Ok(());
        }
        let written = world.host.write(to, &mut world.open(from)?, MODE);
        written.map_err(file_failure("write", to))
    }
}
