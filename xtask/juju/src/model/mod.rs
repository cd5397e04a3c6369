//! The operator's side of Juju: a file for each family of verbs.

mod applications;
mod background;
mod client;
mod faults;
mod machines;
mod refresh;
mod relations;
mod report;
mod running;
mod secrets;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use crate::state::State;
use crate::{Bag, Quirks, Version};
pub use background::Background;
pub use client::action_params;
pub use refresh::Refresh;

/// A Juju model. Clones share it, and any thread may use it, while hooks run too.
#[derive(Clone)]
pub struct Model(Arc<Shared>);

/// For threads that must not keep a model alive.
#[derive(Clone)]
pub struct WeakModel(Weak<Shared>);

struct Shared {
    /// Taken after a machine lock, never before, and never held while a charm's code is waited for.
    state: Mutex<State>,
    changed: Condvar,
    traps: Mutex<Vec<faults::Trap>>,
    client: PathBuf,
}

impl Model {
    /// `client` is the executable that `cargo build -p juju-standin --example jujuc` builds.
    pub fn new(name: &str, version: Version, client: &Path) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::new(State::new(name, version)),
            changed: Condvar::new(),
            traps: Mutex::default(),
            client: client.to_owned(),
        }))
    }

    pub fn version(&self) -> Version {
        self.state().version
    }

    pub fn set_quirks(&self, quirks: Quirks) {
        self.change(|state| state.quirks = quirks);
    }

    /// Kills what is running and closes the sockets; nothing runs afterwards. Call it before unmounting machines.
    pub fn shutdown(&self) {
        self.change(|state| {
            state.shut_down = true;
            for context in state.contexts.values() {
                context.kill();
            }
            state.hosts.iter_mut().for_each(|host| host.server = None);
        });
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// Makes a change and everything that follows from it, as one step.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = change(&mut state);
        state.reconcile();
        self.0.changed.notify_all();
        result
    }

    pub(crate) fn downgrade(&self) -> WeakModel {
        WeakModel(Arc::downgrade(&self.0))
    }
}

impl WeakModel {
    pub fn upgrade(&self) -> Option<Model> {
        self.0.upgrade().map(Model)
    }
}

/// Ignores poisoning, so that a test that has panicked can still print its model and clean up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bag(pairs: &[(&str, &str)]) -> Bag {
    pairs
        .iter()
        .map(|&(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
}
