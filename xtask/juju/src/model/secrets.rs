//! User secrets. A secret is named by its URI or its name.

use anyhow::{Context, Result, ensure};

use super::{Model, bag};
use crate::Bag;
use crate::state::{Secret, State, secret_id};

impl Model {
    /// Returns the secret's URI.
    pub fn add_secret(&self, name: &str, content: &[(&str, &str)]) -> Result<String> {
        self.change(|state| {
            ensure!(state.version.has_secrets(), "Juju 2.9 has no secrets");
            ensure!(
                find(state, name).is_err(),
                "secret with name {name:?} already exists"
            );
            let secret = Secret {
                name: name.to_owned(),
                revisions: vec![checked(content)?],
                granted_to: [].into(),
            };
            let mut id = uuid::Uuid::new_v4().simple().to_string();
            id.truncate(20);
            state.secrets.insert(id.clone(), secret);
            Ok(format!("secret:{id}"))
        })
    }

    /// Granting brings no hook.
    pub fn grant_secret(&self, secret: &str, app: &str) -> Result<()> {
        self.change(|state| {
            state.app(app)?;
            find(state, secret)?.granted_to.insert(app.to_owned());
            Ok(())
        })
    }

    pub fn revoke_secret(&self, secret: &str, app: &str) -> Result<()> {
        self.change(|state| {
            find(state, secret).map(|secret| secret.granted_to.retain(|granted| granted != app))
        })
    }

    /// Replaces the content. Units that have read the secret get `secret-changed`.
    pub fn update_secret(&self, secret: &str, content: &[(&str, &str)]) -> Result<()> {
        let content = checked(content)?;
        self.change(|state| {
            let revisions = &mut find(state, secret)?.revisions;
            if revisions.last() != Some(&content) {
                revisions.push(content);
            }
            Ok(())
        })
    }
}

fn find<'a>(state: &'a mut State, uri_or_name: &str) -> Result<&'a mut Secret> {
    let mut secrets = state.secrets.iter_mut();
    let found = secrets
        .find(|(id, secret)| secret.name == uri_or_name || secret_id(uri_or_name) == Some(id));
    Ok(found
        .with_context(|| format!("secret {uri_or_name:?} not found"))?
        .1)
}

fn checked(content: &[(&str, &str)]) -> Result<Bag> {
    ensure!(!content.is_empty(), "missing secret value");
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    for (key, _) in content {
        let is_long_enough = key.chars().filter(|c| *c != '-').count() >= 3;
        ensure!(
            key.starts_with(char::is_alphabetic) && is_long_enough && key.split('-').all(is_word),
            "key {key:?} not valid"
        );
    }
    Ok(bag(content))
}
