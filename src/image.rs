//! The name of a container image: `REPOSITORY[:TAG][@DIGEST]`.

pub struct ImageName<'a> {
    /// With the registry, if the name has one.
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> ImageName<'a> {
    /// Only splits the text. Whether the parts are well formed is the caller's question.
    pub fn parse(text: &'a str) -> Self {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(digest)),
            None => (text, None),
        };
        // A colon before the last slash starts the registry's port.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        Self {
            repository: tagged.map_or(name, |(repository, _)| repository),
            tag: tagged.map(|(_, tag)| tag),
            digest,
        }
    }

    /// `HOST[:PORT]`. Docker and the kubelet take a name without one for Docker Hub's.
    pub fn host(&self) -> &'a str {
        match self.repository.split_once('/') {
            Some((host, _)) if self.has_registry() => host,
            _ => "docker.io",
        }
    }

    pub fn has_registry(&self) -> bool {
        let first = self.repository.split_once('/');
        first.is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost")
    }
}

/// What a registry is called in Docker's `config.json`.
pub fn login_key(host: &str) -> &str {
    match host {
        "docker.io" => "https://index.docker.io/v1/",
        other => other,
    }
}
