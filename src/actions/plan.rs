//! Says what a change of options would do, by surveying the handlers with those options.

use std::collections::BTreeMap;

use super::{Failure, Results, results};
use crate::calico::pools;
use crate::calico::readiness::Readiness;
use crate::calico::resource::Kind;
use crate::config;
use crate::handlers::{TABLE, node};
use crate::health::{Condition, Reason, Seen};
use crate::reactive::{Outcome, survey};
use crate::world::{Impact, World, admission};

const ROLLOUT_HANDLERS: [&str; 3] = ["choose-release", "fetch-images", "roll-agents"];

pub fn run(world: &mut World, proposal: &str) -> Results {
    let changes =
        config::proposal(proposal).map_err(|cause| Failure(format!("Invalid options: {cause}")))?;
    let known = config::names(world.flavor());
    if let Some(unknown) = changes.keys().find(|name| !known.contains(name)) {
        return Err(Failure(format!(
            "Invalid options: there is no option {unknown:?}"
        )));
    }
    let mut options = world.options()?.clone();
    options.extend(changes);
    world.imagine(options);

    // With either server away the plan would look shorter than it is.
    world.etcd_access()?;
    world.agent_set()?;
    let settings = world.settings()?;
    let mut notes: Vec<Condition> = settings.remarks.clone();
    if !settings.is_current {
        return Err(Failure(
            Vec::from_iter(notes.iter().map(ToString::to_string)).join(". "),
        ));
    }
    notes.extend(
        admission::local_overlap(world, &settings.config).map(|at| Reason::RangeOverlap.with(at)),
    );

    let mut effects = Vec::new();
    // The rollout's own steps are only the means to the changes listed.
    let ends = Vec::from_iter(
        TABLE
            .iter()
            .copied()
            .filter(|handler| !ROLLOUT_HANDLERS.contains(&handler.name)),
    );
    for (_, outcome) in survey(world, &ends).outcomes {
        match outcome {
            Outcome::Due(due, more) => {
                effects.extend(due);
                notes.extend(more);
            }
            Outcome::Done(more) => notes.extend(more),
            Outcome::Waiting(trouble) => notes.push(trouble),
            Outcome::Guarded(_) | Outcome::Failed(_) | Outcome::Unsettled(_) => {}
        }
    }
    if world.readiness()? == Readiness::Locked {
        notes.push(Reason::DatastoreLocked.with("pools would not change until it is unlocked"));
    }
    let mut others = world.members()?;
    others.retain(|member| member.unit != *world.unit());
    effects.extend(node::changes_of(world, &others)?);

    let mut by_impact: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let at_once = effects
        .iter()
        .filter_map(|effect| Some((effect.impact()?, effect.to_string())));
    for (impact, line) in at_once.chain(later_steps(world, &notes)?) {
        by_impact.entry(impact.to_string()).or_default().push(line);
    }
    let count: usize = by_impact.values().map(Vec::len).sum();
    let summary = match count {
        0 => "Nothing would change".into(),
        _ => Vec::from_iter(
            by_impact
                .iter()
                .map(|(impact, lines)| format!("{} to {impact}", lines.len())),
        )
        .join(", "),
    };
    let notes = notes.iter().map(ToString::to_string).collect();
    Ok(results(by_impact.into_iter().chain([
        ("summary".into(), vec![summary]),
        ("notes".into(), notes),
    ])))
}

/// What the handlers put off until it is safe.
fn later_steps(world: &World, notes: &[Condition]) -> Seen<Vec<(Impact, String)>> {
    let mut steps = Vec::new();
    let network = &world.config()?.network;
    if network.manage_pools {
        let retirees = pools::retired(
            &network.managed_pools(),
            &world.calico_list(Kind::IpPool, "")?,
            world.host().now(),
        );
        steps.extend(retirees.iter().map(|old| {
            (
                Impact::Delete,
                format!("delete {} once it is empty", old.resource),
            )
        }));
    }
    if notes.iter().any(|note| note.reason == Reason::MeshStillOn) {
        let global = world.calico_global(Kind::BgpConfiguration)?;
        let step = format!(
            "change {global} nodeToNodeMeshEnabled=false once every node has another BGP session"
        );
        steps.push((Impact::Change, step));
    }
    Ok(steps)
}
