//! The folder of Calico's and Flannel's own files. `docs/conformance.md` says what goes in it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{Content, Entry, Image, read};

pub const REAL_DIR_VARIABLE: &str = "CALICO_BIN_DIR";

/// The node image's file system, less `calico-node` itself.
const NODE_ROOT: &str = "node-root";

#[derive(Clone, Debug)]
pub struct RealDir(PathBuf);

impl RealDir {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn from_environment() -> Option<Self> {
        let path = env::var_os(REAL_DIR_VARIABLE).filter(|path| !path.is_empty());
        path.map(Self::new)
    }

    /// The path of a member, or an error that names it.
    pub fn require(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        if path.exists() {
            return Ok(path);
        }
        let folder = self.0.display();
        let message = format!("{REAL_DIR_VARIABLE} ({folder}) has no {name}");
        Err(io::Error::new(io::ErrorKind::NotFound, message))
    }

    /// Typha has no stand-in.
    pub fn typha_image(&self) -> io::Result<Image> {
        let program = Entry::executable(
            "usr/bin/calico-typha",
            read(&self.require("calico-typha")?)?,
        );
        let mut image = Image::new("calico/typha", vec![program]);
        (image.cmd, image.user) = (vec!["/usr/bin/calico-typha".into()], "999".into());
        Ok(image)
    }

    /// A node image in which Calico's own start script runs Felix, confd and BIRD.
    pub fn node_image(&self) -> io::Result<Image> {
        let agent = read(&self.require("calico-node")?)?;
        let mut entries = Vec::new();
        collect(&self.require(NODE_ROOT)?, "", &mut entries)?;
        entries.push(Entry::executable("bin/calico-node", agent));
        let mut image = Image::new("calico/node", entries);
        image.cmd = vec!["start_runit".into()];
        image.env.push("SVDIR=/etc/service/enabled".into());
        Ok(image)
    }
}

/// Adds the files and links below `folder`, whose own path in the image is `prefix`.
fn collect(folder: &Path, prefix: &str, entries: &mut Vec<Entry>) -> io::Result<()> {
    for member in fs::read_dir(folder)? {
        let member = member?;
        let (source, metadata) = (member.path(), member.metadata()?);
        let path = format!("{prefix}{}", member.file_name().display());
        let content = if metadata.is_dir() {
            collect(&source, &format!("{path}/"), entries)?;
            continue;
        } else if metadata.is_symlink() {
            Content::Link(fs::read_link(source)?.display().to_string())
        } else {
            Content::File(read(&source)?)
        };
        entries.push(Entry {
            path,
            mode: metadata.permissions().mode() & 0o7777,
            uid: 0,
            content,
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_node_image_lacks_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let real = RealDir::new(dir.path());
        let complaint = || real.node_image().err().unwrap().to_string();
        assert!(complaint().ends_with("has no calico-node"));
        fs::write(dir.path().join("calico-node"), "").unwrap();
        assert!(complaint().ends_with("has no node-root"));
    }
}
