//! What one copy of the executable knows about itself.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

const MARKER: &str = "\ncalico-standin-stamp ";
const NEVER_READY: &str = " never-ready";
const TAIL_BYTES: u64 = 512;

/// Appended to the executable, where the loader ignores it. One build thus serves every release,
/// and a program keeps its version when it is copied out of its image or tarball.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub version: String,
    pub never_ready: bool,
}

impl Stamp {
    pub fn new(version: &str) -> Self {
        Self {
            version: version.into(),
            never_ready: false,
        }
    }

    pub fn append_to(&self, executable: &mut Vec<u8>) {
        let fault = if self.never_ready { NEVER_READY } else { "" };
        executable.extend(format!("{MARKER}{}{fault}", self.version).bytes());
    }

    /// The stamp of the running program, if it has one.
    pub fn of_this_program() -> io::Result<Option<Self>> {
        let mut file = File::open("/proc/self/exe")?;
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        file.seek(SeekFrom::Start(start))?;
        let mut tail = Vec::new();
        file.read_to_end(&mut tail)?;
        Ok(Self::parse(&tail))
    }

    fn parse(tail: &[u8]) -> Option<Self> {
        let tail = String::from_utf8_lossy(tail);
        let (_, text) = tail.rsplit_once(MARKER)?;
        Some(Self {
            version: text.trim_end_matches(NEVER_READY).into(),
            never_ready: text.ends_with(NEVER_READY),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_read_back_from_the_end_of_a_binary() {
        for never_ready in [false, true] {
            let mut bytes = b"\x7fELF\xff\x00".to_vec();
            assert_eq!(Stamp::parse(&bytes), None);
            let stamp = Stamp {
                never_ready,
                ..Stamp::new("v3.29.3")
            };
            stamp.append_to(&mut bytes);
            assert_eq!(Stamp::parse(&bytes), Some(stamp));
        }
    }
}
