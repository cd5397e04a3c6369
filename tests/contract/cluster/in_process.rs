//! The stand-in that the quick tests and the simulation run on.

use calico_charm::datastore::{Access, Etcd};
use calico_charm::host::{Command, Host};
use calico_charm::kubernetes::{ApiServer, ObjectId};
use calico_charm::world::Connector;
use serde_json::Value;

use crate::cluster::{AGENT_IMAGE, Cluster, FOLDER, MISSING_IMAGE, credential_files};
use crate::model::Model;
use crate::model::effect::Run;
use crate::operator::fresh;

pub struct InProcess {
    model: Model,
    run: Run,
    etcd: Box<dyn Etcd>,
}

impl InProcess {
    /// No hook is ever run.
    pub fn start() -> Self {
        let model = fresh(3, 0, &[0]);
        let bag = model.state().etcds[0].bag();
        let mut state = model.edit();
        state.pods.missing_images.insert(MISSING_IMAGE.into());
        let machine = state.machine(0);
        machine.services.images.insert(AGENT_IMAGE.into());
        for (path, key) in credential_files() {
            machine.put(path, bag[key].as_bytes(), 0o600);
        }
        for program in ["calico-upgrade", "flanneld"] {
            machine.put(format!("{FOLDER}/{program}"), b"", 0o755);
        }
        drop(state);
        let run = model.between_hooks(0);
        let etcd = run.etcd(&Access::from_bag(&bag).unwrap().unwrap()).unwrap();
        Self { model, run, etcd }
    }
}

impl Cluster for InProcess {
    fn etcd(&self) -> &dyn Etcd {
        self.etcd.as_ref()
    }

    fn api(&self) -> &dyn ApiServer {
        &self.run
    }

    fn etcd_endpoint(&self) -> String {
        self.model.state().etcds[0].endpoints[0].clone()
    }

    fn node(&self) -> String {
        self.model.state().machines[&0].node_name.clone()
    }

    fn address(&self) -> String {
        self.model.state().machines[&0].addresses[0].to_string()
    }

    fn put(&self, key: &str, value: &str) {
        self.model.edit().etcds[0].put(key, value);
    }

    fn put_v2(&self, key: &str, value: &str) {
        self.model.edit().etcds[0]
            .v2
            .insert(key.into(), value.into());
    }

    fn edit(&self, id: &ObjectId, change: &dyn Fn(&mut Value)) {
        let path = format!("{}/{}", id.kind.name, id.name);
        self.model.edit().api.update(&path, change);
    }

    fn run(&self, words: &[&str], env: &[(String, String)]) -> Result<String, String> {
        let command = Command::new(words[0], words[1..].iter().copied()).with_only_env(env.into());
        self.run.run(&command).map_err(|failure| failure.cause)
    }

    fn write_file(&self, path: &str, text: &str) {
        self.model
            .edit()
            .machine(0)
            .put(path, text.as_bytes(), 0o600);
    }

    fn read_file(&self, path: &str) -> Option<String> {
        self.model.state().machines[&0].text(path)
    }

    fn wait_until(&self, what: &str, holds: &dyn Fn() -> bool) {
        self.model.settle_kubernetes();
        assert!(holds(), "the cluster came to rest before {what}");
    }
}
