//! The pace of a rollout.

use super::first_nodes::{self, Choice};
use crate::cluster::records::{Hold, Progress};
use crate::config::{Problem, Reader, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub pause: Pause,
    /// The size of each turn after the first.
    pub batch: Batch,
    /// In the order that they go.
    pub first: Vec<Choice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batch {
    Nodes(usize),
    Percent(usize),
}

impl Batch {
    /// A percentage is rounded up, as a DaemonSet's `maxUnavailable` is.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes * percent).div_ceil(100),
        }
    }
}

/// After which turns an operator must say to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    None,
    First,
    All,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let size = |text: &str| text::number(text, 1..=1000);
        let size = reader.read_or("refresh-batch-size", "1", size)?;
        let percent = reader.read("refresh-batch-percent", percent)?;
        if percent.is_some() && size != 1 {
            let text = "it has no effect while refresh-batch-percent is set";
            reader.warn("refresh-batch-size", text);
        }
        let first = |text: &str| first_nodes::read(text, reader.application);
        Ok(Self {
            pause: reader.read("pause-after-unit-refresh", pause)?,
            batch: percent.map_or(Batch::Nodes(size), Batch::Percent),
            first: reader.read(first_nodes::OPTION, first)?,
        })
    }
}

fn percent(text: &str) -> Result<Option<usize>, String> {
    let number = || text::number(text.trim_end_matches('%'), 1..=100);
    (!text.is_empty()).then(number).transpose()
}

fn pause(text: &str) -> Result<Pause, String> {
    match text::fold(text).as_str() {
        "none" | "" => Ok(Pause::None),
        "first" => Ok(Pause::First),
        "all" => Ok(Pause::All),
        _ => Err(text::quote(text) + " is not a choice; use none, first or all"),
    }
}

impl Options {
    /// Whether the turn after this progress waits for an operator.
    pub fn pauses_at(&self, progress: &Progress) -> bool {
        let pauses_here = match self.pause {
            Pause::None => return false,
            Pause::First => progress.turns == 1,
            Pause::All => true,
        };
        progress.held_by == Some(Hold::Pause)
            || (pauses_here && progress.turns > progress.resumed_after)
    }
}
