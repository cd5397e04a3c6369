//! `status-set`, `status-get`, `application-version-set`, `juju-log` and `goal-state`.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::Call;
use super::args::usage;
use crate::state::Unit;
use crate::{Level, Status, Workload};

const SETTABLE: [Workload; 4] = [
    Workload::Maintenance,
    Workload::Blocked,
    Workload::Waiting,
    Workload::Active,
];

pub fn set(call: &mut Call) -> Result<()> {
    let [name, message] = call.args.at_most()?;
    let name = name.ok_or_else(|| usage("invalid args, require <status> [message]"))?;
    let Some(workload) = SETTABLE
        .into_iter()
        .find(|workload| workload.to_string() == name)
    else {
        return Err(usage(format!(
            "invalid status {name:?}, expected one of [maintenance blocked waiting active]"
        )));
    };
    let target = target(call)?;
    call.unit_mut()?.agent.has_set_status |= target == call.context.unit;
    call.state
        .set_status(&target, Status::now(workload, message.unwrap_or_default()));
    Ok(())
}

pub fn get(call: &mut Call) -> Result<Value> {
    call.args.at_most::<0>()?;
    let target = target(call)?;
    let with_data = call.args.is_set("include-data");
    let describe = |status: &Status| {
        let mut entry = json!({"status": status.state.to_string()});
        if with_data {
            entry["message"] = status.message.as_str().into();
            entry["status-data"] = json!({});
        }
        entry
    };
    if call.args.is_set("application") {
        let mut entry = describe(&call.state.status_of(&target)?);
        let units = call.state.units_of(&target).into_iter();
        let extras = call.state.app(&target)?.extras.iter();
        entry["units"] = (units.map(|unit| (&unit.name, describe(&unit.status))))
            .chain(extras.map(|name| (name, json!({"status": "active"}))))
            .collect();
        return Ok(json!({"application-status": entry}));
    }
    let status = &call.unit()?.status;
    let is_bare = !with_data
        && call
            .args
            .value("format")
            .is_none_or(|format| format == "smart");
    Ok(if is_bare {
        status.state.to_string().into()
    } else {
        describe(status)
    })
}

fn target(call: &mut Call) -> Result<String> {
    if !call.args.is_set("application") {
        return Ok(call.context.unit.clone());
    }
    ensure!(call.is_leader(), "this unit is not the leader");
    Ok(call.app())
}

pub fn set_version(call: &mut Call) -> Result<()> {
    let version = call.args.one("version")?;
    call.unit_mut()?.workload_version.clone_from(&version);
    call.state.app_mut(&call.app())?.workload_version = version;
    Ok(())
}

pub fn log(call: &mut Call) -> Result<()> {
    if call.args.positional.is_empty() {
        return Err(usage("no message specified"));
    }
    let named = call
        .args
        .value("log-level")
        .and_then(Level::from_name)
        .unwrap_or(Level::Info);
    let level = if call.args.is_set("debug") {
        Level::Debug
    } else {
        named
    };
    call.state.log(
        &call.context.unit,
        level,
        "juju-log",
        call.args.positional.join(" "),
    );
    Ok(())
}

/// The controller's view: it has units and relations for which no hook has run yet.
pub fn goal_state(call: &mut Call) -> Result<Value> {
    call.args.at_most::<0>()?;
    let entry = |status: String, since: &Status| json!({"status": status, "since": since.since.strftime("%F %TZ").to_string()});
    let describe = |unit: &Unit| {
        let status = if unit.dying {
            "dying".to_owned()
        } else {
            unit.shown_status().state.to_string()
        };
        (unit.name.clone(), entry(status, &unit.status))
    };
    let (state, app) = (&*call.state, call.app());
    let mut relations = Map::new();
    for relation in state
        .relations
        .values()
        .filter(|relation| !relation.is_peer())
    {
        let Some(endpoint) = relation.endpoint_of(&app) else {
            continue;
        };
        let remote = relation.remote_of(&app);
        if let Value::Object(related) = relations.entry(&endpoint.name).or_insert(json!({})) {
            let status = if relation.dying { "dying" } else { "joined" };
            related.insert(
                remote.to_owned(),
                entry(status.to_owned(), &state.status_of(remote)?),
            );
            related.extend(state.units_of(remote).into_iter().map(describe));
        }
    }
    let mut units = state.units_of(&app);
    units.retain(|unit| unit.principal.is_none());
    let units = Map::from_iter(units.into_iter().map(describe));
    Ok(json!({"units": units, "relations": relations}))
}
