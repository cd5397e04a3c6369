//! The release, and where its images come from.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::{self, quote};
use super::{Problem, Reader};
use crate::calico::Release;
use crate::calico::stage::{Images, Stage};
use crate::image::ImageName;

const DEFAULT_REGISTRY: &str = "ghcr.io/canonical/cdk";
const RETIRING_HOST: &str = "rocks.canonical.com";
const NODE: &str = "calico/node";
const CNI: &str = "calico/cni";
const TYPHA: &str = "calico/typha";
const CONTROLLER: &str = "calico/kube-controllers";

/// `HOST[:PORT][/PATH]`. Empty leaves it to the container runtime.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Registry(String);

impl Default for Registry {
    fn default() -> Self {
        Self(DEFAULT_REGISTRY.into())
    }
}

impl FromStr for Registry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match without_scheme(text)?.trim_end_matches('/').to_lowercase() {
            registry if text.is_empty() || is_location(&registry) => Ok(Self(registry)),
            _ => Err(quote(text) + " is not a registry; write HOST[:PORT][/PATH]"),
        }
    }
}

impl Registry {
    /// `None` for an image that does not have one of Calico's own names.
    pub fn of_image(image: &str) -> Option<Self> {
        let repository = ImageName::parse(image).repository;
        let prefix = [NODE, CNI, CONTROLLER]
            .iter()
            .find_map(|name| repository.strip_suffix(name))?;
        (prefix.is_empty() || prefix.ends_with('/'))
            .then(|| Self(prefix.trim_end_matches('/').into()))
    }

    pub fn is_retiring(&self) -> bool {
        self.0.split([':', '/']).next() == Some(RETIRING_HOST)
    }

    pub fn host(&self) -> String {
        ImageName::parse(&format!("{}/{NODE}", self.0))
            .host()
            .into()
    }

    fn image(&self, name: &'static str, release: Release, digests: &Digests) -> String {
        let slash = if self.0.is_empty() { "" } else { "/" };
        let digest = digests
            .get(&(name, release))
            .map(|digest| format!("@{digest}"));
        format!(
            "{}{slash}{name}:{release}{}",
            self.0,
            digest.unwrap_or_default()
        )
    }
}

/// By the image's name and release.
type Digests = BTreeMap<(&'static str, Release), String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageOptions {
    /// `None` leaves the choice to the charm.
    pub release: Option<Release>,
    /// `None` leaves it to the cluster.
    pub registry: Option<Registry>,
    pub node: Option<String>,
    pub controller: Option<String>,
    pub digests: Digests,
}

impl ImageOptions {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let options = Self {
            release: reader.read("release", release)?,
            registry: reader.read_if_set("image-registry", str::parse)?,
            node: reader.read("calico-node-image", image)?,
            controller: reader.read("calico-policy-image", image)?,
            digests: reader.read("image-digests", digests)?,
        };
        for (name, location) in [
            (
                "image-registry",
                options.registry.as_ref().map(|registry| &registry.0),
            ),
            ("calico-node-image", options.node.as_ref()),
            ("calico-policy-image", options.controller.as_ref()),
        ] {
            if let Some(location) = location.filter(|location| has_bad_brackets(location)) {
                reader.object(
                    name,
                    quote(location) + " has no host; only an IPv6 address goes in brackets",
                );
            }
        }
        Ok(options)
    }

    /// A pinned image of the agent pins its release too, or the manifests would be another's.
    pub fn asked_release(&self) -> Option<Release> {
        let pinned = self.node.as_deref().and_then(Release::of_image);
        self.release
            .or(pinned.filter(|pinned| pinned.is_supported()))
    }

    pub fn sources(&self, registry: Registry) -> ImageSources {
        ImageSources {
            registry,
            node: self.node.clone(),
            controller: self.controller.clone(),
            digests: self.digests.clone(),
        }
    }

    /// Typha's image comes from where the CNI plugins' does, which no option names.
    pub fn typha(&self, stage: &Stage) -> String {
        let registry = Registry::of_image(&stage.images.cni).unwrap_or_default();
        registry.image(TYPHA, stage.release, &self.digests)
    }
}

/// Where each image comes from, once the registry is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSources {
    registry: Registry,
    node: Option<String>,
    controller: Option<String>,
    digests: Digests,
}

impl ImageSources {
    pub fn stage(&self, release: Release) -> Stage {
        let image = |pin: Option<&String>, name| {
            pin.cloned()
                .unwrap_or_else(|| self.registry.image(name, release, &self.digests))
        };
        let images = Images {
            node: image(self.node.as_ref(), NODE),
            cni: image(None, CNI),
            controller: image(self.controller.as_ref(), CONTROLLER),
        };
        Stage { release, images }
    }

    pub fn unpinned(&self) -> Self {
        Self {
            node: None,
            controller: None,
            ..self.clone()
        }
    }

    /// Leaves out a pinned image whose tag names another release.
    pub fn pinned_only_at(&self, release: Release) -> Stage {
        let fits = |image: &String| Release::of_image(image).is_none_or(|pinned| pinned == release);
        let mut sources = self.unpinned();
        sources.node = self.node.clone().filter(fits);
        sources.controller = self.controller.clone().filter(fits);
        sources.stage(release)
    }
}

