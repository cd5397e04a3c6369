//! What a unit keeps on its disk for the timer and for later hooks. All of it can be lost.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Connector, Ports, World};
use crate::flavor::Flavor;
use crate::health::Seen;
use crate::host::Host;
use crate::host::paths::UnitFiles;
use crate::juju::{Answers, Context, Event, UnitName};
use crate::secret::Secret;
use crate::{timer, versioned};

const VERSION: u32 = 1;

/// `None` also for one that is damaged or in a later format.
pub(super) fn read_note<T: DeserializeOwned>(host: &dyn Host, path: &Path) -> Option<T> {
    versioned::decode(&host.read(path).ok()??, VERSION).ok()
}

/// All that a hook learns from Juju.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LastHook {
    flavor: Flavor,
    #[serde(default)]
    is_for_takeover: bool,
    principal: Option<UnitName>,
    model_name: String,
    model_uuid: String,
    juju_major: u32,
    proxy: Vec<(String, String)>,
    pub answers: Answers,
}

impl World {
    /// The world with Juju as it was in the last hook. For looking only.
    pub fn between_hooks(
        host: Box<dyn Host>,
        connector: Box<dyn Connector>,
        unit: &UnitName,
    ) -> Option<Self> {
        let last: LastHook = read_note(host.as_ref(), &UnitFiles::of(unit).last_hook())?;
        let context = Context {
            event: Event::Hook(timer::HOOK.into()),
            flavor: last.flavor,
            is_for_takeover: last.is_for_takeover,
            unit: unit.clone(),
            principal: last.principal,
            model_name: last.model_name,
            model_uuid: last.model_uuid,
            juju_major: last.juju_major,
            relation: None,
            remote_unit: None,
            proxy: last
                .proxy
                .into_iter()
                .map(|(name, url)| (name, Secret::new(url)))
                .collect(),
        };
        let juju = Box::new(last.answers);
        Some(Self::new(
            context,
            Ports {
                juju,
                host,
                connector,
            },
        ))
    }

    pub fn save_last_hook(&self) -> Seen<()> {
        let (context, mut answers) = (&self.context, self.recorder.answers().clone());
        if let Some(broken) = context
            .relation
            .as_ref()
            .filter(|id| context.is_breaking(id))
        {
            answers.forget(broken);
        }
        if let Ok(settings) = self.settings()
            && settings.is_current
        {
            answers.forget_secret_other_than(settings.config.bgp.password_secret.as_deref());
        }
        let last = LastHook {
            flavor: context.flavor,
            is_for_takeover: context.is_for_takeover,
            principal: context.principal.clone(),
            model_name: context.model_name.clone(),
            model_uuid: context.model_uuid.clone(),
            juju_major: context.juju_major,
            proxy: context
                .proxy
                .iter()
                .map(|(name, url)| (name.clone(), url.expose().into()))
                .collect(),
            answers,
        };
        self.keep_note(&self.files().last_hook(), &last)
    }

    pub fn note<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        read_note(self.host(), path)
    }

    /// Writes only a change.
    pub fn keep_note(&self, path: &Path, note: &impl Serialize) -> Seen<()> {
        let bytes = versioned::encode(note, VERSION);
        match self.ensure_file(path, bytes.as_slice(), 0o600)? {
            Some(_) => self.write_file(path, &bytes, 0o600),
            None => Ok(()),
        }
    }

    pub fn drop_note(&self, path: &Path) -> Seen<()> {
        self.host()
            .remove(path)
            .map_err(|error| super::machine::file_trouble("remove", path, &error))
    }

    /// Negative if the clock has gone back.
    pub fn age_of(&self, then: Timestamp) -> SignedDuration {
        self.host().now().duration_since(then)
    }
}
