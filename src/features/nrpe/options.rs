//! The options for Nagios.

use crate::config::text::quote;
use crate::config::{Problem, Reader};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub context: String,
    /// Empty leaves it to the context.
    pub service_groups: Vec<String>,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let groups = |text: &str| {
            let names = text.split([',', '\n']).map(str::trim);
            names
                .filter(|name| !name.is_empty())
                .map(nagios_name)
                .collect()
        };
        Ok(Self {
            context: reader.read_or("nagios_context", "juju", nagios_name)?,
            service_groups: reader.read("nagios_servicegroups", groups)?,
        })
    }
}

/// A name goes into Nagios's own files, and into their names.
pub fn nagios_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.: ".contains(c);
    match text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => Err(quote(text) + " is not a name for Nagios; use letters, digits and hyphens"),
    }
}
