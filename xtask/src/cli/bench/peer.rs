//! Another charm, to compare with.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use xtask::lab::{CALICO_RELEASE, IMAGE_REGISTRY, Lab};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// In a lab of its own, since the two would undo each other's work.
pub fn deploy(lab: Lab, dir: &Path, release: &str) -> Result<Lab> {
    let archive = lab.path("peer.charm");
    let mut zip = ZipWriter::new(File::create(&archive)?);
    add(&mut zip, dir, dir).with_context(|| format!("cannot pack {}", dir.display()))?;
    zip.finish()?;
    // Under its tag, the release that calicoctl is of: that refuses a cluster of any other.
    for image in lab.calico().images(CALICO_RELEASE)? {
        lab.load_image(
            &format!("{IMAGE_REGISTRY}/{}:{release}", image.repository),
            &image,
        )?;
    }
    lab.deploy_archive(&archive)?;
    let registry = [("image-registry", IMAGE_REGISTRY)];
    lab.juju().set_config(lab.application(), &registry)?;
    lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;
    super::settle(&lab)?;
    Ok(lab)
}

fn add(zip: &mut ZipWriter<File>, root: &Path, path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| add(zip, root, &entry?.path()));
    }
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .unix_permissions(path.metadata()?.permissions().mode());
    zip.start_file(path.strip_prefix(root)?.to_string_lossy(), options)?;
    Ok(zip.write_all(&fs::read(path)?)?)
}
