//! The state files that a unit keeps for its timer and for later hooks. All of them can be lost.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Effect, World};
use crate::condition::Seen;
use crate::flavor::Flavor;
use crate::host::Host;
use crate::juju::{Answers, Context, Event, UnitName};
use crate::metadata::Archive;
use crate::secret::Secret;
use crate::versioned;

/// The hook that the timer has Juju run.
pub const TIMER_HOOK: &str = "tick";
const VERSION: u32 = 1;
/// The last hook's answers hold etcd's key, BGP passwords and the proxy's URL.
const MODE: u32 = 0o600;

/// `None` also for a file that is damaged or in a later format.
pub fn read_state<T: DeserializeOwned>(host: &dyn Host, path: &Path) -> Option<T> {
    versioned::decode(&host.read(path).ok()??, VERSION).ok()
}

impl Effect {
    pub fn write_state(path: PathBuf, state: &impl Serialize) -> Self {
        let (contents, mode) = (versioned::encode(state, VERSION), MODE);
        Self::WriteFile {
            path,
            contents,
            mode,
        }
    }
}

impl World {
    pub fn state<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        read_state(self.host.as_ref(), path)
    }

    /// `None` if the file holds this already.
    pub fn ensure_state(&self, path: &Path, state: &impl Serialize) -> Seen<Option<Effect>> {
        self.ensure_file(path, versioned::encode(state, VERSION), MODE)
    }
}

/// All that a hook learned from Juju. Between hooks it answers in Juju's place.
#[derive(Serialize, Deserialize)]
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

impl LastHook {
    pub fn new(context: Context, archive: Archive, answers: Answers) -> Self {
        let proxy = context.proxy.into_iter();
        Self {
            flavor: archive.flavor,
            is_for_takeover: archive.is_for_takeover,
            principal: context.principal,
            model_name: context.model_name,
            model_uuid: context.model_uuid,
            juju_major: context.juju_major,
            proxy: proxy
                .map(|(name, url)| (name, url.expose().into()))
                .collect(),
            answers,
        }
    }

    pub fn into_parts(self, unit: &UnitName) -> (Context, Archive, Answers) {
        let proxy = self.proxy.into_iter();
        let context = Context {
            event: Event::Hook(TIMER_HOOK.into()),
            unit: unit.clone(),
            principal: self.principal,
            model_name: self.model_name,
            model_uuid: self.model_uuid,
            juju_major: self.juju_major,
            relation: None,
            remote_unit: None,
            proxy: proxy.map(|(name, url)| (name, Secret::new(url))).collect(),
        };
        let archive = Archive {
            flavor: self.flavor,
            is_for_takeover: self.is_for_takeover,
        };
        (context, archive, self.answers)
    }
}