/// `None` for empty text.
pub fn release(text: &str) -> Result<Option<Release>, String> {
    match text.parse::<Release>() {
        _ if text.is_empty() => Ok(None),
        Ok(release) if release.is_supported() => Ok(Some(release)),
        _ => {
            // Which releases would be an upgrade is not known here.
            let series = || {
                text.trim_start_matches(['v', 'V'])
                    .split('.')
                    .take(2)
                    .map(str::parse)
            };
            let of_series = |known: &Release| series().eq([Ok(known.major), Ok(known.minor)]);
            let last = Release::supported()
                .rfind(of_series)
                .map(|last| format!(", and its series ends at {last}"));
            Err(format!(
                "{} is not a known release{}; use one that the list-versions action gives as reachable",
                quote(text),
                last.unwrap_or_default()
            ))
        }
    }
}

fn without_scheme(text: &str) -> Result<&str, String> {
    if text.split('@').skip(1).any(|after| !is_digest(after)) {
        return Err(
            "it has an @ that starts no digest; put a login into image-registry-secret".into(),
        );
    }
    Ok(text.split_once("://").map_or(text, |(_, rest)| rest))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        matches!((algorithm, hex.len()), ("sha256", 64) | ("sha512", 128))
            && hex.chars().all(|c| c.is_ascii_hexdigit())
    })
}

fn is_word(part: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    part.starts_with(edge)
        && part.ends_with(edge)
        && part.chars().all(|c| edge(c) || "._-".contains(c))
}

fn has_bad_brackets(location: &str) -> bool {
    location.strip_prefix('[').is_some_and(|rest| {
        let (host, after) = rest.split_once(']').unwrap_or_default();
        host.parse::<Ipv6Addr>().is_err() || !(after.is_empty() || after.starts_with([':', '/']))
    })
}

/// `HOST[:PORT][/PATH]`, or a path alone.
fn is_location(text: &str) -> bool {
    let mut parts = text.split('/');
    let is_host = |part: &str| match part.parse::<http::uri::Authority>() {
        Ok(authority) => {
            (is_word(authority.host()) || authority.host().starts_with('['))
                && (authority.port().is_some() || authority.host() == part)
        }
        Err(_) => false,
    };
    text.len() <= 255 && parts.next().is_some_and(is_host) && parts.all(is_word)
}

/// The registry in an entry is passed over, so that the list can be pasted from where it was made.
fn digests(text: &str) -> Result<Digests, String> {
    let mut entries: Vec<String> = Vec::new();
    for word in text::items(&text.to_lowercase())? {
        match entries.last_mut() {
            // As a YAML map, or as two columns.
            Some(name) if is_digest(&word) => {
                *name = format!("{}@{word}", name.trim_end_matches(':'))
            }
            _ if word == ":" => {}
            _ => entries.push(word),
        }
    }
    let mut all = Digests::new();
    for (entry, place) in entries.iter().zip(1..) {
        let image = ImageName::parse(entry);
        let is_meant =
            |name: &&str| format!("/{}", image.repository).ends_with(&format!("/{name}"));
        let name = [NODE, CNI, CONTROLLER, TYPHA].into_iter().find(is_meant);
        let release = image.tag.and_then(|tag| tag.parse::<Release>().ok());
        let (Some(name), Some(release), Some(digest)) =
            (name, release, image.digest.filter(|it| is_digest(it)))
        else {
            return Err(format!(
                "entry {place} is not one of Calico's images with its release and digest; write one like {NODE}:{}@sha256:HEX",
                Release::DEFAULT
            ));
        };
        let is_other = |(key, known): &(&(&str, Release), &String)| {
            **key != (name, release) && *known == digest
        };
        if let Some(((other, its), _)) = all.iter().find(is_other) {
            return Err(format!(
                "{name}:{release} has the digest of {other}:{its}; give each its own"
            ));
        }
        if all
            .insert((name, release), digest.into())
            .is_some_and(|other| other != digest)
        {
            return Err(format!("{name}:{release} has two digests; keep one"));
        }
    }
    Ok(all)
}

/// An option that names an image. `None` if it is empty.
pub fn image(text: &str) -> Result<Option<String>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let reference = without_scheme(text)?;
    if reference.starts_with('/') {
        return Err(quote(text) + " has an empty registry; put yours before the first /");
    }
    let ImageName {
        repository,
        tag,
        digest,
    } = ImageName::parse(reference);
    let name = repository.to_lowercase();
    if !is_location(&name) || !tag.is_none_or(|tag| is_word(tag) && tag.len() <= 128) {
        return Err(quote(text) + " is not an image; write REGISTRY/NAME:TAG");
    }
    // Tags are the one part where case matters.
    let tag = tag.map(|tag| format!(":{tag}")).unwrap_or_default();
    let digest = digest.map(|digest| format!("@{digest}").to_lowercase());
    Ok(Some(name + &tag + &digest.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_with_one_of_calicos_names_shows_its_registry() {
        for (image, registry) in [
            ("r:443/cdk/calico/node:v3.27.4", Some("r:443/cdk")),
            ("r:443/calico/cni", Some("r:443")),
            ("r/calico/kube-controllers:v1@sha256:ab", Some("r")),
            ("calico/node:v3.29.3", Some("")),
            ("r/my-calico/node:v3.29.3", None),
            ("r/calico-node:v3.29.3", None),
        ] {
            let found = Registry::of_image(image);
            assert_eq!(found.as_ref().map(|found| &*found.0), registry, "{image}");
        }
    }
}
