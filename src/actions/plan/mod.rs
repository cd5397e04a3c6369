//! `plan`: says what a change of options would do, by surveying the handlers with those options.

mod consequences;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;

use super::common::{Params, Results, results};
use crate::calico::{Readiness, ResourceKind};
use crate::charm::options::{self, Config};
use crate::charm::table::{ROLLOUT_STEPS, TABLE};
use crate::cluster;
use crate::condition::{Condition, Reason, Seen};
use crate::config::{self, PodNetwork};
use crate::difference::{self, Dropped};
use crate::features::{node, pod_settings, pools, rollout};
use crate::kubernetes::Kind;
use crate::reactive::{Outcome, survey};
use crate::words::{join, texts};
use crate::world::{Effect, Executor, Impact, World};

pub fn run(executor: &mut Executor, params: &Params) -> Results {
    let changes = config::proposal(params.text("options"));
    let changes = changes.map_err(|cause| format!("Invalid options: {cause}"))?;
    let known = config::names(executor.world().flavor());
    if let Some(unknown) = changes.keys().find(|name| !known.contains(name)) {
        return Err(format!("Invalid options: there is no option {unknown:?}").into());
    }
    let mut values = executor.world().option_values()?.clone();
    let before = executor.world().options::<Config>().ok().cloned();
    let flannel = before.as_ref().map(|config| &config.flannel);
    values.extend(changes);
    let world = executor.dry_run(values);
    // With either server away the plan would look shorter than it is.
    cluster::readiness(world)?;
    cluster::daemon_set(world)?;
    let in_force = world.in_force()?;
    if !in_force.is_current {
        return Err(join(&in_force.remarks, ". ").into());
    }

    let (mut effects, mut notes) = (Vec::new(), options::remarks(world)?);
    let mut handlers = TABLE.to_vec();
    handlers.retain(|handler| !ROLLOUT_STEPS.contains(&handler.name));
    for (_, outcome) in survey(world, &handlers).outcomes {
        match outcome {
            Outcome::Due(due, more) => {
                effects.extend(due);
                notes.extend(more);
            }
            Outcome::Done(more) => notes.extend(more),
            Outcome::Waiting(condition) => notes.push(condition),
            Outcome::Guarded(_) | Outcome::Failed(_) | Outcome::Unsettled(_) => {}
        }
    }
    if cluster::readiness(world)? == Readiness::Locked {
        notes.push(Reason::DatastoreLocked.with("pools would not change until it is unlocked"));
    }
    let mut others = cluster::members(world)?;
    others.retain(|member| member.unit != *world.unit());
    effects.extend(node::changes_of(world, &others)?);

    let mut lists: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut lines = Vec::new();
    for effect in &effects {
        lines.extend(
            effect
                .impact()
                .map(|impact| Seen::Ok((impact, describe(world, effect, before.as_ref())?)))
                .transpose()?,
        );
    }
    let restarts = consequences::restarts(world, &effects, flannel)?;
    lines.extend(restarts.into_iter().map(|line| (Impact::Restart, line)));
    for (impact, line) in lines.into_iter().chain(later_steps(world, &notes)?) {
        lists.entry(impact.to_string()).or_default().push(line);
    }
    let counts = lists
        .iter()
        .map(|(impact, lines)| format!("{} to {impact}", lines.len()));
    let changes_turns = before.as_ref().map(|config| &config.rollout) != Some(world.options()?);
    let summary = match lists.is_empty() {
        true if world.options() != Ok(&world.datastore_type()?) => {
            "Nothing would change until move-datastore is run".into()
        }
        true if changes_turns => "Nothing would change until the next rollout".into(),
        true => "Nothing would change".into(),
        false => join(counts, ", "),
    };
    lists.insert("summary".into(), vec![summary]);
    if changes_turns || starts_rollout(world, &effects)? {
        lists.insert("rollout".into(), rollout::describe_turns(world)?);
    }
    lists.insert("notes".into(), texts(notes));
    lists.insert("release".into(), texts(consequences::releases(world)?));
    let interruptions = consequences::interruptions(world, &effects, flannel)?;
    lists.insert("interruption".into(), interruptions);
    lists.extend(consequences::of_move(world)?);
    Ok(results(lists))
}

fn starts_rollout(world: &World, effects: &[Effect]) -> Seen<bool> {
    let replaces_agents = |effect: &Effect| matches!(effect, Effect::Apply(object, Impact::Restart) if object.id == cluster::daemon_set_id());
    // Flannel's restarts are left out, as they take no turns.
    Ok(effects.iter().any(replaces_agents)
        || !consequences::restarts(world, effects, None)?.is_empty())
}

/// An effect, with the values that it changes.
fn describe(world: &World, effect: &Effect, before: Option<&Config>) -> Seen<String> {
    let (subject, mut differences) = match effect {
        Effect::Save(save) if save.resource().exists() => {
            (format!("change {}", save.resource()), save.differences())
        }
        Effect::Apply(object, _) if object.id.kind != Kind::of::<Secret>() => {
            let live = world.object(&object.id)?;
            let changes = live.map(|live| difference::between(&live, &object.body, Dropped::Stay));
            let gone = before.map(|config| pod_settings::taken_out(&config.pods, object));
            (
                effect.to_string(),
                changes.into_iter().chain(gone).flatten().collect(),
            )
        }
        _ => return Ok(effect.to_string()),
    };
    // The charm's digests and labels only follow the rest.
    differences.retain(|change| {
        !change.path.starts_with("metadata") && !change.path.contains("calico.charm/")
    });
    let values = join(differences, ", ").replace("spec.template.spec.", "");
    Ok(match values.replace("spec.template.metadata.", "") {
        values if values.is_empty() => subject,
        values => format!("{subject}: {values}"),
    })
}

/// What the handlers put off until it is safe.
fn later_steps(world: &World, notes: &[Condition]) -> Seen<Vec<(Impact, String)>> {
    let (network, mut steps) = (world.options::<PodNetwork>()?, Vec::new());
    if network.manage_pools {
        let (wanted, existing) = (network.managed_pools(), pools::existing(world, network)?);
        for old in pools::changes::old_pools(&wanted, &existing, world.now()) {
            let step = format!("delete {} once it is empty", old.resource);
            steps.push((Impact::Delete, step));
        }
    }
    if notes.iter().any(|note| note.reason == Reason::MeshStillOn) {
        let global = world.calico_global(ResourceKind::BgpConfiguration)?;
        let when = "once every node has another BGP session";
        let step = format!("change {global}: nodeToNodeMeshEnabled: true -> false, {when}");
        steps.push((Impact::Change, step));
    }
    Ok(steps)
}
