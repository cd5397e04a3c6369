//! `action-get`, `action-set`, `action-log` and `action-fail`.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::Call;
use super::args::usage;
use crate::agent::context::Job;
use crate::charm::actions::is_valid_name;

const RESERVED_KEYS: [&str; 4] = ["stdout", "stdout-encoding", "stderr", "stderr-encoding"];

pub fn get(call: &mut Call) -> Result<Value> {
    let [path] = call.args.at_most()?;
    let params = Value::Object(parameters(call)?);
    let found = path
        .iter()
        .flat_map(|path| path.split('.'))
        .try_fold(&params, |value, key| value.get(key));
    Ok(found.cloned().unwrap_or_default())
}

pub fn set(call: &mut Call) -> Result<()> {
    let mut results = call.context.action.results.clone();
    for pair in &call.args.positional {
        let (path, value) = pair.split_once('=').ok_or_else(|| {
            usage(format!(
                "argument {pair:?} must be of the form key...=value"
            ))
        })?;
        for key in path.split('.') {
            if !is_valid_name(key) {
                return Err(usage(format!(
                    "key {key:?} must start and end with lowercase alphanumeric, and contain only lowercase alphanumeric and hyphens"
                )));
            }
            if RESERVED_KEYS.contains(&key) {
                return Err(usage(format!("cannot set reserved action key {key:?}")));
            }
        }
        insert(&mut results, path, value);
    }
    parameters(call)?;
    call.context.action.results = results;
    Ok(())
}

pub fn log(call: &mut Call) -> Result<()> {
    if call.args.positional.is_empty() {
        return Err(usage("no message specified"));
    }
    parameters(call)?;
    call.context.action.log.push(call.args.positional.join(" "));
    Ok(())
}

pub fn fail(call: &mut Call) -> Result<()> {
    let [message] = call.args.at_most()?;
    parameters(call)?;
    call.context.action.failure = message.or(Some(
        "action failed without reason given, check action for errors".into(),
    ));
    Ok(())
}

/// Fails outside an action.
fn parameters(call: &Call) -> Result<Map<String, Value>> {
    match &call.context.job {
        Job::Action { params, .. } => Ok(params.clone()),
        Job::Exec {
            script,
            from_client: true,
        } => Ok(Map::from_iter([("command".into(), script.as_str().into())])),
        _ => bail!("not running an action"),
    }
}

/// Dots nest, and a later key replaces a value that is in its way.
fn insert(results: &mut Map<String, Value>, path: &str, value: &str) {
    let Some((key, rest)) = path.split_once('.') else {
        results.insert(path.to_owned(), value.into());
        return;
    };
    let mut nested = match results.remove(key) {
        Some(Value::Object(nested)) => nested,
        _ => Map::new(),
    };
    insert(&mut nested, rest, value);
    results.insert(key.to_owned(), nested.into());
}
