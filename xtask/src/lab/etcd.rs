//! The lab's etcd, set up as Charmed etcd is, and Calico's ready flag in it.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::poll::poll;
use super::sandbox::{Daemon, Sandbox};
use crate::command::Run;
use crate::components::Components;

pub(super) const LOCAL_URL: &str = "https://127.0.0.1:2379";
const BALLAST: &str = "/ballast";
const CLUSTER_INFORMATION: &str =
    "/calico/resources/v3/projectcalico.org/clusterinformations/default";

pub struct Etcd {
    sandbox: Arc<Sandbox>,
    server: Daemon,
}

#[derive(Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

#[derive(Deserialize)]
struct KeyValue {
    key: String,
    #[serde(default)]
    value: String,
    mod_revision: u64,
}

impl Etcd {
    pub(super) fn start(sandbox: &Arc<Sandbox>, lab: &super::Config) -> Result<Self> {
        let tls = json!({
            "cert-file": "server.crt",
            "key-file": "server.key",
            "trusted-ca-file": "ca.crt",
            "client-cert-auth": true,
        });
        let config = json!({
            "name": "etcd0",
            // In memory, where a busy disk cannot stall it.
            "data-dir": "/run/etcd",
            "quota-backend-bytes": lab.etcd_quota_mib << 20,
            "enable-v2": true,
            // Charmed etcd has no JSON gateway, so a client that needs one must fail here too.
            "enable-grpc-gateway": false,
            "listen-client-urls": "https://0.0.0.0:2379",
            "advertise-client-urls": LOCAL_URL,
            "client-transport-security": tls,
            "logger": "zap",
            "log-level": if lab.logs_etcd_requests { "debug" } else { "info" },
        });
        sandbox.write("etcd.yaml", config.to_string())?;
        let program = Components::get()?.etcd.program("etcd")?;
        let etcd = Self {
            server: sandbox.spawn("etcd", program, &["--config-file=etcd.yaml"])?,
            sandbox: Arc::clone(sandbox),
        };
        poll("etcd answers", || etcd.revisions("/").map(Some))
            .with_context(|| etcd.server.log_tail())?;
        Ok(etcd)
    }

    /// `etcdctl` for the v3 API, with its endpoint and credentials given.
    pub fn etcdctl(&self) -> Result<Command> {
        let program = Components::get()?.etcd.program("etcdctl")?;
        let mut etcdctl = self.sandbox.command(program);
        etcdctl.args(["--endpoints", LOCAL_URL, "--cacert=ca.crt"]);
        etcdctl.args(["--cert=client.crt", "--key=client.key"]);
        Ok(etcdctl)
    }

    /// Runs `etcdctl` on the v2 API, whose keys are apart from the rest, and returns what it printed.
    pub fn v2(&self, args: &[&str]) -> Result<String> {
        let program = Components::get()?.etcd.program("etcdctl")?;
        let mut etcdctl = self.sandbox.command(program);
        etcdctl.env("ETCDCTL_API", "2");
        etcdctl.args(["--endpoints", LOCAL_URL, "--no-sync", "--ca-file=ca.crt"]);
        etcdctl.args(["--cert-file=client.crt", "--key-file=client.key"]);
        etcdctl.args(args).read()
    }

    pub fn version(&self) -> Result<String> {
        let text = self.etcdctl()?.arg("version").read()?;
        let version = text.split_whitespace().nth(2);
        Ok(version.context("etcdctl gave no version")?.to_owned())
    }

    pub fn get(&self, key: &str) -> Result<Option<String>> {
        let found = self.range(&[key])?;
        found.first().map(|entry| decode(&entry.value)).transpose()
    }

    /// The value of a key that must exist and hold JSON.
    pub fn get_json(&self, key: &str) -> Result<Value> {
        let text = self.get(key)?;
        let text = text.with_context(|| format!("etcd has no key {key}"))?;
        serde_json::from_str(&text).with_context(|| format!("{key} does not hold JSON"))
    }

