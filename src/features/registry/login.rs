//! The option that names the Juju secret, and what that holds.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use crate::cluster;
use crate::condition::{Condition, Reason, Seen};
use crate::config::{Problem, Reader, Registry, text};
use crate::image::login_key;
use crate::secret::Secret;
use crate::world::{Sections, Until, World};

const OPTION: &str = "image-registry-secret";

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The URI of a Juju secret.
    pub secret: Option<String>,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let secret = reader.read(OPTION, text::secret_uri)?;
        Ok(Self { secret })
    }
}

pub struct Login {
    username: Secret,
    password: Secret,
    /// The registries that may be given it.
    hosts: Vec<String>,
}

impl Login {
    /// `default` is the registry of a secret that names none.
    fn parse(contents: &BTreeMap<String, Secret>, default: &Registry) -> Result<Self, String> {
        // A value that was read from a file brings its line end along.
        let value = |key: &str| {
            contents
                .get(key)
                .map(|it| it.expose().trim_end_matches(['\r', '\n']))
        };
        let required = |key| {
            let found = value(key).filter(|text| !text.is_empty()).map(Secret::new);
            found.ok_or(format!("the secret has no key {key}; add it"))
        };
        let (username, password) = (required("username")?, required("password")?);
        if username.expose().contains(':') {
            return Err(
                "the secret's username has a colon; put the password under its own key".into(),
            );
        }
        let named = text::words(value("registry").unwrap_or_default())?;
        let mut registries = (named.iter().map(|word| word.parse()))
            .collect::<Result<Vec<Registry>, _>>()
            .map_err(|_| "the secret's key registry is not a list of HOST[:PORT]; mend it")?;
        registries.extend(named.is_empty().then(|| default.clone()));
        let hosts = registries.iter().map(Registry::host).collect();
        Ok(Self {
            username,
            password,
            hosts,
        })
    }

    /// In the format of Docker's `config.json`, which the kubelet reads too.
    pub fn docker_config(&self) -> Secret {
        docker_config(self.auths())
    }

    pub(super) fn auths(&self) -> Auths {
        let auth = BASE64_STANDARD.encode(format!(
            "{}:{}",
            self.username.expose(),
            self.password.expose()
        ));
        let entry = |host: &String| (login_key(host).into(), json!({"auth": auth}));
        self.hosts.iter().map(entry).collect()
    }
}

/// The entries of Docker's `config.json`, by registry. They hold passwords.
pub(super) type Auths = Map<String, Value>;

pub(super) fn docker_config(auths: Auths) -> Secret {
    Secret::new(json!({"auths": auths}).to_string())
}

/// The inner error says what is wrong with a secret that Juju did give.
fn read(world: &World, uri: &str, default: &Registry) -> Seen<Result<Login, String>> {
    if world.context.juju_major < 3 {
        return Ok(Err("Juju 2.9 has no secrets; clear the option".into()));
    }
    let cure = format!("run juju grant-secret {uri} {}", world.application());
    let unreadable = |error| Reason::LoginUnreadable.with(format!("{error}; {cure}"));
    Ok(Login::parse(
        &world.secret(uri).map_err(unreadable)?,
        default,
    ))
}

/// `None` while the options in force name no secret.
pub fn in_force(world: &World) -> Seen<Option<&Login>> {
    let login = world.cached(Until::HookEnds, |world| {
        let Some(uri) = &world.options::<Options>()?.secret else {
            return Ok(None);
        };
        let login = read(world, uri, &cluster::registry_for(world, world.options()?)?)?;
        login
            .map(Some)
            .map_err(|cause| Reason::BadLogin.with(cause))
    });
    login.map(Option::as_ref)
}

pub fn validate(world: &World, proposed: &dyn Sections) -> Seen<Option<Condition>> {
    let Some(uri) = &proposed.get::<Options>()?.secret else {
        return Ok(None);
    };
    Ok(match read(world, uri, &Registry::default()) {
        Err(unreadable) => Some(unreadable),
        Ok(login) => login.err().map(|cause| Problem::new(OPTION, cause).into()),
    })
}
