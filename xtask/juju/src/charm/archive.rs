//! The files of a `.charm`, and how Juju lays them over a unit's charm directory.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::agent::host;

#[derive(Default)]
pub struct Archive {
    entries: BTreeMap<PathBuf, Entry>,
}

enum Entry {
    Directory,
    File { mode: u32, content: Vec<u8> },
    Symlink(PathBuf),
}

/// Juju sets the execute bit on these files of `hooks/` and on those named for a relation, and on nothing else.
const UNIT_HOOKS: [&str; 11] = [
    "install",
    "start",
    "config-changed",
    "upgrade-charm",
    "stop",
    "remove",
    "update-status",
    "leader-elected",
    "leader-settings-changed",
    "pre-series-upgrade",
    "post-series-upgrade",
];

impl Archive {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut zip = zip::ZipArchive::new(BufReader::new(File::open(path)?))?;
        let mut entries = BTreeMap::new();
        for index in 0..zip.len() {
            let mut file = zip.by_index(index)?;
            let name = PathBuf::from(file.name()?.as_ref());
            ensure!(stays_inside(&name), "path {name:?} leads out of scope");
            let mut content = Vec::new();
            file.read_to_end(&mut content)?;
            let entry = if file.is_dir() {
                Entry::Directory
            } else if file.is_symlink() {
                Entry::Symlink(String::from_utf8(content)?.into())
            } else {
                let mode = file.unix_mode().unwrap_or(0o644) & 0o777;
                Entry::File {
                    mode: if is_hook(&name) { mode | 0o100 } else { mode },
                    content,
                }
            };
            entries.insert(name, entry);
        }
        Ok(Self { entries })
    }

    pub(super) fn file(&self, name: &str) -> Option<&[u8]> {
        match self.entries.get(Path::new(name))? {
            Entry::File { content, .. } => Some(content),
            _ => None,
        }
    }

    pub(super) fn has_code(&self) -> bool {
        let is_code = |name: &PathBuf| {
            name == Path::new("dispatch") || name.parent() == Some(Path::new("hooks"))
        };
        self.entries.keys().any(is_code)
    }

    /// Deletes what only `previous` had, then unpacks on top. Files that the charm made itself survive,
    /// unless they are inside a directory that is deleted.
    pub fn unpack(&self, dir: &Path, previous: Option<&Self>) -> Result<()> {
        let old_names = previous.into_iter().flat_map(|old| old.entries.keys());
        for name in old_names.filter(|name| !self.entries.contains_key(*name)) {
            host::remove(&dir.join(name))?;
        }
        for (name, entry) in &self.entries {
            if let Entry::Symlink(target) = entry {
                ensure!(target.is_relative(), "symlink {name:?} is absolute");
                ensure!(
                    stays_inside(&name.with_file_name(target)),
                    "symlink {name:?} leads out of scope"
                );
            }
            entry
                .write(&dir.join(name))
                .with_context(|| format!("cannot extract {name:?}"))?;
        }
        Ok(())
    }
}

impl Entry {
    fn write(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match self {
            Self::Directory if path.is_dir() => Ok(()),
            Self::Directory => {
                host::remove(path)?;
                fs::create_dir(path)?;
                fs::set_permissions(path, Permissions::from_mode(0o755))
            }
            Self::File { mode, content } => host::replace_file(path, content, *mode),
            Self::Symlink(target) => {
                host::remove(path)?;
                symlink(target, path)
            }
        }
    }
}

fn is_hook(path: &Path) -> bool {
    let name = path.to_str().and_then(|path| path.strip_prefix("hooks/"));
    name.is_some_and(|name| UNIT_HOOKS.contains(&name) || name.contains("-relation-"))
}

fn stays_inside(path: &Path) -> bool {
    let depth = path
        .components()
        .try_fold(0_usize, |depth, component| match component {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            Component::RootDir | Component::Prefix(_) => None,
        });
    depth.is_some()
}
