//! Packs each charm into the archive that `juju deploy` takes.

use std::fs::{self, Permissions};
use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use elf::abi::{EM_AARCH64, EM_X86_64, PT_INTERP};
use elf::{ElfBytes, endian::AnyEndian};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

use crate::command::Run;
use crate::workspace;

const BINARY: &str = "calico-charm";

/// Every Ubuntu release that an earlier Calico charm ran on. One static binary serves them all.
const BASES: [&str; 5] = ["16.04", "18.04", "20.04", "22.04", "24.04"];

/// The same, as Canonical's charms list them. Juju refuses a refresh from a charm without such a list
/// to one with it. So only the archives for a takeover have it, and only from those is there a way back.
const SERIES: &str = "series: [xenial, bionic, focal, jammy, noble]\n";
const TAKEOVER_FOLDER: &str = "takeover";
/// Juju wants a file for each resource that a refresh adds, with the extension of its `filename`.
const EMPTY_RESOURCE: &str = "empty.tar.gz";

/// What each charm has of its own.
const METADATA: &str = "metadata.yaml";
const DECLARATIONS: [&str; 2] = ["config.yaml", "actions.yaml"];

/// Modes are fixed here so that the archive does not depend on the umask of the checkout.
const SHARED: [(&str, u32); 3] = [
    ("dispatch", 0o755),
    ("LICENSE", 0o644),
    ("README.md", 0o644),
];

const RELATION_EVENTS: [&str; 5] = ["broken", "changed", "created", "departed", "joined"];

/// Juju refuses a refresh that changes a charm's name, so one binary ships in two archives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charm {
    Calico,
    Canal,
}

impl Charm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Calico => "calico",
            Self::Canal => "canal",
        }
    }

    /// The folder of its YAML files in a checkout.
    pub fn folder(self, source: &Path) -> PathBuf {
        match self {
            Self::Calico => source.into(),
            Self::Canal => source.join(self.name()),
        }
    }

    /// This charm's archive, of those that were packed together with `other`.
    pub fn beside(self, other: &Path) -> PathBuf {
        let name = other.file_name().unwrap_or_default().to_string_lossy();
        let ending = name.rsplit('_').next().unwrap_or_default();
        other.with_file_name(format!("{}_{ending}", self.name()))
    }
}

/// Packs both charms, and returns the path of `dist/calico_ARCH.charm`.
pub fn pack() -> Result<PathBuf> {
    pack_all().map(|[calico, _]| calico)
}

/// Builds the binary for this machine's architecture, and returns calico's archive and canal's.
pub fn pack_all() -> Result<[PathBuf; 2]> {
    let (root, binary) = (workspace::root(), build_binary()?);
    let write = |charm| write_archive(charm, root, &binary, &root.join("dist"));
    Ok([write(Charm::Calico)?, write(Charm::Canal)?])
}

/// Packs a charm's files in the checkout `source` with a binary that is already built.
///
/// It writes the archive for a takeover and an empty resource too, and returns the path of the
/// ordinary archive. The same inputs give the same bytes.
pub fn write_archive(charm: Charm, source: &Path, binary: &Path, dist: &Path) -> Result<PathBuf> {
    let program = read(binary)?;
    let architecture = static_architecture(&program)
        .with_context(|| format!("cannot ship {}", binary.display()))?;

    let name = format!("{}_{architecture}.charm", charm.name());
    let path = dist.join(&name);
    let common = common_files(charm, source, &program, architecture)?;
    let metadata = read(&charm.folder(source).join(METADATA))?;
    write_whole(&path, &with_metadata(&common, &metadata)?)?;
    let metadata = [SERIES.as_bytes(), &metadata].concat();
    write_whole(&for_takeover(&path), &with_metadata(&common, &metadata)?)?;
    write_whole(&empty_resource(&path), b"")?;
    Ok(path)
}

/// The archive for a takeover that was packed together with `archive`.
pub fn for_takeover(archive: &Path) -> PathBuf {
    let name = archive.file_name().unwrap_or_default();
    archive.with_file_name(TAKEOVER_FOLDER).join(name)
}

/// The empty resource that was packed together with `archive`.
pub fn empty_resource(archive: &Path) -> PathBuf {
    archive.with_file_name(EMPTY_RESOURCE)
}

/// A reader never sees half of the file.
fn write_whole(path: &Path, content: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    file.persist(path)?;
    Ok(())
}

/// `cargo rustc` gives `crt-static` to the last crate alone, so the dependencies of any other release build are reused.
fn build_binary() -> Result<PathBuf> {
    let messages = workspace::cargo()
        .args([
            "rustc",
            "--release",
            "--locked",
            "--package",
            BINARY,
            "--bin",
            BINARY,
        ])
        .arg("--message-format=json-render-diagnostics")
        .args(["--", "-Ctarget-feature=+crt-static"])
        .stderr(Stdio::inherit())
        .read()
        .ok()
        .context("cannot build the charm")?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo named no executable for the charm")
}

