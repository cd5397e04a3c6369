//! `config-get`, `resource-get`, and the `state-*` tools.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Call;
use super::args::usage;
use super::output::select;
use crate::Bag;
use crate::agent::host;

pub fn config_get(call: &mut Call) -> Result<Value> {
    let mut config = call.context.config.clone();
    match (call.args.at_most()?, call.args.is_set("all")) {
        ([Some(_)], true) => return Err(usage("cannot use argument --all together with key")),
        ([Some(key)], false) => return Ok(config.remove(&key).unwrap_or_default()),
        ([None], all) => config.retain(|_, value| all || !value.is_null()),
    }
    Ok(config.into())
}

pub fn resource_get(call: &mut Call) -> Result<String> {
    let name = call.args.one("resource name")?;
    let app = call.state.app(&call.app())?;
    let charm = app.charm()?;
    let (declared, content) = charm
        .metadata
        .resources
        .get(&name)
        .zip(app.resources.get(&name))
        .with_context(|| {
            format!(
                "could not download resource: HTTP request failed: resource#{}/{name} not found",
                call.app()
            )
        })?;
    let machine = &call.state.host_of(&call.context.unit)?.machine;
    let dir = host::agent_dir(&call.context.unit)
        .join("resources")
        .join(&name);
    let file = machine.root().join(&dir).join(&declared.filename);
    if !fs::read(&file).is_ok_and(|present| present == *content) {
        fs::create_dir_all(machine.root().join(&dir))?;
        host::replace_file(&file, content, 0o644)?;
    }
    Ok(machine
        .root_inside()
        .join(dir)
        .join(&declared.filename)
        .display()
        .to_string())
}

pub fn state_get(call: &mut Call) -> Result<Value> {
    let [key] = call.args.at_most()?;
    let stored = call
        .context
        .pending
        .charm_state
        .as_ref()
        .unwrap_or(&call.unit()?.charm_state);
    match key.filter(|key| key != "-") {
        None if stored.is_empty() => Ok(Value::Null),
        None => Ok(select(stored, None)),
        Some(key) => {
            ensure!(
                stored.contains_key(&key) || !call.args.is_set("strict"),
                "{key:?} not found"
            );
            Ok(stored.get(&key).cloned().unwrap_or_default().into())
        }
    }
}

pub fn state_set(call: &mut Call) -> Result<()> {
    let changes = call.args.settings(call.input)?;
    pending_state(call)?.extend(changes);
    Ok(())
}

pub fn state_delete(call: &mut Call) -> Result<()> {
    let key = call.args.one("key")?;
    pending_state(call)?.remove(&key);
    Ok(())
}

fn pending_state<'a>(call: &'a mut Call) -> Result<&'a mut Bag> {
    let committed = call.unit()?.charm_state.clone();
    Ok(call.context.pending.charm_state.get_or_insert(committed))
}
