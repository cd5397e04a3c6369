//! Packs the charm into the archive that `juju deploy` takes.

use std::fs::{self, Permissions};
use std::io::{Seek, Write};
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

/// Modes are fixed here so that the archive does not depend on the umask of the checkout.
const FILES: [(&str, u32); 6] = [
    ("metadata.yaml", 0o644),
    ("config.yaml", 0o644),
    ("actions.yaml", 0o644),
    ("dispatch", 0o755),
    ("LICENSE", 0o644),
    ("README.md", 0o644),
];

/// Builds the charm for this machine's architecture, and returns the path of `dist/calico_ARCH.charm`.
pub fn pack() -> Result<PathBuf> {
    let root = workspace::root();
    write_archive(root, &build_binary()?, &root.join("dist"))
}

/// Packs the charm files in `source` with a binary that is already built.
///
/// The same inputs give the same bytes, and a reader of `dist` never sees half an archive.
pub fn write_archive(source: &Path, binary: &Path, dist: &Path) -> Result<PathBuf> {
    let program = read(binary)?;
    let architecture = static_architecture(&program)
        .with_context(|| format!("cannot ship {}", binary.display()))?;

    fs::create_dir_all(dist).with_context(|| format!("cannot create {}", dist.display()))?;
    let mut file = tempfile::NamedTempFile::new_in(dist)?;
    write_zip(file.as_file_mut(), source, &program, architecture)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(0o644))?;
    let path = dist.join(format!("calico_{architecture}.charm"));
    file.persist(&path)?;
    Ok(path)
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

fn write_zip(
    to: impl Write + Seek,
    source: &Path,
    program: &[u8],
    architecture: &str,
) -> Result<()> {
    let mut zip = ZipWriter::new(to);
    let options = SimpleFileOptions::default().last_modified_time(DateTime::default());
    let mut add = |name: &str, mode: u32, content: &[u8]| {
        zip.start_file(name, options.unix_permissions(mode))?;
        zip.write_all(content)
            .with_context(|| format!("cannot write {name}"))
    };
    for (name, mode) in FILES {
        add(name, mode, &read(&source.join(name))?)?;
    }
    add("manifest.yaml", 0o644, manifest(architecture)?.as_bytes())?;
    add(&format!("bin/{BINARY}"), 0o755, program)?;
    for hook in hook_names(source)? {
        zip.add_symlink(format!("hooks/{hook}"), "../dispatch", options)?;
    }
    zip.finish()?;
    Ok(())
}

fn manifest(architecture: &str) -> Result<String> {
    let bases = BASES.map(
        |channel| json!({"name": "ubuntu", "channel": channel, "architectures": [architecture]}),
    );
    Ok(serde_yaml::to_string(&json!({ "bases": bases }))?)
}

fn hook_names(source: &Path) -> Result<Vec<String>> {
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
        for (name, _) in FILES {
            fs::write(dir.path().join(name), name).unwrap();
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
        write_archive(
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
        assert_eq!(fs::read_dir(dir.path().join("dist")).unwrap().count(), 1);
    }

    #[test]
    fn a_dynamically_linked_binary_is_refused() {
        let error = static_architecture(&fs::read("/bin/sh").unwrap()).unwrap_err();
        assert!(error.to_string().contains("dynamically linked"), "{error}");
    }
}
