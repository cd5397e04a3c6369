//! A stand-in for the subcommands of `calico-upgrade` that read Calico 2's data.

use serde_json::{Value, json};

use super::State;
use super::etcd::Server;
use super::programs::Exit;

pub const V2_READY: &str = "/calico/v1/Ready";
pub const V2_VERSION: &str = "/calico/v1/config/CalicoVersion";

/// How one run of `start` fails, once it has written so many keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFailure {
    Killed(usize),
    /// It meets an error, and lets Calico 2 go on.
    Error(usize),
    /// It stops, and reports success.
    FalseSuccess(usize),
}

enum Item {
    Resource(&'static str, String, Value),
    Address(String, String),
}

impl State {
    pub(super) fn migrate(&mut self, etcd: usize, subcommand: &str) -> Exit {
        let server = &mut self.etcds[etcd];
        if !server.serves_v2 {
            return Err("client: response is invalid json".into());
        }
        match subcommand {
            "dry-run" => server.validate(),
            "start" => {
                server.validate()?;
                server.start(self.start_failures.pop_front())
            }
            "abort" => {
                server.v2.insert(V2_READY.into(), "true".into());
                Ok("Successfully aborted the upgrade process.\n".into())
            }
            _ => panic!("the stand-in lacks {subcommand}"),
        }
    }
}

impl Server {
    pub fn calico_2_is_paused(&self) -> bool {
        self.v2.get(V2_READY).is_some_and(|ready| ready != "true")
    }

    fn validate(&self) -> Exit {
        let patch = |version: &str| version.strip_prefix("v2.6.")?.parse::<u32>().ok();
        let cause = match self.v2.get(V2_VERSION) {
            None => "no version information found",
            Some(version) if patch(version) < Some(5) => "requires a tagged release of v2.6.5+",
            _ if self.under("/calico/").next().is_some() => "The v3 datastore is not clean.",
            _ => return Ok("Successfully validated v1 to v3 conversion.\n".into()),
        };
        let chatter = "Checking Calico version is suitable for migration\n".repeat(20);
        Err(format!(
            "{chatter}Failed to validate v1 to v3 conversion.\n * {cause}"
        ))
    }

    /// What `calico-upgrade start` does once its validation has passed.
    pub fn start(&mut self, failure: Option<StartFailure>) -> Exit {
        const SUCCESS: &str = "Successfully migrated Calico v1 data to v3 format.\n";
        if self.calico_2_is_paused() {
            return Err("Calico networking already paused do not continue.".into());
        }
        self.v2.insert(V2_READY.into(), "false".into());
        for (written, item) in self.converted().into_iter().enumerate() {
            match (failure, item) {
                (Some(StartFailure::Killed(limit)), _) if written == limit => {
                    return Err("killed".into());
                }
                (Some(StartFailure::FalseSuccess(limit)), _) if written == limit => break,
                (Some(StartFailure::Error(limit)), _) if written == limit => {
                    self.v2.insert(V2_READY.into(), "true".into());
                    return Err("Failed to migrate Calico v1 data to v3 format.".into());
                }
                (_, Item::Resource(kind, name, spec)) => {
                    self.save(kind, &name, &json!({"spec": spec}));
                }
                (_, Item::Address(key, value)) => self.put(&key, value),
            }
        }
        Ok(SUCCESS.into())
    }

    pub fn keys_to_copy(&self) -> usize {
        self.converted().len()
    }

    /// Calico 2's data as Calico 3's, in the order in which `start` writes it.
    fn converted(&self) -> Vec<Item> {
        let global = |kind, spec| Item::Resource(kind, "default".into(), spec);
        let information = json!({"calicoVersion": self.v2[V2_VERSION], "datastoreReady": false});
        let mut items = vec![
            global("FelixConfiguration", json!({"interfacePrefix": "cali"})),
            global("ClusterInformation", information),
        ];
        for (key, address) in self.v2_under("/calico/bgp/v1/host") {
            let host = key.split('/').nth(5).unwrap().to_lowercase();
            let spec = json!({"bgp": {"ipv4Address": format!("{address}/32")}});
            items.push(Item::Resource("Node", host, spec));
        }
        for text in self.v2_under("/calico/v1/ipam").values() {
            let old: Value = serde_json::from_str(text).unwrap();
            let name = old["cidr"].as_str().unwrap().replace(['.', ':', '/'], "-");
            let mode = if old["ipip"] == "tunl0" {
                "Always"
            } else {
                "Never"
            };
            let nat = (old["masquerade"] == true).then_some(true);
            let spec = json!({"cidr": old["cidr"], "ipipMode": mode, "natOutgoing": nat});
            items.push(Item::Resource("IPPool", name, spec));
        }
        let hosts = self.v2_under("/calico/v1/host").into_keys();
        for key in hosts.filter(|key| key.contains("/workload/k8s/")) {
            let name = key.split('/').nth(7).unwrap().replace('.', "/");
            items.push(Item::Resource("WorkloadEndpoint", name, json!({})));
        }
        for section in ["assignment", "host", "handle"] {
            let mut keys = self.v2_under(&format!("/calico/ipam/v2/{section}"));
            keys.retain(|_, value| serde_json::from_str::<Value>(value).is_ok());
            items.extend(keys.into_iter().map(|(key, at)| Item::Address(key, at)));
        }
        items
    }
}
