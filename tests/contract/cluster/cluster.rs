//! What a case can do to a cluster of one machine.

use calico_charm::datastore::{Entry, Etcd, Purge, Range, Write};
use calico_charm::kubernetes::{ApiServer, Change, Kind, Object, ObjectId, Query};
use serde_json::Value;

/// Where the machine has etcd's credentials, and Calico's and Flannel's programs.
pub const FOLDER: &str = "/opt/calicoctl";
pub const AGENT_IMAGE: &str = "ghcr.io/canonical/cdk/calico/node:v3.29.3";
/// Every machine has this image, which runs until it is stopped.
pub const IDLE_IMAGE: &str = xtask::lab::BUSYBOX_IMAGE;
pub const MISSING_IMAGE: &str = "localhost/missing:lab";

pub trait Cluster {
    /// The charm's way to etcd. In the lab this is its real client, as is `api`.
    fn etcd(&self) -> &dyn Etcd;
    fn api(&self) -> &dyn ApiServer;
    fn etcd_endpoint(&self) -> String;
    /// The host's name, which is its node's too.
    fn node(&self) -> String;
    /// The machine's address, with its prefix length.
    fn address(&self) -> String;

    /// Writes a key as another client of etcd would.
    fn put(&self, key: &str, value: &str);
    fn put_v2(&self, key: &str, value: &str);
    /// `kubectl edit`, by an operator.
    fn edit(&self, id: &ObjectId, change: &dyn Fn(&mut Value));

    /// Gives what the program printed if it succeeded.
    fn run(&self, words: &[&str], env: &[(String, String)]) -> Result<String, String>;
    fn write_file(&self, path: &str, text: &str);
    fn read_file(&self, path: &str) -> Option<String>;
    /// Lets the cluster move on until `holds` does, and panics if that does not come.
    fn wait_until(&self, what: &str, holds: &dyn Fn() -> bool);
}

impl dyn Cluster + '_ {
    pub fn entries(&self, prefix: &str) -> Vec<Entry> {
        self.etcd()
            .ranges(&[Range::under(prefix, 100)])
            .unwrap()
            .concat()
    }

    pub fn entry(&self, key: &str) -> Option<Entry> {
        self.entries(key).into_iter().find(|entry| entry.key == key)
    }

    /// Null for a key that is absent.
    pub fn json(&self, key: &str) -> Value {
        let parse = |entry: Entry| serde_json::from_slice(&entry.value).unwrap();
        self.entry(key).map(parse).unwrap_or_default()
    }

    /// A compare-and-swap. `None` deletes.
    pub fn swap(&self, key: &str, if_revision: i64, value: Option<&str>) -> bool {
        let write = Write {
            key: key.into(),
            value: value.map(Into::into),
            if_revision,
        };
        self.etcd().compare_and_swap(&[write]).unwrap()
    }

    pub fn purge(&self, prefix: &'static str, if_key: &str, if_revision: i64) -> bool {
        let purge = Purge {
            prefix,
            if_key: if_key.into(),
            if_revision,
        };
        self.etcd().purge(&purge).unwrap()
    }

    /// Null for an object that is absent.
    pub fn object(&self, id: &ObjectId) -> Value {
        self.api().get(id).unwrap().unwrap_or_default()
    }

    pub fn apply(&self, id: &ObjectId, body: Value) {
        assert_eq!(self.api().change(&applying(id, body)), Ok(true));
    }

    pub fn patch(&self, id: &ObjectId, patch: Value) -> bool {
        self.api()
            .change(&Change::Patch(id.clone(), patch))
            .unwrap()
    }

    pub fn delete(&self, id: &ObjectId) {
        assert_eq!(self.api().change(&Change::Delete(id.clone())), Ok(true));
    }

    /// Follows the pages to the end.
    pub fn list(&self, query: &Query) -> Vec<Value> {
        let (mut items, mut from) = (Vec::new(), None::<String>);
        loop {
            let page = self.api().list(query, from.as_deref()).unwrap().unwrap();
            let page: Value = serde_json::from_str(&page).unwrap();
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return items,
                Some(next) => from = Some(next.into()),
            }
        }
    }

    pub fn labelled(&self, kind: Kind, selector: &str) -> Vec<Value> {
        self.list(&Query::all(kind).labelled(selector))
    }
}

/// `body`, completed with what `id` says.
pub fn object(id: &ObjectId, mut body: Value) -> Object {
    body["apiVersion"] = id.kind.api_version.into();
    body["kind"] = id.kind.name.into();
    body["metadata"]["name"] = id.name.as_str().into();
    let id = id.clone();
    Object { id, body }
}

pub fn applying(id: &ObjectId, body: Value) -> Change {
    Change::Apply(object(id, body))
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Where the cases expect etcd's credentials: each file with its key on the relation.
pub fn credential_files() -> [(String, &'static str); 3] {
    [
        ("ca", "client_ca"),
        ("cert", "client_cert"),
        ("key", "client_key"),
    ]
    .map(|(name, key)| (format!("{FOLDER}/etcd-{name}"), key))
}