/// Juju's name for the architecture of a program that needs no library from the machine it runs on.
fn static_architecture(program: &[u8]) -> Result<&'static str> {
    let elf = ElfBytes::<AnyEndian>::minimal_parse(program).context("it is not an ELF program")?;
    let needs_loader = elf
        .segments()
        .into_iter()
        .flatten()
        .any(|segment| segment.p_type == PT_INTERP);
    ensure!(
        !needs_loader,
        "it is dynamically linked, and would not start on older Ubuntu releases"
    );
    match elf.ehdr.e_machine {
        EM_X86_64 => Ok("amd64"),
        EM_AARCH64 => Ok("arm64"),
        _ => bail!("it is for neither amd64 nor arm64"),
    }
}

fn file_options() -> SimpleFileOptions {
    SimpleFileOptions::default().last_modified_time(DateTime::default())
}

fn with_metadata(common: &[u8], metadata: &[u8]) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new_append(Cursor::new(common.to_vec()))?;
    zip.start_file(METADATA, file_options().unix_permissions(0o644))?;
    zip.write_all(metadata)?;
    Ok(zip.finish()?.into_inner())
}

/// A zip of all but the metadata, so that the binary is compressed once for two archives.
fn common_files(
    charm: Charm,
    source: &Path,
    program: &[u8],
    architecture: &str,
) -> Result<Vec<u8>> {
    let (mut zip, options) = (ZipWriter::new(Cursor::new(Vec::new())), file_options());
    let mut add = |name: &str, mode: u32, content: &[u8]| {
        zip.start_file(name, options.unix_permissions(mode))?;
        zip.write_all(content)
            .with_context(|| format!("cannot write {name}"))
    };
    for name in DECLARATIONS {
        add(name, 0o644, &read(&charm.folder(source).join(name))?)?;
    }
    for (name, mode) in SHARED {
        add(name, mode, &read(&source.join(name))?)?;
    }
    add("manifest.yaml", 0o644, manifest(architecture)?.as_bytes())?;
    add(&format!("bin/{BINARY}"), 0o755, program)?;
    for hook in hook_names(charm, source)? {
        zip.add_symlink(format!("hooks/{hook}"), "../dispatch", options)?;
    }
    Ok(zip.finish()?.into_inner())
}

fn manifest(architecture: &str) -> Result<String> {
    let bases = BASES.map(
        |channel| json!({"name": "ubuntu", "channel": channel, "architectures": [architecture]}),
    );
    Ok(serde_yaml::to_string(&json!({ "bases": bases }))?)
}

