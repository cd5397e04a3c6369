//! Calico 2's data in Calico 3's form, in the order in which `calico-upgrade start` writes it.
//!
//! It leaves out policies, profiles, BGP peers, host endpoints and Felix's settings.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::etcd::v2::Tree;
use crate::etcd::{ABSENT, Change};
use crate::resources::{
    BGP_CONFIGURATION, CLUSTER_INFORMATION, FELIX_CONFIGURATION, IP_POOL, Kind, NODE, Resource,
    WORKLOAD_ENDPOINT,
};

const HOSTS: &str = "/calico/v1/host/";
const ADDRESSES: &str = "/calico/ipam/v2/";

pub fn convert(v2: &Tree) -> Result<Vec<Change>> {
    let resources = [settings(v2), nodes(v2), pools(v2), endpoints(v2)].concat();
    let mut changes = Result::<Vec<_>>::from_iter(resources.iter().map(Resource::write))
        .context("errors converting data")?;
    for (key, value) in addresses(v2) {
        changes.push(Change::put(key, ABSENT, &value)?);
    }
    Ok(changes)
}

/// The rest of each key under a prefix, with its value. Like Calico, passes over what is not JSON.
fn objects<'a>(v2: &'a Tree, prefix: &'a str) -> impl Iterator<Item = (&'a str, Value)> {
    v2.iter().filter_map(move |(key, value)| {
        Some((key.strip_prefix(prefix)?, serde_json::from_str(value).ok()?))
    })
}

fn resource(kind: Kind, id: &str, mut spec: Value) -> Resource {
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let mut resource = kind.blank(id);
    *resource.spec() = spec;
    resource
}

fn node_name(host: &str) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '.';
    host.to_lowercase().replace(is_foreign, "-")
}

fn settings(v2: &Tree) -> Vec<Resource> {
    let config = |name: &str| v2.get(&format!("/calico/v1/config/{name}"));
    let bgp = |name: &str| {
        let text = v2.get(&format!("/calico/bgp/v1/global/{name}"));
        text.and_then(|text| serde_json::from_str::<Value>(text).ok())
            .unwrap_or_default()
    };
    let felix = json!({
        "interfacePrefix": config("InterfacePrefix"),
        "ipipEnabled": config("IpInIpEnabled").map(|text| text == "true"),
    });
    let information = json!({
        "calicoVersion": config("CalicoVersion"),
        "clusterGUID": config("ClusterGUID"),
        "clusterType": config("ClusterType"),
        "datastoreReady": false,
    });
    let mesh = &bgp("node_mesh")["enabled"];
    let routing = json!({"asNumber": bgp("as_num"), "nodeToNodeMeshEnabled": mesh});
    vec![
        resource(FELIX_CONFIGURATION, "default", felix),
        resource(CLUSTER_INFORMATION, "default", information),
        resource(BGP_CONFIGURATION, "default", routing),
    ]
}

fn nodes(v2: &Tree) -> Vec<Resource> {
    let hosts = v2
        .keys()
        .filter_map(|key| key.strip_prefix(HOSTS)?.split('/').next());
    let node = |host: &str| {
        let bgp = |name: &str| v2.get(&format!("/calico/bgp/v1/host/{host}/{name}"));
        let network = bgp("network_v4").and_then(|at| at.split_once('/'));
        let length = network.map_or("32", |(_, length)| length);
        let mut bgp = bgp("ip_addr_v4").map(|at| json!({"ipv4Address": format!("{at}/{length}")}));
        let tunnel = v2.get(&format!("{HOSTS}{host}/config/IpInIpTunnelAddr"));
        if let (Some(bgp), Some(tunnel)) = (&mut bgp, tunnel) {
            bgp["ipv4IPIPTunnelAddr"] = json!(tunnel);
        }
        resource(NODE, &node_name(host), json!({"bgp": bgp}))
    };
    BTreeSet::from_iter(hosts).into_iter().map(node).collect()
}

