//! The archive of a charm that stands in for another.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::Lab;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

pub fn write(lab: &Lab, metadata: &Value, config: &Value, dispatch: &str) -> Result<PathBuf> {
    let name = metadata["name"].as_str().unwrap_or_default();
    let path = lab.path(&format!("stand-in-{name}.charm"));
    let mut zip = ZipWriter::new(File::create(&path)?);
    let base = json!({"name": "ubuntu", "channel": "22.04"});
    for (name, content) in [
        ("metadata.yaml", metadata.to_string()),
        ("config.yaml", config.to_string()),
        ("manifest.yaml", json!({"bases": [base]}).to_string()),
        ("dispatch", dispatch.into()),
    ] {
        zip.start_file(name, SimpleFileOptions::default().unix_permissions(0o755))?;
        zip.write_all(content.as_bytes())?;
    }
    zip.finish()?;
    Ok(path)
}
