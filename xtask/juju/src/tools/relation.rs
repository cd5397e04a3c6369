//! `relation-ids`, `relation-list`, `relation-get` and `relation-set`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Call;
use super::args::usage;
use super::output::select;
use crate::agent::hook::RelationEvent;
use crate::state::{RelationView, app_of, is_unit_name, merge};
use crate::{Bag, RelationId};

pub fn ids(call: &mut Call) -> Result<Value> {
    let [endpoint] = call.args.at_most()?;
    let endpoint = endpoint.or_else(|| Some(call.context.job.relation_hook()?.endpoint.clone()));
    let endpoint = endpoint.ok_or_else(|| usage("no endpoint name specified"))?;
    let views = call
        .unit()?
        .agent
        .relations
        .iter()
        .filter(|(_, view)| view.endpoint == endpoint);
    let ids: BTreeSet<String> = views.map(|(id, _)| format!("{endpoint}:{id}")).collect();
    Ok(ids.into_iter().collect())
}

pub fn list(call: &mut Call) -> Result<Value> {
    let id = chosen(call)?;
    call.args.at_most::<0>()?;
    if call.args.is_set("app") {
        return Ok(view(call, id)?.remote_app.as_str().into());
    }
    let mut members = members(call, id)?;
    if view(call, id)?.remote_app == call.app() {
        members.extend(call.state.app(&call.app())?.extras.iter().cloned());
    }
    Ok(members.into_iter().collect())
}

pub fn get(call: &mut Call) -> Result<Value> {
    let id = chosen(call)?;
    let [key, named] = call.args.at_most()?;
    let hook = call.context.job.relation_hook();
    let owner = if call.args.is_set("app") {
        let named = named
            .as_deref()
            .or(hook.map(|hook| hook.remote_app.as_str()));
        app_of(named.ok_or_else(|| usage("no unit or application specified"))?)
    } else {
        let named = named
            .as_deref()
            .or(hook.and_then(|hook| hook.event.remote_unit()));
        let named = named.ok_or_else(|| usage("no unit or application specified"))?;
        if !is_unit_name(named) {
            return Err(usage(format!(
                "expected unit name, got application name {named:?}"
            )));
        }
        named
    }
    .to_owned();

    let view = view(call, id)?;
    let is_remote = app_of(&owner) == view.remote_app;
    ensure!(
        is_remote || owner == call.context.unit || (owner == call.app() && call.is_leader()),
        "permission denied"
    );
    let stored = read_cached(call, id, &owner)?;
    let pending = call.context.pending.relation_data.get(&(id, owner));
    Ok(select(
        &merge(&stored, pending.unwrap_or(&Bag::new())),
        key.as_deref(),
    ))
}

pub fn set(call: &mut Call) -> Result<()> {
    let id = chosen(call)?;
    let changes = call.args.settings(call.input)?;
    let owner = if call.args.is_set("app") {
        ensure!(call.is_leader(), "cannot write relation settings");
        call.app()
    } else {
        call.context.unit.clone()
    };
    ensure!(
        call.state.relations.contains_key(&id),
        "cannot read relation settings: permission denied"
    );
    ensure!(
        call.state
            .relation(id)?
            .in_scope
            .contains(&call.context.unit),
        "cannot read relation settings: relation unit not found"
    );
    call.context
        .pending
        .relation_data
        .entry((id, owner))
        .or_default()
        .extend(changes);
    Ok(())
}

/// The relation that `-r` names, as `endpoint:N` or `N`, or else the hook's own.
pub(super) fn chosen(call: &Call) -> Result<RelationId> {
    let Some(given) = call.args.value("relation") else {
        return call
            .context
            .job
            .relation_hook()
            .map(|hook| hook.id)
            .ok_or_else(|| usage("no relation id specified"));
    };
    let invalid = |reason| usage(format!("invalid value {given:?} for option -r: {reason}"));
    let id = given
        .rsplit(':')
        .next()
        .and_then(|id| id.parse().ok())
        .ok_or_else(|| invalid("invalid relation id"))?;
    view(call, id)
        .map(|_| id)
        .map_err(|_| invalid("relation not found"))
}

fn view<'a>(call: &'a Call, id: RelationId) -> Result<&'a RelationView> {
    call.unit()?
        .agent
        .relations
        .get(&id)
        .context("relation not found")
}

fn event_on<'a>(call: &'a Call, id: RelationId) -> Option<&'a RelationEvent> {
    call.context
        .job
        .relation_hook()
        .filter(|hook| hook.id == id)
        .map(|hook| &hook.event)
}

/// The agent's view, not the controller's: with the unit that is now joining, without the one now departing.
fn members(call: &Call, id: RelationId) -> Result<BTreeSet<String>> {
    let mut members: BTreeSet<String> = view(call, id)?.members.keys().cloned().collect();
    match event_on(call, id) {
        Some(RelationEvent::Joined { unit }) => members.extend([unit.clone()]),
        Some(RelationEvent::Departed { unit, .. }) => members.retain(|member| member != unit),
        _ => {}
    }
    Ok(members)
}

fn read_cached(call: &mut Call, id: RelationId, owner: &str) -> Result<Bag> {
    let key = (id, owner.to_owned());
    let is_member = members(call, id)?.contains(owner);
    let cached = if is_member {
        view(call, id)?.cache.get(owner)
    } else {
        call.context.bags.get(&key)
    };
    if let Some(bag) = cached {
        return Ok(bag.clone());
    }
    let relation = call.state.relations.get(&id).context("permission denied")?;
    let stored = relation.bags.get(owner);
    let stored = stored.with_context(|| {
        format!(
            "cannot read settings for unit {owner:?} in relation {:?}: settings not found",
            relation.key()
        )
    })?;
    let bag = stored.data.clone();
    if !is_member {
        call.context.bags.insert(key, bag.clone());
    } else if let Some(view) = call.unit_mut()?.agent.relations.get_mut(&id) {
        view.cache.insert(key.1, bag.clone());
    }
    Ok(bag)
}
