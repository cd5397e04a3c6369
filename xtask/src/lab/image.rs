//! Container images and resource tarballs, made from files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use calico_standin::{Content, Entry, Image};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::sandbox::Sandbox;
use crate::command::{Run, sha256};
use crate::components::{Components, go_architecture};

/// Busybox, asleep. It serves as the pause image too.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";

pub(super) fn busybox() -> Image {
    Image {
        repository: "busybox",
        entries: Vec::new(),
        entrypoint: Vec::new(),
        cmd: vec!["sleep".into(), i32::MAX.to_string()],
        user: String::new(),
        env: vec!["PATH=/bin".into()],
    }
}

/// Writes `image`, on top of busybox, as one layer. Returns the image's configuration.
pub(super) fn write_layer(layer: &Path, image: &Image) -> Result<Value> {
    let mut entries = Builder::new(File::create(layer)?);
    let is_replaced = |base: &Entry| image.entries.iter().any(|own| own.path == base.path);
    let mut base = busybox_entries()?;
    base.extend(third_party_programs(image)?);
    let base = base.iter().filter(|entry| !is_replaced(entry));
    append_directory(&mut entries, "tmp", 0o1777)?;
    for entry in base {
        append(&mut entries, entry)?;
    }
    for (index, entry) in image.entries.iter().enumerate() {
        // The stand-in has several names in an image, and each copy is hashed on every machine.
        let earlier = &image.entries[..index];
        match earlier.iter().find(|other| is_same_file(other, entry)) {
            Some(first) => {
                let mut header = header(EntryType::Link, entry.mode, entry.uid);
                entries.append_link(&mut header, &entry.path, &first.path)?;
            }
            None => append(&mut entries, entry)?,
        }
    }
    entries.finish()?;

    Ok(json!({
        "architecture": go_architecture()?,
        "os": "linux",
        "config": {
            "Entrypoint": image.entrypoint,
            "Cmd": image.cmd,
            "Env": image.env,
            "User": image.user,
        },
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(layer)?)]},
    }))
}

/// Writes `image` as an archive that `ctr images import` takes.
pub(super) fn write_image(sandbox: &Sandbox, name: &str, image: &Image) -> Result<PathBuf> {
    let file_name = format!("image-{}", name.replace('/', "_"));
    let layer = sandbox.path(format!("{file_name}.layer"));
    let config = write_layer(&layer, image)?;
    let manifest = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]);
    let path = sandbox.path(format!("{file_name}.tar"));
    let mut archive = Builder::new(File::create(&path)?);
    for (name, json) in [("config.json", config), ("manifest.json", manifest)] {
        append(&mut archive, &file(name, 0o644, json.to_string().into()))?;
    }
    archive.append_path_with_name(&layer, "layer.tar")?;
    archive.finish()?;
    fs::remove_file(layer)?;
    Ok(path)
}

/// Writes a gzipped tar, the form of the charm's resources.
pub(super) fn write_tarball(path: &Path, entries: &[Entry]) -> Result<()> {
    let mut archive = Builder::new(Vec::new());
    for entry in entries {
        append(&mut archive, entry)?;
    }
    write_gzipped(path, &archive.into_inner()?)
}

pub(super) fn write_gzipped(path: &Path, content: &[u8]) -> Result<()> {
    let mut gzip = Command::new("sh");
    gzip.args(["-c", r#"gzip --fast >"$0""#]).arg(path);
    gzip.feed(content).map(drop)
}

fn busybox_entries() -> Result<Vec<Entry>> {
    let busybox = Components::get()?.usr.join("bin/busybox");
    let applets = Command::new(&busybox).arg("--list").read()?;
    let link = |applet: &str| Entry {
        content: Content::Link("busybox".into()),
        ..file(&format!("bin/{applet}"), 0o777, Vec::new())
    };
    let links = applets.lines().filter(|name| *name != "busybox").map(link);
    let program = file("bin/busybox", 0o755, fs::read(busybox)?);
    Ok(links.chain([program]).collect())
}

/// What Calico's images have of others' programs, and its stand-ins need too.
fn third_party_programs(image: &Image) -> Result<Vec<Entry>> {
    let copy = |to: &str, from: &Path| Ok(file(to, 0o755, fs::read(from)?));
    let has_ip = image
        .entries
        .iter()
        .any(|entry| entry.path.ends_with("/ip"));
    match image.repository {
        "calico/cni" => {
            let portmap = Components::get()?.usr.join("lib/cni/portmap");
            Ok(vec![copy("opt/cni/bin/portmap", &portmap)?])
        }
        // Busybox cannot make a VXLAN device.
        "calico/node" if !has_ip => {
            let (ip, bridge) = (which::which("ip")?, which::which("bridge")?);
            let linked = Command::new("ldd").args([&ip, &bridge]).read()?;
            let words = BTreeSet::from_iter(linked.split_whitespace());
            let libraries = words
                .iter()
                .filter(|word| word.starts_with('/') && !word.ends_with(':'));
            let libraries = libraries.map(|path| copy(&path[1..], path.as_ref()));
            libraries
                .chain([copy("sbin/ip", &ip), copy("sbin/bridge", &bridge)])
                .collect()
        }
        _ => Ok(Vec::new()),
    }
}

fn file(path: &str, mode: u32, bytes: Vec<u8>) -> Entry {
    Entry {
        path: path.into(),
        mode,
        uid: 0,
        content: Content::File(bytes),
    }
}

fn is_same_file(one: &Entry, other: &Entry) -> bool {
    (one.mode, one.uid) == (other.mode, other.uid)
        && matches!((&one.content, &other.content), (Content::File(a), Content::File(b)) if a == b)
}

fn append(archive: &mut Builder<impl Write>, entry: &Entry) -> io::Result<()> {
    match &entry.content {
        Content::File(bytes) => {
            let mut header = header(EntryType::Regular, entry.mode, entry.uid);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, &entry.path, bytes.as_slice())
        }
        Content::Link(target) => {
            let mut header = header(EntryType::Symlink, entry.mode, entry.uid);
            archive.append_link(&mut header, &entry.path, target)
        }
    }
}

fn append_directory(archive: &mut Builder<impl Write>, path: &str, mode: u32) -> io::Result<()> {
    archive.append_data(
        &mut header(EntryType::Directory, mode, 0),
        path,
        io::empty(),
    )
}

fn header(kind: EntryType, mode: u32, uid: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(uid);
    header.set_gid(0);
    header.set_size(0);
    header
}
