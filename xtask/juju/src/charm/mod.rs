//! A charm as Juju reads it from an archive.

pub mod actions;
mod archive;
mod metadata;
pub mod options;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Version;
pub use archive::Archive;
pub use metadata::{Endpoint, Metadata, Role};

#[derive(Default)]
pub struct Charm {
    pub metadata: Metadata,
    pub options: options::Options,
    pub actions: BTreeMap<String, actions::Action>,
    /// Ubuntu releases, such as `22.04`.
    bases: Vec<String>,
    pub archive: Archive,
}

#[derive(Default, Deserialize)]
struct Manifest {
    #[serde(default)]
    bases: Vec<Base>,
}

#[derive(Deserialize)]
struct Base {
    name: String,
    channel: String,
}

impl Charm {
    /// Reads an archive, refusing what `juju deploy` refuses.
    pub fn load(path: &Path, version: Version) -> Result<Self> {
        let archive =
            Archive::read(path).with_context(|| format!("cannot read charm {}", path.display()))?;
        let metadata: Metadata = parse(&archive, "metadata.yaml")?
            .context("archive file \"metadata.yaml\" not found")?;
        metadata.check()?;
        ensure!(
            archive.has_code(),
            "invalid charm {:?}: has no hooks nor dispatch file",
            metadata.name
        );

        let manifest: Manifest = parse(&archive, "manifest.yaml")?.unwrap_or_default();
        ensure!(
            version < Version::V4_0 || !manifest.bases.is_empty(),
            "charm manifest not found"
        );
        let ubuntu = manifest.bases.iter().filter(|base| base.name == "ubuntu");
        let bases = ubuntu
            .filter_map(|base| base.channel.split('/').next())
            .map(String::from)
            .collect();

        let options: options::Options = parse(&archive, "config.yaml")?.unwrap_or_default();
        options.check(version)?;
        let actions: BTreeMap<String, actions::Action> =
            parse(&archive, "actions.yaml")?.unwrap_or_default();
        actions
            .keys()
            .try_for_each(|name| actions::check_name(name))?;
        Ok(Self {
            metadata,
            options,
            actions,
            bases,
            archive,
        })
    }

    /// What Juju calls format v1.
    pub fn has_old_format(&self) -> bool {
        self.metadata.series.is_some() || self.bases.is_empty()
    }

    pub fn newest_base(&self) -> Option<String> {
        self.bases.iter().max().cloned()
    }

    /// A file that is given for one of its resources.
    pub fn read_resource(&self, name: &str, file: &Path) -> Result<Vec<u8>> {
        let declared = self.metadata.resources.get(name);
        let declared = declared.with_context(|| format!("unrecognized resource {name:?}"))?;
        let wanted = Path::new(&declared.filename).extension();
        ensure!(
            wanted.is_none() || wanted == file.extension(),
            "incorrect extension on resource upload {file:?}"
        );
        fs::read(file).with_context(|| format!("cannot read {}", file.display()))
    }

    /// A charm from before manifests names no base, and is let onto any.
    pub fn check_base(&self, base: &str) -> Result<()> {
        ensure!(
            self.bases.is_empty() || self.bases.iter().any(|listed| listed == base),
            "base \"ubuntu@{base}\" not supported by charm, the charm supported bases are: {}",
            self.bases.join(", ")
        );
        Ok(())
    }
}

fn parse<T: DeserializeOwned>(archive: &Archive, name: &str) -> Result<Option<T>> {
    let Some(text) = archive.file(name) else {
        return Ok(None);
    };
    serde_yaml::from_slice(text).with_context(|| format!("invalid {name}"))
}
