//! Actions. They plan with the handlers' own code, and only the same effects change anything.

mod addresses;
mod connectivity;
mod diagnose;
mod flannel;
mod plan;
mod refresh;
mod resources;
mod show_state;
mod upgrade_complete;

use std::time::Duration;

use log::info;

pub use connectivity::probe;

use crate::health::Condition;
use crate::juju::{self, Bag, Values};
use crate::reactive::Performed;
use crate::world::{Effect, World};

/// Why an action failed, for the person who ran it.
struct Failure(String);

impl From<Condition> for Failure {
    fn from(condition: Condition) -> Self {
        Self(condition.to_string())
    }
}

impl From<juju::Error> for Failure {
    fn from(error: juju::Error) -> Self {
        Self(error.to_string())
    }
}

type Results = Result<Bag, Failure>;

pub fn run(name: &str, mut world: World) -> Result<(), juju::Error> {
    let params = world.juju().action_get()?;
    let outcome = match name {
        "upgrade-complete" => {
            upgrade_complete::run(&mut world, params.get("force") == Some(&true.into()))
        }
        "pre-refresh-check" => refresh::check(&world),
        "resume-refresh" => refresh::resume(
            &mut world,
            params.get("check-health-of-refreshed-units") != Some(&false.into()),
        ),
        "change-cidr" => flannel::change_cidr(&mut world, &params),
        "check-connectivity" => connectivity::run(&mut world, &params),
        "ipam-report" => addresses::run(&world),
        "list-images" => refresh::list_images(&world),
        "diagnose" => Ok(diagnose::run(&world)),
        "show-state" => Ok(show_state::run(&world)),
        "plan" => plan::run(&mut world, text(&params, "options")),
        "list-versions" => Ok(refresh::list_versions()),
        "list-resources" => resources::list(&world, text(&params, "resources")),
        "sync-resources" => resources::sync(&mut world, text(&params, "resources")),
        "scrub-resources" => resources::scrub(&mut world, text(&params, "resources")),
        _ => Err(Failure(format!("This charm has no action {name}"))),
    };
    match outcome {
        Ok(results) if results.is_empty() => Ok(()),
        Ok(results) => world.juju().action_set(&results),
        Err(Failure(message)) => world.juju().action_fail(&message),
    }
}

/// The time on each server that an action needs, if a hook's is too short for it.
pub fn allowance(name: &str) -> Option<Duration> {
    ["check-connectivity", "ipam-report"]
        .contains(&name)
        .then_some(Duration::from_secs(120))
}

fn text<'a>(params: &'a Values, name: &str) -> &'a str {
    params
        .get(name)
        .and_then(|value| value.as_str())
        .unwrap_or_default()
}

/// A line for each item. Keys with none are left out.
fn results<K: ToString>(lists: impl IntoIterator<Item = (K, Vec<String>)>) -> Bag {
    let filled = lists.into_iter().filter(|(_, lines)| !lines.is_empty());
    filled
        .map(|(key, lines)| (key.to_string(), lines.join("\n")))
        .collect()
}

fn require_leader(world: &World) -> Result<(), Failure> {
    let leader = format!("{}/leader", world.unit().application);
    let advice = || {
        Failure(format!(
            "Only the leader does this; run the action on {leader}"
        ))
    };
    world.is_leader()?.then_some(()).ok_or_else(advice)
}

/// Stops early if what was planned on has changed. The caller reads back what happened.
fn carry_out(world: &mut World, action: &str, effects: &[Effect]) -> Result<(), Failure> {
    for effect in effects {
        require_leader(world)?;
        info!("{action}: {effect}");
        if world.carry_out(effect)? == Performed::Stale {
            return require_leader(world);
        }
    }
    Ok(())
}