/// The unit's own hooks are those of `hooks/`. A relation's follow from the charm's endpoints.
fn hook_names(charm: Charm, source: &Path) -> Result<Vec<String>> {
    let dir = source.join("hooks");
    let mut names = Vec::new();
    for entry in fs::read_dir(&dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let entry = entry?;
        let is_link =
            fs::read_link(entry.path()).is_ok_and(|target| target == Path::new("../dispatch"));
        ensure!(
            is_link,
            "{} is not a link to ../dispatch",
            entry.path().display()
        );
        names.push(entry.file_name().display().to_string());
    }
    names.retain(|name| !name.contains("-relation-"));

    let path = charm.folder(source).join(METADATA);
    let metadata: Value = serde_yaml::from_slice(&read(&path)?)
        .with_context(|| format!("cannot parse {}", path.display()))?;
    for role in ["requires", "provides", "peers"] {
        for endpoint in metadata[role]
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys())
        {
            names.extend(RELATION_EVENTS.map(|event| format!("{endpoint}-relation-{event}")));
        }
    }
    names.sort();
    Ok(names)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::read_to_string;
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;
    use zip::ZipArchive;

    use super::*;

    /// Charm files with the wrong modes, and as `binary` the header of an ELF program with no segments.
    fn checkout(machine: u16, hooks: [&str; 2]) -> TempDir {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("canal")).unwrap();
        let own = DECLARATIONS.into_iter().chain([METADATA]);
        for name in own.clone() {
            fs::write(dir.path().join("canal").join(name), "provides: {nrpe: {}}").unwrap();
        }
        for name in own.chain(SHARED.map(|(name, _)| name)) {
            fs::write(dir.path().join(name), "requires: {etcd: {}}").unwrap();
            fs::set_permissions(dir.path().join(name), Permissions::from_mode(0o600)).unwrap();
        }
        fs::create_dir(dir.path().join("hooks")).unwrap();
        for hook in hooks {
            symlink("../dispatch", dir.path().join("hooks").join(hook)).unwrap();
        }
        let mut header = [0; 64];
        header[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        header[18..20].copy_from_slice(&machine.to_le_bytes());
        fs::write(dir.path().join("binary"), header).unwrap();
        dir
    }

    fn pack_in(dir: &TempDir) -> Result<PathBuf> {
        pack_as(Charm::Calico, dir)
    }

    fn pack_as(charm: Charm, dir: &TempDir) -> Result<PathBuf> {
        write_archive(
            charm,
            dir.path(),
            &dir.path().join("binary"),
            &dir.path().join("dist"),
        )
    }

    #[test]
    fn the_archive_has_unix_modes_links_and_a_manifest() {
        let dir = checkout(EM_AARCH64, ["start", "install"]);
        let path = pack_in(&dir).unwrap();
        assert!(path.ends_with("dist/calico_arm64.charm"));
        let mut zip = ZipArchive::new(File::open(path).unwrap()).unwrap();
        for (name, mode) in [
            ("dispatch", 0o100_755),
            ("bin/calico-charm", 0o100_755),
            ("config.yaml", 0o100_644),
            ("hooks/start", 0o120_777),
        ] {
            assert_eq!(zip.by_name(name).unwrap().unix_mode(), Some(mode), "{name}");
        }
        assert_eq!(
            read_to_string(zip.by_name("hooks/install").unwrap()).unwrap(),
            "../dispatch"
        );
        let manifest: Value =
            serde_yaml::from_reader(zip.by_name("manifest.yaml").unwrap()).unwrap();
        assert_eq!(
            manifest["bases"][2],
            json!({"name": "ubuntu", "channel": "20.04", "architectures": ["arm64"]})
        );
    }

    #[test]
    fn each_charm_has_the_hooks_of_its_own_endpoints() {
        let dir = checkout(EM_X86_64, ["install", "etcd-relation-joined"]);
        let canal = pack_as(Charm::Canal, &dir).unwrap();
        assert!(canal.ends_with("dist/canal_amd64.charm"));
        assert_eq!(Charm::Canal.beside(&pack_in(&dir).unwrap()), canal);
        let zip = ZipArchive::new(File::open(canal).unwrap()).unwrap();
        let has = |hook| zip.index_for_name(&format!("hooks/{hook}")).is_some();
        assert!(has("install") && has("nrpe-relation-broken") && !has("etcd-relation-joined"));
    }

    #[test]
    fn only_the_archive_for_a_takeover_lists_series() {
        let dir = checkout(EM_X86_64, ["start", "install"]);
        let path = pack_in(&dir).unwrap();
        let [ordinary, mut takeover] = [path.clone(), for_takeover(&path)].map(|path| {
            let mut zip = ZipArchive::new(File::open(path).unwrap()).unwrap();
            assert!(zip.index_for_name("bin/calico-charm").is_some());
            serde_yaml::from_reader::<_, Value>(zip.by_name(METADATA).unwrap()).unwrap()
        });
        let series = takeover.as_object_mut().unwrap().remove("series").unwrap();
        assert_eq!(series.as_array().unwrap().len(), BASES.len());
        assert_eq!(takeover, ordinary);
        assert_eq!(fs::read(empty_resource(&path)).unwrap(), b"");
    }

    #[test]
    fn the_same_inputs_give_the_same_bytes() {
        let dirs =
            [["start", "install"], ["install", "start"]].map(|hooks| checkout(EM_X86_64, hooks));
        let [one, other] = dirs.each_ref().map(|dir| pack_in(dir).unwrap());
        assert_eq!(fs::read(&one).unwrap(), fs::read(other).unwrap());
        let mut zip = ZipArchive::new(File::open(one).unwrap()).unwrap();
        assert_eq!(
            zip.by_name("dispatch").unwrap().last_modified(),
            Some(DateTime::default())
        );
    }

    #[test]
    fn a_failure_leaves_the_last_archive_and_nothing_else() {
        let dir = checkout(EM_X86_64, ["start", "install"]);
        let path = pack_in(&dir).unwrap();
        let good = fs::read(&path).unwrap();
        fs::write(dir.path().join("hooks/stop"), "a script").unwrap();
        assert!(
            pack_in(&dir)
                .unwrap_err()
                .to_string()
                .contains("not a link")
        );
        assert_eq!(fs::read(path).unwrap(), good);
        assert_eq!(fs::read_dir(dir.path().join("dist")).unwrap().count(), 3);
    }

    #[test]
    fn a_dynamically_linked_binary_is_refused() {
        let error = static_architecture(&fs::read("/bin/sh").unwrap()).unwrap_err();
        assert!(error.to_string().contains("dynamically linked"), "{error}");
    }
}
