//! Gives nodes other names, wherever Calico's data has them. On etcd a node has its host's name,
//! and on Kubernetes that of its Kubernetes node.

use std::collections::BTreeMap;

use serde_json::Value;

use super::addresses::TUNNEL_HANDLE;
use super::parse;
use crate::calico::NODE_PREFIX;
use crate::calico::key::{HANDLES, Key, NODES, affinity_key, resource_key};
use crate::calico::resource::set_in;
use crate::words::join;

/// The new name for each old one that changes.
#[derive(Clone, Debug, Default)]
pub struct Names(BTreeMap<String, String>);

/// The Kubernetes node that a Calico Node refers to.
pub fn kubernetes_name(node: &Value) -> Option<&str> {
    let mut references = node["spec"]["orchRefs"].as_array()?.iter();
    references.find(|each| each["orchestrator"] == "k8s")?["nodeName"].as_str()
}

/// A Node's fields for the MAC addresses of its VXLAN devices, each with what Felix adds to the
/// node's name to work out one that is unset.
pub const TUNNEL_MACS: [(&str, &str); 2] =
    [("vxlanTunnelMACAddr", ""), ("vxlanTunnelMACAddrV6", "-v6")];

/// Felix never changes the address of a device that is there. So under another name the other nodes
/// would send to an address that this one does not have.
fn keep_tunnel_macs(node: &mut Value, old_name: &str) {
    for (field, ending) in TUNNEL_MACS {
        if node["spec"][field].as_str().is_none_or(str::is_empty) {
            let digest = sha1_smol::Sha1::from(format!("{old_name}{ending}"))
                .digest()
                .bytes();
            let octets = [0x66]
                .iter()
                .chain(&digest[..5])
                .map(|octet| format!("{octet:02x}"));
            set_in(node, &["spec", field], join(octets, ":").into());
        }
    }
}

impl Names {
    pub fn insert(&mut self, old: &str, new: &str) {
        self.0
            .extend((old != new).then(|| (old.into(), new.into())));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of<'a>(&'a self, node: &'a str) -> &'a str {
        self.0.get(node).map_or(node, String::as_str)
    }

    /// Renames the node that follows `marker` in a text.
    fn after(&self, marker: &str, text: &str) -> String {
        match text.split_once(marker) {
            Some((start, node)) => format!("{start}{marker}{}", self.of(node)),
            None => text.into(),
        }
    }

    pub fn rename(&self, key: &str, value: &[u8]) -> (String, Vec<u8>) {
        let Some(parsed) = Key::parse(key).filter(|_| !self.is_empty()) else {
            return (key.into(), value.into());
        };
        let (before, mut key) = (parse(value), key.to_owned());
        let mut json = before.clone();
        let mut edit = |pointer: &str, new: &dyn Fn(&str) -> String| {
            if let Some(Value::String(text)) = json.pointer_mut(pointer) {
                *text = new(text);
            }
        };
        let whole = |node: &str| self.of(node).to_owned();
        match parsed {
            Key::Resource {
                plural,
                namespace,
                name,
            } => {
                let name = match plural {
                    NODES => whole(name),
                    _ if plural.ends_with("configurations") && name.starts_with(NODE_PREFIX) => {
                        self.after(NODE_PREFIX, name)
                    }
                    _ => name.into(),
                };
                key = resource_key(plural, namespace, &name);
                edit("/metadata/name", &|_| name.clone());
                edit("/spec/node", &whole);
            }
            Key::Block(_) => {
                edit("/affinity", &|text| self.after("host:", text));
                for place in 0..before["attributes"].as_array().map_or(0, Vec::len) {
                    edit(&format!("/attributes/{place}/secondary/node"), &whole);
                    edit(&format!("/attributes/{place}/handle_id"), &|id| {
                        self.after(TUNNEL_HANDLE, id)
                    });
                }
            }
            Key::Affinity {
                r#type,
                node,
                block,
            } => key = affinity_key(r#type, self.of(node), block),
            Key::Handle(id) => key = format!("{HANDLES}{}", self.after(TUNNEL_HANDLE, id)),
            // A unit's report.
            Key::Record(_) => edit("/calico-node", &whole),
            Key::IpamConfig => {}
        }
        if let Some(old) = parsed.name_among(NODES).filter(|old| self.of(old) != *old) {
            keep_tunnel_macs(&mut json, old);
        }
        match json == before {
            true => (key, value.into()),
            false => (key, json.to_string().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn renamed(key: &str, value: Value) -> (String, Value) {
        let mut names = Names::default();
        names.insert("host", "node.internal");
        let (key, value) = names.rename(key, value.to_string().as_bytes());
        (key, parse(&value))
    }

    #[test]
    fn a_renamed_node_keeps_the_addresses_of_its_devices() {
        let node = json!({"metadata": {"name": "host"}, "spec": {"vxlanTunnelMACAddrV6": "set"}});
        let (key, node) = renamed(&resource_key(NODES, None, "host"), node);
        assert_eq!(key, resource_key(NODES, None, "node.internal"));
        let macs = TUNNEL_MACS.map(|(field, _)| &node["spec"][field]);
        assert_eq!(macs, ["66:86:dd:1c:f4:51", "set"]);
    }

    #[test]
    fn only_that_node_is_renamed_in_handles_and_settings() {
        let settings = |name| resource_key("felixconfigurations", None, name);
        let handle = |id| format!("{HANDLES}{id}");
        for (old, new) in [
            (settings("node.host"), settings("node.node.internal")),
            (settings("node.host-2"), settings("node.host-2")),
            (
                handle("vxlan-v6-tunnel-addr-host"),
                handle("vxlan-v6-tunnel-addr-node.internal"),
            ),
            (handle("default.host"), handle("default.host")),
        ] {
            assert_eq!(renamed(&old, json!({})).0, new);
        }
    }
}
