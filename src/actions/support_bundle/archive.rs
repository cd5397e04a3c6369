//! The files of a bundle. Each is scrubbed and bounded as it is added, and there is no other way in.

use std::fmt::Display;
use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::secrets::Scrubber;
use crate::words::one_line;

pub const MAX_FILE: usize = 2 << 20;
const MAX_TOTAL: usize = 48 << 20;

pub struct Bundle {
    scrubber: Scrubber,
    files: Vec<(String, String)>,
    /// A line for each file that could not be had, or not whole.
    missing: Vec<String>,
}

impl Bundle {
    pub fn new(scrubber: Scrubber) -> Self {
        Self {
            scrubber,
            files: Vec::new(),
            missing: Vec::new(),
        }
    }

    pub fn add(&mut self, name: &str, contents: Result<String, impl Display>) {
        let used: usize = self.files.iter().map(|(_, text)| text.len()).sum();
        let (mut text, room) = match contents {
            Ok(text) => (self.scrubber.scrub(&text), MAX_FILE.min(MAX_TOTAL - used)),
            Err(cause) => return self.note(name, cause),
        };
        if text.len() > room {
            text.truncate(text.floor_char_boundary(room));
            self.note(name, format!("only the first {room} bytes"));
        }
        self.files.push((name.into(), text));
    }

    pub fn note(&mut self, name: &str, cause: impl Display) {
        let cause = one_line(&self.scrubber.scrub(&cause.to_string()));
        self.missing.push(format!(
            "{name}: {}",
            String::from_iter(cause.chars().take(200))
        ));
    }

    pub fn missing(&self) -> &[String] {
        &self.missing
    }

    /// As a gzipped tar, with all files in one folder.
    pub fn pack(mut self, folder: &str, now: Timestamp) -> io::Result<Vec<u8>> {
        self.files
            .push(("missing.txt".into(), self.missing.join("\n") + "\n"));
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, text) in self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(now.as_second().unsigned_abs());
            tar.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
        }
        tar.into_inner()?.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_and_no_bundle_outgrows_its_bound() {
        let mut bundle = Bundle::new(Scrubber::new(Vec::new()));
        bundle
            .files
            .push(("earlier".into(), "x".repeat(MAX_TOTAL - MAX_FILE - 5)));
        for name in ["first", "second", "third"] {
            bundle.add(name, Ok::<_, String>("é".repeat(MAX_FILE / 2 + 1)));
        }
        let sizes = Vec::from_iter(bundle.files.iter().skip(1).map(|(_, text)| text.len()));
        assert_eq!(sizes, [MAX_FILE, 4, 0]);
        assert_eq!(bundle.missing().len(), 3);
    }
}
