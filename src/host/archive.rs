//! Takes a program out of a resource, and refuses a resource that is not what it should be.

use std::io::{self, Read};
use std::path::{Component, Path};

use flate2::read::MultiGzDecoder;

use super::Architecture;

/// Several times the largest of Calico's archives, unpacked.
const MAX_UNPACKED: u64 = 1 << 30;

/// No placeholder is larger: an empty tar that is not compressed has 10 KiB.
pub const MAX_PLACEHOLDER: u64 = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The reader's own message can quote the file's bytes.
    #[error("it is not an intact tar archive")]
    Corrupt(#[from] io::Error),
    #[error("its entry {0:?} points outside the archive")]
    Escapes(String),
    #[error("it holds no file named {0}")]
    Lacks(String),
    #[error("its {0} is not a program")]
    NotAProgram(String),
    #[error("its {name} is built for {found}, and this machine is {wanted}")]
    WrongArchitecture {
        name: String,
        found: String,
        wanted: Architecture,
    },
}

/// Whether a resource stands for "none": a store will not publish a charm without some file.
pub fn is_placeholder(bytes: &[u8]) -> bool {
    let only_folders = || -> io::Result<bool> {
        for entry in open(bytes).entries()? {
            if !entry?.header().entry_type().is_dir() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    bytes.trim_ascii().is_empty() || only_folders().unwrap_or(false)
}

fn open(bytes: &[u8]) -> tar::Archive<impl Read> {
    let reader: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(bytes)),
        _ => Box::new(bytes),
    };
    tar::Archive::new(reader.take(MAX_UNPACKED))
}

/// Reads the whole archive before it answers, so that a fault anywhere in it is a refusal.
pub fn program(bytes: &[u8], name: &str, wanted: Architecture) -> Result<Vec<u8>, Refusal> {
    let mut archive = open(bytes);
    let mut found = None;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if escapes(&path) || entry.link_name()?.is_some_and(|target| escapes(&target)) {
            return Err(Refusal::Escapes(path.display().to_string()));
        }
        if entry.header().entry_type().is_file()
            && path.file_name().is_some_and(|file| file == name)
        {
            let mut contents = Vec::new();
            if entry.read_to_end(&mut contents)? as u64 != entry.size() {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            found = Some(contents);
        }
    }
    // Gzip's checksum comes after the last entry.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let contents = found.ok_or_else(|| Refusal::Lacks(name.into()))?;
    check_runs_on(&contents, name, wanted)?;
    Ok(contents)
}

fn escapes(path: &Path) -> bool {
    path.components()
        .any(|part| !matches!(part, Component::Normal(_) | Component::CurDir))
}

fn check_runs_on(program: &[u8], name: &str, wanted: Architecture) -> Result<(), Refusal> {
    // Bytes 18 and 19 of an ELF header name the machine.
    let found = match (program, program.get(18..20)) {
        ([b'#', b'!', ..], _) => return Ok(()),
        ([0x7f, b'E', b'L', b'F', ..], Some([62, 0])) => Architecture::Amd64.to_string(),
        ([0x7f, b'E', b'L', b'F', ..], Some([183, 0])) => Architecture::Arm64.to_string(),
        ([0x7f, b'E', b'L', b'F', ..], Some(_)) => "another architecture".into(),
        _ => return Err(Refusal::NotAProgram(name.into())),
    };
    if found == wanted.to_string() {
        return Ok(());
    }
    Err(Refusal::WrongArchitecture {
        name: name.into(),
        found,
        wanted,
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn elf(machine: u8) -> Vec<u8> {
        [b"\x7fELF".as_slice(), &[0; 14], &[machine, 0], &[7; 2000]].concat()
    }

    fn tar_of(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, contents) in files {
            let mut header = tar::Header::new_gnu();
            // Set by hand, since the builder refuses a path that escapes.
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(contents.len() as u64);
            header.set_cksum();
            builder.append(&header, *contents).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn calicoctl(archive: &[u8]) -> Result<Vec<u8>, String> {
        program(archive, "calicoctl", Architecture::Amd64).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn the_program_is_found_however_it_was_packed() {
        for path in ["calicoctl", "./calicoctl", "bin/calicoctl"] {
            let tar = tar_of(&[("calico", b"other"), (path, &elf(62))]);
            assert_eq!(calicoctl(&tar), Ok(elf(62)));
            assert_eq!(calicoctl(&gzip(&tar)), Ok(elf(62)));
        }
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal = |files: &[(&str, &[u8])]| calicoctl(&gzip(&tar_of(files))).unwrap_err();
        assert!(refusal(&[("calicoctl", &elf(183))]).contains("built for arm64"));
        assert!(refusal(&[("calicoctl", b"<html>404")]).contains("not a program"));
        assert!(refusal(&[("other", &elf(62))]).contains("no file named calicoctl"));
        for path in ["../x", "/etc/x", "a/../../x"] {
            assert!(refusal(&[("calicoctl", &elf(62)), (path, b"")]).contains("points outside"));
        }
    }

    #[test]
    fn damage_anywhere_is_refused() {
        let tar = tar_of(&[("calicoctl", &elf(62))]);
        assert!(calicoctl(&tar[..1500]).is_err());
        let whole = gzip(&tar);
        for length in 1..whole.len() {
            assert!(calicoctl(&whole[..length]).is_err(), "{length} bytes");
            assert!(!is_placeholder(&whole[..length]), "{length} bytes");
        }
    }

    #[test]
    fn empty_files_and_empty_archives_are_placeholders() {
        for empty in [
            Vec::new(),
            b"\n".to_vec(),
            tar_of(&[]),
            gzip(&tar_of(&[])),
            gzip(b""),
        ] {
            assert!(is_placeholder(&empty));
        }
        assert!(!is_placeholder(b"garbage"));
    }
}
