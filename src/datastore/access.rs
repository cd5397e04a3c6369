//! etcd's endpoints and credentials.

use std::collections::{BTreeMap, BTreeSet};

use http::Uri;

use crate::reactive::Digest;
use crate::secret::Secret;

/// Where etcd is and how to prove who we are. The parts are only ever replaced together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// `https://host:port`, sorted, so that their order on the relation means nothing.
    pub endpoints: Vec<String>,
    pub ca: String,
    pub certificate: String,
    pub key: Secret,
}

impl Access {
    /// Stored in records and annotations, so its inputs and their order stay as they are.
    pub fn digest(&self) -> Digest {
        Digest::of(&(
            &self.endpoints,
            &self.ca,
            &self.certificate,
            self.key.expose(),
        ))
    }

    /// Reads the bag of one etcd unit. `None` while it is incomplete.
    pub fn from_bag(bag: &BTreeMap<String, String>) -> Option<Result<Self, String>> {
        let field = |name: &str| {
            bag.get(name)
                .map(|text| text.trim())
                .filter(|text| !text.is_empty())
        };
        let (ca, certificate) = (field("client_ca")?, field("client_cert")?);
        let (endpoints, key) = (field("connection_string")?, field("client_key")?);
        Some(Self::new(endpoints, ca, certificate, key))
    }

    pub fn new(endpoints: &str, ca: &str, certificate: &str, key: &str) -> Result<Self, String> {
        let separator = |c: char| c == ',' || c.is_whitespace();
        let parts = endpoints.split(separator).filter(|part| !part.is_empty());
        let endpoints = parts.map(endpoint).collect::<Result<BTreeSet<_>, _>>()?;
        if endpoints.is_empty() {
            return Err("connection_string names no endpoint".into());
        }
        Ok(Self {
            endpoints: endpoints.into_iter().collect(),
            ca: pem(ca),
            certificate: pem(certificate),
            key: Secret::new(pem(key)),
        })
    }

    pub fn connection_string(&self) -> String {
        self.endpoints.join(",")
    }

    /// The host and port of each endpoint, with no brackets around an IPv6 address.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, u16)> {
        self.endpoints.iter().filter_map(|endpoint| {
            let (host, port) = endpoint.strip_prefix("https://")?.rsplit_once(':')?;
            Some((host.trim_matches(['[', ']']), port.parse().ok()?))
        })
    }
}

fn pem(text: &str) -> String {
    text.trim()
        .lines()
        .flat_map(|line| [line.trim_end(), "\n"])
        .collect()
}

/// Endpoints end up in a shell file and in JSON that Calico fills in by plain substitution, so
/// only what a host name or address can hold is let through.
fn endpoint(text: &str) -> Result<String, String> {
    let parse = || {
        let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
        let plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
        let valid = uri.scheme_str() == Some("https")
            && uri.path() == "/"
            && uri.authority()?.as_str().chars().all(plain);
        valid.then_some(format!("https://{}:{}", uri.host()?, uri.port_u16()?))
    };
    // Not quoted, since a URL can hold a password.
    parse().ok_or_else(|| "connection_string has an entry that is not https://HOST:PORT".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_spacing_and_line_ends_mean_nothing() {
        let clean = Access::new(
            "https://10.0.0.1:2379,https://[fd00::2]:2379",
            "A\nB",
            "C",
            "K",
        );
        let loose = Access::new(
            "https://[FD00::2]:2379/, https://10.0.0.1:2379,",
            "A\r\nB\r\n",
            "C",
            "K\n",
        );
        assert_eq!(clean, loose);
        let access = clean.unwrap();
        assert_eq!(
            access.hosts().collect::<Vec<_>>(),
            [("10.0.0.1", 2379), ("fd00::2", 2379)]
        );
    }

    #[test]
    fn an_endpoint_cannot_carry_anything_else() {
        for bad in [
            "http://a:1",
            "https://a",
            "https://u:p@a:1",
            "https://$(x):1",
            "https://a';b:1",
            ",",
        ] {
            assert!(Access::new(bad, "", "", "").is_err(), "{bad}");
        }
    }

    #[test]
    fn the_key_does_not_show_in_debug_output() {
        let access = Access::new("https://a:1", "ca", "cert", "hunter2").unwrap();
        assert!(!format!("{access:?}").contains("hunter2"));
    }
}
