//! Calico's releases, and which of them the charm runs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::image::ImageName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Release {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

/// The newest known patch of each series that the charm can run. Earlier patches run too.
const SERIES: [Release; 27] = [
    Release::v3(6, 5),
    Release::v3(7, 5),
    Release::v3(8, 9),
    Release::v3(9, 6),
    Release::v3(10, 4),
    Release::v3(11, 3),
    Release::v3(12, 3),
    Release::v3(13, 4),
    Release::v3(14, 1),
    Release::v3(15, 5),
    Release::v3(16, 10),
    Release::v3(17, 6),
    Release::v3(18, 6),
    Release::v3(19, 4),
    Release::v3(20, 6),
    Release::v3(21, 6),
    Release::v3(22, 5),
    Release::v3(23, 5),
    Release::v3(24, 6),
    Release::v3(25, 2),
    Release::v3(26, 5),
    Release::v3(27, 5),
    Release::v3(28, 5),
    Release::v3(29, 7),
    Release::v3(30, 7),
    Release::v3(31, 7),
    Release::v3(32, 1),
];

impl Release {
    /// The newest that Canonical mirrors.
    pub const DEFAULT: Self = Self::v3(29, 3);

    /// The first that the charm runs on the Kubernetes datastore, which takes a DaemonSet.
    pub const FIRST_ON_KUBERNETES: Self = Self::v3(27, 0);

    /// The releases whose images are in Canonical's registries, newest first.
    pub const MIRRORED: [Self; 5] = [
        Self::DEFAULT,
        Self::v3(27, 4),
        Self::v3(25, 1),
        Self::v3(21, 4),
        Self::v3(10, 1),
    ];

    pub const fn v3(minor: u16, patch: u16) -> Self {
        Self {
            major: 3,
            minor,
            patch,
        }
    }

    /// Oldest first.
    pub fn supported() -> impl DoubleEndedIterator<Item = Self> {
        SERIES
            .into_iter()
            .flat_map(|last| (0..=last.patch).map(move |patch| Self { patch, ..last }))
    }

    pub fn is_supported(self) -> bool {
        Self::supported().any(|known| known == self)
    }

    /// Releases in few words, such as `v3.29.3 to v3.29.7` for each series. They come oldest first.
    pub fn spans(releases: &[Self]) -> impl Iterator<Item = String> {
        releases
            .chunk_by(|a, b| a.minor == b.minor)
            .map(|series| match series {
                [first, .., last] => format!("{first} to {last}"),
                only => crate::words::join(only, ""),
            })
    }

    /// Earlier releases have run on Charmed Kubernetes only as a service of the machine.
    pub fn has_daemon_set(self) -> bool {
        self >= Self::v3(27, 0)
    }

    /// The release that an image's tag names, if it names one.
    pub fn of_image(image: &str) -> Option<Self> {
        let tag = ImageName::parse(image).tag?;
        tag.split('-').next()?.parse().ok()
    }
}

impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .strip_prefix(['v', 'V'])
            .unwrap_or(text)
            .split('.')
            .map(str::parse);
        match numbers.collect::<Result<Vec<u16>, _>>().as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self {
                major,
                minor,
                patch,
            }),
            _ => Err(format!("not a release such as {}", Self::DEFAULT)),
        }
    }
}

impl TryFrom<String> for Release {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.to_string()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_tag_names_its_release() {
        assert_eq!(
            Release::of_image("r:443/cdk/calico/node:v3.27.4"),
            Some(Release::v3(27, 4))
        );
        assert_eq!(
            Release::of_image("node:v3.29.3-ck1@sha256:ab"),
            Some(Release::v3(29, 3))
        );
        assert_eq!(Release::of_image("r:443/node"), None);
        assert_eq!(Release::of_image("node:latest"), None);
    }
}
