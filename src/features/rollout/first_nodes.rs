//! The nodes that an operator wants a change to reach before the others.

use std::fmt;

use super::Options;
use crate::calico::is_name;
use crate::cluster::{self, Machine};
use crate::condition::Seen;
use crate::config::text::{self, quote};
use crate::config::{NodeLabel, Problem};
use crate::juju::UnitName;
use crate::words::{join, name_some};
use crate::world::World;

pub const OPTION: &str = "refresh-first-nodes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Node(String),
    /// This application's unit on that node.
    Unit(UnitName),
    Label(NodeLabel),
}

pub fn read(text: &str, application: &str) -> Result<Vec<Choice>, String> {
    // `KEY = VALUE` is one entry, and `KEY= NODE` two: a label can be empty.
    let tight = join(text.split(" =").map(|part| part.trim_matches(' ')), "=");
    let choice = |word: &String| {
        // `juju status` marks the leader with a star.
        let name = word.trim_end_matches('*').to_lowercase();
        match name.parse::<UnitName>() {
            Ok(unit) if unit.application == application => Ok(Choice::Unit(unit)),
            Ok(unit) => Err(format!(
                "{} is not a unit of {application}; name the {application} unit under it",
                quote(&unit.to_string())
            )),
            Err(_) if is_name(&name) => Ok(Choice::Node(name)),
            Err(_) => match NodeLabel::read(word) {
                Ok(Some(label)) if word.contains('=') => {
                    label.check().map(|()| Choice::Label(label))
                }
                _ => Err(quote(word)
                    + " is not a node, a unit or a label; write one like worker-3, calico/3 or KEY=VALUE"),
            },
        }
    };
    text::items(&tight)?.iter().map(choice).collect()
}

/// That of the first entry that picks this machine.
pub fn place(first: &[Choice], machine: &Machine<'_>) -> Option<usize> {
    first.iter().position(|choice| choice.picks(machine))
}

impl Choice {
    fn picks(&self, machine: &Machine<'_>) -> bool {
        match self {
            Self::Node(name) => machine.name == name,
            Self::Unit(unit) => machine.report.is_some_and(|report| report.unit == *unit),
            Self::Label(label) => machine
                .node
                .is_some_and(|node| label.is_among(&node.metadata.labels)),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Unit(unit) => unit.fmt(f),
            Self::Label(label) => label.fmt(f),
        }
    }
}

/// After a slip of the hand, some other node would be the first to get a change. A new cluster's
/// nodes may be yet to come.
pub fn objections(world: &World, first: &[Choice]) -> Seen<Vec<Problem>> {
    if first.is_empty() || !cluster::has_run(world)? {
        return Ok(Vec::new());
    }
    let picked = cluster::machines(world, |machine| {
        Some(Vec::from_iter(
            first.iter().filter(|choice| choice.picks(&machine)),
        ))
    })?
    .concat();
    let idle = first.iter().filter(|choice| !picked.contains(choice));
    let problem = |choice| {
        Problem::new(
            OPTION,
            format!("no node matches {choice}; mend or remove it"),
        )
    };
    Ok(idle.map(problem).collect())
}

/// The order and the pace of a rollout, for `plan`.
pub fn describe_turns(world: &World) -> Seen<Vec<String>> {
    let options = world.options::<Options>()?;
    let mut nodes = cluster::machines(world, |machine| {
        Some((place(&options.first, &machine), machine.name.to_owned()))
    })?;
    let (count, batch) = (nodes.len(), options.batch.of(nodes.len()));
    nodes.retain(|(place, _)| place.is_some());
    nodes.sort();
    let first = name_some(nodes.iter().map(|(_, name)| name));
    let first = (!first.is_empty()).then(|| format!("first {first}"));
    let pace = format!("one of {count} nodes alone, then {batch} at a time");
    Ok(first.into_iter().chain([pace]).collect())
}
