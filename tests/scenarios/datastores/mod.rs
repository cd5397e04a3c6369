//! The Kubernetes datastore, Typha, moves and backups.

mod backups;
mod kubernetes;
mod moves;
mod typha;
mod undo;

use crate::model::{Model, Unit};

impl Model {
    /// The files and objects that hold a key of etcd's.
    fn holders_of_etcds_key(&self) -> Vec<String> {
        let (state, mark) = (self.state(), crate::model::etcd::KEY_MARK);
        let on_machine = |unit: &Unit| {
            let files = state.machines[unit].files.iter();
            let holders =
                files.filter(|(_, file)| String::from_utf8_lossy(&file.contents).contains(mark));
            Vec::from_iter(holders.map(|(path, _)| format!("{unit}: {}", path.display())))
        };
        let secret = state.api.secret("calico-etcd-secrets", "etcd-key");
        let files = state.machines.keys().flat_map(on_machine);
        files.chain(secret.map(|_| "the Secret".into())).collect()
    }
}
