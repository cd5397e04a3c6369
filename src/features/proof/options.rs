//! The one switch of proofs and probes.

use crate::config::{Problem, Reader};

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub is_on: bool,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let is_on = reader.switch("prove-network", true)?;
        Ok(Self { is_on })
    }
}