fn pools(v2: &Tree) -> Vec<Resource> {
    let pool = |(_, old): (&str, Value)| {
        let mode = match old["ipip"].as_str().unwrap_or_default() {
            "" => "Never",
            _ if old["ipip_mode"] == "cross-subnet" => "CrossSubnet",
            _ => "Always",
        };
        let if_true = |field: &str| (old[field] == true).then_some(true);
        let spec = json!({
            "cidr": old["cidr"],
            "ipipMode": mode,
            "natOutgoing": if_true("masquerade"),
            "disabled": if_true("disabled"),
        });
        let name = old["cidr"].as_str()?.replace(['.', ':', '/'], "-");
        Some(resource(IP_POOL, &name, spec))
    };
    objects(v2, "/calico/v1/ipam/").filter_map(pool).collect()
}

fn endpoints(v2: &Tree) -> Vec<Resource> {
    let endpoint = |(path, old): (&str, Value)| {
        let [host, "workload", "k8s", workload, "endpoint", device] =
            Vec::from_iter(path.split('/'))[..]
        else {
            return None;
        };
        let (node, (namespace, pod)) = (node_name(host), workload.split_once('.')?);
        let name = [&node, "k8s", pod, device].map(|part| part.replace('-', "--"));
        let spec = json!({
            "orchestrator": "k8s",
            "node": node,
            "pod": pod,
            "endpoint": device,
            "containerID": old["active_instance_id"],
            "interfaceName": old["name"],
            "mac": old["mac"],
            "ipNetworks": old["ipv4_nets"],
            "profiles": [format!("kns.{namespace}")],
        });
        let id = format!("{namespace}/{}", name.join("-"));
        let mut endpoint = resource(WORKLOAD_ENDPOINT, &id, spec);
        for (label, value) in old["labels"].as_object().into_iter().flatten() {
            let label = match label.as_str() {
                "calico/k8s_ns" => "projectcalico.org/namespace",
                other => other,
            };
            endpoint.object["metadata"]["labels"][label] = value.clone();
        }
        Some(endpoint)
    };
    objects(v2, HOSTS).filter_map(endpoint).collect()
}

/// Blocks, then affinities, then handles.
fn addresses(v2: &Tree) -> Vec<(String, Value)> {
    let mut converted = Vec::new();
    for section in ["assignment/", "host/", "handle/"] {
        let prefix = format!("{ADDRESSES}{section}");
        for (rest, mut value) in objects(v2, &prefix) {
            let owner = value["affinity"].as_str();
            if let Some(host) = owner.and_then(|owner| owner.strip_prefix("host:")) {
                value["affinity"] = format!("host:{}", node_name(host)).into();
            }
            let rest = match rest.split_once('/') {
                Some((host, block)) if section == "host/" => format!("{}/{block}", node_name(host)),
                _ => rest.into(),
            };
            converted.push((format!("{prefix}{rest}"), value));
        }
    }
    converted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree<const N: usize>(pairs: [(&str, &str); N]) -> Tree {
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    #[test]
    fn a_pool_is_named_after_its_range() {
        let old = r#"{"cidr":"10.1.0.0/16","ipip":"tunl0","masquerade":false}"#;
        let pools = pools(&tree([("/calico/v1/ipam/v4/pool/10.1.0.0-16", old)]));
        assert_eq!(pools[0].name(), "10-1-0-0-16");
        let spec = json!({"cidr": "10.1.0.0/16", "ipipMode": "Always"});
        assert_eq!(pools[0].object["spec"], spec);
    }

    #[test]
    fn handles_come_last_and_node_names_are_lower_cased() {
        let converted = addresses(&tree([
            ("/calico/ipam/v2/assignment/b", r#"{"affinity":"host:N"}"#),
            ("/calico/ipam/v2/handle/H", "{}"),
            ("/calico/ipam/v2/host/N/b", "{}"),
            ("/calico/ipam/v2/host/N/unparsed", ""),
        ]));
        let keys = Vec::from_iter(converted.iter().map(|(key, _)| &key[ADDRESSES.len()..]));
        assert_eq!(keys, ["assignment/b", "host/n/b", "handle/H"]);
        assert_eq!(converted[0].1["affinity"], "host:n");
    }
}
