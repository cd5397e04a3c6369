//! The agent's own options.

use crate::config::{Problem, Reader};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub ignore_loose_rpf: bool,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        Ok(Self {
            ignore_loose_rpf: reader.switch("ignore-loose-rpf", false)?,
        })
    }
}
