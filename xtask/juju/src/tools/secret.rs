//! `secret-get`.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Call;
use super::args::usage;
use super::output::select;
use crate::state::{SecretUse, secret_id};

/// The first read fixes the revision that later ones return. `--peek` looks past it, and `--refresh` moves it.
pub fn get(call: &mut Call) -> Result<Value> {
    let [uri, key] = call.args.at_most()?;
    let (peek, refresh) = (call.args.is_set("peek"), call.args.is_set("refresh"));
    if peek && refresh {
        return Err(usage("specify one of --peek or --refresh but not both"));
    }
    let label = call.args.value("label").map(String::from);
    let id = match (&uri, &label) {
        (Some(uri), _) => {
            secret_id(uri).ok_or_else(|| usage(format!("secret URI {uri:?} not valid")))?
        }
        (None, Some(label)) => {
            let found = call
                .unit()?
                .agent
                .secrets
                .iter()
                .find(|(_, used)| used.label == *label);
            found
                .with_context(|| format!("consumer label {label:?} not found"))?
                .0
        }
        (None, None) => return Err(usage("require either a secret URI or label")),
    }
    .to_owned();

    let secret = call
        .state
        .secrets
        .get(&id)
        .with_context(|| format!("secret {id:?} not found"))?;
    ensure!(secret.granted_to.contains(&call.app()), "permission denied");
    let revisions = secret.revisions.clone();
    let latest = revisions.len();
    let first_use = SecretUse {
        tracked: latest,
        announced: latest,
        label: String::new(),
    };
    let used = call
        .unit_mut()?
        .agent
        .secrets
        .entry(id)
        .or_insert(first_use);
    if let Some(label) = label {
        used.label = label;
    }
    if refresh {
        used.tracked = latest;
    }
    let content = &revisions[if peek { latest } else { used.tracked } - 1];

    let Some(key) = key else {
        return Ok(select(content, None));
    };
    let name = key.strip_suffix("#base64").unwrap_or(&key);
    let value = content
        .get(name)
        .with_context(|| format!("secret key value {name:?} not found"))?;
    Ok(if name == key {
        value.clone()
    } else {
        BASE64_STANDARD.encode(value)
    }
    .into())
}
