//! The units on this machine, as the folders of their agents show them.

use super::World;
use crate::health::Seen;
use crate::host::paths;
use crate::juju::UnitName;
use crate::metadata::{self, Metadata};

impl World {
    /// This unit too, for as long as Juju keeps it here.
    pub fn units_here(&self) -> Seen<Vec<UnitName>> {
        let tags = self.list_files(paths::JUJU_AGENTS)?;
        Ok(Vec::from_iter(
            tags.iter().filter_map(|tag| UnitName::of_tag(tag)),
        ))
    }

    /// The unit of `application` that shares this one's machine. The principal comes first.
    pub fn neighbour(&self, application: &str) -> Seen<Option<UnitName>> {
        let is_of_it = |unit: &UnitName| unit.application == application;
        match self.context.principal.clone().filter(is_of_it) {
            None => Ok(self.units_here()?.into_iter().find(is_of_it)),
            principal => Ok(principal),
        }
    }

    /// Of the charm that a unit on this machine runs. `None` also while Juju is unpacking it.
    pub fn metadata_of(&self, unit: &UnitName) -> Seen<Option<Metadata>> {
        let text = self.read_text(paths::charm_folder(unit).join(metadata::FILE))?;
        Ok(text.and_then(|text| Metadata::parse(&text).ok()))
    }
}