    /// The keys under `prefix`, with their values.
    pub fn list(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let pair = |entry: &KeyValue| Ok((decode(&entry.key)?, decode(&entry.value)?));
        self.range(&["--prefix", prefix])?
            .iter()
            .map(pair)
            .collect()
    }

    pub fn put(&self, key: &str, value: &str) -> Result<()> {
        self.etcdctl()?.args(["put", "--", key, value]).read()?;
        Ok(())
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        self.etcdctl()?.args(["del", "--", key]).read()?;
        Ok(())
    }

    /// The keys under `prefix`, each with the revision of its last write.
    pub fn revisions(&self, prefix: &str) -> Result<BTreeMap<String, u64>> {
        let entries = self.range(&["--keys-only", "--prefix", prefix])?;
        let pair = |entry: &KeyValue| Ok((decode(&entry.key)?, entry.mod_revision));
        entries.iter().map(pair).collect()
    }

    /// The revision of the last write under `prefix`, or 0. Only [`Etcd::revisions`] shows deletions.
    pub fn max_revision(&self, prefix: &str) -> Result<u64> {
        Ok(self.revisions(prefix)?.into_values().max().unwrap_or(0))
    }

    /// Calico's `datastoreReady`, or `None` if nothing has set it yet.
    pub fn datastore_ready(&self) -> Result<Option<bool>> {
        let Some(text) = self.get(CLUSTER_INFORMATION)? else {
            return Ok(None);
        };
        Ok(serde_json::from_str::<Value>(&text)?["spec"]["datastoreReady"].as_bool())
    }

    /// Does what `calicoctl datastore migrate lock` does.
    pub fn lock_datastore(&self) -> Result<()> {
        self.set_datastore_ready(false)
    }

    pub fn unlock_datastore(&self) -> Result<()> {
        self.set_datastore_ready(true)
    }

    /// Where each request so far came from, watches aside. See [`super::Config::logs_etcd_requests`].
    pub fn clients(&self) -> Result<Vec<SocketAddr>> {
        let client = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            let remote = entry["remote"].as_str();
            remote
                .filter(|_| entry["msg"] == "request stats")?
                .parse()
                .ok()
        };
        let log = fs::read_to_string(self.sandbox.path("etcd.log"))?;
        Ok(log.lines().filter_map(client).collect())
    }

    /// Writes until the database is over its quota. See [`super::Config::etcd_quota_mib`].
    pub fn fill(&self) -> Result<()> {
        let value = vec![b'x'; 1 << 20];
        loop {
            match self.etcdctl()?.args(["put", BALLAST]).feed(&value) {
                Err(error) if error.to_string().contains("database space exceeded") => {
                    return Ok(());
                }
                written => drop(written?),
            }
        }
    }

    /// Undoes `fill`, as etcd's manual says to.
    pub fn make_room(&self) -> Result<()> {
        let revision = self.revisions(BALLAST)?.into_values().max();
        let revision = revision.context("etcd was not filled")?.to_string();
        for step in [
            &["compact", "--physical", &revision][..],
            &["defrag"],
            &["alarm", "disarm"],
        ] {
            self.etcdctl()?.args(step).read()?;
        }
        Ok(())
    }

    /// Stops the process, so that clients connect and then hang.
    pub fn freeze(&self) -> Result<()> {
        self.sandbox.signal(&self.server, "STOP")
    }

    pub fn thaw(&self) -> Result<()> {
        self.sandbox.signal(&self.server, "CONT")
    }

    fn set_datastore_ready(&self, ready: bool) -> Result<()> {
        let mut information = self.get_json(CLUSTER_INFORMATION)?;
        ensure!(
            information["spec"].is_object(),
            "ClusterInformation has no spec"
        );
        information["spec"]["datastoreReady"] = ready.into();
        self.put(CLUSTER_INFORMATION, &information.to_string())
    }

    fn range(&self, args: &[&str]) -> Result<Vec<KeyValue>> {
        let mut get = self.etcdctl()?;
        let json = get.args(["get", "--write-out=json"]).args(args).read()?;
        Ok(serde_json::from_str::<Range>(&json)?.kvs)
    }
}

fn decode(base64: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&BASE64_STANDARD.decode(base64)?).into_owned())
}
