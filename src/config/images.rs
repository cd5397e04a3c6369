//! The release, and where its images come from.

use super::text::quote;
use super::{Options, Problem};
use crate::calico::Release;
use crate::calico::manifests::Images;
use crate::calico::steps::Stage;

const DEFAULT_REGISTRY: &str = "rocks.canonical.com:443/cdk";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSources {
    /// `None` leaves it to the container runtime.
    pub registry: Option<String>,
    pub node: Option<String>,
    pub controller: Option<String>,
}

impl ImageSources {
    pub fn stage(&self, release: Release) -> Stage {
        Stage {
            release,
            images: self.at(release),
        }
    }

    pub fn unpinned(&self) -> Self {
        Self {
            registry: self.registry.clone(),
            node: None,
            controller: None,
        }
    }

    /// Leaves out a pinned image whose tag names another release.
    pub fn pinned_only_at(&self, release: Release) -> Stage {
        let fits = |image: &String| Release::of_image(image).is_none_or(|pinned| pinned == release);
        let (node, controller) = (
            self.node.clone().filter(fits),
            self.controller.clone().filter(fits),
        );
        Self {
            node,
            controller,
            ..self.unpinned()
        }
        .stage(release)
    }

    pub fn at(&self, release: Release) -> Images {
        let prefix = self
            .registry
            .as_ref()
            .map(|registry| format!("{registry}/"))
            .unwrap_or_default();
        let standard = |name: &str| format!("{prefix}calico/{name}:{release}");
        Images {
            node: self.node.clone().unwrap_or_else(|| standard("node")),
            cni: standard("cni"),
            controller: self
                .controller
                .clone()
                .unwrap_or_else(|| standard("kube-controllers")),
        }
    }
}

pub fn release(text: &str) -> Result<Option<Release>, String> {
    match text.parse::<Release>() {
        _ if text.is_empty() => Ok(None),
        Ok(release) if release.is_supported() => Ok(Some(release)),
        _ => Err(format!(
            "{} is not a known release; use {}",
            quote(text),
            Release::choices()
        )),
    }
}

pub fn read(options: &Options<'_>) -> Result<ImageSources, Problem> {
    Ok(ImageSources {
        registry: options.read_or("image-registry", DEFAULT_REGISTRY, registry)?,
        node: options.read("calico-node-image", image)?,
        controller: options.read("calico-policy-image", image)?,
    })
}

fn without_scheme(text: &str) -> Result<&str, String> {
    if text.split('@').skip(1).any(|after| !is_digest(after)) {
        return Err(
            "it has an @ that starts no digest; give credentials to the container runtime".into(),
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

/// `HOST[:PORT][/PATH]`, or a path alone.
fn is_location(text: &str) -> bool {
    let mut parts = text.split('/');
    let is_host = |part: &str| match part.parse::<http::uri::Authority>() {
        Ok(at) => {
            (is_word(at.host()) || at.host().starts_with('['))
                && (at.port().is_some() || at.host() == part)
        }
        Err(_) => false,
    };
    text.len() <= 255 && parts.next().is_some_and(is_host) && parts.all(is_word)
}

fn registry(text: &str) -> Result<Option<String>, String> {
    match without_scheme(text)?.trim_end_matches('/').to_lowercase() {
        _ if text.is_empty() => Ok(None),
        registry if is_location(&registry) => Ok(Some(registry)),
        _ => Err(format!(
            "{} is not a registry; write HOST[:PORT][/PATH]",
            quote(text)
        )),
    }
}

fn image(text: &str) -> Result<Option<String>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let reference = without_scheme(text)?;
    if reference.starts_with('/') {
        return Err(format!(
            "{} has an empty registry; put yours before the first /",
            quote(text)
        ));
    }
    let (reference, digest) = reference.split_at(reference.find('@').unwrap_or(reference.len()));
    let (name, tag) = match reference.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name.to_lowercase(), Some(tag)),
        _ => (reference.to_lowercase(), None),
    };
    if !is_location(&name) || !tag.is_none_or(|tag| is_word(tag) && tag.len() <= 128) {
        return Err(format!(
            "{} is not an image; write REGISTRY/NAME:TAG",
            quote(text)
        ));
    }
    // Tags are the one part where case matters.
    let tag = tag.map(|tag| format!(":{tag}")).unwrap_or_default();
    Ok(Some(name + &tag + &digest.to_lowercase()))
}
