//! Archives of charms that are a few lines of shell: the neighbours and the subjects of tests.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::components::go_architecture;

/// For these Ubuntu releases, on the host's architecture. Juju 4 deploys no subordinate that lists several.
pub fn manifest(releases: &[&str]) -> Value {
    let architectures = Vec::from_iter(go_architecture());
    let base =
        |release| json!({"name": "ubuntu", "channel": release, "architectures": architectures});
    json!({"bases": Vec::from_iter(releases.iter().map(base))})
}

/// Its files, by name.
#[derive(Clone)]
pub struct SmallCharm(BTreeMap<String, String>);

impl SmallCharm {
    /// `script` is the body of its `dispatch`.
    pub fn new(metadata: &Value, script: &str) -> Self {
        let mut metadata = metadata.clone();
        for field in ["summary", "description"] {
            metadata[field] = "A stand-in".into();
        }
        Self(BTreeMap::new())
            .with("metadata.yaml", metadata)
            .with("manifest.yaml", manifest(&["22.04"]))
            .with("dispatch", format!("#!/bin/sh\n{script}\n"))
    }

    #[must_use]
    pub fn with(mut self, name: &str, content: impl ToString) -> Self {
        self.0.insert(name.into(), content.to_string());
        self
    }

    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut zip = ZipWriter::new(file);
        for (name, content) in &self.0 {
            zip.start_file(name, SimpleFileOptions::default().unix_permissions(0o755))?;
            zip.write_all(content.as_bytes())?;
        }
        zip.finish()?;
        Ok(())
    }
}
